//! The ECMAScript regexes of `pattern` as languages of whole strings.
//!
//! Each part is translated together with the language of what follows it, so that a lookahead
//! becomes an intersection and `$` the empty string.

use std::sync::{Mutex, MutexGuard, OnceLock};

use derivre::{Regex, RegexAst as Ast, RegexBuilder};

use super::part::{Fault, Part};
use super::{ecmascript, formats, invalid, unsupported};
use crate::constraint::language::{anything, not, some_text};
use crate::constraint::store::store;
use crate::error::Result;

/// Alternatives with assertions each take a copy of what follows them.
const MAX_COPIED_PARTS: usize = 50_000;

pub struct Pattern {
    pub language: Ast,
    /// Whether its strings have a greatest length.
    pub is_bounded: bool,
    pub is_format: bool,
    pub is_temporal: bool,
    pub lookaheads: usize,
    /// The same pattern with no upper counts, if it has any.
    pub uncounted: Option<Box<Self>>,
    matcher: OnceLock<Mutex<Regex>>,
}

impl Pattern {
    pub fn parse(source: &str, pointer: &str) -> Result<Self> {
        let translate = || {
            let part = ecmascript::parse(source)?;
            let lookaheads = ecmascript::lookaheads(source);
            // Following tangled lookaheads a second time could cost more than decoding does.
            let uncounted = part.uncounted().filter(|_| lookaheads <= 1);
            Ok(Self {
                is_bounded: source.trim_end_matches(')').ends_with('$') && part.is_bounded(),
                lookaheads,
                uncounted: uncounted
                    .and_then(|part| Some(Box::new(Self::of(language(&part).ok()?)))),
                ..Self::of(language(&part)?)
            })
        };
        translate().map_err(|fault| match fault {
            Fault::Malformed(why) => invalid(pointer, format!("the pattern is no regex: {why}")),
            Fault::Unsupported(what) => unsupported(pointer, format!("the pattern has {what}")),
        })
    }

    pub fn format(name: &str) -> Option<Self> {
        Some(Self {
            is_format: true,
            is_temporal: formats::is_temporal(name),
            ..Self::of(formats::language(name)?)
        })
    }

    fn of(language: Ast) -> Self {
        Self {
            language,
            is_bounded: false,
            is_format: false,
            is_temporal: false,
            lookaheads: 0,
            uncounted: None,
            matcher: OnceLock::new(),
        }
    }

    fn matcher(&self) -> MutexGuard<'_, Regex> {
        let matcher = self.matcher.get_or_init(|| {
            let mut builder = RegexBuilder::new();
            let expression = store(&mut builder, &self.language).expect("classes were parsed");
            Mutex::new(builder.into_regex(expression))
        });
        matcher.lock().expect("no holder panics")
    }

    pub fn matches(&self, text: &str) -> bool {
        self.matcher().is_match(text)
    }

    /// The length of the longest prefix of `text` that is a prefix of some match.
    pub fn longest_prefix(&self, text: &str) -> usize {
        let mut regex = self.matcher();
        let mut state = regex.initial_state();
        let is_alive = |&byte: &u8| {
            state = regex.transition(state, byte);
            !state.is_dead()
        };
        text.floor_char_boundary(text.bytes().take_while(is_alive).count())
    }
}

/// The whole strings in which `part` is found.
fn language(part: &Part) -> Result<Ast, Fault> {
    let mut budget = MAX_COPIED_PARTS;
    let found = followed_by(part, Rest::anywhere(anything()), &mut budget)?;
    Ok(match (found.at_start, found.later) {
        (Some(at_start), Ast::NoMatch) => at_start,
        (None, later) => Ast::Concat(vec![anything(), later]),
        (Some(at_start), later) => Ast::Or(vec![at_start, Ast::Concat(vec![some_text(), later])]),
    })
}

/// The language of the rest of the string, from some point on.
#[derive(Clone)]
struct Rest {
    /// The language if that point is the start of the string, where `^` makes it differ.
    at_start: Option<Ast>,
    later: Ast,
}

impl Rest {
    fn anywhere(later: Ast) -> Self {
        let at_start = None;
        Self { at_start, later }
    }

    fn into_start(self) -> Ast {
        self.at_start.unwrap_or(self.later)
    }

    fn combine(rests: Vec<Self>, join: impl Fn(Vec<Ast>) -> Ast) -> Self {
        let anchored = rests.iter().any(|rest| rest.at_start.is_some());
        let starts = || rests.iter().cloned().map(Self::into_start).collect();
        Self {
            at_start: anchored.then(|| join(starts())),
            later: join(rests.into_iter().map(|rest| rest.later).collect()),
        }
    }

