//! The output head: hidden rows to logits and tokens.

use std::sync::{Arc, OnceLock};

use super::Machine;
use super::disjoint::grown;
use super::linear::project_one;
use super::matrix::Matrix;
use super::packed::Input;
use crate::backend::{Allowed, Draw, Program, ReadRequest, ReadResult, cpu::sampler};
use crate::error::{ErrorKind, Result};

/// Logits held at once, which bounds memory when a step reads many positions.
const MOST_LOGITS: usize = 6 << 20;

/// The head's weights for all tokens, or for some.
struct Projection {
    matrix: Matrix,
    bias: Option<Arc<[f32]>>,
    cap: Option<f32>,
}

impl Projection {
    fn select(&self, ids: &[u32]) -> Self {
        let select = |bias: &[f32]| ids.iter().map(|&id| bias[id as usize]).collect();
        Self {
            matrix: self.matrix.select(ids),
            bias: self.bias.as_deref().map(select),
            cap: self.cap,
        }
    }

    fn run(&self, machine: &mut Machine, input: Input, rows: &[usize], logits: &mut [f32]) {
        let matrix = &self.matrix;
        project_one(machine, input, matrix, self.bias.as_deref(), rows, logits);
        if let Some(cap) = self.cap {
            let kernels = machine.kernels.clone();
            machine.for_rows(logits, matrix.rows, |_, row| kernels.soft_cap(cap, row));
        }
    }
}

pub struct LmHead {
    projection: Projection,
    logits: Vec<f32>,
    /// The logits of the few tokens that some reads allow.
    selected: Vec<f32>,
}

fn few_tokens(request: &ReadRequest) -> Option<&[u32]> {
    match request {
        ReadRequest::Token(Draw {
            allowed: Allowed::Few(ids),
            ..
        }) => Some(ids),
        _ => None,
    }
}

impl LmHead {
    pub fn new(program: &Program) -> Self {
        Self {
            projection: Projection {
                matrix: Matrix::new(&program.head),
                bias: program.head_bias.clone(),
                cap: program.logit_cap,
            },
            logits: Vec::new(),
            selected: Vec::new(),
        }
    }

    /// Answers `requests[row]` for each row of `input`.
    pub fn sample(
        &mut self,
        machine: &mut Machine,
        input: Input,
        requests: &[ReadRequest],
    ) -> Result<Vec<ReadResult>> {
        let vocabulary = self.projection.matrix.rows;
        let results: Vec<_> = requests.iter().map(|_| OnceLock::new()).collect();
        let (few, all): (Vec<_>, Vec<_>) =
            (0..requests.len()).partition(|&row| few_tokens(&requests[row]).is_some());
        let at_once = MOST_LOGITS.div_ceil(vocabulary);
        for rows in all.chunks(at_once) {
            let logits = grown(&mut self.logits, rows.len() * vocabulary);
            self.projection.run(machine, input, rows, logits);
            let logits = &*logits;
            machine.pool.run(rows.len(), |index| {
                let logits = &logits[index * vocabulary..][..vocabulary];
                results[rows[index]]
                    .get_or_init(|| sampler::answer(&requests[rows[index]], logits));
            });
        }
        for rows in few.chunks(at_once) {
            let lists = rows.iter().filter_map(|&row| few_tokens(&requests[row]));
            let mut ids: Vec<u32> = lists.flatten().copied().collect();
            ids.sort_unstable();
            ids.dedup();
            ids.truncate(ids.partition_point(|&id| (id as usize) < vocabulary));
            if ids.is_empty() {
                return Err(ErrorKind::InferenceFailed.because(
                    "the constraint allows only tokens that the model has no logits for",
                ));
            }
            let selected = grown(&mut self.selected, rows.len() * ids.len());
            self.projection
                .select(&ids)
                .run(machine, input, rows, selected);
            // The sampler reads only the allowed tokens, so one row of logits serves all in turn.
            let logits = grown(&mut self.logits, vocabulary);
            for (&row, selected) in rows.iter().zip(selected.chunks(ids.len())) {
                ids.iter()
                    .zip(selected)
                    .for_each(|(&id, &logit)| logits[id as usize] = logit);
                results[row].get_or_init(|| sampler::answer(&requests[row], logits));
            }
        }
        results.into_iter().flat_map(OnceLock::into_inner).collect()
    }
}
