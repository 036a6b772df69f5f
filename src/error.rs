//! Typed errors and their exit codes.

use serde::Serialize;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
    /// Present exactly when `kind` is `ConstraintRefused`.
    pub refusal: Option<Box<Refusal>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ErrorKind {
    FileNotFound,
    NotAFile,
    MissingCompanionFile,
    InvalidFormat,
    InvalidInput,
    InvalidModelFile,
    ContextExceeded,
    ValidationFailed,
    ModelLoadFailed,
    IoError,
    InferenceFailed,
    EmptyCompletion,
    FeatureDisabled,
    NetworkError,
    HttpNotFound,
    NotImplemented,
    ParityFailed,
    BackendUnavailable,
    ConstraintRefused,
    Cancelled,
}

impl ErrorKind {
    /// An error of this kind.
    pub fn because(self, message: impl ToString) -> Error {
        Error {
            kind: self,
            message: message.to_string(),
            refusal: None,
        }
    }

    pub fn exit_code(self) -> u8 {
        match self {
            Self::FileNotFound | Self::NotAFile | Self::MissingCompanionFile => 3,
            Self::InvalidFormat
            | Self::InvalidInput
            | Self::InvalidModelFile
            | Self::ContextExceeded => 4,
            Self::ValidationFailed => 5,
            Self::ModelLoadFailed => 6,
            Self::IoError => 7,
            Self::InferenceFailed | Self::EmptyCompletion => 8,
            Self::FeatureDisabled => 9,
            Self::NetworkError => 10,
            Self::HttpNotFound => 11,
            Self::NotImplemented => 12,
            Self::ParityFailed => 13,
            Self::BackendUnavailable => 14,
            Self::ConstraintRefused => 15,
            Self::Cancelled => 130,
        }
    }

    /// Whether tenon declined the request, as opposed to trying and failing.
    pub fn is_refusal(self) -> bool {
        matches!(self.exit_code(), 3 | 4 | 9 | 11..=15)
    }
}

/// Why a constraint was not, or could not be, kept.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Refusal {
    pub kind: RefusalKind,
    /// Starts with the kind.
    pub message: String,
    /// What to change so that the refusal goes away.
    pub removed_by: Option<String>,
    /// The JSON pointer of the keyword at fault, or of the value left open.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pointer: Option<String>,
    /// The path (`cpu`, `candle`, ...) that cannot keep the constraint.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum RefusalKind {
    SchemaInvalid,
    SchemaUnsupported,
    SchemaUnsupportedPath,
    Truncated,
    Repetition,
    SchemaViolation,
    ConstraintDeadEnd,
    ConstraintRejected,
    ConstraintVocab,
}

impl RefusalKind {
    /// A refusal of this kind.
    pub fn because(self, reason: impl std::fmt::Display) -> Refusal {
        Refusal {
            kind: self,
            message: format!("{self:?}: {reason}"),
            removed_by: None,
            pointer: None,
            path: None,
        }
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        Self {
            kind: ErrorKind::ConstraintRefused,
            message: refusal.message.clone(),
            refusal: Some(Box::new(refusal)),
        }
    }
}
