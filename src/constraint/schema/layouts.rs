//! The shapes that an output can really take: those that the root reaches and that have a finite
//! value.

use std::sync::Arc;

use derivre::RegexAst as Ast;
use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use serde_json::Value;

use super::node::{Keyword, NodeId, Place, ROOT};
use super::rewrite::Rewriter;
use super::shape::*;
use super::{Keys, invalid, unsupported};
use crate::constraint::language::{count_texts, not, quoted};
use crate::constraint::limits::MAX_REWRITE_STEPS;
use crate::constraint::trial;
use crate::error::{Error, Result};

pub enum Layout {
    Exact(Arc<Value>),
    Number(Ast),
    String(Ast),
    Array(Arrays),
    Object(Fields),
}

pub struct Fields {
    pub size: Size,
    /// In the order of the output.
    pub members: Vec<(Arc<str>, Member)>,
    /// The keys that may follow the members, in any order.
    pub others: Vec<(Ast, Goal)>,
    /// The optional members that may be given `null`, to leave them out.
    pub or_null: FxHashSet<Arc<str>>,
}

#[derive(Default)]
pub struct Layouts {
    /// By goal, the root first. Every goal that a layout refers to has at least one layout.
    pub layouts: IndexMap<Goal, Vec<Layout>, FxBuildHasher>,
    /// The subschemas that must be checked while decoding.
    pub unmet: FxHashSet<NodeId>,
    /// An object in which the grammar would let a key come twice.
    pub open_object: Option<NodeId>,
    /// An object with so few possible keys that forbidding a repeat could be a dead end.
    pub few_keys: Option<NodeId>,
    /// Whether each of the string sets that were tried out has any text.
    tried: FxHashMap<Strings, bool>,
}

/// With this many lookaheads, a pattern is tried out for `TRIAL_BYTES` before it is accepted.
const TANGLED_LOOKAHEADS: usize = 3;
const TRIAL_BYTES: usize = 24;
const MAX_TRIALS: usize = 64;

impl Layouts {
    pub fn new(rewriter: &mut Rewriter, keys: Keys) -> Result<Self> {
        let root = rewriter.narrow(ANYTHING, (ROOT, true));
        let mut plan = Self::default();
        plan.layouts.insert(root, Vec::new());
        let mut next = 0;
        while let Some((&goal, _)) = plan.layouts.get_index(next) {
            let mut layouts = Vec::new();
            for shape in rewriter.shapes(goal)?.iter() {
                rewriter.spend(shape.weight() * 4)?;
                plan.unmet.extend(&shape.unmet);
                layouts.extend(plan.lay_out(rewriter, goal, shape, keys)?);
            }
            for child in layouts.iter().flat_map(Layout::children) {
                plan.layouts.entry(child).or_default();
            }
            plan.layouts[next] = layouts;
            next += 1;
        }
        let finite = plan.finite_goals(rewriter)?;
        if !finite.contains(&root) {
            return Err(plan.unsatisfiable(rewriter, &finite)?);
        }
        for layouts in plan.layouts.values_mut() {
            layouts.retain(|layout| layout.is_possible(&finite));
            layouts.iter_mut().for_each(|layout| layout.prune(&finite));
        }
        Ok(plan)
    }

    /// Whether some value can be left empty: as `null` beside a non-constant, or as `[]`.
    pub fn has_absence(&self) -> bool {
        let is_constant = |layout: &Layout| matches!(layout, Layout::Exact(_));
        let mut inner = self.layouts.values().skip(1);
        inner.any(|it| it.iter().any(Layout::is_null) && !it.iter().all(is_constant))
            || self.layouts.values().flatten().any(|layout| match layout {
                Layout::Array(arrays) => arrays.size.min == 0 && arrays.size.max > 0,
                Layout::Object(fields) => !fields.or_null.is_empty(),
                _ => false,
            })
    }

    fn finite_goals(&self, rewriter: &mut Rewriter) -> Result<FxHashSet<Goal>> {
        let mut finite = FxHashSet::default();
        loop {
            let known = finite.len();
            for (&goal, layouts) in self.layouts.iter().rev() {
                if !finite.contains(&goal) && layouts.iter().any(|l| l.is_possible(&finite)) {
                    finite.insert(goal);
                }
            }
            if finite.len() == known {
                return Ok(finite);
            }
            rewriter.spend(self.layouts.len() / 8)?;
        }
    }

