//! What every operation works with: the kernels, the threads and the profiler.

use std::sync::Arc;
use std::time::Instant;

use super::disjoint::Disjoint;
use super::kernels::Kernels;
use super::pool::Pool;
use crate::backend::OpTiming;
use crate::error::{ErrorKind, Result};

/// Values below which waking another thread costs more than it saves.
pub const VALUES_PER_ITEM: usize = 4096;

pub struct Machine {
    pub kernels: Arc<dyn Kernels>,
    pub pool: Pool,
    pub profiler: Profiler,
    /// Room for a matmul's packed input.
    pub arena: Vec<f32>,
}

impl Machine {
    pub fn new(kernels: Arc<dyn Kernels>, threads: usize) -> Result<Self> {
        let pool = Pool::new(threads).map_err(|error| {
            ErrorKind::InferenceFailed.because(format!("cannot start {threads} threads: {error}"))
        })?;
        Ok(Self {
            kernels,
            pool,
            profiler: Profiler::default(),
            arena: Vec::new(),
        })
    }

    /// The device in words, for the report.
    pub fn describe(&self) -> String {
        let (isa, threads) = (self.kernels.instruction_set(), self.pool.threads());
        format!("CPU, {isa}, {threads} threads")
    }

    /// Calls `work(row, values)` for each row of `output`, in parallel.
    pub fn for_rows(
        &mut self,
        output: &mut [f32],
        width: usize,
        work: impl Fn(usize, &mut [f32]) + Sync,
    ) {
        let (rows, per_item) = (output.len() / width, VALUES_PER_ITEM.div_ceil(width));
        let output = Disjoint::new(output);
        self.pool.run(rows.div_ceil(per_item), |item| {
            for row in item * per_item..rows.min((item + 1) * per_item) {
                // SAFETY: each row belongs to one item.
                work(row, unsafe { output.part(row * width, width) });
            }
        });
    }
}

/// Times operations that follow one another.
#[derive(Default)]
pub struct Profiler {
    pub on: bool,
    pub timings: Vec<OpTiming>,
    lap_start: Option<Instant>,
    bytes: usize,
    multiply_adds: usize,
}

impl Profiler {
    pub fn start(&mut self) {
        (self.bytes, self.multiply_adds) = (0, 0);
        self.lap_start = self.on.then(Instant::now);
    }

    pub fn count(&mut self, bytes: usize, multiply_adds: usize) {
        self.bytes += bytes;
        self.multiply_adds += multiply_adds;
    }

    /// Records what has run since the last lap or start.
    pub fn lap(&mut self, layer: Option<usize>, name: &'static str) {
        if let Some(start) = self.lap_start {
            self.timings.push(OpTiming {
                layer,
                name,
                elapsed: start.elapsed(),
                bytes: self.bytes as u64,
                multiply_adds: self.multiply_adds as u64,
            });
        }
        self.start();
    }
}
