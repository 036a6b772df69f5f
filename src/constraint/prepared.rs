//! A constraint compiled as far as it can be with no vocabulary.

use std::fmt::Display;
use std::sync::Arc;

use derivre::RegexAst as Ast;
use regex::Regex;

use super::earley::{can_go_on, check_limits, refuel};
use super::limits::on_deep_stack;
use super::rules::{Builder, Rules};
use super::schema::{END, Inside, Keys, Monitor, Schema};
use super::{Needs, Spec, gbnf, lark, regex_source, store};
use crate::error::{Error, RefusalKind, Result};

/// When a finished text is checked, the parser's work budget is reset after this many bytes.
const BYTES_PER_BUDGET: usize = 64;

pub struct Prepared {
    pub rules: Rules,
    pub source: Source,
    pub needs: Needs,
    /// For all but a schema: whether the outputs have a greatest length.
    pub is_bounded: bool,
}

pub enum Source {
    Schema(Arc<Schema>),
    Grammar,
    /// The regex as the matchers get it, and as the validator.
    Regex(String, Regex),
    Choice(Vec<String>),
}

fn invalid(reason: impl Display) -> Error {
    RefusalKind::SchemaInvalid.because(reason).into()
}

impl Prepared {
    pub fn new(spec: &Spec, keys: Keys) -> Result<Self> {
        let prepared = on_deep_stack(|| match spec {
            Spec::JsonSchema { schema, folder } => {
                let (schema, rules, needs) = Schema::compile(schema, folder.as_deref(), keys)?;
                let plain = Self::plain(rules, Source::Schema(Arc::new(schema)), false);
                Ok(Self { needs, ..plain })
            }
            Spec::Grammar(source) if source.trim().is_empty() => {
                Err(invalid("the grammar is empty"))
            }
            Spec::Grammar(source) if gbnf::is_gbnf(source) => {
                let (rules, is_bounded) = gbnf::compile(source)?;
                Ok(Self::plain(rules, Source::Grammar, is_bounded))
            }
            Spec::Grammar(source) => {
                Ok(Self::plain(lark::compile(source)?, Source::Grammar, false))
            }
            Spec::Regex(source) => Self::regex(source),
            Spec::Choice(options) => Self::choice(options),
        })?;
        let (mut parser, _) = prepared.rules.start();
        if !can_go_on(&mut parser) && !parser.is_accepting() {
            check_limits(&parser)?;
            return Err(invalid("no text satisfies the constraint"));
        }
        Ok(prepared)
    }

    fn plain(rules: Rules, source: Source, is_bounded: bool) -> Self {
        Self {
            rules,
            source,
            needs: Needs::default(),
            is_bounded,
        }
    }

    fn regex(source: &str) -> Result<Self> {
        let syntax = regex_source::parse(source)?;
        let is_bounded = syntax.properties().maximum_len().is_some();
        let source = syntax.to_string();
        let whole = regex::RegexBuilder::new(&format!(r"\A(?:{source})\z"))
            .size_limit(64 << 20)
            .build();
        let whole = whole.map_err(super::limits::does_not_compile)?;
        let rules = Builder::new()?.regular(store::of_regex(&syntax)?)?;
        Ok(Self::plain(rules, Source::Regex(source, whole), is_bounded))
    }

    fn choice(options: &[String]) -> Result<Self> {
        let mut seen = std::collections::HashSet::new();
        if options.is_empty() || options.iter().any(String::is_empty) {
            return Err(invalid("a choice needs options, and none may be empty"));
        }
        if let Some(option) = options.iter().find(|&option| !seen.insert(option)) {
            return Err(invalid(format!("the option {option:?} is given twice")));
        }
        let rules = Builder::new()?
            .regular(Ast::Or(options.iter().cloned().map(Ast::Literal).collect()))?;
        let needs = Needs {
            rewind: Some("--choice scores each option on a fork of the prompt".to_owned()),
            closed_set: Some(options.to_vec()),
        };
        let plain = Self::plain(rules, Source::Choice(options.to_vec()), true);
        Ok(Self { needs, ..plain })
    }

    /// The byte offset at which `text` breaks the constraint; its length if it is incomplete.
    pub fn departure(&self, text: &str) -> Result<Option<usize>> {
        if !matches!(self.source, Source::Schema(_)) {
            return self.exact_departure(text.as_bytes());
        }
        let (laid_out, offsets) = in_layout(text.as_bytes());
        let departure = self.exact_departure(&laid_out)?;
        Ok(departure.map(|at| offsets.get(at).copied().unwrap_or(text.len())))
    }

    fn exact_departure(&self, text: &[u8]) -> Result<Option<usize>> {
        let is_schema = matches!(self.source, Source::Schema(_));
        let (mut parser, _) = self.rules.start();
        let mut parsed = 0;
        for byte in text.chunks(1) {
            if parsed % BYTES_PER_BUDGET == 0 {
                refuel(&mut parser);
            }
            if (is_schema && byte == [END]) || parser.apply_token(byte, 0).is_err() {
                break;
            }
            parsed += 1;
        }
        let mut is_whole = parsed == text.len()
            && (!is_schema || parser.apply_token(&[END], 0).is_ok())
            && parser.is_accepting();
        check_limits(&parser)?;
        if let Source::Schema(schema) = &self.source
            && let Some(checks) = &schema.checks
        {
            let after = |end: usize| Monitor::default().advanced(checks, &text[..end]);
            let Some(monitor) = after(parsed) else {
                let ends = Vec::from_iter(1..parsed);
                return Ok(Some(ends.partition_point(|&end| after(end).is_some())));
            };
            is_whole = is_whole && monitor.can_end(checks, text);
        }
        Ok((!is_whole).then_some(parsed))
    }
}

/// `json` with the white space of the layout, and where in `json` each of its bytes comes from.
fn in_layout(json: &[u8]) -> (Vec<u8>, Vec<usize>) {
    let (mut inside, mut is_apart) = (Inside::Nothing, false);
    let mut laid_out: Vec<(u8, usize)> = Vec::new();
    for (offset, &byte) in json.iter().enumerate() {
        if inside == Inside::Nothing && b" \t\r\n".contains(&byte) {
            is_apart = true;
            continue;
        }
        let needs_space = laid_out.last().is_some_and(|(last, _)| match last {
            b',' | b':' => true,
            // `1 2` must not become `12`.
            _ => is_apart && !b"[{".contains(last) && !b",:]}".contains(&byte),
        });
        laid_out.extend((inside == Inside::Nothing && needs_space).then_some((b' ', offset)));
        laid_out.push((byte, offset));
        (inside, is_apart) = (inside.after(byte), false);
    }
    laid_out.into_iter().unzip()
}
