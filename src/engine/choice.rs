//! The probability of each option of a choice.
//!
//! The options' tokens form a tree, which is searched likeliest branch first. A step feeds the
//! tokens up to the next fork, after cutting back to where they part from the last ones. The search
//! ends when the branches that are left hold too little to matter.

use std::ops::Range;

use super::cache::common_prefix;
use super::output::Output;
use super::{Choice, Event, Outcome, verdict};
use crate::backend::cpu::log_sum_exp;
use crate::constraint::spellings_of_option;
use crate::error::{Error, Result};
use crate::report::FinishReason;

/// The most by which any option's probability is off.
const MAX_ERROR: f64 = 0.01;

/// One way to write an option.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Path {
    tokens: Vec<u32>,
    option: usize,
}

/// The paths that share their first `depth` tokens, and the log-probability of those.
#[derive(Clone)]
struct Branch {
    paths: Range<usize>,
    depth: usize,
    logprob: f64,
}

pub struct Search {
    pub outcome: Outcome,
    options: Vec<String>,
    /// Each option's own tokens.
    answers: Vec<Vec<u32>>,
    /// Sorted.
    paths: Vec<Path>,
    /// The tokens with which the model ends an option.
    closers: Vec<u32>,
    max_tokens: usize,
    /// The context, and then what the paths of `current` share.
    tokens: Vec<u32>,
    context: usize,
    /// `None` at the end.
    current: Option<Branch>,
    waiting: Vec<Branch>,
    /// By option, as logarithms.
    scores: Vec<f64>,
    intact: usize,
    dump: Vec<Vec<f64>>,
}

fn log_add(a: f64, b: f64) -> f64 {
    match a.max(b) {
        f64::NEG_INFINITY => a,
        high => high + (a.min(b) - high).exp().ln_1p(),
    }
}

/// The best option as streamed tokens, after `thought` others. The last carries all the text.
pub fn token_events(outcome: &Outcome, thought: usize) -> impl Iterator<Item = Event> {
    let answer = outcome.tokens.iter().enumerate().skip(thought);
    answer.map(|(index, &token)| Event::Token {
        job: outcome.job,
        index,
        token,
        text: match index + 1 == outcome.tokens.len() {
            true => outcome.text.clone(),
            false => String::new(),
        },
        thought: false,
    })
}

impl Search {
    /// Scores the options after `output`, and goes on from `outcome`.
    pub fn new(output: &Output, outcome: Outcome) -> Result<Self> {
        let constraint = output.constraint().expect("the job is a choice");
        let options = constraint.choices().expect("the job is a choice");
        let tokenizer = &output.tokenizer;
        let mut paths = Vec::new();
        for option in 0..options.len() {
            for text in spellings_of_option(options, option, output.is_labelled()) {
                let tokens = tokenizer.encode(&text)?;
                paths.push(Path { tokens, option });
            }
        }
        paths.sort();
        let mut search = Self {
            outcome,
            options: options.to_vec(),
            answers: options
                .iter()
                .map(|it| tokenizer.encode(it))
                .collect::<Result<_>>()?,
            closers: constraint.option_closers(output.is_labelled()),
            max_tokens: output.max_tokens(),
            tokens: output.tokens().to_vec(),
            context: output.tokens().len(),
            current: None,
            waiting: Vec::new(),
            scores: vec![f64::NEG_INFINITY; options.len()],
            intact: usize::MAX,
            dump: paths
                .iter()
                .map(|p| vec![0.0; p.tokens.len() + 1])
                .collect(),
            paths,
        };
        // The opening of the object is put into the model's mouth, and so is not scored.
        let paths = 0..search.paths.len();
        let depth = match output.is_labelled() {
            true => common_prefix(
                search.shared(&paths),
                &tokenizer.encode(&crate::constraint::label_opening())?,
            ),
            false => 0,
        };
        search.enter(Branch {
            paths,
            depth,
            logprob: 0.0,
        });
        Ok(search)
    }

    pub fn tokens(&self) -> &[u32] {
        &self.tokens
    }

    pub fn context(&self) -> usize {
        self.context
    }

    pub fn has_ended(&self) -> bool {
        self.current.is_none()
    }

    /// The positions whose logits are needed.
    pub fn reads(&self) -> Range<usize> {
        let depth = self.current.as_ref().map(|branch| branch.depth);
        depth.map_or(0..0, |depth| self.context + depth - 1..self.tokens.len())
    }

    /// How many tokens have stood untouched since the last call.
    pub fn take_intact(&mut self) -> usize {
        std::mem::replace(&mut self.intact, usize::MAX)
    }

