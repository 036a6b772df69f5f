//! What this machine can do at most.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::{Machine, kernels};
use crate::error::Result;

const TRIES: usize = 5;

/// Per second, over all threads, the best of five tries.
pub struct Ceilings {
    pub read_bytes: f64,
    pub integer_multiply_adds: f64,
    pub float_multiply_adds: f64,
}

impl Ceilings {
    pub fn measure(file: &[u8], threads: usize) -> Result<Self> {
        let Machine {
            kernels, mut pool, ..
        } = Machine::new(kernels::best()?, threads)?;
        let mut best_rate = |items: usize, work: &(dyn Fn(usize) -> usize + Sync)| {
            let rate = |_| {
                let (done, started) = (AtomicUsize::new(0), Instant::now());
                pool.run(items, |item| _ = done.fetch_add(work(item), Relaxed));
                done.into_inner() as f64 / started.elapsed().as_secs_f64()
            };
            (0..TRIES).map(rate).fold(0.0, f64::max)
        };
        let parts: Vec<_> = file.chunks(1 << 20).collect();
        Ok(Self {
            read_bytes: best_rate(parts.len(), &|part| {
                kernels.read(parts[part]);
                parts[part].len()
            }),
            integer_multiply_adds: best_rate(16 * threads, &|_| kernels.peak_integers()),
            float_multiply_adds: best_rate(16 * threads, &|_| kernels.peak_floats()),
        })
    }
}
