//! Folds a one-character lookaround into the part that consumes that character:
//! `[a-z-]+(?<!-)` is `[a-z-]*[a-z]`, and `(?!-)[a-z-]` is `[a-z]`.

use regex_syntax::hir::ClassUnicode;

use super::part::{After, Fault, Part};
use crate::constraint::language::range;

const MAX_COPIED_PARTS: usize = 100_000;

/// The same pattern with no `Part::Behind`.
pub fn fold(pattern: Part) -> Result<Part, Fault> {
    let budget = MAX_COPIED_PARTS;
    Folder { budget }.fold(pattern, true)
}

struct Folder {
    budget: usize,
}

impl Folder {
    /// A part `leads` if nothing in the pattern comes before it.
    fn fold(&mut self, part: Part, leads: bool) -> Result<Part, Fault> {
        Ok(match part {
            Part::Sequence(_) | Part::Behind(_) => {
                let mut parts = Vec::new();
                self.append(&mut parts, part, leads)?;
                Part::Sequence(parts)
            }
            Part::Either(parts) => {
                let parts = parts.into_iter().map(|part| self.fold(part, leads));
                Part::Either(parts.collect::<Result<_, _>>()?)
            }
            Part::Repeat(part, min, max) => {
                Part::Repeat(Box::new(self.fold(*part, false)?), min, max)
            }
            Part::Ahead { wanted, part } => Part::Ahead {
                wanted,
                part: Box::new(self.fold(*part, false)?),
            },
            Part::Class(_) | Part::Start | Part::End => part,
        })
    }

    fn append(&mut self, before: &mut Vec<Part>, part: Part, leads: bool) -> Result<(), Fault> {
        match part {
            Part::Sequence(parts) => {
                (parts.into_iter()).try_for_each(|part| self.append(before, part, leads))?;
            }
            Part::Behind(cases) => self.look_behind(before, cases, leads)?,
            _ => {
                let part = self.fold(part, leads && before.is_empty())?;
                match before.last().and_then(|look| starting(look, &part)) {
                    Some(folded) => {
                        before.pop();
                        before.extend(folded);
                    }
                    None => before.push(part),
                }
            }
        }
        Ok(())
    }

    fn look_behind(
        &mut self,
        before: &mut Vec<Part>,
        cases: Vec<After>,
        leads: bool,
    ) -> Result<(), Fault> {
        let seen = match before.iter().rposition(|part| empty(part).is_none()) {
            Some(first) => before.split_off(first),
            // A match may start anywhere, so it may as well take the character before it.
            None if leads => {
                let any = Part::Either(vec![Part::Start, Part::Class(range('\0', char::MAX))]);
                [any].into_iter().chain(before.drain(..)).collect()
            }
            None => {
                return Err(Fault::Unsupported(
                    r"a lookbehind or `\b` that can look out of its group",
                ));
            }
        };
        let mut options = Vec::new();
        for case in cases {
            let ending = self.sequence_ending(&seen, &case)?;
            options.extend(
                ending.map(|it| Part::Sequence([it].into_iter().chain(case.then).collect())),
            );
        }
        before.push(Part::Either(options));
        Ok(())
    }

    /// The matches of `part` that end as `case` asks, leaving out those of `empty`.
    fn ending(&mut self, part: &Part, case: &After) -> Result<Option<Part>, Fault> {
        Ok(match part {
            Part::Class(class) => {
                let mut class = class.clone();
                class.intersect(&case.characters);
                (!class.ranges().is_empty()).then_some(Part::Class(class))
            }
            Part::Start => case.or_start.then_some(Part::Start),
            Part::End | Part::Ahead { .. } | Part::Behind(_) | Part::Repeat(_, _, 0) => None,
            Part::Sequence(parts) => self.sequence_ending(parts, case)?,
            Part::Either(parts) => {
                let ending = |part| self.ending(part, case).transpose();
                any_of(parts.iter().filter_map(ending).collect::<Result<_, _>>()?)
            }
            // Empty repetitions after the last character would have to count toward the minimum.
            Part::Repeat(round, 2.., _) if round.can_be_empty() && round.plain().is_none() => {
                return Err(Fault::Unsupported(
                    r"a lookbehind or `\b` after a repeated anchor or lookahead",
                ));
            }
            Part::Repeat(round, min, max) => {
                let earlier = one_round_less(self.copy(round)?, *min, *max);
                (self.ending(round, case)?).map(|last| Part::Sequence(vec![earlier, last]))
            }
        })
    }

    fn sequence_ending(&mut self, parts: &[Part], case: &After) -> Result<Option<Part>, Fault> {
        let (mut options, mut later) = (Vec::new(), Vec::new());
        for (index, part) in parts.iter().enumerate().rev() {
            if let Some(last) = self.ending(part, case)? {
                let earlier = parts[..index].iter().chain([&last]);
                let all = earlier.chain(later.iter().rev()).map(|it| self.copy(it));
                options.push(Part::Sequence(all.collect::<Result<_, _>>()?));
            }
            let Some(skipped) = empty(part) else { break };
            later.push(skipped);
        }
        Ok(any_of(options))
    }

    fn copy(&mut self, part: &Part) -> Result<Part, Fault> {
        let left = self.budget.checked_sub(part.weight());
        self.budget = left.ok_or(Fault::Unsupported(
            "too many lookbehinds or word boundaries",
        ))?;
        Ok(part.clone())
    }
}

/// The matches of `part` that consume nothing, `^` aside, so that a lookbehind sees past them.
fn empty(part: &Part) -> Option<Part> {
    match part {
        Part::Class(_) | Part::Start => None,
        Part::End | Part::Ahead { .. } | Part::Behind(_) => Some(part.clone()),
        Part::Sequence(parts) => {
            let parts: Option<_> = parts.iter().map(empty).collect();
            parts.map(Part::Sequence)
        }
        Part::Either(parts) => any_of(parts.iter().filter_map(empty).collect()),
        Part::Repeat(_, 0, _) => Some(Part::Sequence(Vec::new())),
        Part::Repeat(round, ..) => empty(round),
    }
}

/// Folds the lookahead `look` into `part`, if it tests only the first character of `part`.
fn starting(look: &Part, part: &Part) -> Option<Vec<Part>> {
    let Part::Ahead { wanted, part: next } = look else {
        return None;
    };
    let first = |mut class: ClassUnicode| {
        match wanted {
            true => class.intersect(&next.as_class()?),
            false => class.difference(&next.as_class()?),
        }
        Some(Part::Class(class))
    };
    Some(match part {
        Part::Repeat(round, min @ 1.., max) => {
            let first = first(round.as_class()?)?;
            vec![first, one_round_less((**round).clone(), *min, *max)]
        }
        _ => vec![first(part.as_class()?)?],
    })
}

fn one_round_less(round: Part, min: u32, max: u32) -> Part {
    let max = if max == u32::MAX { max } else { max - 1 };
    Part::Repeat(Box::new(round), min.saturating_sub(1), max)
}

fn any_of(options: Vec<Part>) -> Option<Part> {
    (!options.is_empty()).then_some(Part::Either(options))
}
