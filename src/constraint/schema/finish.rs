//! What is done to a graph once all of its nodes are read.

use rustc_hash::FxHashMap;

use super::invalid;
use super::node::{Graph, Keyword, Node, NodeId, identity};
use crate::constraint::limits::{MAX_NESTING, MAX_SUBSCHEMAS, check_limit};
use crate::error::Result;

impl Graph {
    pub fn finish(&mut self) -> Result<()> {
        for node in 0..self.nodes.len() {
            for index in 0..self.nodes[node].keywords.len() {
                if let Some(values) = self.as_enum(&self.nodes[node].keywords[index]) {
                    self.nodes[node].keywords[index] = values;
                }
            }
        }
        let mut unfolded = vec![None; self.nodes.len()];
        for node in 0..unfolded.len() {
            let (size, _) = self.unfold(node, 0, &mut unfolded)?;
            self.sizes.push(size);
        }
        self.add_twins();
        Ok(())
    }

    /// Turns alternatives that are all scalar constants (an `enum` with titles) into one `enum`,
    /// which avoids comparing each with all the others.
    fn as_enum(&self, keyword: &Keyword) -> Option<Keyword> {
        let (Keyword::AnyOf(nodes) | Keyword::OneOf(nodes)) = keyword else {
            return None;
        };
        let mut values = Vec::new();
        for &node in nodes {
            match &self.nodes[node].keywords[..] {
                [Keyword::Values(one, _)]
                | [Keyword::Values(one, _), Keyword::Type(_)]
                | [Keyword::Type(_), Keyword::Values(one, _)]
                    if let [value] = &one[..]
                        && !value.is_array()
                        && !value.is_object() =>
                {
                    values.extend(self.fits(node, value).then(|| value.clone()));
                }
                _ => return None,
            }
        }
        if let Keyword::OneOf(_) = keyword {
            let mut counts = FxHashMap::<_, usize>::default();
            for value in &values {
                *counts.entry(identity(value)).or_default() += 1;
            }
            values.retain(|value| counts[&identity(value)] == 1);
        }
        Some(Keyword::values(values))
    }

    /// How many subschemas `node` applies to one value, and how deeply. Refuses a cycle of them.
    fn unfold(
        &self,
        node: NodeId,
        depth: usize,
        known: &mut [Option<(usize, usize)>],
    ) -> Result<(usize, usize)> {
        let Node {
            pointer, keywords, ..
        } = &self.nodes[node];
        match known[node] {
            Some((0, _)) => return Err(invalid(pointer, "the schema is defined by itself alone")),
            Some(unfolded) => return Ok(unfolded),
            None => known[node] = Some((0, 0)),
        }
        let (mut size, mut height) = (1, 0);
        for &inner in keywords.iter().flat_map(Keyword::in_place) {
            if depth > MAX_NESTING {
                break;
            }
            let (inner_size, inner_height) = self.unfold(inner, depth + 1, known)?;
            size += inner_size;
            height = height.max(inner_height + 1);
        }
        let nesting = depth + height;
        check_limit(nesting, MAX_NESTING, "levels of subschemas on one value")?;
        check_limit(size, MAX_SUBSCHEMAS, "subschemas on one value")?;
        Ok(*known[node].insert((size, height)))
    }
}
