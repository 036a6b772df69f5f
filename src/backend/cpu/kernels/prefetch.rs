//! Reads the next weights from memory while the present ones are multiplied.
//!
//! The kernels walk 32 rows side by side, which hardware prefetchers follow badly. This walks the
//! same bytes in address order, one unit ahead, at a pace that spreads them over the arithmetic.

use crate::backend::cpu::isa::prefetch;

const LINE: usize = 64;

#[derive(Clone, Copy)]
pub struct Prefetcher {
    at: usize,
    run_end: usize,
    stride: usize,
    /// From the end of one run to the start of the next.
    gap: usize,
    bytes_per_work: f32,
    bytes_per_tick: usize,
}

impl Prefetcher {
    pub const IDLE: Self = Self {
        at: 0,
        run_end: usize::MAX,
        stride: 0,
        gap: 0,
        bytes_per_work: 0.0,
        bytes_per_tick: 0,
    };

    /// Covers `runs` runs of `run_bytes`, `stride` apart, in the course of `work` units of work.
    pub fn new(first: *const u8, runs: usize, run_bytes: usize, stride: usize, work: f32) -> Self {
        Self {
            at: first.addr(),
            run_end: if run_bytes == stride {
                usize::MAX
            } else {
                first.addr() + run_bytes
            },
            stride,
            gap: stride - run_bytes,
            bytes_per_work: (runs * run_bytes) as f32 / work,
            bytes_per_tick: 0,
        }
    }

    /// A copy, to be kept in registers, on which each tick stands for `work` units.
    #[inline(always)]
    pub fn paced(self, work: f32) -> Self {
        Self {
            bytes_per_tick: (self.bytes_per_work * work + 0.99) as usize,
            ..self
        }
    }

    #[inline(always)]
    pub fn tick(&mut self) {
        let mut offset = 0;
        while offset < self.bytes_per_tick {
            prefetch::<false>(std::ptr::without_provenance(self.at + offset));
            offset += LINE;
        }
        self.at += self.bytes_per_tick;
        if self.at >= self.run_end {
            self.at += self.gap;
            self.run_end += self.stride;
        }
    }
}
