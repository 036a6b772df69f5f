//! The float matmul, for float weights and for attention. A lane is an output, summed in
//! ascending order, so the result does not depend on how many tokens share the pass.

use super::unpack::Rows;
use super::{Prefetcher, Sums, UNIT_ROWS, UNPACK_WORK, even_groups};
use crate::backend::cpu::isa::Isa;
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

/// The two values in each lane, or the one and a zero if they are `F32`.
#[inline(always)]
fn widen_word<I: Isa>(isa: I, float: FloatType, word: I::Ints) -> [I::Floats; 2] {
    match float {
        FloatType::F32 => [isa.floats_of_bits(word), isa.floats(0.0)],
        FloatType::F16 => isa.halves(word),
        FloatType::Bf16 => [
            isa.floats_of_bits(isa.shift_left(word, 16)),
            isa.floats_of_bits(isa.and(word, isa.ints(0xffff_0000))),
        ],
    }
}

/// The values in 16 bytes of each row; only the first four if they are `F32`.
///
/// # Safety
/// The bytes must be readable.
#[inline(always)]
pub unsafe fn widen_words<I: Isa>(isa: I, float: FloatType, rows: Rows) -> [I::Floats; 8] {
    let mut values = [isa.floats(0.0); 8];
    // SAFETY: passed on from the caller.
    let words = unsafe { isa.transposed(rows.first, rows.stride) };
    for (index, word) in words.into_iter().enumerate() {
        let first = index * 4 / float.bytes();
        [values[first], values[first + 1]] = widen_word(isa, float, word);
    }
    values
}

/// Where widened weights go.
pub enum Widened<'a> {
    Tile(&'a mut [[f32; UNIT_ROWS]; TILE_COLUMNS]),
    /// One token has no use for a tile: its `x` multiplies the weights while they are in registers.
    Lone {
        x: &'a [f32; TILE_COLUMNS],
        sums: &'a mut Sums,
    },
}

/// Widens `columns` columns of `UNIT_ROWS` rows. `Lone` needs a multiple of 16.
///
/// # Safety
/// The rows must be readable up to the next multiple of 32 bytes.
#[inline(always)]
pub unsafe fn widen<I: Isa>(
    isa: I,
    float: FloatType,
    rows: Rows,
    columns: usize,
    mut to: Widened,
    ahead: &mut Prefetcher,
) {
    let (at_once, in_word) = (32 / float.bytes(), 4 / float.bytes());
    let work = UNPACK_WORK + f32::from(matches!(to, Widened::Lone { .. }));
    let mut prefetcher = ahead.paced(work * (at_once * I::LANES) as f32 / (32 * UNIT_ROWS) as f32);
    // Two vectors of rows take turns, so that one's additions need not wait for each other.
    for pair in (0..UNIT_ROWS).step_by(2 * I::LANES) {
        for first in (0..columns.min(TILE_COLUMNS).div_ceil(at_once)).map(|piece| piece * at_once) {
            for row in [pair, pair + I::LANES] {
                prefetcher.tick();
                let from = rows.at(row, first * float.bytes());
                // SAFETY: passed on from the caller.
                let words = unsafe { isa.transposed_wide(from.first, from.stride) };
                match &mut to {
                    Widened::Tile(tile) => {
                        for (word, columns) in words
                            .into_iter()
                            .zip(tile[first..][..at_once].chunks_exact_mut(in_word))
                        {
                            for (values, column) in
                                widen_word(isa, float, word).into_iter().zip(columns)
                            {
                                isa.store(&mut column[row..], values);
                            }
                        }
                    }
                    Widened::Lone { x, sums } => {
                        let mut total = isa.load(&sums.0[row..]);
                        for (word, x) in words
                            .into_iter()
                            .zip(x[first..][..at_once].chunks_exact(in_word))
                        {
                            for (values, &x) in widen_word(isa, float, word).into_iter().zip(x) {
                                total = isa.fused(values, isa.floats(x), total);
                            }
                        }
                        isa.store(&mut sums.0[row..], total);
                    }
                }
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

pub fn multiply<I: Isa, E: Element, const X_STRIDE: usize, const SUMS_STRIDE: usize>(
    isa: I,
    Operands {
        tile,
        x,
        sums,
        tokens,
        fresh,
    }: Operands<E>,
    ahead: &mut Prefetcher,
) {
    for tokens in even_groups(tokens, I::FLOAT_TOKENS) {
        let last = tokens.end - 1;
        let operands = Operands {
            tile,
            x: &x[tokens.start * X_STRIDE..last * X_STRIDE + tile.len()],
            sums: &mut sums[tokens.start * SUMS_STRIDE..last * SUMS_STRIDE + UNIT_ROWS],
            tokens: tokens.len(),
            fresh,
        };
        super::with_constant!(TOKENS = tokens.len(), at most I::FLOAT_TOKENS, isa.vectorize(
            // SAFETY: `x` and `sums` were just cut to `TOKENS` rows.
            #[inline(always)]
            || unsafe { some_tokens::<I, E, X_STRIDE, SUMS_STRIDE, TOKENS>(isa, operands, ahead) }
        ));
    }
}

#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "the indices name registers")]
unsafe fn some_tokens<
    I: Isa,
    E: Element,
    const X_STRIDE: usize,
    const SUMS_STRIDE: usize,
    const TOKENS: usize,
>(
    isa: I,
    Operands {
        tile,
        x,
        sums,
        fresh,
        ..
    }: Operands<E>,
    ahead: &mut Prefetcher,
) {
    let pairs = UNIT_ROWS / (2 * I::LANES);
    let mut prefetcher = ahead.paced((TOKENS * STRIDE) as f32 / (32 * pairs) as f32);
    let sums = sums.as_mut_ptr();
    for pair in 0..pairs {
        let lane = |side: usize| (2 * pair + side) * I::LANES;
        let place = |token: usize, side: usize| sums.wrapping_add(token * SUMS_STRIDE + lane(side));
        let mut floats = [[isa.floats(0.0); 2]; TOKENS];
        // SAFETY: the caller vouches for `TOKENS` rows of `x` and `sums`; lanes stay in a unit.
        unsafe {
            if !fresh {
                for token in 0..TOKENS {
                    floats[token] = [
                        f32::load(isa, place(token, 0)),
                        f32::load(isa, place(token, 1)),
                    ];
                }
            }
            let mut x = x.as_ptr();
            for columns in tile.chunks(STRIDE) {
                prefetcher.tick();
                for column in columns {
                    let column = column.as_ptr();
                    let weights = [
                        E::load(isa, column.add(lane(0))),
                        E::load(isa, column.add(lane(1))),
                    ];
                    for token in 0..TOKENS {
                        let value = isa.floats(*x.add(token * X_STRIDE));
                        for side in 0..2 {
                            floats[token][side] =
                                isa.fused(weights[side], value, floats[token][side]);
                        }
                    }
                    x = x.add(1);
                }
            }
            for token in 0..TOKENS {
                for side in 0..2 {
                    place(token, side)
                        .cast::<I::Floats>()
                        .write_unaligned(floats[token][side]);
                }
            }
        }
    }
    *ahead = prefetcher;
}
