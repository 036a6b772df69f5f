//! The `cpu` back end. A position's logits are the same bits whatever the step's size, the other
//! sequences in it and the number of threads.

mod attention;
mod cache;
mod ceilings;
mod delta_net;
mod disjoint;
pub mod encoder;
mod expansion;
mod experts;
mod isa;
mod kernels;
mod linear;
mod lm_head;
mod machine;
mod matmul;
mod matrix;
mod memory;
mod packed;
mod pool;
mod qkv;
mod repack;
pub mod sampler;
mod slots;
mod stage;
#[cfg(test)]
mod tests;
mod vocabulary;

use std::sync::Arc;

pub use self::ceilings::Ceilings;
use self::lm_head::LmHead;
use self::machine::Machine;
pub(super) use self::memory::cache_room;
use self::packed::Input;
use self::pool::Pool;
pub use self::pool::usable_threads;
use self::slots::Slots;
use self::stage::{Footprint, Pass, Stage, Workspace};
pub use self::vocabulary::log_sum_exp;
use super::{
    Backend, Capabilities, OpTiming, PAGE_TOKENS, PageId, Program, ReadRequest, ReadResult,
    StateId, Step,
};
use crate::error::Result;

pub struct Cpu {
    program: Arc<Program>,
    layers: Vec<Vec<Stage>>,
    head: LmHead,
    machine: Machine,
    space: Workspace,
    capabilities: Capabilities,
}

/// Where one token of a step stands in its sequence.
struct Place<'a> {
    pages: &'a [PageId],
    position: usize,
    long_rope: bool,
}

impl Place<'_> {
    fn page(&self) -> PageId {
        self.pages[self.position / PAGE_TOKENS]
    }
}

impl Cpu {
    pub fn new(program: Arc<Program>, threads: usize) -> Result<Self> {
        super::support::CPU.check(&program.features)?;
        let machine = Machine::new(kernels::best()?, threads)?;
        let mut footprint = Footprint::default();
        let layers = program
            .layers
            .iter()
            .map(|layer| stage::prepare(layer, &mut footprint))
            .collect();
        let space = Workspace {
            widths: program.widths.clone(),
            buffers: vec![Vec::new(); program.widths.len()],
            pages: Slots::new(footprint.page),
            states: Slots::new(footprint.state),
            spare: Vec::new(),
            experts: Default::default(),
        };
        let mut ops = program.layers.iter().flatten();
        let is_sparse = ops.any(|op| matches!(op, super::program::Op::Experts(_)));
        let capabilities = Capabilities {
            device: machine.describe(),
            is_gpu: false,
            vocabulary: program.head.shape()[0],
            forks: true,
            page_bytes: space.pages.slot_bytes(),
            state_bytes: space.states.slot_bytes(),
            cache_bytes: cache_room(),
            // Each further token of a mixture brings in experts of its own.
            free_tokens: if is_sparse { 1 } else { 6 },
            saturating_tokens: if is_sparse { 128 } else { 48 },
            max_step_tokens: 256,
            long_rope_past: program.long_rope_past(),
        };
        Ok(Self {
            head: LmHead::new(&program),
            program,
            layers,
            machine,
            space,
            capabilities,
        })
    }

    fn embed(&mut self, step: &Step) -> Result<()> {
        let program = &*self.program;
        let (residual, scale) = (program.residual, program.embedding_scale);
        let tokens: Vec<_> = step.spans.iter().flat_map(|span| &span.tokens).collect();
        let width = self.space.widths[residual];
        let rows = disjoint::grown(&mut self.space.buffers[residual], tokens.len() * width);
        let failure = std::sync::OnceLock::new();
        self.machine.for_rows(rows, width, |row, values| {
            match program.embedding.read_row(*tokens[row] as usize, values) {
                Ok(()) => values.iter_mut().for_each(|value| *value *= scale),
                Err(error) => _ = failure.set(error),
            }
        });
        failure.into_inner().map_or(Ok(()), |it| Err(it.into()))
    }
}

impl Backend for Cpu {
    fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    fn forward(&mut self, step: &Step) -> Result<()> {
        self.machine.profiler.start();
        let mut pass = Pass::default();
        for span in &step.spans {
            let first = pass.places.len();
            self.space
                .pages
                .reserve(span.pages.iter().copied().max().unwrap_or(0))?;
            self.space.states.reserve(span.state)?;
            pass.spans.push((first, span));
            pass.reads
                .extend(span.reads.iter().map(|read| first + read));
            let positions = span.start..span.start + span.tokens.len();
            pass.places.extend(positions.map(|position| Place {
                pages: &span.pages,
                position,
                long_rope: span.long_rope,
            }));
        }
        pass.rows.extend(0..pass.places.len());
        self.embed(step)?;
        self.machine.profiler.lap(None, "embedding");
        for (layer, stages) in self.layers.iter().enumerate() {
            for stage in stages {
                if !pass.rows.is_empty() {
                    stage.run(&mut self.machine, layer, &mut pass, &mut self.space);
                }
            }
        }
        stage::narrow(&[self.program.residual], &mut pass, &mut self.space);
        Ok(())
    }

    fn sample(&mut self, requests: &[ReadRequest]) -> Result<Vec<ReadResult>> {
        self.machine.profiler.start();
        let input = Input {
            values: &self.space.buffers[self.program.residual],
            norm: Some(&self.program.head_norm),
        };
        let results = self.head.sample(&mut self.machine, input, requests);
        self.machine.profiler.lap(None, "head");
        results
    }

    fn copy_page(&mut self, from: PageId, to: PageId, _tokens: usize) -> Result<()> {
        self.space.pages.copy(&mut self.machine.pool, from, to)
    }

    fn copy_state(&mut self, from: StateId, to: StateId) -> Result<()> {
        self.space.states.copy(&mut self.machine.pool, from, to)
    }

    fn set_timing(&mut self, on: bool) {
        self.machine.profiler.on = on;
    }

    fn take_timings(&mut self) -> Vec<OpTiming> {
        std::mem::take(&mut self.machine.profiler.timings)
    }
}
