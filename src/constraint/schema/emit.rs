//! Writes layouts as a grammar with fixed white space: `{"a": 1, "b": [2, 3]}`.

use std::collections::BTreeMap;

use derivre::RegexAst as Ast;
use indexmap::IndexSet;
use rustc_hash::FxHashMap;
use serde_json::Value;

use super::layouts::{Fields, Layout, Layouts};
use super::shape::{Arrays, Goal};
use crate::constraint::language::quoted;
use crate::constraint::limits::{MAX_OPTIONAL_KEYS, MAX_RULE_ITEMS, check_limit};
use crate::constraint::rules::{Builder, Symbol};
use crate::error::Result;

const MAX_LITERALS: usize = 512;

/// Returns the root's symbol, and the pieces of text that outputs are made of.
pub fn emit(plan: &Layouts, rules: &mut Builder) -> Result<(Symbol, Vec<String>)> {
    let mut emitter = Emitter {
        rules,
        symbols: FxHashMap::default(),
        unwritten: Vec::new(),
        literals: IndexSet::new(),
    };
    let root = emitter.value(*plan.layouts.keys().next().expect("the root is planned"))?;
    while let Some((goal, symbol)) = emitter.unwritten.pop() {
        emitter.write(symbol, &plan.layouts[&goal])?;
    }
    Ok((root, emitter.literals.into_iter().collect()))
}

struct Emitter<'a> {
    rules: &'a mut Builder,
    symbols: FxHashMap<Goal, Symbol>,
    unwritten: Vec<(Goal, Symbol)>,
    literals: IndexSet<String>,
}

