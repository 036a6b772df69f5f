//! Context-free rules over regular lexemes, compiled by llguidance. They know no vocabulary.

use std::sync::{Arc, Mutex};

use derivre::{RegexAst as Ast, RegexBuilder};
use llguidance::Logger;
use llguidance::api::{GrammarInit, ParserLimits, TopLevelGrammar};
use llguidance::earley::lexerspec::{LexemeClass, LexerSpec};
use llguidance::earley::{CGrammar, Grammar, Parser, SymIdx, SymbolProps};
use rustc_hash::FxHashMap;

use super::language::reading_work;
use super::limits::{
    MAX_LEXEMES, MAX_REGEX_WORK, MAX_RULE_ITEMS, MAX_SYMBOLS, MAX_TOKEN_WORK, check_limit,
    does_not_compile, past_limit,
};
use super::masks::{self, KnownMasks, NO_VOCABULARY};
use super::store::store;
use crate::error::Result;

pub type Symbol = SymIdx;

/// The lexer's automaton grows as it is used; past this many states the next output starts anew.
const MAX_LEXER_STATES: usize = 50_000;
/// Consecutive outputs tend to run on one thread, so this many in a row share a lexer.
const OUTPUTS_PER_LEXER: usize = 32;

fn parser_limits() -> ParserLimits {
    ParserLimits {
        max_items_in_row: 100_000,
        initial_lexer_fuel: MAX_REGEX_WORK,
        step_lexer_fuel: MAX_TOKEN_WORK,
        step_max_items: 10_000_000,
        precompute_large_lexemes: false,
        verbose_errors: false,
        ..ParserLimits::default()
    }
}

pub struct Rules {
    pub grammar: Arc<CGrammar>,
    /// Whether the whole text is one lexeme.
    pub is_regular: bool,
    lexers: Mutex<Lexers>,
}

/// A parser's clones share its lexer, and so the masks cached for its states. They also share its
/// lock, so several threads need several lexers.
struct Lexers {
    fresh: Vec<(Parser, Arc<KnownMasks>)>,
    most: usize,
    started: usize,
}

impl Rules {
    fn compile(source: GrammarInit) -> Result<Self> {
        let mut silent = Logger::new(0, 0);
        let grammar = source.to_cgrammar(None, &mut silent, parser_limits(), masks::slices());
        let grammar = grammar.map_err(does_not_compile)?;
        let lexers = Mutex::new(Lexers {
            fresh: vec![Self::parser(&grammar)?],
            most: 1,
            started: 0,
        });
        Ok(Self {
            grammar,
            is_regular: false,
            lexers,
        })
    }

    fn parser(grammar: &Arc<CGrammar>) -> Result<(Parser, Arc<KnownMasks>)> {
        let tokens = NO_VOCABULARY.clone();
        let parser = Parser::new(tokens, grammar.clone(), parser_limits(), Arc::default());
        Ok((parser.map_err(does_not_compile)?, Arc::default()))
    }

    pub fn expect_threads(&self, threads: usize) {
        self.lexers.lock().expect("no holder panics").most = threads.max(1);
    }

    /// What the lexers and their masks take by now.
    pub fn bytes(&self) -> usize {
        (self.lexers.lock().expect("no holder panics").fresh.iter())
            .map(|(parser, masks)| parser.lexer_stats().num_bytes + masks.bytes())
            .sum()
    }

    pub fn start(&self) -> (Parser, Arc<KnownMasks>) {
        let anew = || Self::parser(&self.grammar).expect("it was built before");
        let mut lexers = self.lexers.lock().expect("no holder panics");
        let turn = (lexers.started / OUTPUTS_PER_LEXER % lexers.most).min(lexers.fresh.len());
        lexers.started += 1;
        if turn == lexers.fresh.len() {
            lexers.fresh.push(anew());
        }
        let fresh = &mut lexers.fresh[turn];
        let lexer = fresh.0.lexer_stats();
        if lexer.error || lexer.num_states > MAX_LEXER_STATES {
            *fresh = anew();
        }
        fresh.clone()
    }
}

/// The lexer takes the longest lexeme that the rules allow, and never goes back.
pub struct Builder {
    grammar: Grammar,
    lexer: LexerSpec,
    /// The class of the new lexemes, in which the lexer skips nothing.
    class: LexemeClass,
    terminals: FxHashMap<derivre::ExprRef, Symbol>,
    items: usize,
    reading_work: u64,
}

impl Builder {
    pub fn new() -> Result<Self> {
        let mut grammar = Grammar::new(None);
        let start = grammar.fresh_symbol_ext("start", SymbolProps::default());
        grammar.sym_props_mut(start).is_start = true;
        Self::extending(grammar, LexerSpec::new().map_err(does_not_compile)?)
    }

    /// Goes on from a grammar that llguidance reads.
    pub fn reading(source: TopLevelGrammar) -> Result<Self> {
        let read = GrammarInit::Serialized(source).to_internal(None, parser_limits());
        let (grammar, lexer) = read.map_err(does_not_compile)?;
        Self::extending(grammar, lexer)
    }

