//! The flags of `tenon run` as typed. Only single values and plain conflicts are checked here.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::{ValueEnum, ValueHint, value_parser};

use crate::batch::Shard;
use crate::cli::constraint_flags::ConstraintFlags;
use crate::cli::load::{DeviceFlags, ModelFlags};
use crate::runtime::RequestSettings;
use crate::runtime::options::{first_given, not_negative, positive, share};

const EXAMPLES: &str = "\
Examples:
  tenon run model.gguf \"Ada, 36, lives in Turin.\" --json-schema @person.json
  git diff | tenon run model.gguf \"Describe this change.\" -i - --truncate-input -n 100
  tenon run model.gguf \"Is this spam? You won!\" --choice yes --choice no --json
  tenon run model.gguf --batch-jsonl in.jsonl --json-schema @schema.json --output out.jsonl --resume";

#[derive(clap::Args)]
#[command(before_help = EXAMPLES, allow_negative_numbers = true)]
pub struct Args {
    #[command(flatten)]
    pub model: ModelFlags,
    #[command(flatten, next_help_heading = "Prompt")]
    pub prompt: PromptFlags,
    #[command(flatten, next_help_heading = "Constraint")]
    pub constraint: ConstraintFlags,
    #[command(flatten, next_help_heading = "Generation")]
    pub generation: GenerationFlags,
    #[command(flatten, next_help_heading = "Output")]
    pub output: OutputFlags,
    #[command(flatten, next_help_heading = "Batch")]
    pub batch: BatchFlags,
    #[command(flatten, next_help_heading = "Device")]
    pub device: DeviceFlags,
    #[command(flatten, next_help_heading = "Diagnosis")]
    pub diagnosis: DiagnosisFlags,
}

#[derive(clap::Args)]
pub struct PromptFlags {
    /// The prompt; stdin if none is given
    #[arg(value_name = "PROMPT", help_heading = None, conflicts_with = "batch_jsonl")]
    pub text: Option<String>,
    /// The prompt, as a flag
    #[arg(short, long, value_name = "TEXT", allow_hyphen_values = true)]
    #[arg(conflicts_with_all = ["text", "batch_jsonl"])]
    pub prompt: Option<String>,
    /// Append this file to the prompt; `-` is stdin
    #[arg(short, long, value_name = "FILE", conflicts_with = "batch_jsonl")]
    pub input: Option<PathBuf>,
    /// The system turn
    #[arg(
        long,
        value_name = "TEXT|@PATH",
        allow_hyphen_values = true,
        conflicts_with = "raw"
    )]
    pub system: Option<String>,
    /// Insist on the chat template, which is the default where the model has one
    #[arg(long, conflicts_with = "raw")]
    pub chat: bool,
    /// Use no chat template, and read control-token spellings as tokens
    #[arg(long)]
    pub raw: bool,
    /// Do not describe the constraint to the model
    #[arg(long)]
    pub no_schema_prompt: bool,
    /// Cut the end of the user's text to fit the context, leaving room for -n
    #[arg(long)]
    pub truncate_input: bool,
    /// Take every free string, number and date from the user's text, and report where it stands
    #[arg(long)]
    pub verbatim: bool,
    /// Show the model these JSON lines of {prompt, expected}; of many, those that help most
    #[arg(long, value_name = "FILE", conflicts_with = "raw")]
    pub examples: Option<PathBuf>,
    /// Think freely before answering; the thought goes to `reasoning`
    #[arg(long, value_enum, value_name = "MODE", default_value = "off")]
    pub thinking: Switch,
    /// The most tokens of thought
    #[arg(long, value_name = "N")]
    pub thinking_budget: Option<usize>,
}

