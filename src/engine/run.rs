//! One planned step on the device.

use rayon::prelude::*;

use super::cache::Transfer;
use super::device::check_picks;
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

/// Feeds the sequences and hands them the answers. After an error none of them has moved.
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
    let mut fed: Vec<&mut Sequence> = sequences.iter_mut().filter(|it| it.feeding > 0).collect();
    if fed.is_empty() {
        return Ok(());
    }
    // Back ends attend once for neighbours that share their first pages.
    fed.sort_by(|a, b| a.held.pages.cmp(&b.held.pages));
    let step = Step {
        spans: fed.iter().map(|sequence| span(sequence)).collect(),
    };
    backend.forward(&step)?;

    let asking = fed.iter_mut().zip(&step.spans).collect();
    let wants = host.map(asking, |(sequence, span)| sequence.wants(span.reads.len()));
    let wants: Vec<_> = wants.into_iter().flatten().collect();
    let mut picks = backend.pick(&wants)?;
    check_picks(&wants, &mut picks, vocabulary)?;

    let mut rest = &picks[..];
    let answers = (step.spans.iter()).filter_map(|span| rest.split_off(..span.reads.len()));
    host.map(
        fed.into_iter().zip(answers).collect(),
        |(sequence, picks)| {
            sequence.absorb(picks, host == Host::Serial);
        },
    );
    Ok(())
}

fn span(sequence: &Sequence) -> Span {
    let (start, end) = (sequence.held.fed, sequence.held.fed + sequence.feeding);
    let held = sequence.held.beginning(end);
    Span {
        tokens: sequence.tokens()[start..end].to_vec(),
        start,
        pages: held.pages,
        state: held.state.unwrap_or(0),
        reads: sequence.reads(),
        long_rope: held.long_rope,
    }
}
