//! What a schema says of one place in an output.

use serde_json::Value;

use super::Schema;
use super::node::{Graph, Keyword, Kind, NodeId, Place, ROOT, identity, pointer_to};
use super::pattern::Pattern;
use super::scan::{self, Event, Level, Scanner};
use crate::constraint::OpenValue;

/// Nearly every token is shorter than this.
const TOKEN_CHARACTERS: usize = 20;

pub struct Site<'a> {
    graph: &'a Graph,
    pub pointer: String,
    /// The subschemas that may apply.
    nodes: Vec<NodeId>,
    /// The nearest `x-verbatim`, here or further out.
    verbatim: Option<bool>,
}

/// The `maxLength` and patterns that may cut a string short.
pub struct StringBound<'a> {
    max_length: Option<usize>,
    patterns: Vec<&'a Pattern>,
}

fn scanned(text: &[u8]) -> Scanner {
    let mut scanner = Scanner::default();
    for (offset, &byte) in text.iter().enumerate() {
        if scanner.ends_word(byte) {
            scanner.close();
        }
        if let Some(Event::Closed(_)) = scanner.push(byte, offset) {
            scanner.close();
        }
    }
    scanner
}

impl Schema {
    /// The place of the latest child of the innermost of `parents`.
    pub fn site(&self, text: &[u8], parents: &[Level]) -> Site<'_> {
        let graph = &*self.graph;
        let (mut pointer, mut nodes) = (String::new(), graph.possible(vec![ROOT]));
        let verbatim_of = |nodes: &[NodeId]| nodes.iter().find_map(|&it| graph.nodes[it].verbatim);
        let mut verbatim = verbatim_of(&nodes);
        for parent in parents {
            let (key, index) = (parent.key(text), parent.children.saturating_sub(1));
            let (place, step) = match parent.opener {
                b'{' => (Place::Key(&key), key.clone()),
                _ => (Place::Item(index), index.to_string()),
            };
            pointer = pointer_to(&pointer, &step);
            nodes = graph.possible(graph.children(&nodes, place));
            verbatim = verbatim_of(&nodes).or(verbatim);
        }
        Site {
            graph,
            pointer,
            nodes,
            verbatim,
        }
    }

    /// Whether the string that `text` leaves open may be a date, a time or a duration.
    pub fn is_temporal_at(&self, text: &[u8]) -> bool {
        let levels = scanned(text).levels;
        self.site(text, &levels[..levels.len().saturating_sub(1)])
            .is_temporal()
    }

    /// The innermost value that is open all the way from byte `since` to the end of `text`.
    pub fn open_value(&self, text: &[u8], since: usize) -> OpenValue {
        let scanner = scanned(text);
        let depth = scanner.levels.partition_point(|level| level.start <= since);
        let Some((open, parents)) = scanner.levels[..depth].split_last() else {
            let (pointer, bounded) = (Some(String::new()), false);
            return OpenValue { pointer, bounded };
        };
        let (kind, size) = match open.opener {
            b'"' => (Kind::String, scan::characters(&text[open.start..])),
            b'[' => (Kind::Array, open.children),
            b'{' => (Kind::Object, open.children),
            _ => (Kind::Fraction, 0),
        };
        let ends_it = |keyword: &Keyword| match *keyword {
            Keyword::Values(..) => true,
            Keyword::AtMost(of, _) => of == kind && !(of == Kind::Object && scanner.is_in_key()),
            // Below the minimum size, the schema itself may be forcing the repetition.
            Keyword::AtLeast(of, min) => of == kind && size <= min,
            Keyword::Pattern(pattern) => self.graph.patterns[pattern].is_bounded,
            _ => false,
        };
        let site = self.site(text, parents);
        let bounded = kind == Kind::Fraction || site.keywords().any(ends_it);
        OpenValue {
            pointer: Some(site.pointer),
            bounded,
        }
    }
}

