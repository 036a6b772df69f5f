//! A plan as a grammar of the one layout, `{"a": 1, "b": [2, 3]}`.

use derivre::{JsonQuoteOptions, RegexAst as Ast};
use indexmap::IndexSet;
use rustc_hash::FxHashMap;
use serde_json::Value;

use super::plan::{Fields, Layout, Plan};
use super::shape::{Arrays, Goal};
use crate::constraint::limits::{MAX_OPTIONAL_KEYS, MAX_RULE_ITEMS, past_limit};
use crate::constraint::rules::{Builder, Rules, Symbol};
use crate::error::Result;

const MAX_LITERALS: usize = 512;

/// The grammar, and the pieces of text that outputs are made of.
pub fn emit(plan: &Plan) -> Result<(Rules, Vec<String>)> {
    let mut emitter = Emitter {
        rules: Builder::new()?,
        symbols: FxHashMap::default(),
        unwritten: Vec::new(),
        literals: IndexSet::new(),
    };
    let root = emitter.value(*plan.layouts.keys().next().expect("the root is planned"))?;
    while let Some((goal, symbol)) = emitter.unwritten.pop() {
        emitter.write(symbol, &plan.layouts[&goal])?;
    }
    let literals = emitter.literals.into_iter().collect();
    Ok((emitter.rules.finish(root)?, literals))
}

fn quoted(language: &Ast) -> Ast {
    Ast::JsonQuote(Box::new(language.clone()), JsonQuoteOptions::regular())
}

struct Emitter {
    rules: Builder,
    symbols: FxHashMap<Goal, Symbol>,
    unwritten: Vec<(Goal, Symbol)>,
    literals: IndexSet<String>,
}

impl Emitter {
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

    /// In the lexemes of any other value: the lexer takes the longest and never goes back.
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
            if body.len() > MAX_RULE_ITEMS {
                return Err(past_limit(MAX_RULE_ITEMS, "items in grammar rules"));
            }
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
        Ok([
            vec![self.rules.literal("[")?],
            rest,
            vec![self.rules.literal("]")?],
        ]
        .concat())
    }

    /// Works back from the end, with a symbol for the rest after each count of members so far.
    fn object(&mut self, fields: &Fields) -> Result<Vec<Symbol>> {
        let (min, mut max) = (fields.size.min, fields.size.max);
        if fields.others.is_empty() && max >= fields.members.len() {
            max = usize::MAX;
        }
        // With no upper limit, all counts from this one on are alike.
        let top = if max == usize::MAX { min.max(1) } else { max };
        let required: Vec<_> = fields.members.iter().map(|(_, m)| m.required).collect();
        let mut surely = required.iter().filter(|&&required| required).count();
        if required.len() - surely > MAX_OPTIONAL_KEYS {
            return Err(past_limit(MAX_OPTIONAL_KEYS, "optional keys in one object"));
        }
        let counts = |surely: usize, index: usize| surely.min(top)..=index.min(top);

        let mut pairs = Vec::new();
        for (keys, goal) in &fields.others {
            let key = Ast::Concat(vec![quoted(keys), Ast::Literal(": ".to_owned())]);
            pairs.push(vec![self.rules.lexeme(key)?, self.value(*goal)?]);
        }
        let other = (!pairs.is_empty()).then(|| self.rules.choice(pairs));
        let other = other.transpose()?;
        let mut rests: FxHashMap<usize, Vec<Symbol>> = FxHashMap::default();
        for count in counts(surely, required.len()) {
            if let Some(other) = other {
                let list = self.list(
                    other,
                    min.saturating_sub(count),
                    less(max, count),
                    count == 0,
                );
                rests.insert(count, vec![list?]);
            } else if count >= min {
                rests.insert(count, Vec::new());
            }
        }

        let comma = self.rules.literal(", ")?;
        for (index, (key, member)) in fields.members.iter().enumerate().rev() {
            self.note(format!(", {}: ", Value::from(&**key)));
            let pair = [self.key(key)?, self.value(member.goal)?];
            surely -= usize::from(member.required);
            let after = std::mem::take(&mut rests);
            for count in counts(surely, index) {
                let mut bodies = Vec::new();
                if let Some(rest) = after.get(&(count + 1).min(top)).filter(|_| count < max) {
                    bodies.push([&[comma][..count.min(1)], &pair, rest].concat());
                }
                bodies.extend(after.get(&count).filter(|_| !member.required).cloned());
                if !bodies.is_empty() {
                    rests.insert(count, vec![self.rules.choice(bodies)?]);
                }
            }
        }
        let inside = rests
            .remove(&0)
            .expect("the plan has only possible objects");
        Ok([
            vec![self.rules.literal("{")?],
            inside,
            vec![self.rules.literal("}")?],
        ]
        .concat())
    }
}

/// An upper limit after `taken` of it are used.
fn less(max: usize, taken: usize) -> usize {
    if max == usize::MAX { max } else { max - taken }
}
