//! Loops that do one thing as fast as the CPU can, to hold the real kernels against.

use std::hint::black_box;

use crate::backend::cpu::isa::{Isa, UNSIGNED};

/// Enough independent sums to keep every arithmetic unit busy.
const CHAINS: usize = 12;
const ROUNDS: usize = 1 << 20;

/// Reads `bytes` in order with the widest loads.
#[inline(always)]
pub fn read<I: Isa>(isa: I, bytes: &[u8]) {
    let mut folded = isa.ints(0);
    for vector in bytes.chunks_exact(4 * I::LANES) {
        // SAFETY: the chunk holds a vector.
        folded = isa.xor(folded, unsafe {
            vector.as_ptr().cast::<I::Ints>().read_unaligned()
        });
    }
    black_box(folded);
}

/// Returns the number of 8-bit multiply-adds done.
#[inline(always)]
pub fn integers<I: Isa>(isa: I) -> usize {
    let (mut sums, x) = black_box(([isa.ints(1); CHAINS], isa.ints(3)));
    for _ in 0..ROUNDS {
        for sum in &mut sums {
            *sum = isa.dot::<UNSIGNED>(*sum, *sum, x);
        }
    }
    black_box(sums);
    ROUNDS * CHAINS * 4 * I::LANES
}

/// Returns the number of f32 multiply-adds done.
#[inline(always)]
pub fn floats<I: Isa>(isa: I) -> usize {
    let (mut sums, x) = black_box(([isa.floats(1.0); CHAINS], isa.floats(0.37)));
    for _ in 0..ROUNDS {
        for sum in &mut sums {
            *sum = isa.fused(*sum, x, x);
        }
    }
    black_box(sums);
    ROUNDS * CHAINS * I::LANES
}
