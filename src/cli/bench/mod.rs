//! `tenon bench`: a back end's speed and accuracy on one model, with no decode loop around it.

mod perplexity;
mod rates;

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::ValueHint;
use serde_json::{Map, Value, json};

use super::load::{self, DeviceFlags, ModelFlags};
use super::{console, input};
use crate::backend::{Backend, PAGE_TOKENS, ReadRequest, ReadResult, Span, Step, cpu};
use crate::constraint::Needs;
use crate::error::{ErrorKind, Result};
use crate::runtime::model::Model;
use crate::runtime::{self, BackendKind};
use crate::text::Tokenizer;
use crate::weights::Bytes;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    model: ModelFlags,
    #[command(flatten)]
    device: DeviceFlags,
    #[command(flatten)]
    rates: rates::RateFlags,
    /// Also measure this machine's memory bandwidth and peak arithmetic
    #[arg(long, conflicts_with = "perplexity")]
    ceilings: bool,
    /// Measure perplexity on this text instead, as llama.cpp's tool does
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, conflicts_with = "RateFlags")]
    perplexity: Option<PathBuf>,
    /// Score at most this many chunks of 512 tokens
    #[arg(long, value_name = "N", requires = "perplexity")]
    chunks: Option<NonZeroUsize>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let options = args.device.options()?;
    let text = args
        .perplexity
        .as_deref()
        .map(input::read_text)
        .transpose()?;
    let files = args.model.resolve()?;
    let model = runtime::read_decoder(&files)?;
    let plan = model.place(options.preference, &Needs::default())?;
    load::size_candle_pools(plan.backend, &options);
    let positions = if text.is_some() {
        perplexity::CHUNK
    } else {
        args.rates.positions()
    };
    let context = model.max_context(BackendKind::Cpu);
    if positions > context {
        Err(ErrorKind::ContextExceeded.because(format!(
            "this needs {positions} positions, and the model's context has {context}"
        )))?;
    }
    let open = |path| {
        model
            .open(path, &options, positions)
            .map(|backend| (path, backend))
    };
    let (path, mut backend) = match (open(plan.backend), plan.reference) {
        (Err(error), Some(stand_in)) if !plan.gpu_demanded => {
            console::notice_fallback(error);
            open(stand_in)?
        }
        (opened, _) => opened?,
    };

    let mut fields = Map::new();
    let mut extend = |more: Value| fields.extend(more.as_object().cloned().unwrap_or_default());
    extend(
        json!({"model": args.model.shown(), "path": path, "device": backend.capabilities().device}),
    );
    extend(match text {
        Some(text) => {
            let most = args.chunks.map_or(usize::MAX, NonZeroUsize::get);
            perplexity::measure(&mut *backend, &Tokenizer::load(&files)?, &text, most)?
        }
        None => rates::measure(&mut *backend, &args.rates)?,
    });
    if args.ceilings {
        let file = Bytes::map(&files.weights.paths()[0])?;
        let ceilings = cpu::Ceilings::measure(&file, options.threads())?;
        extend(json!({
            "read_gb_s": rounded(ceilings.read_bytes / 1e9),
            "int8_gmac_s": rounded(ceilings.integer_multiply_adds / 1e9),
            "f32_gmac_s": rounded(ceilings.float_multiply_adds / 1e9),
        }));
    }
    let fields = Value::Object(fields);
    console::print(if args.json {
        fields.to_string()
    } else {
        console::fields_as_text(&fields)
    })?;
    Ok(ExitCode::SUCCESS)
}

fn rounded(value: f64) -> f64 {
    (value * 100.0).round() / 100.0
}

/// One step of the only sequence, which answers `wants` at its last positions.
fn step(
    backend: &mut dyn Backend,
    start: usize,
    tokens: &[u32],
    requests: &[ReadRequest],
) -> Result<Vec<ReadResult>> {
    let span = Span {
        tokens: tokens.to_vec(),
        start,
        pages: (0..(start + tokens.len()).div_ceil(PAGE_TOKENS) as u32).collect(),
        reads: (tokens.len() - requests.len()..tokens.len()).collect(),
        ..Span::default()
    };
    backend.forward(&Step { spans: vec![span] })?;
    backend.sample(requests)
}
