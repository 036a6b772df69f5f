//! Schemas that are well formed, but plainly do not say what their author meant.

use referencing::Draft;
use serde_json::{Map, Value, json};

use super::dialects::TYPES;
use super::node::pointer_to;
use super::walk::for_each_subschema;
use super::{formats, invalid};
use crate::error::{Error, Result};

type Fields = Map<String, Value>;
type Fits = fn(&Value) -> bool;

/// The keywords that are enforced, by what their values look like.
const KEYWORDS: [(Fits, &[&str]); 6] = [
    (
        Value::is_number,
        &[
            "minimum",
            "maximum",
            "exclusiveMinimum",
            "exclusiveMaximum",
            "multipleOf",
            "minLength",
            "maxLength",
            "minItems",
            "maxItems",
            "minProperties",
            "maxProperties",
        ],
    ),
    (
        Value::is_array,
        &["required", "enum", "allOf", "anyOf", "oneOf", "prefixItems"],
    ),
    (
        Value::is_object,
        &[
            "properties",
            "patternProperties",
            "additionalProperties",
            "propertyNames",
            "items",
        ],
    ),
    (Value::is_boolean, &["additionalProperties", "uniqueItems"]),
    (Value::is_string, &["pattern", "format"]),
    (
        |value| value.as_str().is_some_and(|name| TYPES.contains(&name)),
        &["type"],
    ),
];

/// What programming languages call the types.
const TYPE_NAMES: [(&str, &str); 7] = [
    ("str", "string"),
    ("text", "string"),
    ("int", "integer"),
    ("float", "number"),
    ("bool", "boolean"),
    ("list", "array"),
    ("dict", "object"),
];

pub fn refuse_slips(schema: &mut Value) -> Result<()> {
    let Some(root) = schema.as_object() else {
        return Ok(());
    };
    let is_declared = root.contains_key("$schema");
    let mut slip = bare_fields(root);
    if !is_declared {
        for_each_subschema(schema, &mut |fields, pointer| {
            slip = slip.take().or_else(|| misspelling(fields, pointer));
        });
    }
    slip.map_or(Ok(()), Err)
}

fn slip(pointer: &str, reason: String, fix: String) -> Error {
    let mut error = invalid(pointer, reason);
    (error.refusal.iter_mut()).for_each(|refusal| refusal.removed_by = Some(fix.clone()));
    error
}

fn is_keyword(key: &str) -> bool {
    [Draft::Draft4, Draft::Draft7, Draft::Draft202012]
        .iter()
        .any(|draft| draft.is_known_keyword(key))
}

/// A key such as `_format`, `@type` or `x-type` is meant to be no keyword.
fn is_deliberate(key: &str) -> bool {
    !key.starts_with(|first: char| first.is_ascii_alphabetic()) || key.starts_with("x-")
}

/// A schema that only lists fields with their types, and so allows anything.
fn bare_fields(root: &Fields) -> Option<Error> {
    let fields = Vec::from_iter(root.iter().filter(|(key, _)| !is_deliberate(key)));
    let is_annotation = |key: &str| matches!(key, "title" | "description" | "id" | "default");
    let constrains = |key: &String| is_keyword(key) && !is_annotation(key) && key != "$schema";
    let is_named_type =
        |key: &str| key == "type" && fields.iter().all(|(_, it)| type_of(it).is_some());
    let has_others = fields.iter().any(|(key, _)| !is_keyword(key));
    let is_enforced = |key: &String| constrains(key) && !(has_others && is_named_type(key));
    if root.keys().any(is_enforced) {
        return None;
    }
    let typed = fields
        .iter()
        .filter_map(|(key, value)| Some(((*key).clone(), type_of(value)?)));
    let properties = Map::from_iter(typed);
    let key = properties.keys().next()?;
    let required = Vec::from_iter(properties.keys());
    let reason = format!("`{key}` is no keyword, so this schema does not constrain that field");
    let fix = json!({"type": "object", "properties": properties, "required": required});
    Some(slip(&pointer_to("", key), reason, fix.to_string()))
}

/// The schema that a field's shorthand stands for.
fn type_of(value: &Value) -> Option<Value> {
    match value {
        Value::String(name) => {
            let name = name.to_ascii_lowercase();
            let other = TYPE_NAMES.iter().find(|(other, _)| *other == name);
            let name = other.map_or(&*name, |(_, name)| name);
            TYPES.contains(&name).then(|| json!({"type": name}))
        }
        Value::Array(items) if items.len() == 1 => {
            Some(json!({"type": "array", "items": type_of(&items[0])?}))
        }
        Value::Object(fields) if fields.get("type").and_then(type_of).is_some() => {
            Some(value.clone())
        }
        Value::Object(fields) if !fields.is_empty() => {
            let typed = |(key, value): (&String, &Value)| Some((key.clone(), type_of(value)?));
            let properties: Option<Fields> = fields.iter().map(typed).collect();
            Some(json!({"type": "object", "properties": properties?}))
        }
        _ => None,
    }
}

/// Without letter case, hyphens and underscores.
fn normalized(name: &str) -> String {
    name.replace(['-', '_', ' '], "").to_lowercase()
}

fn misspelling(fields: &Fields, pointer: &str) -> Option<Error> {
    let fault = |key: &str, found: &str, meant: &str, kind: &str| {
        let reason = format!("`{found}` is no {kind}, and would be ignored; is `{meant}` meant?");
        let fix = format!("`{meant}`, or a `$schema` if `{found}` is deliberate");
        slip(&pointer_to(pointer, key), reason, fix)
    };
    if let Some(format) = fields.get("format").and_then(Value::as_str)
        && !is_deliberate(format)
        && !formats::NAMES.contains(&format)
        && let Some(meant) = formats::NAMES
            .into_iter()
            .find(|it| normalized(it) == normalized(format))
    {
        return Some(fault("format", format, meant, "format"));
    }
    let mut unknown = fields
        .iter()
        .filter(|(key, _)| !is_keyword(key) && !is_deliberate(key));
    unknown.find_map(|(key, value)| {
        let keywords = KEYWORDS.iter().filter(|(fits, _)| fits(value));
        let keywords = keywords.flat_map(|(_, keywords)| keywords.iter());
        let distance =
            |keyword: &str| strsim::damerau_levenshtein(&normalized(key), &normalized(keyword));
        let meant = keywords.min_by_key(|keyword| distance(keyword))?;
        let is_near = distance(meant) <= if meant.len() < 10 { 1 } else { 2 };
        (is_near && !fields.contains_key(*meant)).then(|| fault(key, key, meant, "keyword"))
    })
}
