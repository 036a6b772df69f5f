//! Logits to a token, on the host. A device that samples by itself follows the same recipe.
//!
//! Order: the constraint, the repeat penalty, top-k, temperature, top-p, min-p. The token is then
//! the survivor with the highest `logit / temperature + gumbel(seed, position, id)`, which is an
//! exact draw from their softmax and needs no generator state. Ties go to the lower id.

use super::vocabulary::{highest_noise, log_sum_exp};
use crate::backend::{Allowed, Draw, ReadRequest, ReadResult, Sampling, noise};
use crate::error::{ErrorKind, Result};

/// Logits that one vectorized comparison passes over.
const CHUNK: usize = 64;

#[derive(Clone, Copy)]
pub struct Candidate {
    pub id: u32,
    pub logit: f32,
}

impl Sampling {
    /// The lowest tempered logit that may be drawn, the best being 0.
    pub fn floor(&self) -> f32 {
        // The noise spans less than this, so nothing further down can win.
        self.min_p.ln().max(-21.0)
    }
}

impl Draw {
    pub fn noise_key(&self) -> u64 {
        noise::key(self.sampling.seed, self.position)
    }
}

/// Answers `request` from all the logits of its position.
pub fn answer(request: &ReadRequest, logits: &[f32]) -> Result<ReadResult> {
    Ok(match request {
        ReadRequest::Token(draw) => ReadResult::Token(sample(draw, logits)?),
        ReadRequest::Logits => ReadResult::Logits(logits.to_vec()),
    })
}

/// Draws a token. Only the logits of allowed tokens matter.
pub fn sample(draw: &Draw, logits: &[f32]) -> Result<u32> {
    let mut candidates = Candidates::of(&draw.allowed, logits);
    // Without an early exit, the loop is vectorized.
    if !(candidates.logits.iter()).fold(true, |fine, &logit| fine & (logit < f32::INFINITY)) {
        return Err(not_finite());
    }
    candidates.penalize(&draw.penalized, draw.sampling.repeat_penalty);
    match draw.sampling.top_k {
        _ if draw.sampling.is_greedy() => sample_survivors(draw, candidates.best(1)),
        0 => candidates.draw(draw),
        top_k => sample_survivors(draw, candidates.best(top_k)),
    }
}

/// Draws from what the constraint, the penalty and top-k have left.
pub fn sample_survivors(draw: &Draw, mut survivors: Vec<Candidate>) -> Result<u32> {
    if let [only] = survivors[..] {
        return Ok(only.id);
    }
    survivors.sort_unstable_by_key(|candidate| candidate.id);
    let (ids, logits): (Vec<_>, _) = survivors.iter().map(|it| (it.id, it.logit)).unzip();
    let ids = Some(&ids[..]);
    Candidates { ids, logits }.draw(draw)
}

/// The tokens that may still be drawn.
struct Candidates<'a> {
    /// Ascending. If `None`, `logits` is indexed by id and forbidden tokens are at -∞.
    ids: Option<&'a [u32]>,
    logits: Vec<f32>,
}

impl<'a> Candidates<'a> {
    fn of(allowed: &'a Allowed, logits: &[f32]) -> Self {
        let below = |end: usize| logits[..end.min(logits.len())].to_vec();
        let (ids, logits) = match allowed {
            Allowed::Below(end) => (None, below(*end as usize)),
            Allowed::Few(ids) => {
                let known = ids.iter().map_while(|&id| logits.get(id as usize));
                (Some(&ids[..]), known.copied().collect())
            }
            Allowed::Mask(words) => {
                let mut logits = below(32 * words.len());
                for (&word, chunk) in words.iter().zip(logits.chunks_mut(32)) {
                    if word == 0 {
                        chunk.fill(f32::NEG_INFINITY);
                        continue;
                    }
                    let mut forbidden = !word & (u32::MAX >> (32 - chunk.len()));
                    while forbidden != 0 {
                        chunk[forbidden.trailing_zeros() as usize] = f32::NEG_INFINITY;
                        forbidden &= forbidden - 1;
                    }
                }
                (None, logits)
            }
        };
        Self { ids, logits }
    }

    fn id(&self, index: usize) -> u32 {
        self.ids.map_or(index as u32, |ids| ids[index])
    }

