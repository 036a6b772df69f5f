//! The flags of `tenon run` as the runtime's options, with conflicts refused and `@path` values read.

use std::num::NonZeroUsize;

use serde_json::Value;

use super::flags::{self, Args, Switch, TraceLevel};
use crate::batch::{Template, read_examples};
use crate::cli::{console, input, load};
use crate::runtime::options::first_given;
use crate::runtime::{
    EngineSettings, ErrorKind, Expected, Options, Plan, RequestSettings, STOP_WITH_CONSTRAINT,
    Sampling, Spec, Wrapping,
};

pub struct Invocation<'a> {
    args: &'a Args,
    pub options: Options,
    pub settings: RequestSettings,
    pub spec: Option<Spec>,
    pub template: Option<Template>,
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

    pub fn print(self, fields: &Value) -> std::io::Result<()> {
        match self {
            Self::Text => console::print(console::fields_as_text(fields)),
            Self::Json => console::print(format_args!("{fields:#}")),
            Self::Stream => console::print(fields),
        }
    }
}

/// Refuses the conflicts that depend on a flag's value, which clap cannot express.
pub fn check_usage(args: &Args) -> anyhow::Result<()> {
    args.device.options()?;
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
    } else if args.output.confidence && text_output {
        "--confidence needs --json or --stream"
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

impl<'a> Invocation<'a> {
    pub fn new(args: &'a Args) -> anyhow::Result<Self> {
        let (prompt, generation, diagnosis) = (&args.prompt, &args.generation, &args.diagnosis);
        let options = Options {
            offline: args.model.offline,
            context: generation.context.map(NonZeroUsize::get),
            revalidate: diagnosis.revalidate,
            wrapping: match (prompt.chat, prompt.raw) {
                (true, _) => Wrapping::Chat,
                (_, true) => Wrapping::Raw,
                _ => Wrapping::Automatic,
            },
            hide_constraint: prompt.no_schema_prompt,
            engine: EngineSettings {
                batch_size: args.batch.batch_size.map(NonZeroUsize::get),
                drafts: !diagnosis.no_drafts,
                prefix_cache: !diagnosis.no_prefix_cache,
                trace: diagnosis.level() != TraceLevel::None || diagnosis.profile,
            },
            ..args.device.options()?
        };
        let spec = args.constraint.spec()?;
        let system = prompt.system.as_deref().map(input::inline_or_file);
        let template = args.batch.template.as_deref().map(input::inline_or_file);
        let template = (template.transpose()?.as_deref().map(Template::new)).transpose()?;
        let examples =
            (prompt.examples.as_ref()).map(|path| read_examples(path, template.as_ref()));
        let settings = RequestSettings {
            system: system.transpose()?,
            max_tokens: generation.max_tokens.map(NonZeroUsize::get),
            sampling: sampling(args),
            repeat_last_n: generation.repeat_last_n,
            stop: generation.stop.clone(),
            truncate: prompt.truncate_input,
            thinking: prompt.thinking == Switch::On,
            thinking_budget: prompt.thinking_budget,
            logprobs: args.output.logprobs.into(),
            verbatim: prompt.verbatim,
            examples: examples.transpose()?.map(Into::into),
            confidence: args.output.confidence,
            stream: false,
        };
        Ok(Self {
            args,
            options,
            settings,
            spec,
            template,
        })
    }

    /// A dry run downloads nothing.
    pub fn plan(&self) -> anyhow::Result<Plan> {
        let (args, spec) = (self.args, self.spec.as_ref());
        let expected = match (spec, &args.batch.batch_jsonl) {
            (None, Some(_)) => Expected::Varied,
            _ => Expected::Alike(spec),
        };
        let stays_local = args.output.dry_run && !args.model.offline;
        let files = || match args.model.resolve_with(stays_local || args.model.offline) {
            Err(miss) if stays_local && miss.kind == ErrorKind::ValidationFailed => {
                Err(miss.kind.because(format!(
                    "{} is not in the cache, and --dry-run downloads nothing; fetch it first with \
                     `tenon pull`",
                    args.model.shown()
                )))
            }
            found => found,
        };
        let plan = Plan::new(&args.model.name, self.options.clone(), expected, files)?;
        (generating_flag(args).into_iter()).try_for_each(|it| plan.model.admit_generation(it))?;
        load::size_candle_pools(plan.setup.placement.backend, &self.options);
        if self.options.revalidate && !plan.report.gpu_attempted {
            console::notice("note: the plan uses no GPU, so --revalidate has no check to repeat");
        }
        if args.output.verbose && !args.output.dry_run {
            console::notice(console::fields_as_text(&plan.describe(spec)));
        }
        Ok(plan)
    }
}

/// The first flag given that only a model that generates can honour.
fn generating_flag(args: &Args) -> Option<&'static str> {
    let (prompt, generation) = (&args.prompt, &args.generation);
    first_given([
        ("--max-tokens", generation.max_tokens.is_some()),
        ("--stop", !generation.stop.is_empty()),
        ("--temperature", generation.temperature != 0.0),
        ("--top-k", generation.top_k.is_some()),
        ("--top-p", generation.top_p.is_some()),
        ("--min-p", generation.min_p.is_some()),
        ("--seed", generation.seed.is_some()),
        ("--repeat-penalty", generation.repeat_penalty != 1.0),
        (
            "--repeat-last-n",
            generation.repeat_last_n != RequestSettings::DEFAULT_REPEAT_LAST_N,
        ),
        ("--chat", prompt.chat),
        ("--raw", prompt.raw),
        ("--no-schema-prompt", prompt.no_schema_prompt),
        ("--thinking on", prompt.thinking == Switch::On),
        ("--verbatim", prompt.verbatim),
        ("--examples", prompt.examples.is_some()),
        ("--stream", args.output.stream),
        ("--logprobs", args.output.logprobs > 0),
        ("--benchmark", args.diagnosis.benchmark),
    ])
}

fn sampling(args: &Args) -> Sampling {
    let (flags, usual) = (&args.generation, RequestSettings::DEFAULT_SAMPLING);
    let shaped = flags.top_p.or(flags.min_p).is_some() || flags.top_k.is_some_and(|k| k != 1);
    // A line of a batch may bring its own temperature.
    if flags.temperature == 0.0 && shaped && args.batch.batch_jsonl.is_none() {
        console::notice("note: decoding is greedy; to sample, add a --temperature above 0");
    }
    Sampling {
        temperature: flags.temperature,
        top_k: flags.top_k.unwrap_or(usual.top_k),
        top_p: flags.top_p.unwrap_or(usual.top_p),
        min_p: flags.min_p.unwrap_or(usual.min_p),
        repeat_penalty: flags.repeat_penalty,
        seed: flags.seed.unwrap_or(usual.seed),
    }
}
