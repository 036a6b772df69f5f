//! Q4_0 to Q8_0: one group of evenly spaced codes in a block.

use super::fields::{field, half};
use crate::weights::Unpacked;

/// Scale 2, codes 16.
pub fn q4_0(block: &[u8], output: &mut Unpacked) {
    output.push(half(block, 0), 0.0, |i| field::<4, 16>(&block[2..], i) - 8);
}

/// Scale 2, offset 2, codes 16.
pub fn q4_1(block: &[u8], output: &mut Unpacked) {
    output.push(half(block, 0), half(block, 2), |i| {
        field::<4, 16>(&block[4..], i)
    });
}

/// Fifth bits 4, low nibbles 16.
#[inline]
fn five_bits(bytes: &[u8], index: usize) -> i8 {
    field::<1, 1>(bytes, index) << 4 | field::<4, 16>(&bytes[4..], index)
}

/// Scale 2, codes 20.
pub fn q5_0(block: &[u8], output: &mut Unpacked) {
    output.push(half(block, 0), 0.0, |i| five_bits(&block[2..], i) - 16);
}

/// Scale 2, offset 2, codes 20.
pub fn q5_1(block: &[u8], output: &mut Unpacked) {
    output.push(half(block, 0), half(block, 2), |i| {
        five_bits(&block[4..], i)
    });
}

/// Scale 2, codes 32.
pub fn q8_0(block: &[u8], output: &mut Unpacked) {
    output.push(half(block, 0), 0.0, |i| block[2 + i] as i8);
}
