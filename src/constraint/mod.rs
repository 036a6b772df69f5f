//! Schemas, grammars, regexes and choices as matchers; the final validation.

mod matcher;
mod spec;

use std::sync::Arc;

pub use matcher::Matcher;
pub use spec::Spec;

use crate::error::Result;

/// What a constraint asks of the path that runs it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Needs {
    /// Why the path must be able to fork or rewind a sequence, if it must.
    pub rewind: Option<String>,
    /// Every output that the constraint allows, if it is a choice or an `enum`.
    pub closed_set: Option<Vec<String>>,
}

/// Compiles `spec` with no model, and refuses what cannot be enforced.
pub fn analyze(_spec: &Spec) -> Result<Needs> {
    todo!()
}

/// Compiles constraints for one vocabulary, and keeps the latest. `Send + Sync`.
pub struct Compiler {}

impl Compiler {
    // pub fn new(tokenizer: Arc<Tokenizer>, end_tokens: &[u32]) -> Result<Self>

    pub fn compile(&self, _spec: &Spec) -> Result<Arc<Constraint>> {
        todo!()
    }

    /// A matcher that allows a free thought, closes it, and then hands over to `answer`.
    pub fn think(
        &self,
        _thinking: Thinking,
        _answer: Option<Box<dyn Matcher>>,
    ) -> Box<dyn Matcher> {
        todo!()
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Thinking {
    /// Whether the prompt already ends inside `<think>`.
    pub opened: bool,
    /// The most tokens that the thought may take.
    pub budget: usize,
}

/// The thought in the text of the tokens before `Matcher::answer_start`, without its tags.
pub fn reasoning(_thought: &str) -> &str {
    todo!()
}

pub struct Constraint {}

/// What the independent validator found in a valid result.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Verdict {
    /// The parsed result of a schema run.
    pub value: Option<serde_json::Value>,
    /// Pointers of the strings that ran into their `maxLength`.
    pub clipped: Vec<String>,
}

/// The innermost value that a partial output leaves open.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct OpenValue {
    /// Its JSON pointer, in a schema run.
    pub pointer: Option<String>,
    /// Whether the constraint itself will end it, so that a loop in it is no `Repetition`.
    pub bounded: bool,
}

impl Constraint {
    pub fn needs(&self) -> &Needs {
        todo!()
    }

    /// The options of a choice, which the engine scores by itself.
    pub fn choices(&self) -> Option<&[String]> {
        todo!()
    }

    pub fn start(&self) -> Box<dyn Matcher> {
        todo!()
    }

    /// Pieces of text, in the output's layout, that the result is likely to hold.
    pub fn literals(&self) -> &[String] {
        todo!()
    }

    /// Validates a finished output independently of the matcher; fails as `SchemaViolation`.
    pub fn verdict(&self, _text: &str) -> Result<Verdict> {
        todo!()
    }

    pub fn open_value(&self, _text: &str) -> OpenValue {
        todo!()
    }
}
