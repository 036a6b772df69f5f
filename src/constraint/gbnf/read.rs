//! The syntax of GBNF.

use indexmap::IndexMap;
use regex_syntax::hir::{ClassUnicode, ClassUnicodeRange};

use crate::constraint::language::range;
use crate::constraint::limits::{MAX_NESTING, MAX_REPEAT, check_limit, past_limit};
use crate::error::{Error, RefusalKind, Result};

const MAX_RULES: usize = 10_000;
const MAX_ITEMS: usize = 500_000;

#[derive(Clone, Debug)]
pub enum Item {
    Class(ClassUnicode),
    Rule(usize),
    /// Alternatives, each a sequence.
    Group(Vec<Vec<Item>>),
    Repeat(Box<Item>, u32, Option<u32>),
}

pub struct Rule {
    pub body: Option<Item>,
    /// Where it is defined, or else first used.
    pub offset: usize,
}

/// Whether the first rule is written with `::=`.
pub fn is_gbnf(source: &str) -> bool {
    let mut reader = Reader::new(source);
    reader.space(true);
    reader.name();
    reader.space(true);
    reader.eat("::=")
}

/// The rules by name, `root` first.
pub fn read(source: &str) -> Result<IndexMap<&str, Rule>> {
    let mut reader = Reader::new(source);
    reader.rule_number("root")?;
    reader.space(true);
    while !reader.rest.is_empty() {
        let offset = reader.offset();
        let name = reader.name();
        reader.space(false);
        if name.is_empty() || !reader.eat("::=") {
            return Err(reader.fault("expected a rule, as `name ::= ...`"));
        }
        reader.space(true);
        let body = Some(reader.group(0)?);
        if !reader.rest.is_empty() && !reader.rest.starts_with(['\r', '\n']) {
            return Err(reader.fault("expected an item or the end of the line"));
        }
        reader.space(true);
        let number = reader.rule_number(name)?;
        reader.rules[number] = Rule { body, offset };
    }
    match reader.rules.iter().find(|(_, rule)| rule.body.is_none()) {
        Some((name, rule)) => {
            let reason = format!("`{name}` is not defined");
            Err(fault(source, rule.offset, &reason))
        }
        None => Ok(reader.rules),
    }
}

pub fn fault(source: &str, offset: usize, reason: &str) -> Error {
    let position = crate::constraint::Position::of(source, offset);
    (RefusalKind::SchemaInvalid.because(format!("{reason} (at {position})"))).into()
}

struct Reader<'a> {
    source: &'a str,
    rest: &'a str,
    rules: IndexMap<&'a str, Rule>,
    characters: usize,
}

impl<'a> Reader<'a> {
    fn new(source: &'a str) -> Self {
        Self {
            source,
            rest: source,
            rules: IndexMap::new(),
            characters: 0,
        }
    }

    fn offset(&self) -> usize {
        self.source.len() - self.rest.len()
    }

    fn fault(&self, reason: &str) -> Error {
        fault(self.source, self.offset(), reason)
    }

    fn eat(&mut self, prefix: &str) -> bool {
        let rest = self.rest.strip_prefix(prefix);
        self.rest = rest.unwrap_or(self.rest);
        rest.is_some()
    }

    fn take(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        let end = self.rest.find(|c| !wanted(c)).unwrap_or(self.rest.len());
        let taken;
        (taken, self.rest) = self.rest.split_at(end);
        taken
    }

    fn space(&mut self, across_lines: bool) {
        let is_break = |c| c == '\r' || c == '\n';
        loop {
            self.take(|c| c == ' ' || c == '\t' || (across_lines && is_break(c)));
            if !self.eat("#") {
                return;
            }
            self.take(|c| !is_break(c));
        }
    }

