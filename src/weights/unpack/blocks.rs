//! GGUF's block types. Each routine's comment gives the block's fields with their sizes in bytes.

use half::f16;

use super::Unpacked;
use crate::weights::Block;

/// What each 4-bit code of IQ4_NL and IQ4_XS stands for.
pub const IQ4_VALUES: [i8; 16] = [
    -127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113,
];

/// Twice the value of each 4-bit float.
pub const MXFP4_VALUES: [i8; 16] = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12];

pub fn unpack_row(weight: &Block, row: usize, output: &mut Unpacked) {
    let unpack = weight.format.unpacker();
    output.restart(weight.format.group());
    let bytes = &weight.data[row * weight.row_bytes()..][..weight.row_bytes()];
    for block in bytes.chunks_exact(weight.format.bytes()) {
        unpack(block, output);
    }
}

fn half(block: &[u8], at: usize) -> f32 {
    f16::from_le_bytes([block[at], block[at + 1]]).to_f32()
}

/// Field `index` of `BITS` bits, where each run of `RUN` bytes holds `RUN` fields in its lowest
/// bits, the next `RUN` above them, and so on.
#[inline]
fn field<const BITS: usize, const RUN: usize>(bytes: &[u8], index: usize) -> i8 {
    let planes = 8 / BITS;
    let plane = index / RUN;
    let byte = bytes[plane / planes * RUN + index % RUN];
    (byte >> (plane % planes * BITS) & ((1 << BITS) - 1)) as i8
}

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

/// Exponent 1, codes 16.
pub fn mxfp4(block: &[u8], output: &mut Unpacked) {
    // 2^(exponent - 128); the two smallest are subnormal.
    let bits = match u32::from(block[0]) {
        exponent @ (0 | 1) => 1 << (21 + exponent),
        exponent => (exponent - 1) << 23,
    };
    output.push(f32::from_bits(bits), 0.0, |i| {
        MXFP4_VALUES[field::<4, 16>(&block[1..], i) as usize]
    });
}
