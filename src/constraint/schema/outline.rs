//! The two ways in which an object is decoded differently from how it is printed.
//!
//! - A union's tag is decoded ahead of the first key in which its branches differ, so that the tag
//!   decides between them.
//! - An optional key may be given `null`, and is then left out. A model that has written the key
//!   would otherwise have to invent its value.
//!
//! Both apply only where the printer can tell from the text so far which object it is in.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use serde_json::Value;

use super::layouts::{Fields, Layout, Layouts};
use super::rewrite::Rewriter;
use super::shape::{Arrays, Goal};
use crate::error::Result;

#[derive(Default)]
pub struct Outline {
    pub root: Goal,
    pub objects: FxHashMap<Goal, Object>,
    pub arrays: FxHashMap<Goal, Arrays>,
}

#[derive(Default)]
pub struct Object {
    pub tag: Option<Arc<str>>,
    /// What holds until the tag is known, or throughout if there is none.
    pub untagged: Branch,
    /// By the tag's spelling.
    pub tagged: FxHashMap<String, Branch>,
}

#[derive(Default)]
pub struct Branch {
    pub members: FxHashMap<Arc<str>, Child>,
    /// The goal of every other key, if they have one.
    pub others: Option<Goal>,
}

#[derive(Clone, Copy, Default)]
pub struct Child {
    /// `None` where the text so far does not determine it.
    pub goal: Option<Goal>,
    pub precedes_tag: bool,
    pub drops_null: bool,
}

fn objects(layouts: &[Layout]) -> impl Iterator<Item = &Fields> {
    layouts.iter().filter_map(|layout| match layout {
        Layout::Object(fields) => Some(fields),
        _ => None,
    })
}

/// A discriminator: a key whose constant values tell the branches of a union apart.
struct Tag {
    key: Arc<str>,
    /// Where it is decoded among the members.
    place: usize,
    /// Its spellings, for each object.
    values: Vec<Vec<String>>,
}

impl Outline {
    /// Changes `plan` to the order of decoding. `None` if that is the order of printing.
    pub fn new(plan: &mut Layouts, rewriter: &mut Rewriter) -> Result<Option<Self>> {
        let mut outline = Self {
            root: *plan.layouts.keys().next().expect("the root is planned"),
            ..Self::default()
        };
        let (mut tags, mut unknown) = (FxHashMap::default(), Vec::new());
        for (&goal, layouts) in &plan.layouts {
            let variants = Vec::from_iter(objects(layouts));
            let tag = find_tag(plan, rewriter, &variants)?;
            let has_constant = |is_kind: fn(&Value) -> bool| {
                (layouts.iter()).any(|it| matches!(it, Layout::Exact(value) if is_kind(value)))
            };
            if !variants.is_empty() && !has_constant(Value::is_object) {
                let object = Object::new(&variants, tag.as_ref(), &mut unknown);
                outline.objects.insert(goal, object);
                tags.extend(tag.map(|tag| (goal, tag)));
            }
            let mut arrays = layouts.iter().filter_map(|layout| match layout {
                Layout::Array(arrays) => Some(arrays),
                _ => None,
            });
            if let (Some(only), None, false) =
                (arrays.next(), arrays.next(), has_constant(Value::is_array))
            {
                outline.arrays.insert(goal, only.clone());
            }
            for layout in layouts {
                let is_followed = match layout {
                    Layout::Array(_) => outline.arrays.contains_key(&goal),
                    _ => outline.objects.contains_key(&goal),
                };
                unknown.extend(layout.children().into_iter().filter(|_| !is_followed));
            }
        }
        let mut seen = FxHashSet::default();
        while let Some(goal) = unknown.pop() {
            if seen.insert(goal) {
                outline.objects.remove(&goal);
                outline.arrays.remove(&goal);
                unknown.extend(plan.layouts[&goal].iter().flat_map(Layout::children));
            }
        }
        let mut goals = Vec::from_iter(outline.objects.keys().copied());
        goals.sort_unstable();
        let mut differs = false;
        for goal in goals {
            let object = outline.objects.get_mut(&goal).expect("it was listed");
            differs |= rearrange(plan, goal, object, tags.get(&goal));
        }
        Ok(differs.then_some(outline))
    }
}

fn find_tag(plan: &Layouts, rewriter: &mut Rewriter, variants: &[&Fields]) -> Result<Option<Tag>> {
    let [first, _, ..] = variants else {
        return Ok(None);
    };
    let constants = |fields: &Fields, key: &str| {
        let (_, member) = fields.members.iter().find(|(name, _)| **name == *key)?;
        let may_be_written = member.required || fields.size.max == usize::MAX;
        let values = plan.layouts[&member.goal].iter().map(Layout::scalar);
        may_be_written.then(|| values.collect::<Option<Vec<_>>>())?
    };

    let tag = first.members.iter().find_map(|(key, _)| {
        let values = variants.iter().map(|fields| constants(fields, key));
        let values: Vec<_> = values.collect::<Option<_>>()?;
        let distinct = FxHashSet::from_iter(&values);
        let spellings = FxHashSet::from_iter(distinct.iter().copied().flatten());
        let are_disjoint = spellings.len() == distinct.iter().map(|it| it.len()).sum::<usize>();
        (distinct.len() > 1 && are_disjoint).then(|| (key.clone(), values.clone()))
    });
    let Some((key, values)) = tag else {
        return Ok(None);
    };
    // Keys that all branches start with may hold the reasoning for the tag, so they stay first.
    let mut place = 0;
    'shared: for (name, member) in first.members.iter().take_while(|(name, _)| *name != key) {
        for fields in variants {
            let Some((_, other)) = fields.members.get(place).filter(|it| it.0 == *name) else {
                break 'shared;
            };
            if other.required != member.required
                || rewriter.shapes(other.goal)? != rewriter.shapes(member.goal)?
            {
                break 'shared;
            }
        }
        place += 1;
    }
    Ok(Some(Tag { key, place, values }))
}

