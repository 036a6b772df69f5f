//! A constraint as the user gave it.

use std::path::PathBuf;

use serde_json::Value;

use super::limits::{MAX_BYTES, too_large};
use crate::error::{RefusalKind, Result};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Spec {
    JsonSchema {
        schema: Value,
        /// Where `$ref`s to other files are looked up. With none they are refused.
        folder: Option<PathBuf>,
    },
    /// Lark or GBNF.
    Grammar(String),
    Regex(String),
    Choice(Vec<String>),
}

impl Spec {
    /// Reads a JSON Schema, or an OpenAI envelope that holds one.
    pub fn parse_schema(text: &str, folder: Option<PathBuf>) -> Result<Self> {
        // Indentation can make a file several times as large as its JSON.
        if text.len() > 4 * MAX_BYTES {
            return Err(too_large());
        }
        let schema = serde_json::from_str(text).map_err(|error| {
            RefusalKind::SchemaInvalid.because(format!("the schema is not JSON: {error}"))
        })?;
        Ok(Self::JsonSchema { schema, folder })
    }

    /// As a batch line names it.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::JsonSchema { .. } => "json_schema",
            Self::Grammar(_) => "grammar",
            Self::Regex(_) => "regex",
            Self::Choice(_) => "choice",
        }
    }

    /// Equal only for specs that compile alike. Unlike `==`, it sees the order of a schema's keys.
    pub(super) fn fingerprint(&self) -> Result<String> {
        let text = match self {
            Self::JsonSchema { schema, folder } => format!("schema {folder:?} {schema}"),
            Self::Grammar(source) => format!("grammar {source}"),
            Self::Regex(source) => format!("regex {source}"),
            Self::Choice(options) => format!("choice {options:?}"),
        };
        if text.len() > MAX_BYTES {
            return Err(too_large());
        }
        Ok(text)
    }
}
