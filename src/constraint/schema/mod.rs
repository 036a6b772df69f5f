//! JSON Schema: read into a graph, rewritten as shapes, and laid out as a grammar and checks.

mod count;
mod decimal;
mod dialects;
mod document;
mod ecmascript;
mod emit;
mod evaluate;
mod example;
mod finish;
mod fold;
mod formats;
mod layouts;
mod monitor;
mod negate;
mod node;
mod numbers;
mod outline;
mod part;
mod pattern;
mod printer;
mod read;
mod respell;
mod restrict;
mod rewrite;
mod scan;
mod shape;
mod site;
mod slips;
mod twins;
mod unevaluated;
mod walk;
mod wording;

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

use jsonschema::error::{ValidationError, ValidationErrorKind};

use serde_json::Value;

pub use decimal::Decimal;
pub use monitor::{Checks, Monitor};
pub use printer::Printer;
pub use scan::{Event, Inside, Level, Scanner};
pub use site::{Site, StringBound};

use super::Needs;
use super::rules::{Builder, Rules, Symbol};
use crate::error::{Error, RefusalKind, Result};
use document::Document;
use layouts::{Layout, Layouts};
use node::Graph;
use outline::Outline;
use wording::Wording;

/// A schema's grammar ends with this byte, which JSON never contains, so that a top-level number
/// has a terminator like any other.
pub const END: u8 = 0;

/// Which keys an object may have where it lists `properties` and says nothing of others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keys {
    Listed,
    Any,
}

pub struct Schema {
    graph: Arc<Graph>,
    /// One that asserts formats and, where a format is negated, one that ignores them.
    validators: Vec<jsonschema::Validator>,
    pub checks: Option<Arc<Checks>>,
    pub literals: Vec<String>,
    pub referenced: Vec<(std::path::PathBuf, Value)>,
    outline: Option<Arc<Outline>>,
    wording: Wording,
    /// Whether any string has a format of date or time, or a greatest length.
    pub has_temporal: bool,
    pub has_bounds: bool,
    /// Whether its values have no opening quote or bracket, which would lead the model into them.
    pub is_bare: bool,
    /// Whether a free-form value may also be `null` or `[]`.
    pub may_be_absent: bool,
}

impl Schema {
    pub fn compile(
        schema: &Value,
        folder: Option<&Path>,
        keys: Keys,
    ) -> Result<(Self, Rules, Needs)> {
        let schema = in_standard_form(schema)?;
        let document = Document::open(&schema, folder)?;
        let graph = Arc::new(read::read(&document)?);
        let mut rewriter = rewrite::Rewriter::new(&graph);
        let mut plan = Layouts::new(&mut rewriter, keys)?;
        let outline = match keys {
            Keys::Listed => Outline::new(&mut plan, &mut rewriter)?.map(Arc::new),
            Keys::Any => None,
        };
        let mut rules = Builder::new()?;
        let (value, literals) = emit::emit(&plan, &mut rules)?;
        let end = rules.literal(&char::from(END).to_string())?;
        let root = rules.choice(vec![vec![value, end]])?;
        let validator = |asserts_formats| {
            jsonschema::options()
                .with_draft(document.draft)
                .with_registry(&document.registry)
                .with_base_uri(&document.base)
                .should_validate_formats(asserts_formats)
                .build(&schema)
                .map_err(|error| unusable_by_validator(&error))
        };
        let mut validators = vec![validator(true)?];
        if !graph.twins.is_empty() {
            validators.push(validator(false)?);
        }
        let checked = plan.unmet.iter().copied().chain(plan.few_keys).min();
        let needs = Needs {
            rewind: checked.map(|node| {
                let pointer = &graph.nodes[node].pointer;
                format!("the schema at #{pointer} needs checks while decoding")
            }),
            closed_set: plan.layouts[0].iter().map(Layout::scalar).collect(),
        };
        let checks = (checked.is_some() || plan.open_object.is_some())
            .then(|| Arc::new(Checks::new(graph.clone(), &plan.unmet)));
        let is_bare = plan.layouts[0].iter().all(|layout| match layout {
            Layout::Exact(value) => value.is_number() || value.is_boolean() || value.is_null(),
            other => matches!(other, Layout::Number(_)),
        });
        let schema = Self {
            outline,
            wording: Wording::new(&mut schema.clone(), &graph),
            may_be_absent: plan.has_absence(),
            has_temporal: graph.patterns.iter().any(|pattern| pattern.is_temporal),
            has_bounds: graph.has_string_bounds(),
            is_bare,
            graph,
            validators,
            checks,
            literals,
            referenced: document.referenced,
        };
        Ok((schema, rules.finish(root)?, needs))
    }

