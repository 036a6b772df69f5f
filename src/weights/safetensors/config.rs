//! An object of a model's JSON settings, with typed look-ups.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::error::{ErrorKind, Result};
use crate::source::{ModelFiles, read_json};
use crate::weights::settings::Settings;

#[derive(Clone, Debug)]
pub struct Config {
    /// The file that it is from, for messages.
    file: &'static str,
    pub values: Map<String, Value>,
}

impl Config {
    pub fn open(files: &ModelFiles, file: &'static str) -> Result<Self> {
        let values = read_json(&files.required_companion(file)?)?;
        Ok(Self { file, values })
    }

    /// `None` for null too.
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        let Some(value) = self.values.get(key) else {
            return Ok(None);
        };
        serde_json::from_value(value.clone()).map_err(|error| {
            ErrorKind::InvalidModelFile
                .because(format!("{} cannot be {value}: {error}", self.describe(key)))
        })
    }

    pub fn text(&self, key: &str) -> Result<Option<String>> {
        self.get(key)
    }

    pub fn object(&self, key: &str) -> Result<Option<Self>> {
        Ok(self.get(key)?.map(|values| Self { values, ..*self }))
    }

    pub fn object_or_empty(&self, key: &str) -> Result<Self> {
        let values = self.get(key)?.unwrap_or_default();
        Ok(Self { values, ..*self })
    }

    /// Refuses any other value of a setting that tenon knows one value of.
    pub fn require(&self, key: &str, expected: impl Into<Value>) -> Result<()> {
        let expected = expected.into();
        match self.values.get(key) {
            Some(found) if *found != expected => {
                Err(self.unsupported(key, &found, &expected.to_string()))
            }
            _ => Ok(()),
        }
    }

    /// Takes from `defaults` the keys that are absent here.
    pub fn fill_from(&mut self, defaults: &Value) {
        for (key, value) in defaults.as_object().into_iter().flatten() {
            self.values.entry(key).or_insert_with(|| value.clone());
        }
    }
}

impl Settings for Config {
    fn describe(&self, key: &str) -> String {
        format!("`{key}` in {}", self.file)
    }

    fn optional_size(&self, key: &str) -> Result<Option<usize>> {
        self.get(key)
    }

    fn optional_number(&self, key: &str) -> Result<Option<f32>> {
        self.get(key)
    }
}
