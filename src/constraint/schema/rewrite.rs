//! Rewrites what a value must and must not fit as a union of shapes.
//!
//! A shape never leaves out a value that fits. Where it holds more, because no grammar could be
//! exact or the union would grow too large, it names the subschema to check while decoding.

use std::rc::Rc;

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use serde_json::Value;

use super::node::*;
use super::numbers::Numbers;
use super::shape::*;
use crate::constraint::language::Emptiness;
use crate::constraint::limits::{MAX_REWRITE_STEPS, check_limit};
use crate::error::Result;

/// Conditions and negations may split one value into this many shapes.
pub const MAX_SPLIT: usize = 48;
/// Several `anyOf` or `oneOf` on one value may multiply to this many.
const MAX_PRODUCT: usize = 400;
/// How far down a shape's children are searched for one that has no value.
const MAX_EMPTINESS_DEPTH: usize = 24;

/// A subschema, and whether a value must fit it or must not.
pub type Demand = (NodeId, bool);

pub struct Rewriter<'a> {
    pub graph: &'a Graph,
    goals: IndexSet<Vec<Demand>, FxBuildHasher>,
    /// `None` while the goal is being rewritten.
    rewritten: FxHashMap<Goal, Option<Rc<[Shape]>>>,
    depth: usize,
    steps: usize,
    pub emptiness: Emptiness,
    /// `None` where a quick test could not tell.
    empty_strings: FxHashMap<Strings, Option<bool>>,
    empty_numbers: FxHashMap<Numbers, bool>,
}

impl<'a> Rewriter<'a> {
    pub fn new(graph: &'a Graph) -> Self {
        Self {
            graph,
            goals: IndexSet::from_iter([vec![], vec![(ROOT, true), (ROOT, false)]]),
            rewritten: [(NOTHING, Some(Rc::from([])))].into_iter().collect(),
            depth: 0,
            steps: 0,
            emptiness: Emptiness::default(),
            empty_strings: FxHashMap::default(),
            empty_numbers: FxHashMap::default(),
        }
    }

    /// The subschema to name in a message about `goal`.
    pub fn origin(&self, goal: Goal) -> NodeId {
        self.goals[goal].first().map_or(ROOT, |&(node, _)| node)
    }

    /// `goal` with one more demand.
    pub fn narrow(&mut self, goal: Goal, (mut node, wanted): Demand) -> Goal {
        while let [Keyword::AllOf(nodes)] = &self.graph.nodes[node].keywords[..]
            && let [only] = nodes[..]
        {
            node = only;
        }
        let met = match &self.graph.nodes[node].keywords[..] {
            [] => Some(wanted),
            [Keyword::Type(kinds)] if kinds.is_empty() => Some(!wanted),
            _ => (self.goals[goal].iter())
                .find(|&&(known, _)| known == node)
                .map(|&(_, known)| known == wanted),
        };
        match met {
            _ if goal == NOTHING => NOTHING,
            Some(true) => goal,
            Some(false) => NOTHING,
            None => {
                let demands = [&self.goals[goal][..], &[(node, wanted)]].concat();
                self.steps += demands.len();
                self.goals.insert_full(demands).0
            }
        }
    }

    pub fn spend(&mut self, steps: usize) -> Result<()> {
        self.steps += steps;
        check_limit(self.steps, MAX_REWRITE_STEPS, "steps of rewriting")
    }

    /// Whether enough work is spent that further splits are left to checks while decoding.
    pub fn is_low_on_budget(&self) -> bool {
        self.steps > MAX_REWRITE_STEPS / 16
    }

    pub fn shapes(&mut self, goal: Goal) -> Result<Rc<[Shape]>> {
        if let Some(Some(shapes)) = self.rewritten.get(&goal) {
            return Ok(shapes.clone());
        }
        self.rewritten.insert(goal, None);
        self.depth += 1;
        let mut demands = self.goals[goal].clone();
        // Negations and long lists of alternatives split less once the rest has narrowed the value.
        demands.sort_by_key(|&(node, wanted)| (!wanted, self.graph.sizes[node] > MAX_SPLIT));
        let mut shapes = Shape::all();
        for &demand in &demands {
            shapes = self.apply(shapes, demand)?;
        }
        for (node, wanted) in demands {
            let constants = shapes.iter().filter_map(Shape::exact).count();
            self.spend(constants * self.graph.sizes[node] / 8)?;
            let fits = |value: &Value| self.graph.fits(node, value) == wanted;
            shapes.retain(|shape| shape.exact().is_none_or(fits));
        }
        let mut seen = FxHashSet::default();
        shapes.retain(|shape| shape.exact().is_none_or(|it| seen.insert(identity(it))));
        let shapes: Rc<[Shape]> = self.drop_empty(shapes)?.into();
        self.depth -= 1;
        self.rewritten.insert(goal, Some(shapes.clone()));
        Ok(shapes)
    }

