//! Tests that drive whole constraints, with a stand-in for the model.

mod checks;
mod corpus;
mod grammars;
mod matchers;
mod patterns;
mod random_schemas;
mod schemas;
mod verbatim;

use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use serde_json::Value;

use super::{Checker, Compiler, Constraint, Matcher, Spec};

use crate::error::{Error, Refusal, Result};
use crate::text::Tokenizer;

const WORDS: [&str; 28] = [
    "{\"",
    "\":",
    " \"",
    "\",",
    "\"}",
    "\"]",
    ".\"",
    ".\",",
    "},",
    "[\"",
    "[]",
    "{}",
    "re",
    "red",
    "gr",
    "ee",
    "gree",
    "green",
    "nu",
    "ll",
    "null",
    " null",
    "10",
    "ab",
    "abab",
    "abababab",
    "ababababab",
    "é",
];

/// Holds one of each kind of spelling that the output layout lacks.
const INPUT: &str = r#"a "b" C:\t 1,000 007 2e3 1.0 1/2/2020 8pm 2 days"#;

static TOKENIZER: LazyLock<Arc<Tokenizer>> = LazyLock::new(|| Tokenizer::for_tests(&WORDS).into());

fn compiler() -> Compiler {
    Compiler::new(TOKENIZER.clone()).unwrap()
}

#[track_caller]
fn compile(spec: &Spec) -> Arc<Constraint> {
    compiler().compile(spec).unwrap()
}

fn start(constraint: &Constraint) -> Box<dyn Matcher> {
    constraint.start(&INPUT.into())
}

fn schema(schema: Value) -> Spec {
    let folder = None;
    Spec::JsonSchema { schema, folder }
}

fn allows(checker: &Checker, text: &str) -> bool {
    checker.departure(text).unwrap().is_none()
}

#[track_caller]
fn assert_language(spec: Spec, allowed: &[&str], forbidden: &[&str]) {
    let checker = Checker::new(&spec).unwrap();
    for text in allowed {
        assert!(allows(&checker, text), "{text} is not allowed");
    }
    for text in forbidden {
        assert!(!allows(&checker, text), "{text} is allowed");
    }
}

#[track_caller]
fn assert_schema(source: Value, allowed: &[&str], forbidden: &[&str]) {
    assert_language(schema(source), allowed, forbidden);
}

#[track_caller]
fn refusal(spec: Spec) -> Refusal {
    *super::analyze(&spec).unwrap_err().refusal.unwrap()
}

/// Runs `case` on `count` seeds, or for `TENON_FUZZ_SECONDS` from the seed `TENON_FUZZ_SEED`.
fn for_seeds(count: u64, mut case: impl FnMut(&mut SmallRng)) {
    let setting = |name| Some(std::env::var(name).ok()?.parse::<u64>().unwrap());
    let deadline = setting("TENON_FUZZ_SECONDS").map(|s| Instant::now() + Duration::from_secs(s));
    let first = setting("TENON_FUZZ_SEED").unwrap_or(0);
    let mut seed = first;
    while deadline.map_or(seed < first + count, |deadline| Instant::now() < deadline) {
        let run = std::panic::AssertUnwindSafe(|| case(&mut SmallRng::seed_from_u64(seed)));
        assert!(std::panic::catch_unwind(run).is_ok(), "seed {seed} failed");
        seed += 1;
    }
    eprintln!("{} seeds passed", seed - first);
}

/// Shows a generated input if its test fails.
struct Input(String);

impl Drop for Input {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the input was {}", self.0);
        }
    }
}

fn pick<T: Clone>(random: &mut SmallRng, options: &[T]) -> T {
    options[random.random_range(0..options.len())].clone()
}

/// `text` with a few stretches dropped, doubled or replaced by one of `pieces`.
fn mutated(random: &mut SmallRng, text: &str, pieces: &[&str]) -> String {
    let mut text = text.to_owned();
    for _ in 0..random.random_range(1..4) {
        let start = text.floor_char_boundary(random.random_range(0..=text.len()));
        let end = text.floor_char_boundary(start + random.random_range(0..4));
        let replacement = match random.random_range(0..4) {
            0 => String::new(),
            1 => text[start..end].repeat(2),
            _ => pick(random, pieces).to_owned(),
        };
        text.replace_range(start..end, &replacement);
    }
    text
}

