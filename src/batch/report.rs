//! The result of one line, as it is written.

use serde::Serialize;
use serde_json::{Map, Value};

use crate::runtime::{Error, ErrorKind, FinishReason, Refusal, Report, Shortened, Status};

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
    pub fields: Option<Map<String, Value>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spans: Option<Map<String, Value>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub span_sources: Option<Map<String, Value>>,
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
    /// The fields of `--keep` that the line lacks.
    #[serde(skip)]
    pub missing_fields: Vec<String>,
    pub key: String,
    pub files_key: String,
}

impl LineReport {
    pub fn refused(self, error: Error, gpu_attempted: bool) -> Self {
        let mut report = Report {
            gpu_attempted,
            ..Report::default()
        };
        report.set_error(error);
        self.with(report)
    }

    /// `self` has what comes from the line itself.
    pub fn with(self, report: Report) -> Self {
        let is_cut = |it: &Shortened| matches!(it, Shortened::Reasoning | Shortened::Reply);
        Self {
            status: report.status,
            error_kind: report.error.as_ref().map(|error| error.kind),
            error: report.error.map(|error| error.message),
            refusal: report.refusal,
            text: report.text,
            value: report.value,
            choice: report.choice,
            fields: report.fields,
            spans: report.spans,
            span_sources: report.span_sources,
            reasoning: report.reasoning,
            clipped: report.clipped,
            looped: report.looped,
            max_tokens: (report.max_tokens).filter(|_| report.shortened.iter().any(is_cut)),
            shortened: report.shortened,
            seed: report.determinism.and_then(|it| it.seed),
            finish_reason: report.finish_reason,
            tokens: report.tokens,
            tokens_generated: report.tokens_generated,
            prompt_tokens: report.prompt_tokens,
            tokens_dropped: Some(report.tokens_dropped).filter(|&count| count > 0),
            tok_per_sec: report.tok_per_sec,
            inference_ms: report.inference_time_ms,
            gpu_attempted: report.gpu_attempted,
            used_gpu: report.used_gpu,
            logprobs: report.logprobs,
            ..self
        }
    }
}
