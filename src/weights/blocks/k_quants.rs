//! Q2_K to Q6_K: each group's scale is a small multiple of its block's.

use super::fields::{field, half};
use crate::weights::Unpacked;

/// Group scales and minimums 16, codes 64, scale 2, minimum 2.
pub fn q2_k(block: &[u8], output: &mut Unpacked) {
    for (group, both) in block[..16].iter().enumerate() {
        let scale = half(block, 80) * f32::from(both & 15);
        let minimum = half(block, 82) * f32::from(both >> 4);
        output.push(scale, -minimum, |i| {
            field::<2, 32>(&block[16..], group * 16 + i)
        });
    }
}

/// Third bits 32, low bits 64, group scales' low nibbles 8 and high bits 4, scale 2.
pub fn q3_k(block: &[u8], output: &mut Unpacked) {
    for group in 0..16 {
        let scale = field::<2, 4>(&block[104..], group) << 4 | field::<4, 8>(&block[96..], group);
        output.push(half(block, 108) * f32::from(scale - 32), 0.0, |i| {
            let index = group * 16 + i;
            (field::<1, 32>(block, index) << 2 | field::<2, 32>(&block[32..], index)) - 4
        });
    }
}

/// The head of Q4_K and Q5_K: scale 2, minimum 2, six-bit group scales and minimums 12.
fn scale_and_offset(block: &[u8], group: usize) -> (f32, f32) {
    let packed = &block[4..16];
    let (scale, minimum) = if group < 4 {
        (packed[group] & 63, packed[group + 4] & 63)
    } else {
        let low = packed[group + 4];
        (
            packed[group - 4] >> 6 << 4 | low & 15,
            packed[group] >> 6 << 4 | low >> 4,
        )
    };
    (
        half(block, 0) * f32::from(scale),
        -half(block, 2) * f32::from(minimum),
    )
}

/// Head 16, codes 128.
pub fn q4_k(block: &[u8], output: &mut Unpacked) {
    for group in 0..8 {
        let (scale, offset) = scale_and_offset(block, group);
        output.push(scale, offset, |i| {
            field::<4, 32>(&block[16..], group * 32 + i)
        });
    }
}

/// Head 16, fifth bits 32, low nibbles 128.
pub fn q5_k(block: &[u8], output: &mut Unpacked) {
    for group in 0..8 {
        let (scale, offset) = scale_and_offset(block, group);
        output.push(scale, offset, |i| {
            let index = group * 32 + i;
            field::<1, 32>(&block[16..], index) << 4 | field::<4, 32>(&block[48..], index)
        });
    }
}

/// Low nibbles 128, high bits 64, group scales 16, scale 2.
pub fn q6_k(block: &[u8], output: &mut Unpacked) {
    for (group, &scale) in block[192..208].iter().enumerate() {
        output.push(half(block, 208) * f32::from(scale as i8), 0.0, |i| {
            let index = group * 16 + i;
            (field::<2, 32>(&block[128..], index) << 4 | field::<4, 64>(block, index)) - 32
        });
    }
}
