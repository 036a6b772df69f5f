//! Counts distinct values, to find arrays that `uniqueItems` or `contains` makes unsatisfiable.

use derivre::RegexAst as Ast;

use super::rewrite::Rewriter;
use super::shape::*;
use crate::constraint::language::{MANY, count_texts, not};
use crate::error::Result;

/// Values that nest deeper than this count as `MANY`.
const MAX_DEPTH: usize = 3;
/// With this many more values than `minItems`, `uniqueItems` puts no bound on the length.
const MAX_SPARE_VALUES: usize = 256;

impl Rewriter<'_> {
    /// `arrays` with the length capped by `uniqueItems`. `None` if no array can pass the checks.
    pub fn bounded_by_checks(&mut self, mut arrays: Arrays) -> Result<Option<Arrays>> {
        if arrays.unique {
            let enough = arrays.size.min.saturating_add(MAX_SPARE_VALUES);
            let rest = self.count(arrays.rest, enough, 0)?;
            let distinct = rest.saturating_add(arrays.prefix.len());
            arrays.size.at_most(distinct);
            let required = &arrays.prefix[..arrays.prefix.len().min(arrays.size.min)];
            if self.must_repeat(required)? {
                return Ok(None);
            }
        }
        // `contains` schemas that no item can satisfy together each need their own items.
        let mut apart: Vec<Quota> = Vec::new();
        for &quota in &arrays.quotas {
            if !self.can_meet(&arrays, quota)? {
                return Ok(None);
            }
            let mut is_apart = true;
            for other in &apart {
                is_apart = is_apart && self.no_item_fits_both(&arrays, quota, *other)?;
            }
            apart.extend(is_apart.then_some(quota));
        }
        let needed = apart.iter().map(|quota| quota.size.min);
        Ok((needed.fold(0, usize::saturating_add) <= arrays.size.max).then_some(arrays))
    }

    /// Whether some items with the same schema outnumber its distinct values.
    fn must_repeat(&mut self, items: &[Goal]) -> Result<bool> {
        self.spend(items.len() * items.len() / 8)?;
        let shapes = items.iter().map(|&goal| self.shapes(goal));
        let shapes = shapes.collect::<Result<Vec<_>>>()?;
        for (&goal, own) in items.iter().zip(&shapes) {
            let alike = shapes.iter().filter(|&other| other == own).count();
            if self.count(goal, alike, 0)? < alike {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn can_meet(&mut self, arrays: &Arrays, Quota { node, size }: Quota) -> Result<bool> {
        let (mut most, mut fewest) = (0usize, 0);
        for (goal, places) in arrays.places() {
            let fitting = self.narrow(goal, (node, true));
            let possible = match arrays.unique {
                _ if self.is_empty(fitting)? => 0,
                true => places.max.min(self.count(fitting, size.min, 0)?),
                false => places.max,
            };
            most = most.saturating_add(possible);
            if size.max < arrays.size.min {
                let unfitting = self.narrow(goal, (self.graph.twin(node), false));
                let others = match arrays.unique {
                    _ if self.is_empty(unfitting)? => 0,
                    true => self.count(unfitting, places.min, 0)?,
                    false => MANY,
                };
                fewest += places.min.saturating_sub(others);
            }
        }
        Ok(most >= size.min && fewest <= size.max)
    }

    fn no_item_fits_both(&mut self, arrays: &Arrays, first: Quota, second: Quota) -> Result<bool> {
        for (goal, _) in arrays.places() {
            let goal = self.narrow_by(goal, [first.node, second.node]);
            self.spend(1)?;
            if !self.is_empty(goal)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// An upper bound on the distinct values of `goal`; `MANY` if it is `enough` or more.
    fn count(&mut self, goal: Goal, enough: usize, depth: usize) -> Result<usize> {
        if depth > MAX_DEPTH {
            return Ok(MANY);
        }
        let mut total = 0usize;
        for shape in self.shapes(goal)?.iter() {
            self.spend(shape.weight())?;
            total = total.saturating_add(self.count_form(&shape.form, enough, depth + 1)?);
            if total >= enough {
                return Ok(MANY);
            }
        }
        Ok(total)
    }

    fn count_form(&mut self, form: &Form, enough: usize, depth: usize) -> Result<usize> {
        // Each child multiplies the count; absence is one more value of an optional child.
        let children: Vec<(Goal, bool)> = match form {
            Form::Exact(_) => return Ok(1),
            Form::Number(numbers) if numbers.low.is_some() && numbers.high.is_some() => {
                let second_spellings = Ast::Regex(r"-0|.*\..*0".to_owned());
                let once_each = Ast::And(vec![numbers.language(), not(second_spellings)]);
                return Ok(count_texts(&once_each, enough));
            }
            Form::String(strings) if !strings.patterns.is_empty() || strings.size.max == 0 => {
                return Ok(count_texts(&strings.language(self.graph), enough));
            }
            Form::Array(arrays) if arrays.size.max <= usize::BITS as usize => {
                let item = |index| *arrays.prefix.get(index).unwrap_or(&arrays.rest);
                let child = |index| (item(index), index < arrays.size.min);
                (0..arrays.size.max).map(child).collect()
            }
            Form::Object(objects) if objects.others.iter().all(|&(_, goal)| goal == NOTHING) => {
                let members = objects.members.values();
                members.map(|m| (m.goal, m.required)).collect()
            }
            _ => return Ok(MANY),
        };
        let mut product = 1usize;
        for (goal, required) in children {
            let values = self.count(goal, enough, depth)?;
            product = product.saturating_mul(values.saturating_add(usize::from(!required)));
            if product >= enough {
                return Ok(MANY);
            }
        }
        Ok(product)
    }
}
