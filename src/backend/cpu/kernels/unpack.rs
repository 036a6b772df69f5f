//! Each weight format's blocks to a tile of codes, scales and offsets.
//!
//! A lane is a weight row, so a routine reads like the scalar one for four columns at a time and
//! serves every instruction set.

use super::float::widen_words;
use super::integer::{BLOCK, Coding, Quantized, TILE_BLOCKS, TileBlock, add_block};
use super::{Prefetcher, Sums, UNIT_ROWS, UNPACK_WORK};
use crate::backend::cpu::isa::{Isa, NIBBLE, SIGNED, UNSIGNED};
use crate::weights::{BlockFormat, FloatType};

const IQ4_VALUES: [i8; 16] = [
    -127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113,
];
/// Twice the E2M1 values, plus 12.
const MXFP4_CODES: [u8; 16] = [12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0];

/// A loop whose index must be a constant, as a shift count, and that the compiler would not unroll.
macro_rules! unrolled {
    ($index:ident in [$($value:literal),*] $body:block) => {$({
        let $index: usize = $value;
        $body
    })*};
}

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

/// A low-bit-first stream of codes, with a scale and a bias for each group of columns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Affine {
    pub bits: usize,
    pub group: usize,
    pub scales: FloatType,
    pub biases: FloatType,
}

pub fn block_coding(format: BlockFormat) -> Coding {
    use BlockFormat::*;
    let (codes, zero, halved, has_offset) = match format {
        Q4_0 => (NIBBLE, 8, false, false),
        Q4_1 | Q4K => (NIBBLE, 0, false, true),
        Q5_0 => (UNSIGNED, 16, false, false),
        Q5_1 | Q5K => (UNSIGNED, 0, false, true),
        Q8_0 | Iq4Nl | Iq4Xs => (SIGNED, 0, false, false),
        Q2K => (NIBBLE, 0, true, true),
        Q3K => (NIBBLE, 4, true, false),
        Q6K => (UNSIGNED, 32, true, false),
        Mxfp4 => (UNSIGNED, 12, false, false),
    };
    Coding {
        codes,
        zero,
        halved,
        has_offset,
        evens_first: false,
    }
}

pub fn affine_coding(bits: usize) -> Coding {
    let codes = match bits {
        ..=4 => NIBBLE,
        5..=7 => UNSIGNED,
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

/// Where a tile's blocks go.
pub struct Destination<'a, I: Isa> {
    /// Room for `UNIT_ROWS / LANES` runs of `TILE_BLOCKS`.
    pub tile: *mut TileBlock<I>,
    /// Used only if `LONE`: one token has no use for a tile, so each block's codes are multiplied by
    /// `x` while they are in registers, and added to `sums`.
    pub x: *const Quantized,
    pub sums: &'a mut Sums,
    pub ahead: &'a mut Prefetcher,
}

/// Unpacks `blocks` times 32 columns of `UNIT_ROWS` rows.
///
/// # Safety
/// The rows must hold those columns, and the destination be what it says.
pub unsafe fn blocks<I: Isa, const LONE: bool>(
    isa: I,
    format: BlockFormat,
    rows: Rows,
    blocks: usize,
    to: Destination<I>,
) {
    macro_rules! routines {
        ($($format:ident => $routine:ident,)*) => {
            match format {$(
                BlockFormat::$format => isa.vectorize(#[inline(always)] || {
                    let format = BlockFormat::$format;
                    let mut unpacker = Unpacker::<I, LONE>::new(isa, block_coding(format), rows, &to);
                    for row in (0..UNIT_ROWS).step_by(I::LANES) {
                        unpacker.begin(row, &to);
                        for index in 0..blocks * BLOCK / format.weights() {
                            unpacker.from = rows.at(row, index * format.bytes());
                            unpacker.$routine();
                            unpacker.advance(format.weights() / BLOCK);
                        }
                        isa.store(&mut to.sums.0[row..], unpacker.total);
                    }
                    *to.ahead = unpacker.prefetcher;
                }),
            )*}
        };
    }
    routines! {
        Q4_0 => q4_0, Q4_1 => q4_1, Q5_0 => q5_0, Q5_1 => q5_1, Q8_0 => q8_0,
        Q2K => q2_k, Q3K => q3_k, Q4K => q4_k, Q5K => q5_k, Q6K => q6_k,
        Iq4Nl => iq4_nl, Iq4Xs => iq4_xs, Mxfp4 => mxfp4,
    }
}

