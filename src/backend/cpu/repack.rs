//! AWQ and GPTQ weights, transposed once into rows of packed codes.
//!
//! Their files spread one row over the whole matrix, a few bits to a cache line, which no kernel
//! can read at the memory's speed.

use rayon::prelude::*;

use crate::weights::{Bytes, Decomposed, Packing, Weight};

/// Rows that are transposed together: a cache line of AWQ's nibbles.
const BAND: usize = 128;
/// The nibble of an AWQ word that holds each of its eight rows.
const AWQ_NIBBLES: [usize; 8] = [0, 4, 1, 5, 2, 6, 3, 7];

/// Codes as low-bit-first rows, scales as `[rows, groups]`, and f32 biases likewise.
pub fn planes(packed: &Decomposed) -> [Bytes; 3] {
    let Decomposed {
        rows,
        columns,
        bits,
        group,
        ..
    } = *packed;
    let (row_words, groups) = (columns * bits / 32, columns / group);
    let words = packed.codes.as_chunks::<4>().0;
    let is_awq = matches!(packed.packing, Packing::Awq { .. });
    let mut codes = vec![[0; 4]; rows * row_words];
    codes
        .par_chunks_mut(BAND * row_words)
        .enumerate()
        .for_each(|(band, codes)| {
            let (first, height) = (band * BAND, codes.len() / row_words);
            for word in 0..row_words {
                if !is_awq {
                    let column = &words[word * rows + first..][..height];
                    column
                        .iter()
                        .enumerate()
                        .for_each(|(row, &value)| codes[row * row_words + word] = value);
                    continue;
                }
                for row in (0..height).step_by(8) {
                    let column = |offset| {
                        u32::from_le_bytes(words[((8 * word + offset) * rows + first + row) / 8])
                    };
                    let square = transposed_nibbles(std::array::from_fn(column));
                    for (offset, nibble) in AWQ_NIBBLES.into_iter().enumerate() {
                        codes[(row + offset) * row_words + word] = square[nibble].to_le_bytes();
                    }
                }
            }
        });

    let zero = |index: usize| match &packed.packing {
        Packing::Awq { zeros } => {
            let nibble = index / 8 * 8 + AWQ_NIBBLES[index % 8];
            zeros[nibble / 2] >> (nibble % 2 * 4) & 15
        }
        Packing::Gptq { zeros, .. } => zeros[index],
        Packing::Mlx { .. } => unreachable!("MLX stores rows already"),
    };
    let by_row = || (0..rows).flat_map(|row| (0..groups).map(move |group| group * rows + row));
    let (stored, size) = (&packed.scales.data[..], packed.scales.float.bytes());
    let scales: Vec<u8> = by_row()
        .flat_map(|index| &stored[index * size..][..size])
        .copied()
        .collect();
    let values = Weight::Dense(packed.scales.clone()).to_f32();
    let biases: Vec<u8> = by_row()
        .flat_map(|index| (-f32::from(zero(index)) * values[index]).to_le_bytes())
        .collect();
    [codes.into_flattened(), scales, biases].map(Bytes::new)
}

/// Transposes 8 by 8 nibbles by swapping ever smaller squares across the diagonal.
fn transposed_nibbles(mut words: [u32; 8]) -> [u32; 8] {
    for (size, mask) in [(4, 0x0000_ffff), (2, 0x00ff_00ff), (1, 0x0f0f_0f0f)] {
        for upper in (0..8).filter(|index| index & size == 0) {
            let difference = (words[upper] >> (4 * size) ^ words[upper + size]) & mask;
            words[upper + size] ^= difference;
            words[upper] ^= difference << (4 * size);
        }
    }
    words
}