    /// The tokens that all of these paths begin with.
    fn shared(&self, paths: &Range<usize>) -> &[u32] {
        let (first, last) = (
            &self.paths[paths.start].tokens,
            &self.paths[paths.end - 1].tokens,
        );
        &first[..common_prefix(first, last)]
    }

    fn enter(&mut self, branch: Branch) {
        let shared = self.shared(&branch.paths).to_vec();
        let kept = self.context + common_prefix(&self.tokens[self.context..], &shared);
        self.intact = self.intact.min(kept);
        self.tokens.splice(self.context.., shared);
        self.current = Some(branch);
    }

    /// Takes the logits of the next read.
    pub fn absorb(&mut self, logits: &[f32]) {
        let Some(Branch {
            paths,
            depth,
            logprob,
        }) = self.current.take()
        else {
            return;
        };
        let total = log_sum_exp(logits);
        let closings = Vec::from_iter(self.closers.iter().map(|&id| logits[id as usize]));
        let next = |path: &Path| path.tokens.get(depth).copied();
        let mut start = paths.start;
        for group in self.paths[paths].chunk_by(|a, b| next(a) == next(b)) {
            let paths = start..start + group.len();
            start = paths.end;
            let logit = next(&group[0]).map(|token| f64::from(logits[token as usize]));
            let logprob = logprob + logit.unwrap_or_else(|| log_sum_exp(&closings)) - total;
            for index in paths.clone() {
                self.dump[index][depth] = logprob;
            }
            match logit {
                Some(_) => self.waiting.push(Branch {
                    paths,
                    depth: depth + 1,
                    logprob,
                }),
                None => {
                    for path in group {
                        self.scores[path.option] = log_add(self.scores[path.option], logprob);
                    }
                }
            }
        }
        if self.context + depth < self.tokens.len() {
            self.current = self.waiting.pop();
        } else if let Some(branch) = self.likeliest_branch() {
            self.enter(branch);
        }
    }

    /// `None` once no branch can change the best option, nor the probabilities by `MAX_ERROR`.
    fn likeliest_branch(&mut self) -> Option<Branch> {
        let logprobs = self.waiting.iter().map(|branch| branch.logprob);
        let (index, _) = (logprobs.clone().enumerate()).max_by(|a, b| a.1.total_cmp(&b.1))?;
        let left = logprobs.fold(f64::NEG_INFINITY, log_add);
        let found = self.scores.iter().copied().fold(f64::NEG_INFINITY, log_add);
        let error = std::env::var("X_ERR").map_or(MAX_ERROR, |it| it.parse().unwrap());
        (left > found + error.ln()).then(|| self.waiting.remove(index))
    }

    pub fn fail(&mut self, error: Error) {
        self.outcome.error.get_or_insert(error);
        self.current = None;
    }

    pub fn conclude(self) -> Outcome {
        if std::env::var_os("X_DUMP").is_some() {
            let rows = Vec::from_iter(
                self.paths
                    .iter()
                    .zip(&self.dump)
                    .map(|(p, d)| (p.option, &p.tokens, d)),
            );
            eprintln!("DUMP {}", serde_json::json!([self.outcome.job, rows]));
        }
        let mut outcome = self.outcome;
        if outcome.error.is_some() {
            outcome.finish_reason = None;
            return outcome;
        }
        let (best, mut choice) = Choice::of(&self.options, &self.scores);
        let mass = self.scores.iter().copied().fold(f64::NEG_INFINITY, log_add);
        choice.mass = Some(mass.exp().min(1.0));
        if outcome.tokens.len() + self.answers[best].len() > self.max_tokens {
            outcome.finish_reason = Some(FinishReason::Length);
            outcome.error = Some(verdict::truncated(self.max_tokens, None));
            return outcome;
        }
        outcome.tokens.extend(&self.answers[best]);
        outcome.text = choice.best.clone();
        outcome.choice = Some(choice);
        outcome
    }
}

impl Choice {
    /// The index of the first best option, and the softmax of `scores`.
    pub(super) fn of(options: &[String], scores: &[f64]) -> (usize, Self) {
        let best = (0..scores.len())
            .rev()
            .max_by(|&a, &b| scores[a].total_cmp(&scores[b]));
        let best = best.expect("a choice has options");
        let masses = scores.iter().map(|score| (score - scores[best]).exp());
        let total: f64 = masses.clone().sum();
        let probabilities = masses.map(|mass| mass / total);
        let possible = probabilities.clone().filter(|&p| p > 0.0);
        let entropy: f64 = possible.map(|p| -p * p.ln()).sum();
        let choice = Self {
            best: options[best].clone(),
            probs: options.iter().cloned().zip(probabilities).collect(),
            mass: None,
            confidence: match scores.len() {
                1 => 1.0,
                options => (1.0 - entropy / (options as f64).ln()).max(0.0),
            },
        };
        (best, choice)
    }
}
