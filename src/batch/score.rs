//! How right a batch's results are, against the answers that were expected.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use indexmap::IndexMap;
use serde::Serialize;
use serde_json::{Value, json};

use super::fields::Fields;
use super::lines::lines;
use crate::error::{ErrorKind, Result};

const MAX_CONFUSIONS: usize = 10;
const THRESHOLDS: [f64; 7] = [0.0, 0.3, 0.5, 0.7, 0.8, 0.9, 0.95];

#[derive(Clone, Copy, Default)]
struct Counts {
    /// Values that were right, that were given, and that were expected.
    right: usize,
    given: usize,
    expected: usize,
    /// Lines whose field was wholly right, had a value though none was expected, or the reverse.
    exact: usize,
    invented: usize,
    missed: usize,
}

#[derive(Serialize)]
pub struct Figures {
    /// The share of lines that are wholly right.
    pub accuracy: f64,
    pub precision: f64,
    pub recall: f64,
    pub f1: f64,
    pub invented: usize,
    pub missed: usize,
}

#[derive(Serialize)]
pub struct Confusion {
    pub field: String,
    pub expected: String,
    pub given: String,
    pub lines: usize,
}

#[derive(Serialize)]
pub struct Threshold {
    pub confidence: f64,
    /// How many values are at least that sure, their share of all, and the share that is right.
    pub kept: usize,
    pub share: f64,
    pub accuracy: f64,
}

#[derive(Serialize)]
pub struct Score {
    pub lines: usize,
    pub failed: usize,
    /// Expected answers that have no result, and are not scored.
    pub unanswered: usize,
    #[serde(flatten)]
    pub overall: Figures,
    #[serde(serialize_with = "as_object")]
    pub fields: Vec<(String, Figures)>,
    pub confusions: Vec<Confusion>,
    pub thresholds: Vec<Threshold>,
    /// The chance that a right value has a higher confidence than a wrong one.
    pub auroc: Option<f64>,
}

fn as_object<S: serde::Serializer>(fields: &[(String, Figures)], to: S) -> Result<S::Ok, S::Error> {
    to.collect_map(fields.iter().map(|(name, figures)| (name, figures)))
}

/// With nothing to count, nothing is wrong.
fn share(part: usize, whole: usize) -> f64 {
    match whole {
        0 => 1.0,
        _ => (part as f64 / whole as f64 * 1e4).round() / 1e4,
    }
}

impl Counts {
    /// `exact` counts among `lines`.
    fn figures(self, lines: usize) -> Figures {
        Figures {
            accuracy: share(self.exact, lines),
            precision: share(self.right, self.given),
            recall: share(self.right, self.expected),
            f1: share(2 * self.right, self.given + self.expected),
            invented: self.invented,
            missed: self.missed,
        }
    }
}

/// The same for values that differ only in letter case, spacing, the order of keys or a number's form.
fn plain(value: &Value) -> String {
    match value {
        Value::String(text) => Vec::from_iter(text.to_lowercase().split_whitespace()).join(" "),
        Value::Number(number) if number.is_f64() => number.as_f64().unwrap_or(f64::NAN).to_string(),
        Value::Array(items) => json!(Vec::from_iter(items.iter().map(plain))).to_string(),
        Value::Object(fields) => {
            let filled = fields.iter().filter(|(_, it)| !it.is_null());
            json!(BTreeMap::from_iter(
                filled.map(|(key, it)| (key, plain(it)))
            ))
            .to_string()
        }
        other => other.to_string(),
    }
}

/// Each field's values with their pointers. A list's items are values of one field.
fn values(value: &Value, pointer: String, found: &mut IndexMap<String, Vec<(String, String)>>) {
    let items = match value {
        Value::Object(fields) => {
            let escaped = |key: &str| key.replace('~', "~0").replace('/', "~1");
            return (fields.iter())
                .for_each(|(key, it)| values(it, format!("{pointer}/{}", escaped(key)), found));
        }
        Value::Null => Vec::new(),
        Value::Array(items) => (items
            .iter()
            .enumerate()
            .map(|(at, it)| (plain(it), format!("{pointer}/{at}"))))
        .collect(),
        _ => vec![(plain(value), pointer.clone())],
    };
    found.insert(pointer, items);
}

/// That of the least sure leaf at or under `pointer`.
fn confidence(result: &Fields, pointer: &str) -> Option<f64> {
    let is_within = |it: &str| {
        it.strip_prefix(pointer)
            .is_some_and(|it| it.is_empty() || it.starts_with('/'))
    };
    let leaves = result
        .get("fields")?
        .as_object()?
        .iter()
        .filter(|(it, _)| is_within(it));
    leaves
        .filter_map(|(_, it)| it["confidence"].as_f64())
        .reduce(f64::min)
}

#[derive(Default)]
struct Tally {
    lines: usize,
    failed: usize,
    exact: usize,
    /// With the lines in which each field came up.
    fields: IndexMap<String, (Counts, usize)>,
    confusions: IndexMap<[String; 3], usize>,
    /// Each given value's confidence, and whether it was right.
    judged: Vec<(f64, bool)>,
}

