//! Logits to a token, on the host. A device that samples by itself follows the same recipe.
//!
//! Order: the constraint, the repeat penalty, top-k, temperature, top-p, min-p. The token is then
//! the survivor with the highest `logit / temperature + gumbel(seed, position, id)`, which is an
//! exact draw from their softmax and needs no generator state. Ties go to the lower id.

use super::{Allowed, Draw, Pick, Sampling, Want};
use crate::error::{ErrorKind, Result};

#[derive(Clone, Copy)]
pub(super) struct Candidate {
    pub id: u32,
    pub logit: f32,
}

impl Sampling {
    /// The lowest tempered logit that may be drawn, the best being 0.
    pub(super) fn floor(&self) -> f32 {
        // The noise spans less than this, so nothing further down can win.
        self.min_p.ln().max(-21.0)
    }
}

impl Draw {
    pub(super) fn noise_key(&self) -> u64 {
        mix(mix(self.sampling.seed) ^ self.position as u64)
    }
}

/// Answers `want` from all the logits of its position.
pub fn answer(want: &Want, logits: &[f32]) -> Result<Pick> {
    Ok(match want {
        Want::Token(draw) => Pick::Token(sample(draw, logits)?),
        Want::Logits => Pick::Logits(logits.to_vec()),
    })
}

/// Draws a token. Only the logits of allowed tokens are read.
pub fn sample(draw: &Draw, logits: &[f32]) -> Result<u32> {
    let sampling = &draw.sampling;
    let keep = match sampling.top_k {
        _ if sampling.is_greedy() => 1,
        0 => usize::MAX,
        top_k => top_k,
    };
    sample_survivors(draw, best_allowed(draw, logits, keep)?)
}

/// Draws from what the constraint, the penalty and top-k have left.
pub(super) fn sample_survivors(draw: &Draw, mut survivors: Vec<Candidate>) -> Result<u32> {
    let sampling = &draw.sampling;
    if let [only] = survivors[..] {
        return Ok(only.id);
    }
    let highest = survivors.iter().fold(f32::MIN, |high, c| high.max(c.logit));
    for candidate in &mut survivors {
        candidate.logit = (candidate.logit - highest) / sampling.temperature;
    }
    if sampling.top_p < 1.0 {
        keep_nucleus(&mut survivors, sampling.top_p);
    }
    let (floor, key) = (sampling.floor(), draw.noise_key());
    survivors
        .iter()
        .filter(|candidate| candidate.logit >= floor)
        .map(|&Candidate { id, logit }| Candidate {
            id,
            logit: logit + gumbel(key, id),
        })
        .min_by(better_first)
        .map(|winner| winner.id)
        .ok_or_else(not_finite)
}

/// The `keep` best allowed tokens after the penalty, in no order.
fn best_allowed(draw: &Draw, logits: &[f32], keep: usize) -> Result<Vec<Candidate>> {
    let penalty = draw.sampling.repeat_penalty;
    let mut penalized = draw.penalized.clone();
    penalized.sort_unstable_by(|a, b| b.cmp(a));
    let mut best = Vec::new();
    let mut bar = f32::NEG_INFINITY;
    let mut broken = false;
    let cut = |best: &mut Vec<Candidate>| {
        let worst_kept = best.select_nth_unstable_by(keep - 1, better_first).1.logit;
        best.truncate(keep);
        worst_kept
    };
    let mut offer = |id: u32, mut logit: f32| {
        // A penalty of 1 or more only lowers a logit, so most tokens leave here.
        if logit <= bar && penalty >= 1.0 {
            return;
        }
        broken |= logit.is_nan() || logit == f32::INFINITY;
        while penalized.pop_if(|earlier| *earlier < id).is_some() {}
        if penalized.last() == Some(&id) {
            logit = if logit > 0.0 {
                logit / penalty
            } else {
                logit * penalty
            };
        }
        best.push(Candidate { id, logit });
        if best.len() / 2 >= keep {
            bar = cut(&mut best);
        }
    };
    match &draw.allowed {
        Allowed::Below(end) => (0..*end)
            .zip(logits)
            .for_each(|(id, &logit)| offer(id, logit)),
        Allowed::Few(ids) => ids
            .iter()
            .filter_map(|&id| Some((id, *logits.get(id as usize)?)))
            .for_each(|(id, logit)| offer(id, logit)),
        Allowed::Mask(words) => {
            for (index, (&word, chunk)) in words.iter().zip(logits.chunks(32)).enumerate() {
                let mut left = word & (u32::MAX >> (32 - chunk.len()));
                while left != 0 {
                    let bit = left.trailing_zeros();
                    offer(index as u32 * 32 + bit, chunk[bit as usize]);
                    left &= left - 1;
                }
            }
        }
    }
    if broken || best.is_empty() {
        return Err(not_finite());
    }
    if best.len() > keep {
        cut(&mut best);
    }
    Ok(best)
}

/// Keeps the fewest best candidates that hold `top_p` of the probability. The best logit is 0.
fn keep_nucleus(candidates: &mut Vec<Candidate>, top_p: f32) {
    let mass = |candidate: &Candidate| f64::from(candidate.logit.exp());
    let total: f64 = candidates.iter().map(mass).sum();
    // Candidates under this hold less than `1 - top_p` together, and need not be sorted.
    let negligible = (total * f64::from(1.0 - top_p) / candidates.len() as f64).ln() as f32;
    candidates.retain(|candidate| candidate.logit >= negligible.min(0.0));
    candidates.sort_unstable_by(better_first);
    let mut missing = total * f64::from(top_p);
    let last = candidates.iter().position(|candidate| {
        missing -= mass(candidate);
        missing <= 0.0
    });
    candidates.truncate(last.map_or(usize::MAX, |last| last + 1));
}

fn better_first(a: &Candidate, b: &Candidate) -> std::cmp::Ordering {
    b.logit.total_cmp(&a.logit).then(a.id.cmp(&b.id))
}

/// The SplitMix64 step.
fn mix(value: u64) -> u64 {
    let value = value.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let value = (value ^ (value >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let value = (value ^ (value >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ (value >> 31)
}

fn gumbel(key: u64, id: u32) -> f32 {
    let uniform = ((mix(key ^ u64::from(id)) >> 41) as f32 + 0.5) / (1 << 23) as f32;
    -(-uniform.ln()).ln()
}

pub(super) fn not_finite() -> crate::error::Error {
    ErrorKind::InferenceFailed.because("the model gave logits that are not finite numbers")
}
