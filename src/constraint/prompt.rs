//! The text that shows a constraint to the model.
//!
//! A schema is sketched in the layout of the output, with types where the values go. That takes
//! far fewer tokens than the schema's JSON. A small model copies whatever follows a key and looks
//! like a value, so options are not quoted, and those of the outermost keys stand ahead of the sketch.

use rustc_hash::FxHashSet;
use serde_json::{Map, Value};

use super::Spec;
use super::choice::sorted_labels;
use super::schema::as_meant;

/// References can make a sketch far longer than its schema.
const MAX_SKETCHED_VALUES: usize = 20_000;

/// Keywords that are shown as they are, after the type.
const NOTED: [&str; 16] = [
    "format",
    "pattern",
    "minimum",
    "exclusiveMinimum",
    "maximum",
    "exclusiveMaximum",
    "multipleOf",
    "minLength",
    "maxLength",
    "minItems",
    "maxItems",
    "uniqueItems",
    "contains",
    "minProperties",
    "maxProperties",
    "not",
];

#[derive(Clone, Copy)]
struct Detail {
    notes: bool,
    depth: usize,
    options: usize,
}

const DETAILS: [Detail; 4] = [
    Detail {
        notes: true,
        depth: 32,
        options: usize::MAX,
    },
    Detail {
        notes: false,
        depth: 12,
        options: usize::MAX,
    },
    Detail {
        notes: false,
        depth: 3,
        options: 24,
    },
    Detail {
        notes: false,
        depth: 1,
        options: 6,
    },
];

impl Spec {
    /// The text that shows the constraint to the model, fullest first. Use the first that fits.
    pub fn prompts(&self) -> Vec<String> {
        let mut prompts: Vec<_> = match self {
            Self::JsonSchema { schema, .. } => {
                let root = &as_meant(schema).unwrap_or_default();
                let show = |detail| {
                    let mut sketch = Sketch {
                        root,
                        detail,
                        inside: Vec::new(),
                        left: MAX_SKETCHED_VALUES,
                        key: None,
                        is_nullable: false,
                        options: Vec::new(),
                    };
                    let form = sketch.value(root, 0);
                    let options = sketch.options.join(" ");
                    let text = format!("{options}\nAnswer with JSON of this form:\n{form}");
                    text.trim_start().to_owned()
                };
                DETAILS.map(show).into()
            }
            Self::Choice(options) => {
                let show = |detail: Detail| {
                    let labels = sorted_labels(options);
                    let labels = labels.iter().map(|label| format!("\"{label}\""));
                    let shown = shortened(labels, detail.options).join(", ");
                    format!("Labels: [{shown}]\nAnswer with the label that fits best.")
                };
                DETAILS.map(show).into()
            }
            Self::Regex(source) => vec![format!("Your whole reply must match the regex {source}")],
            Self::Grammar(source) => vec![format!(
                "This grammar describes your reply:\n{source}\n\nReply with a text that it allows."
            )],
        };
        prompts.dedup();
        prompts
    }
}

fn plain(value: &Value) -> String {
    value
        .as_str()
        .map_or_else(|| value.to_string(), str::to_owned)
}

fn shortened(mut options: impl Iterator<Item = String>, most: usize) -> Vec<String> {
    let mut shown: Vec<_> = options.by_ref().take(most).collect();
    shown.extend(options.next().map(|_| "...".to_owned()));
    shown
}

/// Makes `<a or b>` of `<a>` and `<b>`, and returns whether it could.
fn join_placeholders(earlier: &mut String, later: &str) -> bool {
    let inside = |text: &str| Some(text.strip_prefix('<')?.strip_suffix('>')?.to_owned());
    let joined = inside(earlier).zip(inside(later));
    let joined = joined.map(|(first, second)| *earlier = format!("<{first} or {second}>"));
    joined.is_some()
}

struct Sketch<'a> {
    root: &'a Value,
    detail: Detail,
    /// The references being followed.
    inside: Vec<&'a str>,
    left: usize,
    /// The outermost key whose own value is being sketched.
    key: Option<&'a str>,
    /// Whether that value may also be null.
    is_nullable: bool,
    /// A sentence for each such key that has options.
    options: Vec<String>,
}

impl<'a> Sketch<'a> {
    fn value(&mut self, schema: &'a Value, depth: usize) -> String {
        let Some(fields) = schema.as_object().filter(|_| self.left > 0) else {
            return "any".to_owned();
        };
        self.left -= 1;
        let list = |key| fields.get(key).and_then(Value::as_array);
        let mut parts = Vec::from_iter(self.own_type(fields, depth));
        if let Some(target) = fields.get("$ref").and_then(Value::as_str) {
            parts.push(self.reference(target, depth));
        }
        parts.extend((list("allOf").into_iter().flatten()).map(|part| self.value(part, depth)));
        for options in ["anyOf", "oneOf"].into_iter().filter_map(list) {
            let most = self.detail.options;
            self.is_nullable = options.iter().any(|option| option["type"] == "null");
            let options = options.iter().map(|option| self.value(option, depth));
            let mut options = shortened(options.filter(|option| option != "any"), most);
            options.dedup_by(|later, earlier| join_placeholders(earlier, later));
            parts.push(options.join(" or "));
            self.is_nullable = false;
        }
        parts.retain(|part| !part.is_empty() && part != "any");
        let mut text = match parts.is_empty() {
            true => "any".to_owned(),
            false => parts.join(" & "),
        };
        if self.detail.notes {
            let note = |key: &str| Some(format!("{key} {}", plain(fields.get(key)?)));
            let mut notes = Vec::from_iter(fields.get("description").map(plain));
            notes.extend(NOTED.into_iter().filter_map(note));
            if !notes.is_empty() {
                text = format!("{text} ({})", notes.join("; "));
            }
        }
        text
    }

