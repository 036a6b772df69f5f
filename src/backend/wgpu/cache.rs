//! Pages or recurrent states: a buffer for each layer, which grows as higher ids come into use.

use wgpu::Buffer;

use super::device::Device;
use super::kernel::{Kernel, Launch};
use super::workspace::Workspace;
use crate::error::Result;

/// An index into `Slots`' buffers.
pub type BufferId = usize;

#[derive(Default)]
pub struct Slots {
    /// Each with the size of one slot in it, a multiple of 16.
    buffers: Vec<(Buffer, usize)>,
    count: usize,
    /// The most that there is room for.
    limit: usize,
    /// Copies wait for the next step, to share its submission.
    copies: Vec<[u32; 2]>,
}

impl Slots {
    pub fn add_buffer(&mut self, device: &Device, slot_bytes: usize) -> Result<BufferId> {
        self.buffers.push((device.allocate(0)?, slot_bytes));
        Ok(self.buffers.len() - 1)
    }

    pub fn buffer(&self, id: BufferId) -> &Buffer {
        &self.buffers[id].0
    }

    /// The size of one slot over all layers.
    pub fn slot_bytes(&self) -> usize {
        self.buffers.iter().map(|(_, bytes)| bytes).sum()
    }

    /// Takes as much of `room` as keeps each buffer within a binding, and returns that.
    pub fn limit_to(&mut self, device: &Device, room: usize) -> usize {
        let largest = self.buffers.iter().map(|&(_, bytes)| bytes).max();
        let Some(bindable) = device.binding_bytes.checked_div(largest.unwrap_or(0)) else {
            return room;
        };
        self.limit = bindable.min(room / self.slot_bytes());
        self.limit * self.slot_bytes()
    }

    pub fn copy(&mut self, from: u32, to: u32) {
        self.copies.push([from, to]);
    }

    /// Makes sure that these ids exist, and returns the copies that were asked for since last time.
    pub fn prepare(
        &mut self,
        workspace: &mut Workspace,
        ids: impl Iterator<Item = u32>,
    ) -> Result<Vec<Launch>> {
        let highest = ids.chain(self.copies.as_flattened().iter().copied()).max();
        let needed = highest.map_or(0, |id| id as usize + 1);
        if needed > self.count {
            workspace.unbind();
            self.grow(
                &workspace.device,
                (needed + needed / 3 + 3).min(self.limit).max(needed),
            )?;
        }
        let copies = self.copies.drain(..).flat_map(|[from, to]| {
            self.buffers.iter().map(move |(buffer, bytes)| {
                Launch::new(
                    Kernel::Copy,
                    [(bytes / 16).div_ceil(256), 1, 1],
                    &[],
                    &[buffer],
                )
                .count("size", bytes / 16)
                .count("source", from as usize)
                .count("destination", to as usize)
            })
        });
        Ok(copies.collect())
    }

    fn grow(&mut self, device: &Device, count: usize) -> Result<()> {
        for (buffer, bytes) in &mut self.buffers {
            let old = std::mem::replace(buffer, device.allocate(count * *bytes)?);
            if self.count > 0 {
                let mut encoder = device.encoder();
                encoder.copy_buffer_to_buffer(&old, 0, buffer, 0, old.size());
                device.submit(encoder)?;
                // So that only one layer at a time is held twice.
                device.wait()?;
            }
        }
        self.count = count;
        Ok(())
    }
}
