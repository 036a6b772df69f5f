//! Typed look-ups that both containers' settings offer.

use crate::error::{Error, ErrorKind, Result};

pub trait Settings {
    /// The key as the file spells it, for messages.
    fn describe(&self, key: &str) -> String;

    fn optional_size(&self, key: &str) -> Result<Option<usize>>;

    fn optional_number(&self, key: &str) -> Result<Option<f32>>;

    fn size(&self, key: &str) -> Result<usize> {
        self.optional_size(key)?.ok_or_else(|| self.missing(key))
    }

    fn number(&self, key: &str) -> Result<f32> {
        self.optional_number(key)?.ok_or_else(|| self.missing(key))
    }

    fn size_or(&self, key: &str, default: usize) -> Result<usize> {
        Ok(self.optional_size(key)?.unwrap_or(default))
    }

    fn number_or(&self, key: &str, default: f32) -> Result<f32> {
        Ok(self.optional_number(key)?.unwrap_or(default))
    }

    fn missing(&self, key: &str) -> Error {
        ErrorKind::InvalidModelFile.because(format!("{} is missing", self.describe(key)))
    }

    /// Refuses a variant that would otherwise run wrongly.
    fn unsupported(&self, key: &str, found: &dyn std::fmt::Display, expected: &str) -> Error {
        ErrorKind::InvalidModelFile.because(format!(
            "{} is {found}, which tenon does not support; expected {expected}",
            self.describe(key)
        ))
    }
}
