//! Lark grammars, as llguidance reads them.

use llguidance::earley::{CGrammar, CSymIdx};
use rustc_hash::{FxHashMap, FxHashSet};

use super::embedded;
use super::limits::{MAX_UNFOLDED_BYTES, does_not_compile, past_limit};
use super::rules::Rules;
use crate::error::{RefusalKind, Result};

const MAX_LARK_BYTES: usize = 256 << 10;

pub fn compile(source: &str) -> Result<Rules> {
    if source.len() > MAX_LARK_BYTES {
        return Err(past_limit(MAX_LARK_BYTES >> 10, "KiB of Lark"));
    }
    check_unfolded_terminals(source)?;
    let rules = embedded::read_lark(source)?.compile()?;
    let lexer = rules.grammar.lexer_spec();
    if lexer.special_token_rx.is_some() {
        let reason = "a grammar matches text, and cannot name tokens";
        return Err(does_not_compile(reason));
    }
    if !lexer.can_rollback() || lexer.has_temperature {
        let reason = "`stop=`, `max_tokens=` and `temperature=` cannot be enforced";
        return Err(does_not_compile(reason));
    }
    match endless_rule(&rules.grammar, source) {
        Some(reason) => Err(RefusalKind::SchemaInvalid.because(reason).into()),
        None => Ok(rules),
    }
}

/// llguidance inlines the terminals that a terminal refers to, with no limit on the size.
fn check_unfolded_terminals(source: &str) -> Result<()> {
    let is_in_name = |c: char| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_';
    let definitions = source.lines().filter_map(|line| line.split_once(':'));
    let bodies: FxHashMap<_, _> = definitions
        .map(|(name, body)| (name.trim(), body))
        .filter(|(name, _)| !name.is_empty() && name.chars().all(is_in_name))
        .collect();
    fn size<'a>(
        name: &'a str,
        bodies: &FxHashMap<&str, &'a str>,
        known: &mut FxHashMap<&'a str, usize>,
    ) -> usize {
        let Some(body) = bodies.get(name).filter(|_| !known.contains_key(name)) else {
            return known.get(name).copied().unwrap_or(0);
        };
        known.insert(name, 0);
        let words = body.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        let total = words
            .map(|word| size(word, bodies, known))
            .fold(body.len(), usize::saturating_add);
        known.insert(name, total);
        total
    }
    let mut known = FxHashMap::default();
    let mut names = Vec::from_iter(bodies.keys().copied());
    names.sort_unstable();
    let is_too_large = |name| size(name, &bodies, &mut known) > MAX_UNFOLDED_BYTES;
    match names.into_iter().any(is_too_large) {
        true => Err(past_limit(MAX_UNFOLDED_BYTES >> 20, "MiB in one terminal")),
        false => Ok(()),
    }
}

/// Describes a reachable rule that no finite text satisfies.
fn endless_rule(grammar: &CGrammar, source: &str) -> Option<String> {
    let bodies =
        |symbol: CSymIdx| (grammar.rules_of(symbol).iter()).map(|&rule| grammar.rule_rhs(rule).0);
    let mut reached = vec![grammar.start()];
    let mut endless = FxHashSet::from_iter(reached.clone());
    let mut next = 0;
    while let Some(&symbol) = reached.get(next) {
        let used = bodies(symbol).flatten();
        reached.extend(used.filter(|&&inner| endless.insert(inner)));
        next += 1;
    }
    loop {
        let before = endless.len();
        for &symbol in reached.iter().rev() {
            let data = grammar.sym_data(symbol);
            let is_empty = data.is_nullable || !data.cond_nullable.is_empty();
            let ends = |body: &[CSymIdx]| !body.iter().any(|inner| endless.contains(inner));
            if data.lexeme.is_some() || is_empty || bodies(symbol).any(ends) {
                endless.remove(&symbol);
            }
        }
        if endless.len() == before {
            break;
        }
    }
    reached.retain(|symbol| endless.contains(symbol));
    let defined = reached.iter().rev().find_map(|&symbol| {
        let name = grammar.sym_name(symbol);
        let defines = |line: &str| line.split(':').next().map(str::trim) == Some(name);
        let line = source.lines().position(defines)? + 1;
        Some(format!(
            "no finite text satisfies `{name}` (at line {line}, column 1)"
        ))
    });
    let unnamed = || "no finite text satisfies a rule that `start` uses".to_owned();
    (!reached.is_empty()).then(|| defined.unwrap_or_else(unnamed))
}
