//! A parsed pattern.

use derivre::RegexAst as Ast;
use regex_syntax::hir::ClassUnicode;

use crate::constraint::language::class;

pub enum Fault {
    Malformed(&'static str),
    Unsupported(&'static str),
}

#[derive(Clone)]
pub enum Part {
    Class(ClassUnicode),
    Sequence(Vec<Part>),
    Either(Vec<Part>),
    Repeat(Box<Part>, u32, u32),
    Start,
    End,
    Ahead {
        wanted: bool,
        part: Box<Part>,
    },
    /// A lookbehind or `\b`: any one of these cases. None is left once a pattern is parsed.
    Behind(Vec<After>),
}

/// What must hold at a point that follows one of some characters.
#[derive(Clone)]
pub struct After {
    pub characters: ClassUnicode,
    pub or_start: bool,
    pub then: Option<Part>,
}

impl Part {
    /// The language of a part with no anchor or lookahead in it.
    pub fn plain(&self) -> Option<Ast> {
        let all = |parts: &[Self]| parts.iter().map(Self::plain).collect::<Option<_>>();
        Some(match self {
            Self::Class(characters) => class(characters),
            Self::Sequence(parts) => Ast::Concat(all(parts)?),
            Self::Either(parts) => Ast::Or(all(parts)?),
            Self::Repeat(part, min, max) => Ast::Repeat(Box::new(part.plain()?), *min, *max),
            Self::Start | Self::End | Self::Ahead { .. } | Self::Behind(_) => return None,
        })
    }

    /// What it matches away from both ends of the string. `None` if it has a lookahead.
    pub fn in_the_middle(&self) -> Option<Self> {
        let all = |parts: &[Self]| parts.iter().map(Self::in_the_middle).collect::<Option<_>>();
        Some(match self {
            Self::Class(_) => self.clone(),
            Self::Sequence(parts) => Self::Sequence(all(parts)?),
            Self::Either(parts) => Self::Either(all(parts)?),
            Self::Repeat(part, min, max) => {
                Self::Repeat(Box::new(part.in_the_middle()?), *min, *max)
            }
            Self::Start | Self::End => Self::Class(ClassUnicode::empty()),
            Self::Ahead { .. } | Self::Behind(_) => return None,
        })
    }

    /// Its characters, if it always takes exactly one.
    pub fn as_class(&self) -> Option<ClassUnicode> {
        match self {
            Self::Class(class) => Some(class.clone()),
            Self::Sequence(parts) if parts.len() == 1 => parts[0].as_class(),
            Self::Either(parts) => {
                let mut all = ClassUnicode::empty();
                for part in parts {
                    all.union(&part.as_class()?);
                }
                Some(all)
            }
            _ => None,
        }
    }

    /// What copying it costs.
    pub fn weight(&self) -> usize {
        1 + match self {
            Self::Class(class) => class.ranges().len() / 8,
            Self::Sequence(parts) | Self::Either(parts) => parts.iter().map(Self::weight).sum(),
            Self::Repeat(part, ..) | Self::Ahead { part, .. } => part.weight(),
            Self::Start | Self::End | Self::Behind(_) => 0,
        }
    }

    pub fn can_be_empty(&self) -> bool {
        match self {
            Self::Class(_) => false,
            Self::Sequence(parts) => parts.iter().all(Self::can_be_empty),
            Self::Either(parts) => parts.iter().any(Self::can_be_empty),
            Self::Repeat(part, min, _) => *min == 0 || part.can_be_empty(),
            Self::Start | Self::End | Self::Ahead { .. } | Self::Behind(_) => true,
        }
    }

    /// The same part with ranges such as `{1,12}` made unbounded. `None` if it has none.
    pub fn uncounted(&self) -> Option<Self> {
        let all = |parts: &[Self]| {
            let changed = Vec::from_iter(parts.iter().map(Self::uncounted));
            let is_changed = changed.iter().any(Option::is_some);
            let pairs = changed.into_iter().zip(parts);
            let parts = pairs.map(|(new, old)| new.unwrap_or_else(|| old.clone()));
            is_changed.then(|| parts.collect())
        };
        match self {
            Self::Sequence(parts) => all(parts).map(Self::Sequence),
            Self::Either(parts) => all(parts).map(Self::Either),
            &Self::Repeat(ref part, min, max) => {
                let is_range = min < max && (2..u32::MAX).contains(&max);
                let round = part.uncounted().or(is_range.then(|| (**part).clone()))?;
                let max = if is_range { u32::MAX } else { max };
                Some(Self::Repeat(Box::new(round), min, max))
            }
            _ => None,
        }
    }

    pub fn is_bounded(&self) -> bool {
        match self {
            Self::Sequence(parts) | Self::Either(parts) => parts.iter().all(Self::is_bounded),
            Self::Repeat(part, _, max) => *max != u32::MAX && part.is_bounded(),
            _ => true,
        }
    }
}
