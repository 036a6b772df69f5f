//! Reads the next weights from memory while the present ones are multiplied.
//!
//! The kernels walk 32 rows side by side, which hardware prefetchers follow badly. This walks the
//! same bytes one unit ahead, at a pace that spreads them over the arithmetic, and in a few
//! ascending streams, which keep more lines in flight than one does.

use crate::backend::cpu::isa::prefetch;

const LINE: usize = 64;
const STREAMS: usize = 8;
/// The fixed point of the pace.
const ONE: i32 = 1 << 16;

#[derive(Clone, Copy)]
pub struct Prefetcher {
    /// The next line of the first stream.
    at: usize,
    between_streams: usize,
    run_end: usize,
    stride: usize,
    run_bytes: usize,
    /// A round is one line of each stream.
    rounds_per_work: f32,
    rounds_per_tick: i32,
    due: i32,
}

impl Prefetcher {
    pub const IDLE: Self = Self {
        at: 0,
        between_streams: 0,
        run_end: usize::MAX,
        stride: 0,
        run_bytes: 0,
        rounds_per_work: 0.0,
        rounds_per_tick: 0,
        due: 0,
    };

    /// Covers `runs` runs of `run_bytes`, `stride` apart, in the course of `work` units of work.
    pub fn new(first: *const u8, runs: usize, run_bytes: usize, stride: usize, work: f32) -> Self {
        let runs = runs.div_ceil(STREAMS);
        let is_whole = run_bytes == stride;
        let rounds = if is_whole {
            (runs * run_bytes).div_ceil(LINE)
        } else {
            runs * run_bytes.div_ceil(LINE)
        };
        Self {
            at: first.addr(),
            between_streams: runs * stride,
            run_end: if is_whole {
                usize::MAX
            } else {
                first.addr() + run_bytes
            },
            stride,
            rounds_per_work: (rounds as f32 * ONE as f32) / work,
            rounds_per_tick: 0,
            due: ONE / 2,
            run_bytes,
        }
    }

    /// A copy, to be kept in registers, on which each tick stands for `work` units.
    #[inline(always)]
    pub fn paced(self, work: f32) -> Self {
        Self {
            rounds_per_tick: (self.rounds_per_work * work) as i32,
            ..self
        }
    }

    #[inline(always)]
    pub fn tick(&mut self) {
        self.due += self.rounds_per_tick;
        while self.due >= ONE {
            self.due -= ONE;
            for stream in 0..STREAMS {
                prefetch::<2>(std::ptr::without_provenance(
                    self.at + stream * self.between_streams,
                ));
            }
            self.at += LINE;
            if self.at >= self.run_end {
                self.run_end += self.stride;
                self.at = self.run_end - self.run_bytes;
            }
        }
    }
}
