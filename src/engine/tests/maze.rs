//! A constraint with forced runs, single tokens, masks and dead ends in places that a hash picks.

use std::collections::HashSet;

use super::fake::{END, LOGITS, hash};
use crate::backend::Allowed;
use crate::constraint::Matcher;
use crate::error::Result;

/// A retreat goes back to the last multiple of this.
const BLOCK: usize = 6;

#[derive(Clone)]
pub struct Maze {
    seed: u64,
    length: usize,
    retreats_left: usize,
    tokens: Vec<u32>,
    /// Hashes of beginnings that led to dead ends.
    banned: HashSet<u64>,
}

impl Maze {
    pub fn new(seed: u64, length: usize, retreats: usize) -> Self {
        Self {
            seed,
            length,
            retreats_left: retreats,
            tokens: Vec::new(),
            banned: HashSet::new(),
        }
    }

    fn key(&self) -> u64 {
        hash(self.seed, &self.tokens)
    }

    fn block_start(&self) -> usize {
        self.tokens.len().saturating_sub(1) / BLOCK * BLOCK
    }
}

impl Matcher for Maze {
    fn allowed(&mut self) -> Result<Option<Allowed>> {
        let key = self.key();
        let mut ids: Vec<u32> = (u32::from(b'a')..=u32::from(b'h')).collect();
        ids.retain(|&id| !self.banned.contains(&hash(key, &[id])));
        if !self.tokens.len().is_multiple_of(BLOCK) {
            ids.truncate([0, 1, 1, 3, 8][(key % 29).min(4) as usize]);
        }
        if key % 7 == 3 {
            ids.push(END);
        }
        let mut mask = [0; LOGITS.div_ceil(32)];
        for &id in &ids {
            mask[id as usize / 32] |= 1 << (id % 32);
        }
        Ok(match key % 2 {
            _ if ids.is_empty() => None,
            0 => Some(Allowed::Few(ids.into())),
            _ => Some(Allowed::Mask(mask.into())),
        })
    }

    /// Unlike what `allowed` says at the same place, so that asking the wrong one shows.
    fn forced(&mut self) -> Result<Vec<u32>> {
        let to_block_end = (BLOCK - self.tokens.len() % BLOCK) % BLOCK;
        let length = (self.key() % 17).saturating_sub(13) as usize;
        Ok(vec![b'='.into(); length.min(to_block_end)])
    }

    fn consume(&mut self, token: u32) -> Result<()> {
        assert_ne!(token, END);
        self.tokens.push(token);
        Ok(())
    }

    fn rollback(&mut self, tokens: usize) -> Result<()> {
        self.tokens.truncate(self.tokens.len() - tokens);
        Ok(())
    }

    fn is_complete(&mut self) -> bool {
        self.tokens.len() >= self.length
    }

    fn retreat(&mut self) -> Result<Option<usize>> {
        if self.retreats_left == 0 || self.tokens.len().is_multiple_of(BLOCK) {
            return Ok(None);
        }
        self.retreats_left -= 1;
        let (start, taken_back) = (self.block_start(), self.unsettled());
        self.banned.insert(hash(self.seed, &self.tokens[..=start]));
        self.tokens.truncate(start);
        Ok(Some(taken_back))
    }

    fn unsettled(&self) -> usize {
        self.tokens.len() - self.block_start()
    }
}
