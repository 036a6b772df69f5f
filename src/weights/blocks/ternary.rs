//! TQ1_0 and TQ2_0: weights of -1, 0 or 1, with one scale for a block.

use super::fields::{field, half};
use crate::weights::Unpacked;

/// A digit of a byte that is read as a fraction in base 3.
#[inline]
fn digit(byte: u8, place: usize) -> i8 {
    let rest = byte.wrapping_mul([1, 3, 9, 27, 81][place]);
    ((u16::from(rest) * 3) >> 8) as i8
}

/// Five digits a byte in runs of 32 and 16, four digits a byte 4, scale 2.
pub fn tq1_0(block: &[u8], output: &mut Unpacked) {
    let scale = half(block, 52);
    for place in 0..5 {
        output.push(scale, 0.0, |i| digit(block[i], place) - 1);
    }
    for group in 0..3 {
        output.push(scale, 0.0, |i| match group * 32 + i {
            index @ ..80 => digit(block[32 + index % 16], index / 16) - 1,
            index => digit(block[48 + index % 4], (index - 80) / 4) - 1,
        });
    }
}

/// Codes 64, scale 2. The spare code stands for 2, so the values need a third bit.
pub fn tq2_0(block: &[u8], output: &mut Unpacked) {
    let scale = half(block, 64);
    for group in 0..8 {
        output.push(scale, 0.0, |i| field::<2, 32>(block, group * 32 + i) - 1);
    }
}
