//! The keywords of drafts 4 to 2020-12, read into one graph.

use std::sync::Arc;

use referencing::{Draft, Resolver};
use rustc_hash::FxHashMap;
use serde_json::{Map, Value};

use super::decimal::Decimal;
use super::document::Document;
use super::node::*;
use super::pattern::Pattern;
use super::{invalid, unsupported};
use crate::constraint::language::reading_work;
use crate::constraint::limits::{
    MAX_ENUM_VALUES, MAX_REGEX_WORK, MAX_SUBSCHEMAS, check_limit, past_limit,
};
use crate::error::Result;

pub fn read(document: &Document) -> Result<Graph> {
    let base = referencing::uri::from_str(&document.base).map_err(|error| invalid("", error))?;
    let resolver = document.registry.resolver(base);
    let mut reader = Reader {
        takes_any_draft: Draft::Unknown.detect(document.root) == Draft::Unknown,
        ..Reader::default()
    };
    let scope = Scope {
        resolver,
        draft: document.draft,
        pointer: String::new(),
    };
    reader.subschema(document.root, &scope, "")?;
    while let Some((node, value, scope)) = reader.unread.pop() {
        reader.graph.nodes[node].keywords = reader.keywords(value, &scope)?;
        reader.graph.nodes[node].verbatim = match &value["x-verbatim"] {
            Value::Null => None,
            Value::Bool(verbatim) => Some(*verbatim),
            _ => return Err(invalid(&scope.at("/x-verbatim"), "expected true or false")),
        };
        reader.graph.nodes[node].pointer = scope.pointer;
        check_limit(reader.graph.nodes.len(), MAX_SUBSCHEMAS, "subschemas")?;
    }
    reader.graph.finish()?;
    Ok(reader.graph)
}

#[derive(Clone)]
struct Scope<'a> {
    resolver: Resolver<'a>,
    draft: Draft,
    pointer: String,
}

impl Scope<'_> {
    fn at(&self, path: &str) -> String {
        format!("{}{path}", self.pointer)
    }
}

#[derive(Default)]
struct Reader<'a> {
    graph: Graph,
    /// With no draft declared, one old spelling must not turn the newer keywords into annotations.
    takes_any_draft: bool,
    by_address: FxHashMap<*const Value, NodeId>,
    patterns: FxHashMap<(bool, &'a str), PatternId>,
    pattern_work: u64,
    unread: Vec<(NodeId, &'a Value, Scope<'a>)>,
}

type Fields = Map<String, Value>;

impl<'a> Reader<'a> {
    fn knows(&self, key: &str, scope: &Scope) -> bool {
        scope.draft.is_known_keyword(key)
            || (self.takes_any_draft && Draft::Draft202012.is_known_keyword(key))
    }

    fn add(&mut self, pointer: String, keywords: Vec<Keyword>) -> NodeId {
        self.graph.nodes.push(Node {
            pointer,
            keywords,
            verbatim: None,
        });
        self.graph.nodes.len() - 1
    }

    /// In a node of its own, `keyword` can be checked without the keywords beside it.
    fn set_apart(&mut self, keyword: Keyword, scope: &Scope) -> Keyword {
        Keyword::AllOf(vec![self.add(scope.pointer.clone(), vec![keyword])])
    }

    fn enqueue(&mut self, value: &'a Value, scope: Scope<'a>) -> NodeId {
        *self.by_address.entry(value).or_insert_with(|| {
            self.graph.nodes.push(Node::default());
            self.unread.push((self.graph.nodes.len() - 1, value, scope));
            self.graph.nodes.len() - 1
        })
    }

    fn subschema(&mut self, value: &'a Value, parent: &Scope<'a>, path: &str) -> Result<NodeId> {
        let pointer = parent.at(path);
        let resource = parent.draft.create_resource_ref(value);
        let resolver = parent.resolver.in_subresource(resource);
        let scope = Scope {
            resolver: resolver.map_err(|error| invalid(&pointer, error))?,
            draft: parent.draft,
            pointer,
        };
        Ok(self.enqueue(value, scope))
    }

