//! Weights on the device: converted on all cores, and cut into shards that each fit a binding.

use rayon::prelude::*;
use wgpu::Buffer;

use super::device::Device;
use super::kernel::Launch;
use crate::backend::gpu::layout::{
    BLOCK_TILES, CHUNK_COLUMNS, Layout, Packer, Rows, TILE_ROWS, TileTerms,
};
use crate::error::Result;

const BATCH_BYTES: usize = 16 << 20;

/// Some consecutive rows of a matrix, or the same rows of every expert's.
#[derive(Clone)]
pub struct Shard {
    pub buffer: Buffer,
    pub layout: Layout,
    pub columns: usize,
    pub experts: usize,
    /// Of one expert, without the padding.
    pub tiles: usize,
    pub first_output: usize,
    pub outputs: usize,
}

impl Shard {
    /// Of one expert.
    pub fn weight_bytes(&self) -> usize {
        self.tiles * tile_bytes(self.layout, self.columns)
    }

    fn padded_tiles(&self) -> usize {
        self.tiles.next_multiple_of(BLOCK_TILES)
    }

    fn terms_offset(&self) -> usize {
        self.experts * self.padded_tiles() * tile_bytes(self.layout, self.columns)
    }

    /// Adds the parameters by which a shader finds its way in the shard.
    pub fn describe(&self, launch: Launch) -> Launch {
        launch
            .count("columns", self.columns)
            .count("chunks", self.columns.div_ceil(CHUNK_COLUMNS))
            .count("tiles", self.padded_tiles())
            .count("terms", self.terms_offset() / 16)
            .count("first_output", self.first_output)
            .count("outputs", self.outputs)
    }
}

fn tile_bytes(layout: Layout, columns: usize) -> usize {
    columns.div_ceil(CHUNK_COLUMNS) * layout.chunk_bytes()
}

pub struct Uploader<'a> {
    device: &'a Device,
    words: Vec<u32>,
    unsent_bytes: usize,
}

impl<'a> Uploader<'a> {
    pub fn new(device: &'a Device) -> Self {
        Self {
            device,
            words: Vec::new(),
            unsent_bytes: 0,
        }
    }

    /// `experts` are all of one shape, and fill an output row from `first_output` on.
    pub fn upload(&mut self, experts: &[Rows], first_output: usize) -> Result<Vec<Shard>> {
        let layout = Layout::holding(experts.iter().flat_map(|rows| rows.weights()));
        let ([outputs, columns], tiles) = (experts[0].shape(), experts[0].tiles());
        if columns % 2 == 1 {
            return Err(self.device.failed(format!(
                "a matrix has {columns} columns; the kernels take an even number"
            )));
        }
        let tile_outputs = TILE_ROWS
            / if matches!(experts[0], Rows::Gated(..)) {
                2
            } else {
                1
            };
        let block_bytes =
            experts.len() * BLOCK_TILES * (tile_bytes(layout, columns) + size_of::<TileTerms>());
        let shard_tiles = (self.device.binding_bytes / block_bytes).max(1) * BLOCK_TILES;
        let shard = |first_tile: usize| {
            let tiles = shard_tiles.min(tiles - first_tile);
            let skipped = first_tile * tile_outputs;
            let shard = Shard {
                buffer: self
                    .device
                    .allocate(tiles.div_ceil(BLOCK_TILES) * block_bytes)?,
                layout,
                columns,
                experts: experts.len(),
                tiles,
                first_output: first_output + skipped,
                outputs: (outputs - skipped).min(tiles * tile_outputs),
            };
            self.fill(&shard, experts, first_tile).map(|()| shard)
        };
        (0..tiles).step_by(shard_tiles).map(shard).collect()
    }

    fn fill(&mut self, shard: &Shard, experts: &[Rows], first_tile: usize) -> Result<()> {
        let (tiles, tile_bytes) = (
            shard.padded_tiles(),
            tile_bytes(shard.layout, shard.columns),
        );
        let mut terms = vec![TileTerms::default(); experts.len() * tiles];
        let batch_tiles = BATCH_BYTES.div_ceil(tile_bytes);
        for (first, terms) in (0..)
            .step_by(batch_tiles)
            .zip(terms.chunks_mut(batch_tiles))
        {
            self.words.resize(terms.len() * tile_bytes / 4, 0);
            let work = self
                .words
                .par_chunks_mut(tile_bytes / 4)
                .zip(terms)
                .enumerate();
            work.for_each_init(Packer::default, |packer, (index, (words, terms))| {
                let tile = first + index;
                *terms = packer.pack(
                    experts[tile / tiles],
                    shard.layout,
                    first_tile + tile % tiles,
                    words,
                );
            });
            self.device
                .write(&shard.buffer, first * tile_bytes, &self.words);
            self.unsent_bytes += 4 * self.words.len();
            if self.unsent_bytes >= BATCH_BYTES {
                // One batch travels while the next is converted, and no more are held in staging.
                self.device.wait()?;
                self.device.submit(self.device.encoder())?;
                self.unsent_bytes = 0;
            }
        }
        self.device
            .write(&shard.buffer, shard.terms_offset(), &terms);
        Ok(())
    }
}
