//! Reference-counted ids of pages or states.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

pub struct Pool {
    references: Vec<u32>,
    /// Lowest first: memory that has been touched is much cheaper than fresh memory.
    free: BinaryHeap<Reverse<u32>>,
    capacity: usize,
}

impl Pool {
    pub fn new(capacity: usize) -> Self {
        Self {
            references: Vec::new(),
            free: BinaryHeap::new(),
            capacity,
        }
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// An id that has been used before.
    pub fn reuse(&mut self) -> Option<u32> {
        let Reverse(id) = self.free.pop()?;
        self.references[id as usize] = 1;
        Some(id)
    }

    /// A used id if there is one, else a new one.
    pub fn take(&mut self) -> Option<u32> {
        self.reuse().or_else(|| {
            (self.references.len() < self.capacity).then(|| {
                self.references.push(1);
                self.references.len() as u32 - 1
            })
        })
    }

    pub fn share(&mut self, id: u32) {
        self.references[id as usize] += 1;
    }

    pub fn is_shared(&self, id: u32) -> bool {
        self.references[id as usize] > 1
    }

    pub fn release(&mut self, ids: impl IntoIterator<Item = u32>) {
        for id in ids {
            self.references[id as usize] -= 1;
            if self.references[id as usize] == 0 {
                self.free.push(Reverse(id));
            }
        }
    }
}