    pub fn meets(&self, goal: Goal, value: &Value) -> bool {
        (self.goals[goal].iter()).all(|&(node, wanted)| self.graph.fits(node, value) == wanted)
    }

    /// Constants pass through untested: `shapes` tests them against the whole goal.
    pub fn apply(&mut self, shapes: Vec<Shape>, (node, wanted): Demand) -> Result<Vec<Shape>> {
        self.spend(1 + shapes.iter().map(Shape::weight).sum::<usize>())?;
        let (exact, mut shapes): (Vec<_>, _) =
            shapes.into_iter().partition(|s| s.exact().is_some());
        if wanted {
            for keyword in &self.graph.nodes[node].keywords {
                if shapes.iter().any(|shape: &Shape| shape.exact().is_none()) {
                    shapes = self.keep(shapes, node, keyword)?;
                }
            }
        } else {
            shapes = self.subtract(shapes, node)?;
        }
        shapes.extend(exact);
        Ok(shapes)
    }

    /// The union of what each list of demands leaves of `shapes`.
    pub fn branch(
        &mut self,
        shapes: &[Shape],
        branches: impl Iterator<Item = Vec<Demand>>,
    ) -> Result<Vec<Shape>> {
        let mut union = Vec::new();
        for demands in branches {
            let mut kept = shapes.to_vec();
            for demand in demands {
                if kept.iter().any(|shape| shape.exact().is_none()) {
                    kept = self.apply(kept, demand)?;
                }
            }
            let kept = self.drop_empty(kept)?;
            self.unite(&mut union, kept)?;
        }
        Ok(union)
    }

    pub fn unite(&mut self, union: &mut Vec<Shape>, shapes: Vec<Shape>) -> Result<()> {
        for shape in shapes {
            if shape.exact().is_none() {
                self.spend(union.len() / 8)?;
            }
            if shape.exact().is_some() || !union.contains(&shape) {
                union.push(shape);
            }
        }
        Ok(())
    }

    fn keep(&mut self, shapes: Vec<Shape>, node: NodeId, keyword: &Keyword) -> Result<Vec<Shape>> {
        let (mut exact, shapes): (Vec<_>, _) =
            shapes.into_iter().partition(|s| s.exact().is_some());
        let is_container = |shape: &&Shape| matches!(shape.form, Form::Array(_) | Form::Object(_));
        let containers = |shapes: &[Shape]| shapes.iter().filter(is_container).count();
        let unmet = |shapes: Vec<Shape>| shapes.into_iter().map(|s| s.with_unmet(node)).collect();
        let mut kept = match keyword {
            Keyword::Values(values, _) => {
                self.spend(values.len())?;
                let has = |value: &Value| shapes.iter().any(|shape| shape.has(Kind::of(value)));
                let values = values.iter().filter(|value| has(value)).cloned();
                values.map(Form::Exact).map(Shape::new).collect()
            }
            Keyword::AllOf(nodes) => {
                (nodes.iter()).try_fold(shapes, |shapes, &node| self.apply(shapes, (node, true)))?
            }
            &Keyword::Not(node) => self.apply(shapes, (self.graph.twin(node), false))?,
            Keyword::AnyOf(nodes) | Keyword::OneOf(nodes)
                if containers(&shapes) > 2 && containers(&shapes) * nodes.len() > MAX_PRODUCT =>
            {
                unmet(shapes)
            }
            Keyword::If(_) if self.is_low_on_budget() => unmet(shapes),
            Keyword::OneOf(nodes) if self.is_low_on_budget() => {
                let any = self.branch(&shapes, nodes.iter().map(|&n| vec![(n, true)]))?;
                let check = |shape: Shape| match shape.exact() {
                    Some(_) => shape,
                    None => shape.with_unmet(node),
                };
                any.into_iter().map(check).collect()
            }
            Keyword::AnyOf(nodes) => {
                self.branch(&shapes, nodes.iter().map(|&n| vec![(n, true)]))?
            }
            Keyword::OneOf(nodes) => {
                let graph = self.graph;
                let alone = |chosen: usize| {
                    let others = (0..nodes.len()).filter(|&other| other != chosen);
                    let broken = others.map(|other| (graph.twin(nodes[other]), false));
                    [(nodes[chosen], true)].into_iter().chain(broken).collect()
                };
                self.spend(nodes.len() * nodes.len() / 64)?;
                self.branch(&shapes, (0..nodes.len()).map(alone))?
            }
            &Keyword::If([condition, then, otherwise]) => {
                let twin = self.graph.twin(condition);
                let mut branches = vec![
                    vec![(condition, true), (then, true)],
                    vec![(twin, false), (otherwise, true)],
                ];
                if twin != condition {
                    // Where validators disagree on the condition, both outcomes must hold.
                    branches.push(vec![(then, true), (otherwise, true)]);
                }
                match self.branch(&shapes, branches.into_iter())? {
                    split if containers(&split) > containers(&shapes).max(MAX_SPLIT) => {
                        unmet(shapes)
                    }
                    split => split,
                }
            }
            _ => (shapes.into_iter())
                .filter_map(|shape| self.restrict(shape, node, keyword).transpose())
                .collect::<Result<_>>()?,
        };
        kept.append(&mut exact);
        Ok(kept)
    }

