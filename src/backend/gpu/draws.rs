//! A step's draws as the tables that a sampling kernel reads.

use std::collections::HashMap;

use bytemuck::{Pod, Zeroable};

use crate::backend::{Allowed, Draw, ReadRequest};

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct DrawEntry {
    noise_key: u64,
    /// The variant of `Allowed`.
    allowed: u32,
    row: u32,
    /// The ids to look at, or the length of a list of few.
    candidates: u32,
    allowed_at: u32,
    penalized_at: u32,
    penalized: u32,
    top_k: u32,
    temperature: f32,
    top_p: f32,
    floor: f32,
    penalty: f32,
    unused: u32,
}

/// How many tokens a draw keeps: 1 if it is greedy, and 0 for no limit.
pub fn top_k(draw: &Draw, vocabulary: usize) -> usize {
    if draw.sampling.is_greedy() {
        1
    } else {
        draw.sampling.top_k.min(vocabulary)
    }
}

#[derive(Default)]
pub struct Draws<'a> {
    pub entries: Vec<DrawEntry>,
    /// Laid end to end, these are what the entries point into. A mask that draws share is here once.
    pub lists: Vec<&'a [u32]>,
    places: HashMap<(*const u32, usize), u32>,
    words: usize,
}

impl<'a> Draws<'a> {
    pub fn new(requests: &'a [ReadRequest], vocabulary: usize) -> Self {
        let mut draws = Self::default();
        for (row, request) in (0..).zip(requests) {
            if let ReadRequest::Token(draw) = request {
                draws.add(row, draw, vocabulary);
            }
        }
        draws
    }

    fn add(&mut self, row: u32, draw: &'a Draw, vocabulary: usize) {
        let (allowed, candidates, list) = match &draw.allowed {
            Allowed::Below(end) => (0, *end as usize, &[][..]),
            Allowed::Few(ids) => (
                1,
                ids.partition_point(|&id| (id as usize) < vocabulary),
                &ids[..],
            ),
            Allowed::Mask(words) => (2, words.len() * 32, &words[..]),
        };
        let sampling = &draw.sampling;
        let entry = DrawEntry {
            noise_key: draw.noise_key(),
            allowed,
            row,
            candidates: candidates.min(vocabulary) as u32,
            allowed_at: self.place(list),
            penalized_at: self.place(&draw.penalized),
            penalized: draw.penalized.len() as u32,
            top_k: top_k(draw, vocabulary) as u32,
            temperature: sampling.temperature,
            top_p: sampling.top_p,
            floor: sampling.floor(),
            penalty: sampling.repeat_penalty,
            unused: 0,
        };
        self.entries.push(entry);
    }

    fn place(&mut self, list: &'a [u32]) -> u32 {
        *self
            .places
            .entry((list.as_ptr(), list.len()))
            .or_insert_with(|| {
                self.lists.push(list);
                self.words += list.len();
                (self.words - list.len()) as u32
            })
    }
}
