//! A schema as a document: its envelope, its draft, and the files that it refers to.

use std::collections::BTreeMap;
use std::error::Error;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use referencing::{Draft, Registry, Retrieve, Uri};
use serde_json::Value;

use super::dialects::standardize;
use super::respell::respell_patterns;
use super::{invalid, unsupported};
use crate::constraint::limits::{MAX_BYTES, too_large};
use crate::error::Result;

/// Stands for the schema's folder, deep enough for references that climb out of it with `..`.
const FOLDER: &str = "file:///-/-/-/-/-/-/-/-/";

/// Keys that make an object a schema rather than a wrapper around one.
const SCHEMA_KEYS: [&str; 9] = [
    "properties",
    "items",
    "$ref",
    "$schema",
    "allOf",
    "anyOf",
    "oneOf",
    "enum",
    "const",
];

/// The schema inside a `response_format` or a tool definition, or else `value` itself.
pub fn unwrap_envelope(value: &Value) -> Result<Value> {
    let mut inner = value.pointer("/text/format").unwrap_or(value);
    let mut is_tool = false;
    loop {
        let kind = inner.get("type").and_then(Value::as_str);
        is_tool |= kind == Some("function");
        if kind == Some("json_object") {
            let schema = inner.get("schema").cloned();
            return Ok(schema.unwrap_or_else(|| serde_json::json!({"type": "object"})));
        }
        let typed = inner.get("type").is_some()
            && !matches!(kind, Some("json_schema" | "function" | "custom"));
        if typed || SCHEMA_KEYS.iter().any(|key| inner.get(key).is_some()) {
            return Ok(inner.clone());
        }
        let wrappers = [
            "response_format",
            "json_schema",
            "schema",
            "function",
            "parameters",
            "input_schema",
            "inputSchema",
        ];
        let tools = inner.get("tools").or(inner.get("functions"));
        let tools = tools.unwrap_or(inner).as_array();
        let mut wrapped = wrappers.iter().filter_map(|key| inner.get(key));
        inner = match (wrapped.find(|value| value.is_object()), tools) {
            (Some(wrapped), _) => wrapped,
            (None, Some(tools)) if tools.len() == 1 => &tools[0],
            (None, Some(tools)) => {
                let found = tools.len();
                let reason = format!("found a list of {found}, expected one schema or tool");
                return Err(invalid("", reason));
            }
            // A tool with no `parameters` takes no arguments.
            (None, None) if is_tool && inner.get("name").is_some() => {
                return Ok(serde_json::json!({"const": {}}));
            }
            (None, None) => return Ok(inner.clone()),
        };
    }
}

pub struct Document<'a> {
    pub root: &'a Value,
    pub draft: Draft,
    pub registry: Registry<'a>,
    pub base: String,
    /// The files that it refers to and what they hold, in the order of their names.
    pub referenced: Vec<(PathBuf, Value)>,
}

impl<'a> Document<'a> {
    pub fn open(root: &'a Value, folder: Option<&Path>) -> Result<Self> {
        let draft = draft_of(root)?;
        let base = format!("{FOLDER}(schema)");
        let id = root.get(draft.id_keyword()).and_then(Value::as_str);
        let read = Arc::new(Mutex::default());
        let files = Files {
            read: Arc::clone(&read),
            folder: folder.map(Path::to_owned),
            home: id.and_then(|id| Some(id[..=id.rfind('/')?].to_owned())),
        };
        let registry = (Registry::new().draft(draft).retriever(files))
            .add(&base, draft.create_resource_ref(root))
            .and_then(|registry| registry.prepare())
            .map_err(|error| match &error {
                referencing::Error::Unretrievable { uri, source } => {
                    let name = uri.trim_start_matches(FOLDER);
                    let pointer = referrer(root, uri).unwrap_or_default();
                    let reason = format!("cannot follow `$ref` to {name}: {source}");
                    unsupported(&pointer, reason)
                }
                _ => invalid("", error),
            })?;
        let read = std::mem::take(&mut *read.lock().expect("no holder panics"));
        Ok(Self {
            referenced: read.into_values().collect(),
            root,
            draft,
            registry,
            base,
        })
    }
}

