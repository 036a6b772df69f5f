//! JSON Schema: read into a graph, rewritten as shapes, and laid out as a grammar and checks.

mod decimal;
mod document;
mod ecmascript;
mod emit;
mod evaluate;
mod formats;
mod monitor;
mod negate;
mod node;
mod numbers;
mod pattern;
mod plan;
mod read;
mod rewrite;
mod scan;
mod shape;

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

use serde_json::Value;

pub use document::unwrap_envelope;
pub use monitor::{Checks, Monitor};
pub use scan::Inside;

use super::rules::Rules;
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
    validator: jsonschema::Validator,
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
        let schema = unwrap_envelope(schema)?;
        let document = Document::open(&schema, folder)?;
        let graph = Arc::new(read::read(&document)?);
        let plan = Plan::new(&mut rewrite::Rewriter::new(&graph), keys)?;
        let (rules, literals) = emit::emit(&plan)?;
        let validator = jsonschema::options()
            .with_draft(document.draft)
            .with_registry(&document.registry)
            .with_base_uri(&document.base)
            .should_validate_formats(true)
            .build(&schema)
            .map_err(|error| invalid(error.instance_path().as_str(), &error))?;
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
        let checks = (checked.is_some() || plan.keys_can_repeat)
            .then(|| Arc::new(Checks::new(graph.clone(), &plan.unmet)));
        let schema = Self {
            graph,
            validator,
            checks,
            literals,
            referenced: document.referenced,
        };
        Ok((schema, rules, needs))
    }

    pub fn verdict(&self, text: &str) -> Result<Verdict> {
        let kind = RefusalKind::SchemaViolation;
        let value: Value = serde_json::from_str(text)
            .map_err(|error| kind.because(format!("the output is not JSON: {error}")))?;
        if let Err(error) = self.validator.validate(&value) {
            return Err(refusal(kind, error.instance_path().as_str(), &error));
        }
        let mut clipped = Vec::new();
        self.find_clipped(&value, vec![ROOT], String::new(), &mut clipped);
        let value = Some(value);
        Ok(Verdict { value, clipped })
    }

    /// `nodes` and every subschema that may apply to the same value.
    fn possible(&self, nodes: Vec<NodeId>) -> Vec<NodeId> {
        (self.graph).closure(nodes, |keyword| !matches!(keyword, Keyword::Not(_)))
    }

    fn find_clipped(&self, value: &Value, nodes: Vec<NodeId>, at: String, found: &mut Vec<String>) {
        let nodes = self.possible(nodes);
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
        let mut nodes = self.possible(vec![ROOT]);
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
            nodes = self.possible(self.graph.children(&nodes, place));
        }
        let (kind, size) = match open.opener {
            b'"' => (Kind::String, text.len() - open.start),
            b'[' => (Kind::Array, open.children),
            b'{' => (Kind::Object, open.children),
            _ => (Kind::Fraction, 0),
        };
        let ends_it = |keyword: &Keyword| match *keyword {
            Keyword::Values(..) => true,
            Keyword::AtMost(of, _) => of == kind && !scanner.is_in_key(),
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
