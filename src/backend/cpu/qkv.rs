//! Queries and keys on their way into attention: their norms, the rotation, and the cache.

use std::sync::Arc;

use half::f16;

use super::cache::LayerCache;
use super::disjoint::grown;
use super::isa::prefetch_all;
use super::kernels::Kernels;
use super::{Machine, Place};
use crate::backend::PAGE_TOKENS;
use crate::backend::program::{Attention, Norm, Rope};

const LARGEST_HEAD: usize = 256;

/// The rotation of each token of a step.
pub struct Angles {
    pub rope: Arc<Rope>,
    /// Per token, its cosines and then its sines.
    table: Vec<f32>,
}

impl Angles {
    pub fn new(machine: &mut Machine, rope: &Arc<Rope>, places: &[Place]) -> Self {
        let pairs = rope.frequencies.len();
        let mut table = vec![0.0; 2 * pairs * places.len()];
        machine.for_rows(&mut table, 2 * pairs, |row, table| {
            let frequencies = rope.frequencies_for(places[row].long_rope);
            for (pair, frequency) in frequencies.iter().enumerate() {
                let (sine, cosine) = (places[row].position as f32 * frequency).sin_cos();
                (table[pair], table[pairs + pair]) =
                    (cosine * rope.magnitude, sine * rope.magnitude);
            }
        });
        Self {
            rope: Arc::clone(rope),
            table,
        }
    }

    pub fn rotate(&self, kernels: &dyn Kernels, row: usize, head: &mut [f32]) {
        let pairs = self.rope.frequencies.len();
        let angles = &self.table[2 * pairs * row..][..2 * pairs];
        kernels.rotate(self.rope.interleaved, angles, head);
    }
}

/// Applies the query and key norms that span all heads, if the layer has them.
pub fn normed_across<'a>(
    machine: &mut Machine,
    op: &Attention,
    rows: &'a [f32],
    room: &'a mut Vec<f32>,
) -> &'a [f32] {
    if !op.norms_across_heads {
        return rows;
    }
    let (queries, keys) = (op.heads * op.head_size, op.kv_heads * op.head_size);
    let width = queries + 2 * keys;
    let parts = [
        (&op.query_norm, 0..queries),
        (&op.key_norm, queries..queries + keys),
        (&None, queries + keys..width),
    ];
    let (normed, kernels) = (grown(room, rows.len()), machine.kernels.clone());
    machine.for_rows(normed, width, |row, normed| {
        for (norm, columns) in parts.clone() {
            let (from, to) = (&rows[row * width..][columns.clone()], &mut normed[columns]);
            match norm {
                Some(norm) => kernels.normalize(norm, from, to),
                None => to.copy_from_slice(from),
            }
        }
    });
    normed
}

/// One layer's projections for a step.
#[derive(Clone, Copy)]
pub struct Heads<'a> {
    pub op: &'a Attention,
    pub input: &'a [f32],
    pub places: &'a [Place<'a>],
    pub angles: &'a Angles,
}

impl Heads<'_> {
    /// Head-sized part `part` of a row: queries (each with its gate), keys, then values.
    fn part(&self, row: usize, part: usize) -> &[f32] {
        let parts = self.query_parts() + 2 * self.op.kv_heads;
        &self.input[(row * parts + part) * self.op.head_size..][..self.op.head_size]
    }

    fn query_parts(&self) -> usize {
        self.op.heads << usize::from(self.op.gated)
    }

    fn norm_and_rope(
        &self,
        kernels: &dyn Kernels,
        row: usize,
        part: usize,
        norm: Option<&Norm>,
        to: &mut [f32],
    ) {
        match norm.filter(|_| !self.op.norms_across_heads) {
            Some(norm) => kernels.normalize(norm, self.part(row, part), to),
            None => to.copy_from_slice(self.part(row, part)),
        }
        self.angles.rotate(kernels, row, to);
    }

    /// The query, scaled so that its products are the scores.
    pub fn query(&self, kernels: &dyn Kernels, row: usize, head: usize, to: &mut [f32]) {
        let part = head << usize::from(self.op.gated);
        self.norm_and_rope(kernels, row, part, self.op.query_norm.as_ref(), to);
        to.iter_mut().for_each(|value| *value *= self.op.scale);
    }

    pub fn prefetch_query(&self, row: usize, head: usize) {
        prefetch_all::<1, _>(self.part(row, head << usize::from(self.op.gated)));
    }

    pub fn gate(&self, row: usize, head: usize) -> Option<&[f32]> {
        self.op.gated.then(|| self.part(row, 2 * head + 1))
    }

    /// Puts every token's keys and values in the cache.
    pub fn store(&self, machine: &mut Machine, cache: LayerCache) {
        let (op, kernels) = (self.op, &*machine.kernels);
        let chunks = self.places.len().div_ceil(PAGE_TOKENS);
        machine.pool.run(op.kv_heads * chunks, |item| {
            let (head, first) = (item / chunks, item % chunks * PAGE_TOKENS);
            let rotated = &mut [0.0; LARGEST_HEAD][..op.head_size];
            let key = &mut [f16::ZERO; LARGEST_HEAD][..op.head_size];
            let value = &mut [f16::ZERO; LARGEST_HEAD][..op.head_size];
            let part = self.query_parts() + head;
            for (row, place) in self.places.iter().enumerate().skip(first).take(PAGE_TOKENS) {
                // Rows lie pages apart, where no hardware prefetcher follows.
                let later = (row + 2).min(self.places.len() - 1);
                prefetch_all::<1, _>(self.part(later, part));
                prefetch_all::<1, _>(self.part(later, part + op.kv_heads));
                if let Some(next) = self.places.get(row + 1).map(Place::page)
                    && next != place.page()
                {
                    cache.prefetch_keys(next, head);
                }
                self.norm_and_rope(kernels, row, part, op.key_norm.as_ref(), rotated);
                kernels.narrow(rotated, key);
                kernels.narrow(self.part(row, part + op.kv_heads), value);
                // SAFETY: no two tokens of a step have the same place, and nothing attends yet.
                unsafe { cache.store(place.page(), head, place.position, key, value) };
            }
        });
    }
}
