//! The routine for AWQ, GPTQ and MLX weights, whose scales and biases lie apart from their codes.

use super::{Destination, Rows, Unpacker};
use crate::backend::cpu::isa::{Isa, NIBBLE, SIGNED, UNSIGNED};
use crate::backend::cpu::kernels::float::widen_words;
use crate::backend::cpu::kernels::integer::{BLOCK, Coding};
use crate::backend::cpu::kernels::with_constant;
use crate::weights::FloatType;

/// A low-bit-first stream of codes, with a scale and a bias for each group of columns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Affine {
    pub bits: usize,
    pub group: usize,
    pub scales: FloatType,
    pub biases: FloatType,
}

pub fn coding(bits: usize) -> Coding {
    let codes = match bits {
        ..=4 => NIBBLE,
        5 => UNSIGNED,
        _ => SIGNED,
    };
    Coding {
        codes,
        zero: 0,
        halved: false,
        has_offset: true,
        evens_first: bits == 4,
    }
}

/// As `blocks::unpack`, for these columns of rows of codes, scales and biases.
///
/// # Safety
/// As for that; also, each row must be followed by 16 readable bytes.
pub unsafe fn unpack<I: Isa, const TOKENS: usize>(
    isa: I,
    affine: Affine,
    [codes, scales, biases]: [Rows; 3],
    columns: std::ops::Range<usize>,
    mut to: Destination<I>,
) {
    let blocks = columns.start / BLOCK..columns.end / BLOCK;
    let group_blocks = affine.group / BLOCK;
    // The groups that one load brings from both planes.
    let at_once = 16 / affine.scales.bytes().max(affine.biases.bytes());
    with_constant!(BITS = affine.bits, at most 8, isa.vectorize(#[inline(always)] || {
        let mut unpacker = Unpacker::<I, TOKENS>::new(isa, coding(BITS), codes, &to);
        for row in (0..to.rows).step_by(I::LANES) {
            unpacker.begin(row, &to);
            let (mut block, mut group) = (blocks.start, blocks.start / group_blocks);
            while block < blocks.end {
                // SAFETY: the caller vouches for 16 bytes after each row.
                let (scales, biases) = unsafe {(
                    widen_words(isa, affine.scales, scales.at(row, group * affine.scales.bytes())),
                    widen_words(isa, affine.biases, biases.at(row, group * affine.biases.bytes())),
                )};
                for index in 0..at_once {
                    group += 1;
                    while block < blocks.end.min(group * group_blocks) {
                        unpacker.from = codes.at(row, block * 4 * BITS);
                        unpacker.stream(BITS as u32, scales[index], biases[index]);
                        unpacker.advance(1);
                        block += 1;
                    }
                }
            }
            unpacker.end(row, &mut to);
        }
        *to.ahead = unpacker.prefetcher;
    }));
}

impl<I: Isa, const TOKENS: usize> Unpacker<I, TOKENS> {
    /// 32 codes of a low-bit-first stream.
    #[inline(always)]
    fn stream(&mut self, bits: u32, scale: I::Floats, bias: I::Floats) {
        let isa = self.isa;
        // `MAGIC` is exact for 22 significant bits, so an F32 scale loses its last two.
        let scale = isa.floats_of_bits(isa.and(isa.float_bits(scale), isa.ints(!3)));
        self.put_scale(0, 0, scale);
        if bits == 8 {
            self.put_offset(0, 0, isa.fused(scale, isa.floats(128.0), bias));
            return self.put_bytes(0, 128 ^ I::SIGNED_BIAS);
        }
        self.put_offset(0, 0, bias);
        let low = self.words(0);
        let high = if bits > 4 { self.words(16) } else { low };
        let words = [
            low[0], low[1], low[2], low[3], high[0], high[1], high[2], high[3],
        ];
        let mut codes = words;
        for index in 0..8 {
            if self.coding.evens_first {
                codes[index] = self.field(words[index / 2], index % 2 * 4, 4, 0);
                continue;
            }
            let (word, from) = (index * bits as usize / 8, 4 * bits * index as u32 % 32);
            let mut four = isa.shift_right(words[word], from);
            if from + 4 * bits > 32 {
                four = isa.or(four, isa.shift_left(words[word + 1], 32 - from));
            }
            let twos = self.spread(four, (1 << (2 * bits)) - 1, 16, 2 * bits);
            codes[index] = self.spread(twos, ((1 << bits) - 1) * 0x0001_0001, 8, bits);
            if self.coding.codes == SIGNED {
                codes[index] = isa.or(
                    codes[index],
                    isa.ints(u32::from(I::SIGNED_BIAS) * 0x0101_0101),
                );
            }
        }
        self.put_codes(0, codes);
    }

    /// Keeps the fields under `mask`, and moves their upper neighbours from `bits` to `apart` away.
    #[inline(always)]
    fn spread(&self, word: I::Ints, mask: u32, apart: u32, bits: u32) -> I::Ints {
        let isa = self.isa;
        let upper = isa.and(isa.shift_left(word, apart - bits), isa.ints(mask << apart));
        isa.or(isa.and(word, isa.ints(mask)), upper)
    }
}