impl Tally {
    fn add(&mut self, result: &Fields, expected: &Value) {
        let is_ok = result.get("status").is_some_and(|it| it == "ok");
        let (mut wanted, mut given) = (IndexMap::new(), IndexMap::new());
        values(expected, String::new(), &mut wanted);
        if let Some(answer) = result.get("value").or(result.get("text")).filter(|_| is_ok) {
            values(answer, String::new(), &mut given);
        }
        given
            .keys()
            .for_each(|field| _ = wanted.entry(field.clone()).or_default());
        let mut is_exact = is_ok;
        for (field, mut wanted) in wanted {
            let given = given.swap_remove(&field).unwrap_or_default();
            let (counts, lines) = self.fields.entry(field.clone()).or_default();
            (counts.given, counts.expected) =
                (counts.given + given.len(), counts.expected + wanted.len());
            counts.invented += usize::from(wanted.is_empty() && !given.is_empty());
            counts.missed += usize::from(given.is_empty() && !wanted.is_empty());
            let mut wrong = Vec::new();
            for (value, pointer) in given {
                let found = wanted.iter().position(|(it, _)| *it == value);
                self.judged
                    .extend(confidence(result, &pointer).map(|it| (it, found.is_some())));
                match found {
                    Some(index) => {
                        (_, counts.right) = (wanted.swap_remove(index), counts.right + 1)
                    }
                    None => wrong.push(value),
                }
            }
            let is_right = is_ok && wrong.is_empty() && wanted.is_empty();
            (counts.exact, *lines) = (counts.exact + usize::from(is_right), *lines + 1);
            is_exact &= is_right;
            if let ([(expected, _)], [given]) = (&wanted[..], &wrong[..]) {
                *self
                    .confusions
                    .entry([field, expected.clone(), given.clone()])
                    .or_default() += 1;
            }
        }
        self.lines += 1;
        self.failed += usize::from(!is_ok);
        self.exact += usize::from(is_exact);
    }

    fn auroc(&self) -> Option<f64> {
        let mut wrong = Vec::from_iter(self.judged.iter().filter(|it| !it.1).map(|it| it.0));
        wrong.sort_by(f64::total_cmp);
        // Twice the wrong values below each right one, so that ties count half.
        let below = |&(it, _): &(f64, bool)| {
            wrong.partition_point(|&w| w < it) + wrong.partition_point(|&w| w <= it)
        };
        let pairs = 2 * wrong.len() * (self.judged.len() - wrong.len());
        (pairs > 0).then(|| share(self.judged.iter().filter(|it| it.1).map(below).sum(), pairs))
    }

    fn score(mut self, unanswered: usize) -> Score {
        let sum = |part: fn(&Counts) -> usize| self.fields.values().map(|(it, _)| part(it)).sum();
        let overall = Counts {
            right: sum(|it| it.right),
            given: sum(|it| it.given),
            expected: sum(|it| it.expected),
            exact: self.exact,
            invented: sum(|it| it.invented),
            missed: sum(|it| it.missed),
        };
        self.confusions.sort_by(|_, a, _, b| b.cmp(a));
        let confusions = self.confusions.drain(..).take(MAX_CONFUSIONS);
        let confusions =
            Vec::from_iter(
                confusions.map(|([field, expected, given], lines)| Confusion {
                    field,
                    expected,
                    given,
                    lines,
                }),
            );
        let threshold = |confidence: f64| {
            let sure = self.judged.iter().filter(|it| it.0 >= confidence);
            let (kept, right) = (sure.clone().count(), sure.filter(|it| it.1).count());
            let (share, accuracy) = (share(kept, self.judged.len()), share(right, kept));
            (kept > 0).then_some(Threshold {
                confidence,
                kept,
                share,
                accuracy,
            })
        };
        Score {
            lines: self.lines,
            failed: self.failed,
            unanswered,
            overall: overall.figures(self.lines),
            fields: (self
                .fields
                .iter()
                .map(|(name, (it, lines))| (name.clone(), it.figures(*lines))))
            .collect(),
            confusions,
            thresholds: THRESHOLDS.into_iter().filter_map(threshold).collect(),
            auroc: self.auroc(),
        }
    }
}

/// Calls `visit` with each line's number and fields. An error gets its file and line.
fn read(path: &Path, mut visit: impl FnMut(u64, Fields) -> Result<(), String>) -> Result<()> {
    lines(path)?.try_for_each(|line| {
        let line = line?;
        let visited =
            (line.object().map_err(|it| it.message)).and_then(|it| visit(line.number, it));
        visited.map_err(|fault| {
            ErrorKind::InvalidInput.because(format!(
                "{}, line {}: {fault}",
                path.display(),
                line.number
            ))
        })
    })
}

/// A result is matched by its `task_id` if the expected lines have one, and else by its `line`.
pub fn score(results: &Path, expected: &Path) -> Result<Score> {
    let id = |fields: &Fields| {
        Some(format!(
            "task_id {}",
            fields.get("task_id").filter(|it| !it.is_null())?
        ))
    };
    let mut answers = HashMap::new();
    read(expected, |number, mut fields| {
        let answer = fields.remove("expected").ok_or("it has no `expected`")?;
        let name = id(&fields).unwrap_or(format!("line {number}"));
        match answers.insert(name.clone(), answer) {
            Some(_) => Err(format!("{name} comes twice")),
            None => Ok(()),
        }
    })?;
    let mut tally = Tally::default();
    read(results, |_, result| {
        let line = result.get("line").filter(|_| result.contains_key("status"));
        let line = format!("line {}", line.ok_or("it is not a result of a batch")?);
        let answer = id(&result)
            .iter()
            .chain([&line])
            .find_map(|name| answers.remove(name));
        let name = id(&result).unwrap_or(line);
        tally.add(
            &result,
            &answer.ok_or(format!("{name} has no expected answer, or a second result"))?,
        );
        Ok(())
    })?;
    match tally.lines {
        0 => {
            Err(ErrorKind::InvalidInput.because(format!("{} holds no results", results.display())))
        }
        _ => Ok(tally.score(answers.len())),
    }
}