    fn charge(&self, copies: usize, budget: &mut usize) -> Result<(), Fault> {
        fn size(ast: &Ast) -> usize {
            1 + ast.get_args().iter().map(size).sum::<usize>()
        }
        let size = size(&self.later) + self.at_start.as_ref().map_or(0, size);
        let left = budget.checked_sub(size * copies);
        *budget = left.ok_or(Fault::Unsupported("too many anchors or lookaheads"))?;
        Ok(())
    }
}

fn either(mut options: Vec<Ast>) -> Ast {
    options.retain(|option| !matches!(option, Ast::NoMatch));
    match options.len() {
        0 => Ast::NoMatch,
        _ => Ast::Or(options),
    }
}

fn then(first: Ast, second: Ast) -> Ast {
    match second {
        Ast::NoMatch => second,
        _ => Ast::Concat(vec![first, second]),
    }
}

fn followed_by(part: &Part, rest: Rest, budget: &mut usize) -> Result<Rest, Fault> {
    if let Some(plain) = part.plain() {
        if rest.at_start.is_some() {
            rest.charge(1, budget)?;
        }
        let at_start = rest.at_start.filter(|_| part.can_be_empty());
        let at_start = at_start.map(|at_start| {
            let taken = Ast::And(vec![plain.clone(), some_text()]);
            either(vec![at_start, then(taken, rest.later.clone())])
        });
        let later = then(plain, rest.later);
        return Ok(Rest { at_start, later });
    }
    match part {
        Part::Start => Ok(Rest {
            at_start: Some(rest.into_start()),
            later: Ast::NoMatch,
        }),
        Part::End => Ok(Rest::combine(vec![rest], |mut rest| {
            rest.push(Ast::EmptyString);
            Ast::And(rest)
        })),
        Part::Ahead { wanted, part } => {
            rest.charge(1, budget)?;
            let mut ahead = followed_by(part, Rest::anywhere(anything()), budget)?;
            if !wanted {
                ahead = Rest::combine(vec![ahead], |found| not(Ast::Or(found)));
            }
            Ok(Rest::combine(vec![ahead, rest], Ast::And))
        }
        Part::Sequence(parts) => {
            (parts.iter().rev()).try_fold(rest, |rest, part| followed_by(part, rest, budget))
        }
        Part::Either(parts) => {
            rest.charge(parts.len(), budget)?;
            let options = (parts.iter()).map(|part| followed_by(part, rest.clone(), budget));
            Ok(Rest::combine(options.collect::<Result<_, _>>()?, either))
        }
        Part::Repeat(part, min, u32::MAX) => {
            let mut rest = match part.in_the_middle() {
                // Only the first and the last of the rounds that take any text can touch an end.
                Some(middle) => {
                    let edge = Part::Repeat(part.clone(), 0, 1);
                    let middle = Part::Repeat(Box::new(middle), 0, u32::MAX);
                    let rounds = Part::Sequence(vec![edge.clone(), middle, edge]);
                    followed_by(&rounds, rest, budget)?
                }
                None => guarded_run(part, rest, budget)?
                    .ok_or(Fault::Unsupported("a lookahead under `*` or `+`"))?,
            };
            for _ in 0..*min {
                rest.charge(1, budget)?;
                rest = followed_by(part, rest, budget)?;
            }
            Ok(rest)
        }
        Part::Repeat(part, min, max) => {
            let mut tail = rest.clone();
            for index in (0..*max).rev() {
                tail.charge(1, budget)?;
                tail = followed_by(part, tail, budget)?;
                if index >= *min {
                    tail = Rest::combine(vec![tail, rest.clone()], either);
                }
            }
            Ok(tail)
        }
        Part::Class(_) => unreachable!("a class is plain"),
        Part::Behind(_) => unreachable!("it was folded away"),
    }
}

/// `((?!word).)*$`: a run to the end of the string in which `word` starts nowhere.
fn guarded_run(part: &Part, rest: Rest, budget: &mut usize) -> Result<Option<Rest>, Fault> {
    let ends_here = match &rest.later {
        Ast::And(parts) => matches!(parts.last(), Some(Ast::EmptyString)),
        _ => false,
    };
    let Part::Sequence(parts) = part else {
        return Ok(None);
    };
    let [Part::Ahead { wanted, part: word }, class @ Part::Class(_)] = &parts[..] else {
        return Ok(None);
    };
    let is_guard = ends_here && !wanted && !word.can_be_empty();
    let Some(found) = word.plain().filter(|_| is_guard) else {
        return Ok(None);
    };
    let run = Part::Repeat(Box::new(class.clone()), 0, u32::MAX);
    let absent = not(Ast::Concat(vec![anything(), found, anything()]));
    let both = vec![Rest::anywhere(absent), followed_by(&run, rest, budget)?];
    Ok(Some(Rest::combine(both, Ast::And)))
}