/// The declared draft; with none, the newest in which the schema is well formed.
fn draft_of(root: &Value) -> Result<Draft> {
    use Draft::{Draft4, Draft7, Draft201909, Draft202012};
    let drafts = match Draft::Unknown.detect(root) {
        Draft::Unknown => &[Draft202012, Draft201909, Draft7, Draft4][..],
        declared => &[declared],
    };
    let mut fitting = (drafts.iter().copied()).filter(|&draft| check_form(root, draft).is_ok());
    let Some(newest) = fitting.next() else {
        return check_form(root, drafts[0]).map(|()| drafts[0]);
    };
    // No meta-schema covers OpenAPI's `components`, whose bounds may be in draft 4's form.
    let components = root
        .pointer("/components/schemas")
        .and_then(Value::as_object);
    let fits_components = |&draft: &Draft| {
        (components.into_iter().flatten()).all(|(_, schema)| check_form(schema, draft).is_ok())
    };
    let mut fitting = std::iter::once(newest).chain(fitting);
    Ok(fitting.find(fits_components).unwrap_or(newest))
}

fn check_form(schema: &Value, draft: Draft) -> Result<()> {
    let checked = match draft {
        Draft::Draft4 => jsonschema::draft4::meta::validate(schema),
        Draft::Draft6 => jsonschema::draft6::meta::validate(schema),
        Draft::Draft7 => jsonschema::draft7::meta::validate(schema),
        Draft::Draft201909 => jsonschema::draft201909::meta::validate(schema),
        _ => jsonschema::draft202012::meta::validate(schema),
    };
    checked.map_err(|fault| invalid(fault.instance_path().as_str(), &fault))
}

/// The pointer of a `$ref` that names the file at `uri`.
fn referrer(value: &Value, uri: &str) -> Option<String> {
    let inside =
        |step: &str, child| Some(super::node::pointer_to("", step) + &referrer(child, uri)?);
    match value {
        Value::Object(fields) => {
            let reference = fields.get("$ref").and_then(Value::as_str);
            let file = reference.and_then(|to| to.split('#').next()?.rsplit('/').next());
            if file.is_some_and(|file| !file.is_empty() && uri.ends_with(file)) {
                return Some("/$ref".to_owned());
            }
            fields.iter().find_map(|(key, child)| inside(key, child))
        }
        Value::Array(items) => {
            (items.iter().enumerate()).find_map(|(index, child)| inside(&index.to_string(), child))
        }
        _ => None,
    }
}

struct Files {
    folder: Option<PathBuf>,
    /// The folder of the schema's `$id`, which its relative references start from.
    home: Option<String>,
    read: Arc<Mutex<BTreeMap<String, (PathBuf, Value)>>>,
}

impl Retrieve for Files {
    fn retrieve(&self, uri: &Uri<String>) -> Result<Value, Box<dyn Error + Send + Sync>> {
        let uri = uri.as_str();
        let at_home = self.home.as_deref().and_then(|home| uri.strip_prefix(home));
        let relative = match (at_home, uri.strip_prefix("file:///-/")) {
            (Some(name), _) => name.to_owned(),
            (None, Some(path)) => {
                let name = path.trim_start_matches("-/");
                let climbed = FOLDER.len().saturating_sub(uri.len() - name.len()) / 2;
                "../".repeat(climbed) + name
            }
            (None, None) => return Err("only relative files are read; nothing is fetched".into()),
        };
        let folder = self.folder.as_ref();
        let folder = folder.ok_or("other files are read only for a schema given as @path")?;
        let name = percent_encoding::percent_decode_str(&relative).decode_utf8()?;
        let path = folder.join(name.trim_start_matches('/'));
        if path.metadata()?.len() > MAX_BYTES as u64 {
            return Err(too_large().into());
        }
        let file = std::io::BufReader::new(std::fs::File::open(&path)?);
        let text = encoding_rs_io::DecodeReaderBytes::new(file);
        let mut schema: Value = serde_json::from_reader(std::io::BufReader::new(text))?;
        let mut read = self.read.lock().expect("no holder panics");
        read.insert(relative, (path, schema.clone()));
        standardize(&mut schema);
        respell_patterns(&mut schema);
        Ok(schema)
    }
}