    fn name(&mut self) -> &'a str {
        self.take(|c| c.is_ascii_alphanumeric() || c == '-' || c == '_')
    }

    fn rule_number(&mut self, name: &'a str) -> Result<usize> {
        check_limit(self.rules.len(), MAX_RULES, "rules")?;
        let offset = self.offset().saturating_sub(name.len());
        let entry = self.rules.entry(name);
        let number = entry.index();
        entry.or_insert(Rule { body: None, offset });
        Ok(number)
    }

    /// Outside parentheses a line's end ends the rule, except after `|`.
    fn group(&mut self, depth: usize) -> Result<Item> {
        let mut options = vec![self.sequence(depth)?];
        while self.eat("|") {
            self.space(true);
            options.push(self.sequence(depth)?);
        }
        Ok(Item::Group(options))
    }

    fn sequence(&mut self, depth: usize) -> Result<Vec<Item>> {
        let mut items = Vec::new();
        // The start of the last repeatable item, and how many repeats are stacked on it.
        let mut last: Option<(usize, usize)> = None;
        loop {
            let start = items.len();
            let nesting = depth + last.map_or(0, |(_, repeats)| repeats);
            check_limit(nesting, MAX_NESTING, "levels of nesting")?;
            if let Some((min, max)) = self.counts()? {
                let (start, repeats) =
                    last.ok_or_else(|| self.fault("there is nothing to repeat"))?;
                let repeated = Item::Group(vec![items.split_off(start)]);
                items.push(Item::Repeat(Box::new(repeated), min, max));
                last = Some((start, repeats + 1));
            } else if self.item(depth, &mut items)? {
                last = Some((start, 0));
            } else {
                return Ok(items);
            }
            self.space(depth > 0);
        }
    }

    /// Returns whether there was one.
    fn item(&mut self, depth: usize, items: &mut Vec<Item>) -> Result<bool> {
        if self.eat("\"") {
            while !self.eat("\"") {
                let character = self.character()?;
                items.push(Item::Class(range(character, character)));
            }
        } else if self.eat("[") {
            items.push(Item::Class(self.class()?));
        } else if self.eat(".") {
            items.push(Item::Class(range('\0', char::MAX)));
        } else if self.eat("(") {
            self.space(true);
            items.push(self.group(depth + 1)?);
            if !self.eat(")") {
                return Err(self.fault("expected `)`"));
            }
        } else if self.rest.starts_with(['<', '!']) {
            return Err(self.fault("a grammar matches text, and cannot name tokens"));
        } else {
            match self.name() {
                "" => return Ok(false),
                name => items.push(Item::Rule(self.rule_number(name)?)),
            }
        }
        Ok(true)
    }

    fn counts(&mut self) -> Result<Option<(u32, Option<u32>)>> {
        for (sign, counts) in [("*", (0, None)), ("+", (1, None)), ("?", (0, Some(1)))] {
            if self.eat(sign) {
                return Ok(Some(counts));
            }
        }
        if !self.eat("{") {
            return Ok(None);
        }
        let min = self.count()?;
        let min = min.ok_or_else(|| self.fault("expected a count"))?;
        let is_range = self.eat(",");
        let max = if is_range { self.count()? } else { Some(min) };
        if max.is_some_and(|max| max < min) {
            return Err(self.fault("the counts are out of order"));
        }
        match self.eat("}") {
            true => Ok(Some((min, max))),
            false => Err(self.fault("expected `}`")),
        }
    }

    fn count(&mut self) -> Result<Option<u32>> {
        self.space(true);
        let digits = self.take(|c| c.is_ascii_digit());
        self.space(true);
        match digits.parse() {
            _ if digits.is_empty() => Ok(None),
            Ok(count @ ..=MAX_REPEAT) => Ok(Some(count)),
            _ => Err(past_limit(MAX_REPEAT, "repeats")),
        }
    }

    fn class(&mut self) -> Result<ClassUnicode> {
        let negated = self.eat("^");
        let mut ranges = Vec::new();
        while !self.eat("]") {
            let first = self.character()?;
            let is_range = !self.rest.starts_with("-]") && self.eat("-");
            let last = if is_range { self.character()? } else { first };
            ranges.extend((first <= last).then(|| ClassUnicodeRange::new(first, last)));
        }
        let mut class = ClassUnicode::new(ranges);
        if negated {
            class.negate();
        }
        Ok(class)
    }

    fn next(&mut self) -> Result<char> {
        let next = self.rest.chars().next();
        let next = next.ok_or_else(|| self.fault("a literal or class is not closed"))?;
        self.rest = &self.rest[next.len_utf8()..];
        Ok(next)
    }

    fn character(&mut self) -> Result<char> {
        self.characters += 1;
        let count = self.characters;
        check_limit(count, MAX_ITEMS, "characters in literals and classes")?;
        if !self.eat("\\") {
            return self.next();
        }
        let length = match self.next()? {
            't' => return Ok('\t'),
            'r' => return Ok('\r'),
            'n' => return Ok('\n'),
            same @ ('\\' | '"' | '[' | ']' | '-') => return Ok(same),
            'x' => 2,
            'u' => 4,
            'U' => 8,
            other => return Err(self.fault(&format!("`\\{other}` is no escape"))),
        };
        let digits: String = (0..length).map(|_| self.next()).collect::<Result<_>>()?;
        let code = u32::from_str_radix(&digits, 16).ok();
        (code.and_then(char::from_u32)).ok_or_else(|| self.fault("the code is no character"))
    }
}
