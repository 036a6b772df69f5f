//! Puts a regular language into derivre's table of expressions.
//!
//! derivre panics on a union in which two alternatives spell one text in different pieces, as in
//! `a(ab)|aab`. So unions are built here, and of such alternatives only one is passed on.

use derivre::{ExprRef, RegexAst as Ast, RegexBuilder, map_ast};
use regex_syntax::hir::{Hir, HirKind, Look};

use super::limits::does_not_compile;
use crate::error::Result;

pub fn store(table: &mut RegexBuilder, language: &Ast) -> Result<ExprRef> {
    let stored = map_ast(language, Ast::get_args, |node, parts: &mut Vec<ExprRef>| {
        let all = |parts: &[ExprRef]| parts.iter().copied().map(Ast::ExprRef).collect();
        let only = || Box::new(Ast::ExprRef(parts[0]));
        let node = match node {
            Ast::Or(_) => {
                // derivre does not export its expression tags, so a sample union supplies the tag.
                let union = table.mk(&Ast::Or(vec![Ast::EmptyString, Ast::Byte(0)]))?;
                &Ast::Or(all(&distinct_alternatives(table, parts, union)))
            }
            Ast::And(_) => &Ast::And(all(parts)),
            Ast::Concat(_) => &Ast::Concat(all(parts)),
            Ast::Not(_) => &Ast::Not(only()),
            &Ast::Repeat(_, min, max) => &Ast::Repeat(only(), min, max),
            Ast::JsonQuote(_, options) => &Ast::JsonQuote(only(), options.clone()),
            leaf => leaf,
        };
        table.mk(node)
    });
    stored.map_err(does_not_compile)
}

fn distinct_alternatives(table: &RegexBuilder, parts: &[ExprRef], union: ExprRef) -> Vec<ExprRef> {
    let table = table.exprset();
    let mut alternatives = Vec::new();
    for &part in parts {
        match table.get_tag(part) == table.get_tag(union) {
            true => alternatives.extend_from_slice(table.get_args(part)),
            false => alternatives.push(part),
        }
    }
    let spelling = |expression: &ExprRef| table.iter_concat_bytes(*expression);
    alternatives.sort_unstable_by(|a, b| spelling(a).cmp(spelling(b)));
    alternatives.dedup_by(|a, b| spelling(a).eq(spelling(b)));
    alternatives
}

/// The texts that `regex` matches whole, with its unions where [`store`] sees them.
pub fn of_regex(regex: &Hir) -> Result<Ast> {
    between(regex, true, true)
}

fn between(regex: &Hir, at_start: bool, at_end: bool) -> Result<Ast> {
    Ok(match regex.kind() {
        HirKind::Look(Look::Start) if at_start => Ast::EmptyString,
        HirKind::Look(Look::End) if at_end => Ast::EmptyString,
        HirKind::Look(_) => {
            let reason = format!("the assertion `{regex}` cannot be enforced where it stands");
            return Err(does_not_compile(reason));
        }
        HirKind::Capture(group) => between(&group.sub, at_start, at_end)?,
        HirKind::Repetition(repeat) => Ast::Repeat(
            Box::new(between(&repeat.sub, false, false)?),
            repeat.min,
            repeat.max.unwrap_or(u32::MAX),
        ),
        HirKind::Alternation(options) => {
            let options = options.iter().map(|part| between(part, at_start, at_end));
            Ast::Or(options.collect::<Result<_>>()?)
        }
        HirKind::Concat(parts) => {
            let is = |look| move |part: &&Hir| *part.kind() == HirKind::Look(look);
            let starts = parts.iter().take_while(is(Look::Start)).count();
            let ends = parts.iter().rev().take_while(is(Look::End)).count();
            let placed = parts.iter().enumerate().map(|(index, part)| {
                let is_last = index + 1 + ends >= parts.len();
                between(part, at_start && index <= starts, at_end && is_last)
            });
            Ast::Concat(placed.collect::<Result<_>>()?)
        }
        HirKind::Empty => Ast::EmptyString,
        HirKind::Literal(text) => Ast::ByteLiteral(text.0.to_vec()),
        HirKind::Class(_) => Ast::Regex(regex.to_string()),
    })
}
