//! Vector routines for GGUF's block formats. A format without one goes through `general`.

use super::{Destination, Rows, Unpacker, general};
use crate::backend::cpu::isa::{Isa, NIBBLE, SIGNED, UNSIGNED};
use crate::backend::cpu::kernels::integer::{BLOCK, Coding};
use crate::backend::cpu::kernels::unrolled;
use crate::weights::{BlockFormat, FP4_VALUES, IQ4_VALUES, NVFP4_UNIT};

/// Added to `FP4_VALUES` so that none is negative.
const FP4_ZERO: u8 = 12;

macro_rules! formats {
    ($($format:ident => $routine:ident, $codes:ident, $zero:expr;)*) => {
        pub fn coding(format: BlockFormat) -> Coding {
            let (codes, zero) = match format {
                $(BlockFormat::$format => ($codes, $zero),)*
                #[allow(unreachable_patterns, reason = "a new format needs no routine here")]
                _ => return general::coding(format),
            };
            let (halved, has_offset) = (format.group() < BLOCK, format.has_minimum());
            Coding { codes, zero, halved, has_offset, evens_first: false }
        }

        /// Unpacks `blocks` times 32 columns of the destination's rows.
        ///
        /// # Safety
        /// The rows must hold those columns, and the destination be what it says.
        pub unsafe fn unpack<I: Isa, const TOKENS: usize>(
            isa: I,
            format: BlockFormat,
            rows: Rows,
            blocks: usize,
            mut to: Destination<I>,
        ) {
            match format {$(
                BlockFormat::$format => isa.vectorize(#[inline(always)] || {
                    let format = BlockFormat::$format;
                    let mut unpacker = Unpacker::<I, TOKENS>::new(isa, coding(format), rows, &to);
                    for row in (0..to.rows).step_by(I::LANES) {
                        unpacker.begin(row, &to);
                        for index in 0..blocks * BLOCK / format.weights() {
                            unpacker.from = rows.at(row, index * format.bytes());
                            unpacker.$routine();
                            unpacker.advance(format.weights() / BLOCK);
                        }
                        unpacker.end(row, &mut to);
                    }
                    *to.ahead = unpacker.prefetcher;
                }),)*
                #[allow(unreachable_patterns, reason = "as above")]
                // SAFETY: passed on from the caller.
                _ => unsafe { general::unpack::<I, TOKENS>(isa, format, rows, blocks, to) },
            }
        }
    };
}

// The routine, the kind of codes that it puts out, and their zero.
formats! {
    Q4_0 => q4_0, NIBBLE, 8;
    Q4_1 => q4_1, NIBBLE, 0;
    Q5_0 => q5_0, UNSIGNED, 16;
    Q5_1 => q5_1, UNSIGNED, 0;
    Q8_0 => q8_0, SIGNED, 0;
    Q2K => q2_k, NIBBLE, 0;
    Q3K => q3_k, NIBBLE, 4;
    Q4K => q4_k, NIBBLE, 0;
    Q5K => q5_k, UNSIGNED, 0;
    Q6K => q6_k, UNSIGNED, 32;
    Iq4Nl => iq4_nl, SIGNED, 0;
    Iq4Xs => iq4_xs, SIGNED, 0;
    Mxfp4 => mxfp4, UNSIGNED, FP4_ZERO;
    Nvfp4 => nvfp4, UNSIGNED, FP4_ZERO;
    Tq1_0 => tq1_0, NIBBLE, 1;
    Tq2_0 => tq2_0, NIBBLE, 1;
}

const fn raised(values: [i8; 16], by: u8) -> [u8; 16] {
    let (mut codes, mut index) = ([0; 16], 0);
    while index < codes.len() {
        codes[index] = by.wrapping_add_signed(values[index]);
        index += 1;
    }
    codes
}

#[expect(clippy::needless_range_loop, reason = "the indices name registers")]
impl<I: Isa, const TOKENS: usize> Unpacker<I, TOKENS> {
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
        let table = const { raised(IQ4_VALUES, I::SIGNED_BIAS) };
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
    fn put_leading_halves(&self) {
        let [scale, offset] = self.isa.halves(self.words(0)[0]);
        self.put_scale(0, 0, scale);
        if self.coding.has_offset {
            self.put_offset(0, 0, offset);
        }
    }

    #[inline(always)]
    fn q4_0(&mut self) {
        self.put_leading_halves();
        self.put_codes(0, self.nibbles(2));
    }

    #[inline(always)]
    fn q4_1(&mut self) {
        self.put_leading_halves();
        self.put_codes(0, self.nibbles(4));
    }

