//! Chooses the kernel and the tiling for a matrix product.

use super::device::{Device, Image, Launch};
use super::model::Product;
use super::parameters::{Address, Kernel, Matmul, Matvec, MatvecPart, Output, Stage, Staged};
use super::scratch::{Area, SPLIT_BYTES, Scratch, WIDEST_TILE};
use super::upload::Part;
use crate::backend::gpu::layout::{BLOCK_TILES, CHUNK_COLUMNS, TILE_ROWS};

pub const MATVEC_TOKENS: usize = 8;
const MATVEC_WARPS: usize = 32;

/// Where a product reads and writes.
#[derive(Clone, Copy)]
pub struct Operands {
    pub input: Address,
    pub output: Address,
    pub output_width: usize,
    /// Of the output.
    pub rows: usize,
}

/// Which expert multiplies each row of the output.
#[derive(Clone, Copy)]
pub enum Route {
    Dense,
    /// Each row names its expert, and `uses` rows share a row of the input.
    ByRow {
        experts: Address,
        uses: usize,
    },
    /// Each tile of rows names its expert. Each row names its token, whose input it reads if `gathers`.
    ByTile {
        experts: Address,
        tile: usize,
        tokens: Address,
        gathers: bool,
    },
}

pub struct Multiplier<'a> {
    pub device: &'a Device,
    pub scratch: &'a Scratch,
}

