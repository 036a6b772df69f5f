//! The probability of each option of a choice.
//!
//! The options' tokens form a tree. At each fork the model's probabilities are shared out among the
//! ways on, so an option has the chance that sampling under the constraint would give it. The tree
//! is searched likeliest branch first, a fork a step, until the branches left are too slight to matter.

use std::ops::Range;

use super::cache::common_prefix;
use super::output::Output;
use super::{Choice, Event, Outcome, TokenEvent, verdict};
use crate::backend::cpu::log_sum_exp;
use crate::constraint::option_spellings;
use crate::engine::FinishReason;
use crate::error::{Error, Result};

/// A branch less likely than this is shared evenly among its options. An option has two spellings,
/// so its probability is off by at most twice as much.
const SLIGHT: f64 = 0.025;

/// One way to write an option.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Path {
    tokens: Vec<u32>,
    option: usize,
}

/// Paths that begin alike.
struct Branch {
    paths: Range<usize>,
    probability: f64,
    /// The same with no constraint, as far as the forks on the way tell.
    mass: f64,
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
    /// What each option's probability is multiplied by.
    weights: Vec<f64>,
    max_tokens: usize,
    /// The context, and then the tokens up to the fork of `current`.
    tokens: Vec<u32>,
    context: usize,
    /// `None` at the end.
    current: Option<Branch>,
    waiting: Vec<Branch>,
    probabilities: Vec<f64>,
    mass: f64,
    intact: usize,
}

/// The best option as streamed tokens, after `thought` others. The last carries all the text.
pub fn token_events(outcome: &Outcome, thought: usize) -> impl Iterator<Item = Event> {
    let answer = outcome.tokens.iter().enumerate().skip(thought);
    answer.map(|(index, &token)| {
        Event::Token(TokenEvent {
            request: outcome.job,
            index,
            token,
            text: match index + 1 == outcome.tokens.len() {
                true => outcome.text.clone(),
                false => String::new(),
            },
            thought: false,
        })
    })
}

impl Search {
    /// Scores the options after `output`, and goes on from `outcome`.
    pub fn new(output: &Output, outcome: Outcome) -> Result<Self> {
        let constraint = output.constraint().expect("the job is a choice");
        let options = constraint.choices().expect("the job is a choice");
        let tokenizer = &output.tokenizer;
        let mut paths = Vec::new();
        let is_shown = output.option_weights().is_some();
        for (option, text) in option_spellings(options, is_shown) {
            let tokens = tokenizer.encode(&text)?;
            paths.push(Path { tokens, option });
        }
        paths.sort();
        let mut search = Self {
            outcome,
            options: options.to_vec(),
            answers: options
                .iter()
                .map(|it| tokenizer.encode(it))
                .collect::<Result<_>>()?,
            closers: constraint.option_closers(is_shown),
            weights: (output.option_weights()).map_or(vec![1.0; options.len()], <[f64]>::to_vec),
            max_tokens: output.max_tokens(),
            tokens: output.tokens().to_vec(),
            context: output.tokens().len(),
            current: None,
            waiting: Vec::new(),
            probabilities: vec![0.0; options.len()],
            mass: 0.0,
            intact: usize::MAX,
            paths,
        };
        search.enter(Branch {
            paths: 0..search.paths.len(),
            probability: 1.0,
            mass: 1.0,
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

    /// The position whose logits are needed.
    pub fn reads(&self) -> Range<usize> {
        self.tokens.len() - usize::from(self.current.is_some())..self.tokens.len()
    }

    /// How many tokens have stood untouched since the last call.
    pub fn take_intact(&mut self) -> usize {
        std::mem::replace(&mut self.intact, usize::MAX)
    }

    fn enter(&mut self, branch: Branch) {
        let paths = &self.paths[branch.paths.clone()];
        let (first, last) = (&paths[0].tokens, &paths[paths.len() - 1].tokens);
        let shared = &first[..common_prefix(first, last)];
        let kept = self.context + common_prefix(&self.tokens[self.context..], shared);
        self.intact = self.intact.min(kept);
        self.tokens.splice(self.context.., shared.iter().copied());
        self.current = Some(branch);
    }

    /// Takes the logits at the fork.
    pub fn absorb(&mut self, logits: &[f32]) {
        let Some(fork) = self.current.take() else {
            return;
        };
        let depth = self.tokens.len() - self.context;
        let next = |path: &Path| path.tokens.get(depth).copied();
        let ways = self.paths[fork.paths.clone()].chunk_by(|a, b| next(a) == next(b));
        let closings = Vec::from_iter(self.closers.iter().map(|&id| logits[id as usize]));
        let logit = |way: &[Path]| match next(&way[0]) {
            Some(token) => logits[token as usize],
            None => log_sum_exp(&closings) as f32,
        };
        let ways = Vec::from_iter(ways.map(|way| (way.len(), logit(way))));
        let among_ways = log_sum_exp(&Vec::from_iter(ways.iter().map(|&(_, logit)| logit)));
        let (among_all, mut start) = (log_sum_exp(logits), fork.paths.start);
        for (paths, logit) in ways {
            let way = Branch {
                paths: start..start + paths,
                probability: fork.probability * (f64::from(logit) - among_ways).exp(),
                mass: fork.mass * (f64::from(logit) - among_all).exp(),
            };
            start += paths;
            let paths = &self.paths[way.paths.clone()];
            let is_one_option = paths.iter().all(|path| path.option == paths[0].option);
            match is_one_option || next(&paths[0]).is_none() {
                true => self.settle(&way),
                false => self.waiting.push(way),
            }
        }
        match self.weightiest_branch() {
            Some(way) => self.enter(way),
            None => (std::mem::take(&mut self.waiting).iter()).for_each(|way| self.settle(way)),
        }
    }

    /// `None` if all are slight, and none could hold the best option.
    fn weightiest_branch(&mut self) -> Option<Branch> {
        let bound = |way: &Branch, pick: fn(f64, f64) -> f64| {
            let weights = self.paths[way.paths.clone()]
                .iter()
                .map(|it| self.weights[it.option]);
            way.probability * weights.reduce(pick).unwrap_or(0.0)
        };
        let highest = self.waiting.iter().map(|way| bound(way, f64::max));
        let (index, highest) = highest.enumerate().max_by(|a, b| a.1.total_cmp(&b.1))?;
        let lowest = self.waiting.iter().map(|way| bound(way, f64::min));
        let total: f64 = lowest.chain(self.probabilities.iter().copied()).sum();
        let best = self.probabilities.iter().copied().fold(0.0, f64::max);
        (highest > best.min(SLIGHT * total)).then(|| self.waiting.remove(index))
    }

    fn settle(&mut self, branch: &Branch) {
        for path in &self.paths[branch.paths.clone()] {
            let share = branch.probability / branch.paths.len() as f64;
            self.probabilities[path.option] += share * self.weights[path.option];
        }
        self.mass += branch.mass;
    }

    pub fn fail(&mut self, error: Error) {
        self.outcome.error.get_or_insert(error);
        self.current = None;
    }

    pub fn conclude(self) -> Outcome {
        let mut outcome = self.outcome;
        if outcome.error.is_some() {
            outcome.finish_reason = None;
            return outcome;
        }
        let scores = Vec::from_iter(self.probabilities.iter().map(|it| it.ln()));
        let (best, mut choice) = Choice::of(&self.options, &scores);
        choice.mass = Some(self.mass.min(1.0));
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
    pub(crate) fn of(options: &[String], scores: &[f64]) -> (usize, Self) {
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
