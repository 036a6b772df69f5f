//! Activations as a matmul reads them: `[tiles, tokens, tile's columns]`, quantized or f32.

use std::cell::RefCell;
use std::ops::Range;

use super::Machine;
use super::disjoint::{Disjoint, grown};
use super::kernels::float::TILE_COLUMNS;
use super::kernels::integer::{BLOCK, Coding, TILE_BLOCKS};
use super::kernels::{Kernels, Sums, even_groups};
use super::machine::VALUES_PER_ITEM;
use super::matrix::Matrix;
use crate::backend::program::Norm;

thread_local! {
    static ROWS: RefCell<[Vec<f32>; 2]> = RefCell::default();
}

#[derive(Clone, Copy)]
pub struct Packed<'a> {
    coding: Option<Coding>,
    pub tokens: usize,
    /// Columns in a tile, and the words that one token has in it.
    tile: (usize, usize),
    words: Disjoint<'a, f32>,
}

/// The rows of an input that one matrix multiplies.
#[derive(Clone, Copy)]
pub struct Demand<'a> {
    pub matrix: &'a Matrix,
    pub rows: &'a [usize],
}

/// Rows of a buffer, and the norm that they pass through.
#[derive(Clone, Copy)]
pub struct Input<'a> {
    pub values: &'a [f32],
    pub norm: Option<&'a Norm>,
}

impl Demand<'_> {
    fn packs_like(&self, other: &Self) -> bool {
        self.matrix.encoding.coding() == other.matrix.encoding.coding()
            && self.matrix.order == other.matrix.order
            && std::ptr::eq(self.rows, other.rows)
    }
}

impl<'a> Packed<'a> {
    /// Room in `arena` for each demand, not yet filled.
    pub fn reserve(
        kernels: &dyn Kernels,
        arena: &'a mut Vec<f32>,
        demands: &[Demand],
    ) -> Vec<Self> {
        let tile = |demand: &Demand| match demand.matrix.encoding.coding() {
            Some(_) => (TILE_BLOCKS * BLOCK, TILE_BLOCKS * kernels.block_words()),
            None => (TILE_COLUMNS, TILE_COLUMNS),
        };
        let size = |demand: &Demand| {
            let (columns, words) = tile(demand);
            demand.matrix.columns.div_ceil(columns) * demand.rows.len() * words
        };
        let mut room = grown(arena, demands.iter().map(size).sum());
        let carve = |demand: &Demand| Self {
            coding: demand.matrix.encoding.coding(),
            tokens: demand.rows.len(),
            tile: tile(demand),
            words: Disjoint::new(
                room.split_off_mut(..size(demand))
                    .expect("the sizes were summed"),
            ),
        };
        demands.iter().map(carve).collect()
    }

    pub fn tile_columns(&self) -> usize {
        self.tile.0
    }

    /// The size of one tile of all tokens.
    pub fn tile_bytes(&self) -> usize {
        4 * self.tokens * self.tile.1
    }

    /// The tiles that hold these columns.
    pub fn tiles(&self, columns: Range<usize>) -> *const f32 {
        let (width, words) = self.tile;
        let tiles = columns.start / width..columns.end.div_ceil(width);
        let size = self.tokens * words;
        self.words.pointer(tiles.start * size, tiles.len() * size)
    }

    /// The tile that holds `column`, for these tokens.
    fn tile_at(&self, column: usize, tokens: Range<usize>) -> *mut f32 {
        let (columns, words) = self.tile;
        self.words.pointer(
            (column / columns * self.tokens + tokens.start) * words,
            tokens.len() * words,
        )
    }

    /// Fills block `block` of every token.
    ///
    /// # Safety
    /// Nothing else may use that block meanwhile.
    pub unsafe fn put_block(&self, kernels: &dyn Kernels, block: usize, values: &[Sums]) {
        assert_eq!(values.len(), self.tokens);
        let tile = self.tile_at(block * BLOCK, 0..self.tokens);
        // SAFETY: `tile_at` has checked the bounds; the caller vouches for sole use.
        unsafe {
            if let Some(coding) = self.coding {
                let first = tile.add(block % TILE_BLOCKS * kernels.block_words());
                return kernels.quantize(coding, bytemuck::cast_slice(values), first, TILE_BLOCKS);
            }
            for (token, values) in values.iter().enumerate() {
                let to = tile.add(token * TILE_COLUMNS + block * BLOCK % TILE_COLUMNS);
                to.cast::<[f32; BLOCK]>().write(values.0);
            }
        }
    }

    /// # Safety
    /// Nothing else may use this token meanwhile.
    pub unsafe fn put_row(&self, kernels: &dyn Kernels, token: usize, row: &[f32]) {
        for (index, values) in row.chunks(self.tile_columns()).enumerate() {
            let tile = self.tile_at(index * self.tile_columns(), token..token + 1);
            // SAFETY: `tile_at` has checked the bounds; the caller vouches for sole use.
            unsafe {
                match self.coding {
                    Some(coding) => kernels.quantize(coding, values.as_chunks().0, tile, 1),
                    None => tile.copy_from_nonoverlapping(values.as_ptr(), values.len()),
                }
            }
        }
    }
}

/// Packs `input` for each demand. Neighbours that want the same share one copy.
pub fn pack<'a>(
    machine: &mut Machine,
    arena: &'a mut Vec<f32>,
    input: Input,
    demands: &[Demand],
) -> Vec<Packed<'a>> {
    let mut distinct = demands.to_vec();
    distinct.dedup_by(|a, b| a.packs_like(b));
    let packs = Packed::reserve(&*machine.kernels, arena, &distinct);
    let rows: Vec<_> = (distinct.iter().enumerate())
        .flat_map(|(index, demand)| (0..demand.rows.len()).map(move |token| (index, token)))
        .collect();
    let width = demands.first().map_or(1, |demand| demand.matrix.columns);
    let items: Vec<_> = even_groups(rows.len(), VALUES_PER_ITEM.div_ceil(width)).collect();
    let kernels = &*machine.kernels;
    machine.pool.run(items.len(), |item| {
        ROWS.with_borrow_mut(|[normed, ordered]| {
            for &(index, token) in &rows[items[item].clone()] {
                let Demand { matrix, rows } = distinct[index];
                let mut row = &input.values[rows[token] * width..][..width];
                if let Some(norm) = input.norm {
                    kernels.normalize(norm, row, grown(normed, width));
                    row = &normed[..width];
                }
                if let Some(order) = &matrix.order {
                    ordered.clear();
                    ordered.extend(order.iter().map(|&column| row[column as usize]));
                    row = ordered;
                }
                // SAFETY: each token of each pack stands once in `rows`.
                unsafe { packs[index].put_row(kernels, token, row) };
            }
        });
    });
    let mut index = 0;
    let pack_of = |demand: &Demand| {
        index += usize::from(!demand.packs_like(&distinct[index]));
        packs[index]
    };
    demands.iter().map(pack_of).collect()
}
