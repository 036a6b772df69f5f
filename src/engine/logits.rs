//! Probabilities from logits.

use super::Logprob;
use crate::backend::cpu::log_sum_exp;
use crate::backend::cpu::sampler::{Candidate, ranked};

/// The `count` likeliest tokens, best first.
pub fn likeliest(logits: &[f32], count: usize) -> Vec<Logprob> {
    let total = log_sum_exp(logits);
    let entry = |Candidate { id, logit }| Logprob {
        token_id: id,
        logit,
        logprob: (f64::from(logit) - total) as f32,
    };
    ranked(logits, count).into_iter().map(entry).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_likeliest_come_first_and_ties_go_to_the_lower_id() {
        let logits = [1.0f32, 3.0, 2.0, 3.0, 1.0].map(|mass| mass.ln() + 500.0);
        let top = likeliest(&logits, 3);
        let ids: Vec<u32> = top.iter().map(|entry| entry.token_id).collect();
        assert_eq!(ids, [1, 3, 2]);
        assert!((top[2].logprob.exp() - 0.2).abs() < 1e-4);
    }
}
