//! Bidirectional attention within each sequence, all in f32.
//!
//! A vector's lanes are queries. A tile of them meets the keys in one matmul, whose scores, after a
//! softmax down each lane, are the tile of a second matmul with the values.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;

use super::Encoder;
use crate::backend::cpu::Place;
use crate::backend::cpu::disjoint::{Disjoint, grown};
use crate::backend::cpu::isa::prefetch_all;
use crate::backend::cpu::kernels::float::{Operands, TILE_COLUMNS};
use crate::backend::cpu::kernels::{Kernels, Sums, UNIT_ROWS};
use crate::backend::cpu::qkv::Angles;
use crate::backend::program::Rope;

pub const MAX_HEAD_SIZE: usize = TILE_COLUMNS;

pub struct Attention {
    pub heads: usize,
    pub head_size: usize,
    pub rope: Option<Arc<Rope>>,
    /// How many positions a query sees to either side; all if `None`.
    pub reach: Option<usize>,
}

/// The rows of one sequence. With `rope` or `reach`, it has a query for each key.
#[derive(Clone)]
pub struct Segment {
    pub queries: Range<usize>,
    pub keys: Range<usize>,
}

pub(super) struct Rotations {
    angles: Angles,
    positions: usize,
}

thread_local! {
    static SCRATCH: RefCell<Scratch> = RefCell::default();
}

#[derive(Default)]
struct Scratch {
    /// `[positions, TILE_COLUMNS]`.
    keys: Vec<f32>,
    /// `[blocks of positions, head_size, TILE_COLUMNS]`.
    values: Vec<f32>,
    /// `[head_size, queries]`: the queries, and later their results.
    tile: Vec<Sums>,
    /// `[positions, queries]`.
    scores: Vec<Sums>,
}

/// One head of one sequence.
struct Head<'a> {
    kernels: &'a dyn Kernels,
    op: &'a Attention,
    angles: Option<&'a Angles>,
    segment: &'a Segment,
    /// Where it starts in a row.
    column: usize,
}

impl Attention {
    fn width(&self) -> usize {
        self.heads * self.head_size
    }

    /// The positions, of `count`, that any of `others` sees or is seen by.
    fn near(&self, others: Range<usize>, count: usize) -> Range<usize> {
        let reach = self.reach.map_or(count, |reach| reach.min(count));
        others.start.saturating_sub(reach)..count.min(others.end + reach)
    }
}

impl Encoder {
    /// A row of `keys_and_values` holds every head's key, then every head's value.
    pub fn attend(
        &mut self,
        op: &Attention,
        segments: &[Segment],
        queries: &[f32],
        keys_and_values: &[f32],
        output: &mut Vec<f32>,
    ) {
        assert!(segments.is_sorted_by(|a, b| a.queries.end <= b.queries.start));
        let longest = segments.iter().map(|segment| segment.keys.len()).max();
        let table = (op.rope.as_ref()).map(|rope| self.rotations_for(rope, longest.unwrap_or(0)));
        let angles = table.map(|table| &self.rotations[table].angles);
        for Segment { queries, keys } in segments {
            let seen = (0..queries.len()).map(|query| op.near(query..query + 1, keys.len()).len());
            let products = 2 * op.width() * seen.sum::<usize>();
            self.machine.profiler.count(0, products);
        }
        output.resize(queries.len(), 0.0);
        let (kernels, output) = (&*self.machine.kernels, Disjoint::new(output));
        self.machine.pool.run(segments.len() * op.heads, |item| {
            let head = Head {
                kernels,
                op,
                angles,
                segment: &segments[item / op.heads],
                column: item % op.heads * op.head_size,
            };
            SCRATCH.with_borrow_mut(|scratch| {
                head.gather(keys_and_values, scratch);
                let count = head.segment.queries.len();
                for first in (0..count).step_by(UNIT_ROWS) {
                    let tile = first..count.min(first + UNIT_ROWS);
                    head.load(queries, tile.clone(), scratch);
                    let totals = head.attend(tile.clone(), scratch);
                    // SAFETY: each head of each query belongs to one item.
                    unsafe { head.store(tile, &scratch.tile, totals, output) };
                }
            });
        });
    }

    /// The index of a table that reaches this far.
    fn rotations_for(&mut self, rope: &Arc<Rope>, positions: usize) -> usize {
        let is_for = |table: &Rotations| Arc::ptr_eq(&table.angles.rope, rope);
        (self.rotations).retain(|table| !is_for(table) || table.positions >= positions);
        self.rotations.iter().position(is_for).unwrap_or_else(|| {
            let places = (0..positions).map(|position| Place {
                pages: &[],
                position,
                long_rope: false,
            });
            let angles = Angles::new(&mut self.machine, rope, &Vec::from_iter(places));
            self.rotations.push(Rotations { angles, positions });
            self.rotations.len() - 1
        })
    }
}

