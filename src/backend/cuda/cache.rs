//! Pages and recurrent states on the card, allocated when their ids are first used.
//!
//! Pages come in slabs that are ordered by layer, so that one layer's attention touches little of the
//! address space.

use super::device::{Device, Launch};
use super::parameters::{Address, CopyPage, Kernel};
use crate::backend::program::{Attention, DeltaNet};
use crate::backend::{PAGE_TOKENS, PageId, StateId};
use crate::error::Result;

const SLAB_PAGES: usize = 32;
/// A page's keys or values for 64 dimensions of a head.
const PANEL_BYTES: usize = PAGE_TOKENS * 64 * 2;

pub fn padded_head_size(op: &Attention) -> usize {
    op.head_size.next_power_of_two().max(64)
}

#[derive(Clone, Default)]
pub struct CacheLayout {
    /// In panels: where each layer starts in a slab, and its size in a page.
    layers: Vec<[u32; 2]>,
    pub page_bytes: usize,
    pub state_bytes: usize,
}

impl CacheLayout {
    /// Returns where the layer starts in a slab.
    pub fn add_attention(&mut self, op: &Attention) -> u64 {
        let (offset, panels) = (
            self.page_bytes * SLAB_PAGES,
            op.kv_heads * 2 * padded_head_size(op) / 64,
        );
        self.layers
            .push([(offset / PANEL_BYTES) as u32, panels as u32]);
        self.page_bytes += panels * PANEL_BYTES;
        offset as u64
    }

    /// Returns where the layer starts in a state.
    pub fn add_delta_net(&mut self, op: &DeltaNet) -> u64 {
        let offset = self.state_bytes;
        self.state_bytes += 4 * (op.history_values() + op.state_values());
        offset as u64
    }

    pub fn slab_bytes(&self) -> usize {
        self.page_bytes * SLAB_PAGES
    }
}

pub struct Cache {
    layout: CacheLayout,
    layers: Address,
    slabs: Vec<Address>,
    states: Vec<Address>,
}

impl Cache {
    pub fn new(device: &Device, layout: CacheLayout) -> Result<Self> {
        Ok(Self {
            layers: device.upload(&layout.layers)?,
            layout,
            slabs: Vec::new(),
            states: Vec::new(),
        })
    }

    /// Makes sure that all ids up to these exist.
    pub fn reserve(&mut self, device: &Device, page: PageId, state: StateId) -> Result<()> {
        while self.slabs.len() <= page as usize / SLAB_PAGES {
            self.slabs.push(device.allocate(self.layout.slab_bytes())?);
        }
        while self.layout.state_bytes > 0 && self.states.len() <= state as usize {
            self.states.push(device.allocate(self.layout.state_bytes)?);
        }
        Ok(())
    }

    /// The slab's address, whose low byte is free, plus the page's index in it.
    pub fn page(&self, id: PageId) -> u64 {
        self.slabs[id as usize / SLAB_PAGES] + u64::from(id) % SLAB_PAGES as u64
    }

    pub fn state(&self, id: StateId) -> Address {
        self.states.get(id as usize).copied().unwrap_or_default()
    }

    pub fn copy_page(
        &mut self,
        device: &Device,
        from: PageId,
        to: PageId,
        tokens: usize,
    ) -> Result<()> {
        let sizes = self.layout.layers.iter().map(|layer| layer[1] as usize);
        let Some(panels) = sizes.max() else {
            return Ok(());
        };
        self.reserve(device, from.max(to), 0)?;
        let copy = CopyPage {
            from: self.page(from),
            to: self.page(to),
            layers: self.layers,
            tokens: tokens as u32,
            unused: 0,
        };
        let grid = [panels, self.layout.layers.len(), 1];
        device.run([&Launch::new(Kernel::CopyPage, grid, 256, copy)])
    }

    pub fn copy_state(&mut self, device: &Device, from: StateId, to: StateId) -> Result<()> {
        if self.layout.state_bytes == 0 {
            return Ok(());
        }
        self.reserve(device, 0, from.max(to))?;
        device.copy(self.state(from), self.state(to), self.layout.state_bytes)
    }
}