impl Emitter<'_> {
    fn value(&mut self, goal: Goal) -> Result<Symbol> {
        if !self.symbols.contains_key(&goal) {
            let symbol = self.rules.symbol()?;
            self.symbols.insert(goal, symbol);
            self.unwritten.push((goal, symbol));
        }
        Ok(self.symbols[&goal])
    }

    fn note(&mut self, literal: String) {
        if self.literals.len() < MAX_LITERALS {
            self.literals.insert(literal);
        }
    }

    fn write(&mut self, symbol: Symbol, layouts: &[Layout]) -> Result<()> {
        let mut scalars = Vec::new();
        for layout in layouts {
            let mut body = Vec::new();
            match layout {
                Layout::Exact(value) if value.is_array() || value.is_object() => {
                    self.constant(value, &mut body)?;
                }
                Layout::Exact(value) => {
                    if value.is_string() {
                        self.note(format!(" {value}"));
                    }
                    scalars.push(Ast::Literal(value.to_string()));
                }
                Layout::Number(language) => scalars.push(language.clone()),
                Layout::String(language) => body.push(self.rules.lexeme(quoted(language))?),
                Layout::Array(arrays) => body = self.array(arrays)?,
                Layout::Object(fields) => body = self.object(fields)?,
            }
            if !body.is_empty() {
                self.rules.add(symbol, body)?;
            }
        }
        if !scalars.is_empty() {
            let scalar = self.rules.lexeme(Ast::Or(scalars))?;
            self.rules.add(symbol, vec![scalar])?;
        }
        Ok(())
    }

    /// Splits a constant into the same lexemes as other values, since the lexer never backtracks.
    fn constant(&mut self, value: &Value, body: &mut Vec<Symbol>) -> Result<()> {
        let (brackets, children): (_, Vec<_>) = match value {
            Value::Array(items) => (["[", "]"], items.iter().map(|v| (None, v)).collect()),
            Value::Object(map) => (["{", "}"], map.iter().map(|(k, v)| (Some(k), v)).collect()),
            _ => {
                body.push(self.rules.literal(&value.to_string())?);
                return Ok(());
            }
        };
        body.push(self.rules.literal(brackets[0])?);
        for (index, (key, child)) in children.into_iter().enumerate() {
            check_limit(body.len(), MAX_RULE_ITEMS, "items in grammar rules")?;
            if index > 0 {
                body.push(self.rules.literal(", ")?);
            }
            if let Some(key) = key {
                body.push(self.key(key)?);
            }
            self.constant(child, body)?;
        }
        body.push(self.rules.literal(brackets[1])?);
        Ok(())
    }

    fn key(&mut self, key: &str) -> Result<Symbol> {
        self.rules.literal(&format!("{}: ", Value::from(key)))
    }

    /// From `min` to `max` of `item`, with a comma before each, or before all but the first.
    fn list(&mut self, item: Symbol, min: usize, max: usize, first: bool) -> Result<Symbol> {
        let comma = self.rules.literal(", ")?;
        let next = self.rules.choice(vec![vec![comma, item]])?;
        let max = (max != usize::MAX).then_some(max);
        if !first || max == Some(0) {
            return self.rules.repeat(next, min, max);
        }
        let more = (self.rules).repeat(next, min.saturating_sub(1), max.map(|max| max - 1))?;
        let mut bodies = vec![vec![item, more]];
        bodies.extend((min == 0).then(Vec::new));
        self.rules.choice(bodies)
    }

    fn array(&mut self, arrays: &Arrays) -> Result<Vec<Symbol>> {
        let (min, max) = (arrays.size.min, arrays.size.max);
        let prefix = &arrays.prefix[..arrays.prefix.len().min(max)];
        let mut rest = Vec::new();
        if max > prefix.len() {
            let item = self.value(arrays.rest)?;
            let (min, max) = (min.saturating_sub(prefix.len()), less(max, prefix.len()));
            rest.push(self.list(item, min, max, prefix.is_empty())?);
        }
        for (index, &goal) in prefix.iter().enumerate().rev() {
            let mut body = Vec::from_iter((index > 0).then_some(self.rules.literal(", ")?));
            body.push(self.value(goal)?);
            body.append(&mut rest);
            let mut bodies = vec![body];
            bodies.extend((index >= min).then(Vec::new));
            rest.push(self.rules.choice(bodies)?);
        }
        self.enclosed("[", rest, "]")
    }

    /// Makes a symbol for the members so far, for each count of them. The rules are left-recursive,
    /// so the parser's work at a key does not grow with the keys before it.
    fn object(&mut self, fields: &Fields) -> Result<Vec<Symbol>> {
        let (min, mut max) = (fields.size.min, fields.size.max);
        if fields.others.is_empty() && max >= fields.members.len() {
            max = usize::MAX;
        }
        // With no upper limit, all counts from this one on are alike.
        let top = if max == usize::MAX { min.max(1) } else { max };
        let optional = fields.members.iter().filter(|(_, m)| !m.required).count();
        check_limit(optional, MAX_OPTIONAL_KEYS, "optional keys in one object")?;
        let comma = self.rules.literal(", ")?;
        let mut so_far = BTreeMap::from([(0, Vec::new())]);
        for (key, member) in &fields.members {
            self.note(format!(", {}: ", Value::from(&**key)));
            let mut pair = [self.key(key)?, self.value(member.goal)?];
            if fields.or_null.contains(key) {
                let null = self.rules.literal("null")?;
                pair[1] = self.rules.choice(vec![vec![pair[1]], vec![null]])?;
            }
            let mut bodies = BTreeMap::<_, Vec<_>>::new();
            for (count, before) in std::mem::take(&mut so_far) {
                if count < max {
                    let body = [&before[..], &[comma][..count.min(1)], &pair].concat();
                    bodies.entry(top.min(count + 1)).or_default().push(body);
                }
                if !member.required {
                    bodies.entry(count).or_default().push(before);
                }
            }
            for (count, bodies) in bodies {
                let members = match count {
                    0 => Vec::new(),
                    _ => vec![self.rules.choice(bodies)?],
                };
                so_far.insert(count, members);
            }
        }
        let other = self.other_member(fields)?;
        let mut bodies = Vec::new();
        for (count, mut members) in so_far {
            let lacking = min.saturating_sub(count);
            match other {
                Some(other) => {
                    members.push(self.list(other, lacking, less(max, count), count == 0)?)
                }
                None if lacking > 0 => continue,
                None => {}
            }
            bodies.push(members);
        }
        let inside = self.rules.choice(bodies)?;
        self.enclosed("{", vec![inside], "}")
    }

    /// A key that is not listed, with its value.
    fn other_member(&mut self, fields: &Fields) -> Result<Option<Symbol>> {
        let mut pairs = Vec::new();
        for (keys, goal) in &fields.others {
            let key = Ast::Concat(vec![quoted(keys), Ast::Literal(": ".to_owned())]);
            pairs.push(vec![self.rules.lexeme(key)?, self.value(*goal)?]);
        }
        let member = (!pairs.is_empty()).then(|| self.rules.choice(pairs));
        member.transpose()
    }

    fn enclosed(&mut self, open: &str, mut body: Vec<Symbol>, close: &str) -> Result<Vec<Symbol>> {
        body.insert(0, self.rules.literal(open)?);
        body.push(self.rules.literal(close)?);
        Ok(body)
    }
}

/// An upper limit after `taken` of it are used.
fn less(max: usize, taken: usize) -> usize {
    if max == usize::MAX { max } else { max - taken }
}