    #[inline(always)]
    fn q5_0(&mut self) {
        let (isa, [first, second, ..]) = (self.isa, self.words(0));
        let fifth = isa.or(isa.shift_right(first, 16), isa.shift_left(second, 16));
        self.put_leading_halves();
        self.put_codes(0, self.five_bit_codes(6, fifth));
    }

    #[inline(always)]
    fn q5_1(&mut self) {
        let fifth = self.words(0)[1];
        self.put_leading_halves();
        self.put_codes(0, self.five_bit_codes(8, fifth));
    }

    #[inline(always)]
    fn q8_0(&mut self) {
        self.put_leading_halves();
        self.put_bytes(2, I::SIGNED_BIAS);
    }

    #[inline(always)]
    fn iq4_nl(&mut self) {
        self.put_leading_halves();
        self.put_codes(0, self.iq4_codes(2));
    }

    #[inline(always)]
    fn mxfp4(&mut self) {
        let isa = self.isa;
        let power = isa.floats_of_bits(isa.shift_left(self.bits(self.words(0)[0], 0, 8), 23));
        self.put_scale(0, 0, isa.multiply(power, isa.floats(0.5)));
        let table = const { raised(FP4_VALUES, FP4_ZERO) };
        self.put_codes(0, self.looked_up(table, self.nibbles(1)));
    }

    #[inline(always)]
    fn nvfp4(&mut self) {
        let (isa, [scales, ..]) = (self.isa, self.words(0));
        for group in 0..4 {
            let [scale, _] = isa.halves(isa.shift_left(self.bits(scales, 8 * group, 7), 7));
            let scale = isa.multiply(scale, isa.floats(NVFP4_UNIT));
            // The pattern of NaN, which is the highest, is read as 0.
            let below = isa.subtract(isa.floats(1.875 * NVFP4_UNIT), scale);
            let scale = isa.multiply(scale, isa.min(isa.floats(1.0), below));
            self.put_scale(group / 2, group % 2, scale);
        }
        let (words, table) = (self.wide_words(4), const { raised(FP4_VALUES, FP4_ZERO) });
        unrolled!(block in [0, 1] {
            let mut codes = words;
            for index in 0..8 {
                let word = words[4 * block + index / 4 * 2 + index % 2];
                codes[index] = self.field(word, index / 2 % 2 * 4, 4, 0);
            }
            self.put_codes(block, self.looked_up(table, codes));
        });
    }

    /// Gives all eight tile blocks the half float that ends at byte `end`.
    #[inline(always)]
    fn put_last_half(&self, end: usize) {
        let [_, scale] = self.isa.halves(self.words(end - 16)[3]);
        for block in 0..8 {
            self.put_scale(block, 0, scale);
        }
    }

    /// A digit of each byte, read as a fraction in base 3.
    #[inline(always)]
    fn ternary_digits(&self, word: I::Ints, place: usize) -> I::Ints {
        let (isa, mut digits) = (self.isa, self.isa.ints(0));
        // Every other byte at a time, so that the products have room.
        let low_bytes = isa.ints(0x00ff_00ff);
        for from in [0, 8] {
            let bytes = isa.and(isa.shift_right(word, from), low_bytes);
            let rest = isa.multiply_ints(bytes, isa.ints(3u32.pow(place as u32)));
            let tripled = isa.multiply_ints(isa.and(rest, low_bytes), isa.ints(3));
            let carried = isa.and(tripled, isa.ints(0x0300_0300));
            digits = isa.or(digits, isa.shift_right(carried, 8 - from));
        }
        digits
    }

    #[inline(always)]
    fn tq1_0(&mut self) {
        self.put_last_half(54);
        let (first, second, last) = (self.wide_words(0), self.words(32), self.words(36)[3]);
        unrolled!(block in [0, 1, 2, 3, 4, 5, 6, 7] {
            let mut codes = first;
            for index in 0..8 {
                codes[index] = match 8 * block + index {
                    ..40 => self.ternary_digits(first[index], block),
                    word @ 40..60 => self.ternary_digits(second[word % 4], word / 4 - 10),
                    word => self.ternary_digits(last, word - 60),
                };
            }
            self.put_codes(block, codes);
        });
    }

    #[inline(always)]
    fn tq2_0(&mut self) {
        self.put_last_half(66);
        self.put_two_bit_codes(0);
    }

    #[inline(always)]
    fn put_two_bit_codes(&mut self, offset: usize) {
        for half in 0..2 {
            let words = self.wide_words(offset + 32 * half);
            unrolled!(quarter in [0, 1, 2, 3] {
                self.put_codes(4 * half + quarter, self.fields(words, 2 * quarter, 2, 0));
            });
        }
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
        self.put_two_bit_codes(16);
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
}
