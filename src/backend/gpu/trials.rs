//! Holds a device to the CPU back end and to the host's sampler.

use std::sync::Arc;

use rand::rngs::Xoshiro256PlusPlus as Generator;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::cases::{self, Case, VOCABULARY};
use crate::backend::cpu::Cpu;
use crate::backend::{
    Allowed, Backend, Draw, PAGE_TOKENS, Program, ReadRequest, ReadResult, Sampling, Span, Step,
    cpu::sampler,
};
use crate::error::ErrorKind;

pub fn logits(backend: &mut dyn Backend, step: &Step) -> Vec<Vec<f32>> {
    let reads = step.spans.iter().map(|span| span.reads.len()).sum();
    backend.forward(step).unwrap();
    let results = backend.sample(&vec![ReadRequest::Logits; reads]).unwrap();
    let unwrap = |result| match result {
        ReadResult::Logits(logits) => logits,
        ReadResult::Token(_) => panic!("logits were wanted"),
    };
    results.into_iter().map(unwrap).collect()
}

/// The start of a sequence, with every token read.
pub fn step_of(backend: &mut dyn Backend, tokens: usize) -> Step {
    let mut all = Sequences::new(backend);
    let sequence = all.start();
    Step {
        spans: vec![all.span(sequence, tokens, Some(1))],
    }
}

/// Logits that are not numbers, and a token outside the vocabulary.
pub fn assert_faults_are_errors<B: Backend>(load: impl FnOnce(Program) -> B) {
    let mut backend = load(Program {
        embedding_scale: f32::NAN,
        ..cases::products().swap_remove(0).program
    });
    let mut step = step_of(&mut backend, 1);
    backend.forward(&step).unwrap();
    assert_eq!(backend.sample(&[greedy(100)]), Err(sampler::not_finite()));
    step.spans[0].tokens[0] = 1 << 20;
    assert_eq!(
        backend.forward(&step).unwrap_err().kind,
        ErrorKind::InvalidInput
    );
}

/// Sequences of arbitrary tokens on one back end. Sequence `i` has state `i`.
pub struct Sequences<'a> {
    pub backend: &'a mut dyn Backend,
    /// The length and the pages of each.
    sequences: Vec<(usize, Vec<u32>)>,
    pages: u32,
}

impl<'a> Sequences<'a> {
    pub fn new(backend: &'a mut dyn Backend) -> Self {
        Self {
            backend,
            sequences: Vec::new(),
            pages: 0,
        }
    }

    pub fn start(&mut self) -> usize {
        self.sequences.push((0, Vec::new()));
        self.sequences.len() - 1
    }

    pub fn fork(&mut self, parent: usize) -> usize {
        let (length, mut pages) = self.sequences[parent].clone();
        if let Some(partial) = pages.get_mut(length / PAGE_TOKENS) {
            self.backend
                .copy_page(*partial, self.pages, length % PAGE_TOKENS)
                .unwrap();
            *partial = self.pages;
            self.pages += 1;
        }
        let child = self.sequences.len();
        self.backend
            .copy_state(parent as u32, child as u32)
            .unwrap();
        self.sequences.push((length, pages));
        child
    }

    /// The next tokens of a sequence, of which the last and every `stride`th before it is read.
    pub fn span(&mut self, sequence: usize, count: usize, stride: Option<usize>) -> Span {
        let (length, pages) = &mut self.sequences[sequence];
        let start = *length;
        *length += count;
        while pages.len() * PAGE_TOKENS < *length {
            pages.push(self.pages);
            self.pages += 1;
        }
        let token = |position: usize| {
            ((position * position + 31 * position + 17 * sequence) % VOCABULARY) as u32
        };
        let is_read =
            |index: &usize| stride.is_some_and(|stride| (count - 1 - index).is_multiple_of(stride));
        Span {
            tokens: (start..*length).map(token).collect(),
            start,
            pages: pages.clone(),
            state: sequence as u32,
            reads: (0..count).filter(is_read).collect(),
            long_rope: sequence % 2 == 1,
        }
    }
}

/// Prefill, decode, drafts, forks and ragged batches. Gives the logits of each step. With
/// `token_by_token`, a step is run as many steps of one token.
fn exercise(backend: &mut dyn Backend, token_by_token: bool) -> Vec<Vec<Vec<f32>>> {
    let mut all = Sequences::new(backend);
    let mut results = Vec::new();
    let mut run = |all: &mut Sequences, spans: &[(usize, usize)], stride| {
        let spans = spans
            .iter()
            .map(|&(sequence, count)| all.span(sequence, count, stride));
        let step = Step {
            spans: spans.collect(),
        };
        let steps = if token_by_token {
            step.spans.iter().flat_map(single_tokens).collect()
        } else {
            vec![step]
        };
        results.push(
            steps
                .iter()
                .flat_map(|step| logits(all.backend, step))
                .collect(),
        );
    };
    let [first, second, third] = [(); 3].map(|()| all.start());
    for count in [1, 1, 2, 3, 8, 9, 33, 1, 1, 1, 1] {
        run(&mut all, &[(first, count)], Some(1));
    }
    run(&mut all, &[(first, 50)], None);
    run(&mut all, &[(first, 120)], Some(40));
    run(&mut all, &[(second, 1), (first, 5), (third, 470)], Some(11));
    let forks = [(); 19].map(|()| (all.fork(first), 1));
    for _ in 0..4 {
        run(&mut all, &[(third, 1)], Some(1));
        run(&mut all, &forks, Some(1));
    }
    run(
        &mut all,
        &[(forks[0].0, 3), (forks[1].0, 2), (second, 1), (third, 2)],
        Some(2),
    );
    results
}

