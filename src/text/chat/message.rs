//! One turn of a conversation, and its JSON as the OpenAI chat API writes it.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    #[serde(alias = "developer")]
    System,
    User,
    Assistant,
    Tool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Value")]
pub struct Message {
    pub role: Role,
    pub content: String,
    /// Of the speaker, or of the tool that answers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tool_calls: Vec<ToolCall>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool_call_id: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "type", rename = "function")]
pub struct ToolCall {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    pub function: Function,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Function {
    pub name: String,
    pub arguments: Map<String, Value>,
}

impl Message {
    pub fn new(role: Role, content: impl Into<String>) -> Self {
        Self {
            role,
            content: content.into(),
            name: None,
            tool_calls: Vec::new(),
            tool_call_id: None,
        }
    }

    /// The first field that it has beside `role` and `content`.
    pub fn extra_field(&self) -> Option<&'static str> {
        let fields = [
            ("tool_calls", !self.tool_calls.is_empty()),
            ("tool_call_id", self.tool_call_id.is_some()),
            ("name", self.name.is_some()),
        ];
        fields
            .into_iter()
            .find_map(|(name, has)| has.then_some(name))
    }
}

impl TryFrom<Value> for Message {
    type Error = String;

    fn try_from(turn: Value) -> Result<Self, String> {
        let mut turn = Object::new("a turn", turn)?;
        let role = Role::deserialize(turn.require::<Value>("role")?);
        let role = role.map_err(|fault| format!("{fault}, as `role`"))?;
        let calls = turn.take::<Vec<Value>>("tool_calls")?.unwrap_or_default();
        let content = match turn.fields.shift_remove("content") {
            None if calls.is_empty() => return Err("a turn needs `content`".into()),
            content => text(content.unwrap_or_default())?,
        };
        let message = Self {
            role,
            content,
            name: turn.take_text("name")?,
            tool_calls: calls.into_iter().map(tool_call).collect::<Result<_, _>>()?,
            tool_call_id: turn.take_text("tool_call_id")?,
        };
        if role != Role::Assistant && !message.tool_calls.is_empty() {
            return Err("only an assistant turn can have `tool_calls`".into());
        }
        if role != Role::Tool && message.tool_call_id.is_some() {
            return Err("only a tool turn can have `tool_call_id`".into());
        }
        turn.finish(message)
    }
}

/// Parts are joined with nothing between them, as by the templates that read parts.
fn text(content: Value) -> Result<String, String> {
    let part = |part| {
        let mut part = Object::new("a part of `content`", part)?;
        part.require_type("text")?;
        let text: String = part.require("text")?;
        part.finish(text)
    };
    match content {
        Value::Null => Ok(String::new()),
        Value::String(text) => Ok(text),
        Value::Array(parts) => parts.into_iter().map(part).collect(),
        _ => Err("`content` must be a string, a list of text parts or null".into()),
    }
}

fn tool_call(call: Value) -> Result<ToolCall, String> {
    let mut call = Object::new("an entry of `tool_calls`", call)?;
    call.require_type("function")?;
    let mut function = Object::new("`function` in `tool_calls`", call.require("function")?)?;
    let name = function.require("name")?;
    let arguments = match function.fields.shift_remove("arguments") {
        None | Some(Value::Null) => Ok(Map::new()),
        Some(Value::String(text)) if text.trim().is_empty() => Ok(Map::new()),
        Some(Value::String(text)) => serde_json::from_str(&text),
        Some(Value::Object(arguments)) => Ok(arguments),
        Some(other) => serde_json::from_value(other),
    };
    let arguments = arguments.map_err(|fault| {
        format!("`arguments` in `tool_calls` must be a JSON object or a string of one: {fault}")
    })?;
    let function = function.finish(Function { name, arguments })?;
    let id = call.take_text("id")?;
    call.finish(ToolCall { id, function })
}

/// A JSON object whose fields must all be used. Null counts as absent.
struct Object {
    what: &'static str,
    fields: Map<String, Value>,
}

impl Object {
    fn new(what: &'static str, value: Value) -> Result<Self, String> {
        match value {
            Value::Object(fields) => Ok(Self { what, fields }),
            _ => Err(format!("{what} must be an object")),
        }
    }

    fn take<T: DeserializeOwned>(&mut self, name: &str) -> Result<Option<T>, String> {
        serde_json::from_value(self.fields.shift_remove(name).unwrap_or_default())
            .map_err(|fault| format!("`{name}` of {}: {fault}", self.what))
    }

    fn take_text(&mut self, name: &str) -> Result<Option<String>, String> {
        Ok(self.take::<String>(name)?.filter(|text| !text.is_empty()))
    }

    fn require<T: DeserializeOwned>(&mut self, name: &str) -> Result<T, String> {
        (self.take(name)?).ok_or_else(|| format!("{} needs `{name}`", self.what))
    }

    fn require_type(&mut self, expected: &str) -> Result<(), String> {
        match self.take_text("type")? {
            Some(found) if found != expected => Err(format!(
                "{} has the type {found:?}, and tenon reads only {expected:?}",
                self.what
            )),
            _ => Ok(()),
        }
    }

    /// A reply that is sent back as it came has empty lists, such as `annotations`.
    fn finish<T>(self, read: T) -> Result<T, String> {
        let is_empty =
            |value: &Value| value.is_null() || value.as_array().is_some_and(Vec::is_empty);
        match self.fields.iter().find(|(_, value)| !is_empty(value)) {
            Some((name, _)) => Err(format!(
                "{} has the field {name:?}, which tenon cannot honour; leave it out",
                self.what
            )),
            None => Ok(read),
        }
    }
}
