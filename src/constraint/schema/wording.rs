//! The schema's descriptions, placeholders and options, to tell when the model copies them.

use std::collections::BTreeSet;

use rustc_hash::FxHashSet;
use serde_json::Value;

use super::Schema;
use super::node::{Graph, Keyword};
use super::walk::for_each_subschema;

/// The placeholders for values in the prompt's sketch of the schema.
const PLACEHOLDERS: [&str; 5] = [
    "<string>",
    "<string or null>",
    "string or null",
    "string",
    "...",
];

pub struct Wording {
    /// The strings that some `enum` or `const` lists.
    options: FxHashSet<String>,
    /// Descriptions and placeholders, in lower case.
    hints: BTreeSet<String>,
}

impl Wording {
    pub fn new(schema: &mut Value, graph: &Graph) -> Self {
        let mut hints = BTreeSet::from(PLACEHOLDERS.map(str::to_owned));
        for_each_subschema(schema, &mut |fields, _| {
            let description = fields.get("description").and_then(Value::as_str);
            let description = description.filter(|it| !it.is_empty());
            hints.extend(description.map(str::to_lowercase));
        });
        let values = graph.all_keywords().flat_map(|keyword| match keyword {
            Keyword::Values(values, _) => &values[..],
            _ => &[],
        });
        let options = values.filter_map(|value| value.as_str().map(str::to_owned));
        Self {
            options: options.collect(),
            hints,
        }
    }
}

impl Schema {
    /// Whether `text` is a description or a placeholder, and no option.
    pub fn is_wording(&self, text: &str) -> bool {
        self.wording.hints.contains(&text.to_lowercase()) && !self.wording.options.contains(text)
    }

    pub fn begins_wording(&self, text: &str) -> bool {
        // An escape or an unfinished character ends what can be compared.
        let end = text.find(['\\', '\u{FFFD}']).unwrap_or(text.len());
        let text = text[..end].to_lowercase();
        let mut later = self.wording.hints.range(text.clone()..);
        later.next().is_some_and(|hint| hint.starts_with(&text))
    }

    /// The numbers in a JSON value, and its strings that are no options, in order.
    pub fn free_scalars(&self, value: &[u8]) -> Vec<String> {
        let mut unread = Vec::from_iter(serde_json::from_slice::<Value>(value));
        let mut scalars = Vec::new();
        while let Some(value) = unread.pop() {
            match value {
                Value::String(text) if !self.wording.options.contains(&text) => scalars.push(text),
                Value::Number(number) => scalars.push(number.to_string()),
                Value::Array(items) => unread.extend(items.into_iter().rev()),
                Value::Object(fields) => unread.extend(fields.into_values().rev()),
                _ => {}
            }
        }
        scalars
    }
}
