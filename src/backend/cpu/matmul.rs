//! Shares matmuls among the threads, and orders each thread's tiles for its caches.

use std::cell::RefCell;
use std::ops::Range;

use super::Machine;
use super::disjoint::grown;
use super::kernels::integer::{BLOCK, TILE_BLOCKS};
use super::kernels::{Kernels, Prefetcher, Product, Sums, TILE_UNITS, Tile, UNPACK_WORK};
use super::matrix::Matrix;
use super::packed::Packed;
use crate::backend::program::Activation;

/// Activations that stay in the second-level cache while a task's units pass over them; likewise
/// the weights of two pieces, one in use and one on its way.
const SLAB_BYTES: usize = 448 << 10;
/// The least and most bytes in a piece when there are too few tokens for a tile. Such a product is
/// bound by memory, which is fastest when each of the prefetcher's streams spans pages.
const UNTILED_PIECE_BYTES: [usize; 2] = [30 << 10, 64 << 10];
/// Units in a task whose activations take several slabs.
const UNITS_PER_SLAB: usize = 4;

thread_local! {
    static SCRATCH: RefCell<Scratch> = RefCell::new(Scratch {
        tile: bytemuck::zeroed_box(),
        sums: Vec::new(),
        spare: Default::default(),
    });
}

struct Scratch {
    tile: Box<Tile>,
    sums: Vec<Sums>,
    spare: [Vec<u8>; 3],
}

#[derive(Clone, Copy)]
pub struct Factor<'a> {
    pub matrix: &'a Matrix,
    pub input: Packed<'a>,
}

/// Some units of one product.
struct Task<'a> {
    product: usize,
    factors: &'a [Factor<'a>],
    units: Range<usize>,
    /// Columns in a piece.
    slab: usize,
    /// Units in a piece.
    height: usize,
}

/// Some columns of some units of one factor.
struct Piece<'a> {
    factor: &'a Factor<'a>,
    units: Range<usize>,
    columns: Range<usize>,
    /// The run of the task's sums, `[factors, units, tokens]`, that its first unit adds to.
    slot: usize,
}

/// Multiplies each factor out, and passes each unit's sums, `[tokens]`, to
/// `finish(product, unit, sums)` on the thread that made them. With an activation, the factors are
/// pairs of gate and up, and a product is `activation(gate) * up`.
pub fn multiply(
    machine: &mut Machine,
    factors: &[Factor],
    activation: Option<Activation>,
    finish: impl Fn(usize, usize, &mut [Sums]) + Sync,
) {
    let kernels = machine.kernels.clone();
    let group = 1 + usize::from(activation.is_some());
    multiply_groups(machine, factors, group, |product, unit, gates, results| {
        if activation.is_some() {
            let gates = bytemuck::cast_slice(gates);
            kernels.gate(activation, gates, bytemuck::cast_slice_mut(results));
        }
        finish(product, unit, results);
    });
}

/// As `multiply`, where a product is `group` factors of one shape, 1 or 2. `finish` gets the gate's
/// sums, empty if `group` is 1, and then the last factor's.
pub fn multiply_groups(
    machine: &mut Machine,
    factors: &[Factor],
    group: usize,
    finish: impl Fn(usize, usize, &mut [Sums], &mut [Sums]) + Sync,
) {
    let shares = machine.pool.threads().div_ceil(factors.len() / group);
    let products = factors.chunks(group).enumerate();
    let tasks = Vec::from_iter(products.flat_map(|(index, factors)| tasks(index, factors, shares)));
    for factor in factors {
        let (matrix, tokens) = (factor.matrix, factor.input.tokens);
        machine
            .profiler
            .count(matrix.bytes(), matrix.rows * matrix.columns * tokens);
    }
    let kernels = &*machine.kernels;
    machine.pool.run(tasks.len(), |index| {
        SCRATCH.with_borrow_mut(|scratch| {
            let task = &tasks[index];
            // The next task is nearly always this thread's too.
            let sums = scratch.multiply(kernels, task, tasks.get(index + 1));
            let tokens = task.factors[0].input.tokens;
            let (gates, results) = sums.split_at_mut(sums.len() - task.units.len() * tokens);
            let mut gates = gates.chunks_mut(tokens);
            for (unit, results) in task.units.clone().zip(results.chunks_mut(tokens)) {
                let gates = gates.next().unwrap_or_default();
                finish(task.product, unit, gates, results);
            }
        });
    });
}

