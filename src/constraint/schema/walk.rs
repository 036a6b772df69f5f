//! Finds the subschemas of a schema that has not been read yet.

use serde_json::{Map, Value};

use super::node::pointer_to;

/// Keywords that map user-chosen names to subschemas.
pub const NAMED_SCHEMAS: [&str; 7] = [
    "properties",
    "patternProperties",
    "dependencies",
    "dependentSchemas",
    "$defs",
    "definitions",
    "schemas",
];
/// Keywords that hold a subschema or a list of them.
const UNNAMED_SCHEMAS: [&str; 16] = [
    "items",
    "prefixItems",
    "additionalItems",
    "unevaluatedItems",
    "contains",
    "additionalProperties",
    "unevaluatedProperties",
    "propertyNames",
    "allOf",
    "anyOf",
    "oneOf",
    "not",
    "if",
    "then",
    "else",
    "components",
];

/// Visits each subschema with its pointer, the outer ones first.
pub fn for_each_subschema(
    schema: &mut Value,
    visit: &mut impl FnMut(&mut Map<String, Value>, &str),
) {
    walk(schema, "", visit);
}

fn walk(schema: &mut Value, pointer: &str, visit: &mut impl FnMut(&mut Map<String, Value>, &str)) {
    match schema {
        Value::Array(schemas) => {
            for (index, schema) in schemas.iter_mut().enumerate() {
                walk(schema, &format!("{pointer}/{index}"), visit);
            }
        }
        Value::Object(fields) => {
            visit(fields, pointer);
            for (key, value) in fields {
                let pointer = || pointer_to(pointer, key);
                match value {
                    Value::Object(named) if NAMED_SCHEMAS.contains(&&**key) => {
                        for (name, schema) in named {
                            walk(schema, &pointer_to(&pointer(), name), visit);
                        }
                    }
                    _ if UNNAMED_SCHEMAS.contains(&&**key) => walk(value, &pointer(), visit),
                    _ => {}
                }
            }
        }
        _ => {}
    }
}