    fn lay_out(
        &mut self,
        rewriter: &mut Rewriter,
        goal: Goal,
        shape: &Shape,
        keys: Keys,
    ) -> Result<Option<Layout>> {
        Ok(match &shape.form {
            Form::Exact(value) => Some(Layout::Exact(value.clone())),
            Form::Number(numbers) => Some(Layout::Number(numbers.language())),
            Form::String(strings) if !self.has_text(rewriter, goal, strings)? => None,
            Form::String(strings) => Some(Layout::String(strings.language(rewriter.graph))),
            Form::Array(arrays) => {
                let arrays = rewriter.bounded_by_checks(arrays.clone())?;
                arrays.map(Layout::Array)
            }
            Form::Object(objects) => {
                let fields = self.fields(rewriter, goal, objects, keys)?;
                fields.map(Layout::Object)
            }
        })
    }

    /// Tries out the strings that could otherwise fail only once decoding reaches them.
    fn has_text(&mut self, rewriter: &mut Rewriter, goal: Goal, strings: &Strings) -> Result<bool> {
        let graph = rewriter.graph;
        let lookaheads = (strings.patterns.iter()).map(|&(id, _)| graph.patterns[id].lookaheads);
        let length = match (lookaheads.sum(), rewriter.is_in_doubt(strings)) {
            (TANGLED_LOOKAHEADS.., _) | (1.., true) => TRIAL_BYTES,
            (_, true) => 0,
            (_, false) => return Ok(true),
        };
        if !self.tried.contains_key(strings) {
            rewriter.spend(MAX_REWRITE_STEPS / MAX_TRIALS)?;
            let has_text =
                trial::has_text(quoted(&strings.language(graph)), length).map_err(|_| {
                    let reason = "the string's patterns are too costly to follow; use fewer \
                    lookaheads, or a smaller count or length";
                    unsupported(&graph.nodes[rewriter.origin(goal)].pointer, reason)
                })?;
            self.tried.insert(strings.clone(), has_text);
        }
        Ok(self.tried[strings])
    }

    fn fields(
        &mut self,
        rewriter: &mut Rewriter,
        goal: Goal,
        objects: &Objects,
        keys: Keys,
    ) -> Result<Option<Fields>> {
        let mut fields = Fields {
            size: objects.size,
            members: Vec::new(),
            others: Vec::new(),
            or_null: FxHashSet::default(),
        };
        for (key, member) in &objects.members {
            if member.goal != NOTHING && rewriter.meets(objects.names, &Value::from(&**key)) {
                fields.members.push((key.clone(), *member));
            } else if member.required {
                return Ok(None);
            }
        }
        fields.members.sort_by_key(|(_, member)| member.rank);
        let only_listed =
            keys == Keys::Listed && objects.listed > 0 && !objects.mentions_other_keys;
        if only_listed && fields.members.len() >= objects.size.min {
            return Ok(Some(fields));
        }
        let names = rewriter.shapes(objects.names)?;
        let mut spelled = Vec::new();
        let mut count = Some(0);
        for name in names.iter() {
            match (&name.form, name.exact().and_then(Value::as_str)) {
                (_, Some(name)) if !objects.members.contains_key(name) => {
                    spelled.push(Ast::Literal(name.to_owned()));
                    count = count.map(|count| count + 1);
                }
                (Form::String(strings), _) => {
                    spelled.push(strings.language(rewriter.graph));
                    self.unmet.extend(&name.unmet);
                    count = None;
                }
                _ => {}
            }
        }
        if let Some(count) = count {
            fields.size.at_most(fields.members.len() + count);
        }
        let taken = (objects.members.keys()).map(|key| Ast::Literal(key.to_string()));
        let untaken = not(Ast::Or(taken.collect()));
        for (set, value) in objects.others.iter().filter(|(_, value)| *value != NOTHING) {
            let names = Ast::And(vec![set.language(rewriter.graph), Ast::Or(spelled.clone())]);
            let language = Ast::And(vec![names.clone(), untaken.clone()]);
            if !set.patterns.is_empty() || objects.names != ANYTHING {
                if rewriter.emptiness.test(&language)? {
                    continue;
                }
                if self.few_keys.is_none() && !can_always_grow(rewriter, &names)? {
                    self.few_keys = Some(rewriter.origin(goal));
                }
            }
            self.open_object.get_or_insert(rewriter.origin(goal));
            fields.others.push((language, *value));
        }
        let lacking = fields.size.min.saturating_sub(fields.members.len());
        let spare = (fields.others.iter()).map(|(keys, _)| count_texts(keys, lacking));
        let has_enough = lacking < 2 || spare.fold(0, usize::saturating_add) >= lacking;
        Ok(has_enough.then_some(fields))
    }

