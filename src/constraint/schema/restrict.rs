//! The part of the rewriter that narrows one shape by one keyword.

use super::node::*;
use super::rewrite::Rewriter;
use super::shape::*;
use crate::error::Result;

/// Overlapping `patternProperties` may split the keys into this many sets.
const MAX_KEY_SETS: usize = 64;

impl Rewriter<'_> {
    /// Applies a keyword that leaves at most one shape.
    pub fn restrict(
        &mut self,
        mut shape: Shape,
        node: NodeId,
        keyword: &Keyword,
    ) -> Result<Option<Shape>> {
        let mut exact = true;
        match (keyword, &mut shape.form) {
            (Keyword::Type(kinds), _) => return Ok(shape.of_kind(|kind| kinds.contains(&kind))),
            (&Keyword::AtLeast(kind, min), _) => {
                (shape.size(kind).into_iter()).for_each(|size| size.at_least(min));
            }
            (&Keyword::AtMost(kind, max), _) => {
                (shape.size(kind).into_iter()).for_each(|size| size.at_most(max));
            }
            (Keyword::Minimum(bound), Form::Number(numbers)) => numbers.raise(bound.clone()),
            (Keyword::Maximum(bound), Form::Number(numbers)) => numbers.lower(bound.clone()),
            (Keyword::MultipleOf(step), Form::Number(numbers)) => {
                exact = numbers.can_take_step(step);
                if !exact && numbers.has_no_multiple_of(step) {
                    return Ok(None);
                }
                numbers.steps.extend(exact.then(|| (step.clone(), true)));
            }
            (&Keyword::Pattern(pattern), Form::String(strings)) => {
                exact = strings.can_take_pattern();
                if exact {
                    *strings = std::mem::take(strings).matching(pattern, true);
                }
            }
            (Keyword::Items(items), Form::Array(arrays)) => {
                for index in 0..items.prefix.len().max(arrays.prefix.len()) {
                    let goal = arrays.item(index);
                    *goal = self.narrow_by(*goal, items.at(index));
                }
                arrays.rest = self.narrow_by(arrays.rest, items.rest);
            }
            (Keyword::Contains(contains), Form::Array(arrays)) => {
                // Dropping an unsatisfiable shape now keeps it out of later products.
                let mut possible = false;
                for goal in arrays.goals() {
                    let goal = self.narrow(goal, (contains.node, true));
                    possible |= !self.is_empty(goal)?;
                }
                if contains.min > contains.max || (contains.min > 0 && !possible) {
                    return Ok(None);
                }
                let Contains { node, min, max } = *contains;
                let size = Size { min, max };
                arrays.size.at_least(min);
                exact = size == Size::default();
                if !exact {
                    arrays.quotas.push(Quota { node, size });
                }
            }
            (Keyword::UniqueItems, Form::Array(arrays)) => {
                arrays.unique = true;
                exact = arrays.size.max <= 1;
            }
            (Keyword::Properties(properties), Form::Object(objects)) => {
                exact = self.describe(objects, properties)?;
            }
            (Keyword::Required(keys), Form::Object(objects)) => {
                (keys.iter()).for_each(|key| objects.member(key, self.graph).required = true);
            }
            (&Keyword::PropertyNames(names), Form::Object(objects)) => {
                objects.names = self.narrow(objects.names, (names, true));
                objects.mentions_other_keys = true;
            }
            (&Keyword::Unevaluated(Kind::Object, rest), Form::Object(objects)) => {
                objects.mentions_other_keys |= self.narrow(ANYTHING, (rest, true)) != NOTHING;
                self.narrow_unevaluated_keys(objects, node, rest);
                exact = false;
            }
            (&Keyword::Unevaluated(Kind::Array, rest), Form::Array(arrays)) => {
                self.narrow_unevaluated_items(arrays, node, rest);
                exact = false;
            }
            _ => {}
        }
        Ok(Some(if exact { shape } else { shape.with_unmet(node) }))
    }

    /// Returns whether the result is exact.
    fn describe(&mut self, objects: &mut Objects, properties: &Properties) -> Result<bool> {
        self.spend(properties.named.len() + objects.members.len() * properties.patterns.len())?;
        for key in properties.named.keys() {
            let next = objects.listed;
            let member = objects.member(key, self.graph);
            member.rank = member.rank.min(next);
            objects.listed += usize::from(member.rank == next);
        }
        for (key, member) in &mut objects.members {
            member.goal = self.narrow_by(member.goal, properties.of(key, self.graph));
        }
        objects.mentions_other_keys |= properties.rest.is_some() || !properties.patterns.is_empty();
        let unmatched = |(keys, goal): &(Strings, Goal)| (keys.clone(), *goal, properties.rest);
        let mut sets: Vec<_> = objects.others.iter().map(unmatched).collect();
        for &(pattern, node) in &properties.patterns {
            for (keys, goal, rest) in std::mem::take(&mut sets) {
                let inside = keys.clone().matching(pattern, true);
                if goal == NOTHING || self.has_no_string(&inside)? {
                    sets.push((keys, goal, rest));
                    continue;
                }
                sets.push((inside, self.narrow(goal, (node, true)), None));
                let outside = keys.matching(pattern, false);
                if !self.has_no_string(&outside)? {
                    sets.push((outside, goal, rest));
                }
            }
            if sets.len() > MAX_KEY_SETS {
                return Ok(false);
            }
        }
        let finish = |(keys, goal, rest)| (keys, self.narrow_by(goal, rest));
        objects.others = sets.into_iter().map(finish).collect();
        Ok(true)
    }
}
