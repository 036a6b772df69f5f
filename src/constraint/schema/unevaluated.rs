//! The part of `unevaluatedProperties` and `unevaluatedItems` that a grammar can hold: the children
//! that no subschema could look at, whichever of them the value fits.

use super::node::{Keyword, Kind, NodeId, Place};
use super::rewrite::Rewriter;
use super::shape::{Arrays, Objects};

impl Rewriter<'_> {
    pub fn narrow_unevaluated_keys(&mut self, objects: &mut Objects, node: NodeId, rest: NodeId) {
        let Some(nodes) = self.evaluators(node, Kind::Object) else {
            return;
        };
        for (key, member) in &mut objects.members {
            if self.graph.children(&nodes, Place::Key(key)).is_empty() {
                member.goal = self.narrow(member.goal, (rest, true));
            }
        }
    }

    pub fn narrow_unevaluated_items(&mut self, arrays: &mut Arrays, node: NodeId, rest: NodeId) {
        let Some(nodes) = self.evaluators(node, Kind::Array) else {
            return;
        };
        let mut evaluated = 0;
        for keyword in self.graph.keywords(&nodes) {
            match keyword {
                Keyword::Items(items) if items.rest.is_none() => {
                    evaluated = evaluated.max(items.prefix.len());
                }
                Keyword::Items(_) | Keyword::Contains(_) => return,
                _ => {}
            }
        }
        if let Some(last) = evaluated.checked_sub(1) {
            arrays.item(last);
        }
        let unevaluated = arrays.prefix[evaluated..].iter_mut();
        for goal in unevaluated.chain([&mut arrays.rest]) {
            *goal = self.narrow(*goal, (rest, true));
        }
    }

    /// The subschemas that may evaluate a child. `None` if one has its own `unevaluated*`.
    fn evaluators(&self, node: NodeId, kind: Kind) -> Option<Vec<NodeId>> {
        let nodes = self.graph.possible(vec![node]);
        let takes_the_rest = |k: &Keyword| matches!(k, Keyword::Unevaluated(of, _) if *of == kind);
        let is_taken = self.graph.keywords(&nodes[1..]).any(takes_the_rest);
        (!is_taken).then_some(nodes)
    }
}
