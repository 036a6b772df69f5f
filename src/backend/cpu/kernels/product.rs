//! Takes a product tile by tile through the unpacking and the multiplication for its encoding.

use std::ops::Range;

use super::float::{self, TILE_COLUMNS, Widened};
use super::integer::{self, BLOCK, Coding, Quantized, TILE_BLOCKS, TileBlock};
use super::unpack::{Destination, Rows, affine, blocks};
use super::{
    Encoding, FEW_FOR_CODES, FEW_FOR_FLOATS, Prefetcher, Sums, TILE_UNITS, Tile, UNIT_ROWS,
    with_constant,
};
use crate::backend::cpu::isa::Isa;
use crate::weights::FloatType;

/// Some columns of some units of a matrix, and the activations of the same columns.
pub struct Product {
    pub encoding: Encoding,
    /// Codes, scales and biases; only the first unless the encoding is affine.
    pub planes: [Rows; 3],
    /// At most `TILE_UNITS` if `Encoding::needs_tile`.
    pub units: usize,
    /// Starts on a tile boundary.
    pub columns: Range<usize>,
    /// As `Packed` lays them out.
    pub x: *const f32,
}

/// # Safety
/// See `Kernels::multiply`.
pub unsafe fn multiply<I: Isa>(
    isa: I,
    product: Product,
    tile: &mut Tile,
    sums: &mut [Sums],
    ahead: &mut Prefetcher,
) {
    // SAFETY: passed on from the caller.
    unsafe {
        match (product.encoding, product.encoding.coding()) {
            (Encoding::Float(float), _) => product.of_floats(isa, float, tile, sums, ahead),
            (_, coding) => {
                let coding = coding.expect("only floats have none");
                product.of_codes(isa, coding, tile, sums, ahead);
            }
        }
    }
}

impl Product {
    fn tiles(&self, width: usize) -> impl Iterator<Item = (usize, Range<usize>)> {
        let firsts = self.columns.clone().step_by(width);
        firsts
            .map(move |first| first..self.columns.end.min(first + width))
            .enumerate()
    }

    unsafe fn of_codes<I: Isa>(
        &self,
        isa: I,
        coding: Coding,
        tile: &mut Tile,
        sums: &mut [Sums],
        ahead: &mut Prefetcher,
    ) {
        const {
            let runs = TILE_UNITS * UNIT_ROWS / I::LANES;
            assert!(size_of::<TileBlock<I>>() * TILE_BLOCKS * runs <= size_of::<Tile>());
        };
        let (tile, x) = (
            std::ptr::from_mut(tile).cast(),
            self.x.cast::<Quantized<I>>(),
        );
        let (units, rows, tokens) = (self.units, self.units * UNIT_ROWS, sums.len() / self.units);
        // SAFETY: passed on from the caller; the tile's size is asserted above.
        unsafe {
            if !self.encoding.needs_tile(tokens) {
                let to = Destination {
                    tile,
                    rows,
                    x,
                    sums,
                    ahead,
                };
                return with_constant!(TOKENS = tokens, at most FEW_FOR_CODES, {
                    self.unpack::<I, TOKENS>(isa, self.columns.clone(), to)
                });
            }
            assert!(units <= TILE_UNITS);
            for (index, columns) in self.tiles(TILE_BLOCKS * BLOCK) {
                let (x, blocks) = (x.add(index * tokens * TILE_BLOCKS), columns.len() / BLOCK);
                let to = Destination {
                    tile,
                    rows,
                    x,
                    sums: &mut [],
                    ahead,
                };
                self.unpack::<I, 0>(isa, columns, to);
                let operands = integer::Operands {
                    tile,
                    units,
                    x,
                    blocks,
                };
                integer::multiply(isa, coding, operands, sums, ahead);
            }
        }
    }

    unsafe fn unpack<I: Isa, const TOKENS: usize>(
        &self,
        isa: I,
        columns: Range<usize>,
        to: Destination<I>,
    ) {
        // SAFETY: passed on from the caller.
        unsafe {
            match self.encoding {
                Encoding::Block(format) => {
                    let rows = self.planes[0].at(0, self.encoding.bytes(columns.start));
                    blocks::unpack::<I, TOKENS>(isa, format, rows, columns.len() / BLOCK, to);
                }
                Encoding::Affine(affine) => {
                    affine::unpack::<I, TOKENS>(isa, affine, self.planes, columns, to)
                }
                Encoding::Float(_) => unreachable!("floats have no codes"),
            }
        }
    }

    unsafe fn of_floats<I: Isa>(
        &self,
        isa: I,
        float: FloatType,
        tile: &mut Tile,
        sums: &mut [Sums],
        ahead: &mut Prefetcher,
    ) {
        let tokens = sums.len() / self.units;
        // SAFETY: the caller vouches for whole tiles.
        let x = |index: usize| unsafe {
            std::slice::from_raw_parts(
                self.x.add(index * tokens * TILE_COLUMNS),
                tokens * TILE_COLUMNS,
            )
        };
        // Each use is compiled for its own constant type and destination.
        macro_rules! widen {
            ($unit:expr, $columns:expr, $to:expr) => {
                widen!($unit, $columns, $to, F32 F16 Bf16)
            };
            ($unit:expr, $columns:expr, $to:expr, $($float:ident)*) => {{
                let rows = self.planes[0].at($unit * UNIT_ROWS, $columns.start * float.bytes());
                match float {$(
                    FloatType::$float => isa.vectorize(
                        // SAFETY: passed on from the caller.
                        #[inline(always)]
                        || unsafe { float::widen(isa, FloatType::$float, rows, $columns.len(), $to, ahead) },
                    ),
                )*}
            }};
        }
        if !self.encoding.needs_tile(tokens) && self.columns.len().is_multiple_of(16) {
            return with_constant!(TOKENS = tokens, at most FEW_FOR_FLOATS, {
                for (unit, sums) in sums.as_chunks_mut::<TOKENS>().0.iter_mut().enumerate() {
                    for (index, columns) in self.tiles(TILE_COLUMNS) {
                        let x = x(index).as_chunks().0.first_chunk();
                        let x = x.expect("each token has a tile");
                        widen!(unit, columns, Widened::Few { x, sums });
                    }
                }
            });
        }
        for (index, columns) in self.tiles(TILE_COLUMNS) {
            for (pair, sums) in sums.chunks_mut(TILE_UNITS * tokens).enumerate() {
                let units = sums.len() / tokens;
                for unit in 0..units {
                    let room = tile.0[unit * columns.len()..].first_chunk_mut();
                    let room = room.expect("a tile has room for its units");
                    widen!(TILE_UNITS * pair + unit, columns, Widened::<0>::Tile(room));
                }
                let operands = float::Operands {
                    tile: &tile.0[..units * columns.len()],
                    x: x(index),
                    tokens,
                    sums: bytemuck::cast_slice_mut(sums),
                    fresh: false,
                };
                match units {
                    1 => {
                        float::multiply::<I, f32, TILE_COLUMNS, UNIT_ROWS, 1>(isa, operands, ahead)
                    }
                    _ => {
                        float::multiply::<I, f32, TILE_COLUMNS, UNIT_ROWS, 2>(isa, operands, ahead)
                    }
                }
            }
        }
    }
}
