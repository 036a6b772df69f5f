//! Facts about a program or a step that every device needs.

use super::tables::StepTables;
use crate::backend::program::{Attention, DeltaNet, Experts, Op, Program};
use crate::backend::{Step, f32_matrix};
use crate::error::{ErrorKind, Result};
use crate::weights::Weight;

impl Program {
    /// The most query heads that share a key-value head, and the most key-value heads.
    pub fn attention_heads(&self) -> (usize, usize) {
        let (mut group, mut kv_heads) = (1, 1);
        for op in self.layers.iter().flatten() {
            if let Op::Attention(op) = op {
                (group, kv_heads) = (group.max(op.heads / op.kv_heads), kv_heads.max(op.kv_heads));
            }
        }
        (group, kv_heads)
    }

    /// Whether the embedding and the head are the same bytes, which a device then stores once.
    pub fn has_tied_head(&self) -> bool {
        let storage = |weight: &Weight| match weight {
            Weight::Dense(dense) => dense.data.as_ptr_range(),
            Weight::Block(block) => block.data.as_ptr_range(),
            Weight::Decomposed(packed) => packed.codes.as_ptr_range(),
        };
        storage(&self.embedding) == storage(&self.head)
    }
}

impl Experts {
    /// The router, with the shared expert's gate as one more row if there is one.
    pub fn router_and_shared_gate(&self) -> Vec<Weight> {
        let gate = self
            .shared
            .iter()
            .map(|it| f32_matrix(&it.gate, [1, it.gate.len()]));
        [self.router.clone()].into_iter().chain(gate).collect()
    }
}

impl DeltaNet {
    /// The values of earlier tokens that the convolution keeps.
    pub fn history_values(&self) -> usize {
        self.convolution.len() / self.taps * (self.taps - 1)
    }

    pub fn state_values(&self) -> usize {
        self.value_heads * self.key_size * self.value_size
    }
}

impl Step {
    /// Refuses what would make a kernel leave its buffers.
    pub fn check(&self, most_tokens: usize, vocabulary: usize) -> Result<()> {
        let mut tokens = self.spans.iter().flat_map(|span| &span.tokens);
        let count = tokens.clone().count();
        if !(1..=most_tokens).contains(&count) {
            return Err(ErrorKind::InferenceFailed.because(format!(
                "a step has {count} tokens; expected 1 to {most_tokens}"
            )));
        }
        match tokens.find(|&&id| id as usize >= vocabulary) {
            Some(id) => Err(ErrorKind::InvalidInput.because(format!(
                "token {id} is outside the model's vocabulary of {vocabulary}"
            ))),
            None => Ok(()),
        }
    }
}

impl StepTables {
    /// The state bytes that a delta net reads, and its multiply-adds.
    pub fn delta_net_work(&self, op: &DeltaNet) -> (usize, usize) {
        let values = op.state_values();
        (
            4 * self.spans.len() * values,
            3 * self.tokens.len() * values,
        )
    }

    /// The cache bytes that attention reads, and its multiply-adds.
    pub fn attention_work(&self, op: &Attention) -> (usize, usize) {
        let window = op.window.unwrap_or(usize::MAX);
        let (mut keys, mut scores) = (0, 0);
        for span in &self.spans {
            let (tokens, end) = (span.tokens as usize, (span.start + span.tokens) as usize);
            keys += end.min(window.saturating_add(tokens));
            scores += tokens * (end - tokens / 2).min(window);
        }
        let size = op.head_size;
        (keys * op.kv_heads * size * 4, scores * op.heads * size * 2)
    }
}