    /// Adds the grammar of `schema` to a larger one, which cannot run checks while decoding.
    pub fn embed(schema: &Value, rules: &mut Builder) -> Result<Symbol> {
        let graph = read::read(&Document::open(&in_standard_form(schema)?, None)?)?;
        let plan = Layouts::new(&mut rewrite::Rewriter::new(&graph), Keys::Listed)?;
        let checked = plan.unmet.iter().copied().chain(plan.open_object).min();
        if let Some(node) = checked {
            let reason = "a schema inside a grammar cannot have checks while decoding, as \
                `uniqueItems` and keys that `properties` does not list need; use --json-schema";
            return Err(unsupported(&graph.nodes[node].pointer, reason));
        }
        Ok(emit::emit(&plan, rules)?.0)
    }

    pub fn validate(&self, text: &str) -> Result<Value> {
        let kind = RefusalKind::SchemaViolation;
        let value: Value = serde_json::from_str(text)
            .map_err(|error| kind.because(format!("the output is not JSON: {error}")))?;
        if let Some(error) = (self.validators.iter()).find_map(|it| it.validate(&value).err()) {
            return Err(refusal(kind, error.instance_path().as_str(), &error));
        }
        Ok(value)
    }

    /// `None` if the text is printed as it is decoded.
    pub fn printer(&self) -> Option<Printer> {
        self.outline.clone().map(Printer::new)
    }
}

/// The schema unwrapped and in standard JSON Schema, with its patterns still as written.
pub fn as_meant(source: &Value) -> Result<Value> {
    let mut schema = document::unwrap_envelope(source)?;
    dialects::standardize(&mut schema);
    Ok(schema)
}

fn in_standard_form(source: &Value) -> Result<Value> {
    let mut schema = as_meant(source)?;
    slips::refuse_slips(&mut schema)?;
    respell::respell_patterns(&mut schema);
    Ok(schema)
}

fn unusable_by_validator(error: &ValidationError) -> Error {
    let pointer = error.instance_path().as_str();
    match error.kind() {
        // Our parser has accepted the pattern, so it is valid whatever the validator says.
        ValidationErrorKind::Format { format } if format == "regex" => {
            let reason = "the pattern is too large or too deep for the final validator, or has \
                syntax that it lacks; put a large count in `maxLength` instead";
            unsupported(pointer, reason)
        }
        _ => invalid(pointer, error),
    }
}

fn refusal(kind: RefusalKind, pointer: &str, reason: impl Display) -> Error {
    const MAX_REASON: usize = 400;
    let mut reason = reason.to_string();
    if reason.len() > MAX_REASON {
        // A validator's message quotes the value first and says what is wrong with it last.
        let tail = reason.ceil_char_boundary(reason.len() - MAX_REASON / 2);
        reason.replace_range(reason.floor_char_boundary(MAX_REASON / 2)..tail, " ... ");
    }
    // A pointer into another file starts with that file's name.
    let is_local = pointer.is_empty() || pointer.starts_with('/');
    let root = if is_local { "#" } else { "" };
    let mut refusal = kind.because(format!("{reason} (at {root}{pointer})"));
    refusal.pointer = Some(pointer.to_owned());
    refusal.into()
}

fn invalid(pointer: &str, reason: impl Display) -> Error {
    refusal(RefusalKind::SchemaInvalid, pointer, reason)
}

fn unsupported(pointer: &str, reason: impl Display) -> Error {
    refusal(RefusalKind::SchemaUnsupported, pointer, reason)
}