    pub fn narrow_by(&mut self, goal: Goal, nodes: impl IntoIterator<Item = NodeId>) -> Goal {
        (nodes.into_iter()).fold(goal, |goal, node| self.narrow(goal, (node, true)))
    }

    /// Drops shapes that surely hold no value.
    pub fn drop_empty(&mut self, shapes: Vec<Shape>) -> Result<Vec<Shape>> {
        let mut kept = Vec::with_capacity(shapes.len());
        for shape in shapes {
            let empty = match &shape.form {
                Form::Exact(_) => false,
                Form::Number(numbers) => self.has_no_number(numbers)?,
                Form::String(strings) => self.has_no_string(strings)?,
                Form::Array(arrays) => {
                    arrays.size.min > arrays.size.max
                        || self.any_empty(arrays.goals().take(arrays.size.min))?
                }
                Form::Object(objects) => {
                    let required = objects.members.values().filter(|member| member.required);
                    required.clone().count().max(objects.size.min) > objects.size.max
                        || required.clone().any(|member| member.goal == NOTHING)
                        || self.any_empty(required.map(|member| member.goal))?
                }
            };
            kept.extend((!empty).then_some(shape));
        }
        Ok(kept)
    }

    fn any_empty(&mut self, goals: impl Iterator<Item = Goal>) -> Result<bool> {
        for goal in goals {
            if self.is_empty(goal)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// False when unsure.
    pub fn is_empty(&mut self, goal: Goal) -> Result<bool> {
        Ok(match self.rewritten.get(&goal) {
            Some(known) => known.as_ref().is_some_and(|shapes| shapes.is_empty()),
            None => self.depth < MAX_EMPTINESS_DEPTH && self.shapes(goal)?.is_empty(),
        })
    }

    fn has_no_number(&mut self, numbers: &Numbers) -> Result<bool> {
        if !numbers.is_surely_nonempty() && !self.empty_numbers.contains_key(numbers) {
            let empty = self.emptiness.test(&numbers.language())?;
            self.empty_numbers.insert(numbers.clone(), empty);
        }
        Ok(self.empty_numbers.get(numbers) == Some(&true))
    }

    pub fn has_no_string(&mut self, strings: &Strings) -> Result<bool> {
        let Size { min, max } = strings.size;
        if min > max || (strings.patterns.is_empty() && max > 0) {
            return Ok(min > max);
        }
        if !self.empty_strings.contains_key(strings) {
            let empty = self.emptiness.decide(&strings.language(self.graph))?;
            self.empty_strings.insert(strings.clone(), empty);
        }
        Ok(self.empty_strings[strings] == Some(true))
    }

    /// Whether the quick test of these strings gave up.
    pub fn is_in_doubt(&self, strings: &Strings) -> bool {
        self.empty_strings.get(strings) == Some(&None)
    }
}
