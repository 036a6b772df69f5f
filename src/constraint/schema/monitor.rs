//! The checks made while decoding: repeated keys, and the subschemas that the grammar left unmet.

use std::sync::Arc;

use rustc_hash::FxHashSet;
use serde_json::Value;

use super::evaluate::{Fit, Partial};
use super::node::{Graph, Keyword, NodeId, Place, ROOT};
use super::scan::{Event, Inside, Scanner};

pub struct Checks {
    graph: Arc<Graph>,
    /// By node: whether it leads to an unmet subschema, or is one.
    leads_on: Vec<bool>,
    /// By node: whether values must be tested against it.
    tested: Vec<bool>,
}

impl Checks {
    /// An unmet subschema under a condition is tested through the schema that holds the condition.
    pub fn new(graph: Arc<Graph>, unmet: &FxHashSet<NodeId>) -> Self {
        let mut parents = vec![Vec::new(); graph.nodes.len()];
        for (parent, node) in graph.nodes.iter().enumerate() {
            for keyword in &node.keywords {
                let always = matches!(
                    keyword,
                    Keyword::AllOf(_) | Keyword::Items(_) | Keyword::Properties(_)
                );
                for child in keyword.subschemas() {
                    parents[child].push((parent, always));
                }
            }
        }
        let mut leads_on = vec![false; parents.len()];
        let mut tested = leads_on.clone();
        let mut reached: Vec<_> = unmet.iter().map(|&node| (node, false)).collect();
        while let Some((node, always)) = reached.pop() {
            tested[node] |= !always;
            if !std::mem::replace(&mut leads_on[node], true) {
                reached.extend(&parents[node]);
            }
        }
        Self {
            graph,
            leads_on,
            tested,
        }
    }

    fn watch(&self, nodes: Vec<NodeId>) -> Watch {
        let mut nodes = (self.graph).closure(nodes, |keyword| matches!(keyword, Keyword::AllOf(_)));
        nodes.retain(|&node| self.leads_on[node]);
        let (tested, passed): (Vec<_>, Vec<_>) = nodes.iter().partition(|&&node| self.tested[node]);
        Watch {
            tested: tested.into(),
            passed: passed.into(),
            keys: None,
        }
    }

    fn allow(&self, watch: &Watch, text: &[u8], open: usize) -> bool {
        watch.tested.is_empty()
            || serde_json::from_slice::<Value>(text).is_ok_and(|value| {
                let value = &value;
                let fit = |&node| self.graph.fit(node, Partial { value, open });
                watch.tested.iter().all(|node| fit(node) != Fit::No)
            })
    }
}

/// What is checked of one unfinished value.
#[derive(Clone)]
struct Watch {
    tested: Arc<[NodeId]>,
    /// Schemas that have something to test further down.
    passed: Arc<[NodeId]>,
    keys: Option<Arc<SeenKey>>,
}

/// A list that the states before and after a key share.
struct SeenKey {
    key: String,
    earlier: Option<Arc<SeenKey>>,
}

impl Drop for SeenKey {
    fn drop(&mut self) {
        // In a loop, since a long list would overflow the stack.
        while let Some(mut earlier) = self.earlier.take().and_then(Arc::into_inner) {
            self.earlier = earlier.earlier.take();
        }
    }
}

/// The state of the checks after some text.
#[derive(Clone, Default)]
pub struct Monitor {
    scanner: Scanner,
    /// One for each of the scanner's levels.
    watches: Vec<Watch>,
    read: usize,
}

impl Monitor {
    /// Reads on to the end of `text`. `None` if a check fails.
    pub fn advanced(&self, checks: &Checks, text: &[u8]) -> Option<Self> {
        let mut next = self.clone();
        // The open values are tested once, as they stood when the last child or key ended.
        let mut latest = None;
        for (offset, &byte) in text.iter().enumerate().skip(self.read) {
            if next.scanner.ends_word(byte) {
                next.close(checks, &text[..offset])?;
                latest = Some((offset, next.watches.len(), false));
            }
            match next.scanner.push(byte, offset) {
                Some(Event::Opened) => next.open(checks, text),
                Some(Event::Closed(end)) => {
                    next.close(checks, &text[..end])?;
                    latest = Some((end, next.watches.len(), false));
                }
                Some(Event::Key(_)) => {
                    next.add_key(text)?;
                    latest = Some((offset + 1, next.watches.len(), true));
                }
                None => {}
            }
        }
        next.read = text.len();
        let is_hopeful =
            |(end, depth, at_key)| next.is_hopeful(checks, &text[..end], depth, at_key);
        latest.is_none_or(is_hopeful).then_some(next)
    }

    /// Whether the output may end here, given that the grammar lets it.
    pub fn can_end(&self, checks: &Checks, text: &[u8]) -> bool {
        (self.watches.first()).is_none_or(|watch| checks.allow(watch, text, 0))
    }

    /// Whether a check could fail on the very next bytes.
    pub fn is_alert(&self) -> bool {
        let has_keys = |watch: &Watch| watch.keys.is_some();
        self.is_testing() || (self.scanner.is_in_key() && self.watches.last().is_some_and(has_keys))
    }

    pub fn is_testing(&self) -> bool {
        self.watches.iter().any(|watch| !watch.tested.is_empty())
    }

    pub fn is_in_string(&self) -> bool {
        self.scanner.inside != Inside::Nothing
    }

    fn open(&mut self, checks: &Checks, text: &[u8]) {
        let nodes = match (self.watches.last(), &self.scanner.levels[..]) {
            (Some(watch), _) if watch.passed.is_empty() => Vec::new(),
            (Some(watch), [.., parent, _]) if parent.opener == b'{' => {
                (checks.graph).children(&watch.passed, Place::Key(&parent.key(text)))
            }
            (Some(watch), [.., parent, _]) => {
                (checks.graph).children(&watch.passed, Place::Item(parent.children - 1))
            }
            _ => vec![ROOT],
        };
        self.watches.push(checks.watch(nodes));
    }

    fn close(&mut self, checks: &Checks, text: &[u8]) -> Option<()> {
        let start = self.scanner.levels.last()?.start;
        self.scanner.close();
        let watch = self.watches.pop()?;
        checks.allow(&watch, &text[start..], 0).then_some(())
    }

    fn add_key(&mut self, text: &[u8]) -> Option<()> {
        let key = self.scanner.levels.last()?.key(text);
        let keys = &mut self.watches.last_mut()?.keys;
        let mut seen = std::iter::successors(keys.as_deref(), |seen| seen.earlier.as_deref());
        if seen.any(|seen| seen.key == key) {
            return None;
        }
        let earlier = keys.take();
        *keys = Some(Arc::new(SeenKey { key, earlier }));
        Some(())
    }

    /// Whether the first `depth` open values could still fit, as they stand in `text`.
    fn is_hopeful(&self, checks: &Checks, text: &[u8], depth: usize, at_key: bool) -> bool {
        let levels = &self.scanner.levels[..depth];
        let watches = self.watches[..depth].iter().enumerate();
        (watches.filter(|(_, watch)| !watch.tested.is_empty())).all(|(index, watch)| {
            let mut closed = text[levels[index].start..].to_vec();
            if at_key {
                closed.extend(b":null");
            }
            let openers = levels[index..].iter().rev().map(|level| level.opener);
            closed.extend(openers.map(|opener| if opener == b'{' { b'}' } else { b']' }));
            checks.allow(watch, &closed, depth - index + usize::from(at_key))
        })
    }
}
