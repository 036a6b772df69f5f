//! Checks on the numbers in a model's settings.

use crate::error::{ErrorKind, Result};

/// Checked before a list of layers is made.
pub const MAX_LAYERS: usize = 1024;

pub fn refuse(reason: String) -> Result<()> {
    Err(ErrorKind::InvalidModelFile.because(reason))
}

pub fn within(what: &str, found: usize, limit: usize) -> Result<()> {
    if (1..=limit).contains(&found) {
        return Ok(());
    }
    refuse(format!("{what} is {found}, expected 1 to {limit}"))
}

pub fn divides(part_name: &str, part: usize, whole_name: &str, whole: usize) -> Result<()> {
    if whole.is_multiple_of(part) {
        return Ok(());
    }
    refuse(format!(
        "{part_name} ({part}) must divide {whole_name} ({whole})"
    ))
}

pub fn positive(what: &str, found: f32) -> Result<()> {
    if found.is_finite() && found > 0.0 {
        return Ok(());
    }
    refuse(format!("{what} is {found}, expected a positive number"))
}