impl Head<'_> {
    fn rotated(&self, position: usize, from: &[f32], to: &mut [f32]) {
        to.copy_from_slice(from);
        if let Some(angles) = self.angles {
            angles.rotate(self.kernels, position, to);
        }
    }

    /// Where dimension 0 of a position's value lies in the scratch.
    fn value_start(&self, position: usize) -> usize {
        position / TILE_COLUMNS * self.op.head_size * TILE_COLUMNS + position % TILE_COLUMNS
    }

    fn gather(&self, keys_and_values: &[f32], Scratch { keys, values, .. }: &mut Scratch) {
        let (size, width, count) = (self.op.head_size, self.op.width(), self.segment.keys.len());
        let keys = grown(keys, count * TILE_COLUMNS).chunks_mut(TILE_COLUMNS);
        let values = grown(values, count.next_multiple_of(TILE_COLUMNS) * size);
        for (position, (row, key)) in self.segment.keys.clone().zip(keys).enumerate() {
            let row = &keys_and_values[row * 2 * width + self.column..];
            // Rows lie pages apart, where no hardware prefetcher follows.
            for later in row.chunks(width).skip(4).take(2) {
                prefetch_all::<1, _>(&later[..size]);
            }
            self.rotated(position, &row[..size], &mut key[..size]);
            let places = values[self.value_start(position)..].chunks_mut(TILE_COLUMNS);
            for (place, &value) in places.zip(&row[width..][..size]) {
                place[0] = value;
            }
        }
    }

    /// Makes a tile of these queries, scaled so that their products are the scores.
    fn load(&self, queries: &[f32], positions: Range<usize>, Scratch { tile, .. }: &mut Scratch) {
        let size = self.op.head_size;
        let (tile, scale) = (grown(tile, size), (size as f32).sqrt().recip());
        bytemuck::fill_zeroes(tile);
        let query = &mut [0.0; MAX_HEAD_SIZE][..size];
        for position in positions.clone() {
            prefetch_all::<1, _>(&queries[self.start(position)..][..size]);
        }
        for (lane, position) in positions.enumerate() {
            self.rotated(position, &queries[self.start(position)..][..size], query);
            for (Sums(lanes), value) in tile.iter_mut().zip(&*query) {
                lanes[lane] = value * scale;
            }
        }
    }

    /// Where a query, or its result, starts in its buffer.
    fn start(&self, position: usize) -> usize {
        (self.segment.queries.start + position) * self.op.width() + self.column
    }

    /// Replaces the tile's queries by their weighted values, and returns the sums of the weights.
    fn attend(&self, queries: Range<usize>, scratch: &mut Scratch) -> Sums {
        let (size, count) = (self.op.head_size, self.segment.keys.len());
        let seen = self.op.near(queries.clone(), count);
        let (tile, scores) = (
            &mut scratch.tile[..size],
            grown(&mut scratch.scores, seen.len()),
        );
        self.kernels.multiply_plain(Operands {
            tile: bytemuck::cast_slice(tile),
            x: &scratch.keys[seen.start * TILE_COLUMNS..],
            sums: bytemuck::cast_slice_mut(scores),
            tokens: seen.len(),
            fresh: true,
        });
        if self.op.reach.is_some() {
            let lane = |position: usize| position.clamp(queries.start, queries.end) - queries.start;
            for (key, Sums(lanes)) in seen.clone().zip(&mut *scores) {
                let seeing = self.op.near(key..key + 1, count);
                lanes[..lane(seeing.start)].fill(f32::NEG_INFINITY);
                lanes[lane(seeing.end)..queries.len()].fill(f32::NEG_INFINITY);
            }
        }
        let totals = self.kernels.softmax_columns(scores);
        let mut first = seen.start;
        while first < seen.end {
            let end = seen.end.min((first + 1).next_multiple_of(TILE_COLUMNS));
            self.kernels.multiply_plain(Operands {
                tile: bytemuck::cast_slice(&scores[first - seen.start..end - seen.start]),
                x: &scratch.values[self.value_start(first)..],
                sums: bytemuck::cast_slice_mut(tile),
                tokens: size,
                fresh: first == seen.start,
            });
            first = end;
        }
        totals
    }

    /// # Safety
    /// Nothing else may use this head of these queries in `output` meanwhile.
    unsafe fn store(
        &self,
        queries: Range<usize>,
        tile: &[Sums],
        totals: Sums,
        output: Disjoint<f32>,
    ) {
        for (lane, position) in queries.enumerate() {
            // SAFETY: passed on from the caller.
            let output = unsafe { output.part(self.start(position), self.op.head_size) };
            let share = totals.0[lane].recip();
            for (output, Sums(lanes)) in output.iter_mut().zip(tile) {
                *output = lanes[lane] * share;
            }
        }
    }
}