impl PromptFlags {
    pub fn is_absent(&self) -> bool {
        self.text.is_none() && self.prompt.is_none() && self.input.is_none()
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Switch {
    On,
    Off,
}

#[derive(clap::Args)]
pub struct GenerationFlags {
    /// The most tokens to generate [default: what the context leaves, at most 4096]
    #[arg(short = 'n', long, value_name = "N")]
    pub max_tokens: Option<NonZeroUsize>,
    /// Positions for prompt and reply together [default: the model's own]
    #[arg(long, value_name = "N")]
    pub context: Option<NonZeroUsize>,
    /// End the reply before this text; repeats
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub stop: Vec<String>,
    /// 0 is greedy
    #[arg(long, value_name = "T", default_value_t = 0.0, value_parser = not_negative)]
    pub temperature: f32,
    /// Sample among the K likeliest tokens; 0 is no filter [default: 40]
    #[arg(long, value_name = "K")]
    pub top_k: Option<usize>,
    /// Sample among the likeliest tokens that hold this share of the probability
    #[arg(long, value_name = "P", value_parser = share)]
    pub top_p: Option<f32>,
    /// Drop tokens less likely than this share of the likeliest
    #[arg(long, value_name = "P", value_parser = share)]
    pub min_p: Option<f32>,
    /// The same seed gives the same reply [default: 299792458]
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
    /// Above 1, makes recent tokens less likely
    #[arg(long, value_name = "X", default_value_t = 1.0, value_parser = positive)]
    pub repeat_penalty: f32,
    /// How many recent tokens the penalty applies to
    #[arg(long, value_name = "N", default_value_t = RequestSettings::DEFAULT_REPEAT_LAST_N)]
    pub repeat_last_n: usize,
}

#[derive(clap::Args)]
pub struct OutputFlags {
    /// Print the reply, or the JSON report
    #[arg(short, long, value_enum, conflicts_with = "batch_jsonl")]
    pub format: Option<Format>,
    /// Print the JSON report
    #[arg(long)]
    pub json: bool,
    /// Print a JSON line for each token as it is made, then the report
    #[arg(long, conflicts_with_all = ["batch_jsonl", "benchmark"])]
    pub stream: bool,
    /// Report how sure the model is of each value
    #[arg(long, conflicts_with = "benchmark")]
    pub confidence: bool,
    /// Report the K likeliest tokens of each step
    #[arg(long, value_name = "K", default_value_t = 0, value_parser = value_parser!(u8).range(..=20))]
    pub logprobs: u8,
    /// Print the plan or the refusal, without reading weights or probing a device
    #[arg(long)]
    pub dry_run: bool,
    /// Also print the plan and the rendered prompt on stderr
    #[arg(short, long)]
    pub verbose: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    Text,
    Json,
}

#[derive(clap::Args)]
pub struct BatchFlags {
    /// Answer each JSON line of this file; `-` is stdin
    #[arg(long, value_name = "FILE")]
    pub batch_jsonl: Option<PathBuf>,
    /// Make each prompt from its line's fields, as in 'Review: {{ body }}'
    #[arg(long, value_name = "TEXT|@PATH", allow_hyphen_values = true)]
    pub template: Option<String>,
    /// Copy these fields of each line to its result's `input`
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    pub keep: Vec<String>,
    /// Write the results to this file, which is locked, synced and never overwritten
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub output: Option<PathBuf>,
    /// Keep the lines of --output that succeeded, and do the others
    #[arg(long, requires = "output")]
    pub resume: bool,
    /// Take every Nth line, starting at the Ith
    #[arg(long, value_name = "I/N", value_parser = shard)]
    pub shard: Option<Shard>,
    /// Take only the first N lines
    #[arg(long, value_name = "N")]
    pub limit: Option<NonZeroUsize>,
    /// The most lines in progress at once [default: enough to fill the device]
    #[arg(long, value_name = "N")]
    pub batch_size: Option<NonZeroUsize>,
}

impl BatchFlags {
    /// A flag that is given without the `--batch-jsonl` that it needs.
    pub fn stray(&self) -> Option<&'static str> {
        let flag = first_given([
            ("--template", self.template.is_some()),
            ("--keep", !self.keep.is_empty()),
            ("--output", self.output.is_some()),
            ("--limit", self.limit.is_some()),
            ("--shard", self.shard.is_some()),
            ("--batch-size", self.batch_size.is_some()),
        ]);
        flag.filter(|_| self.batch_jsonl.is_none())
    }
}

#[derive(clap::Args)]
pub struct DiagnosisFlags {
    /// Print measured times and the chosen tokens on stderr
    #[arg(long)]
    pub trace: bool,
    /// How much to trace; implies --trace
    #[arg(long, value_enum, value_name = "LEVEL")]
    pub trace_level: Option<TraceLevel>,
    /// The same as --trace-level payload
    #[arg(long, conflicts_with = "trace_level")]
    pub trace_payload: bool,
    /// Write the trace to this file as JSON; implies --trace
    #[arg(long, value_name = "FILE")]
    pub trace_output: Option<PathBuf>,
    /// Print each operation's measured time, GB/s and GMAC/s on stderr
    #[arg(long)]
    pub profile: bool,
    /// Print the rate and latency in place of the reply
    #[arg(long, conflicts_with = "batch_jsonl")]
    pub benchmark: bool,
    /// Verify no drafts; for timing, as results are the same
    #[arg(long)]
    pub no_drafts: bool,
    /// Share no prefixes; for timing, as results are the same
    #[arg(long)]
    pub no_prefix_cache: bool,
    /// Repeat the GPU's parity check even if a pass is remembered
    #[arg(long, conflicts_with = "no_gpu")]
    pub revalidate: bool,
    /// Do not scan the tensors' values when loading; tenon never does
    #[arg(long, hide = true)]
    pub skip_contract: bool,
}

impl DiagnosisFlags {
    pub fn level(&self) -> TraceLevel {
        match self.trace_level {
            Some(level) => level,
            None if self.trace_payload => TraceLevel::Payload,
            None if self.trace || self.trace_output.is_some() => TraceLevel::Basic,
            None => TraceLevel::None,
        }
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum TraceLevel {
    /// No trace
    None,
    /// Each step's time and tokens
    Basic,
    /// Also each layer's time
    Layer,
    /// Also each operation's time and bytes, and the prompt's tokens
    Payload,
    /// A file for Perfetto [default: trace-EPOCH.json]
    Chrome,
}

fn shard(text: &str) -> Result<Shard, &'static str> {
    let parse = || {
        let (index, count) = text.split_once('/')?;
        let first = index.parse::<usize>().ok()?.checked_sub(1)?;
        let stride = count.parse().ok()?;
        (first < stride).then_some(Shard { first, stride })
    };
    parse().ok_or("expected I/N with I from 1 to N, such as 1/4")
}
