//! A schema of any draft as one graph of keywords, with its references resolved.

use std::sync::Arc;

use indexmap::IndexMap;
use rustc_hash::{FxHashMap, FxHashSet};
use serde_json::Value;

use super::decimal::Decimal;
use super::pattern::Pattern;

pub type NodeId = usize;
pub type PatternId = usize;

pub const ROOT: NodeId = 0;

#[derive(Default)]
pub struct Graph {
    pub nodes: Vec<Node>,
    pub patterns: Vec<Pattern>,
    /// By node: how many subschemas it applies to one value.
    pub sizes: Vec<usize>,
    /// Maps a subschema to its copy without `format`, and back. See `twins.rs`.
    pub twins: FxHashMap<NodeId, NodeId>,
}

/// Allows the values that all of its keywords allow.
#[derive(Default)]
pub struct Node {
    pub pointer: String,
    pub keywords: Vec<Keyword>,
    /// `x-verbatim`.
    pub verbatim: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Null,
    Boolean,
    Integer,
    /// A number that is no integer.
    Fraction,
    String,
    Array,
    Object,
}

impl Kind {
    pub fn of(value: &Value) -> Self {
        match value {
            Value::Null => Self::Null,
            Value::Bool(_) => Self::Boolean,
            Value::Number(number) if Decimal::new(number).is_whole() => Self::Integer,
            Value::Number(_) => Self::Fraction,
            Value::String(_) => Self::String,
            Value::Array(_) => Self::Array,
            Value::Object(_) => Self::Object,
        }
    }
}

#[derive(Clone)]
pub enum Keyword {
    Type(Vec<Kind>),
    /// `enum` and `const`, and the `identity` of each.
    Values(Vec<Arc<Value>>, FxHashSet<String>),
    Minimum(Bound),
    Maximum(Bound),
    MultipleOf(Decimal),
    /// Characters, items or properties.
    AtLeast(Kind, usize),
    AtMost(Kind, usize),
    /// `pattern` and `format`.
    Pattern(PatternId),
    Items(Items),
    Contains(Contains),
    UniqueItems,
    Properties(Properties),
    Required(Vec<String>),
    PropertyNames(NodeId),
    /// `allOf` and `$ref`.
    AllOf(Vec<NodeId>),
    AnyOf(Vec<NodeId>),
    OneOf(Vec<NodeId>),
    Not(NodeId),
    /// `if`, `then` and `else`; also each dependency.
    If([NodeId; 3]),
    /// `unevaluatedItems` and `unevaluatedProperties`.
    Unevaluated(Kind, NodeId),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Bound {
    pub limit: Decimal,
    pub exclusive: bool,
}

#[derive(Clone)]
pub struct Items {
    pub prefix: Vec<NodeId>,
    pub rest: Option<NodeId>,
}

#[derive(Clone)]
pub struct Contains {
    pub node: NodeId,
    pub min: usize,
    pub max: usize,
}

#[derive(Clone)]
pub struct Properties {
    pub named: IndexMap<Arc<str>, NodeId>,
    pub patterns: Vec<(PatternId, NodeId)>,
    pub rest: Option<NodeId>,
}

impl Items {
    pub fn at(&self, index: usize) -> Option<NodeId> {
        self.prefix.get(index).copied().or(self.rest)
    }
}

impl Properties {
    /// The schemas that the value of `key` must fit.
    pub fn of(&self, key: &str, graph: &Graph) -> Vec<NodeId> {
        let matching = self.patterns.iter();
        let matching = matching.filter(|&&(pattern, _)| graph.patterns[pattern].matches(key));
        let named = self.named.get(key).copied().into_iter();
        let mut nodes: Vec<_> = named.chain(matching.map(|&(_, node)| node)).collect();
        if nodes.is_empty() {
            nodes.extend(self.rest);
        }
        nodes
    }
}

impl Keyword {
    pub fn values(values: impl IntoIterator<Item = Arc<Value>>) -> Self {
        let values = Vec::from_iter(values);
        let identities = values.iter().map(|value| identity(value)).collect();
        Self::Values(values, identities)
    }

    /// The subschemas that a value may have to break.
    pub fn negated(&self) -> &[NodeId] {
        match self {
            Self::OneOf(nodes) => nodes,
            Self::Not(node) | Self::If([node, ..]) => std::slice::from_ref(node),
            Self::Contains(Contains { node, max, .. }) if *max < usize::MAX => {
                std::slice::from_ref(node)
            }
            _ => &[],
        }
    }

    /// The subschemas that apply to the same value as this keyword.
    pub fn in_place(&self) -> &[NodeId] {
        match self {
            Self::AllOf(nodes) | Self::AnyOf(nodes) | Self::OneOf(nodes) => nodes,
            Self::If(nodes) => nodes,
            Self::Not(node) => std::slice::from_ref(node),
            _ => &[],
        }
    }

