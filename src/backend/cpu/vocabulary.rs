//! The sampler's passes over a whole vocabulary, on the vector kernels.

use std::sync::{Arc, LazyLock};

use super::isa::portable::Portable;
use super::kernels::{self, Kernels};

/// Few enough for a sum in f32 to lose nothing that matters.
const CHUNK: usize = 512;

/// A bad `TENON_ISA` is ignored here, since opening a back end reports it.
static KERNELS: LazyLock<Arc<dyn Kernels>> =
    LazyLock::new(|| kernels::best().unwrap_or_else(|_| Arc::new(Portable)));

/// The highest `noise::bits` of these tokens.
pub fn highest_noise(key: u64, ids: &[u32]) -> u64 {
    KERNELS.highest_noise(key, ids)
}

/// `ln Σ exp(value)`.
pub fn log_sum_exp(values: &[f32]) -> f64 {
    let (mut highest, mut mass) = (f64::from(f32::MIN), 0.0);
    let mut room = [0.0; CHUNK];
    for chunk in values.chunks(CHUNK) {
        room[..chunk.len()].copy_from_slice(chunk);
        room[chunk.len()..].fill(f32::NEG_INFINITY);
        let (high, part) = KERNELS.exponentiate(&mut room);
        if high != f32::NEG_INFINITY {
            let (high, before) = (f64::from(high), highest);
            highest = highest.max(high);
            mass = mass * (before - highest).exp() + f64::from(part) * (high - highest).exp();
        }
    }
    highest + mass.ln()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chunks_of_any_height_add_up() {
        let mut values: Vec<_> = (0..2000)
            .map(|index| (index as f32 / 300.0).sin() * 9.0)
            .collect();
        values[..600].fill(f32::NEG_INFINITY);
        let mass: f64 = values.iter().map(|&value| f64::from(value).exp()).sum();
        assert!((log_sum_exp(&values) - mass.ln()).abs() < 1e-6);
        assert_eq!(log_sum_exp(&values[..600]), f64::NEG_INFINITY);
    }
}
