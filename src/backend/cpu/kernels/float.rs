//! The float matmul, for float weights and for attention. A lane is an output, summed in
//! ascending order, so the result does not depend on how many tokens share the pass.

use std::ops::Range;

use super::unpack::Rows;
use super::{Prefetcher, Sums, UNIT_ROWS, UNPACK_WORK, even_runs, unit_and_lane};
use crate::backend::cpu::isa::{Isa, prefetch};
use crate::weights::FloatType;

/// Columns in a tile of widened weights.
pub const TILE_COLUMNS: usize = 128;
/// Columns between two prefetches.
const STRIDE: usize = 8;

/// What a tile is made of.
pub trait Element: Copy {
    /// # Safety
    /// `LANES` values must be readable.
    unsafe fn load<I: Isa>(isa: I, from: *const Self) -> I::Floats;
}

impl Element for f32 {
    #[inline(always)]
    unsafe fn load<I: Isa>(_: I, from: *const f32) -> I::Floats {
        // SAFETY: passed on from the caller.
        unsafe { from.cast::<I::Floats>().read_unaligned() }
    }
}

impl Element for half::f16 {
    #[inline(always)]
    unsafe fn load<I: Isa>(isa: I, from: *const Self) -> I::Floats {
        // SAFETY: passed on from the caller.
        unsafe { isa.load_halves(from.cast()) }
    }
}

/// The values in `words`, in order. If they are `F32` they fill only half of the result.
#[inline(always)]
fn widen_each<I: Isa, const WORDS: usize, const VALUES: usize>(
    isa: I,
    float: FloatType,
    words: [I::Ints; WORDS],
) -> [I::Floats; VALUES] {
    let mut values = [isa.floats(0.0); VALUES];
    for (index, word) in words.into_iter().enumerate() {
        let first = index * 4 / float.bytes();
        [values[first], values[first + 1]] = match float {
            FloatType::F32 => [isa.floats_of_bits(word), isa.floats(0.0)],
            FloatType::F16 => isa.halves(word),
            FloatType::Bf16 => [
                isa.floats_of_bits(isa.shift_left(word, 16)),
                isa.floats_of_bits(isa.and(word, isa.ints(0xffff_0000))),
            ],
        };
    }
    values
}

/// The values in 16 bytes of each row; only the first four if they are `F32`.
///
/// # Safety
/// The bytes must be readable.
#[inline(always)]
pub unsafe fn widen_words<I: Isa>(isa: I, float: FloatType, rows: Rows) -> [I::Floats; 8] {
    // SAFETY: passed on from the caller.
    widen_each(isa, float, unsafe {
        isa.transposed(rows.first, rows.stride)
    })
}

/// As `widen_words`, for 32 bytes.
#[inline(always)]
unsafe fn widen_wide<I: Isa>(isa: I, float: FloatType, rows: Rows) -> [I::Floats; 16] {
    // SAFETY: passed on from the caller.
    unsafe {
        match float {
            FloatType::F16 => isa.transposed_halves(rows.first, rows.stride),
            _ => widen_each(isa, float, isa.transposed_wide(rows.first, rows.stride)),
        }
    }
}

/// Where widened weights go.
pub enum Widened<'a, const TOKENS: usize> {
    Tile(&'a mut [[f32; UNIT_ROWS]; TILE_COLUMNS]),
    /// A few tokens have no use for a tile: their `x` multiplies the weights while those are in
    /// registers.
    Few {
        x: &'a [[f32; TILE_COLUMNS]; TOKENS],
        sums: &'a mut [Sums; TOKENS],
    },
}

/// Widens `columns` columns of `UNIT_ROWS` rows. `Few` needs a multiple of 16.
///
/// # Safety
/// The rows must be readable up to the next multiple of 32 bytes.
#[inline(always)]
pub unsafe fn widen<I: Isa, const TOKENS: usize>(
    isa: I,
    float: FloatType,
    rows: Rows,
    columns: usize,
    mut to: Widened<TOKENS>,
    ahead: &mut Prefetcher,
) {
    let (at_once, work) = (32 / float.bytes(), UNPACK_WORK + TOKENS as f32);
    let mut prefetcher = ahead.paced(work * (at_once * I::LANES) as f32 / (32 * UNIT_ROWS) as f32);
    for row in (0..UNIT_ROWS).step_by(I::LANES) {
        let mut totals = [isa.floats(0.0); TOKENS];
        if let Widened::Few { sums, .. } = &to {
            for token in 0..TOKENS {
                totals[token] = isa.load(&sums[token].0[row..]);
            }
        }
        for first in (0..columns.min(TILE_COLUMNS).div_ceil(at_once)).map(|piece| piece * at_once) {
            prefetcher.tick();
            // SAFETY: passed on from the caller.
            let values = unsafe { widen_wide(isa, float, rows.at(row, first * float.bytes())) };
            for column in 0..at_once {
                match &mut to {
                    Widened::Tile(tile) => {
                        isa.store(&mut tile[first + column][row..], values[column])
                    }
                    Widened::Few { x, .. } => {
                        for token in 0..TOKENS {
                            let x = isa.floats(x[token][first + column]);
                            totals[token] = isa.fused(values[column], x, totals[token]);
                        }
                    }
                }
            }
        }
        if let Widened::Few { sums, .. } = &mut to {
            for token in 0..TOKENS {
                isa.store(&mut sums[token].0[row..], totals[token]);
            }
        }
    }
    *ahead = prefetcher;
}

