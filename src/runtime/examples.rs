//! Worked examples, and which of them a request is shown.
//!
//! A few are all shown. Of many, every request gets the same first ones, which are computed once,
//! and then the two that are most like its own text.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use serde_json::Value;

use crate::constraint::{Constraint, stems};
use crate::error::{ErrorKind, Result};
use crate::text::{Message, Role};

const FEW: usize = 12;
const SHARED: usize = 10;
const NEAREST: usize = 2;
/// How many of the nearest examples vote on a choice, and the share that an option has with no vote.
const VOTERS: usize = 10;
const LEAST_SHARE: f64 = 0.02;

#[derive(Clone, Debug, serde::Serialize)]
pub struct Example {
    /// Names it in errors.
    #[serde(skip)]
    pub line: u64,
    pub prompt: String,
    pub expected: Value,
}

#[derive(Debug)]
pub struct Examples {
    pub(crate) all: Vec<Example>,
    shared: Vec<usize>,
    /// The examples that have each word's stem.
    holders: FxHashMap<String, Vec<usize>>,
    /// The length of each example's vector of weighted words.
    norms: Vec<f64>,
}

impl Example {
    fn reply(&self, constraint: Option<&Constraint>, is_shown: bool) -> Result<String> {
        let Some(constraint) = constraint else {
            let text = self.expected.as_str();
            return Ok(text.map_or_else(|| self.expected.to_string(), str::to_owned));
        };
        constraint
            .reply_with(&self.expected, is_shown)
            .map_err(|error| {
                ErrorKind::InvalidInput.because(format!(
                    "--examples, line {}: `expected` breaks the constraint: {error}",
                    self.line
                ))
            })
    }

    fn bytes(&self) -> usize {
        self.prompt.len() + self.expected.to_string().len()
    }
}

/// What an answer shows the model: which fields are filled or empty, and each plain label.
fn traits(value: &Value, path: &str, found: &mut BTreeSet<String>) {
    match value {
        Value::Object(fields) => {
            (fields.iter()).for_each(|(key, it)| traits(it, &format!("{path}/{key}"), found))
        }
        Value::Array(items) if !items.is_empty() => {
            items.iter().for_each(|it| traits(it, path, found))
        }
        Value::String(_) | Value::Number(_) if !path.is_empty() => {
            _ = found.insert(path.to_owned())
        }
        _ => _ = found.insert(format!("{path}={value}")),
    }
}

/// Examples of ordinary length that between them show every trait about equally often.
fn varied(all: &[Example]) -> Vec<usize> {
    let sizes = Vec::from_iter(all.iter().map(Example::bytes));
    let usual = *sizes.clone().select_nth_unstable(sizes.len() * 3 / 4).1;
    let mut left = Vec::from_iter(
        (0..all.len())
            .filter(|&it| sizes[it] <= usual)
            .map(|index| {
                let mut found = BTreeSet::new();
                traits(&all[index].expected, "", &mut found);
                (index, found)
            }),
    );
    let (mut chosen, mut seen) = (Vec::new(), FxHashMap::<String, f64>::default());
    while chosen.len() < SHARED && !left.is_empty() {
        let news = |traits: &BTreeSet<String>| {
            let each = traits
                .iter()
                .map(|it| (1.0 + seen.get(it).unwrap_or(&0.0)).recip());
            each.sum::<f64>() / traits.len().max(1) as f64
        };
        let best = (0..left.len())
            .rev()
            .max_by(|&a, &b| news(&left[a].1).total_cmp(&news(&left[b].1)));
        let (index, traits) = left.remove(best.unwrap_or(0));
        traits
            .into_iter()
            .for_each(|it| *seen.entry(it).or_default() += 1.0);
        chosen.push(index);
    }
    chosen
}

impl Examples {
    pub fn new(all: Vec<Example>) -> Self {
        let mut examples = Self {
            shared: (0..all.len()).collect(),
            holders: FxHashMap::default(),
            norms: Vec::new(),
            all,
        };
        if examples.all.len() > FEW {
            examples.shared = varied(&examples.all);
            let words = Vec::from_iter(examples.all.iter().map(|it| stems(&it.prompt)));
            for (index, words) in words.iter().enumerate() {
                (words.iter())
                    .for_each(|it| examples.holders.entry(it.clone()).or_default().push(index));
            }
            examples.norms = Vec::from_iter(words.iter().map(|words| {
                words
                    .iter()
                    .map(|it| examples.weight(it))
                    .sum::<f64>()
                    .sqrt()
            }));
        }
        examples
    }

    /// The square of a stem's inverse document frequency.
    fn weight(&self, stem: &str) -> f64 {
        (1.0 + self.all.len() as f64 / self.holders[stem].len() as f64)
            .ln()
            .powi(2)
    }

    pub(crate) fn check(&self, constraint: Option<&Constraint>) -> Result<()> {
        (self.all.iter()).try_for_each(|it| it.reply(constraint, false).map(drop))
    }

    /// The examples that share most with `text`, the nearest first, and how much. None of a few.
    pub(super) fn nearest(&self, text: &str) -> Vec<(usize, f64)> {
        let mut scores = FxHashMap::<usize, f64>::default();
        for stem in stems(text) {
            for &index in self.holders.get(&stem).into_iter().flatten() {
                *scores.entry(index).or_default() += self.weight(&stem) / self.norms[index];
            }
        }
        let mut scores = Vec::from_iter(scores);
        scores.sort_unstable_by(|a, b| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0)));
        scores.truncate(VOTERS);
        scores
    }

    /// The factor for the probability of a choice's `option`.
    pub(super) fn vote(&self, nearest: &[(usize, f64)], option: &str) -> f64 {
        let weight = |&(_, score): &(usize, f64)| score.powi(4);
        let own = nearest
            .iter()
            .filter(|(index, _)| self.all[*index].expected == option);
        let all = nearest
            .iter()
            .map(weight)
            .sum::<f64>()
            .max(f64::MIN_POSITIVE);
        LEAST_SHARE + own.map(weight).sum::<f64>() / all
    }

    /// The turns to put before the request's own. Of many examples, each kind takes about `room`
    /// bytes at most.
    pub(super) fn turns(
        &self,
        nearest: &[(usize, f64)],
        room: usize,
        constraint: Option<&Constraint>,
        is_shown: bool,
    ) -> Result<Vec<Message>> {
        let room = if self.all.len() > FEW {
            room
        } else {
            usize::MAX
        };
        let fitting = |indices: &mut dyn Iterator<Item = usize>| {
            let mut bytes = 0;
            Vec::from_iter(indices.take_while(|&index| {
                bytes += self.all[index].bytes();
                bytes <= room
            }))
        };
        let shared = fitting(&mut self.shared.iter().copied());
        let others = nearest
            .iter()
            .map(|it| it.0)
            .filter(|it| !shared.contains(it));
        let own = fitting(&mut others.take(NEAREST));
        let mut turns = Vec::new();
        for example in shared
            .iter()
            .chain(own.iter().rev())
            .map(|&it| &self.all[it])
        {
            turns.push(Message::new(Role::User, &*example.prompt));
            turns.push(Message::new(
                Role::Assistant,
                example.reply(constraint, is_shown)?,
            ));
        }
        Ok(turns)
    }
}
