//! MXFP4 and NVFP4: 4-bit floats, with a scale of one byte.

use half::f16;

use super::fields::field;
use crate::weights::Unpacked;

/// Twice the value of each 4-bit float.
pub const FP4_VALUES: [i8; 16] = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12];

/// An NVFP4 scale has the bits that follow a half float's sign and top exponent bit. This makes up
/// for the other exponent bias, and for the doubled values.
pub const NVFP4_UNIT: f32 = 128.0;

/// Exponent 1, codes 16.
pub fn mxfp4(block: &[u8], output: &mut Unpacked) {
    // 2^(exponent - 128); the two smallest are subnormal.
    let bits = match u32::from(block[0]) {
        exponent @ (0 | 1) => 1 << (21 + exponent),
        exponent => (exponent - 1) << 23,
    };
    output.push(f32::from_bits(bits), 0.0, |i| {
        FP4_VALUES[field::<4, 16>(&block[1..], i) as usize]
    });
}

/// Group scales 4, codes 32.
pub fn nvfp4(block: &[u8], output: &mut Unpacked) {
    for (&scale, codes) in block[..4].iter().zip(block[4..].chunks_exact(8)) {
        // The pattern of NaN is read as 0.
        let bits = if scale == 0x7f { 0 } else { scale & 0x7f };
        let scale = f16::from_bits(u16::from(bits) << 7).to_f32() * NVFP4_UNIT;
        output.push(scale, 0.0, |i| FP4_VALUES[field::<4, 8>(codes, i) as usize]);
    }
}
