//! Regular languages with intersection and complement.

use derivre::{JsonQuoteOptions, Regex, RegexAst as Ast, RegexBuilder, StateID};
use regex_syntax::hir::{Class, ClassUnicode, ClassUnicodeRange, Hir};
use rustc_hash::FxHashMap;

use super::limits::{MAX_EMPTINESS_WORK, past_limit};
use super::store::store;
use crate::error::Result;

/// Texts of `min` to `max` characters. Counts saturate at 32 bits, which no output reaches.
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

/// The complement includes invalid UTF-8, so use it only in an intersection.
pub fn not(language: Ast) -> Ast {
    Ast::Not(Box::new(language))
}

/// The texts of `language` as JSON strings.
pub fn quoted(language: &Ast) -> Ast {
    Ast::JsonQuote(Box::new(language.clone()), JsonQuoteOptions::regular())
}

pub fn range(first: char, last: char) -> ClassUnicode {
    ClassUnicode::new([ClassUnicodeRange::new(first, last)])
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

/// A count that is large, or not known.
pub const MANY: usize = usize::MAX;

/// How many texts `language` has; `MANY` if that is `enough` or more, or costly to find out.
pub fn count_texts(language: &Ast, enough: usize) -> usize {
    const MAX_STATES: usize = 1000;
    type Counts = FxHashMap<StateID, Option<usize>>;
    fn count(
        regex: &mut Regex,
        state: StateID,
        enough: usize,
        known: &mut Counts,
    ) -> Option<usize> {
        match known.get(&state) {
            _ if state.is_dead() => return Some(0),
            // A state that is still being counted is on a loop.
            Some(&count) => return count,
            None if known.len() > MAX_STATES || regex.cost() > Emptiness::WORK_PER_TEST => {
                return None;
            }
            None => known.insert(state, None),
        };
        let mut total = usize::from(regex.is_accepting(state));
        for byte in 0..=u8::MAX {
            let next = regex.transition(state, byte);
            let more = count(regex, next, enough, known)?;
            total = total.checked_add(more).filter(|&total| total < enough)?;
        }
        known.insert(state, Some(total));
        Some(total)
    }
    let counted = automaton(RegexBuilder::new(), language).and_then(|mut regex| {
        let start = regex.initial_state();
        count(&mut regex, start, enough, &mut Counts::default())
    });
    counted.unwrap_or(MANY)
}

/// `None` if finding out whether it has any text is too much work.
fn automaton(mut builder: RegexBuilder, language: &Ast) -> Option<Regex> {
    let expression = store(&mut builder, language).ok()?;
    builder
        .into_regex_limited(expression, Emptiness::WORK_PER_TEST)
        .ok()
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

    /// `None` when unsure.
    pub fn decide(&mut self, language: &Ast) -> Result<Option<bool>> {
        self.decide_with(RegexBuilder::new(), language)
    }

    /// For a language that refers to expressions in `builder`.
    pub fn test_with(&mut self, builder: RegexBuilder, language: &Ast) -> Result<bool> {
        Ok(self.decide_with(builder, language)? == Some(true))
    }

    fn decide_with(&mut self, builder: RegexBuilder, language: &Ast) -> Result<Option<bool>> {
        let regex = automaton(builder, language);
        let cost = regex.as_ref().map_or(Self::WORK_PER_TEST, |r| r.cost());
        self.work += Self::OVERHEAD + reading_work(language) + cost;
        if self.work > MAX_EMPTINESS_WORK {
            return Err(past_limit(MAX_EMPTINESS_WORK, "steps of comparing regexes"));
        }
        Ok(regex.map(|mut regex| regex.always_empty()))
    }
}
