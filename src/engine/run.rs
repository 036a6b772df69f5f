//! One planned step on the device.

use rayon::prelude::*;

use super::cache::Transfer;
use super::device::check_results;
use super::sequence::Sequence;
use crate::backend::{Backend, Span, Step};
use crate::error::Result;

/// How a step's host work is done.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Host {
    /// On this thread, masks first, so that they can save reads and filter drafts.
    Serial,
    /// On all cores, and masks while the device works.
    Parallel,
}

impl Host {
    fn map<T: Send, R: Send>(self, items: Vec<T>, work: impl Fn(T) -> R + Send + Sync) -> Vec<R> {
        match self {
            Self::Serial => items.into_iter().map(work).collect(),
            Self::Parallel => items.into_par_iter().map(work).collect(),
        }
    }
}

/// Computes the scheduled tokens and hands each sequence its results. On an error none advances.
pub fn run_step(
    backend: &mut dyn Backend,
    transfers: Vec<Transfer>,
    sequences: &mut [Sequence],
    vocabulary: usize,
    host: Host,
) -> Result<()> {
    for transfer in transfers {
        match transfer {
            Transfer::Page { from, to, tokens } => backend.copy_page(from, to, tokens)?,
            Transfer::State { from, to } => backend.copy_state(from, to)?,
        }
    }
    let mut batch = Vec::from_iter(sequences.iter_mut().filter(|it| it.scheduled > 0));
    if batch.is_empty() {
        return Ok(());
    }
    // Back ends attend once for neighbours that share their first pages.
    batch.sort_by(|a, b| a.blocks.pages.cmp(&b.blocks.pages));
    let step = Step {
        spans: batch.iter().map(|sequence| span(sequence)).collect(),
    };
    backend.forward(&step)?;

    let asking = batch.iter_mut().zip(&step.spans).collect();
    let requests = host.map(asking, |(sequence, span)| {
        sequence.requests(span.reads.len())
    });
    let requests: Vec<_> = requests.into_iter().flatten().collect();
    let mut results = backend.sample(&requests)?;
    check_results(&requests, &mut results, vocabulary)?;

    let mut rest = &results[..];
    let answers = (step.spans.iter()).filter_map(|span| rest.split_off(..span.reads.len()));
    let answered = batch.into_iter().zip(answers).collect();
    host.map(answered, |(sequence, results)| {
        sequence.absorb(results, host == Host::Serial);
    });
    Ok(())
}

fn span(sequence: &Sequence) -> Span {
    let start = sequence.blocks.computed;
    let end = start + sequence.scheduled;
    let blocks = sequence.blocks.beginning(end);
    Span {
        tokens: sequence.tokens()[start..end].to_vec(),
        start,
        pages: blocks.pages,
        state: blocks.state.unwrap_or(0),
        reads: sequence.reads(),
        long_rope: blocks.long_rope,
    }
}
