//! JSON Schema: read into a graph, rewritten as shapes, and laid out as a grammar and checks.

mod count;
mod decimal;
mod document;
mod ecmascript;
mod emit;
mod evaluate;
mod finish;
mod fold;
mod formats;
mod monitor;
mod negate;
mod node;
mod numbers;
mod part;
mod pattern;
mod plan;
mod read;
mod respell;
mod restrict;
mod rewrite;
mod scan;
mod shape;
mod twins;
mod unevaluated;

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

use jsonschema::error::{ValidationError, ValidationErrorKind};
use serde_json::Value;

pub use document::unwrap_envelope;
pub use monitor::{Checks, Monitor};
pub use scan::Inside;

use super::rules::{Builder, Rules, Symbol};
use super::{Needs, OpenValue, Verdict};
use crate::error::{Error, RefusalKind, Result};
use document::Document;
use node::{Graph, Keyword, Kind, NodeId, Place, ROOT, pointer_to};
use plan::{Layout, Plan};
use scan::{Event, Scanner};

/// Which keys an object may have where it lists `properties` and says nothing of others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keys {
    Listed,
    Any,
}

pub struct Schema {
    graph: Arc<Graph>,
    /// One that asserts formats, and one that does not if it could be the stricter.
    validators: Vec<jsonschema::Validator>,
    pub checks: Option<Arc<Checks>>,
    pub literals: Vec<String>,
    pub referenced: Vec<Value>,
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
        let plan = Plan::new(&mut rewrite::Rewriter::new(&graph), keys)?;
        let mut rules = Builder::new()?;
        let (root, literals) = emit::emit(&plan, &mut rules)?;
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
            closed_set: (plan.layouts[0].iter())
                .map(|layout| match layout {
                    Layout::Exact(value) if !value.is_array() && !value.is_object() => {
                        Some(value.to_string())
                    }
                    _ => None,
                })
                .collect(),
        };
        let checks = (checked.is_some() || plan.open_object.is_some())
            .then(|| Arc::new(Checks::new(graph.clone(), &plan.unmet)));
        let schema = Self {
            graph,
            validators,
            checks,
            literals,
            referenced: document.referenced,
        };
        Ok((schema, rules.finish(root)?, needs))
    }

    /// Adds the grammar of `schema` to a larger one, whose output no check follows.
    pub fn embed(schema: &Value, rules: &mut Builder) -> Result<Symbol> {
        let graph = read::read(&Document::open(&in_standard_form(schema)?, None)?)?;
        let plan = Plan::new(&mut rewrite::Rewriter::new(&graph), Keys::Listed)?;
        let checked = plan.unmet.iter().copied().chain(plan.open_object).min();
        if let Some(node) = checked {
            let reason = "a schema inside a grammar cannot have checks while decoding, as \
                `uniqueItems` and keys that `properties` does not list need; use --json-schema";
            return Err(unsupported(&graph.nodes[node].pointer, reason));
        }
        Ok(emit::emit(&plan, rules)?.0)
    }

    pub fn verdict(&self, text: &str) -> Result<Verdict> {
        let kind = RefusalKind::SchemaViolation;
        let value: Value = serde_json::from_str(text)
            .map_err(|error| kind.because(format!("the output is not JSON: {error}")))?;
        if let Some(error) = (self.validators.iter()).find_map(|it| it.validate(&value).err()) {
            return Err(refusal(kind, error.instance_path().as_str(), &error));
        }
        let mut clipped = Vec::new();
        self.find_clipped(&value, vec![ROOT], String::new(), &mut clipped);
        let value = Some(value);
        Ok(Verdict { value, clipped })
    }

    fn find_clipped(&self, value: &Value, nodes: Vec<NodeId>, at: String, found: &mut Vec<String>) {
        let nodes = self.graph.possible(nodes);
        let mut visit = |child, place, step: &str| {
            let nodes = self.graph.children(&nodes, place);
            if !nodes.is_empty() {
                self.find_clipped(child, nodes, pointer_to(&at, step), found);
            }
        };
        match value {
            Value::Array(items) => (items.iter().enumerate())
                .for_each(|(index, item)| visit(item, Place::Item(index), &index.to_string())),
            Value::Object(fields) => {
                (fields.iter()).for_each(|(key, child)| visit(child, Place::Key(key), key));
            }
            Value::String(text) => {
                let length = text.chars().count();
                let any = |test: &dyn Fn(&Keyword) -> bool| self.graph.keywords(&nodes).any(test);
                let full =
                    any(&|k| matches!(k, &Keyword::AtMost(Kind::String, max) if max == length));
                let fixed = any(&|keyword| match keyword {
                    &Keyword::AtLeast(Kind::String, min) => min == length,
                    Keyword::Values(values, _) => values.iter().any(|known| **known == *value),
                    _ => false,
                });
                found.extend((full && !fixed).then_some(at));
            }
            _ => {}
        }
    }

    /// The innermost value that is open all the way from byte `since` to the end of `text`.
    pub fn open_value(&self, text: &[u8], since: usize) -> OpenValue {
        let mut scanner = Scanner::default();
        for (offset, &byte) in text.iter().enumerate() {
            if scanner.ends_word(byte) {
                scanner.close();
            }
            if let Some(Event::Closed(_)) = scanner.push(byte, offset) {
                scanner.close();
            }
        }
        let depth = scanner.levels.partition_point(|level| level.start <= since);
        let mut pointer = String::new();
        let mut nodes = self.graph.possible(vec![ROOT]);
        let Some((open, parents)) = scanner.levels[..depth].split_last() else {
            let (pointer, bounded) = (Some(pointer), false);
            return OpenValue { pointer, bounded };
        };
        for parent in parents {
            let (key, index) = (parent.key(text), parent.children - 1);
            let (place, step) = match parent.opener {
                b'{' => (Place::Key(&key), key.clone()),
                _ => (Place::Item(index), index.to_string()),
            };
            pointer = pointer_to(&pointer, &step);
            nodes = self.graph.possible(self.graph.children(&nodes, place));
        }
        let (kind, size) = match open.opener {
            b'"' => (Kind::String, scan::characters(&text[open.start..])),
            b'[' => (Kind::Array, open.children),
            b'{' => (Kind::Object, open.children),
            _ => (Kind::Fraction, 0),
        };
        let ends_it = |keyword: &Keyword| match *keyword {
            Keyword::Values(..) => true,
            Keyword::AtMost(of, _) => of == kind && !(of == Kind::Object && scanner.is_in_key()),
            // The loop may be just what the schema asks for.
            Keyword::AtLeast(of, min) => of == kind && size <= min,
            Keyword::Pattern(pattern) => self.graph.patterns[pattern].is_bounded,
            _ => false,
        };
        OpenValue {
            pointer: Some(pointer),
            bounded: kind == Kind::Fraction || self.graph.keywords(&nodes).any(ends_it),
        }
    }
}

fn in_standard_form(source: &Value) -> Result<Value> {
    let mut schema = unwrap_envelope(source)?;
    respell::respell_patterns(&mut schema);
    Ok(schema)
}

fn unusable_by_validator(error: &ValidationError) -> Error {
    let pointer = error.instance_path().as_str();
    match error.kind() {
        // The pattern was read by now, so it is a regex, whatever the validator's message says.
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
    let root = if pointer.is_empty() || pointer.starts_with('/') {
        "#"
    } else {
        ""
    };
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
