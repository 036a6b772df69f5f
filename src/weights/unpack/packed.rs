//! AWQ, GPTQ and MLX.

use super::Unpacked;
use crate::weights::{Decomposed, Packing};

/// Each code is the stored one less `centre`, wrapped to 8 bits.
pub fn unpack_row(weight: &Decomposed, row: usize, centre: u8, output: &mut Unpacked) {
    let &Decomposed {
        bits,
        rows,
        columns,
        ref scales,
        ..
    } = weight;
    let codes = &weight.codes[..];
    let centred = |code: u8| code.wrapping_sub(centre) as i8;
    let offset = |scale: f32, zero: u8| scale * (f32::from(centre) - f32::from(zero));
    output.restart(weight.group);
    for (group, first) in (0..columns).step_by(weight.group).enumerate() {
        match &weight.packing {
            Packing::Mlx { biases } => {
                let (scale, bias) = (scales.value(row, group), biases.value(row, group));
                let bias = if centre == 0 {
                    bias
                } else {
                    bias + offset(scale, 0)
                };
                output.push(scale, bias, |i| {
                    centred(stream_field(codes, bits, row * columns + first + i))
                });
            }
            Packing::Awq { zeros } => {
                let scale = scales.value(group, row);
                let nibble = row / 8 * 8 + row % 2 * 4 + row % 8 / 2;
                let zero = stream_field(zeros, 4, group * rows + nibble);
                output.push(scale, offset(scale, zero), |i| {
                    centred(stream_field(codes, 4, (first + i) * rows + nibble))
                });
            }
            Packing::Gptq { zeros, .. } => {
                let scale = scales.value(group, row);
                output.push(scale, offset(scale, zeros[group * rows + row]), |i| {
                    let index = gptq_index(bits, rows, row, first + i);
                    centred(stream_field(codes, bits, index))
                });
            }
        }
    }
}

/// Field `index` of a stream of `bits`-bit fields, lowest bit first.
#[inline]
pub fn stream_field(stream: &[u8], bits: usize, index: usize) -> u8 {
    let (byte, shift) = (index * bits / 8, index * bits % 8);
    let spilled = if shift + bits > 8 {
        stream[byte + 1]
    } else {
        0
    };
    (u16::from_le_bytes([stream[byte], spilled]) >> shift & ((1 << bits) - 1)) as u8
}

/// Where GPTQ's words, read as one stream, hold a code.
#[inline]
fn gptq_index(bits: usize, rows: usize, row: usize, column: usize) -> usize {
    let per_word = 32 / bits;
    (column / per_word * rows + row) * per_word + column % per_word
}
