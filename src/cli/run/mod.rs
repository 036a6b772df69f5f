//! `tenon run`: flags -> `Request` -> `Session` (plan and model) -> engine steps -> report.

mod batch;
mod fit;
mod flags;
mod laya;
mod once;
mod outputs;
mod prepare;
pub mod profile;
mod request;
mod session;
mod trace;

use std::process::ExitCode;

use serde_json::{Map, Value, json};

pub use flags::Args;

use super::console;
use crate::engine::{Choice, Outcome, TokenLogprobs};
use crate::report::{self, FinishReason, Shortened};

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    request::check_usage(&args)?;
    match &args.batch.batch_jsonl {
        Some(input) => batch::run(&args, input),
        None => once::run(&args),
    }
}

/// A thread's result, or its panic.
fn join<T>(thread: std::thread::JoinHandle<T>) -> T {
    (thread.join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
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
    report::rate(tokens, time)
}

/// What was shortened before the job, and during it.
fn shortened(mut before: Vec<Shortened>, outcome: &Outcome) -> Vec<Shortened> {
    let is_cut = outcome.finish_reason == Some(FinishReason::Length) && outcome.error.is_none();
    before.extend((outcome.revisions.reasoning_cut).then_some(Shortened::Reasoning));
    before.extend(is_cut.then_some(Shortened::Reply));
    before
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

/// `None` unless `--logprobs` was given.
fn logprobs_report(top_k: usize, prompt: &[u32], steps: &[TokenLogprobs]) -> Option<Value> {
    (top_k > 0).then(|| json!({"top_k": top_k, "prompt_token_ids": prompt, "steps": steps}))
}

/// An object as `name: value` lines, without its nulls.
pub fn fields_as_text(fields: &Value) -> String {
    let fields = fields.as_object().into_iter().flatten();
    let lines = fields.filter_map(|(name, value)| match value {
        Value::Null => None,
        Value::String(text) if text.contains('\n') => Some(format!("{name}:\n{text}")),
        Value::String(text) => Some(format!("{name}: {text}")),
        _ => Some(format!("{name}: {value}")),
    });
    lines.collect::<Vec<_>>().join("\n")
}

fn print_fields(fields: &Value, format: request::Format) -> std::io::Result<()> {
    match format {
        request::Format::Text => console::print(fields_as_text(fields)),
        request::Format::Json => console::print(format_args!("{fields:#}")),
        request::Format::Stream => console::print(fields),
    }
}
