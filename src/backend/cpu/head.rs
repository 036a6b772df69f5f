//! The output head: hidden rows to logits and tokens.

use std::sync::OnceLock;

use super::Machine;
use super::disjoint::grown;
use super::linear::project_one;
use super::matrix::Matrix;
use super::packed::Input;
use crate::backend::{Allowed, Draw, Pick, Want, sampler};
use crate::error::{ErrorKind, Result};

/// Logits held at once, which bounds memory when a step reads many positions.
const MOST_LOGITS: usize = 6 << 20;

pub struct Head {
    matrix: Matrix,
    logits: Vec<f32>,
    /// The logits of the few tokens that some reads allow.
    selected: Vec<f32>,
}

fn few_tokens(want: &Want) -> Option<&[u32]> {
    match want {
        Want::Token(Draw {
            allowed: Allowed::Few(ids),
            ..
        }) => Some(ids),
        _ => None,
    }
}

impl Head {
    pub fn new(matrix: Matrix) -> Self {
        Self {
            matrix,
            logits: Vec::new(),
            selected: Vec::new(),
        }
    }

    /// Answers `wants[row]` for each row of `input`.
    pub fn pick(
        &mut self,
        machine: &mut Machine,
        input: Input,
        wants: &[Want],
    ) -> Result<Vec<Pick>> {
        let vocabulary = self.matrix.rows;
        let picks: Vec<_> = wants.iter().map(|_| OnceLock::new()).collect();
        let (few, all): (Vec<_>, Vec<_>) =
            (0..wants.len()).partition(|&row| few_tokens(&wants[row]).is_some());
        let at_once = MOST_LOGITS.div_ceil(vocabulary);
        for rows in all.chunks(at_once) {
            let logits = grown(&mut self.logits, rows.len() * vocabulary);
            project_one(machine, input, &self.matrix, rows, logits);
            let logits = &*logits;
            machine.pool.run(rows.len(), |index| {
                let logits = &logits[index * vocabulary..][..vocabulary];
                picks[rows[index]].get_or_init(|| sampler::answer(&wants[rows[index]], logits));
            });
        }
        for rows in few.chunks(at_once) {
            let mut ids: Vec<u32> = rows
                .iter()
                .filter_map(|&row| few_tokens(&wants[row]))
                .flatten()
                .copied()
                .collect();
            ids.sort_unstable();
            ids.dedup();
            ids.truncate(ids.partition_point(|&id| (id as usize) < vocabulary));
            if ids.is_empty() {
                return Err(ErrorKind::InferenceFailed.because(
                    "the constraint allows only tokens that the model has no logits for",
                ));
            }
            let selected = grown(&mut self.selected, rows.len() * ids.len());
            project_one(machine, input, &self.matrix.select(&ids), rows, selected);
            // The sampler reads only the allowed tokens, so one row of logits serves all in turn.
            let logits = grown(&mut self.logits, vocabulary);
            for (&row, selected) in rows.iter().zip(selected.chunks(ids.len())) {
                ids.iter()
                    .zip(selected)
                    .for_each(|(&id, &logit)| logits[id as usize] = logit);
                picks[row].get_or_init(|| sampler::answer(&wants[row], logits));
            }
        }
        picks.into_iter().flat_map(OnceLock::into_inner).collect()
    }
}
