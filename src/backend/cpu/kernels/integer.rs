//! The quantized matmul: int8 activations against a tile of unpacked weight codes.
//!
//! A lane is a weight row, so each output is summed in one order whatever the number of tokens: an
//! exact integer sum per block, then f32 additions in ascending block order.

use std::ops::Range;

use super::{Prefetcher, Sums, UNIT_ROWS, even_runs, unit_and_lane, unrolled};
use crate::backend::cpu::isa::{Isa, NIBBLE, SIGNED, UNSIGNED, prefetch};

/// Columns that share an activation scale.
pub const BLOCK: usize = 32;
/// Blocks in a tile, which stays in the first-level cache while every token passes over it.
pub const TILE_BLOCKS: usize = 8;

/// Integer sums start from the bits of this float, so that they read as `MAGIC + sum` with no
/// conversion, and one fused multiply-add both removes it and applies the weight's scale. That is
/// exact for scales of at most 22 significant bits.
pub const MAGIC: f32 = 12_582_912.0;

/// What the multiplication must know of a weight format, where
/// `w = scale * (code - zero) + offset`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Coding {
    pub codes: u8,
    pub zero: u8,
    /// Each 16 columns have their own scale and offset, instead of each 32.
    pub halved: bool,
    pub has_offset: bool,
    /// Of each eight columns the even ones come first, as two masks take them from a word of nibbles.
    pub evens_first: bool,
}

/// One block of one token.
#[repr(C)]
pub struct Quantized<I: Isa> {
    codes: [u32; BLOCK / 4],
    /// The bits of `MAGIC - zero * Σ codes`, per group.
    starts: [u32; 2],
    scale: f32,
    /// `scale * Σ codes`, per group.
    totals: [f32; 2],
    /// AVX2 only: each code's sign mask for `SIGNED` weights, or each group's initial 16-bit sums
    /// for `UNSIGNED` ones.
    extra: I::Extra,
}

/// AVX2's `vpmaddubsw` saturates on 8-bit weights raised to be unsigned. So there the activations
/// are the unsigned side, and a negative one inverts its weight's bits, which `starts` makes up for.
const fn splits_signs<I: Isa>(codes: u8) -> bool {
    I::HAS_DOT_PER_CODING && codes == SIGNED
}

impl<I: Isa> Quantized<I> {
    /// The `sums` that a group's first `dot` adds to.
    #[inline(always)]
    fn begin<const CODES: u8>(&self, isa: I, group: usize) -> I::Ints {
        isa.ints(match CODES {
            NIBBLE if I::HAS_DOT_PER_CODING => 0,
            UNSIGNED if I::HAS_DOT_PER_CODING => self.extra.as_ref()[group],
            _ => self.starts[group],
        })
    }

    /// Adds the products of four columns to the `sums` of each vector of `weights`.
    #[inline(always)]
    fn dot<const CODES: u8, const SIDES: usize>(
        &self,
        isa: I,
        word: usize,
        mut weights: [I::Ints; SIDES],
        sums: &mut [I::Ints; SIDES],
    ) {
        let four = isa.ints(self.codes[word]);
        if splits_signs::<I>(CODES) {
            let signs = isa.ints(self.extra.as_ref()[word]);
            for weights in &mut weights {
                *weights = isa.xor(*weights, signs);
            }
        }
        for side in 0..SIDES {
            sums[side] = isa.dot::<CODES>(sums[side], weights[side], four);
        }
    }

    /// Starts a lane's two 16-bit sums so that they end as if each weight were taken from the middle
    /// of its range, and so fit however they wrapped on the way. `starts` makes up for it.
    #[inline(always)]
    fn centre<const GROUPS: usize>(&mut self) {
        let middle = 16 * GROUPS as i16;
        for (group, words) in self.codes.chunks_exact(BLOCK / 4 / GROUPS).enumerate() {
            let mut lowered = [0i16; 2];
            for &word in words {
                let [a, b, c, d] = word.to_le_bytes().map(|code| i16::from(code as i8));
                lowered = [lowered[0] - middle * (a + b), lowered[1] - middle * (c + d)];
            }
            self.extra.as_mut()[group] = bytemuck::cast(lowered);
            let raise = -i32::from(lowered[0]) - i32::from(lowered[1]);
            self.starts[group] = self.starts[group].wrapping_add_signed(raise);
        }
    }

