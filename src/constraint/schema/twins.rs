//! Gives each negated subschema that holds a `format` a twin: a copy without the `format`.
//!
//! Many validators ignore `format`, and the rest disagree on rare strings, so a format must never
//! be the reason that a negation holds. The original accepts what every validator would, the twin
//! what some validator might. Negating either one uses the other.

use super::node::{Graph, Keyword, Node, NodeId};

impl Graph {
    pub fn twin(&self, node: NodeId) -> NodeId {
        self.twins.get(&node).copied().unwrap_or(node)
    }

    pub fn add_twins(&mut self) {
        if self.presumes_asserted_formats() {
            return;
        }
        let has_format = self.leading_to_formats();
        let mut negated = Vec::from_iter(self.all_keywords().flat_map(Keyword::negated).copied());
        let first_twin = self.nodes.len();
        while let Some(node) = negated.pop() {
            if has_format[node] && !self.twins.contains_key(&node) {
                let Node {
                    pointer, keywords, ..
                } = &self.nodes[node];
                let kept = keywords.iter().filter(|keyword| !self.is_format(keyword));
                let (pointer, keywords) = (pointer.clone(), Vec::from_iter(kept.cloned()));
                negated.extend(keywords.iter().flat_map(Keyword::subschemas));
                let twin = self.nodes.len();
                self.twins.extend([(node, twin), (twin, node)]);
                self.nodes.push(Node {
                    pointer,
                    keywords,
                    verbatim: None,
                });
                self.sizes.push(self.sizes[node]);
            }
        }
        let twins = self.nodes[first_twin..].iter_mut();
        let keywords = twins.flat_map(|twin| &mut twin.keywords);
        for inner in keywords.flat_map(Keyword::subschemas_mut) {
            *inner = self.twins.get(inner).copied().unwrap_or(*inner);
        }
    }

    /// Whether some `oneOf` offers a choice of formats, such as `ipv4` or `ipv6`. Its author's
    /// validator must assert them, since any other finds that every string fits twice.
    fn presumes_asserted_formats(&self) -> bool {
        let format_of = |&branch: &NodeId| {
            let nodes = self.certain(vec![branch]);
            self.keywords(&nodes).find_map(|keyword| match keyword {
                &Keyword::Pattern(pattern) if self.is_format(keyword) => Some(pattern),
                _ => None,
            })
        };
        self.all_keywords().any(|keyword| {
            let Keyword::OneOf(branches) = keyword else {
                return false;
            };
            let mut formats = branches.iter().filter_map(format_of);
            (formats.next()).is_some_and(|first| formats.any(|other| other != first))
        })
    }

    fn is_format(&self, keyword: &Keyword) -> bool {
        matches!(keyword, &Keyword::Pattern(pattern) if self.patterns[pattern].is_format)
    }

    /// By node: whether there is a format in it, at any depth.
    fn leading_to_formats(&self) -> Vec<bool> {
        let parents = self.parents();
        let mut leads = vec![false; self.nodes.len()];
        let has_one = |&node: &NodeId| self.keywords(&[node]).any(|k| self.is_format(k));
        let mut reached = Vec::from_iter((0..leads.len()).filter(has_one));
        while let Some(node) = reached.pop() {
            if !std::mem::replace(&mut leads[node], true) {
                reached.extend(parents[node].iter().map(|&(parent, _)| parent));
            }
        }
        leads
    }
}
