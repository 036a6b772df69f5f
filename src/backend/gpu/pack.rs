//! The conversion of weights to the device layouts.

use half::f16;
use half::slice::HalfFloatSliceExt;
use rayon::prelude::*;

use super::layout::{CHUNK_COLUMNS, Codes, Layout, Rows};
use crate::weights::{Unpacked, Weight};

/// For each `g`: the scales of rows `g` and `g + 8`, then their biases.
pub type TileTerms = [[f32; 4]; 8];

/// Fills `words` and `terms` with as many tiles as they hold, on all cores. `source` gives the
/// matrix and the tile for each.
pub fn pack_tiles<'a>(
    layout: Layout,
    source: impl Fn(usize) -> (Rows<'a>, usize) + Sync,
    words: &mut [u32],
    terms: &mut [TileTerms],
) {
    let tile_words = words.len() / terms.len();
    let work = words.par_chunks_mut(tile_words).zip(terms).enumerate();
    work.for_each_init(Packer::default, |packer, (index, (words, terms))| {
        let (rows, tile) = source(index);
        *terms = packer.pack(rows, layout, tile, words);
    });
}

/// One row on its way to the device, padded to whole chunks.
#[derive(Default)]
struct Row {
    halves: Vec<f16>,
    codes: Vec<u8>,
    /// The f16 scale and offset of each group.
    affine: Vec<u32>,
}

/// Converts tiles. Its buffers are reused from one to the next.
#[derive(Default)]
struct Packer {
    values: Vec<f32>,
    unpacked: Unpacked,
    pair: [Row; 2],
}

impl Packer {
    /// Fills `output`, which is the size of the tile's chunks.
    fn pack(&mut self, rows: Rows, layout: Layout, tile: usize, output: &mut [u32]) -> TileTerms {
        let (bits, groups) = layout.bits_and_groups();
        let chunk_words = layout.chunk_bytes() / 4;
        let chunks = output.len() / chunk_words;
        std::array::from_fn(|g| {
            let mut terms = [0.0; 4];
            for part in 0..2 {
                let row = &mut self.pair[part];
                row.halves.clear();
                row.codes.clear();
                row.affine.clear();
                if let Some((weight, index, bias)) = rows.source(tile, g + 8 * part) {
                    terms[part] = match layout {
                        Layout::Half => read_halves(weight, index, &mut self.values, row),
                        _ => {
                            let unit = code_unit(layout, part == 1);
                            read_codes(weight, index, layout, unit, &mut self.unpacked, row)
                        }
                    };
                    terms[part + 2] = bias;
                }
                match layout {
                    Layout::Half => row.halves.resize(chunks * CHUNK_COLUMNS, f16::ZERO),
                    _ => row.codes.resize(chunks * CHUNK_COLUMNS, 0),
                }
                row.affine.resize(chunks * groups, 0);
            }
            for (index, chunk) in output.chunks_exact_mut(chunk_words).enumerate() {
                let (codes, affine) = chunk.split_at_mut(bits * 32);
                let pair @ [low, high] = self.pair.each_ref();
                if layout == Layout::Half {
                    place_halves(pair.map(|row| &row.halves.as_chunks().0[index]), g, codes);
                } else {
                    let rows = pair.map(|row| &row.codes.as_chunks().0[index]);
                    place_codes(rows, bits, g, codes);
                }
                for group in 0..groups {
                    let at = group / 2 * 32 + g * 4 + group % 2 * 2;
                    affine[at] = low.affine[index * groups + group];
                    affine[at + 1] = high.affine[index * groups + group];
                }
            }
            terms
        })
    }
}

/// The power of two that brings the largest of `magnitudes` just under 2^14.
fn into_half(magnitudes: impl Iterator<Item = f32>) -> f32 {
    let exponent = magnitudes.fold(64 << 23, |high, value| value.abs().to_bits().max(high)) >> 23;
    f32::from_bits((267 - exponent) << 23)
}

/// Returns the row's scale.
fn read_halves(weight: &Weight, index: usize, values: &mut Vec<f32>, row: &mut Row) -> f32 {
    values.resize(weight.shape()[1], 0.0);
    weight
        .read_row(index, values)
        .expect("the row and the length come from the shape");
    let factor = into_half(values.iter().copied());
    values.iter_mut().for_each(|value| *value *= factor);
    row.halves.resize(values.len(), f16::ZERO);
    row.halves.convert_from_f32_slice(values);
    factor.recip()
}

/// What a code of 1 is worth when its bits are read in place as an f16.
fn code_unit(layout: Layout, is_high_row: bool) -> f32 {
    let in_high_nibble = is_high_row && layout.bits_and_groups().0 == 4;
    f16::from_bits(if in_high_nibble { 16 } else { 1 }).to_f32()
}

/// Returns the row's scale.
fn read_codes(
    weight: &Weight,
    index: usize,
    layout: Layout,
    unit: f32,
    unpacked: &mut Unpacked,
    row: &mut Row,
) -> f32 {
    let lift = Codes::of(weight).expect("the layout holds the weight").lift;
    weight.unpack_row(index, unpacked);
    let lifted = |&code: &i8| (code as u8).wrapping_add(lift);
    row.codes.extend(unpacked.codes.iter().map(lifted));

    let terms = (unpacked.scales.iter().zip(&unpacked.offsets))
        .map(|(&scale, &offset)| [scale, (offset - scale * f32::from(lift)) * unit]);
    let factor = into_half(terms.clone().flatten());
    let repeats = unpacked.group * layout.bits_and_groups().1 / CHUNK_COLUMNS;
    for pair in terms {
        let word: u32 = bytemuck::cast(pair.map(|term| f16::from_f32(term * factor)));
        row.affine.extend(std::iter::repeat_n(word, repeats));
    }
    (factor * unit).recip()
}

