//! A constraint as the user gave it.

use std::path::PathBuf;

use serde_json::Value;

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
        let schema = serde_json::from_str(text).map_err(|error| {
            RefusalKind::SchemaInvalid.because(format!("the schema is not JSON: {error}"))
        })?;
        Ok(Self::JsonSchema { schema, folder })
    }

    /// The text that shows the schema or the choices to the model, fullest first. Use the first
    /// that fits. Empty for a grammar or regex.
    pub fn prompts(&self) -> Vec<String> {
        todo!()
    }
}
