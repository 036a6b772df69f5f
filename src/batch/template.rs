//! `--template`: a prompt from the fields of a line.

use std::collections::HashSet;

use minijinja::{AutoEscape, Environment, UndefinedBehavior, Value as Data};
use serde_json::{Map, Value};

use crate::error::{Error, ErrorKind, Result};
use crate::runtime::fit::beginning;
use crate::text::{guard_namespaces, render_guarded};

const NAME: &str = "--template";
/// Instructions for one line, so that a template cannot loop for ever.
const FUEL: u64 = 1_000_000;
/// The whole line, for fields whose names are not identifiers.
const WHOLE_LINE: &str = "fields";

pub struct Template {
    environment: Environment<'static>,
    variables: HashSet<String>,
    pub source: String,
}

impl Template {
    pub fn new(source: &str) -> Result<Self> {
        let mut environment = Environment::new();
        environment.set_undefined_behavior(UndefinedBehavior::Strict);
        environment.set_auto_escape_callback(|_| AutoEscape::None);
        environment.set_fuel(Some(FUEL));
        guard_namespaces(&mut environment);
        (environment.add_template_owned(NAME, source.to_owned())).map_err(invalid)?;
        let template = environment.get_template(NAME).map_err(invalid)?;
        let variables = template.undeclared_variables(false);
        if variables.is_empty() {
            return Err(invalid("it names no field; write one as {{ name }}"));
        }
        Ok(Self {
            environment,
            variables,
            source: source.to_owned(),
        })
    }

    pub fn uses(&self, field: &str) -> bool {
        let picks_fields =
            ["[", "."].map(|sign| self.source.contains(&format!("{WHOLE_LINE}{sign}")));
        self.variables.contains(field)
            || self.variables.contains(WHOLE_LINE)
                && (self.source.contains(field) || picks_fields == [false; 2])
    }

    /// The strings and numbers of the fields that it uses. A nested one is named by its path.
    pub fn texts(&self, fields: &Map<String, Value>) -> Vec<(String, String)> {
        let used = fields.iter().filter(|(name, _)| self.uses(name));
        let mut unread = Vec::from_iter(used.map(|(name, it)| (name.clone(), it)).rev());
        let mut texts = Vec::new();
        while let Some((name, value)) = unread.pop() {
            match value {
                Value::String(text) => texts.push((name, text.clone())),
                Value::Number(number) => texts.push((name, number.to_string())),
                Value::Array(items) => unread.extend(
                    items
                        .iter()
                        .enumerate()
                        .map(|(at, it)| (format!("{name}/{at}"), it))
                        .rev(),
                ),
                Value::Object(fields) => unread.extend(
                    fields
                        .iter()
                        .map(|(key, it)| (format!("{name}/{key}"), it))
                        .rev(),
                ),
                _ => {}
            }
        }
        texts
    }

    /// With each string cut to `bytes`.
    pub fn render(&self, fields: &Map<String, Value>, bytes: usize) -> Result<String> {
        let template = self.environment.get_template(NAME).map_err(invalid)?;
        let pairs: Vec<_> = (fields.iter())
            .map(|(name, value)| (name.as_str(), data(value, bytes)))
            .collect();
        let whole = (WHOLE_LINE, Data::from_pairs(pairs.clone()));
        let context = Data::from_pairs([whole].into_iter().chain(pairs));
        render_guarded(&template, context).map_err(|error| {
            let mut missing = Vec::from_iter(self.variables.iter().cloned());
            missing.retain(|name| {
                let is_global = self.environment.globals().any(|(global, _)| global == name);
                !(fields.contains_key(name) || name == WHOLE_LINE || is_global)
            });
            missing.sort();
            let found = Vec::from_iter(fields.keys());
            if missing.is_empty() {
                invalid(format!("{error}; the line has {found:?}"))
            } else {
                invalid(format!("the line has no field {missing:?}, only {found:?}"))
            }
        })
    }
}

/// Null is an empty cell, and a number keeps its spelling.
fn data(value: &Value, bytes: usize) -> Data {
    match value {
        Value::Null => "".into(),
        Value::Bool(flag) => (*flag).into(),
        Value::String(text) => beginning(text, bytes).into(),
        Value::Number(number) => match (number.as_i64(), number.as_f64()) {
            (Some(integer), _) => integer.into(),
            (_, Some(float)) if Data::from(float).to_string() == number.as_str() => float.into(),
            _ => number.as_str().into(),
        },
        Value::Array(items) => items.iter().map(|item| data(item, bytes)).collect(),
        Value::Object(fields) => Data::from_pairs(fields.iter().map(|(k, v)| (k, data(v, bytes)))),
    }
}

fn invalid(reason: impl std::fmt::Display) -> Error {
    ErrorKind::InvalidInput.because(format!("{NAME}: {reason}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn render(template: &str, line: &str) -> Result<String> {
        Template::new(template)?.render(&serde_json::from_str(line).unwrap(), usize::MAX)
    }

    #[test]
    fn fields_stay_data() {
        let line = r#"{"a": "{{ b }} <&>", "b": 1.50, "c": 12345678901234567890123, "d e": null}"#;
        let text = render("{{ a }}|{{ b }}|{{ c }}|{{ fields['d e'] }}|", line);
        assert_eq!(text.unwrap(), "{{ b }} <&>|1.50|12345678901234567890123||");
    }

    #[test]
    fn a_missing_field_is_named() {
        let error = render("{{ body }}", r#"{"Body": "x"}"#).unwrap_err();
        assert!(
            error
                .message
                .ends_with(r#"no field ["body"], only ["Body"]"#)
        );
    }

    #[test]
    fn a_namespace_that_holds_itself_fails_its_line() {
        let template = "{% set n = namespace() %}{% set n.v = n %}{{ a }}{{ n }}";
        let error = render(template, r#"{"a": 1}"#).unwrap_err();
        assert!(error.message.contains("a namespace is printed"), "{error}");
    }

    #[test]
    fn a_template_that_names_no_field_is_refused() {
        assert!(Template::new("Review: {body}").is_err());
    }
}