    fn optional(&mut self, of: &'a Fields, key: &str, scope: &Scope<'a>) -> Result<Option<NodeId>> {
        let read = |value| self.subschema(value, scope, &format!("/{key}"));
        of.get(key).map(read).transpose()
    }

    fn list(&mut self, value: &'a Value, key: &str, scope: &Scope<'a>) -> Result<Vec<NodeId>> {
        let items = value.as_array().ok_or_else(|| malformed(scope, key))?;
        let read = |(index, item)| self.subschema(item, scope, &format!("/{key}/{index}"));
        items.iter().enumerate().map(read).collect()
    }

    /// `None` for a format that is only an annotation.
    fn pattern(&mut self, text: &'a str, format: bool, pointer: &str) -> Result<Option<PatternId>> {
        if let Some(&known) = self.patterns.get(&(format, text)) {
            return Ok(Some(known));
        }
        let pattern = match format {
            true => Pattern::format(text),
            false => Some(Pattern::parse(text, pointer)?),
        };
        self.pattern_work += pattern.as_ref().map_or(0, |it| reading_work(&it.language));
        let work = self.pattern_work;
        check_limit(work, MAX_REGEX_WORK, "steps of work on regexes")?;
        Ok(pattern.map(|pattern| {
            let id = self.graph.patterns.len();
            self.patterns.insert((format, text), id);
            self.graph.patterns.push(pattern);
            id
        }))
    }

    /// In the order written, which decides the order of keys; alternatives and conditions come late.
    fn keywords(&mut self, value: &'a Value, scope: &Scope<'a>) -> Result<Vec<Keyword>> {
        let fields = match value {
            Value::Bool(true) => return Ok(Vec::new()),
            Value::Bool(false) => return Ok(vec![Keyword::Type(Vec::new())]),
            Value::Object(fields) => fields,
            _ => return Err(invalid(&scope.pointer, "expected an object or a boolean")),
        };
        let only_reference =
            !self.takes_any_draft && scope.draft <= Draft::Draft7 && fields.contains_key("$ref");
        let mut keywords = Vec::new();
        for (key, value) in fields {
            if self.knows(key, scope) && (key == "$ref" || !only_reference) {
                keywords.extend(self.keyword(key, value, fields, scope)?);
            }
        }
        keywords.sort_by_key(|keyword| match keyword {
            Keyword::Type(_) | Keyword::Values(..) => 0,
            Keyword::AnyOf(_) | Keyword::OneOf(_) => 2,
            Keyword::Not(_) | Keyword::If(_) => 3,
            // These depend on what the other keywords have narrowed the value to.
            Keyword::MultipleOf(_) | Keyword::Unevaluated(..) => 4,
            _ => 1,
        });
        Ok(keywords)
    }

