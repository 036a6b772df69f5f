//! Schemas, grammars, regexes and choices as matchers; the final validation.

mod choice;
mod compiler;
mod earley;
mod embedded;
mod gbnf;
mod index;
mod json;
mod language;
mod lark;
mod limits;
mod masks;
mod matcher;
mod position;
mod preamble;
mod prepared;
mod prompt;
mod regex_source;
mod rules;
mod schema;
mod spec;
mod store;
mod task;
#[cfg(test)]
mod tests;
mod think;
mod trial;
mod trie;
mod vocabulary;

use std::sync::Arc;

use serde_json::{Map, Value};

pub use choice::{option_spellings, option_weights};
pub use compiler::Compiler;
pub use json::confidence::Drawn;
pub use json::{Passage, Span, stems};
pub use matcher::{Matcher, Proposal, Revisions};
pub use position::Position;
pub use preamble::{ASK_FOR_RESULT, Preamble, RESULT_OPENING};
pub use schema::Printer;
pub use spec::Spec;
pub use task::{TASK_OPENING, Task};
pub use think::{Thinking, reasoning};

use crate::error::{RefusalKind, Result};
use earley::Earley;
use index::{Indexed, RegexIndex};
use json::{Checked, Grammar, Reviser, Spellings};
use prepared::{Prepared, Source};
use schema::Keys;
use vocabulary::Vocabulary;

/// What a constraint asks of the path that runs it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Needs {
    /// Why the path must be able to fork or rewind a sequence, if it must.
    pub rewind: Option<String>,
    /// Every output that the constraint allows, if it is a choice or an `enum`.
    pub closed_set: Option<Vec<String>>,
}

/// Compiles `spec` with no model, and refuses what cannot be enforced.
pub fn analyze(spec: &Spec) -> Result<Needs> {
    spec.fingerprint()?;
    Ok(Prepared::new(spec, Keys::Listed)?.needs)
}

/// Says with no model whether decoding could produce a text, if objects were as open as their
/// schemas say. It never asks the final validator.
pub struct Checker(Prepared);

impl Checker {
    pub fn new(spec: &Spec) -> Result<Self> {
        spec.fingerprint()?;
        Prepared::new(spec, Keys::Any).map(Self)
    }

    /// Where `text` leaves the constraint, if it does; its end if it stops short.
    pub fn departure(&self, text: &str) -> Result<Option<Position>> {
        let offset = self.0.departure(text)?;
        Ok(offset.map(|offset| Position::of(text, offset)))
    }
}

pub struct Constraint {
    prepared: Prepared,
    index: Option<Arc<RegexIndex>>,
    vocabulary: Arc<Vocabulary>,
}

/// What the model was given to work on.
#[derive(Clone, Default)]
pub struct TaskInput {
    pub text: Arc<str>,
    /// Present if any value must be verbatim.
    pub passage: Option<Arc<Passage>>,
}

impl From<&str> for TaskInput {
    fn from(text: &str) -> Self {
        Self {
            text: text.into(),
            passage: None,
        }
    }
}

/// A value that a partial output leaves open.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct OpenValue {
    /// Its JSON pointer, in a schema run.
    pub pointer: Option<String>,
    /// Whether the constraint itself will end it, so that a loop in it is no `Repetition`.
    pub bounded: bool,
}

impl Constraint {
    pub fn needs(&self) -> &Needs {
        &self.prepared.needs
    }

    /// The options of a choice, which the engine scores by itself.
    pub fn choices(&self) -> Option<&[String]> {
        match &self.prepared.source {
            Source::Choice(options) => Some(options),
            _ => None,
        }
    }

    /// The members of its closed set as a reader sees them: an `enum`'s strings lose their quotes.
    pub fn labels(&self) -> Vec<String> {
        let label = |output: &String| {
            let unquoted = self
                .schema()
                .and_then(|_| serde_json::from_str(output).ok());
            unquoted.unwrap_or_else(|| output.clone())
        };
        self.needs()
            .closed_set
            .iter()
            .flatten()
            .map(label)
            .collect()
    }

    fn schema(&self) -> Option<&schema::Schema> {
        match &self.prepared.source {
            Source::Schema(schema) => Some(schema),
            _ => None,
        }
    }

    /// Keeps the matchers that start from now on from waiting for each other on this many threads.
    pub fn expect_threads(&self, threads: usize) {
        self.prepared.rules.expect_threads(threads);
    }