/// Writes rows `g` and `g + 8` of a chunk, as `[steps of 16 columns, lanes, 4 pairs]`.
fn place_halves(rows: [&[f16; CHUNK_COLUMNS]; 2], g: usize, chunk: &mut [u32]) {
    let rows: [[u32; 32]; 2] = rows.map(|row| bytemuck::cast(*row));
    for step in 0..4 {
        let quad: [u32; 16] =
            std::array::from_fn(|i| rows[i % 2][step * 8 + i / 2 % 2 * 4 + i / 4]);
        chunk[step * 128 + g * 16..][..16].copy_from_slice(&quad);
    }
}

/// Writes rows `g` and `g + 8` of a chunk: four words for each lane, and then what is left of each.
fn place_codes(rows: [&[u8; CHUNK_COLUMNS]; 2], bits: usize, g: usize, chunk: &mut [u32]) {
    let [low, high]: [[u16; 32]; 2] = rows.map(|row| bytemuck::cast(*row));
    for t in 0..4 {
        let mut words: [u32; 8] =
            std::array::from_fn(|i| u32::from(low[i * 4 + t]) | u32::from(high[i * 4 + t]) << 16);
        let bytes = words;
        if bits == 4 {
            // A pair's codes go 16 bits apart, where a mask turns them into two halves.
            let nibbles = |word: u32| {
                let folded = word | word >> 12;
                folded & 0xff | (folded & 0xff00) << 8
            };
            for step in 0..4 {
                words[step] = nibbles(bytes[2 * step]) | nibbles(bytes[2 * step + 1]) << 8;
            }
        } else if bits == 6 {
            for i in 0..6 {
                let spread = bytes[i / 3 * 4 + 3] >> (i % 3 * 2) & 0x0303_0303;
                words[i] = bytes[i / 3 * 4 + i % 3] | spread << 6;
            }
        }
        let lane = g * 4 + t;
        chunk[lane * 4..][..4].copy_from_slice(&words[..4]);
        for i in 4..bits {
            chunk[128 + lane * (bits - 4) + i - 4] = words[i];
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::weights::{BlockFormat, FloatType, Format, random};

    /// One weight of a chunk, read as the kernels read it.
    fn read(layout: Layout, chunk: &[u32], row: usize, column: usize) -> f32 {
        let (bits, groups) = layout.bits_and_groups();
        let (lane, step, second) = (row % 8 * 4 + column / 2 % 4, column / 16, column % 2);
        let pair = row / 8 + column / 8 % 2 * 2;
        let half = |word: u32, which: usize| f16::from_bits((word >> (16 * which)) as u16).to_f32();
        let word = |i: usize| match i {
            ..4 => chunk[lane * 4 + i],
            _ => chunk[128 + lane * (bits - 4) + i - 4],
        };
        let (index, shift) = (step * 2 + pair / 2, (pair % 2 * 2 + second) * 8);
        let code = match bits {
            16 => return half(chunk[step * 128 + lane * 4 + pair], second),
            4 => word(step) >> (4 * pair + 16 * second) & 15,
            8 => word(index) >> shift & 255,
            _ if index % 4 < 3 => word(index / 4 * 3 + index % 4) >> shift & 63,
            _ => (0..3)
                .map(|i| (word(index / 4 * 3 + i) >> (shift + 6) & 3) << (2 * i))
                .sum(),
        };
        let group = column * groups / CHUNK_COLUMNS;
        let affine = chunk[bits * 32 + group / 2 * 32 + row % 8 * 4 + group % 2 * 2 + row / 8];
        code as f32 * code_unit(layout, row >= 8) * half(affine, 0) + half(affine, 1)
    }

    #[test]
    fn every_format_keeps_its_values_alone_and_beside_another() {
        let others = [BlockFormat::Q4_0, BlockFormat::Q6K, BlockFormat::Q8_0].map(Format::Block);
        for format in Format::all() {
            for other in others.into_iter().chain([format]) {
                let [gate, up] = [format, other].map(|format| random::weight(format, [8, 256], 5));
                let layout = Layout::of(&[Rows::Gated(&gate, &up)], false);
                let words = layout.chunk_bytes() / 4;
                let mut tile = vec![u32::MAX; 4 * words];
                let terms = Packer::default().pack(Rows::Gated(&gate, &up), layout, 0, &mut tile);
                let exact = matches!(format, Format::Float(FloatType::F16 | FloatType::Bf16));
                for (at, expected) in [gate.to_f32(), up.to_f32()]
                    .concat()
                    .into_iter()
                    .enumerate()
                {
                    let (row, column) = (at / 256, at % 256);
                    let found = read(layout, &tile[column / 64 * words..], row, column % 64)
                        * terms[row % 8][row / 8];
                    let tolerance = if exact && row < 8 { 0.0 } else { 4e-4 };
                    assert!(
                        (found - expected).abs() <= tolerance,
                        "{format} beside {other}, at {at}: {found}, {expected}"
                    );
                }
            }
        }
    }
}
