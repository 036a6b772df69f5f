//! Sets of values of one type, in forms that a grammar can hold.

use std::sync::Arc;

use derivre::RegexAst as Ast;
use indexmap::IndexMap;
use serde_json::Value;

use super::node::{Graph, Kind, NodeId, PatternId};
use super::numbers::Numbers;
use crate::constraint::language::{not, sized};

/// The id of a conjunction of subschemas, some of them negated.
pub type Goal = usize;

pub const ANYTHING: Goal = 0;
pub const NOTHING: Goal = 1;

#[derive(Clone, Debug, PartialEq)]
pub struct Shape {
    pub form: Form,
    /// Subschemas that the form only over-approximates, so they are checked while decoding.
    pub unmet: Vec<NodeId>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Form {
    Exact(Arc<Value>),
    Number(Numbers),
    String(Strings),
    Array(Arrays),
    Object(Objects),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Size {
    pub min: usize,
    pub max: usize,
}

impl Default for Size {
    fn default() -> Self {
        let (min, max) = (0, usize::MAX);
        Self { min, max }
    }
}

impl Size {
    pub fn at_least(&mut self, min: usize) {
        self.min = self.min.max(min);
    }

    pub fn at_most(&mut self, max: usize) {
        self.max = self.max.min(max);
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Strings {
    pub size: Size,
    /// Each pattern, and whether the string must match it or must not.
    pub patterns: Vec<(PatternId, bool)>,
    pub except: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Arrays {
    pub size: Size,
    pub prefix: Vec<Goal>,
    pub rest: Goal,
    pub unique: bool,
    pub quotas: Vec<Quota>,
}

/// How many items must fit a `contains`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Quota {
    pub node: NodeId,
    pub size: Size,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Objects {
    pub size: Size,
    pub members: IndexMap<Arc<str>, Member>,
    /// The goal of each other key. Every key is in exactly one of the sets.
    pub others: Vec<(Strings, Goal)>,
    pub names: Goal,
    /// How many members some `properties` listed.
    pub listed: usize,
    /// Whether the schema says anything of keys that it does not list.
    pub mentions_other_keys: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Member {
    pub goal: Goal,
    pub required: bool,
    /// Its place in the output; a member that no `properties` lists comes last.
    pub rank: usize,
}

impl Shape {
    pub fn new(form: Form) -> Self {
        let unmet = Vec::new();
        Self { form, unmet }
    }

    /// Shapes that together hold every value.
    pub fn all() -> Vec<Self> {
        let objects = Objects {
            size: Size::default(),
            members: IndexMap::new(),
            others: vec![(Strings::default(), ANYTHING)],
            names: ANYTHING,
            listed: 0,
            mentions_other_keys: false,
        };
        let forms = [
            Form::Number(Numbers::default()),
            Form::String(Strings::default()),
            Form::Array(Arrays::default()),
            Form::Object(objects),
        ];
        let constants = [Value::Null, true.into(), false.into()];
        let constants = constants.map(|value| Form::Exact(Arc::new(value)));
        forms.into_iter().chain(constants).map(Self::new).collect()
    }

    pub fn with_unmet(mut self, unmet: NodeId) -> Self {
        if !self.unmet.contains(&unmet) {
            self.unmet.push(unmet);
        }
        self
    }

    pub fn exact(&self) -> Option<&Value> {
        match &self.form {
            Form::Exact(value) => Some(value),
            _ => None,
        }
    }

    /// Whether it may hold values of this kind.
    pub fn has(&self, kind: Kind) -> bool {
        match &self.form {
            Form::Exact(value) => Kind::of(value) == kind,
            Form::Number(numbers) => match kind {
                Kind::Integer => !numbers.no_integers,
                Kind::Fraction => !numbers.no_fractions,
                _ => false,
            },
            Form::String(_) => kind == Kind::String,
            Form::Array(_) => kind == Kind::Array,
            Form::Object(_) => kind == Kind::Object,
        }
    }

    /// Keeps the values whose kind is `wanted`.
    pub fn of_kind(mut self, wanted: impl Fn(Kind) -> bool) -> Option<Self> {
        let kept = match &mut self.form {
            Form::Exact(value) => wanted(Kind::of(value)),
            Form::Number(numbers) => {
                numbers.no_integers |= !wanted(Kind::Integer);
                numbers.no_fractions |= !wanted(Kind::Fraction);
                !(numbers.no_integers && numbers.no_fractions)
            }
            Form::String(_) => wanted(Kind::String),
            Form::Array(_) => wanted(Kind::Array),
            Form::Object(_) => wanted(Kind::Object),
        };
        kept.then_some(self)
    }

    /// Its count of characters, items or properties, if it is of this kind.
    pub fn size(&mut self, kind: Kind) -> Option<&mut Size> {
        match (&mut self.form, kind) {
            (Form::String(Strings { size, .. }), Kind::String)
            | (Form::Array(Arrays { size, .. }), Kind::Array)
            | (Form::Object(Objects { size, .. }), Kind::Object) => Some(size),
            _ => None,
        }
    }

    /// What copying it costs.
    pub fn weight(&self) -> usize {
        match &self.form {
            Form::Object(objects) => 2 + objects.members.len() / 4 + objects.others.len(),
            Form::Array(arrays) => 1 + arrays.prefix.len() / 8,
            Form::String(strings) => 1 + strings.except.len() / 2,
            Form::Number(numbers) => 1 + numbers.except.len() / 2,
            Form::Exact(_) => 1,
        }
    }
}

impl Strings {
    /// The work on an intersection can double with each pattern in it.
    pub fn can_take_pattern(&self) -> bool {
        self.patterns.len() < 8
    }

    pub fn language(&self, graph: &Graph) -> Ast {
        let mut parts = Vec::new();
        for &(pattern, wanted) in &self.patterns {
            let language = graph.patterns[pattern].language.clone();
            parts.push(if wanted { language } else { not(language) });
        }
        if self.size != Size::default() || !self.patterns.iter().any(|&(_, wanted)| wanted) {
            parts.push(sized(self.size.min, self.size.max));
        }
        if !self.except.is_empty() {
            let texts = self.except.iter().cloned().map(Ast::Literal);
            parts.push(not(Ast::Or(texts.collect())));
        }
        Ast::And(parts)
    }

    pub fn matching(mut self, pattern: PatternId, wanted: bool) -> Self {
        if !self.patterns.contains(&(pattern, wanted)) {
            self.patterns.push((pattern, wanted));
        }
        self
    }
}

impl Arrays {
    /// The goal of each prefix item, and then that of the rest.
    pub fn goals(&self) -> impl Iterator<Item = Goal> {
        self.prefix.iter().copied().chain([self.rest])
    }

    /// Each of `goals`, with how many items may have it.
    pub fn places(&self) -> impl Iterator<Item = (Goal, Size)> {
        let goals = self.goals().take(self.size.max);
        goals.enumerate().map(|(index, goal)| {
            let is_rest = index == self.prefix.len();
            let most = if is_rest { usize::MAX } else { 1 };
            let [min, max] =
                [self.size.min, self.size.max].map(|n| n.saturating_sub(index).min(most));
            (goal, Size { min, max })
        })
    }

    pub fn item(&mut self, index: usize) -> &mut Goal {
        if self.prefix.len() <= index {
            self.prefix.resize(index + 1, self.rest);
        }
        &mut self.prefix[index]
    }
}

impl Objects {
    /// The member with this key. A new one starts with the goal that `others` gives the key.
    pub fn member(&mut self, key: &str, graph: &Graph) -> &mut Member {
        if !self.members.contains_key(key) {
            let holds = |&(pattern, wanted): &(PatternId, bool)| {
                graph.patterns[pattern].matches(key) == wanted
            };
            let set = (self.others.iter()).find(|(keys, _)| keys.patterns.iter().all(holds));
            let member = Member {
                goal: set.map_or(NOTHING, |&(_, goal)| goal),
                required: false,
                rank: usize::MAX,
            };
            self.members.insert(key.into(), member);
        }
        &mut self.members[key]
    }
}