impl Multiplier<'_> {
    pub fn multiply(
        &self,
        product: &Product,
        operands: Operands,
        route: Route,
        launches: &mut Vec<Launch>,
    ) {
        let output = Output {
            values: operands.output,
            width: operands.output_width as u32,
            ending: product.ending as u32,
        };
        let (experts, uses, tokens, jobs) = match route {
            Route::ByRow { experts, uses } => (experts, uses, 1, operands.rows),
            Route::Dense if self.suits_matvec(product, operands.rows) => (0, 0, operands.rows, 1),
            _ => return self.matmul(product, operands, output, route, launches),
        };
        let base = Matvec {
            input: operands.input,
            norm: product.norm.unwrap_or_default(),
            output,
            experts,
            uses: uses as u32,
            tokens: tokens as u32,
            columns: product.columns as u32,
            ..Matvec::default()
        };
        launches.extend(self.matvec(product, base, jobs));
    }

    pub fn suits_matvec(&self, product: &Product, tokens: usize) -> bool {
        tokens <= MATVEC_TOKENS && matvec_shared_bytes(product, tokens) <= self.device.shared_bytes
    }

    /// The tiles of tokens that the kernels have, ascending.
    pub fn token_tiles(&self) -> &'static [usize] {
        match self.device.image {
            Image::Hopper => &[32, 64, 128, WIDEST_TILE],
            _ => &[32, 128],
        }
    }

    /// `jobs` counts token-expert pairs, or is 1 if dense. `base` has what all the launches share.
    fn matvec(&self, product: &Product, base: Matvec, jobs: usize) -> Vec<Launch> {
        let chunks = product.columns.div_ceil(CHUNK_COLUMNS);
        let launch = |parts: &[Part]| {
            let blocks = |part: &Part, tiles| (part.matrix.tiles as usize).div_ceil(tiles);
            let all_blocks = |tiles| parts.iter().map(|part| blocks(part, tiles)).sum::<usize>();
            let split_chunks = |tiles| chunks.div_ceil(MATVEC_WARPS / tiles).max(2);
            // In the time of one chunk: the multiprocessor's work, one warp's, and a block's start and end.
            let time = |&tiles: &usize| {
                let waves = (all_blocks(tiles) * jobs).div_ceil(self.device.multiprocessors);
                waves * ((tiles * chunks).max(16 * split_chunks(tiles)) + 150)
            };
            let tiles = (1..=MATVEC_WARPS)
                .min_by_key(time)
                .expect("the range is not empty");
            let (grid, splits) = (all_blocks(tiles), chunks.div_ceil(split_chunks(tiles)));
            let mut parameters = Matvec {
                block_tiles: tiles as u32,
                splits: splits as u32,
                split_chunks: split_chunks(tiles) as u32,
                inverse_splits: 1024usize.div_ceil(splits) as u32,
                ..base
            };
            for (slot, part) in parameters.parts.iter_mut().zip(parts) {
                *slot = MatvecPart {
                    matrix: part.matrix,
                    blocks: blocks(part, tiles) as u32,
                    chunk_bytes: part.layout.chunk_bytes() as u32,
                };
            }
            // The driver packs early blocks onto half the multiprocessors, unless two cannot share one.
            let threads = 32 * (tiles * splits).max(MATVEC_WARPS / 2 + 1);
            Launch::new(Kernel::Matvec, [grid, jobs, 1], threads, parameters)
                .with_shared(matvec_shared_bytes(product, base.tokens as usize))
        };
        product.parts.chunks(3).map(launch).collect()
    }

    fn matmul(
        &self,
        product: &Product,
        operands: Operands,
        output: Output,
        route: Route,
        launches: &mut Vec<Launch>,
    ) {
        let (rows, chunks) = (operands.rows, product.columns.div_ceil(CHUNK_COLUMNS));
        let staged = Staged {
            halves: self.scratch[Area::StagedHalves],
            scales: self.scratch[Area::StagedScales],
            tokens: rows as u32,
            padded_tokens: rows.next_multiple_of(WIDEST_TILE) as u32,
        };
        let (experts, expert_tile, sources, gathers) = match route {
            Route::ByTile {
                experts,
                tile,
                tokens,
                gathers,
            } => (experts, Some(tile), tokens, gathers),
            _ => (0, None, 0, false),
        };
        let stage = Stage {
            input: operands.input,
            norm: product.norm.unwrap_or_default(),
            staged,
            sources,
            gathers: gathers.into(),
            columns: product.columns as u32,
        };
        let threads = (product.columns / 16).next_multiple_of(32).min(512);
        launches.push(Launch::new(
            Kernel::StageTokens,
            [rows, 1, 1],
            threads,
            stage,
        ));

        for part in &product.parts {
            let (tile, splits) = expert_tile
                .map_or_else(|| self.fastest_tiling(part, chunks, rows), |tile| (tile, 1));
            let kernel = match tile {
                32 => Kernel::Matmul32,
                64 => Kernel::Matmul64,
                128 => Kernel::Matmul128,
                _ => Kernel::Matmul256,
            };
            let resident = resident_blocks(tile);
            let row_blocks = (part.matrix.tiles as usize).div_ceil(BLOCK_TILES);
            let jobs = rows.div_ceil(tile) * row_blocks * splits;
            let stage_bytes =
                (tile * 128 + BLOCK_TILES * part.layout.chunk_bytes()).next_multiple_of(1024);
            let (blocks, threads, stages, barrier_bytes) = match self.device.image {
                Image::Hopper => (
                    jobs.min(resident * self.device.multiprocessors),
                    384,
                    ((self.device.shared_bytes / resident - 2048) / stage_bytes).min(8),
                    128,
                ),
                _ => (jobs, 256, 2, 0),
            };
            let parameters = Matmul {
                matrix: part.matrix,
                staged,
                output,
                experts,
                partials: self.scratch[Area::Splits],
                chunks: chunks as u32,
                chunk_bytes: part.layout.chunk_bytes() as u32,
                splits: splits as u32,
                stages: stages as u32,
            };
            launches.push(
                Launch::new(kernel, [blocks, 1, 1], threads, parameters)
                    .with_shared(stages * stage_bytes + barrier_bytes),
            );
            if splits > 1 {
                launches.push(Launch::new(
                    Kernel::JoinSplits,
                    [row_blocks.div_ceil(4), rows, 1],
                    256,
                    parameters,
                ));
            }
        }
    }

    /// The tile of tokens and the number of column splits, by an estimate in clock cycles.
    fn fastest_tiling(&self, part: &Part, chunks: usize, tokens: usize) -> (usize, usize) {
        let multiprocessors = self.device.multiprocessors;
        let row_blocks = (part.matrix.tiles as usize).div_ceil(BLOCK_TILES);
        let split_bytes = tokens * row_blocks * BLOCK_TILES * TILE_ROWS * 4;
        let block_bytes = BLOCK_TILES * part.layout.chunk_bytes();
        let cycles = |&(tile, splits): &(usize, usize)| {
            let resident = resident_blocks(tile);
            let waves =
                (tokens.div_ceil(tile) * row_blocks * splits).div_ceil(resident * multiprocessors);
            let latency = if resident > 1 { 500 } else { 100 };
            let chunk = (resident * 4 * tile + latency).max(resident * block_bytes / 30);
            let multiplying = waves * (chunks.div_ceil(splits) * chunk + 1000 + 12 * tile);
            let reading = row_blocks * chunks * block_bytes / (13 * multiprocessors);
            let joining = if splits > 1 {
                3000 + splits * split_bytes / (10 * multiprocessors)
            } else {
                0
            };
            multiplying.max(reading) + joining
        };
        let most_splits = (SPLIT_BYTES / split_bytes).min(chunks / 2).clamp(1, 16);
        let tilings = self
            .token_tiles()
            .iter()
            .flat_map(|&tile| (1..=most_splits).map(move |splits| (tile, splits)));
        tilings.min_by_key(cycles).expect("there is a tile")
    }
}

fn matvec_shared_bytes(product: &Product, tokens: usize) -> usize {
    const WORKSPACE_BYTES: usize = 32 * 32 * 16 + 72 * 4;
    WORKSPACE_BYTES + tokens * (2 * product.columns.next_multiple_of(CHUNK_COLUMNS) + 16)
}

/// The blocks of a `matmul` kernel that share a multiprocessor.
fn resident_blocks(tile: usize) -> usize {
    if tile <= 64 { 2 } else { 1 }
}
