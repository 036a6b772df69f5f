//! Flags to a validated request: conflicts and defaults are settled and `@path` values read.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use super::flags::{self, Args, Switch, TraceLevel};
use crate::backend::Sampling;
use crate::cli::load::{DeviceFlags, ModelFlags};
use crate::cli::{console, input};
use crate::constraint::Spec;
use crate::dispatch::Wish;
use crate::engine::Settings;

pub const DEFAULT_TOP_K: usize = 40;
pub const DEFAULT_REPEAT_LAST_N: usize = 64;
pub const DEFAULT_SEED: u64 = 299_792_458;

pub const STOP_WITH_CONSTRAINT: &str =
    "cannot be used with a constraint, since it could cut a valid result short";

pub struct Request {
    pub model: ModelFlags,
    pub device: DeviceFlags,
    pub wish: Wish,
    pub revalidate: bool,
    pub context: Option<usize>,
    pub spec: Option<Spec>,
    /// Whether each line of a batch may bring a constraint of its own.
    pub lines_constrain: bool,
    /// A flag that is given and that only a model that generates can honour.
    pub generating_flag: Option<&'static str>,
    pub task: TaskSettings,
    pub prompting: Prompting,
    pub engine: Settings,
    pub trace: TraceLevel,
    pub trace_output: Option<PathBuf>,
    pub profile: bool,
    pub verbose: bool,
}

/// What a line of a batch may set for itself, besides its constraint.
#[derive(Clone)]
pub struct TaskSettings {
    pub system: Option<String>,
    pub max_tokens: Option<usize>,
    pub sampling: Sampling,
    pub stop: Vec<String>,
}

/// What holds for every prompt of a run.
#[derive(Clone, Copy)]
pub struct Prompting {
    pub wrapping: Wrapping,
    pub show_constraint: bool,
    pub truncate: bool,
    pub thinking: bool,
    pub thinking_budget: Option<usize>,
    pub repeat_last_n: usize,
    pub logprobs: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Wrapping {
    /// The chat template if the model has one.
    Automatic,
    Chat,
    Raw,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Text,
    Json,
    Stream,
}

impl Format {
    pub fn of(args: &Args) -> Self {
        let output = &args.output;
        if output.stream {
            Self::Stream
        } else if output.json || output.format == Some(flags::Format::Json) {
            Self::Json
        } else {
            Self::Text
        }
    }
}

/// Refuses the conflicts that depend on a flag's value, which clap cannot express.
pub fn check_usage(args: &Args) -> anyhow::Result<()> {
    args.device.wish()?;
    let (prompt, stop) = (&args.prompt, &args.generation.stop);
    let thinking = prompt.thinking == Switch::On;
    let logprobs = args.output.logprobs > 0;
    let text_output = Format::of(args) == Format::Text && args.batch.batch_jsonl.is_none();
    let diagnosis = &args.diagnosis;
    let fault = if let Some(flag) = args.batch.stray() {
        &format!("{flag} needs --batch-jsonl")
    } else if prompt.thinking_budget.is_some() && !thinking {
        "--thinking-budget needs --thinking on"
    } else if thinking && prompt.raw {
        "--thinking on needs the chat template, so it cannot be used with --raw"
    } else if logprobs && text_output {
        "--logprobs needs --json or --stream"
    } else if logprobs && diagnosis.benchmark {
        "--logprobs cannot be used with --benchmark"
    } else if diagnosis.trace_level == Some(TraceLevel::None) && diagnosis.trace_output.is_some() {
        "--trace-output cannot be used with --trace-level none"
    } else if stop.iter().any(String::is_empty) {
        "--stop needs a text that is not empty"
    } else if !stop.is_empty() && args.constraint.values().next().is_some() {
        &format!("--stop {STOP_WITH_CONSTRAINT}")
    } else {
        return Ok(());
    };
    Err(console::usage(fault))
}

impl Request {
    pub fn new(args: &Args) -> anyhow::Result<Self> {
        let (prompt, generation, diagnosis) = (&args.prompt, &args.generation, &args.diagnosis);
        let trace = match diagnosis.trace_level {
            Some(level) => level,
            None if diagnosis.trace_payload => TraceLevel::Payload,
            None if diagnosis.trace || diagnosis.trace_output.is_some() => TraceLevel::Basic,
            None => TraceLevel::None,
        };
        let system = prompt.system.as_deref().map(input::inline_or_file);
        Ok(Self {
            model: args.model.clone(),
            device: args.device.clone(),
            wish: args.device.wish()?,
            revalidate: diagnosis.revalidate,
            context: generation.context.map(NonZeroUsize::get),
            spec: args.constraint.spec()?,
            lines_constrain: args.batch.batch_jsonl.is_some(),
            generating_flag: super::laya::generating_flag(args),
            task: TaskSettings {
                system: system.transpose()?,
                max_tokens: generation.max_tokens.map(NonZeroUsize::get),
                sampling: sampling(args),
                stop: generation.stop.clone(),
            },
            prompting: Prompting {
                wrapping: match (prompt.chat, prompt.raw) {
                    (true, _) => Wrapping::Chat,
                    (_, true) => Wrapping::Raw,
                    _ => Wrapping::Automatic,
                },
                show_constraint: !prompt.no_schema_prompt && !prompt.raw,
                truncate: prompt.truncate_input,
                thinking: prompt.thinking == Switch::On,
                thinking_budget: prompt.thinking_budget,
                repeat_last_n: generation.repeat_last_n,
                logprobs: args.output.logprobs.into(),
            },
            engine: Settings {
                batch_size: args.batch.batch_size.map(NonZeroUsize::get),
                drafts: !diagnosis.no_drafts,
                prefix_cache: !diagnosis.no_prefix_cache,
                trace: trace != TraceLevel::None || diagnosis.profile,
            },
            trace,
            trace_output: diagnosis.trace_output.clone(),
            profile: diagnosis.profile,
            verbose: args.output.verbose,
        })
    }
}

fn sampling(args: &Args) -> Sampling {
    let flags = &args.generation;
    let shaped = flags.top_p.or(flags.min_p).is_some() || flags.top_k.is_some_and(|k| k != 1);
    // A line of a batch may bring its own temperature.
    if flags.temperature == 0.0 && shaped && args.batch.batch_jsonl.is_none() {
        console::notice("note: decoding is greedy; to sample, add a --temperature above 0");
    }
    Sampling {
        temperature: flags.temperature,
        top_k: flags.top_k.unwrap_or(DEFAULT_TOP_K),
        top_p: flags.top_p.unwrap_or(1.0),
        min_p: flags.min_p.unwrap_or(0.0),
        repeat_penalty: flags.repeat_penalty,
        seed: flags.seed.unwrap_or(DEFAULT_SEED),
    }
}