    fn keyword(
        &mut self,
        key: &str,
        value: &'a Value,
        fields: &'a Fields,
        scope: &Scope<'a>,
    ) -> Result<Vec<Keyword>> {
        let malformed = || malformed(scope, key);
        let path = format!("/{key}");
        let text = || value.as_str().ok_or_else(malformed);
        let count = || count(value).ok_or_else(malformed);
        let leads = |group: &[&str]| group.iter().find(|k| fields.contains_key(**k)) == Some(&key);
        let number = || match value.as_number().map(Decimal::new) {
            Some(number) if number.can_be_spelled() => Ok(number),
            Some(_) => Err(unsupported(&scope.at(&path), "the number is too long")),
            None => Err(malformed()),
        };
        let bound = |flag: &str| {
            let exclusive = key == flag || fields.get(flag) == Some(&Value::Bool(true));
            number().map(|limit| Bound { limit, exclusive })
        };
        Ok(vec![match key {
            "type" => Keyword::Type(kinds(value).ok_or_else(malformed)?),
            "const" => values(std::slice::from_ref(value)),
            "enum" => match value.as_array().ok_or_else(malformed)? {
                all if all.len() <= MAX_ENUM_VALUES => values(all),
                _ => return Err(past_limit(MAX_ENUM_VALUES, "values in an `enum`")),
            },
            "exclusiveMinimum" | "exclusiveMaximum" if value.is_boolean() => return Ok(Vec::new()),
            "minimum" | "exclusiveMinimum" => Keyword::Minimum(bound("exclusiveMinimum")?),
            "maximum" | "exclusiveMaximum" => Keyword::Maximum(bound("exclusiveMaximum")?),
            "multipleOf" => match number()? {
                step if step.is_zero() || step.negative => return Err(malformed()),
                step if step.scaled().is_some() => Keyword::MultipleOf(step),
                _ => return Err(unsupported(&scope.at(&path), "the number is too long")),
            },
            "minLength" => Keyword::AtLeast(Kind::String, count()?),
            "maxLength" => Keyword::AtMost(Kind::String, count()?),
            "minItems" => Keyword::AtLeast(Kind::Array, count()?),
            "maxItems" => Keyword::AtMost(Kind::Array, count()?),
            "minProperties" => Keyword::AtLeast(Kind::Object, count()?),
            "maxProperties" => Keyword::AtMost(Kind::Object, count()?),
            "pattern" | "format" => {
                let pattern = self.pattern(text()?, key == "format", &scope.at(&path))?;
                return Ok(pattern.map(Keyword::Pattern).into_iter().collect());
            }
            "items" | "prefixItems" if key == "items" || !fields.contains_key("items") => {
                Keyword::Items(self.items(fields, scope)?)
            }
            "contains" => {
                let node = self.subschema(value, scope, &path)?;
                let known = |key| self.knows(key, scope);
                let limit = |key| fields.get(key).filter(|_| known(key)).and_then(self::count);
                let contains = Keyword::Contains(Contains {
                    node,
                    min: limit("minContains").unwrap_or(1),
                    max: limit("maxContains").unwrap_or(usize::MAX),
                });
                self.set_apart(contains, scope)
            }
            "uniqueItems" if *value == Value::Bool(true) => {
                self.set_apart(Keyword::UniqueItems, scope)
            }
            _ if leads(&["properties", "patternProperties", "additionalProperties"]) => {
                Keyword::Properties(self.properties(fields, scope)?)
            }
            "required" => Keyword::Required(names(value).ok_or_else(malformed)?),
            "propertyNames" => Keyword::PropertyNames(self.subschema(value, scope, &path)?),
            "allOf" => Keyword::AllOf(self.list(value, key, scope)?),
            "anyOf" => Keyword::AnyOf(self.list(value, key, scope)?),
            "oneOf" => Keyword::OneOf(self.list(value, key, scope)?),
            "not" => Keyword::Not(self.subschema(value, scope, &path)?),
            "if" => {
                let anything = self.add(scope.at(&path), Vec::new());
                Keyword::If([
                    self.subschema(value, scope, &path)?,
                    self.optional(fields, "then", scope)?.unwrap_or(anything),
                    self.optional(fields, "else", scope)?.unwrap_or(anything),
                ])
            }
            "dependencies" | "dependentRequired" | "dependentSchemas" => {
                let read = |(name, needs): (&String, _)| self.dependency(name, needs, &path, scope);
                let dependencies = value.as_object().ok_or_else(malformed)?;
                return dependencies.iter().map(read).collect();
            }
            "unevaluatedItems" => {
                Keyword::Unevaluated(Kind::Array, self.subschema(value, scope, &path)?)
            }
            "unevaluatedProperties" => {
                Keyword::Unevaluated(Kind::Object, self.subschema(value, scope, &path)?)
            }
            "$ref" => Keyword::AllOf(vec![self.reference(text()?, scope)?]),
            "$dynamicRef" | "$recursiveRef" => {
                let reason = format!("`{key}` cannot be enforced; use `$ref`");
                return Err(unsupported(&scope.at(&path), reason));
            }
            _ => return Ok(Vec::new()),
        }])
    }