    fn penalize(&mut self, tokens: &[u32], penalty: f32) {
        for token in tokens {
            let index =
                (self.ids).map_or(Some(*token as usize), |ids| ids.binary_search(token).ok());
            match index.and_then(|index| self.logits.get_mut(index)) {
                Some(logit) if *logit > 0.0 => *logit /= penalty,
                Some(logit) => *logit *= penalty,
                None => {}
            }
        }
    }

    /// The `keep` best, in no order.
    fn best(&self, keep: usize) -> Vec<Candidate> {
        let mut best = best(&self.logits, keep);
        best.iter_mut()
            .for_each(|it| it.id = self.id(it.id as usize));
        best
    }

    /// Top-p by rejection, to avoid a sort: a winner outside the nucleus is dropped with all that
    /// rank below it, and the rest are drawn from again.
    fn draw(mut self, draw: &Draw) -> Result<u32> {
        let sampling = &draw.sampling;
        let highest = self.best(1).first().ok_or_else(not_finite)?.logit;
        for logit in &mut self.logits {
            *logit = (*logit - highest) / sampling.temperature;
        }
        let nucleus = (sampling.top_p < 1.0)
            .then(|| log_sum_exp(&self.logits) + f64::from(sampling.top_p).ln());
        loop {
            let winner = self.gumbel_max(draw).ok_or_else(not_finite)?;
            let Some(nucleus) = nucleus else {
                return Ok(self.id(winner));
            };
            let logit = self.logits[winner];
            let (earlier, later) = self.logits.split_at_mut(winner);
            for (others, bar) in [(earlier, logit), (later, logit.next_up())] {
                for other in others {
                    *other = if *other >= bar {
                        *other
                    } else {
                        f32::NEG_INFINITY
                    };
                }
            }
            let better = log_sum_exp(&self.logits);
            if better < nucleus || better == f64::NEG_INFINITY {
                return Ok(self.id(winner));
            }
        }
    }

    /// The index of the highest tempered logit with its noise.
    fn gumbel_max(&self, draw: &Draw) -> Option<usize> {
        let (floor, key) = (draw.sampling.floor(), draw.noise_key());
        let (mut winner, mut record) = (None, f32::NEG_INFINITY);
        for (first, chunk) in (0..).step_by(CHUNK).zip(self.logits.chunks(CHUNK)) {
            // No logit is above 0, so the highest has the least bits. Integers vectorize.
            let bits = chunk.iter().map(|logit| logit.to_bits());
            let highest = f32::from_bits(bits.fold(u32::MAX, u32::min));
            if highest < floor {
                continue;
            }
            let dense: [u32; CHUNK] = std::array::from_fn(|index| (first + index) as u32);
            let ids = &self.ids.map_or(&dense[..], |ids| &ids[first..])[..chunk.len()];
            // The bound spares most chunks a second look, and most tokens their logarithms.
            let least_bits = noise::least_bits(record - highest);
            if highest_noise(key, ids) < least_bits {
                continue;
            }
            for ((index, &logit), &id) in (first..).zip(chunk).zip(ids) {
                let bits = noise::bits(key, id);
                if bits >= least_bits && logit >= floor {
                    let score = logit + noise::gumbel(bits);
                    if score > record {
                        (winner, record) = (Some(index), score);
                    }
                }
            }
        }
        winner
    }
}

/// The `count` highest logits, best first.
pub fn ranked(logits: &[f32], count: usize) -> Vec<Candidate> {
    let mut best = best(logits, count);
    best.sort_unstable_by(better_first);
    best
}

/// The `keep` highest logits with their indices as ids, in no order.
fn best(logits: &[f32], keep: usize) -> Vec<Candidate> {
    let cut = |best: &mut Vec<Candidate>| {
        let worst_kept = best.select_nth_unstable_by(keep - 1, better_first).1.logit;
        best.truncate(keep);
        worst_kept
    };
    let (mut best, mut bar) = (Vec::new(), f32::NEG_INFINITY);
    for (first, chunk) in (0..).step_by(CHUNK).zip(logits.chunks(CHUNK)) {
        if !chunk.iter().fold(false, |any, &logit| any | (logit > bar)) {
            continue;
        }
        for (id, &logit) in (first..).zip(chunk).filter(|(_, logit)| **logit > bar) {
            best.push(Candidate { id, logit });
        }
        if best.len() / 2 >= keep {
            bar = cut(&mut best);
        }
    }
    if best.len() > keep {
        cut(&mut best);
    }
    best
}