fn single_tokens(span: &Span) -> impl Iterator<Item = Step> {
    span.tokens.iter().enumerate().map(|(index, &token)| Step {
        spans: vec![Span {
            tokens: vec![token],
            start: span.start + index,
            reads: Vec::from_iter(span.reads.contains(&index).then_some(0)),
            ..span.clone()
        }],
    })
}

pub fn relative_error(found: &[f32], expected: &[f32]) -> f32 {
    let errors: f32 = found
        .iter()
        .zip(expected)
        .map(|(a, b)| (a - b).powi(2))
        .sum();
    (errors / expected.iter().map(|value| value * value).sum::<f32>()).sqrt()
}

/// The CPU's logits for a case.
pub struct Expected(Vec<Vec<Vec<f32>>>);

impl Expected {
    pub fn of(case: &Case) -> Self {
        Self(exercise(
            &mut Cpu::new(Arc::new(case.twin.clone()), 1).unwrap(),
            true,
        ))
    }

    /// The largest relative error of a row of logits in each step, and whether a second run gave the
    /// same bits. That run also finds the cache full of the first one's values.
    pub fn compare(&self, backend: &mut dyn Backend) -> (Vec<f32>, bool) {
        let found = exercise(backend, false);
        let worst = |(found, expected): (&Vec<Vec<f32>>, &Vec<Vec<f32>>)| {
            assert_eq!(found.len(), expected.len());
            let errors = found
                .iter()
                .zip(expected)
                .map(|(found, expected)| relative_error(found, expected));
            errors.map(f32::abs).max_by(f32::total_cmp).unwrap_or(0.0)
        };
        (
            found.iter().zip(&self.0).map(worst).collect(),
            found == exercise(backend, false),
        )
    }
}

/// The draws, of 256 random ones, on which the device and the host's sampler disagree.
pub fn sampling_differences(backend: &mut dyn Backend) -> Vec<String> {
    let vocabulary = backend.capabilities().vocabulary as u32;
    let step = step_of(backend, 256);
    let logits = logits(backend, &step);
    let random = &mut Generator::seed_from_u64(3);
    let draws: Vec<_> = (0..logits.len())
        .map(|position| random_draw(random, vocabulary, position))
        .collect();
    backend.forward(&step).unwrap();
    let requests: Vec<_> = draws.iter().cloned().map(ReadRequest::Token).collect();
    let results = backend.sample(&requests).unwrap();
    let compare = |((draw, logits), result): ((&Draw, &Vec<f32>), ReadResult)| {
        let expected = ReadResult::Token(sampler::sample(draw, logits).unwrap());
        let (position, sampling) = (draw.position, draw.sampling);
        (result != expected)
            .then(|| format!("draw {position}, {sampling:?}: {result:?}, not {expected:?}"))
    };
    draws
        .iter()
        .zip(&logits)
        .zip(results)
        .filter_map(compare)
        .collect()
}

pub fn greedy(vocabulary: u32) -> ReadRequest {
    ReadRequest::Token(Draw {
        allowed: Allowed::Below(vocabulary),
        sampling: Sampling::GREEDY,
        position: 0,
        penalized: Vec::new(),
    })
}

fn random_draw(random: &mut Generator, vocabulary: u32, position: usize) -> Draw {
    let allowed = match position % 4 {
        0 => Allowed::Below(vocabulary - random.random_range(0..50)),
        1 => Allowed::Few(
            (0..vocabulary)
                .step_by(random.random_range(5..vocabulary as usize / 2))
                .collect(),
        ),
        2 => Allowed::Mask(
            (0..vocabulary.div_ceil(32))
                .map(|_| random.random())
                .collect(),
        ),
        _ => Allowed::Mask(
            (0..random.random_range(1..30))
                .map(|_| 1 << random.random_range(0..32))
                .collect(),
        ),
    };
    let sampling = Sampling {
        temperature: *[0.0, 0.2, 0.7, 1.0, 1.5].choose(random).unwrap(),
        top_k: *[0, 0, 1, 2, 40, 900, 3000].choose(random).unwrap(),
        top_p: *[1.0, 0.95, 0.5, 0.01].choose(random).unwrap(),
        min_p: *[0.0, 0.0, 0.1].choose(random).unwrap(),
        repeat_penalty: *[1.0, 1.3, 0.8].choose(random).unwrap(),
        seed: random.random(),
    };
    Draw {
        allowed,
        sampling,
        position,
        penalized: (position as u32 % 3..vocabulary).step_by(3).collect(),
    }
}