impl<'a> Site<'a> {
    fn keywords(&self) -> impl Iterator<Item = &'a Keyword> + Clone {
        let graph = self.graph;
        (self.nodes.iter()).flat_map(move |&node| &graph.nodes[node].keywords)
    }

    fn patterns(&self) -> impl Iterator<Item = &'a Pattern> {
        self.keywords().filter_map(|keyword| match *keyword {
            Keyword::Pattern(pattern) => Some(&self.graph.patterns[pattern]),
            _ => None,
        })
    }

    fn at_least(&self, kind: Kind) -> usize {
        let least = self.keywords().filter_map(|keyword| match *keyword {
            Keyword::AtLeast(of, min) if of == kind => Some(min),
            _ => None,
        });
        least.max().unwrap_or(0)
    }

    pub fn is_verbatim(&self, by_default: bool) -> bool {
        self.verbatim.unwrap_or(by_default)
    }

    /// The values of its `enum`s and `const`s.
    fn listed(&self) -> impl Iterator<Item = &'a Value> {
        self.keywords()
            .flat_map(|keyword| match keyword {
                Keyword::Values(values, _) => &values[..],
                _ => &[],
            })
            .map(|it| &**it)
    }

    pub fn lists(&self, spelled: &[u8]) -> bool {
        let value = serde_json::from_slice(spelled)
            .map(|it| identity(&it))
            .unwrap_or_default();
        (self.keywords())
            .any(|it| matches!(it, Keyword::Values(_, listed) if listed.contains(&value)))
    }

    pub fn lists_strings(&self) -> bool {
        self.listed().any(Value::is_string)
    }

    /// The plain values that can be named: listed ones, booleans and null.
    pub fn options(&self) -> Vec<Value> {
        let has = |kind| {
            self.keywords()
                .any(|it| matches!(it, Keyword::Type(kinds) if kinds.contains(&kind)))
        };
        let booleans = [true, false]
            .map(Value::from)
            .into_iter()
            .filter(|_| has(Kind::Boolean));
        let listed = self
            .listed()
            .filter(|it| !it.is_array() && !it.is_object())
            .cloned();
        let options = listed
            .chain(booleans)
            .chain(has(Kind::Null).then_some(Value::Null));
        indexmap::IndexSet::<Value>::from_iter(options)
            .into_iter()
            .collect()
    }

    /// Whether some strings are ruled out.
    pub fn restricts_strings(&self) -> bool {
        let is_length = |it: &Keyword| {
            matches!(
                it,
                Keyword::AtLeast(Kind::String, _) | Keyword::AtMost(Kind::String, _)
            )
        };
        self.patterns().next().is_some() || self.keywords().any(is_length)
    }

    pub fn is_temporal(&self) -> bool {
        self.patterns().any(|pattern| pattern.is_temporal)
    }

    pub fn allows_null(&self) -> bool {
        let fits = |&node: &NodeId| self.graph.fits(node, &serde_json::Value::Null);
        self.nodes.is_empty() || self.nodes.iter().any(fits)
    }

    pub fn min_items(&self) -> usize {
        self.at_least(Kind::Array)
    }

    /// `None` also for an `enum` or a fixed length, since such a string cannot be cut short.
    pub fn string_bound(&self) -> Option<StringBound<'a>> {
        let mut max_length = None;
        for keyword in self.keywords() {
            match *keyword {
                Keyword::AtMost(Kind::String, max) => {
                    max_length = Some(max_length.unwrap_or(max).min(max));
                }
                Keyword::Values(ref values, _) if values.iter().any(|it| it.is_string()) => {
                    return None;
                }
                _ => {}
            }
        }
        let patterns = Vec::from_iter(self.patterns());
        let is_bounded = match max_length {
            Some(max) => max > self.at_least(Kind::String),
            None => patterns.iter().any(|it| it.uncounted.is_some()),
        };
        is_bounded.then_some(StringBound {
            max_length,
            patterns,
        })
    }
}

impl StringBound<'_> {
    /// Whether one token could take a string of this many bytes past the bound.
    pub fn may_be_near(&self, bytes: usize) -> bool {
        !self.patterns.is_empty() || self.max_length <= Some(bytes + TOKEN_CHARACTERS)
    }

    /// Whether only a length limit keeps `wish` from being appended to `text`.
    pub fn is_passed(&self, text: &str, wish: &str) -> bool {
        let whole = format!("{text}{wish}");
        if self.patterns.is_empty() {
            return self.max_length < Some(whole.chars().count());
        }
        self.patterns.iter().any(|pattern| {
            let fitting = pattern.longest_prefix(&whole);
            if fitting == whole.len() {
                return self.max_length.is_some();
            }
            // A count in the middle of a pattern only moves the model on to the next part.
            let is_uncounted = |it: &Pattern| it.longest_prefix(&whole) == whole.len();
            pattern.uncounted.as_deref().is_some_and(is_uncounted)
                && pattern.matches(&whole[..fitting])
        })
    }
}

impl Graph {
    pub fn has_string_bounds(&self) -> bool {
        let is_bound = |keyword: &Keyword| matches!(keyword, Keyword::AtMost(Kind::String, _));
        self.all_keywords().any(is_bound) || self.patterns.iter().any(|it| it.uncounted.is_some())
    }
}
