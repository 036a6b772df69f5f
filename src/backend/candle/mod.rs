//! candle's models behind [`Backend`], on its CPU or Metal device. All arithmetic is in f32.

mod interpreter;
mod stock;
mod variables;

use std::time::Instant;

use candle_core::{DType, Tensor};

use super::program::{Feature, Program};
use super::support::CANDLE_INTERPRETER;
use crate::backend::{
    Backend, Capabilities, OpTiming, PAGE_TOKENS, PageId, ReadRequest, ReadResult, Span, StateId,
    Step, cpu::sampler,
};
use crate::error::{Error, ErrorKind, Result};
use crate::weights::{Checkpoint, Header};
use interpreter::Interpreter;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Device {
    Cpu,
    /// The Metal device of this number.
    Metal(usize),
}

/// A model with the cache of one sequence.
trait Decoder: Send {
    /// The logits after the last of `tokens`. At a `start` of 0 the cache is emptied first.
    fn forward(
        &mut self,
        tokens: &[u32],
        start: usize,
        device: &candle_core::Device,
    ) -> candle_core::Result<Tensor>;

    /// Only the interpreter is given models that have a `LongRope`.
    fn set_long_rope(&mut self, _long: bool) {}
}

/// Whether the `candle` and `metal` paths can run this model, and if not, why.
pub fn supports(header: &Header, features: &[Feature]) -> Result<(), String> {
    if let Some(quantizer) = header.quantizer {
        return Err(format!("candle does not read {quantizer} checkpoints"));
    }
    if let Some(format) = header
        .block_formats
        .iter()
        .find(|&&format| variables::block_type(format).is_none())
    {
        return Err(format!("candle does not read {} weights", format.name()));
    }
    match header.architecture {
        hybrid if hybrid.is_hybrid() => Err(format!("candle lacks the {hybrid} architecture")),
        _ if interprets(header, features) => Ok(()),
        _ => stock::loader(header).map(drop),
    }
}

/// Whether the model's own program is run. If not, candle-transformers' model is.
pub fn interprets(header: &Header, features: &[Feature]) -> bool {
    header.variant.is_none() && CANDLE_INTERPRETER.check(features).is_ok()
}

/// The most positions that these paths can give a sequence: candle-transformers' models are right
/// only while a sequence fits their sliding window.
pub fn max_context(header: &Header, features: &[Feature]) -> usize {
    let windows = header.spec.attention().filter_map(|it| it.window);
    (windows.filter(|_| !interprets(header, features))).fold(header.spec.context_length, usize::min)
}

/// `program` is given if `interprets` holds. `context` is the most positions in a sequence.
pub fn load(
    checkpoint: &Checkpoint,
    program: Option<Program>,
    device: Device,
    context: usize,
) -> Result<Box<dyn Backend>> {
    let spec = &checkpoint.header.spec;
    let (name, device) = match device {
        Device::Cpu => ("CPU (candle)".to_owned(), candle_core::Device::Cpu),
        Device::Metal(index) => {
            let name = format!("Metal device {index}");
            let opened = candle_core::Device::new_metal(index).map_err(|error| {
                let reason = format!("cannot open {name}: {}", plain(error));
                ErrorKind::BackendUnavailable.because(reason)
            })?;
            (name, opened)
        }
    };
    let values = spec.attention().map(|it| 2 * it.kv_heads * it.head_size);
    let page_bytes = values.sum::<usize>() * PAGE_TOKENS * size_of::<f32>();
    let capabilities = Capabilities {
        device: name,
        is_gpu: !device.is_cpu(),
        vocabulary: spec.vocabulary,
        forks: false,
        page_bytes,
        state_bytes: 0,
        cache_bytes: page_bytes.saturating_mul(context.div_ceil(PAGE_TOKENS)),
        free_tokens: 1,
        saturating_tokens: 128,
        max_step_tokens: 512,
        long_rope_past: program.as_ref().and_then(Program::long_rope_past),
    };
    let decoder = decoder(checkpoint, program, context, &device)?;
    Ok(Box::new(Candle {
        decoder,
        device,
        capabilities,
        context,
        length: 0,
        logits: Vec::new(),
        timings: None,
    }))
}