    /// Replaces the codes by their magnitudes and puts their sign masks in `extra`. Returns the sum
    /// of the negative codes' magnitudes.
    #[inline(always)]
    fn split_signs(&mut self) -> u32 {
        let codes = bytemuck::cast_slice_mut::<_, i8>(&mut self.codes);
        let mut below = 0;
        for (code, sign) in codes
            .iter_mut()
            .zip(bytemuck::cast_slice_mut(self.extra.as_mut()))
        {
            (*sign, *code) = (*code >> 7, code.wrapping_abs());
            below += u32::from((*code & *sign) as u8);
        }
        below
    }
}

/// One block of `LANES` weight rows.
#[repr(C)]
pub struct TileBlock<I: Isa> {
    /// Four columns a vector.
    pub codes: [I::Ints; BLOCK / 4],
    pub groups: [TileGroup<I>; 2],
}

#[repr(C)]
pub struct TileGroup<I: Isa> {
    pub scale: I::Floats,
    pub offset: I::Floats,
}

impl<I: Isa> TileGroup<I> {
    /// Adds the group's share to `total`, from the integer `sums` of its products with `x`.
    #[inline(always)]
    fn add<const CODES: u8>(
        &self,
        isa: I,
        has_offset: bool,
        sums: I::Ints,
        x: &Quantized<I>,
        group: usize,
        total: I::Floats,
    ) -> I::Floats {
        let raised = isa.floats_of_bits(isa.end_dot::<CODES>(sums, isa.ints(x.starts[group])));
        let scaled = isa.fused(
            raised,
            self.scale,
            isa.multiply(self.scale, isa.floats(-MAGIC)),
        );
        let total = isa.fused(scaled, isa.floats(x.scale), total);
        if has_offset {
            isa.fused(self.offset, isa.floats(x.totals[group]), total)
        } else {
            total
        }
    }
}

/// Adds one block, whose codes are still in registers, times one token to `total`.
#[inline(always)]
pub fn add_block<I: Isa>(
    isa: I,
    coding: Coding,
    codes: [I::Ints; 8],
    groups: &[TileGroup<I>; 2],
    x: &Quantized<I>,
    total: I::Floats,
) -> I::Floats {
    #[inline(always)]
    fn add<I: Isa, const CODES: u8>(
        isa: I,
        coding: Coding,
        codes: [I::Ints; 8],
        groups: &[TileGroup<I>; 2],
        x: &Quantized<I>,
        mut total: I::Floats,
    ) -> I::Floats {
        let count = 1 + usize::from(coding.halved);
        for (group, weights) in groups[..count].iter().enumerate() {
            let mut sums = [x.begin::<CODES>(isa, group)];
            for step in 0..8 / count {
                let word = 4 * group + step;
                x.dot::<CODES, 1>(isa, word, [codes[word]], &mut sums);
            }
            total = weights.add::<CODES>(isa, coding.has_offset, sums[0], x, group, total);
        }
        isa.floats_of_bits(isa.pin(isa.float_bits(total)))
    }
    match coding.codes {
        NIBBLE if I::HAS_DOT_PER_CODING => add::<I, NIBBLE>(isa, coding, codes, groups, x, total),
        SIGNED if I::HAS_DOT_PER_CODING => add::<I, SIGNED>(isa, coding, codes, groups, x, total),
        _ => add::<I, UNSIGNED>(isa, coding, codes, groups, x, total),
    }
}

