//! The probability of each option of a choice.
//!
//! The options are sorted by their tokens and dealt to a few lanes, which run side by side. A lane
//! feeds one option a step, and cuts back to where the next parts from it. The logits after a
//! shared beginning are read once, and score every option that starts so.

use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};

use super::cache::common_prefix;
use super::output::Output;
use super::{Choice, Event, Outcome, verdict};
use crate::backend::cpu::log_sum_exp;
use crate::error::{Error, Result};
use crate::report::FinishReason;

/// What the lanes of one job share.
struct Ballot {
    options: Vec<String>,
    /// Each option's tokens and its index in `options`, sorted.
    paths: Vec<(Vec<u32>, usize)>,
    end_tokens: Vec<u32>,
    max_tokens: usize,
    tally: Mutex<Tally>,
}

struct Tally {
    /// For each path, the log-probability of each token and of the end. They are summed last, so
    /// that the order in which lanes finish does not show in the bits.
    logprobs: Vec<Vec<f64>>,
    lanes_left: usize,
    outcome: Outcome,
}

pub struct Lane {
    ballot: Arc<Ballot>,
    /// The first is being scored.
    paths: Range<usize>,
    /// The context, then that path.
    tokens: Vec<u32>,
    context: usize,
    /// How many of the path's tokens come before the next read.
    depth: usize,
    intact: usize,
}

/// At most `count` lanes that score the options after `output`, and go on from `outcome`.
pub fn lanes(output: &Output, outcome: &Outcome, count: usize) -> Result<Vec<Lane>> {
    let options = output.constraint().and_then(|it| it.choices());
    let options = options.expect("the job is a choice");
    let (tokenizer, context) = (&output.tokenizer, output.tokens());
    let encoded = options.iter().zip(0..).map(|(option, index)| {
        let tokens = tokenizer.encode(option)?;
        Ok((tokens, index))
    });
    let mut paths = encoded.collect::<Result<Vec<_>>>()?;
    paths.sort();
    let count = count.min(paths.len());
    let logprobs = paths.iter().map(|(path, _)| vec![0.0; path.len() + 1]);
    let ballot = Arc::new(Ballot {
        options: options.to_vec(),
        end_tokens: tokenizer.end_tokens().to_vec(),
        max_tokens: output.max_tokens(),
        tally: Mutex::new(Tally {
            logprobs: logprobs.collect(),
            lanes_left: count,
            outcome: outcome.clone(),
        }),
        paths,
    });
    let lane = |index: usize| {
        let mut lane = Lane {
            ballot: ballot.clone(),
            paths: index * options.len() / count..(index + 1) * options.len() / count,
            tokens: context.to_vec(),
            context: context.len(),
            depth: 0,
            intact: usize::MAX,
        };
        lane.begin_path();
        lane
    };
    Ok((0..count).map(lane).collect())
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

impl Lane {
    pub fn tokens(&self) -> &[u32] {
        &self.tokens
    }

    pub fn context(&self) -> usize {
        self.context
    }

    pub fn has_ended(&self) -> bool {
        self.paths.is_empty()
    }

    /// The positions whose logits are needed.
    pub fn reads(&self) -> Range<usize> {
        self.context + self.depth - 1..self.tokens.len()
    }

    /// How many tokens have stood untouched since the last call.
    pub fn take_intact(&mut self) -> usize {
        std::mem::replace(&mut self.intact, usize::MAX)
    }

    /// Moves to the first path that has something left to read.
    fn begin_path(&mut self) {
        while !self.has_ended() {
            let paths = &self.ballot.paths;
            let (path, _) = &paths[self.paths.start];
            let previous = self.paths.start.checked_sub(1);
            self.depth = previous.map_or(0, |index| 1 + common_prefix(&paths[index].0, path));
            let kept = self.context + common_prefix(&self.tokens[self.context..], path);
            self.intact = self.intact.min(kept);
            self.tokens.truncate(self.context);
            self.tokens.extend(path);
            if self.depth <= path.len() {
                break;
            }
            self.paths.start += 1;
        }
    }

    /// Takes the logits of the next read.
    pub fn absorb(&mut self, logits: &[f32]) {
        let ballot = &self.ballot;
        let total = log_sum_exp(logits);
        let endings = ballot.end_tokens.iter().map(|&id| logits[id as usize]);
        let ending = log_sum_exp(&Vec::from_iter(endings));
        let beginning = &self.tokens[self.context..][..self.depth];
        let mut tally = ballot.tally();
        let later = (ballot.paths.iter().zip(&mut tally.logprobs)).skip(self.paths.start);
        for ((path, _), logprobs) in later.take_while(|((path, _), _)| path.starts_with(beginning))
        {
            let next = path.get(self.depth);
            logprobs[self.depth] = next.map_or(ending, |&id| logits[id as usize].into()) - total;
        }
        drop(tally);
        self.depth += 1;
        if self.reads().is_empty() {
            self.paths.start += 1;
            self.begin_path();
        }
    }

    pub fn fail(&mut self, error: Error) {
        self.ballot.tally().outcome.error.get_or_insert(error);
        self.paths.start = self.paths.end;
    }

    /// The job's outcome, if this lane is the last to end.
    pub fn conclude(&self) -> Option<Outcome> {
        let mut tally = self.ballot.tally();
        tally.lanes_left -= 1;
        if tally.lanes_left > 0 {
            return None;
        }
        let mut outcome = std::mem::take(&mut tally.outcome);
        match outcome.error {
            None => self.ballot.count(&tally.logprobs, &mut outcome),
            Some(_) => outcome.finish_reason = None,
        }
        Some(outcome)
    }
}

impl Ballot {
    fn tally(&self) -> MutexGuard<'_, Tally> {
        self.tally.lock().expect("no lane panics with the tally")
    }

    fn count(&self, logprobs: &[Vec<f64>], outcome: &mut Outcome) {
        let mut scores = vec![0.0; self.options.len()];
        for ((_, option), logprobs) in self.paths.iter().zip(logprobs) {
            scores[*option] = logprobs.iter().sum();
        }
        let (best, choice) = Choice::of(&self.options, &scores);
        let path = self.paths.iter().find(|(_, option)| *option == best);
        let (tokens, _) = path.expect("each option has a path");
        if outcome.tokens.len() + tokens.len() > self.max_tokens {
            outcome.finish_reason = Some(FinishReason::Length);
            outcome.error = Some(verdict::truncated(self.max_tokens, None));
            return;
        }
        outcome.tokens.extend(tokens);
        outcome.text = choice.best.clone();
        outcome.choice = Some(choice);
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
            confidence: match scores.len() {
                1 => 1.0,
                options => (1.0 - entropy / (options as f64).ln()).max(0.0),
            },
        };
        (best, choice)
    }
}
