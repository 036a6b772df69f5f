//! The fields of a line of JSON Lines, as typed values.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::constraint::Spec;
use crate::error::{ErrorKind, Result};

pub type Fields = Map<String, Value>;

/// Null counts as absent, since tables are exported that way.
pub fn take<T: DeserializeOwned>(
    fields: &mut Fields,
    name: &str,
    expected: &str,
) -> Result<Option<T>> {
    let value = fields.remove(name).filter(|value| !value.is_null());
    let parsed = value.map(|value| {
        T::deserialize(&value).map_err(|_| {
            let found = value.to_string();
            ErrorKind::InvalidInput
                .because(format!("`{name}` must be {expected}; found {found:.60}"))
        })
    });
    parsed.transpose()
}

/// As `take`. A column of whole numbers with gaps in it is exported as `4.0`.
pub fn take_whole<T: DeserializeOwned>(
    fields: &mut Fields,
    name: &str,
    least: u8,
) -> Result<Option<T>> {
    if let Some(Value::Number(number)) = fields.get_mut(name)
        && let Some(Ok(whole)) = number.as_str().strip_suffix(".0").map(str::parse)
    {
        *number = whole;
    }
    take(fields, name, &format!("a whole number of {least} or more"))
}

pub const ONE_CONSTRAINT: &str =
    "give one of `json_schema`, `response_format`, `grammar`, `regex` and `choice`";

/// The line's own constraint, if it has one.
pub fn take_spec(fields: &mut Fields) -> Result<Option<Spec>> {
    let mut schema = |name| match fields.remove(name) {
        None | Some(Value::Null) => Ok(None),
        Some(Value::String(text)) => Spec::parse_schema(&text, None).map(Some),
        Some(format) if name == "response_format" && format["type"] == "text" => Ok(None),
        Some(schema) => Ok(Some(Spec::JsonSchema {
            schema,
            folder: None,
        })),
    };
    let given = [
        schema("json_schema")?,
        schema("response_format")?,
        take(fields, "grammar", "a string")?.map(Spec::Grammar),
        take(fields, "regex", "a string")?.map(Spec::Regex),
        take(fields, "choice", "a list of strings")?.map(Spec::Choice),
    ];
    let mut given = given.into_iter().flatten();
    match (given.next(), given.next()) {
        (only, None) => Ok(only),
        _ => Err(ErrorKind::InvalidInput.because(ONE_CONSTRAINT)),
    }
}
