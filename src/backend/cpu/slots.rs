//! Equal slots of memory, for cache pages and recurrent states, mapped as ids are first used.

use std::marker::PhantomData;

use bytemuck::Pod;
use memmap2::{MmapOptions, MmapRaw};

use crate::error::{ErrorKind, Result};

/// Slots are mapped together, so that huge pages cover them.
const SLAB_BYTES: usize = 64 << 20;
const HUGE_PAGE: usize = 2 << 20;

pub struct Slots<T> {
    /// Values in a slot.
    length: usize,
    per_slab: usize,
    slabs: Vec<MmapRaw>,
    values: PhantomData<T>,
}

impl<T: Pod + Sync> Slots<T> {
    pub fn new(length: usize) -> Self {
        let per_slab = SLAB_BYTES.div_ceil((length * size_of::<T>()).max(1));
        Self {
            length,
            per_slab,
            slabs: Vec::new(),
            values: PhantomData,
        }
    }

    pub fn slot_bytes(&self) -> usize {
        self.length * size_of::<T>()
    }

    /// Makes slot `id` exist. It reads as zeros, and costs no memory, until it is written.
    pub fn reserve(&mut self, id: u32) -> Result<()> {
        while self.length > 0 && self.slabs.len() * self.per_slab <= id as usize {
            let bytes = (self.per_slab * self.slot_bytes()).next_multiple_of(HUGE_PAGE);
            let slab = MmapOptions::new().len(bytes).map_anon().map_err(|error| {
                ErrorKind::InferenceFailed.because(format!("no memory for the cache: {error}"))
            })?;
            // Only a hint: without it the same memory comes in small pages.
            #[cfg(target_os = "linux")]
            let _ = slab.advise(memmap2::Advice::HugePage);
            self.slabs.push(slab.into());
        }
        Ok(())
    }

    /// The first of `length` values from `start` of a reserved slot, which are checked to exist.
    pub fn pointer(&self, id: u32, start: usize, length: usize) -> *mut T {
        assert!(start + length <= self.length);
        let (slab, slot) = (id as usize / self.per_slab, id as usize % self.per_slab);
        self.slabs[slab]
            .as_mut_ptr()
            .cast::<T>()
            .wrapping_add(slot * self.length + start)
    }

    pub fn copy(&mut self, pool: &mut super::Pool, from: u32, to: u32) -> Result<()> {
        const PART: usize = 1 << 16;
        self.reserve(from.max(to))?;
        pool.run(self.length.div_ceil(PART), |part| {
            let start = part * PART;
            let length = PART.min(self.length - start);
            // SAFETY: the parts are separate, and `self` is borrowed uniquely.
            unsafe {
                self.pointer(to, start, length)
                    .copy_from(self.pointer(from, start, length), length)
            };
        });
        Ok(())
    }
}
