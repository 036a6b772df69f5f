//! GBNF with llama.cpp's meaning: rules over characters, with no lexer.
//!
//! llguidance's lexer is greedy, so a lexeme is in general one character. That makes masks slow,
//! so a grammar with no recursion becomes a single lexeme, and a delimited run such as a quoted
//! string becomes one where no lexeme then starts with another.

mod read;

use derivre::RegexAst as Ast;

pub use read::is_gbnf;

use super::language::{Emptiness, class, reading_work, some_text};
use super::limits::MAX_UNFOLDED_BYTES;
use super::rules::{Builder, Rules, Symbol};
use crate::error::Result;
use read::Item;

/// The rules, and whether their texts have a greatest length.
pub fn compile(source: &str) -> Result<(Rules, bool)> {
    let rules = read::read(source)?;
    let bodies = Vec::from_iter(rules.values().filter_map(|rule| rule.body.as_ref()));
    let finite = finite_rules(&bodies);
    if !finite[0] {
        let (name, rule) = (rules.iter().zip(&finite).rev())
            .find_map(|(rule, finite)| (!finite).then_some(rule))
            .expect("root is among them");
        let reason = format!("no finite text satisfies `{name}`");
        return Err(read::fault(source, rule.offset, &reason));
    }
    let mut writer = Writer::new(&bodies, &finite, true)?;
    if let Some(language) = writer.regular(&Item::Rule(0))? {
        return Ok((writer.builder.regular(language)?, !writer.has_loops));
    }
    let mut root = writer.symbol(&Item::Rule(0))?;
    let lexemes = writer.builder.lexemes();
    // Only the empty text is left, and llguidance cannot start on rules that come to nothing.
    if matches!(&lexemes, Ast::Or(all) if all.is_empty()) {
        return Ok((Builder::new()?.regular(Ast::EmptyString)?, true));
    }
    if !writer.is_prefix_free(lexemes)? {
        writer = Writer::new(&bodies, &finite, false)?;
        root = writer.symbol(&Item::Rule(0))?;
    }
    Ok((writer.builder.finish(root)?, false))
}

fn finite_rules(bodies: &[&Item]) -> Vec<bool> {
    let mut users = vec![Vec::new(); bodies.len()];
    for (user, body) in bodies.iter().enumerate() {
        body.visit_rules(&mut |used| users[used].push(user));
    }
    users.iter_mut().for_each(Vec::dedup);
    let mut finite = vec![false; bodies.len()];
    let mut untested: indexmap::IndexSet<_> = (0..bodies.len()).collect();
    while let Some(rule) = untested.pop() {
        if !finite[rule] && bodies[rule].is_finite(&finite) {
            finite[rule] = true;
            untested.extend(&users[rule]);
        }
    }
    finite
}

impl Item {
    fn is_finite(&self, rules: &[bool]) -> bool {
        match self {
            Self::Class(class) => !class.ranges().is_empty(),
            Self::Rule(rule) => rules[*rule],
            Self::Group(options) => (options.iter()).any(|o| o.iter().all(|i| i.is_finite(rules))),
            Self::Repeat(item, min, _) => *min == 0 || item.is_finite(rules),
        }
    }

    fn visit_rules(&self, visit: &mut impl FnMut(usize)) {
        match self {
            Self::Class(_) => {}
            Self::Rule(rule) => visit(*rule),
            Self::Group(options) => options.iter().flatten().for_each(|i| i.visit_rules(visit)),
            Self::Repeat(item, ..) => item.visit_rules(visit),
        }
    }
}

struct Writer<'a> {
    bodies: &'a [&'a Item],
    finite: &'a [bool],
    builder: Builder,
    symbols: Vec<Option<Symbol>>,
    /// By rule, once it has been asked for: its language, if it has no recursion.
    languages: Vec<Option<Option<Ast>>>,
    /// How many more runs may be tried as lexemes.
    runs_left: usize,
    has_loops: bool,
    /// By rule: its size with the rules that it names written out.
    unfolded: Vec<usize>,
    emptiness: Emptiness,
}