fn better_first(a: &Candidate, b: &Candidate) -> std::cmp::Ordering {
    b.logit.total_cmp(&a.logit).then(a.id.cmp(&b.id))
}

pub fn not_finite() -> crate::error::Error {
    ErrorKind::InferenceFailed.because("the model gave logits that are not finite numbers")
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    /// The recipe as it is usually written, with a sort.
    fn plainly(draw: &Draw, logits: &[f32]) -> u32 {
        let sampling = &draw.sampling;
        let penalized = |id: u32, logit: f32| match draw.penalized.contains(&id) {
            true if logit > 0.0 => logit / sampling.repeat_penalty,
            true => logit * sampling.repeat_penalty,
            false => logit,
        };
        let mut left: Vec<_> = (0..)
            .zip(logits)
            .filter(|(id, _)| draw.allowed.contains(*id))
            .map(|(id, &logit)| Candidate {
                id,
                logit: penalized(id, logit),
            })
            .collect();
        left.sort_by(better_first);
        if sampling.is_greedy() {
            return left[0].id;
        }
        left.truncate(sampling.top_k.wrapping_sub(1).saturating_add(1));
        let highest = left[0].logit;
        left.iter_mut()
            .for_each(|it| it.logit = (it.logit - highest) / sampling.temperature);
        let mass = |it: &Candidate| f64::from(it.logit).exp();
        let mut missing = left.iter().map(mass).sum::<f64>() * f64::from(sampling.top_p);
        left.retain(|it| {
            missing -= mass(it);
            missing + mass(it) > 0.0 && mass(it) >= f64::from(sampling.min_p)
        });
        left.iter_mut()
            .for_each(|it| it.logit += noise::gumbel(noise::bits(draw.noise_key(), it.id)));
        left.into_iter().min_by(better_first).unwrap().id
    }

    #[test]
    fn the_shortcuts_draw_what_the_plain_recipe_draws() {
        let mut rng = StdRng::seed_from_u64(1);
        for position in 0..3000 {
            // Few distinct values, so that ties lie on every border.
            let logits: Vec<_> = (0..300)
                .map(|_| rng.random_range(-9..9) as f32 / 3.0)
                .collect();
            let mut one_of = |values: &[f32]| values[rng.random_range(0..values.len())];
            let sampling = Sampling {
                temperature: one_of(&[0.0, 0.1, 0.8, 3.0]),
                top_k: one_of(&[0.0, 0.0, 3.0, 40.0, 999.0]) as usize,
                top_p: one_of(&[1.0, 0.913, 0.317, 1e-6]),
                min_p: one_of(&[0.0, 0.2]),
                repeat_penalty: one_of(&[1.0, 1.3, 0.7]),
                seed: 5,
            };
            let allowed = match position % 3 {
                0 => Allowed::Below(rng.random_range(1..400)),
                1 => Allowed::Few((0..320).filter(|_| rng.random_bool(0.2)).collect()),
                _ => Allowed::Mask(
                    (0..11)
                        .map(|word| rng.random::<u32>() * (word % 2))
                        .collect(),
                ),
            };
            let penalized = (0..320).filter(|_| rng.random_bool(0.1)).collect();
            let draw = Draw {
                allowed,
                sampling,
                position,
                penalized,
            };
            assert_eq!(
                sample(&draw, &logits),
                Ok(plainly(&draw, &logits)),
                "{draw:?}"
            );
        }
    }

    #[test]
    fn only_an_allowed_logit_that_is_not_finite_is_an_error() {
        for broken in [f32::NAN, f32::INFINITY] {
            let draw = |word| Draw {
                allowed: Allowed::Mask([word].into()),
                sampling: Sampling::GREEDY,
                position: 0,
                penalized: Vec::new(),
            };
            assert_eq!(sample(&draw(0b101), &[0.0, broken, 1.0]), Ok(2));
            assert_eq!(sample(&draw(0b111), &[0.0, broken, 1.0]), Err(not_finite()));
        }
    }
}
