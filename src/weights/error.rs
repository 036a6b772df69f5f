//! What can be wrong with a model file or one of its tensors.

use std::ops::Range;
use std::path::Path;

use super::Format;
use crate::error::{Error, ErrorKind};

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum WeightError {
    #[error("the model has no tensor `{name}`")]
    MissingTensor { name: String },
    #[error("tensor `{name}` has shape {found:?}, expected {expected:?}")]
    WrongShape {
        name: String,
        found: Vec<usize>,
        expected: Vec<usize>,
    },
    #[error("tensor `{name}` has type {found}, expected {expected}")]
    WrongType {
        name: String,
        found: String,
        expected: &'static str,
    },
    #[error("module `{name}` is packed in a way that tenon does not support: {reason}")]
    UnsupportedPacking { name: String, reason: String },
    #[error("layer {layer} has biases on its gate or up projection, which tenon does not support")]
    FeedForwardBias { layer: usize },
    #[error("token id or row {row} is out of range: there are {rows}")]
    RowOutOfRange { row: usize, rows: usize },
    #[error("rows {range:?} cannot be taken from a {format} weight of {rows} rows")]
    BadRowRange {
        range: Range<usize>,
        rows: usize,
        format: Format,
    },
    #[error("the output holds {found} values, expected {expected}")]
    WrongOutputLength { found: usize, expected: usize },
}

impl From<WeightError> for Error {
    fn from(error: WeightError) -> Self {
        let kind = match error {
            WeightError::RowOutOfRange { .. } => ErrorKind::InvalidInput,
            WeightError::WrongOutputLength { .. } => ErrorKind::InferenceFailed,
            _ => ErrorKind::InvalidModelFile,
        };
        kind.because(error)
    }
}

/// Puts the file's name before an error's message.
pub fn in_file(path: &Path) -> impl Fn(Error) -> Error {
    move |error| error.kind.because(format!("{}: {error}", path.display()))
}

/// The error for a file that is not the `expected` container at all.
pub fn foreign(file: &[u8], expected: &str) -> Error {
    let found = match file {
        [] => "it is empty; download it again".to_owned(),
        _ if file.starts_with(b"version https://git-lfs") => {
            "it is a Git LFS pointer; run `git lfs pull` to get the weights".to_owned()
        }
        _ => format!(
            "it starts with \"{}\"",
            file[..file.len().min(16)].escape_ascii()
        ),
    };
    ErrorKind::InvalidFormat.because(format!("not a {expected} file: {found}"))
}
