//! Reads the source of `--regex`, within limits.

use std::fmt::Display;

use regex_syntax::ast::{self, Ast, ClassSetItem, ErrorKind};
use regex_syntax::hir::Hir;

use super::limits::{MAX_PROPERTIES, check_limit, past_limit};
use crate::error::{Error, RefusalKind, Result};

const MAX_REGEX_BYTES: usize = 512 << 10;
/// Where case is ignored, each letter is a small class.
const MAX_CASELESS_LETTERS: usize = 100_000;
const MAX_CLASSES: usize = 10_000;

pub fn parse(source: &str) -> Result<Hir> {
    if source.len() > MAX_REGEX_BYTES {
        return Err(past_limit(MAX_REGEX_BYTES >> 10, "KiB of regex"));
    }
    let syntax = ast::parse::Parser::new().parse(source);
    let syntax = syntax.map_err(|error| match error.kind() {
        ErrorKind::NestLimitExceeded(limit) => past_limit(limit, "levels of nesting in a regex"),
        _ => malformed(error),
    })?;
    ast::visit(&syntax, Classes::default())?;
    // Makes `\d` and `\w` ASCII, as they are in a schema's patterns.
    regex_syntax::parse(&llguidance::regex_to_lark(source, "dw")).map_err(malformed)
}

fn malformed(error: impl Display) -> Error {
    let reason = format!("the regex is not valid: {error}");
    RefusalKind::SchemaInvalid.because(reason).into()
}

fn ignores_case(flags: &ast::Flags) -> bool {
    flags.flag_state(ast::Flag::CaseInsensitive) == Some(true)
}

/// Counts the classes, and fails past a limit.
#[derive(Default)]
struct Classes {
    plain: usize,
    properties: usize,
    ignores_case: bool,
    caseless_letters: usize,
}

impl ast::Visitor for Classes {
    type Output = ();
    type Err = Error;

    fn visit_pre(&mut self, part: &Ast) -> Result<()> {
        match part {
            Ast::ClassUnicode(_) => self.properties += 1,
            Ast::Dot(_) | Ast::ClassPerl(_) | Ast::ClassBracketed(_) => self.plain += 1,
            Ast::Literal(_) => self.caseless_letters += usize::from(self.ignores_case),
            Ast::Flags(set) => self.ignores_case |= ignores_case(&set.flags),
            Ast::Group(group) => self.ignores_case |= group.flags().is_some_and(ignores_case),
            _ => {}
        }
        Ok(())
    }

    fn visit_class_set_item_pre(&mut self, item: &ClassSetItem) -> Result<()> {
        self.properties += usize::from(matches!(item, ClassSetItem::Unicode(_)));
        Ok(())
    }

    fn finish(self) -> Result<()> {
        check_limit(self.properties, MAX_PROPERTIES, "Unicode properties")?;
        let letters = self.caseless_letters;
        check_limit(letters, MAX_CASELESS_LETTERS, "characters after `(?i)`")?;
        check_limit(self.plain, MAX_CLASSES, "character classes")
    }
}
