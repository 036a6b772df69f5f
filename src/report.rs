//! What a run tells its caller.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::error::{Error, ErrorKind, Refusal};

/// What tenon has cut short.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Shortened {
    /// The user's text.
    Input,
    /// The description that the model is shown. All of the constraint is enforced.
    Constraint,
    /// Laya's instructions and options.
    Question,
    Reasoning,
    Reply,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FinishReason {
    Stop,
    Length,
    ConstraintComplete,
    DeadEnd,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    #[default]
    Ok,
    Refused,
    Failed,
}

impl Status {
    pub fn of(error: Option<&Error>) -> Self {
        match error {
            None => Self::Ok,
            Some(error) if error.kind.is_refusal() => Self::Refused,
            Some(_) => Self::Failed,
        }
    }
}

/// The `--json` report. What a run did not get to is null, zero or empty.
#[derive(Debug, Default, Serialize)]
pub struct RunReport {
    pub status: Status,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<ErrorReport>,
    pub refusal: Option<Box<Refusal>>,
    pub model: String,
    pub model_digest: Option<String>,
    pub tenon_version: &'static str,
    pub text: Option<String>,
    pub value: Option<Value>,
    pub choice: Option<Value>,
    pub reasoning: Option<String>,
    pub clipped: Vec<String>,
    pub looped: Vec<String>,
    pub shortened: Vec<Shortened>,
    pub finish_reason: Option<FinishReason>,
    pub tokens: Vec<u32>,
    pub tokens_generated: usize,
    pub max_tokens: Option<usize>,
    pub prompt_tokens: Option<usize>,
    pub completion_tokens: Option<usize>,
    pub context_length: Option<usize>,
    pub tokens_dropped: usize,
    pub tokens_cached: usize,
    pub tokens_forced: usize,
    pub tokens_drafted: usize,
    pub tok_per_sec: f64,
    pub inference_time_ms: f64,
    pub load_ms: Option<u128>,
    pub setup_ms: Option<u128>,
    pub prefill_ms: Option<u128>,
    pub generation_ms: Option<u128>,
    pub cached: bool,
    pub gpu_attempted: bool,
    pub used_gpu: bool,
    pub backend: BackendReport,
    pub determinism: Option<Determinism>,
    pub logprobs: Option<Value>,
}

impl RunReport {
    pub fn set_error(&mut self, error: Error) {
        self.status = Status::of(Some(&error));
        self.error = Some(ErrorReport {
            kind: error.kind,
            message: error.message,
            exit_code: error.kind.exit_code(),
        });
        self.refusal = error.refusal;
    }
}

#[derive(Debug, Serialize)]
pub struct ErrorReport {
    pub kind: ErrorKind,
    pub message: String,
    pub exit_code: u8,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct BackendReport {
    /// `gpu`, `cpu` or `default`.
    pub requested: &'static str,
    /// `gpu` or `cpu`.
    pub ran: Option<&'static str>,
    pub fell_back: bool,
    pub path: Option<String>,
    pub device: Option<String>,
    pub fallback_reason: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct Determinism {
    pub deterministic: bool,
    /// Null if greedy.
    pub seed: Option<u64>,
    pub reason: Option<&'static str>,
}

/// The result of one line of a batch.
#[derive(Debug, Default, Serialize)]
pub struct LineReport {
    pub line: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task_id: Option<Value>,
    pub status: Status,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error_kind: Option<ErrorKind>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refusal: Option<Box<Refusal>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input: Option<Value>,
    pub text: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub choice: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reasoning: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub clipped: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub looped: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub shortened: Vec<Shortened>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unused_fields: Vec<String>,
    /// Only where tokens are sampled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seed: Option<u64>,
    /// Only where it cut the reply or the reasoning.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_tokens: Option<usize>,
    pub finish_reason: Option<FinishReason>,
    pub tokens: Vec<u32>,
    pub tokens_generated: usize,
    pub prompt_tokens: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tokens_dropped: Option<usize>,
    pub tok_per_sec: f64,
    pub inference_ms: f64,
    pub gpu_attempted: bool,
    pub used_gpu: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub logprobs: Option<Value>,
    pub key: String,
    pub files_key: String,
}

impl LineReport {
    pub fn set_error(&mut self, error: Error) {
        self.status = Status::of(Some(&error));
        self.error = Some(error.message);
        self.error_kind = Some(error.kind);
        self.refusal = error.refusal;
    }
}

/// Milliseconds to two decimals.
pub fn milliseconds(time: Duration) -> f64 {
    (time.as_secs_f64() * 1e5).round() / 100.0
}

/// A count per second to one decimal; 0 if no time has passed.
pub fn rate(count: usize, time: Duration) -> f64 {
    if time.is_zero() {
        return 0.0;
    }
    (count as f64 / time.as_secs_f64() * 10.0).round() / 10.0
}
