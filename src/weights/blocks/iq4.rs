//! IQ4_NL and IQ4_XS: 4-bit codes for unevenly spaced values.

use super::fields::{field, half};
use crate::weights::Unpacked;

/// What each code stands for.
pub const IQ4_VALUES: [i8; 16] = [
    -127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113,
];

/// Scale 2, codes 16.
pub fn iq4_nl(block: &[u8], output: &mut Unpacked) {
    output.push(half(block, 0), 0.0, |i| {
        IQ4_VALUES[field::<4, 16>(&block[2..], i) as usize]
    });
}

/// Scale 2, group scales' high bits 2 and low nibbles 4, codes 128.
pub fn iq4_xs(block: &[u8], output: &mut Unpacked) {
    for group in 0..8 {
        let scale = field::<2, 1>(&block[2..], group) << 4 | field::<4, 1>(&block[4..], group);
        output.push(half(block, 0) * f32::from(scale - 32), 0.0, |i| {
            IQ4_VALUES[field::<4, 16>(&block[8..], group * 32 + i) as usize]
        });
    }
}
