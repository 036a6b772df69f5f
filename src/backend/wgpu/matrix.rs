//! Weights on the device: converted on all cores, and cut into shards that each fit a binding.

use wgpu::Buffer;

use super::device::Device;
use super::kernel::Launch;
use crate::backend::gpu::layout::{BLOCK_TILES, CHUNK_COLUMNS, Layout, Rows};
use crate::backend::gpu::pack::{TileTerms, pack_tiles};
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
    /// Whether its columns are sorted, so that a table must tell each one's input.
    reorders: bool,
}

impl Shard {
    /// Of one expert.
    pub fn weight_bytes(&self) -> usize {
        self.tiles * self.layout.tile_bytes(self.columns)
    }

    fn padded_tiles(&self) -> usize {
        self.tiles.next_multiple_of(BLOCK_TILES)
    }

    fn terms_offset(&self) -> usize {
        self.experts * self.padded_tiles() * self.layout.tile_bytes(self.columns)
    }

    /// Where the tables of inputs lie, if there are any.
    pub fn order_offset(&self) -> Option<usize> {
        let terms_bytes = self.experts * self.padded_tiles() * size_of::<TileTerms>();
        self.reorders.then(|| self.terms_offset() + terms_bytes)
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

/// The input that each stored column of `rows` multiplies, in the fours that a lane takes.
fn column_table(rows: Rows) -> Vec<u32> {
    let order = rows.column_order();
    let input = |slot: usize| {
        let (lane, place) = (slot / 4 % 4, slot % 4);
        let column = slot / 16 * 16 + 2 * lane + place / 2 * 8 + place % 2;
        order.map_or(column as u32, |order| order[column])
    };
    (0..rows.shape()[1]).map(input).collect()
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

    pub fn upload(
        &mut self,
        experts: &[Rows],
        layout: Layout,
        first_output: usize,
    ) -> Result<Vec<Shard>> {
        let ([outputs, columns], tiles) = (experts[0].shape(), experts[0].tiles());
        if columns % 2 == 1 {
            return Err(self.device.failed(format!(
                "a matrix has {columns} columns; the kernels take an even number"
            )));
        }
        let tile_outputs = experts[0].tile_outputs();
        let reorders =
            layout != Layout::Half && experts.iter().any(|rows| rows.column_order().is_some());
        let order_bytes = if reorders {
            4 * experts.len() * columns
        } else {
            0
        };
        let block_bytes =
            experts.len() * BLOCK_TILES * (layout.tile_bytes(columns) + size_of::<TileTerms>());
        let room = self.device.binding_bytes.saturating_sub(order_bytes);
        let shard_tiles = (room / block_bytes).max(1) * BLOCK_TILES;
        let shard = |first_tile: usize| {
            let tiles = shard_tiles.min(tiles - first_tile);
            let skipped = first_tile * tile_outputs;
            let shard = Shard {
                buffer: self
                    .device
                    .allocate(tiles.div_ceil(BLOCK_TILES) * block_bytes + order_bytes)?,
                layout,
                columns,
                experts: experts.len(),
                tiles,
                first_output: first_output + skipped,
                outputs: (outputs - skipped).min(tiles * tile_outputs),
                reorders,
            };
            self.fill(&shard, experts, first_tile).map(|()| shard)
        };
        (0..tiles).step_by(shard_tiles).map(shard).collect()
    }

    fn fill(&mut self, shard: &Shard, experts: &[Rows], first_tile: usize) -> Result<()> {
        let (tiles, tile_bytes) = (shard.padded_tiles(), shard.layout.tile_bytes(shard.columns));
        let mut terms = vec![TileTerms::default(); experts.len() * tiles];
        let batch_tiles = BATCH_BYTES.div_ceil(tile_bytes);
        for (first, terms) in (0..)
            .step_by(batch_tiles)
            .zip(terms.chunks_mut(batch_tiles))
        {
            self.words.resize(terms.len() * tile_bytes / 4, 0);
            let source = |index: usize| {
                let tile = first + index;
                (experts[tile / tiles], first_tile + tile % tiles)
            };
            pack_tiles(shard.layout, source, &mut self.words, terms);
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
        if let Some(offset) = shard.order_offset() {
            let tables = Vec::from_iter(experts.iter().copied().flat_map(column_table));
            self.device.write(&shard.buffer, offset, &tables);
        }
        Ok(())
    }
}
