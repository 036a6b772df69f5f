//! Perplexity by llama.cpp's method: chunks of 512 tokens, each from an empty cache, of which only
//! the second half is scored.

use serde_json::{Value, json};

use super::step;
use crate::backend::cpu::log_sum_exp;
use crate::backend::{Backend, ReadRequest, ReadResult};
use crate::cli::console;
use crate::engine::check_tokens;
use crate::error::{ErrorKind, Result};
use crate::text::Tokenizer;

pub const CHUNK: usize = 512;
/// Positions whose logits are held at once.
const SCORED_AT_ONCE: usize = 64;

pub fn measure(
    backend: &mut dyn Backend,
    tokenizer: &Tokenizer,
    text: &str,
    most_chunks: usize,
) -> Result<Value> {
    let mut tokens = tokenizer.with_bos(tokenizer.encode(text)?);
    let chunks = (tokens.len() / CHUNK).min(most_chunks);
    if chunks == 0 {
        let found = tokens.len();
        return Err(ErrorKind::InvalidInput.because(format!(
            "perplexity needs at least {CHUNK} tokens, and the text has {found}"
        )));
    }
    check_tokens(&tokens, backend.capabilities().vocabulary)?;
    let bar = console::bar(
        Some(chunks as u64),
        "perplexity [{wide_bar}] {pos}/{len} {eta}",
    );
    let (mut surprise, mut scored) = (0.0, 0);
    for chunk in tokens.chunks_exact_mut(CHUNK).take(chunks) {
        chunk[0] = tokenizer.bos().unwrap_or(chunk[0]);
        for start in (0..CHUNK - 1).step_by(SCORED_AT_ONCE) {
            let fed = &chunk[start..(CHUNK - 1).min(start + SCORED_AT_ONCE)];
            let requests = vec![ReadRequest::Logits; if start < CHUNK / 2 { 0 } else { fed.len() }];
            for (pick, &next) in step(backend, start, fed, &requests)?
                .iter()
                .zip(&chunk[start + 1..])
            {
                if let ReadResult::Logits(logits) = pick {
                    surprise += log_sum_exp(logits) - f64::from(logits[next as usize]);
                    scored += 1;
                }
            }
        }
        bar.inc(1);
    }
    let perplexity = ((surprise / f64::from(scored)).exp() * 1e4).round() / 1e4;
    Ok(json!({"perplexity": perplexity, "chunks": chunks, "tokens_scored": scored}))
}
