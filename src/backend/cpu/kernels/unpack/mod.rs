//! Quantized weights to a tile of codes, scales and offsets: what all formats' routines share.
//!
//! A lane is a weight row, so a routine reads like the scalar one for four columns at a time and
//! serves every instruction set.

pub mod affine;
pub mod blocks;
mod general;

use super::integer::{Coding, Quantized, TILE_BLOCKS, TileBlock, add_block};
use super::{Prefetcher, Sums, UNIT_ROWS, UNPACK_WORK};
use crate::backend::cpu::isa::Isa;

/// Rows of equal length in memory.
#[derive(Clone, Copy)]
pub struct Rows {
    pub first: *const u8,
    pub stride: usize,
}

impl Rows {
    #[inline(always)]
    pub fn at(self, row: usize, byte: usize) -> Self {
        Self {
            first: self.first.wrapping_add(row * self.stride + byte),
            ..self
        }
    }
}

/// Where a tile's blocks go.
pub struct Destination<'a, I: Isa> {
    /// Room for `rows / LANES` runs of `TILE_BLOCKS`.
    pub tile: *mut TileBlock<I>,
    pub rows: usize,
    /// Used only with `TOKENS` above 0. So few have no use for a tile: each block's codes are
    /// multiplied by `x` while they are in registers, and added to `sums`, which is `[units, TOKENS]`.
    pub x: *const Quantized<I>,
    pub sums: &'a mut [Sums],
    pub ahead: &'a mut Prefetcher,
}

/// Reads one block of a format from `LANES` rows and puts out its tile blocks: first their
/// scales, then their codes in ascending order. Only the `unpack` functions make one, and their
/// callers vouch for the pointers.
struct Unpacker<I: Isa, const TOKENS: usize> {
    isa: I,
    coding: Coding,
    from: Rows,
    to: *mut TileBlock<I>,
    x: *const Quantized<I>,
    /// Blocks of `x` until its next tile.
    left: usize,
    totals: [I::Floats; TOKENS],
    prefetcher: Prefetcher,
}

#[expect(clippy::needless_range_loop, reason = "the indices name registers")]
impl<I: Isa, const TOKENS: usize> Unpacker<I, TOKENS> {
    #[inline(always)]
    fn new(isa: I, coding: Coding, from: Rows, to: &Destination<I>) -> Self {
        let work = (UNPACK_WORK + TOKENS as f32) * I::LANES as f32 / UNIT_ROWS as f32;
        Self {
            isa,
            coding,
            from,
            to: to.tile,
            x: to.x,
            left: TILE_BLOCKS,
            totals: [isa.floats(0.0); TOKENS],
            prefetcher: to.ahead.paced(work),
        }
    }

    #[inline(always)]
    fn begin(&mut self, row: usize, to: &Destination<I>) {
        self.to = to.tile.wrapping_add(if TOKENS > 0 {
            0
        } else {
            row / I::LANES * TILE_BLOCKS
        });
        (self.x, self.left) = (to.x, TILE_BLOCKS);
        for token in 0..TOKENS {
            let Sums(sums) = &to.sums[row / UNIT_ROWS * TOKENS + token];
            self.totals[token] = self.isa.load(&sums[row % UNIT_ROWS..]);
        }
    }

    #[inline(always)]
    fn end(&self, row: usize, to: &mut Destination<I>) {
        for token in 0..TOKENS {
            let Sums(sums) = &mut to.sums[row / UNIT_ROWS * TOKENS + token];
            self.isa
                .store(&mut sums[row % UNIT_ROWS..], self.totals[token]);
        }
    }

    #[inline(always)]
    fn advance(&mut self, blocks: usize) {
        if TOKENS > 0 {
            (self.x, self.left) = (self.x.wrapping_add(blocks), self.left - blocks);
            if self.left == 0 {
                self.x = self.x.wrapping_add(TOKENS.saturating_sub(1) * TILE_BLOCKS);
                self.left = TILE_BLOCKS;
            }
        } else {
            self.to = self.to.wrapping_add(blocks);
        }
    }

    /// The 16 bytes at `offset` of the block.
    #[inline(always)]
    fn words(&self, offset: usize) -> [I::Ints; 4] {
        // SAFETY: see the type.
        unsafe {
            self.isa
                .transposed(self.from.first.add(offset), self.from.stride)
        }
    }

    /// The 32 bytes at `offset` of the block.
    #[inline(always)]
    fn wide_words(&self, offset: usize) -> [I::Ints; 8] {
        // SAFETY: see the type.
        unsafe {
            self.isa
                .transposed_wide(self.from.first.add(offset), self.from.stride)
        }
    }

    #[inline(always)]
    fn put_codes(&mut self, block: usize, codes: [I::Ints; 8]) {
        self.prefetcher.tick();
        // SAFETY: see the type.
        unsafe {
            let to = &mut *self.to.add(block);
            for token in 0..TOKENS {
                let (x, total) = (
                    &*self.x.add(token * TILE_BLOCKS + block),
                    &mut self.totals[token],
                );
                *total = add_block(self.isa, self.coding, codes, &to.groups, x, *total);
            }
            if TOKENS == 0 {
                to.codes = codes;
            }
        }
    }

    #[inline(always)]
    fn put_scale(&self, block: usize, group: usize, scale: I::Floats) {
        // SAFETY: see the type.
        unsafe { (*self.to.add(block)).groups[group].scale = scale }
    }

    #[inline(always)]
    fn put_offset(&self, block: usize, group: usize, offset: I::Floats) {
        // SAFETY: see the type.
        unsafe { (*self.to.add(block)).groups[group].offset = offset }
    }

    /// Moves `bits` bits of each byte from bit `from` to bit `to`, and clears the others.
    #[inline(always)]
    fn field(&self, word: I::Ints, from: usize, bits: usize, to: usize) -> I::Ints {
        let moved = if from >= to {
            self.isa.shift_right(word, (from - to) as u32)
        } else {
            self.isa.shift_left(word, (to - from) as u32)
        };
        self.isa.and(
            moved,
            self.isa.ints((((1 << bits) - 1) << to) * 0x0101_0101),
        )
    }

    #[inline(always)]
    fn fields(&self, mut words: [I::Ints; 8], from: usize, bits: usize, to: usize) -> [I::Ints; 8] {
        for index in 0..8 {
            words[index] = self.field(words[index], from, bits, to);
        }
        words
    }

    #[inline(always)]
    fn joined(&self, mut low: [I::Ints; 8], high: [I::Ints; 8]) -> [I::Ints; 8] {
        for index in 0..8 {
            low[index] = self.isa.or(low[index], high[index]);
        }
        low
    }

    /// `bits` bits of each lane, from bit `from`.
    #[inline(always)]
    fn bits(&self, word: I::Ints, from: usize, bits: usize) -> I::Ints {
        let isa = self.isa;
        isa.and(
            isa.shift_right(word, from as u32),
            isa.ints(u32::MAX >> (32 - bits)),
        )
    }

    #[inline(always)]
    fn put_bytes(&mut self, offset: usize, flip: u8) {
        let mut codes = self.wide_words(offset);
        for index in 0..8 {
            codes[index] = self
                .isa
                .xor(codes[index], self.isa.ints(u32::from(flip) * 0x0101_0101));
        }
        self.put_codes(0, codes);
    }
}