    fn extending(grammar: Grammar, mut lexer: LexerSpec) -> Result<Self> {
        Ok(Self {
            class: (lexer.setup_lexeme_class(Ast::NoMatch)).map_err(does_not_compile)?,
            grammar,
            lexer,
            terminals: FxHashMap::default(),
            items: 0,
            reading_work: 0,
        })
    }

    /// A symbol to `add` rules to.
    pub fn symbol(&mut self) -> Result<Symbol> {
        let count = self.grammar.num_symbols();
        check_limit(count + 1, MAX_SYMBOLS, "grammar symbols")?;
        let properties = SymbolProps {
            grammar_id: self.class,
            ..SymbolProps::default()
        };
        let name = count.to_string();
        Ok(self.grammar.fresh_symbol_ext(&name, properties))
    }

    /// The symbols so far, by name.
    pub fn names(&self) -> FxHashMap<String, Symbol> {
        // llguidance cannot list symbols, but ids are sequential, so a scratch grammar yields them.
        let mut other = Grammar::new(None);
        let symbols = (0..self.grammar.num_symbols())
            .map(|_| other.fresh_symbol_ext("any", SymbolProps::default()));
        symbols
            .map(|symbol| (self.grammar.sym_name(symbol).to_owned(), symbol))
            .collect()
    }

    pub fn add(&mut self, symbol: Symbol, body: Vec<Symbol>) -> Result<()> {
        self.items += body.len();
        check_limit(self.items, MAX_RULE_ITEMS, "items in grammar rules")?;
        self.grammar
            .add_rule(symbol, body)
            .map_err(does_not_compile)
    }

    pub fn choice(&mut self, bodies: Vec<Vec<Symbol>>) -> Result<Symbol> {
        let symbol = self.symbol()?;
        (bodies.into_iter()).try_for_each(|body| self.add(symbol, body))?;
        Ok(symbol)
    }

    /// Stores `language` once, so that larger languages can refer to it without a copy.
    pub fn expression(&mut self, language: &Ast) -> Result<derivre::ExprRef> {
        let expression = store(&mut self.lexer.regex_builder, language);
        self.reading_work += reading_work(language);
        let work = self.reading_work + self.lexer.cost();
        check_limit(work, MAX_REGEX_WORK, "steps of work on regexes")?;
        expression
    }

    pub fn expressions(&self) -> RegexBuilder {
        self.lexer.regex_builder.clone()
    }

    /// The union of the lexemes so far.
    pub fn lexemes(&self) -> Ast {
        Ast::Or(self.terminals.keys().copied().map(Ast::ExprRef).collect())
    }

    pub fn lexeme(&mut self, language: Ast) -> Result<Symbol> {
        let expression = self.expression(&language)?;
        if let Some(&known) = self.terminals.get(&expression) {
            return Ok(known);
        }
        if self.terminals.len() == MAX_LEXEMES {
            return Err(past_limit(MAX_LEXEMES, "distinct keys and patterns"));
        }
        let symbol = self.symbol()?;
        let regex = Ast::ExprRef(expression);
        (self.lexer)
            .add_greedy_lexeme(String::new(), regex, false, None, usize::MAX)
            .and_then(|lexeme| self.grammar.make_terminal(symbol, lexeme, &self.lexer))
            .map_err(does_not_compile)?;
        self.terminals.insert(expression, symbol);
        Ok(symbol)
    }

    pub fn literal(&mut self, text: &str) -> Result<Symbol> {
        self.lexeme(Ast::Literal(text.to_owned()))
    }

    /// Unambiguous, and of a size that grows with the logarithm of the counts.
    pub fn repeat(&mut self, item: Symbol, min: usize, max: Option<usize>) -> Result<Symbol> {
        let optional = max.map_or(0, |max| max - min);
        let mut powers = vec![item];
        for bit in 0..(min | optional | 1).ilog2() as usize {
            powers.push(self.choice(vec![vec![powers[bit]; 2]])?);
        }
        let mut body = Vec::new();
        // `fewer` matches under 2^bit items, `at_most` up to the lower bits of `optional`.
        let (mut fewer, mut at_most) = (Vec::new(), Vec::new());
        for (bit, &power) in powers.iter().enumerate() {
            body.extend((min >> bit & 1 == 1).then_some(power));
            if optional >> bit & 1 == 1 {
                at_most = vec![self.choice(vec![fewer.clone(), [vec![power], at_most].concat()])?];
            }
            if optional >> bit > 1 {
                fewer = vec![self.choice(vec![fewer.clone(), [vec![power], fewer].concat()])?];
            }
        }
        if max.is_none() {
            let many = self.choice(vec![Vec::new()])?;
            self.add(many, vec![many, item])?;
            body.push(many);
        }
        self.choice(vec![[body, at_most].concat()])
    }

    pub fn finish(mut self, root: Symbol) -> Result<Rules> {
        self.add(self.grammar.start(), vec![root])?;
        self.compile()
    }

    pub fn compile(self) -> Result<Rules> {
        Rules::compile(GrammarInit::Internal(self.grammar, self.lexer))
    }

    /// The rules of one regular language.
    pub fn regular(mut self, language: Ast) -> Result<Rules> {
        let root = self.lexeme(language)?;
        Ok(Rules {
            is_regular: true,
            ..self.finish(root)?
        })
    }
}