/// A refusal must not come from a caught panic.
fn assert_no_panic<T>(result: &Result<T>, input: &str) {
    let panicked = |error: &Error| error.message.contains(super::limits::GAVE_UP);
    assert!(!result.as_ref().is_err_and(panicked), "{input}");
}

/// `None` at the parser's limit of work for one token, which tangled patterns can reach.
fn affordable<T>(result: Result<T>) -> Option<T> {
    match result {
        Err(error) if error.message.contains("too costly") => None,
        result => Some(result.unwrap()),
    }
}

fn text_of(tokens: &[u32]) -> String {
    String::from_utf8_lossy(&TOKENIZER.decode(tokens).unwrap()).into_owned()
}

/// Decodes as the engine does. `choose` gets the tokens so far and those allowed. The error is the
/// text of an output that did not finish.
fn decode(
    matcher: &mut dyn Matcher,
    max_tokens: usize,
    mut choose: impl FnMut(&[u32], &[u32]) -> u32,
) -> Result<String, String> {
    let mut tokens = Vec::new();
    while !matcher.is_complete() {
        let mut next = affordable(matcher.forced()).ok_or("too costly")?;
        if tokens.len() >= max_tokens {
            return Err(text_of(&tokens));
        }
        if next.is_empty() {
            let Some(allowed) = affordable(matcher.allowed()).ok_or("too costly")? else {
                let (text, unsettled) = (text_of(&tokens), matcher.unsettled());
                let taken = affordable(matcher.retreat()).flatten().ok_or(text)?;
                assert!(taken <= unsettled);
                tokens.truncate(tokens.len() - taken);
                continue;
            };
            next.push(choose(&tokens, &allowed.tokens()));
            if TOKENIZER.end_tokens().contains(&next[0]) {
                break;
            }
        }
        for &token in &next {
            affordable(matcher.consume(token)).ok_or("too costly")?;
        }
        tokens.extend(next);
    }
    let piece = |(index, &token)| matcher.piece(index).unwrap_or(TOKENIZER.token_bytes(token));
    let pieces = Vec::from_iter(tokens.iter().enumerate().map(piece)).concat();
    Ok(String::from_utf8_lossy(&[pieces, matcher.rest()].concat()).into_owned())
}

/// Decodes, and gives the text as it is printed.
fn answer(
    constraint: &Constraint,
    max_tokens: usize,
    choose: impl FnMut(&[u32], &[u32]) -> u32,
) -> Result<String, String> {
    let text = decode(&mut *start(constraint), max_tokens, choose)?;
    let printed = constraint
        .printer()
        .map(|mut printer| printer.push(text.as_bytes()));
    Ok(printed.map_or(text, |bytes| String::from_utf8(bytes).unwrap()))
}

/// Draws as from random logits in which the tokens that close something are raised.
fn closing_model(random: &mut SmallRng) -> impl FnMut(&[u32], &[u32]) -> u32 {
    |_, allowed| {
        let closes = |&token: &u32| {
            let first = TOKENIZER.token_bytes(token).first();
            TOKENIZER.is_control(token) || first.is_some_and(|byte| b"\"]},".contains(byte))
        };
        let closers: Vec<_> = allowed.iter().copied().filter(closes).collect();
        let leans = !closers.is_empty() && random.random_bool(0.6);
        pick(random, if leans { &closers } else { allowed })
    }
}

/// A greedy model that writes as much of `wish` as it may, and else the lowest allowed token.
fn stubborn(matcher: &mut dyn Matcher, wish: &str) -> Result<String, String> {
    decode(matcher, 200, |written, allowed| {
        let length = TOKENIZER.decode(written).unwrap().len();
        let wanted = wish.as_bytes().get(length..).unwrap_or_default();
        let score = |&&token: &&u32| match TOKENIZER.token_bytes(token) {
            _ if TOKENIZER.is_control(token) => usize::from(wanted.is_empty()) * 2,
            bytes if wanted.starts_with(bytes) => 1 + bytes.len(),
            bytes => usize::from(b"\"]}".contains(&bytes[0])),
        };
        *allowed.iter().rev().max_by_key(score).unwrap()
    })
}