    fn reference(&mut self, target: &'a str, depth: usize) -> String {
        let is_new = !self.inside.contains(&target) && self.inside.len() <= DETAILS[0].depth;
        let pointer = target.strip_prefix('#').filter(|_| is_new);
        match pointer.and_then(|pointer| self.root.pointer(pointer)) {
            Some(schema) if target != "#" => {
                self.inside.push(target);
                let text = self.value(schema, depth);
                self.inside.pop();
                text
            }
            _ if target == "#" => "the same form".to_owned(),
            _ => target.rsplit('/').next().unwrap_or(target).to_owned(),
        }
    }

    fn own_type(&mut self, fields: &'a Map<String, Value>, depth: usize) -> Option<String> {
        let constant = fields.get("const").map(std::slice::from_ref);
        let listed = fields.get("enum").and_then(Value::as_array);
        if let Some(values) = constant.or(listed.map(Vec::as_slice)) {
            return Some(match values {
                [only] => only.to_string(),
                _ => self.one_of(values),
            });
        }
        let names: Vec<_> = match fields.get("type") {
            Some(Value::Array(names)) => names.iter().filter_map(Value::as_str).collect(),
            Some(name) => vec![name.as_str()?],
            None if fields.contains_key("properties") => vec!["object"],
            None => fields.get("items").map(|_| vec!["array"])?,
        };
        if !names.contains(&"object") && !names.contains(&"array") {
            return Some(format!("<{}>", names.join(" or ")));
        }
        self.key = None;
        let types = names.into_iter().map(|name| match name {
            "object" if depth < self.detail.depth => self.object(fields, depth + 1),
            "array" if depth < self.detail.depth => self.array(fields, depth + 1),
            _ => name.to_owned(),
        });
        Some(types.collect::<Vec<_>>().join(" or "))
    }

    fn one_of(&mut self, values: &[Value]) -> String {
        let mut options = shortened(values.iter().map(plain), self.detail.options);
        let is_words = values.iter().all(|it| it.is_string() || it.is_null());
        let Some(key) = self.key.take().filter(|_| is_words) else {
            return format!("<{}>", options.join(" or "));
        };
        options.extend((self.is_nullable && !values.contains(&Value::Null)).then(|| "null".into()));
        let (last, others) = (options.pop().unwrap_or_default(), options.join(", "));
        self.options
            .push(format!("The {key} is {others} or {last}."));
        match values.contains(&Value::Null) {
            true => "<string or null>".to_owned(),
            false => "<string>".to_owned(),
        }
    }

    fn object(&mut self, fields: &'a Map<String, Value>, depth: usize) -> String {
        let map = |key| fields.get(key).and_then(Value::as_object);
        let required = fields.get("required").and_then(Value::as_array);
        let required =
            FxHashSet::from_iter(required.into_iter().flatten().filter_map(Value::as_str));
        let is_outermost = (self.root.as_object()).is_some_and(|root| std::ptr::eq(root, fields));
        let mut members = Vec::new();
        for (key, schema) in map("properties").into_iter().flatten() {
            self.key = is_outermost.then_some(key);
            let (name, mut value) = (Value::from(key.as_str()), self.value(schema, depth));
            if required.contains(key.as_str()) {
                members.push(format!("{name}: {value}"));
                continue;
            }
            // Having written the key, the model leaves it out by giving it `null`.
            if value.starts_with('<')
                && let Some(end) = value.find('>')
                && !value[..end].ends_with("null")
            {
                value.insert_str(end, " or null");
            }
            members.push(format!("{name}?: {value}"));
        }
        self.key = None;
        for (pattern, schema) in map("patternProperties").into_iter().flatten() {
            members.push(format!("/{pattern}/: {}", self.value(schema, depth)));
        }
        if let Some(schema) = fields.get("additionalProperties").filter(|s| s.is_object()) {
            let names = fields.get("propertyNames");
            let key = names.map_or("<key>".into(), |names| self.value(names, depth));
            members.push(format!("\"{key}\": {}, ...", self.value(schema, depth)));
        }
        match members.is_empty() {
            true => "object".to_owned(),
            false => format!("{{{}}}", members.join(", ")),
        }
    }

    fn array(&mut self, fields: &'a Map<String, Value>, depth: usize) -> String {
        let lists = ["prefixItems", "items"].map(|key| fields.get(key).and_then(Value::as_array));
        let prefix = lists.into_iter().flatten().flatten();
        let mut items: Vec<_> = prefix.map(|item| self.value(item, depth)).collect();
        if let Some(item) = fields.get("items").filter(|item| item.is_object()) {
            items.push(format!("{}, ...", self.value(item, depth)));
        }
        match items.is_empty() {
            true => "array".to_owned(),
            false => format!("[{}]", items.join(", ")),
        }
    }
}
