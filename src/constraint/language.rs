//! Regular languages with intersection and complement.

use derivre::{RegexAst as Ast, RegexBuilder};
use regex_syntax::hir::{Class, ClassUnicode, Hir};

use super::limits::{MAX_EMPTINESS_WORK, past_limit};
use crate::error::Result;

/// Texts of `min` to `max` characters. No output is as long as a count that 32 bits cannot hold.
pub fn sized(min: usize, max: usize) -> Ast {
    let count = |count: usize| u32::try_from(count).unwrap_or(u32::MAX);
    let character = Box::new(Ast::Regex("(?s:.)".to_owned()));
    Ast::Repeat(character, count(min).min(u32::MAX - 1), count(max))
}

pub fn anything() -> Ast {
    sized(0, usize::MAX)
}

pub fn some_text() -> Ast {
    sized(1, usize::MAX)
}

/// Holds bytes that are no UTF-8 too, so use it only in an intersection.
pub fn not(language: Ast) -> Ast {
    Ast::Not(Box::new(language))
}

pub fn class(characters: &ClassUnicode) -> Ast {
    match characters.ranges() {
        [] => Ast::NoMatch,
        [only] if only.len() == 1 => Ast::Literal(only.start().to_string()),
        _ => Ast::Regex(Hir::class(Class::Unicode(characters.clone())).to_string()),
    }
}

/// What reading `language` costs, which derivre does not count.
pub fn reading_work(language: &Ast) -> u64 {
    match language {
        Ast::Regex(source) => 8 + source.len() as u64 / 8,
        _ => 1 + language.get_args().iter().map(reading_work).sum::<u64>(),
    }
}

/// Tests languages for emptiness, within one budget.
#[derive(Default)]
pub struct Emptiness {
    work: u64,
}

impl Emptiness {
    const WORK_PER_TEST: u64 = 50_000;
    /// What setting up a test costs.
    const OVERHEAD: u64 = 50;

    /// False when unsure.
    pub fn test(&mut self, language: &Ast) -> Result<bool> {
        self.test_with(RegexBuilder::new(), language)
    }

    /// For a language that refers to expressions in `builder`.
    pub fn test_with(&mut self, mut builder: RegexBuilder, language: &Ast) -> Result<bool> {
        let regex = (builder.mk(language))
            .and_then(|expression| builder.into_regex_limited(expression, Self::WORK_PER_TEST));
        let cost = regex.as_ref().map_or(Self::WORK_PER_TEST, |r| r.cost());
        self.work += Self::OVERHEAD + reading_work(language) + cost;
        if self.work > MAX_EMPTINESS_WORK {
            return Err(past_limit(MAX_EMPTINESS_WORK, "steps of comparing regexes"));
        }
        Ok(regex.is_ok_and(|mut regex| regex.always_empty()))
    }
}
