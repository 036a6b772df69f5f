//! What a run tells its caller.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::dispatch::DevicePreference;
use crate::constraint::Span;
use crate::engine::{Choice, FinishReason, JobId, Outcome};
use crate::error::{Error, Refusal};

/// What tenon has cut short.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Shortened {
    /// The user's text.
    Input,
    /// The description that the model is shown. All of the constraint is enforced.
    Constraint,
    /// The instructions and options of a model that only scores.
    Question,
    Reasoning,
    Reply,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    #[default]
    Ok,
    Refused,
    Failed,
}

/// The `--json` report. What a run did not get to is null, zero or empty.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Report {
    #[serde(skip)]
    pub request: JobId,

    pub status: Status,
    #[serde(
        skip_serializing_if = "Option::is_none",
        serialize_with = "error_report"
    )]
    pub error: Option<Error>,
    pub refusal: Option<Box<Refusal>>,
    pub model: String,
    pub model_digest: Option<String>,
    pub tenon_version: &'static str,
    pub text: Option<String>,
    pub value: Option<Value>,
    pub choice: Option<Value>,
    pub fields: Option<Map<String, Value>>,
    pub spans: Option<Map<String, Value>>,
    pub span_sources: Option<Map<String, Value>>,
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

impl Report {
    /// Of a run that has not begun.
    pub fn new(model: &str, preference: DevicePreference) -> Self {
        let requested = match preference {
            DevicePreference::Any => "default",
            DevicePreference::Gpu => "gpu",
            DevicePreference::Backend(backend) if backend.is_gpu() => "gpu",
            DevicePreference::NoGpu | DevicePreference::Backend(_) => "cpu",
        };
        let mut report = Self::default();
        (report.model, report.backend.requested) = (crate::source::shown_name(model), requested);
        report.tenon_version = env!("CARGO_PKG_VERSION");
        report
    }

    pub fn set_error(&mut self, error: Error) {
        self.status = match error.kind.is_refusal() {
            true => Status::Refused,
            false => Status::Failed,
        };
        self.error = Some(error);
        self.refusal = self.error.as_ref().and_then(|error| error.refusal.clone());
    }

    /// Adds how the job ended.
    pub(super) fn finish(mut self, outcome: Outcome) -> Self {
        let is_cut = outcome.finish_reason == Some(FinishReason::Length) && outcome.error.is_none();
        let reasoning = outcome
            .revisions
            .reasoning_cut
            .then_some(Shortened::Reasoning);
        (self.shortened).extend(
            reasoning
                .into_iter()
                .chain(is_cut.then_some(Shortened::Reply)),
        );
        if let Some(logprobs) = &mut self.logprobs {
            logprobs["steps"] = json!(outcome.logprobs);
        }
        self.tok_per_sec = tokens_per_second(&outcome);
        if let Some(error) = outcome.error {
            self.set_error(error);
        }
        let of_choice = (outcome.choice.clone()).map(|choice| {
            let probs = choice_report(choice.clone())["probs"].take();
            Map::from_iter([(
                String::new(),
                json!({"confidence": probs[&choice.best], "probs": probs}),
            )])
        });
        let by_pointer = |part: fn(&Span) -> Value| {
            let spans = outcome.spans.as_ref()?.iter();
            Some(spans.map(|it| (it.pointer.clone(), part(it))).collect())
        };
        let run_time = outcome.prefill_time + outcome.generation_time;
        Self {
            inference_time_ms: milliseconds(run_time),
            text: Some(outcome.text),
            value: outcome.value,
            choice: outcome.choice.map(choice_report),
            fields: self.fields.and(outcome.fields.or(of_choice)),
            spans: by_pointer(|it| json!([it.characters.start, it.characters.end])),
            span_sources: self.span_sources.and(by_pointer(|it| json!(it.source))),
            reasoning: outcome.reasoning,
            clipped: outcome.revisions.clipped,
            looped: outcome.revisions.looped,
            finish_reason: outcome.finish_reason,
            tokens_generated: outcome.tokens.len(),
            completion_tokens: Some(outcome.tokens.len()),
            tokens: outcome.tokens,
            tokens_cached: outcome.tokens_cached,
            tokens_forced: outcome.tokens_forced,
            tokens_drafted: outcome.tokens_drafted,
            prefill_ms: Some(outcome.prefill_time.as_millis()),
            generation_ms: Some(outcome.generation_time.as_millis()),
            used_gpu: outcome.used_gpu,
            ..self
        }
    }
}

fn error_report<S: serde::Serializer>(error: &Option<Error>, to: S) -> Result<S::Ok, S::Error> {
    let report = |it: &Error| json!({"kind": it.kind, "message": it.message, "exit_code": it.kind.exit_code()});
    error.as_ref().map(report).serialize(to)
}

/// The step that reads the prompt also draws the first token, and a choice draws none. A reply that
/// needed no further draw has no time of its own, so its rate is taken over the prompt's too.
fn tokens_per_second(outcome: &Outcome) -> f64 {
    let tokens = outcome.tokens.len();
    let drawn = tokens.saturating_sub(outcome.tokens_forced + outcome.tokens_drafted);
    let mut time = outcome.generation_time;
    if drawn <= 1 || outcome.choice.is_some() {
        time += outcome.prefill_time;
    }
    rate(tokens, time)
}

fn choice_report(choice: Choice) -> Value {
    let probs = choice.probs.into_iter();
    let probs: Map<_, _> = probs.map(|(option, p)| (option, p.into())).collect();
    let mut report = json!({"best": choice.best, "probs": probs, "confidence": choice.confidence});
    if let Some(mass) = choice.mass {
        report["mass"] = mass.into();
    }
    report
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

#[derive(Clone, Debug, Serialize)]
pub struct Determinism {
    pub deterministic: bool,
    /// Null if greedy.
    pub seed: Option<u64>,
    pub reason: Option<&'static str>,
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