/// `sums[token][..UNIT_ROWS] += Σₖ x[token][k] * tile[k]`, where both `x` and `sums` have rows at
/// the strides that `multiply` is compiled for.
pub struct Operands<'a, E> {
    pub tile: &'a [[E; UNIT_ROWS]],
    pub x: &'a [f32],
    pub sums: &'a mut [f32],
    pub tokens: usize,
    /// Starts the sums from zero instead.
    pub fresh: bool,
}

/// With two `UNITS`, the tile and the sums each hold one unit after the other.
pub fn multiply<
    I: Isa,
    E: Element,
    const X_STRIDE: usize,
    const SUMS_STRIDE: usize,
    const UNITS: usize,
>(
    isa: I,
    mut operands: Operands<E>,
    ahead: &mut Prefetcher,
) {
    let Some(last) = operands.tokens.checked_sub(1) else {
        return;
    };
    assert!(last * X_STRIDE + operands.tile.len() / UNITS <= operands.x.len());
    assert!((UNITS * operands.tokens - 1) * SUMS_STRIDE + UNIT_ROWS <= operands.sums.len());
    macro_rules! with_sides {
        ($sides:literal) => {
            for (size, tokens) in even_runs(operands.tokens, I::FLOAT_SUMS / $sides) {
                let operands = &mut operands;
                super::with_constant!(TOKENS = size, at most I::FLOAT_SUMS / $sides, isa.vectorize(
                    // SAFETY: `x` and `sums` were just checked to hold every token's rows.
                    #[inline(always)]
                    || unsafe {
                        some_tokens::<I, E, X_STRIDE, SUMS_STRIDE, $sides, TOKENS>(isa, UNITS, operands, tokens, ahead)
                    }
                ));
            }
        };
    }
    if const { UNITS > 1 && I::IS_WIDE } {
        with_sides!(4)
    } else {
        with_sides!(2)
    }
}

/// Takes `SIDES` vectors of rows by `TOKENS` tokens at a time.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "the indices name registers")]
unsafe fn some_tokens<
    I: Isa,
    E: Element,
    const X_STRIDE: usize,
    const SUMS_STRIDE: usize,
    const SIDES: usize,
    const TOKENS: usize,
>(
    isa: I,
    units: usize,
    operands: &mut Operands<E>,
    tokens: Range<usize>,
    ahead: &mut Prefetcher,
) {
    let mut prefetcher =
        ahead.paced((TOKENS * STRIDE * SIDES * I::LANES) as f32 / (32 * UNIT_ROWS) as f32);
    let (tile, x, sums) = (
        operands.tile.as_ptr(),
        operands.x.as_ptr(),
        operands.sums.as_mut_ptr(),
    );
    let (columns, per_unit, fresh) = (operands.tile.len() / units, operands.tokens, operands.fresh);
    for first in tokens.step_by(TOKENS) {
        for row in (0..units * UNIT_ROWS).step_by(SIDES * I::LANES) {
            let place = |token: usize, side: usize| {
                let (unit, lane) = unit_and_lane::<I>(row, side);
                sums.wrapping_add((unit * per_unit + first + token) * SUMS_STRIDE + lane)
            };
            let mut floats = [[isa.floats(0.0); SIDES]; TOKENS];
            // SAFETY: the caller vouches for these rows of `x` and `sums`; lanes stay in a unit.
            unsafe {
                for token in 0..if fresh { 0 } else { TOKENS } {
                    for side in 0..SIDES {
                        floats[token][side] = f32::load(isa, place(token, side));
                    }
                }
                let x = x.add(first * X_STRIDE);
                for start in (0..columns).step_by(STRIDE) {
                    prefetcher.tick();
                    if X_STRIDE == TILE_COLUMNS {
                        // The next tokens' activations, in address order.
                        let next = x.wrapping_add(TOKENS * (X_STRIDE + start));
                        for line in (0..TOKENS * STRIDE).step_by(16) {
                            prefetch::<1>(next.wrapping_add(line).cast());
                        }
                    }
                    for column in start..columns.min(start + STRIDE) {
                        let mut weights = [isa.floats(0.0); SIDES];
                        for side in 0..SIDES {
                            let (unit, lane) = unit_and_lane::<I>(row, side);
                            weights[side] = E::load(
                                isa,
                                tile.add(unit * columns + column).cast::<E>().add(lane),
                            );
                        }
                        for token in 0..TOKENS {
                            let value = isa.floats(*x.add(token * X_STRIDE + column));
                            for side in 0..SIDES {
                                floats[token][side] =
                                    isa.fused(weights[side], value, floats[token][side]);
                            }
                        }
                    }
                }
                for token in 0..TOKENS {
                    for side in 0..SIDES {
                        place(token, side)
                            .cast::<I::Floats>()
                            .write_unaligned(floats[token][side]);
                    }
                }
            }
        }
    }
    *ahead = prefetcher;
}
