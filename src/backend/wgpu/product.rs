//! A matrix product, and the choice of its kernel.

use wgpu::Buffer;

use super::kernel::{Kernel, Launch};
use super::matrix::Shard;
use super::model::Product;
use crate::backend::gpu::layout::BLOCK_TILES;

/// The rows that `matvec` takes at once, if there is more than one.
pub const MATVEC_ROWS: usize = 4;
/// Up to here, reading the weights again from the device's cache beats a tile that is mostly empty.
const MOST_MATVEC_PASSES: usize = 2;

/// Which matrix multiplies each row.
#[derive(Clone, Copy)]
pub enum Route<'a> {
    Dense,
    /// The expert of each row.
    ByRow(&'a Buffer),
    /// The rows of each expert, which has at most this many.
    ByExpert(&'a Buffer, usize),
}

#[derive(Clone, Copy)]
pub struct Operands<'a> {
    pub input: &'a Buffer,
    pub output: &'a Buffer,
    /// Of the output.
    pub rows: usize,
    /// The consecutive output rows that share an input row.
    pub rows_per_input: usize,
    pub route: Route<'a>,
}

/// Whether experts have so few rows each that sorting the rows would not pay.
pub fn routes_by_row(rows: usize, experts: usize) -> bool {
    rows <= MOST_MATVEC_PASSES * experts
}

impl Product {
    pub fn launch(&self, shard: &Shard, operands: Operands) -> Launch {
        let Operands {
            input,
            output,
            rows,
            route,
            ..
        } = operands;
        let layout = shard.layout;
        let matvec = |tokens| {
            (
                Kernel::Matvec { layout, tokens },
                [rows.div_ceil(tokens), shard.tiles, 1],
            )
        };
        let matmul = |most_rows: usize| {
            let tokens = if rows <= 32 * shard.experts { 16 } else { 64 };
            let grid = [
                most_rows.div_ceil(tokens),
                shard.tiles.div_ceil(BLOCK_TILES),
                shard.experts,
            ];
            (Kernel::Matmul { layout, tokens }, grid)
        };
        let ((kernel, grid), routes, most_rows) = match route {
            Route::Dense if rows == 1 => (matvec(1), None, 0),
            Route::Dense if rows <= MOST_MATVEC_PASSES * MATVEC_ROWS => {
                (matvec(MATVEC_ROWS), None, 0)
            }
            Route::Dense => (matmul(rows), None, 0),
            Route::ByRow(experts) => (matvec(1), Some(experts), 0),
            Route::ByExpert(lists, most_rows) => (matmul(most_rows), Some(lists), most_rows),
        };
        // The input stands in for a binding that will not be read.
        let norm = self.norm.as_ref();
        let read = [
            input,
            &shard.buffer,
            norm.map_or(input, |norm| &norm.weight),
            routes.unwrap_or(input),
        ];
        shard
            .describe(Launch::new(kernel, grid, &read, &[output]))
            .count("rows", rows)
            .count("rows_per_input", operands.rows_per_input)
            .count("order", shard.order_offset().map_or(0, |bytes| bytes / 16))
            .flag("routed", routes.is_some())
            .count("list_length", 1 + most_rows)
            .flag("normed", norm.is_some())
            .real("epsilon", norm.map_or(1.0, |norm| norm.epsilon))
            .count("ending", self.ending as usize)
            .count("output_width", self.outputs)
    }
}