/// Quantizes block `i` of `values` to `to + i * stride`.
///
/// # Safety
/// Those places must be writable.
#[inline(always)]
pub unsafe fn quantize<I: Isa>(
    isa: I,
    coding: Coding,
    values: &[[f32; BLOCK]],
    to: *mut Quantized<I>,
    stride: usize,
) {
    let zero = i32::from(if coding.codes == SIGNED {
        I::SIGNED_BIAS
    } else {
        coding.zero
    });
    let magic = isa.floats(MAGIC);
    for (index, block) in values.iter().enumerate() {
        let mut largest = isa.floats(0.0);
        for values in block.chunks_exact(I::LANES) {
            let magnitude = isa.and(isa.float_bits(isa.load(values)), isa.ints(u32::MAX >> 1));
            largest = isa.max(largest, isa.floats_of_bits(magnitude));
        }
        let largest = isa.max_lanes(largest).max(1e-30);
        let inverse = isa.floats(127.0 / largest);
        // SAFETY: the caller vouches for the place.
        let quantized = unsafe { &mut *to.add(index * stride) };
        let mut halves = [isa.floats(0.0); 2];
        for (vector, values) in block.chunks_exact(I::LANES).enumerate() {
            let column = vector * I::LANES;
            let rounded = isa.fused(isa.load(values), inverse, magic);
            let codes = quantized.codes.as_mut_ptr().cast::<i8>();
            // SAFETY: `column + LANES <= BLOCK`.
            unsafe { isa.store_low_bytes(codes.add(column), isa.float_bits(rounded)) };
            halves[column / 16] = isa.add(halves[column / 16], isa.subtract(rounded, magic));
        }
        if coding.evens_first {
            for eight in bytemuck::cast_slice_mut::<_, [u8; 8]>(&mut quantized.codes) {
                let [a, b, c, d, e, f, g, h] = *eight;
                *eight = [a, c, e, g, b, d, f, h];
            }
        }
        let sums = if coding.halved {
            [isa.sum_lanes(halves[0]), isa.sum_lanes(halves[1])]
        } else {
            [isa.sum_lanes(isa.add(halves[0], halves[1])), 0.0]
        };
        // The product with zero keeps a NaN, which the codes cannot hold.
        quantized.scale = largest * (1.0 / 127.0) + (sums[0] + sums[1]) * 0.0;
        for (group, sum) in sums.into_iter().enumerate() {
            quantized.starts[group] = (MAGIC - zero as f32 * sum).to_bits();
            quantized.totals[group] = quantized.scale * sum;
        }
        if splits_signs::<I>(coding.codes) {
            quantized.starts[0] = quantized.starts[0].wrapping_add(quantized.split_signs());
        } else if I::HAS_DOT_PER_CODING && coding.codes == UNSIGNED {
            match coding.halved {
                true => quantized.centre::<2>(),
                false => quantized.centre::<1>(),
            }
        }
    }
}

/// Adds the tile's product with each token to `sums`, which is `[units, tokens]`.
///
/// # Safety
/// The operands must be what they say, and the tile unpacked for `coding`.
pub unsafe fn multiply<I: Isa>(
    isa: I,
    coding: Coding,
    operands: Operands<I>,
    sums: &mut [Sums],
    ahead: &mut Prefetcher,
) {
    let is_wide = operands.units > 1;
    let kernel = match coding.codes {
        NIBBLE if I::HAS_DOT_PER_CODING => kernel::<I, NIBBLE>(coding, is_wide),
        SIGNED if I::HAS_DOT_PER_CODING => kernel::<I, SIGNED>(coding, is_wide),
        _ => kernel::<I, UNSIGNED>(coding, is_wide),
    };
    // SAFETY: passed on from the caller.
    unsafe { kernel(isa, operands, sums, ahead) }
}

#[derive(Clone, Copy)]
pub struct Operands<I: Isa> {
    /// A run of `TILE_BLOCKS` for each `LANES` rows of `units` units.
    pub tile: *const TileBlock<I>,
    pub units: usize,
    /// A run of `TILE_BLOCKS` for each token.
    pub x: *const Quantized<I>,
    /// How many blocks of each run count.
    pub blocks: usize,
}

type Kernel<I> = unsafe fn(I, Operands<I>, &mut [Sums], &mut Prefetcher);

/// The constant conditions keep kernels that are never chosen from being compiled.
fn kernel<I: Isa, const CODES: u8>(coding: Coding, is_wide: bool) -> Kernel<I> {
    fn of_width<I: Isa, const CODES: u8, const SIDES: usize>(coding: Coding) -> Kernel<I> {
        match (coding.halved, coding.has_offset) {
            (false, false) => all_tokens::<I, CODES, 1, false, SIDES>,
            (false, true) => all_tokens::<I, CODES, 1, true, SIDES>,
            (true, false) => all_tokens::<I, CODES, 2, false, SIDES>,
            (true, true) => all_tokens::<I, CODES, 2, true, SIDES>,
        }
    }
    if const { CODES != UNSIGNED && !I::HAS_DOT_PER_CODING } {
        unreachable!("this instruction set has one kernel for all codes")
    } else if const { I::IS_WIDE } && is_wide {
        of_width::<I, CODES, 4>(coding)
    } else {
        of_width::<I, CODES, 2>(coding)
    }
}

