//! The checks made while decoding: repeated keys, and the subschemas that the grammar left unmet.

use std::sync::Arc;

use rpds::HashTrieSetSync;
use rustc_hash::FxHashSet;
use serde_json::Value;

use super::evaluate::{Fit, Partial};
use super::node::{Contains, Graph, Keyword, NodeId, Place, ROOT, identity};
use super::scan::{Event, Inside, Scanner};

/// In a string this far into a tested value, only the chosen token is tested, not all candidates.
const MAX_FORESEEN_BYTES: usize = 2048;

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
        let parents = graph.parents();
        let is_unconditional = |keyword: &Keyword| {
            matches!(
                keyword,
                Keyword::AllOf(_) | Keyword::Items(_) | Keyword::Properties(_)
            )
        };
        let mut leads_on = vec![false; parents.len()];
        let mut tested = leads_on.clone();
        let mut reached: Vec<_> = unmet.iter().map(|&node| (node, false)).collect();
        while let Some((node, always)) = reached.pop() {
            tested[node] |= !always;
            if !std::mem::replace(&mut leads_on[node], true) {
                let holders = parents[node].iter();
                reached.extend(holders.map(|&(parent, by)| (parent, is_unconditional(by))));
            }
        }
        Self {
            graph,
            leads_on,
            tested,
        }
    }

    fn watch(&self, nodes: Vec<NodeId>, is_array: bool) -> Watch {
        let mut watch = Watch::default();
        let (mut tested, mut ancestors) = (Vec::new(), Vec::new());
        for node in self.graph.certain(nodes) {
            match &self.graph.nodes[node].keywords[..] {
                _ if !self.leads_on[node] => {}
                _ if !self.tested[node] => ancestors.push(node),
                [Keyword::UniqueItems] => watch.is_unique = is_array,
                [Keyword::Contains(contains)] => {
                    watch.quotas.extend(is_array.then(|| contains.clone()));
                }
                _ => tested.push(node),
            }
        }
        (watch.tested, watch.ancestors) = (tested.into(), ancestors.into());
        watch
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
#[derive(Clone, Default)]
struct Watch {
    /// Schemas that all of its text is tested against.
    tested: Arc<[NodeId]>,
    /// Schemas with a descendant that must be tested.
    ancestors: Arc<[NodeId]>,
    is_unique: bool,
    /// What each `contains` asks of the items to come.
    quotas: Vec<Contains>,
    /// Its keys, or the identities of its unique items. Earlier states share the set.
    seen: Option<HashTrieSetSync<String>>,
}

impl Watch {
    fn tallies_items(&self) -> bool {
        self.is_unique || !self.quotas.is_empty()
    }

    /// `None` if it was seen before.
    fn see(&mut self, child: String) -> Option<()> {
        let seen = self.seen.get_or_insert_default();
        (!seen.contains(&child)).then(|| seen.insert_mut(child))
    }

    /// `None` if the item breaks a rule.
    fn tally(&mut self, graph: &Graph, text: &[u8]) -> Option<()> {
        let item: Value = serde_json::from_slice(text).ok()?;
        for quota in &mut self.quotas {
            if quota.min > 0 && graph.fits(quota.node, &item) {
                quota.min -= 1;
            }
            if quota.max < usize::MAX && graph.fits(graph.twin(quota.node), &item) {
                quota.max = quota.max.checked_sub(1)?;
            }
        }
        (self.quotas).retain(|quota| quota.min > 0 || quota.max < usize::MAX);
        match self.is_unique {
            true => self.see(identity(&item)),
            false => Some(()),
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
                Some(Event::Key) => {
                    next.add_key(text)?;
                    latest = Some((offset + 1, next.watches.len(), true));
                }
                None => {}
            }
        }
        next.read = text.len();
        let could_fit = |(end, depth, at_key)| next.could_fit(checks, &text[..end], depth, at_key);
        latest.is_none_or(could_fit).then_some(next)
    }

    /// Whether the output may end here, given that the grammar lets it.
    pub fn can_end(&self, checks: &Checks, text: &[u8]) -> bool {
        (self.watches.first()).is_none_or(|watch| checks.allow(watch, text, 0))
    }

    /// Whether a check could fail on the very next bytes, and is cheap enough to try on many.
    pub fn is_alert(&self) -> bool {
        let has_keys = |watch: &Watch| watch.seen.is_some();
        let is_costly = |start| self.is_in_string() && self.read - start > MAX_FORESEEN_BYTES;
        let could_repeat = self.scanner.is_in_key() && self.watches.last().is_some_and(has_keys);
        could_repeat || (self.is_testing() && !self.tested_from().is_some_and(is_costly))
    }

    pub fn is_testing(&self) -> bool {
        (self.watches.iter()).any(|watch| !watch.tested.is_empty() || watch.tallies_items())
    }

    /// The start of the longest text that must be parsed when the innermost value closes.
    fn tested_from(&self) -> Option<usize> {
        let levels = &self.scanner.levels;
        let mut watches = self.watches.iter().enumerate();
        watches.find_map(|(index, watch)| {
            let level = match watch.tested.is_empty() {
                false => &levels[index],
                true => levels.get(index + 1).filter(|_| watch.tallies_items())?,
            };
            Some(level.start)
        })
    }

    pub fn is_in_string(&self) -> bool {
        self.scanner.inside != Inside::Nothing
    }

    fn open(&mut self, checks: &Checks, text: &[u8]) {
        let nodes = match (self.watches.last(), &self.scanner.levels[..]) {
            (Some(watch), _) if watch.ancestors.is_empty() => Vec::new(),
            (Some(watch), [.., parent, _]) if parent.opener == b'{' => {
                (checks.graph).children(&watch.ancestors, Place::Key(&parent.key(text)))
            }
            (Some(watch), [.., parent, _]) => {
                (checks.graph).children(&watch.ancestors, Place::Item(parent.children - 1))
            }
            _ => vec![ROOT],
        };
        let is_array = (self.scanner.levels.last()).is_some_and(|level| level.opener == b'[');
        self.watches.push(checks.watch(nodes, is_array));
    }

    fn close(&mut self, checks: &Checks, text: &[u8]) -> Option<()> {
        let start = self.scanner.levels.last()?.start;
        self.scanner.close();
        let watch = self.watches.pop()?;
        if let Some(parent) = self.watches.last_mut().filter(|it| it.tallies_items()) {
            parent.tally(&checks.graph, &text[start..])?;
        }
        let has_enough = watch.quotas.iter().all(|quota| quota.min == 0);
        (has_enough && checks.allow(&watch, &text[start..], 0)).then_some(())
    }

    fn add_key(&mut self, text: &[u8]) -> Option<()> {
        let key = self.scanner.levels.last()?.key(text);
        self.watches.last_mut()?.see(key)
    }

    /// Whether the first `depth` open values could still fit, as they stand in `text`.
    fn could_fit(&self, checks: &Checks, text: &[u8], depth: usize, at_key: bool) -> bool {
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