impl Object {
    /// Adds to `unknown` the goals of the children that cannot be told apart.
    fn new(variants: &[&Fields], tag: Option<&Tag>, unknown: &mut Vec<Goal>) -> Self {
        let Some(tag) = tag else {
            let untagged = Branch::new(variants, 0..usize::MAX, None, unknown);
            return Self {
                untagged,
                ..Self::default()
            };
        };
        let mut groups = FxHashMap::<&String, Vec<&Fields>>::default();
        for (fields, values) in variants.iter().zip(&tag.values) {
            (values.iter()).for_each(|value| groups.entry(value).or_default().push(fields));
        }
        let untagged = Branch::new(variants, 0..tag.place, None, unknown);
        let tagged = groups.into_iter().map(|(value, variants)| {
            let branch = Branch::new(&variants, tag.place..usize::MAX, Some(&tag.key), unknown);
            (value.clone(), branch)
        });
        Self {
            tag: Some(tag.key.clone()),
            untagged,
            tagged: tagged.collect(),
        }
    }
}

impl Branch {
    /// What `variants` agree on, of their members at `places`.
    fn new(
        variants: &[&Fields],
        places: std::ops::Range<usize>,
        tag: Option<&str>,
        unknown: &mut Vec<Goal>,
    ) -> Self {
        let mut branch = Self::default();
        let others = Vec::from_iter(variants.iter().flat_map(|it| &it.others).map(|it| it.1));
        let may_be_other = variants.len() > 1 && !others.is_empty();
        for fields in variants {
            let tag = fields.members.iter().position(|it| Some(&*it.0) == tag);
            let members = fields.members.iter().enumerate();
            for (place, (key, member)) in members.filter(|(place, _)| places.contains(place)) {
                let goal = Some(member.goal).filter(|_| !may_be_other || places.end < usize::MAX);
                let child = branch.members.entry(key.clone());
                let child = child.or_insert(Child {
                    goal,
                    ..Child::default()
                });
                child.precedes_tag |= Some(place) < tag;
                if child.goal != Some(member.goal) {
                    unknown.extend(child.goal.take().into_iter().chain([member.goal]));
                }
            }
        }
        match others[..] {
            [only] if !may_be_other => branch.others = Some(only),
            _ if places.end == usize::MAX => unknown.extend(others),
            _ => {}
        }
        branch
    }
}

/// Returns whether anything changed.
fn rearrange(plan: &mut Layouts, goal: Goal, object: &mut Object, tag: Option<&Tag>) -> bool {
    let mut layouts = std::mem::take(&mut plan.layouts[&goal]);
    let count = objects(&layouts).count();
    let is_nullable = layouts.iter().any(Layout::is_null);
    let variants = layouts.iter_mut().filter_map(|layout| match layout {
        Layout::Object(fields) => Some(fields),
        _ => None,
    });
    let mut differs = false;
    for (index, fields) in variants.enumerate() {
        let (mut first, mut is_alone) = (0, count == 1);
        if let Some(tag) = tag {
            let place = fields.members.iter().position(|(key, _)| *key == tag.key);
            let place = place.expect("every branch has the tag");
            fields.members[place].1.required = true;
            fields.members[tag.place..=place].rotate_right(1);
            differs |= place > tag.place;
            first = tag.place + 1;
            let same = tag.values.iter().filter(|it| **it == tag.values[index]);
            is_alone = same.count() == 1;
        }
        // A check or a count would see a key that is not printed.
        if !is_alone || !plan.unmet.is_empty() || fields.size != Default::default() {
            continue;
        }
        for (key, member) in fields.members.iter_mut().skip(first) {
            let takes_null = match member.goal == goal {
                true => is_nullable,
                false => plan.layouts[&member.goal].iter().any(Layout::is_null),
            };
            if member.required || takes_null {
                continue;
            }
            fields.or_null.insert(key.clone());
            differs = true;
            let values = tag.map_or(&[][..], |tag| &tag.values[index]);
            let tagged = (object.tagged.iter_mut()).filter(|(value, _)| values.contains(value));
            let tagged = tagged.map(|(_, branch)| branch);
            for branch in tagged.chain([&mut object.untagged]) {
                if let Some(child) = branch.members.get_mut(key) {
                    child.drops_null = true;
                }
            }
        }
    }
    plan.layouts[&goal] = layouts;
    differs
}