    fn reference(&mut self, target: &str, scope: &Scope<'a>) -> Result<NodeId> {
        let found = scope.resolver.lookup(target).map_err(|_| {
            let reason = format!("`$ref` names {target}, which does not exist");
            invalid(&scope.at("/$ref"), reason)
        })?;
        let (value, resolver, draft) = found.into_inner();
        let pointer = target.strip_prefix('#').unwrap_or(target).to_owned();
        let scope = Scope {
            resolver,
            draft,
            pointer,
        };
        Ok(self.enqueue(value, scope))
    }

    fn items(&mut self, fields: &'a Fields, scope: &Scope<'a>) -> Result<Items> {
        let (prefix, rest) = match fields.get("items") {
            Some(Value::Array(_)) => ("items", "additionalItems"),
            _ => ("prefixItems", "items"),
        };
        Ok(Items {
            prefix: match fields.get(prefix) {
                Some(list) if self.knows(prefix, scope) => self.list(list, prefix, scope)?,
                _ => Vec::new(),
            },
            rest: self.optional(fields, rest, scope)?,
        })
    }

    fn properties(&mut self, fields: &'a Fields, scope: &Scope<'a>) -> Result<Properties> {
        let mut properties = Properties {
            named: Default::default(),
            patterns: Vec::new(),
            rest: self.optional(fields, "additionalProperties", scope)?,
        };
        for key in ["properties", "patternProperties"] {
            let Some(map) = fields.get(key) else { continue };
            for (name, value) in map.as_object().ok_or_else(|| malformed(scope, key))? {
                let path = pointer_to(&format!("/{key}"), name);
                let node = self.subschema(value, scope, &path)?;
                if key == "properties" {
                    properties.named.insert(name.as_str().into(), node);
                } else if let Some(pattern) = self.pattern(name, false, &scope.at(&path))? {
                    properties.patterns.push((pattern, node));
                }
            }
        }
        Ok(properties)
    }

    fn dependency(
        &mut self,
        name: &str,
        needs: &'a Value,
        path: &str,
        scope: &Scope<'a>,
    ) -> Result<Keyword> {
        let path = pointer_to(path, name);
        let has_name = vec![
            Keyword::Type(vec![Kind::Object]),
            Keyword::Required(vec![name.to_owned()]),
        ];
        let then = match names(needs) {
            Some(names) => self.add(scope.at(&path), vec![Keyword::Required(names)]),
            None => self.subschema(needs, scope, &path)?,
        };
        let condition = self.add(scope.at(&path), has_name);
        let anything = self.add(scope.at(&path), Vec::new());
        Ok(Keyword::If([condition, then, anything]))
    }
}

fn malformed(scope: &Scope, key: &str) -> crate::error::Error {
    let reason = format!("`{key}` has a value that it cannot take");
    invalid(&pointer_to(&scope.pointer, key), reason)
}

fn count(value: &Value) -> Option<usize> {
    let count = value.as_f64()?;
    (count >= 0.0 && count.fract() == 0.0).then_some(count as usize)
}

fn names(value: &Value) -> Option<Vec<String>> {
    let name = |name: &Value| name.as_str().map(str::to_owned);
    value.as_array()?.iter().map(name).collect()
}

fn values(values: &[Value]) -> Keyword {
    Keyword::values(values.iter().cloned().map(Arc::new))
}

fn kinds(value: &Value) -> Option<Vec<Kind>> {
    let names = value.as_array();
    let mut kinds = Vec::new();
    for name in names.map_or(std::slice::from_ref(value), Vec::as_slice) {
        kinds.extend(match name.as_str()? {
            "null" => &[Kind::Null][..],
            "boolean" => &[Kind::Boolean],
            "integer" => &[Kind::Integer],
            "number" => &[Kind::Integer, Kind::Fraction],
            "string" => &[Kind::String],
            "array" => &[Kind::Array],
            "object" => &[Kind::Object],
            _ => return None,
        });
    }
    Some(kinds)
}