unsafe fn all_tokens<
    I: Isa,
    const CODES: u8,
    const GROUPS: usize,
    const OFFSET: bool,
    const SIDES: usize,
>(
    isa: I,
    operands: Operands<I>,
    sums: &mut [Sums],
    ahead: &mut Prefetcher,
) {
    for (size, tokens) in even_runs(sums.len() / operands.units, I::INTEGER_SUMS / SIDES) {
        super::with_constant!(TOKENS = size, at most I::INTEGER_SUMS / SIDES, isa.vectorize(
            // SAFETY: passed on from the caller.
            #[inline(always)]
            || unsafe {
                some_tokens::<I, CODES, GROUPS, OFFSET, SIDES, TOKENS>(isa, operands, tokens, sums, ahead)
            }
        ));
    }
}

/// Takes `SIDES` vectors of rows by `TOKENS` tokens at a time.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "the indices name registers")]
unsafe fn some_tokens<
    I: Isa,
    const CODES: u8,
    const GROUPS: usize,
    const OFFSET: bool,
    const SIDES: usize,
    const TOKENS: usize,
>(
    isa: I,
    Operands {
        tile,
        units,
        x,
        blocks,
    }: Operands<I>,
    tokens: Range<usize>,
    sums: &mut [Sums],
    ahead: &mut Prefetcher,
) {
    let mut prefetcher = ahead.paced((TOKENS * SIDES * I::LANES) as f32 / UNIT_ROWS as f32);
    let (per_unit, sums) = (sums.len() / units, sums.as_mut_ptr());
    for first in tokens.step_by(TOKENS) {
        for row in (0..units * UNIT_ROWS).step_by(SIDES * I::LANES) {
            let place = |token: usize, side: usize| {
                let (unit, lane) = unit_and_lane::<I>(row, side);
                let sums = sums.wrapping_add(unit * per_unit + first + token);
                sums.cast::<f32>().wrapping_add(lane).cast::<I::Floats>()
            };
            let mut floats = [[isa.floats(0.0); SIDES]; TOKENS];
            for token in 0..TOKENS {
                for side in 0..SIDES {
                    // SAFETY: the tokens and the rows are those of `sums`.
                    floats[token][side] = unsafe { place(token, side).read() };
                }
            }
            let x = x.wrapping_add(first * TILE_BLOCKS);
            let tile = tile.wrapping_add(row / I::LANES * TILE_BLOCKS);
            for block in 0..blocks {
                prefetcher.tick();
                // The next tokens' activations, in address order.
                let next = x.wrapping_add(TOKENS * (TILE_BLOCKS + block));
                for line in 0..(TOKENS * size_of::<Quantized<I>>()).div_ceil(64) {
                    prefetch::<1>(next.cast::<u8>().wrapping_add(64 * line));
                }
                // SAFETY: the caller vouches for both operands.
                let x = |token: usize| unsafe { &*x.add(token * TILE_BLOCKS + block) };
                // SAFETY: as above.
                let weights = |side: usize| unsafe { &*tile.add(side * TILE_BLOCKS + block) };
                for group in 0..GROUPS {
                    let mut ints = [[isa.ints(0); SIDES]; TOKENS];
                    for token in 0..TOKENS {
                        ints[token] = [x(token).begin::<CODES>(isa, group); SIDES];
                    }
                    unrolled!(step in [0, 1, 2, 3, 4, 5, 6, 7] {
                        if step < BLOCK / 4 / GROUPS {
                            let word = group * BLOCK / 4 / GROUPS + step;
                            let mut codes = [isa.ints(0); SIDES];
                            for side in 0..SIDES {
                                codes[side] = weights(side).codes[word];
                            }
                            for token in 0..TOKENS {
                                x(token).dot::<CODES, SIDES>(isa, word, codes, &mut ints[token]);
                            }
                        }
                    });
                    for side in 0..SIDES {
                        let weights = &weights(side).groups[group];
                        for token in 0..TOKENS {
                            let (sums, total) = (ints[token][side], &mut floats[token][side]);
                            *total =
                                weights.add::<CODES>(isa, OFFSET, sums, x(token), group, *total);
                        }
                    }
                }
            }
            for token in 0..TOKENS {
                for side in 0..SIDES {
                    // SAFETY: as for the read.
                    unsafe { place(token, side).write(floats[token][side]) };
                }
            }
        }
    }
    *ahead = prefetcher;
}
