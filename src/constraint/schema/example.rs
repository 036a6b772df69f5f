//! A given value as an output would spell it.

use serde_json::Value;

use super::Schema;
use super::node::{Keyword, NodeId, Place, ROOT};

impl Schema {
    pub fn has_verbatim(&self) -> bool {
        self.graph.nodes.iter().any(|it| it.verbatim == Some(true))
    }

    /// On one line, with its keys in the schema's order.
    pub fn lay_out(&self, value: &Value) -> String {
        self.lay_out_at(vec![ROOT], value)
    }

    fn lay_out_at(&self, nodes: Vec<NodeId>, value: &Value) -> String {
        let (graph, nodes) = (&*self.graph, self.graph.possible(nodes));
        let child = |place, value| self.lay_out_at(graph.children(&nodes, place), value);
        match value {
            Value::Array(items) => {
                let items = items
                    .iter()
                    .enumerate()
                    .map(|(index, it)| child(Place::Item(index), it));
                format!("[{}]", Vec::from_iter(items).join(", "))
            }
            Value::Object(fields) => {
                let keywords = nodes.iter().flat_map(|&node| &graph.nodes[node].keywords);
                let named = keywords.filter_map(|keyword| match keyword {
                    Keyword::Properties(properties) => Some(properties.named.keys()),
                    _ => None,
                });
                let order = Vec::from_iter(named.flatten());
                let mut fields = Vec::from_iter(fields);
                fields.sort_by_key(|(key, _)| {
                    order
                        .iter()
                        .position(|it| ***it == ***key)
                        .unwrap_or(usize::MAX)
                });
                let fields = fields.into_iter().map(|(key, it)| {
                    format!("{}: {}", Value::from(&**key), child(Place::Key(key), it))
                });
                format!("{{{}}}", Vec::from_iter(fields).join(", "))
            }
            plain => plain.to_string(),
        }
    }
}
