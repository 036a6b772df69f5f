//! Whether a value fits a schema, also while the value is still being written.

use std::cell::RefCell;
use std::ops::Not;

use rustc_hash::{FxHashMap, FxHashSet};
use serde_json::Value;

use super::decimal::Decimal;
use super::node::*;

/// `Maybe` is for a value that is not finished.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fit {
    No,
    Maybe,
    Yes,
}

impl From<bool> for Fit {
    fn from(fits: bool) -> Self {
        if fits { Self::Yes } else { Self::No }
    }
}

impl Not for Fit {
    type Output = Self;

    fn not(self) -> Self {
        match self {
            Self::No => Self::Yes,
            Self::Maybe => Self::Maybe,
            Self::Yes => Self::No,
        }
    }
}

fn all(mut fits: impl Iterator<Item = Fit>) -> Fit {
    let mut least = Fit::Yes;
    while least != Fit::No
        && let Some(fit) = fits.next()
    {
        least = least.min(fit);
    }
    least
}

/// A value of which `open` levels are unfinished: itself, its last child, and so on. An open value
/// that is no array or object stands for one that is yet to come.
#[derive(Clone, Copy)]
pub struct Partial<'a> {
    pub value: &'a Value,
    pub open: usize,
}

impl<'a> Partial<'a> {
    fn children(self) -> Vec<(Place<'a>, Self)> {
        let mut children: Vec<_> = match self.value {
            Value::Array(items) => (items.iter().enumerate())
                .map(|(index, value)| (Place::Item(index), Self { value, open: 0 }))
                .collect(),
            Value::Object(fields) => (fields.iter())
                .map(|(key, value)| (Place::Key(key), Self { value, open: 0 }))
                .collect(),
            _ => Vec::new(),
        };
        if let Some((_, last)) = children.last_mut() {
            last.open = self.open.saturating_sub(1);
        }
        children
    }

    fn size(self) -> usize {
        match self.value {
            Value::String(text) => text.chars().count(),
            Value::Array(items) => items.len(),
            Value::Object(fields) => fields.len(),
            _ => 0,
        }
    }

    /// `fit`, for a rule that more children could still break.
    fn so_far(self, fit: impl Into<Fit>) -> Fit {
        let best = if self.open > 0 { Fit::Maybe } else { Fit::Yes };
        best.min(fit.into())
    }

    /// `fit`, for a rule that more children could still meet.
    fn already(self, fit: bool) -> Fit {
        !self.so_far(!fit)
    }
}

impl Graph {
    pub fn fits(&self, node: NodeId, value: &Value) -> bool {
        self.fit(node, Partial { value, open: 0 }) == Fit::Yes
    }

    pub fn fit(&self, node: NodeId, partial: Partial) -> Fit {
        let (graph, known) = (self, RefCell::default());
        Evaluator { graph, known }.fit(node, partial)
    }
}

/// Tests one value.
struct Evaluator<'a> {
    graph: &'a Graph,
    /// Results for its arrays and objects. Without them, alternatives that recurse into the same
    /// child would double the work at each level.
    known: RefCell<FxHashMap<(NodeId, *const Value), Fit>>,
}

