//! Shares matmuls among the threads, and orders each thread's tiles for its caches.

use std::cell::RefCell;
use std::ops::Range;

use super::Machine;
use super::disjoint::grown;
use super::kernels::{Kernels, Prefetcher, Sums, Tile, TileProduct, UNPACK_WORK};
use super::matrix::Matrix;
use super::packed::Packed;
use crate::backend::program::Activation;

/// Activations that stay in the second-level cache while a task's units pass over them.
const SLAB_BYTES: usize = 448 << 10;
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
struct Task {
    product: usize,
    units: Range<usize>,
}

/// Some columns of one unit of one factor.
struct Piece<'a> {
    factor: &'a Factor<'a>,
    unit: usize,
    columns: Range<usize>,
    /// Which run of the task's sums it adds to.
    slot: usize,
}

/// Multiplies each factor out, and passes each unit's sums, `[tokens]`, to
/// `finish(product, unit, sums)` on the thread that made them. With an activation, the factors are
/// pairs of gate and up, and a product is `activation(gate) * up`.
pub fn multiply(
    machine: &mut Machine,
    factors: &[Factor],
    activation: Option<Activation>,
    finish: impl Fn(usize, usize, &[Sums]) + Sync,
) {
    let (kernels, group) = (
        machine.kernels.clone(),
        1 + usize::from(activation.is_some()),
    );
    multiply_groups(machine, factors, group, |product, unit, gates, results| {
        if activation.is_some() {
            kernels.gate(
                activation,
                bytemuck::cast_slice(gates),
                bytemuck::cast_slice_mut(results),
            );
        }
        finish(product, unit, results);
    });
}

/// As `multiply`, where a product is `group` factors of one shape. `finish` gets the sums of all
/// but the last of them, and then those of the last.
pub fn multiply_groups(
    machine: &mut Machine,
    factors: &[Factor],
    group: usize,
    finish: impl Fn(usize, usize, &mut [Sums], &mut [Sums]) + Sync,
) {
    let products: Vec<_> = factors.chunks(group).collect();
    let mut tasks = Vec::new();
    for (product, factors) in products.iter().enumerate() {
        let (matrix, units) = (factors[0].matrix, factors[0].matrix.units());
        let most = if slab_columns(&factors[0]) < matrix.columns {
            UNITS_PER_SLAB
        } else {
            1
        };
        let size = (units / (8 * machine.pool.threads())).clamp(1, most);
        let firsts = (0..units).step_by(size);
        tasks.extend(firsts.map(|first| Task {
            product,
            units: first..units.min(first + size),
        }));
    }
    for factor in factors {
        let (matrix, tokens) = (factor.matrix, factor.input.tokens);
        machine
            .meter
            .count(matrix.bytes(), matrix.rows * matrix.columns * tokens);
    }
    let kernels = &*machine.kernels;
    let pieces = |task: &Task| pieces(products[task.product], task.units.clone());
    machine.pool.run(tasks.len(), |index| {
        let task = &tasks[index];
        let factors = products[task.product];
        let tokens = factors[0].input.tokens;
        SCRATCH.with_borrow_mut(|Scratch { tile, sums, spare }| {
            let sums = grown(sums, task.units.len() * factors.len() * tokens);
            bytemuck::fill_zeroes(sums);
            // The next task is nearly always this thread's too.
            let mut later = pieces(task)
                .skip(1)
                .chain(tasks.get(index + 1).into_iter().flat_map(pieces));
            for piece in pieces(task) {
                let sums = &mut sums[piece.slot * tokens..][..tokens];
                multiply_piece(kernels, &piece, later.next(), tile, spare, sums);
            }
            for (unit, sums) in task
                .units
                .clone()
                .zip(sums.chunks_mut(factors.len() * tokens))
            {
                let (gates, results) = sums.split_at_mut(sums.len() - tokens);
                finish(task.product, unit, gates, results);
            }
        });
    });
}

fn slab_columns(factor: &Factor) -> usize {
    let tile = factor.input.tile_columns();
    let tiles = factor.matrix.columns.div_ceil(tile);
    let slabs = (tiles * factor.input.tile_bytes()).div_ceil(SLAB_BYTES);
    // A multiple of every tile's width, since the two factors of a product may differ in it.
    (tiles.div_ceil(slabs) * tile).next_multiple_of(512)
}

fn pieces<'a>(factors: &'a [Factor<'a>], units: Range<usize>) -> impl Iterator<Item = Piece<'a>> {
    let (columns, slab) = (factors[0].matrix.columns, slab_columns(&factors[0]));
    let slots = units.len() * factors.len();
    (0..columns).step_by(slab).flat_map(move |first| {
        (0..slots).map(move |slot| Piece {
            factor: &factors[slot % factors.len()],
            unit: units.start + slot / factors.len(),
            columns: first..columns.min(first + slab),
            slot,
        })
    })
}

fn multiply_piece(
    kernels: &dyn Kernels,
    piece: &Piece,
    next: Option<Piece>,
    tile: &mut Tile,
    spare: &mut [Vec<u8>; 3],
    sums: &mut [Sums],
) {
    let Factor { matrix, input } = piece.factor;
    let work = (UNPACK_WORK + sums.len() as f32) * piece.columns.len() as f32 / 32.0;
    let mut ahead = next.map_or(Prefetcher::IDLE, |next| {
        next.factor.matrix.prefetcher(next.unit, next.columns, work)
    });
    let planes = matrix.unit(piece.unit, spare);
    for first in piece.columns.clone().step_by(input.tile_columns()) {
        let product = TileProduct {
            encoding: matrix.encoding,
            planes,
            columns: first..piece.columns.end.min(first + input.tile_columns()),
            x: input.tile_at(first, 0..sums.len()),
        };
        // SAFETY: `unit` gives padded planes of these columns, and `tile_at` checks the tokens.
        unsafe { kernels.multiply_tile(product, tile, sums, &mut ahead) };
    }
}
