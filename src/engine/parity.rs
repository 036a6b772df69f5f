//! The parity check: a GPU's logits beside the CPU's, on a short probe.

use crate::backend::{Backend, PAGE_TOKENS, ReadRequest, ReadResult, Span, Step};
use crate::error::{ErrorKind, Result};
use crate::text::Tokenizer;

const PROBE: &str = "The harbour opened in 1874, and by the end of the century it handled more \
    timber than any other port on the coast. Today the old cranes stand beside a museum, where \
    children learn how ships were built, loaded and sent out to sea.";
/// A prompt that crosses a page, a few tokens, then single ones: each has kernels of its own.
const STEPS: [usize; 4] = [PAGE_TOKENS + 3, 4, 1, 1];
const LEAST_COSINE: f64 = 0.99;
/// Two logits are tied if they are closer than this many standard deviations of all of them.
const NEAR_TIE: f64 = 0.25;

pub fn check(gpu: &mut dyn Backend, cpu: &mut dyn Backend, tokenizer: &Tokenizer) -> Result<()> {
    let probe = tokenizer.with_bos(tokenizer.encode(PROBE)?);
    let mut tokens = probe.into_iter().cycle();
    let most = (gpu.capabilities().max_step_tokens).min(cpu.capabilities().max_step_tokens);
    let mut start = 0;
    for length in STEPS.map(|length| length.min(most)) {
        let span = Span {
            tokens: tokens.by_ref().take(length).collect(),
            start,
            pages: (0..(start + length).div_ceil(PAGE_TOKENS) as u32).collect(),
            reads: vec![length - 1],
            ..Span::default()
        };
        start += length;
        let step = Step { spans: vec![span] };
        if let Some(fault) = fault(&logits(gpu, &step)?, &logits(cpu, &step)?) {
            return Err(ErrorKind::ParityFailed.because(format!(
                "{} failed the parity check: after {start} tokens, {fault}",
                gpu.capabilities().device
            )));
        }
    }
    Ok(())
}

fn logits(backend: &mut dyn Backend, step: &Step) -> Result<Vec<f64>> {
    backend.forward(step)?;
    Ok(match backend.sample(&[ReadRequest::Logits])?.pop() {
        Some(ReadResult::Logits(logits)) => logits.into_iter().map(f64::from).collect(),
        _ => Vec::new(),
    })
}

fn fault(found: &[f64], expected: &[f64]) -> Option<String> {
    if found.len() != expected.len() || found.is_empty() {
        let (found, expected) = (found.len(), expected.len());
        return Some(format!("it gave {found} logits and the CPU {expected}"));
    }
    if !found.iter().all(|logit| logit.is_finite()) {
        return Some("its logits are not all finite numbers".into());
    }
    let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
    let cosine = dot(found, expected) / (dot(found, found) * dot(expected, expected)).sqrt();
    if cosine.is_nan() || cosine < LEAST_COSINE {
        return Some(format!(
            "its logits have a cosine of {cosine:.4} to the CPU's, and {LEAST_COSINE} is needed"
        ));
    }
    let count = expected.len() as f64;
    let mean = expected.iter().sum::<f64>() / count;
    let deviation = (dot(expected, expected) / count - mean * mean).sqrt();
    let best = |logits: &[f64]| (0..logits.len()).max_by(|&a, &b| logits[a].total_cmp(&logits[b]));
    let (theirs, ours) = (best(found)?, best(expected)?);
    (expected[ours] - expected[theirs] > NEAR_TIE * deviation)
        .then(|| format!("its best token is {theirs} and the CPU's is clearly {ours}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Logits whose best token is 0, with token 1 lower by `gap`.
    fn logits(gap: f64) -> Vec<f64> {
        let rest = (0..1000).map(|id| f64::from(id).sin() * 3.0);
        [8.0, 8.0 - gap].into_iter().chain(rest).collect()
    }

    #[test]
    fn another_best_token_passes_only_in_a_near_tie() {
        assert_eq!(fault(&logits(-0.1), &logits(0.1)), None);
        let clear = fault(&logits(-0.1), &logits(2.0));
        assert!(clear.unwrap().contains("best token is 1"));
    }

    #[test]
    fn zeros_nan_and_noise_fail() {
        let expected = logits(1.0);
        let with = |change: fn(f64) -> f64| {
            let found: Vec<f64> = expected.iter().copied().map(change).collect();
            fault(&found, &expected)
        };
        assert!(with(|_| 0.0).unwrap().contains("cosine"));
        assert!(with(f64::sqrt).unwrap().contains("finite"));
        assert!(with(|x| x + (x * 99.0).sin()).unwrap().contains("cosine"));
        assert_eq!(with(|x| x + (x * 99.0).sin() / 20.0), None);
    }
}