impl Evaluator<'_> {
    fn fit(&self, node: NodeId, partial: Partial) -> Fit {
        let keywords = &self.graph.nodes[node].keywords;
        let kind = Kind::of(partial.value);
        if partial.open > 0 && !matches!(kind, Kind::Array | Kind::Object) {
            return match &keywords[..] {
                [] => Fit::Yes,
                [Keyword::Type(kinds)] if kinds.is_empty() => Fit::No,
                _ => Fit::Maybe,
            };
        }
        let place = (node, std::ptr::from_ref(partial.value));
        if let Some(&known) = self.known.borrow().get(&place) {
            return known;
        }
        let fit = all((keywords.iter()).map(|it| self.keyword_fit(node, it, kind, partial)));
        if matches!(kind, Kind::Array | Kind::Object) {
            self.known.borrow_mut().insert(place, fit);
        }
        fit
    }

    fn keyword_fit(&self, node: NodeId, keyword: &Keyword, kind: Kind, partial: Partial) -> Fit {
        let fit = |&node: &NodeId| self.fit(node, partial);
        let children = || partial.children().into_iter();
        let within = |bound: &Bound, side, number| match Decimal::new(number).cmp(&bound.limit) {
            std::cmp::Ordering::Equal => !bound.exclusive,
            found => found == side,
        };
        match (keyword, partial.value) {
            (Keyword::Type(kinds), _) => kinds.contains(&kind).into(),
            (Keyword::Values(values, _), _) if partial.open > 0 => {
                partial.so_far(values.iter().any(|value| Kind::of(value) == kind))
            }
            (Keyword::Values(_, identities), value) => identities.contains(&identity(value)).into(),
            (Keyword::Minimum(bound), Value::Number(number)) => {
                within(bound, std::cmp::Ordering::Greater, number).into()
            }
            (Keyword::Maximum(bound), Value::Number(number)) => {
                within(bound, std::cmp::Ordering::Less, number).into()
            }
            (Keyword::MultipleOf(step), Value::Number(number)) => {
                Decimal::new(number).is_multiple_of(step).into()
            }
            (&Keyword::AtLeast(of, min), _) if of == kind => partial.already(partial.size() >= min),
            (&Keyword::AtMost(of, max), _) if of == kind => partial.so_far(partial.size() <= max),
            (&Keyword::Pattern(pattern), Value::String(text)) => {
                self.graph.patterns[pattern].matches(text).into()
            }
            (Keyword::Items(_), Value::Array(_)) | (Keyword::Properties(_), Value::Object(_)) => {
                partial.so_far(all(children().map(|(place, child)| {
                    let nodes = self.graph.children(&[node], place);
                    all(nodes.into_iter().map(|node| self.fit(node, child)))
                })))
            }
            (Keyword::Contains(contains), Value::Array(_)) => {
                let found = |node| {
                    let fits = children().map(|(_, item)| self.fit(node, item));
                    fits.filter(|&fit| fit == Fit::Yes).count()
                };
                let enough = partial.already(found(contains.node) >= contains.min);
                let is_few = contains.max >= partial.size()
                    || found(self.graph.twin(contains.node)) <= contains.max;
                enough.min(partial.so_far(is_few))
            }
            (Keyword::UniqueItems, Value::Array(_)) => {
                let mut seen = FxHashSet::default();
                let mut finished = children().filter(|(_, item)| item.open == 0);
                partial.so_far(finished.all(|(_, item)| seen.insert(identity(item.value))))
            }
            (Keyword::Required(keys), Value::Object(fields)) => {
                partial.already(keys.iter().all(|key| fields.contains_key(key)))
            }
            (&Keyword::PropertyNames(names), Value::Object(fields)) => partial
                .so_far((fields.keys()).all(|key| self.graph.fits(names, &key.as_str().into()))),
            (Keyword::AllOf(nodes), _) => all(nodes.iter().map(fit)),
            (Keyword::AnyOf(nodes), _) => !all(nodes.iter().map(|node| !fit(node))),
            (Keyword::OneOf(nodes), _) => self.one_of(nodes, partial),
            (&Keyword::Not(node), _) => !fit(&self.graph.twin(node)),
            (&Keyword::If([condition, then, otherwise]), _) => {
                match self.outcome(condition, partial) {
                    (Fit::Yes, Fit::No) => fit(&then),
                    (Fit::No, Fit::Yes) => fit(&otherwise),
                    (holds, fails) => {
                        let (then, otherwise) = (fit(&then), fit(&otherwise));
                        (holds.min(then).max(fails.min(otherwise))).max(then.min(otherwise))
                    }
                }
            }
            (&Keyword::Unevaluated(of, rest), _) if of == kind => {
                let mut applied = vec![node];
                self.collect_applied(node, partial, &mut applied);
                let left = children().filter(|&child| !self.evaluates(&applied, of, child));
                partial.so_far(all(left.map(|(_, child)| self.fit(rest, child))))
            }
            _ => Fit::Yes,
        }
    }

    /// Whether the value fits `node`, and whether it breaks it. A format can leave it doing neither.
    fn outcome(&self, node: NodeId, partial: Partial) -> (Fit, Fit) {
        match (self.fit(node, partial), self.graph.twin(node)) {
            (fit, twin) if twin == node => (fit, !fit),
            (fit, twin) => (fit, !self.fit(twin, partial)),
        }
    }

    fn one_of(&self, nodes: &[NodeId], partial: Partial) -> Fit {
        let fits = Vec::from_iter(nodes.iter().map(|&node| self.fit(node, partial)));
        let breaks = |index: usize| match self.graph.twin(nodes[index]) {
            twin if twin == nodes[index] => !fits[index],
            twin => !self.fit(twin, partial),
        };
        let candidates = (0..nodes.len()).filter(|&index| fits[index] != Fit::No);
        let alone = |chosen: usize| {
            let others = (0..nodes.len()).filter(|&other| other != chosen);
            fits[chosen].min(all(others.map(breaks)))
        };
        // Of two candidates that may still fit, neither is sure to be the only one.
        let found = candidates.map(alone).find(|&fit| fit != Fit::No);
        found.unwrap_or(Fit::No)
    }

    /// Adds the in-place subschemas of `node` that the value fits, or still could.
    fn collect_applied(&self, node: NodeId, partial: Partial, applied: &mut Vec<NodeId>) {
        for keyword in &self.graph.nodes[node].keywords {
            let candidates = match keyword {
                Keyword::Not(_) => &[][..],
                Keyword::If(nodes) => match self.outcome(nodes[0], partial) {
                    (Fit::No, Fit::No) => &[],
                    (_, Fit::No) => &nodes[..2],
                    (Fit::No, _) => &nodes[2..],
                    _ => &nodes[..],
                },
                _ => keyword.in_place(),
            };
            for &inner in candidates {
                if self.fit(inner, partial) != Fit::No {
                    applied.push(inner);
                    self.collect_applied(inner, partial, applied);
                }
            }
        }
    }

    /// Whether any of `applied` evaluates the child. The first holds the `unevaluated*` keyword.
    fn evaluates(&self, applied: &[NodeId], kind: Kind, (place, child): (Place, Partial)) -> bool {
        let takes_the_rest = |k: &Keyword| matches!(k, Keyword::Unevaluated(of, _) if *of == kind);
        let contains = |keyword: &Keyword| match keyword {
            Keyword::Contains(contains) => self.fit(contains.node, child) != Fit::No,
            _ => false,
        };
        !self.graph.children(applied, place).is_empty()
            || self.graph.keywords(&applied[1..]).any(takes_the_rest)
            || (kind == Kind::Array && self.graph.keywords(applied).any(contains))
    }
}