fn decoder(
    checkpoint: &Checkpoint,
    program: Option<Program>,
    context: usize,
    device: &candle_core::Device,
) -> Result<Box<dyn Decoder>> {
    let loaded = if let Some(program) = program {
        CANDLE_INTERPRETER.check(&program.features)?;
        Interpreter::new(program, device).map(|model| Box::new(model) as _)
    } else {
        let loader = stock::loader(&checkpoint.header);
        let loader = loader.map_err(|reason| ErrorKind::NotImplemented.because(reason))?;
        stock::load(loader, checkpoint, context, device)
    };
    loaded.map_err(|error| {
        ErrorKind::InvalidModelFile
            .because(format!("candle cannot load the model: {}", plain(error)))
    })
}

/// candle's message without the backtrace that it adds under `RUST_BACKTRACE`.
fn plain(error: candle_core::Error) -> String {
    match error {
        candle_core::Error::WithBacktrace { inner, .. } => plain(*inner),
        error => error.to_string(),
    }
}

struct Candle {
    decoder: Box<dyn Decoder>,
    device: candle_core::Device,
    capabilities: Capabilities,
    context: usize,
    /// Positions in the decoder's cache.
    length: usize,
    /// One row for each read of the last step.
    logits: Vec<Vec<f32>>,
    timings: Option<Vec<OpTiming>>,
}

fn cannot_fork() -> Error {
    ErrorKind::InferenceFailed.because("candle's models cannot fork or rewind a sequence")
}

impl Candle {
    fn run(&mut self, span: &Span) -> Result<()> {
        let (end, vocabulary) = (span.start + span.tokens.len(), self.capabilities.vocabulary);
        if span.start != 0 && span.start != self.length {
            return Err(cannot_fork());
        }
        if end > self.context {
            return Err(ErrorKind::ContextExceeded.because(format!(
                "the sequence has {end} tokens, and on this path the model holds {}",
                self.context
            )));
        }
        if let Some(token) = span
            .tokens
            .iter()
            .find(|&&token| token as usize >= vocabulary)
        {
            return Err(ErrorKind::InvalidInput.because(format!(
                "token id {token} is out of range: the model has {vocabulary}"
            )));
        }
        self.length = span.start;
        self.decoder.set_long_rope(span.long_rope);
        // A decoder gives only its last position's logits, so the span is cut after each read.
        for read in &span.reads {
            let logits = self.advance(&span.tokens[self.length - span.start..=*read])?;
            self.logits.push(logits);
        }
        if self.length < end {
            self.advance(&span.tokens[self.length - span.start..])?;
        }
        Ok(())
    }

    fn advance(&mut self, tokens: &[u32]) -> Result<Vec<f32>> {
        let logits = self.decoder.forward(tokens, self.length, &self.device);
        self.length += tokens.len();
        logits
            .and_then(|logits| logits.flatten_all()?.to_dtype(DType::F32)?.to_vec1())
            .map_err(|error| {
                ErrorKind::InferenceFailed.because(format!("candle failed: {}", plain(error)))
            })
    }
}

impl Backend for Candle {
    fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    fn forward(&mut self, step: &Step) -> Result<()> {
        let began = Instant::now();
        self.logits.clear();
        step.spans.iter().try_for_each(|span| self.run(span))?;
        if let Some(timings) = &mut self.timings {
            // candle's models run whole, so their layers cannot be timed apart.
            timings.push(OpTiming {
                layer: None,
                name: "model",
                elapsed: began.elapsed(),
                bytes: 0,
                multiply_adds: 0,
            });
        }
        Ok(())
    }

    fn sample(&mut self, requests: &[ReadRequest]) -> Result<Vec<ReadResult>> {
        requests
            .iter()
            .zip(&self.logits)
            .map(|(request, logits)| sampler::answer(request, logits))
            .collect()
    }

    fn copy_page(&mut self, _from: PageId, _to: PageId, _tokens: usize) -> Result<()> {
        Err(cannot_fork())
    }

    fn copy_state(&mut self, _from: StateId, _to: StateId) -> Result<()> {
        Err(cannot_fork())
    }

    fn set_timing(&mut self, on: bool) {
        self.timings = on.then(Vec::new);
    }

    fn take_timings(&mut self) -> Vec<OpTiming> {
        self.timings
            .as_mut()
            .map(std::mem::take)
            .unwrap_or_default()
    }
}