/// The units are first cut into `shares` equal parts, so that as many threads end together.
fn tasks<'a>(
    product: usize,
    factors: &'a [Factor],
    shares: usize,
) -> impl Iterator<Item = Task<'a>> {
    let Factor { matrix, input } = factors[0];
    let (units, unit_bytes) = (matrix.units(), matrix.bytes() / matrix.units());
    let needs_tile = |factor: &Factor| factor.matrix.encoding.needs_tile(input.tokens);
    let height = if factors.iter().any(needs_tile) {
        TILE_UNITS
    } else {
        let [least, most] = UNTILED_PIECE_BYTES.map(|bytes| bytes.div_ceil(unit_bytes));
        (units / (16 * shares)).clamp(least, most)
    };
    let tiles = matrix.columns.div_ceil(input.tile_columns());
    let slabs = (tiles * input.tile_bytes())
        .max(2 * height * unit_bytes)
        .div_ceil(SLAB_BYTES);
    // A multiple of every tile's width, since the two factors of a product may differ in it.
    let slab = matrix
        .columns
        .div_ceil(slabs)
        .next_multiple_of(TILE_BLOCKS * BLOCK);
    let most = if slabs > 1 {
        UNITS_PER_SLAB.div_ceil(height)
    } else {
        1
    };
    let size = (units / (8 * shares * height)).clamp(1, most) * height;
    let share = move |index: usize| index * units / shares..(index + 1) * units / shares;
    (0..shares).map(share).flat_map(move |share| {
        share.clone().step_by(size).map(move |first| Task {
            product,
            factors,
            units: first..share.end.min(first + size),
            slab,
            height,
        })
    })
}

impl Task<'_> {
    fn pieces(&self) -> impl Iterator<Item = Piece<'_>> {
        let (columns, units) = (self.factors[0].matrix.columns, &self.units);
        (0..columns).step_by(self.slab).flat_map(move |column| {
            self.factors
                .iter()
                .enumerate()
                .flat_map(move |(index, factor)| {
                    units.clone().step_by(self.height).map(move |unit| Piece {
                        factor,
                        units: unit..units.end.min(unit + self.height),
                        columns: column..columns.min(column + self.slab),
                        slot: index * units.len() + unit - units.start,
                    })
                })
        })
    }
}

impl Scratch {
    fn multiply(&mut self, kernels: &dyn Kernels, task: &Task, next: Option<&Task>) -> &mut [Sums] {
        let tokens = task.factors[0].input.tokens;
        let sums = grown(
            &mut self.sums,
            task.factors.len() * task.units.len() * tokens,
        );
        let mut later = task
            .pieces()
            .skip(1)
            .chain(next.into_iter().flat_map(Task::pieces));
        bytemuck::fill_zeroes(sums);
        for Piece {
            factor,
            units,
            columns,
            slot,
        } in task.pieces()
        {
            let work = (UNPACK_WORK + tokens as f32) * (units.len() * columns.len()) as f32 / 32.0;
            let mut ahead = later.next().map_or(Prefetcher::IDLE, |next| {
                next.factor
                    .matrix
                    .prefetcher(next.units, next.columns, work)
            });
            let product = Product {
                encoding: factor.matrix.encoding,
                planes: factor.matrix.planes(units.clone(), &mut self.spare),
                units: units.len(),
                x: factor.input.tiles(columns.clone()),
                columns,
            };
            let sums = &mut sums[slot * tokens..][..units.len() * tokens];
            // SAFETY: `planes` pads the units, and `tiles` checks the activations.
            unsafe { kernels.multiply(product, &mut self.tile, sums, &mut ahead) };
        }
        sums
    }
}