/// As `blocks`, for these columns of rows of codes, scales and biases.
///
/// # Safety
/// As for `blocks`; also, each row must be followed by 16 readable bytes.
pub unsafe fn affine<I: Isa, const LONE: bool>(
    isa: I,
    affine: Affine,
    [codes, scales, biases]: [Rows; 3],
    columns: std::ops::Range<usize>,
    to: Destination<I>,
) {
    let blocks = columns.start / BLOCK..columns.end / BLOCK;
    let group_blocks = affine.group / BLOCK;
    // The groups that one load brings from both planes.
    let at_once = 16 / affine.scales.bytes().max(affine.biases.bytes());
    super::with_constant!(BITS = affine.bits, at most 8, isa.vectorize(#[inline(always)] || {
        let mut unpacker = Unpacker::<I, LONE>::new(isa, affine_coding(BITS), codes, &to);
        for row in (0..UNIT_ROWS).step_by(I::LANES) {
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
            isa.store(&mut to.sums.0[row..], unpacker.total);
        }
        *to.ahead = unpacker.prefetcher;
    }));
}

/// Reads one block of a format from `LANES` rows and puts out its 1 or 8 tile blocks: first their
/// scales, then their codes in ascending order. Only `blocks` and `affine` make one, and their
/// callers vouch for the pointers.
struct Unpacker<I: Isa, const LONE: bool> {
    isa: I,
    coding: Coding,
    from: Rows,
    to: *mut TileBlock<I>,
    x: *const Quantized,
    total: I::Floats,
    prefetcher: Prefetcher,
}

#[expect(clippy::needless_range_loop, reason = "the indices name registers")]
impl<I: Isa, const LONE: bool> Unpacker<I, LONE> {
    #[inline(always)]
    fn new(isa: I, coding: Coding, from: Rows, to: &Destination<I>) -> Self {
        let work = (UNPACK_WORK + f32::from(LONE)) * I::LANES as f32 / UNIT_ROWS as f32;
        Self {
            isa,
            coding,
            from,
            to: to.tile,
            x: to.x,
            total: isa.floats(0.0),
            prefetcher: to.ahead.paced(work),
        }
    }

    #[inline(always)]
    fn begin(&mut self, row: usize, to: &Destination<I>) {
        self.to = to.tile.wrapping_add(if LONE {
            0
        } else {
            row / I::LANES * TILE_BLOCKS
        });
        self.x = to.x;
        self.total = self.isa.load(&to.sums.0[row..]);
    }

