//! Schemas as OpenAPI and Gemini write them, put into standard JSON Schema.

use serde_json::{Map, Value, json};

use super::walk::for_each_subschema;

pub const TYPES: [&str; 7] = [
    "string", "number", "integer", "boolean", "array", "object", "null",
];
/// Keywords that could still reject `null`, so `nullable` moves them into an `anyOf`.
const APPLICATORS: [&str; 5] = ["$ref", "allOf", "anyOf", "oneOf", "const"];

/// A schema that declares its draft means what that draft says.
pub fn standardize(schema: &mut Value) {
    let declared = schema.get("$schema").and_then(Value::as_str);
    if declared.is_some_and(|draft| draft.contains("json-schema.org")) {
        return;
    }
    for_each_subschema(schema, &mut |fields, _| {
        if let Some(names) = fields.get_mut("type") {
            lowercase_types(names);
        }
        if fields.get("nullable") == Some(&Value::Bool(true)) {
            allow_null(fields);
        }
    });
}

fn lowercase_types(names: &mut Value) {
    match names {
        Value::Array(names) => names.iter_mut().for_each(lowercase_types),
        Value::String(name) if TYPES.iter().any(|it| it.to_uppercase() == *name) => {
            name.make_ascii_lowercase();
        }
        _ => {}
    }
}

fn allow_null(fields: &mut Map<String, Value>) {
    for (key, none) in [("type", json!("null")), ("enum", Value::Null)] {
        match fields.get_mut(key) {
            Some(Value::Array(listed)) if !listed.contains(&none) => listed.push(none),
            Some(name @ Value::String(_)) if *name != none => *name = json!([name, none]),
            _ => {}
        }
    }
    let moved = APPLICATORS
        .iter()
        .filter_map(|key| fields.shift_remove_entry(*key));
    let moved = Map::from_iter(moved);
    if !moved.is_empty() {
        fields.insert("anyOf".into(), json!([moved, {"type": "null"}]));
    }
}
