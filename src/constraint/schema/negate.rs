//! The part of the rewriter that subtracts a subschema from shapes, for `not`, `oneOf` and `if`.

use serde_json::Value;

use super::decimal::Decimal;
use super::node::*;
use super::rewrite::{MAX_SPLIT, Rewriter};
use super::shape::*;
use crate::error::Result;

impl Rewriter<'_> {
    pub fn subtract(&mut self, shapes: Vec<Shape>, node: NodeId) -> Result<Vec<Shape>> {
        let mut spare = MAX_SPLIT.saturating_sub(shapes.len());
        let mut left = Vec::new();
        for shape in shapes {
            let kept = match self.outside(&shape, node)? {
                Some(kept) if kept.iter().filter(|s| s.exact().is_none()).count() <= spare + 1 => {
                    spare = (spare + 1).saturating_sub(kept.len());
                    kept
                }
                _ => vec![shape.with_unmet(node)],
            };
            self.unite(&mut left, kept)?;
        }
        Ok(left)
    }

    /// The values of `shape` that break some keyword of `node`, if they are worth listing.
    fn outside(&mut self, shape: &Shape, node: NodeId) -> Result<Option<Vec<Shape>>> {
        if self.is_low_on_budget() {
            return Ok(None);
        }
        let shared = self.apply(vec![shape.clone()], (node, true))?;
        if self.drop_empty(shared)?.is_empty() {
            return Ok(Some(vec![shape.clone()]));
        }
        let mut union = Vec::new();
        for keyword in &self.graph.nodes[node].keywords {
            let Some(breaking) = self.breaking(shape, node, keyword)? else {
                return Ok(None);
            };
            let breaking = self.drop_empty(breaking)?;
            if breaking.contains(shape) {
                return Ok(Some(vec![shape.clone()]));
            }
            self.unite(&mut union, breaking)?;
        }
        Ok(Some(union))
    }

    /// The values of `shape` that break `keyword`. `None` if shapes cannot express them.
    fn breaking(
        &mut self,
        shape: &Shape,
        node: NodeId,
        keyword: &Keyword,
    ) -> Result<Option<Vec<Shape>>> {
        let alone = std::slice::from_ref(shape);
        let each = |nodes: &[NodeId], wanted| nodes.iter().map(|&node| (node, wanted)).collect();
        let twin = |node| self.graph.twin(node);
        let flipped = |bound: &Bound| Bound {
            limit: bound.limit.clone(),
            exclusive: !bound.exclusive,
        };
        let branches: Vec<Vec<_>> = match keyword {
            Keyword::AllOf(nodes) => nodes.iter().map(|&node| vec![(node, false)]).collect(),
            Keyword::AnyOf(nodes) => vec![each(nodes, false)],
            Keyword::OneOf(nodes) if nodes.len() > MAX_SPLIT => return Ok(None),
            Keyword::OneOf(nodes) => (0..nodes.len())
                .flat_map(|second| (0..second).map(move |first| [nodes[first], nodes[second]]))
                .map(|pair| each(&pair.map(twin), true))
                .chain([each(nodes, false)])
                .collect(),
            &Keyword::Not(node) => vec![vec![(twin(node), true)]],
            &Keyword::If([condition, then, otherwise]) => {
                let mut branches = vec![
                    vec![(twin(condition), true), (then, false)],
                    vec![(condition, false), (otherwise, false)],
                ];
                if twin(condition) != condition {
                    branches.push(vec![(then, false), (otherwise, false)]);
                }
                branches
            }
            _ => Vec::new(),
        };
        if !branches.is_empty() {
            return self.branch(alone, branches.into_iter()).map(Some);
        }
        self.spend(shape.weight())?;
        let mut changed = shape.clone();
        match (keyword, &mut changed.form) {
            (Keyword::Type(kinds), _) => {
                let others = changed.of_kind(|kind| !kinds.contains(&kind));
                return Ok(Some(others.into_iter().collect()));
            }
            (Keyword::Values(values, _), form) => {
                for value in values.iter().filter(|value| shape.has(Kind::of(value))) {
                    match (&**value, &mut *form) {
                        (Value::String(text), Form::String(strings)) => {
                            strings.except.push(text.clone());
                        }
                        (Value::Number(number), Form::Number(numbers))
                            if Decimal::new(number).can_be_spelled() =>
                        {
                            numbers.except.push(Decimal::new(number));
                        }
                        _ => return Ok(None),
                    }
                }
            }
            (&Keyword::AtLeast(kind, min @ 1..), _) => match changed.size(kind) {
                Some(size) => size.at_most(min - 1),
                None => return Ok(Some(Vec::new())),
            },
            (&Keyword::AtMost(kind, max), _) => match changed.size(kind) {
                Some(size) => size.at_least(max.saturating_add(1)),
                None => return Ok(Some(Vec::new())),
            },
            (Keyword::Minimum(bound), Form::Number(numbers)) => numbers.lower(flipped(bound)),
            (Keyword::Maximum(bound), Form::Number(numbers)) => numbers.raise(flipped(bound)),
            (Keyword::MultipleOf(step), Form::Number(numbers)) => {
                if !numbers.can_take_step(step) {
                    return Ok(None);
                }
                numbers.steps.push((step.clone(), false));
            }
            (&Keyword::Pattern(pattern), Form::String(strings)) => {
                if !strings.can_take_pattern() {
                    return Ok(None);
                }
                *strings = std::mem::take(strings).matching(pattern, false);
            }
            (Keyword::Items(items), Form::Array(arrays)) => {
                return self.breaking_items(shape, arrays, node, items).map(Some);
            }
            (Keyword::Contains(contains), Form::Array(arrays))
                if (contains.min, contains.max) == (1, usize::MAX) =>
            {
                for goal in arrays.prefix.iter_mut().chain([&mut arrays.rest]) {
                    *goal = self.narrow(*goal, (contains.node, false));
                }
            }
            (Keyword::UniqueItems, Form::Array(arrays)) => {
                arrays.size.at_least(2);
                changed = changed.with_unmet(node);
            }
            (Keyword::Required(keys), Form::Object(_)) => {
                self.spend(shape.weight() * keys.len())?;
                let lacking = |key: &String| self.with_member(shape, key, None);
                return Ok(Some(keys.iter().filter_map(lacking).collect()));
            }
            (Keyword::Properties(properties), Form::Object(objects)) => {
                return self.breaking_properties(shape, objects, properties);
            }
            (Keyword::Contains(_) | Keyword::Unevaluated(Kind::Array, _), Form::Array(_))
            | (
                Keyword::PropertyNames(_) | Keyword::Unevaluated(Kind::Object, _),
                Form::Object(_),
            ) => {
                return Ok(None);
            }
            _ => return Ok(Some(Vec::new())),
        }
        Ok(Some(vec![changed]))
    }

    fn breaking_items(
        &mut self,
        shape: &Shape,
        arrays: &mut Arrays,
        node: NodeId,
        items: &Items,
    ) -> Result<Vec<Shape>> {
        let known = items.prefix.len().max(arrays.prefix.len());
        self.spend(known * (1 + known / 8))?;
        let mut breaking = Vec::new();
        let with = |mut arrays: Arrays, index: usize| {
            arrays.size.at_least(index + 1);
            let (form, unmet) = (Form::Array(arrays), shape.unmet.clone());
            Shape { form, unmet }
        };
        for (index, item) in (0..known).filter_map(|index| Some((index, items.at(index)?))) {
            let mut arrays = arrays.clone();
            let goal = arrays.item(index);
            *goal = self.narrow(*goal, (item, false));
            breaking.push(with(arrays, index));
        }
        if let Some(rest) = items.rest {
            let odd_item = self.narrow(arrays.rest, (rest, false));
            let fitting_item = self.narrow(arrays.rest, (rest, true));
            if self.is_empty(fitting_item)? {
                breaking.push(with(arrays.clone(), known));
            } else if !self.is_empty(odd_item)? {
                breaking.push(with(arrays.clone(), known).with_unmet(node));
            }
        }
        Ok(breaking)
    }

    fn breaking_properties(
        &mut self,
        shape: &Shape,
        objects: &Objects,
        properties: &Properties,
    ) -> Result<Option<Vec<Shape>>> {
        let for_others = properties.patterns.iter().map(|&(_, node)| node);
        for node in for_others.chain(properties.rest) {
            for &(_, goal) in &objects.others {
                let odd_value = self.narrow(goal, (node, false));
                if !self.is_empty(odd_value)? {
                    return Ok(None);
                }
            }
        }
        let unlisted = (objects.members.keys()).filter(|key| !properties.named.contains_key(*key));
        let mut breaking = Vec::new();
        for key in properties.named.keys().chain(unlisted) {
            for node in properties.of(key, self.graph) {
                self.spend(shape.weight())?;
                breaking.extend(self.with_member(shape, key, Some(node)));
            }
        }
        Ok(Some(breaking))
    }

    /// The objects of `shape` in which `key` does not fit `unfit`; with none, those that lack it.
    fn with_member(&mut self, shape: &Shape, key: &str, unfit: Option<NodeId>) -> Option<Shape> {
        let mut shape = shape.clone();
        let Form::Object(objects) = &mut shape.form else {
            return None;
        };
        let member = objects.member(key, self.graph);
        member.goal = unfit.map_or(NOTHING, |node| self.narrow(member.goal, (node, false)));
        member.required |= unfit.is_some();
        (!member.required || member.goal != NOTHING).then_some(shape)
    }
}