    #[inline(always)]
    fn advance(&mut self, blocks: usize) {
        if LONE {
            self.x = self.x.wrapping_add(blocks);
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
            if LONE {
                self.total = add_block(
                    self.isa,
                    self.coding,
                    codes,
                    &to.groups,
                    &*self.x.add(block),
                    self.total,
                );
            } else {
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

    /// `unit * (count - zero)`.
    #[inline(always)]
    fn times(&self, unit: I::Floats, count: I::Ints, zero: f32) -> I::Floats {
        let isa = self.isa;
        isa.multiply(unit, isa.subtract(isa.to_floats(count), isa.floats(zero)))
    }

    /// The low nibbles of 16 bytes, then their high nibbles.
    #[inline(always)]
    fn nibbles(&self, offset: usize) -> [I::Ints; 8] {
        let words = self.words(offset);
        let mut codes = [words[0]; 8];
        for index in 0..8 {
            codes[index] = self.field(words[index % 4], index / 4 * 4, 4, 0);
        }
        codes
    }

    #[inline(always)]
    fn looked_up(&self, table: [u8; 16], mut codes: [I::Ints; 8]) -> [I::Ints; 8] {
        for index in 0..8 {
            codes[index] = self.isa.look_up(table, codes[index]);
        }
        codes
    }

    #[inline(always)]
    fn iq4_codes(&self, offset: usize) -> [I::Ints; 8] {
        let mut table = [0; 16];
        for index in 0..16 {
            table[index] = IQ4_VALUES[index] as u8 ^ I::SIGNED_BIAS;
        }
        self.looked_up(table, self.nibbles(offset))
    }

    /// Nibbles, each topped by its bit of `fifth`.
    #[inline(always)]
    fn five_bit_codes(&self, offset: usize, fifth: I::Ints) -> [I::Ints; 8] {
        let mut high = [fifth; 8];
        for index in 0..8 {
            // The product puts bit `i` of four at bit 4 of byte `i`.
            let four = self.bits(fifth, 4 * index, 4);
            high[index] = self.isa.multiply_ints(four, self.isa.ints(0x0204_0810));
        }
        self.joined(self.nibbles(offset), self.fields(high, 4, 1, 4))
    }

    /// Takes the scale from the block's first half float, and the offset from its second.
    #[inline(always)]
    fn put_leading_halves(&self, has_offset: bool) {
        let [scale, offset] = self.isa.halves(self.words(0)[0]);
        self.put_scale(0, 0, scale);
        if has_offset {
            self.put_offset(0, 0, offset);
        }
    }

    #[inline(always)]
    fn q4_0(&mut self) {
        self.put_leading_halves(false);
        self.put_codes(0, self.nibbles(2));
    }

    #[inline(always)]
    fn q4_1(&mut self) {
        self.put_leading_halves(true);
        self.put_codes(0, self.nibbles(4));
    }

    #[inline(always)]
    fn q5_0(&mut self) {
        let (isa, [first, second, ..]) = (self.isa, self.words(0));
        let fifth = isa.or(isa.shift_right(first, 16), isa.shift_left(second, 16));
        self.put_leading_halves(false);
        self.put_codes(0, self.five_bit_codes(6, fifth));
    }

    #[inline(always)]
    fn q5_1(&mut self) {
        let fifth = self.words(0)[1];
        self.put_leading_halves(true);
        self.put_codes(0, self.five_bit_codes(8, fifth));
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

    #[inline(always)]
    fn q8_0(&mut self) {
        self.put_leading_halves(false);
        self.put_bytes(2, I::SIGNED_BIAS);
    }

    #[inline(always)]
    fn iq4_nl(&mut self) {
        self.put_leading_halves(false);
        self.put_codes(0, self.iq4_codes(2));
    }

    #[inline(always)]
    fn mxfp4(&mut self) {
        let isa = self.isa;
        let power = isa.floats_of_bits(isa.shift_left(self.bits(self.words(0)[0], 0, 8), 23));
        self.put_scale(0, 0, isa.multiply(power, isa.floats(0.5)));
        self.put_codes(0, self.looked_up(MXFP4_CODES, self.nibbles(1)));
    }

    #[inline(always)]
    fn iq4_xs(&mut self) {
        let (isa, [head, low, ..]) = (self.isa, self.words(0));
        let [unit, _] = isa.halves(head);
        unrolled!(block in [0, 1, 2, 3, 4, 5, 6, 7] {
            let high = isa.shift_left(self.bits(head, 16 + 2 * block, 2), 4);
            let count = isa.or(self.bits(low, 4 * block, 4), high);
            self.put_scale(block, 0, self.times(unit, count, 32.0));
            self.put_codes(block, self.iq4_codes(8 + 16 * block));
        });
    }

    #[inline(always)]
    fn q2_k(&mut self) {
        let [unit, minimum_unit] = self.isa.halves(self.words(68)[3]);
        let minimum_unit = self.isa.subtract(self.isa.floats(0.0), minimum_unit);
        let counts = self.words(0);
        for group in 0..16 {
            let (word, from) = (counts[group / 4], group % 4 * 8);
            self.put_scale(
                group / 2,
                group % 2,
                self.times(unit, self.bits(word, from, 4), 0.0),
            );
            self.put_offset(
                group / 2,
                group % 2,
                self.times(minimum_unit, self.bits(word, from + 4, 4), 0.0),
            );
        }
        for half in 0..2 {
            let words = self.wide_words(16 + 32 * half);
            unrolled!(quarter in [0, 1, 2, 3] {
                self.put_codes(4 * half + quarter, self.fields(words, 2 * quarter, 2, 0));
            });
        }
    }

    #[inline(always)]
    fn q3_k(&mut self) {
        let [_, unit] = self.isa.halves(self.words(94)[3]);
        let [_, first, second, high] = self.words(92);
        for word in 0..4 {
            let low = self.field([first, second][word % 2], word / 2 * 4, 4, 0);
            let counts = self.isa.or(low, self.field(high, 2 * word, 2, 4));
            for byte in 0..4 {
                let scale = self.times(unit, self.bits(counts, 8 * byte, 8), 32.0);
                self.put_scale(2 * word + byte / 2, byte % 2, scale);
            }
        }
        let third = self.wide_words(0);
        unrolled!(half in [0, 1] {
            let words = self.wide_words(32 + 32 * half);
            unrolled!(quarter in [0, 1, 2, 3] {
                let block = 4 * half + quarter;
                let low = self.fields(words, 2 * quarter, 2, 0);
                self.put_codes(block, self.joined(low, self.fields(third, block, 1, 2)));
            });
        });
    }

    /// The eight 6-bit scales and minimums that open a Q4_K or Q5_K block.
    #[inline(always)]
    fn put_six_bit_scales(&self) {
        let (isa, [units, scales, minimums, shared]) = (self.isa, self.words(0));
        let [unit, minimum_unit] = isa.halves(units);
        let minimum_unit = isa.subtract(isa.floats(0.0), minimum_unit);
        let late_scales = isa.or(self.field(shared, 0, 4, 0), self.field(scales, 6, 2, 4));
        let late_minimums = isa.or(self.field(shared, 4, 4, 0), self.field(minimums, 6, 2, 4));
        for (first, scales, minimums) in [(0, scales, minimums), (4, late_scales, late_minimums)] {
            for byte in 0..4 {
                self.put_scale(
                    first + byte,
                    0,
                    self.times(unit, self.bits(scales, 8 * byte, 6), 0.0),
                );
                self.put_offset(
                    first + byte,
                    0,
                    self.times(minimum_unit, self.bits(minimums, 8 * byte, 6), 0.0),
                );
            }
        }
    }

    #[inline(always)]
    fn q4_k(&mut self) {
        self.put_six_bit_scales();
        for pair in 0..4 {
            let words = self.wide_words(16 + 32 * pair);
            self.put_codes(2 * pair, self.fields(words, 0, 4, 0));
            self.put_codes(2 * pair + 1, self.fields(words, 4, 4, 0));
        }
    }

    #[inline(always)]
    fn q5_k(&mut self) {
        self.put_six_bit_scales();
        let fifth = self.wide_words(16);
        unrolled!(pair in [0, 1, 2, 3] {
            let words = self.wide_words(48 + 32 * pair);
            unrolled!(side in [0, 1] {
                let block = 2 * pair + side;
                let low = self.fields(words, 4 * side, 4, 0);
                self.put_codes(block, self.joined(low, self.fields(fifth, block, 1, 4)));
            });
        });
    }

    #[inline(always)]
    fn q6_k(&mut self) {
        let [_, unit] = self.isa.halves(self.words(194)[3]);
        let counts = self.words(192);
        for word in 0..4 {
            let raised = self.isa.xor(counts[word], self.isa.ints(0x8080_8080));
            for byte in 0..4 {
                let scale = self.times(unit, self.bits(raised, 8 * byte, 8), 128.0);
                self.put_scale(2 * word + byte / 2, byte % 2, scale);
            }
        }
        for half in 0..2 {
            let high = self.wide_words(128 + 32 * half);
            let words = [self.wide_words(64 * half), self.wide_words(64 * half + 32)];
            unrolled!(quarter in [0, 1, 2, 3] {
                let low = self.fields(words[quarter % 2], quarter / 2 * 4, 4, 0);
                let codes = self.joined(low, self.fields(high, 2 * quarter, 2, 4));
                self.put_codes(4 * half + quarter, codes);
            });
        }
    }

    /// 32 codes of a low-bit-first stream.
    #[inline(always)]
    fn stream(&mut self, bits: u32, scale: I::Floats, bias: I::Floats) {
        let isa = self.isa;
        // Only an F32 scale has the two last bits, which `MAGIC` has no room for.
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
