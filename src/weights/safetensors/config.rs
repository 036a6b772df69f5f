//! An object of `config.json`, with typed look-ups.

use std::path::Path;

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::error::{ErrorKind, Result};
use crate::source::read_json;
use crate::weights::settings::Settings;

#[derive(Clone, Debug, Default)]
pub struct Config(pub Map<String, Value>);

impl Config {
    pub fn open(path: &Path) -> Result<Self> {
        read_json(path).map(Self)
    }

    /// `None` for null too.
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        self.get_as(key, || self.describe(key))
    }

    /// As `get`, for another file than `config.json`.
    pub fn get_as<T: DeserializeOwned>(
        &self,
        key: &str,
        describe: impl Fn() -> String,
    ) -> Result<Option<T>> {
        let Some(value) = self.0.get(key) else {
            return Ok(None);
        };
        serde_json::from_value(value.clone()).map_err(|error| {
            ErrorKind::InvalidModelFile
                .because(format!("{} cannot be {value}: {error}", describe()))
        })
    }

    pub fn text(&self, key: &str) -> Result<Option<String>> {
        self.get(key)
    }

    pub fn object(&self, key: &str) -> Result<Option<Self>> {
        Ok(self.get(key)?.map(Self))
    }

    /// Takes from `defaults` the keys that are absent here.
    pub fn fill_from(&mut self, defaults: &Value) {
        for (key, value) in defaults.as_object().into_iter().flatten() {
            self.0.entry(key).or_insert_with(|| value.clone());
        }
    }
}

impl Settings for Config {
    fn describe(&self, key: &str) -> String {
        format!("`{key}` in config.json")
    }

    fn optional_size(&self, key: &str) -> Result<Option<usize>> {
        self.get(key)
    }

    fn optional_number(&self, key: &str) -> Result<Option<f32>> {
        self.get(key)
    }
}