    /// Names the innermost required property that surely has no value.
    fn unsatisfiable(&self, rewriter: &mut Rewriter, finite: &FxHashSet<Goal>) -> Result<Error> {
        let graph = rewriter.graph;
        let mut trail = vec![ROOT];
        'deeper: loop {
            let last = trail[trail.len() - 1];
            let nodes = graph.certain(vec![last]);
            let required = graph.keywords(&nodes).flat_map(|keyword| match keyword {
                Keyword::Required(keys) => &keys[..],
                _ => &[],
            });
            for child in required.flat_map(|key| graph.children(&nodes, Place::Key(key))) {
                let goal = rewriter.narrow(ANYTHING, (child, true));
                let is_endless = self.layouts.contains_key(&goal) && !finite.contains(&goal);
                if !trail.contains(&child) && (is_endless || rewriter.is_empty(goal)?) {
                    trail.push(child);
                    continue 'deeper;
                }
            }
            let mut reason = "no finite value satisfies this schema".to_owned();
            let mut negated = graph.keywords(&nodes).flat_map(Keyword::negated);
            if negated.any(|&node| graph.twin(node) != node) {
                reason += "; a `format` rules no value out, since many validators ignore it, \
                    so use `anyOf` for alternatives that only formats tell apart";
            }
            return Ok(invalid(&graph.nodes[last].pointer, reason));
        }
    }
}

/// Whether appending a character to any key surely gives another valid key.
fn can_always_grow(rewriter: &mut Rewriter, keys: &Ast) -> Result<bool> {
    for character in *b"a0A" {
        let longer = Ast::Concat(vec![keys.clone(), Ast::Byte(character)]);
        if (rewriter.emptiness).test(&Ast::And(vec![longer, not(keys.clone())]))? {
            return Ok(true);
        }
    }
    Ok(false)
}

impl Layout {
    /// The JSON text of a constant that is no array or object.
    pub fn scalar(&self) -> Option<String> {
        match self {
            Self::Exact(value) if !value.is_array() && !value.is_object() => {
                Some(value.to_string())
            }
            _ => None,
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Self::Exact(value) if value.is_null())
    }

    pub fn children(&self) -> Vec<Goal> {
        match self {
            Self::Array(arrays) => arrays.goals().collect(),
            Self::Object(fields) => (fields.members.iter().map(|(_, member)| member.goal))
                .chain(fields.others.iter().map(|&(_, goal)| goal))
                .collect(),
            _ => Vec::new(),
        }
    }

    fn is_possible(&self, finite: &FxHashSet<Goal>) -> bool {
        match self {
            Self::Array(Arrays { size, .. }) => {
                let items = self.children();
                size.min <= size.max && items.iter().take(size.min).all(|i| finite.contains(i))
            }
            Self::Object(fields) => {
                let Size { min, max } = fields.size;
                let members = fields.members.iter().map(|(_, member)| member);
                let required = members.clone().filter(|member| member.required);
                let usable = members.filter(|member| finite.contains(&member.goal));
                required.clone().count().max(min) <= max
                    && required.into_iter().all(|m| finite.contains(&m.goal))
                    && (usable.count() >= min
                        || fields.others.iter().any(|(_, goal)| finite.contains(goal)))
            }
            _ => true,
        }
    }

    /// Takes out the optional children that have no finite value.
    fn prune(&mut self, finite: &FxHashSet<Goal>) {
        let impossible = self.children().iter().position(|c| !finite.contains(c));
        match self {
            Self::Array(arrays) => arrays.size.at_most(impossible.unwrap_or(usize::MAX)),
            Self::Object(fields) => {
                (fields.members).retain(|(_, member)| finite.contains(&member.goal));
                fields.others.retain(|(_, goal)| finite.contains(goal));
            }
            _ => {}
        }
    }
}
