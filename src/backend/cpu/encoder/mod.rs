//! The operations of a bidirectional encoder, on the decoder's threads and matmul.
//!
//! Buffers hold `[rows, width]` activations of several sequences, packed end to end. A row's result
//! is the same bits whatever the other sequences and the number of threads.

mod attention;
mod layers;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use self::attention::{Attention, MAX_HEAD_SIZE, Segment};
pub use self::layers::{Expansion, FeedForward, Linear};
use super::kernels;
use super::machine::Machine;
use crate::backend::OpTiming;
use crate::error::Result;
use crate::weights::Weight;

pub struct Encoder {
    machine: Machine,
    /// Room for a feed-forward layer's packed inner activations.
    inner: Vec<f32>,
    /// The rotations of the positions seen so far, for each table in use.
    rotations: Vec<attention::Rotations>,
}

impl Encoder {
    pub fn new(threads: usize) -> Result<Self> {
        Self::with_kernels(kernels::best()?, threads)
    }

    fn with_kernels(kernels: Arc<dyn kernels::Kernels>, threads: usize) -> Result<Self> {
        Ok(Self {
            machine: Machine::new(kernels, threads)?,
            inner: Vec::new(),
            rotations: Vec::new(),
        })
    }

    /// The device in words, for the report.
    pub fn device(&self) -> String {
        self.machine.describe()
    }

    /// `output` = the rows of `table` that `tokens` name.
    pub fn embed(&mut self, table: &Weight, tokens: &[u32], output: &mut Vec<f32>) -> Result<()> {
        self.machine.profiler.start();
        let [_, width] = table.shape();
        output.resize(tokens.len() * width, 0.0);
        for (&token, row) in tokens.iter().zip(output.chunks_mut(width)) {
            table.read_row(token as usize, row)?;
        }
        Ok(())
    }

    pub fn set_timing(&mut self, on: bool) {
        self.machine.profiler.on = on;
    }

    /// Names what has run since `embed` or the last lap.
    pub fn lap(&mut self, layer: Option<usize>, name: &'static str) {
        self.machine.profiler.lap(layer, name);
    }

    pub fn take_timings(&mut self) -> Vec<OpTiming> {
        std::mem::take(&mut self.machine.profiler.timings)
    }
}
