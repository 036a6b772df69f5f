//! Weights from the memory map to the card: converted on all cores while the last batch travels.

use cudarc::driver::CudaEvent;

use super::device::{Device, Pinned};
use super::parameters::Matrix;
use crate::backend::gpu::layout::{BLOCK_TILES, Layout, Rows};
use crate::backend::gpu::pack::{TileTerms, pack_tiles};
use crate::error::Result;

const BATCH_BYTES: usize = 16 << 20;

pub struct Uploader<'a> {
    device: &'a Device,
    /// Each with the event of its last copy.
    buffers: [(Pinned, CudaEvent); 2],
}

/// A matrix on the card, or one for each expert.
#[derive(Clone, Copy)]
pub struct Part {
    pub matrix: Matrix,
    pub layout: Layout,
}

impl<'a> Uploader<'a> {
    pub fn new(device: &'a Device) -> Result<Self> {
        let buffer = || {
            Result::<_>::Ok((
                Pinned::new(device, BATCH_BYTES)?,
                device.card().new_event(None)?,
            ))
        };
        Ok(Self {
            device,
            buffers: [buffer()?, buffer()?],
        })
    }

    pub fn upload(
        &mut self,
        experts: &[Rows],
        layout: Layout,
        first_output: usize,
    ) -> Result<Part> {
        let [outputs, columns] = experts[0].shape();
        let tiles = experts[0].tiles().next_multiple_of(BLOCK_TILES);
        let tile_bytes = layout.tile_bytes(columns);
        let mut terms = vec![TileTerms::default(); experts.len() * tiles];
        let chunks = self.device.allocate(terms.len() * tile_bytes)?;
        let batch_tiles = BATCH_BYTES / tile_bytes;
        for (batch, terms) in terms.chunks_mut(batch_tiles).enumerate() {
            let (first, bytes) = (batch * batch_tiles, terms.len() * tile_bytes);
            self.buffers.swap(0, 1);
            let (buffer, copied) = &mut self.buffers[0];
            copied.synchronize()?;
            let words: &mut [u32] = bytemuck::cast_slice_mut(&mut buffer.bytes_mut()[..bytes]);
            let source = |index| (experts[(first + index) / tiles], (first + index) % tiles);
            pack_tiles(layout, source, words, terms);
            self.device
                .send(buffer, bytes, chunks + (first * tile_bytes) as u64)?;
            copied.record(&self.device.stream)?;
        }
        let matrix = Matrix {
            chunks,
            terms: self.device.upload(&terms)?,
            layout: layout as u32,
            tiles: experts[0].tiles() as u32,
            outputs: outputs as u32,
            first_output: first_output as u32,
        };
        Ok(Part { matrix, layout })
    }
}
