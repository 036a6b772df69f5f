//! Keeps what else the model might have drawn, to say in the end how sure it was of each value.

use serde_json::{Map, Value};

use super::output::Output;
use crate::backend::Allowed;
use crate::backend::cpu::log_sum_exp;
use crate::backend::cpu::sampler::ranked;
use crate::constraint::Drawn;

/// Of a draw among many tokens.
const CANDIDATES: usize = 16;

pub struct Candidates {
    /// The index of the drawn token in the output.
    pub step: usize,
    probabilities: Vec<(u32, f64)>,
}

impl Candidates {
    pub fn new(step: usize, chosen: u32, allowed: &Allowed, logits: &[f32]) -> Self {
        let mut tokens = match allowed {
            Allowed::Few(tokens) => tokens.to_vec(),
            _ => ranked(logits, CANDIDATES).iter().map(|it| it.id).collect(),
        };
        tokens.retain(|&token| token != chosen && allowed.contains(token));
        let total = log_sum_exp(logits);
        let weighed = |token: u32| (token, (f64::from(logits[token as usize]) - total).exp());
        let probabilities = tokens.into_iter().chain([chosen]).map(weighed).collect();
        Self {
            step,
            probabilities,
        }
    }
}

/// For an output that has ended with the valid `value`.
pub fn fields(
    output: &mut Output,
    draws: &[Candidates],
    value: &Value,
) -> Option<Map<String, Value>> {
    let (rest, first) = (output.rest(), output.answer_start()?);
    let (mut text, mut offsets) = (Vec::new(), vec![0]);
    for index in first..output.written().len() {
        text.extend(output.piece(index));
        offsets.push(text.len());
    }
    text.extend(rest);
    let bytes = |token| output.tokenizer.token_bytes(token);
    let drawn = draws.iter().filter_map(|draw| {
        let index = draw.step.checked_sub(first)?;
        Some(Drawn {
            piece: *offsets.get(index)?..*offsets.get(index + 1)?,
            chosen: bytes(output.written()[draw.step]),
            candidates: (draw
                .probabilities
                .iter()
                .map(|&(token, it)| (bytes(token), it)))
            .collect(),
        })
    });
    let mut fields = output
        .constraint()?
        .confidence(&text, &Vec::from_iter(drawn))?;
    // A null that stood for no key is not printed.
    fields.retain(|pointer, _| value.pointer(pointer).is_some());
    Some(fields)
}