    /// A matcher for one output.
    pub fn start(&self, input: &TaskInput) -> Box<dyn Matcher> {
        let (rules, vocabulary) = (&self.prepared.rules, self.vocabulary.clone());
        match (&self.index, &self.prepared.source) {
            (Some(index), _) => Box::new(Indexed::new(index.clone())),
            (_, Source::Schema(schema)) => {
                let mut spellings = Spellings::new(input.text.clone());
                if input.passage.is_some() {
                    spellings = spellings.without_marks();
                }
                let grammar = Grammar::new(rules, schema.clone(), vocabulary, spellings);
                let checked = Checked::new(grammar, self.needs().rewind.is_some());
                Box::new(Reviser::new(
                    checked,
                    input.text.clone(),
                    input.passage.clone(),
                ))
            }
            _ => Box::new(Earley::new(rules, vocabulary)),
        }
    }

    /// Whether nothing in an output's first tokens tells the model that it is writing the answer.
    pub fn takes_preamble(&self) -> bool {
        match &self.prepared.source {
            Source::Schema(schema) => schema.is_bare,
            Source::Grammar | Source::Regex(..) => true,
            Source::Choice(_) => false,
        }
    }

    /// Whether some field has `"x-verbatim": true`.
    pub fn has_verbatim(&self) -> bool {
        self.schema().is_some_and(schema::Schema::has_verbatim)
    }

    /// Where each verbatim value of a finished output stands in `passage`. Fails at one that does not.
    pub fn spans(&self, text: &str, passage: &Passage) -> Result<Vec<Span>> {
        (self.schema()).map_or(Ok(Vec::new()), |it| {
            json::verbatim::spans(passage, it, text.as_bytes())
        })
    }

    /// How sure the model was of each value. `text` is as it was decoded, not as it is printed.
    pub fn confidence(&self, text: &[u8], draws: &[Drawn]) -> Option<Map<String, Value>> {
        Some(json::confidence::fields(self.schema()?, text, draws))
    }

    /// The reply that gives `value`. Fails if the constraint does not allow that.
    pub fn reply_with(&self, value: &Value, is_shown: bool) -> Result<String> {
        let text = match (self.schema(), value) {
            (Some(schema), _) => schema.lay_out(value),
            (None, Value::String(text)) => text.clone(),
            (None, _) => value.to_string(),
        };
        self.validate(&text)?;
        let options = self.choices().filter(|_| is_shown).unwrap_or_default();
        let option = options.iter().position(|it| *it == text);
        Ok(option.map_or(text, |option| choice::shown_reply(options, option)))
    }

    /// Whether it matters to know if the task is to extract.
    pub fn depends_on_task(&self) -> bool {
        self.schema()
            .is_some_and(|schema| schema.may_be_absent || schema.has_temporal)
    }

    /// What turns a matcher's pieces into the printed text, if they are not that text already.
    pub fn printer(&self) -> Option<Printer> {
        self.schema()?.printer()
    }

    /// Pieces of text, in the output's layout, that the result is likely to hold.
    pub fn literals(&self) -> &[String] {
        self.schema().map_or(&[], |schema| &schema.literals)
    }

    /// The files that a schema reaches by `$ref`, and what they hold.
    pub fn referenced(&self) -> &[(std::path::PathBuf, Value)] {
        self.schema().map_or(&[], |schema| &schema.referenced)
    }

    /// Validates a finished output independently of the matcher; fails as `SchemaViolation`.
    /// A grammar has no second implementation, so its text is parsed anew.
    /// Gives the parsed result of a schema.
    pub fn validate(&self, text: &str) -> Result<Option<Value>> {
        let is_valid = match &self.prepared.source {
            Source::Schema(schema) => return schema.validate(text).map(Some),
            Source::Grammar => self.prepared.departure(text)?.is_none(),
            Source::Regex(_, whole) => whole.is_match(text),
            Source::Choice(options) => options.iter().any(|option| option == text),
        };
        let reason = "the output does not fit the constraint";
        match is_valid {
            true => Ok(None),
            false => Err(RefusalKind::SchemaViolation.because(reason).into()),
        }
    }

    /// The innermost value that a partial output leaves open.
    pub fn open_value(&self, text: &str) -> OpenValue {
        self.open_value_around(text, 0)
    }

    /// The innermost open value that holds all of the last `tail` bytes, such as those of a loop.
    pub fn open_value_around(&self, text: &str, tail: usize) -> OpenValue {
        match self.schema() {
            Some(schema) => schema.open_value(text.as_bytes(), text.len().saturating_sub(tail)),
            None => OpenValue {
                pointer: None,
                bounded: self.prepared.is_bounded,
            },
        }
    }
}