    pub fn subschemas(&self) -> Vec<NodeId> {
        match self {
            Self::Items(items) => items.prefix.iter().copied().chain(items.rest).collect(),
            Self::Properties(properties) => (properties.named.values().copied())
                .chain(properties.patterns.iter().map(|&(_, node)| node))
                .chain(properties.rest)
                .collect(),
            &Self::Contains(Contains { node, .. })
            | &Self::PropertyNames(node)
            | &Self::Unevaluated(_, node) => vec![node],
            _ => self.in_place().to_vec(),
        }
    }

    pub fn subschemas_mut(&mut self) -> Vec<&mut NodeId> {
        match self {
            Self::Items(items) => items.prefix.iter_mut().chain(&mut items.rest).collect(),
            Self::Properties(properties) => (properties.named.values_mut())
                .chain(properties.patterns.iter_mut().map(|(_, node)| node))
                .chain(&mut properties.rest)
                .collect(),
            Self::Contains(Contains { node, .. })
            | Self::PropertyNames(node)
            | Self::Unevaluated(_, node)
            | Self::Not(node) => vec![node],
            Self::AllOf(nodes) | Self::AnyOf(nodes) | Self::OneOf(nodes) => Vec::from_iter(nodes),
            Self::If(nodes) => Vec::from_iter(nodes),
            _ => Vec::new(),
        }
    }
}

/// Where a value sits in its parent.
#[derive(Clone, Copy)]
pub enum Place<'a> {
    Item(usize),
    Key(&'a str),
}

impl Graph {
    pub fn keywords<'a>(&'a self, nodes: &'a [NodeId]) -> impl Iterator<Item = &'a Keyword> {
        nodes.iter().flat_map(|&node| &self.nodes[node].keywords)
    }

    pub fn all_keywords(&self) -> impl Iterator<Item = &Keyword> {
        self.nodes.iter().flat_map(|node| &node.keywords)
    }

    /// `nodes` and all that they reach through the in-place keywords that `follow` picks.
    fn closure(&self, mut nodes: Vec<NodeId>, follow: fn(&Keyword) -> bool) -> Vec<NodeId> {
        let mut seen = FxHashSet::default();
        nodes.retain(|&node| seen.insert(node));
        let mut next = 0;
        while let Some(&node) = nodes.get(next) {
            let keywords = self.nodes[node].keywords.iter();
            let reached = keywords.filter(|k| follow(k)).flat_map(Keyword::in_place);
            nodes.extend(reached.filter(|&&node| seen.insert(node)));
            next += 1;
        }
        nodes
    }

    /// `nodes` and every subschema that may apply to the same value.
    pub fn possible(&self, nodes: Vec<NodeId>) -> Vec<NodeId> {
        self.closure(nodes, |keyword| !matches!(keyword, Keyword::Not(_)))
    }

    /// `nodes` and every subschema that surely applies to the same value.
    pub fn certain(&self, nodes: Vec<NodeId>) -> Vec<NodeId> {
        self.closure(nodes, |keyword| matches!(keyword, Keyword::AllOf(_)))
    }

    /// By node: the nodes that hold it, each with the keyword that does.
    pub fn parents(&self) -> Vec<Vec<(NodeId, &Keyword)>> {
        let mut parents = vec![Vec::new(); self.nodes.len()];
        for (parent, node) in self.nodes.iter().enumerate() {
            for keyword in &node.keywords {
                let twins = keyword.negated().iter().filter_map(|n| self.twins.get(n));
                for child in keyword.subschemas().into_iter().chain(twins.copied()) {
                    parents[child].push((parent, keyword));
                }
            }
        }
        parents
    }

    /// The subschemas that `nodes` apply to the child at `place`.
    pub fn children(&self, nodes: &[NodeId], place: Place) -> Vec<NodeId> {
        let children = |keyword: &Keyword| match (keyword, place) {
            (Keyword::Items(items), Place::Item(index)) => items.at(index).into_iter().collect(),
            (Keyword::Properties(properties), Place::Key(key)) => properties.of(key, self),
            _ => Vec::new(),
        };
        self.keywords(nodes).flat_map(children).collect()
    }
}

/// The same text for values that JSON Schema calls equal, such as `1` and `1.0`.
pub fn identity(value: &Value) -> String {
    match value {
        Value::Number(number) => Decimal::new(number).identity(),
        Value::Array(items) => {
            let items: Vec<_> = items.iter().map(identity).collect();
            format!("[{}]", items.join(","))
        }
        Value::Object(fields) => {
            let field = |(key, value)| format!("{key:?}:{}", identity(value));
            let mut fields: Vec<_> = fields.iter().map(field).collect();
            fields.sort_unstable();
            format!("{{{}}}", fields.join(","))
        }
        _ => value.to_string(),
    }
}

/// `pointer` with one more step.
pub fn pointer_to(pointer: &str, step: &str) -> String {
    format!("{pointer}/{}", step.replace('~', "~0").replace('/', "~1"))
}
