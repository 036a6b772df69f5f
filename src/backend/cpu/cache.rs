//! One layer's keys and values in the pages of the cache, as half floats.
//!
//! Per page and head, keys are `[head_size, positions]` and values `[strips, positions, 32]`, so
//! that both are tiles of the float matmul as they lie.

use half::f16;

use super::isa::prefetch_all;
use super::kernels::UNIT_ROWS;
use super::slots::Slots;
use crate::backend::program::Attention;
use crate::backend::{PAGE_TOKENS, PageId};

const _: () = assert!(PAGE_TOKENS == UNIT_ROWS);

pub type Line = [f16; UNIT_ROWS];

#[derive(Clone, Copy)]
pub struct LayerCache<'a> {
    pub pages: &'a Slots<f16>,
    /// Where this layer starts in a page.
    pub offset: usize,
    pub head_size: usize,
}

/// The lines of one head in one page.
fn head_lines(head_size: usize) -> usize {
    head_size + head_size.next_multiple_of(UNIT_ROWS)
}

/// The values that a layer takes in a page.
pub fn layer_length(op: &Attention) -> usize {
    op.kv_heads * head_lines(op.head_size) * UNIT_ROWS
}

impl<'a> LayerCache<'a> {
    fn head(&self, page: PageId, head: usize) -> *mut Line {
        let length = head_lines(self.head_size) * UNIT_ROWS;
        self.pages
            .pointer(page, self.offset + head * length, length)
            .cast()
    }

    /// Keys and values.
    ///
    /// # Safety
    /// No `store` may run while they are in use.
    pub unsafe fn read(&self, page: PageId, head: usize) -> [&'a [Line]; 2] {
        // SAFETY: `head` checks the bounds; the caller vouches that nothing writes.
        let lines = unsafe {
            std::slice::from_raw_parts(self.head(page, head), head_lines(self.head_size))
        };
        lines.split_at(self.head_size).into()
    }

    /// Storing one key writes to every line of its page's keys.
    pub fn prefetch_keys(&self, page: PageId, head: usize) {
        let first = self.head(page, head);
        prefetch_all::<2, _>(std::ptr::slice_from_raw_parts(first, self.head_size));
    }

    /// # Safety
    /// Nothing else may use this position of this head meanwhile.
    pub unsafe fn store(
        &self,
        page: PageId,
        head: usize,
        position: usize,
        key: &[f16],
        value: &[f16],
    ) {
        assert!(key.len() == self.head_size && value.len() == self.head_size);
        let (lines, slot) = (self.head(page, head), position % PAGE_TOKENS);
        // SAFETY: `head` checks the bounds; the caller vouches for sole use.
        unsafe {
            for (dimension, &key) in key.iter().enumerate() {
                lines.add(dimension).cast::<f16>().add(slot).write(key);
            }
            for (strip, value) in value.chunks(UNIT_ROWS).enumerate() {
                let line = lines.add(self.head_size + strip * PAGE_TOKENS + slot);
                line.cast::<f16>()
                    .copy_from_nonoverlapping(value.as_ptr(), value.len());
            }
        }
    }
}