impl<'a> Writer<'a> {
    fn new(bodies: &'a [&'a Item], finite: &'a [bool], joins_runs: bool) -> Result<Self> {
        Ok(Self {
            bodies,
            finite,
            builder: Builder::new()?,
            symbols: vec![None; bodies.len()],
            languages: vec![None; bodies.len()],
            runs_left: if joins_runs { 64 } else { 0 },
            has_loops: false,
            unfolded: vec![0; bodies.len()],
            emptiness: Emptiness::default(),
        })
    }

    fn regular(&mut self, item: &Item) -> Result<Option<Ast>> {
        Ok(match item {
            Item::Class(characters) => Some(class(characters)),
            &Item::Rule(rule) => {
                if self.languages[rule].is_none() {
                    self.languages[rule] = Some(None);
                    let language = self.regular(self.bodies[rule])?;
                    let mut size = 1usize;
                    self.bodies[rule]
                        .visit_rules(&mut |used| size = size.saturating_add(self.unfolded[used]));
                    self.unfolded[rule] =
                        size.saturating_add(language.as_ref().map_or(0, reading_work) as usize);
                    if let Some(language) =
                        language.filter(|_| self.unfolded[rule] <= MAX_UNFOLDED_BYTES)
                    {
                        let shared = Ast::ExprRef(self.builder.expression(&language)?);
                        self.languages[rule] = Some(Some(shared));
                    }
                }
                self.languages[rule].clone().flatten()
            }
            Item::Group(options) => {
                let options = options.iter().map(|items| self.regular_run(items));
                options.collect::<Result<Option<_>>>()?.map(Ast::Or)
            }
            Item::Repeat(item, min, max) => {
                self.has_loops |= max.is_none();
                let repeat = |item| Ast::Repeat(Box::new(item), *min, max.unwrap_or(u32::MAX));
                self.regular(item)?.map(repeat)
            }
        })
    }

    fn regular_run(&mut self, items: &[Item]) -> Result<Option<Ast>> {
        let parts = items.iter().map(|item| self.regular(item));
        Ok(parts.collect::<Result<Option<_>>>()?.map(Ast::Concat))
    }

    fn is_prefix_free(&mut self, language: Ast) -> Result<bool> {
        let longer = Ast::Concat(vec![language.clone(), some_text()]);
        let both = Ast::And(vec![language, longer]);
        self.emptiness.test_with(self.builder.expressions(), &both)
    }

    fn symbol(&mut self, item: &Item) -> Result<Symbol> {
        match item {
            Item::Class(characters) => self.builder.lexeme(class(characters)),
            &Item::Rule(rule) => {
                if let Some(symbol) = self.symbols[rule] {
                    return Ok(symbol);
                }
                let symbol = *self.symbols[rule].insert(self.builder.symbol()?);
                let body = self.symbol(self.bodies[rule])?;
                self.builder.add(symbol, vec![body])?;
                Ok(symbol)
            }
            Item::Group(options) => {
                let finite = self.finite;
                let bodies = (options.iter())
                    .filter(|items| items.iter().all(|item| item.is_finite(finite)))
                    .map(|items| self.body(items))
                    .collect::<Result<_>>()?;
                self.builder.choice(bodies)
            }
            Item::Repeat(item, ..) if !item.is_finite(self.finite) => {
                self.builder.choice(vec![Vec::new()])
            }
            Item::Repeat(item, min, max) => {
                let item = self.symbol(item)?;
                (self.builder).repeat(item, *min as usize, max.map(|max| max as usize))
            }
        }
    }

    fn body(&mut self, mut items: &[Item]) -> Result<Vec<Symbol>> {
        let mut body = Vec::new();
        while let Some(first) = items.first() {
            let (symbol, length) = match self.delimited_run(items)? {
                Some((language, length)) => (self.builder.lexeme(language)?, length),
                None => (self.symbol(first)?, 1),
            };
            body.push(symbol);
            items = &items[length..];
        }
        Ok(body)
    }

    /// A leading run between two delimiter characters, such as a quoted string, and its item count.
    fn delimited_run(&mut self, items: &[Item]) -> Result<Option<(Ast, usize)>> {
        let is_character = |item: &Item| matches!(item, Item::Class(_));
        if self.runs_left == 0 || !is_character(&items[0]) {
            return Ok(None);
        }
        let Some(between @ 1..) = items[1..].iter().position(is_character) else {
            return Ok(None);
        };
        let Some(language) = self.regular_run(&items[..between + 2])? else {
            return Ok(None);
        };
        self.runs_left -= 1;
        // Only free text is worth the risk that the run starts like some other lexeme.
        let free_text = Ast::And(vec![language.clone(), Ast::Regex("(?s:.é é.)".to_owned())]);
        let expressions = self.builder.expressions();
        let is_narrow = self.emptiness.test_with(expressions, &free_text)?;
        let is_lexeme = !is_narrow && self.is_prefix_free(language.clone())?;
        Ok(is_lexeme.then_some((language, between + 2)))
    }
}
