//! Turns as a template reads them. Templates disagree on how a turn with tool calls is given.

use minijinja::Value;
use minijinja::value::Serde;

use super::{Message, ToolCall};
use crate::error::{ErrorKind, Result};

/// What stands for `content` in a turn that has only tool calls.
#[derive(Clone, Copy)]
enum NoContent {
    Undefined,
    None,
    Empty,
}

#[derive(Clone, Copy)]
pub struct Dialect {
    no_content: NoContent,
    arguments_as_text: bool,
}

impl Dialect {
    /// What transformers gives a template.
    pub const USUAL: Self = Self {
        no_content: NoContent::Undefined,
        arguments_as_text: false,
    };

    /// Those that differ for `messages`, the usual one first.
    pub fn candidates(messages: &[Message]) -> impl Iterator<Item = Self> {
        let has_calls = messages.iter().any(|turn| !turn.tool_calls.is_empty());
        let all = [false, true].into_iter().flat_map(|arguments_as_text| {
            [NoContent::Undefined, NoContent::None, NoContent::Empty].map(|no_content| Self {
                no_content,
                arguments_as_text,
            })
        });
        all.take(if has_calls { usize::MAX } else { 1 })
    }

    pub fn messages(self, messages: &[Message]) -> Result<Value> {
        messages.iter().map(|turn| self.message(turn)).collect()
    }

    fn message(self, turn: &Message) -> Result<Value> {
        let only_calls = turn.content.is_empty() && !turn.tool_calls.is_empty();
        let content = match self.no_content {
            NoContent::Undefined if only_calls => None,
            NoContent::None if only_calls => Some(Value::from(())),
            _ => Some(Value::from(&turn.content)),
        };
        let calls = turn.tool_calls.iter().map(|call| self.call(call));
        let calls = (!turn.tool_calls.is_empty()).then(|| calls.collect::<Result<Value>>());
        Ok(object([
            ("role", Some(Serde(turn.role).into())),
            ("content", content),
            ("name", turn.name.as_ref().map(Value::from)),
            ("tool_calls", calls.transpose()?),
            ("tool_call_id", turn.tool_call_id.as_ref().map(Value::from)),
        ]))
    }

    fn call(self, call: &ToolCall) -> Result<Value> {
        let arguments = serde_json::Value::from(call.function.arguments.clone());
        let arguments = match self.arguments_as_text {
            true => arguments.to_string().into(),
            false => data(&arguments)?,
        };
        let function = object([
            ("name", Some(Value::from(&call.function.name))),
            ("arguments", Some(arguments)),
        ]);
        Ok(object([
            ("id", call.id.as_ref().map(Value::from)),
            ("type", Some("function".into())),
            ("function", Some(function)),
        ]))
    }
}

fn object<const FIELDS: usize>(fields: [(&str, Option<Value>); FIELDS]) -> Value {
    Value::from_pairs(
        fields
            .into_iter()
            .filter_map(|(name, value)| Some((name, value?))),
    )
}

/// Through serde, a number would arrive as an object that holds its spelling.
fn data(json: &serde_json::Value) -> Result<Value> {
    use serde_json::Value::*;
    Ok(match json {
        Null => ().into(),
        Bool(flag) => (*flag).into(),
        String(text) => text.into(),
        Number(number) => {
            let value = match number.as_str().contains(['.', 'e', 'E']) {
                true => number.as_f64().map(Value::from),
                false => number.as_i128().map(Value::from),
            };
            value.ok_or_else(|| {
                ErrorKind::InvalidInput.because(format!(
                    "`arguments` in `tool_calls` holds the number {:.60}, which is too large for a \
                     chat template; give it as a string",
                    number.as_str()
                ))
            })?
        }
        Array(items) => items.iter().map(data).collect::<Result<_>>()?,
        Object(fields) => {
            let pairs = fields.iter().map(|(key, value)| Ok((key, data(value)?)));
            Value::from_pairs(pairs.collect::<Result<Vec<_>>>()?)
        }
    })
}
