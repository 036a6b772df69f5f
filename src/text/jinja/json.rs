//! The `tojson` filter.

use std::fmt::Write;

use minijinja::value::{Kwargs, ValueKind};
use minijinja::{State, Value};

use super::{JinjaResult, MAX_DEPTH, STAND_INS, fault, pay};

/// Python's `json.dumps`, with the defaults that transformers gives it.
pub fn to_json(state: &mut State, value: Value, options: Kwargs) -> JinjaResult<String> {
    let indent: Option<u8> = options.get("indent")?;
    let separators: Option<Vec<String>> = options.get("separators")?;
    let (comma, colon) = match separators.as_deref() {
        Some([comma, colon]) => (comma.as_str(), colon.as_str()),
        _ => (if indent.is_some() { "," } else { ", " }, ": "),
    };
    let layout = JsonLayout {
        indent,
        comma,
        colon,
        sorted: options.get::<Option<bool>>("sort_keys")? == Some(true),
    };
    let ascii_only = options.get::<Option<bool>>("ensure_ascii")? == Some(true);
    options.assert_all_used()?;
    let mut json = String::new();
    layout.write(state, &value, 0, &mut json)?;
    if !ascii_only {
        return Ok(json);
    }
    let mut ascii = String::new();
    for character in json.chars() {
        // A stand-in must be found again in what the template writes.
        if character.is_ascii() || STAND_INS.contains(&character) {
            ascii.push(character);
            continue;
        }
        for unit in character.encode_utf16(&mut [0; 2]) {
            write!(ascii, "\\u{unit:04x}")?;
        }
    }
    Ok(ascii)
}

struct JsonLayout<'a> {
    indent: Option<u8>,
    comma: &'a str,
    colon: &'a str,
    sorted: bool,
}

impl JsonLayout<'_> {
    fn write(
        &self,
        state: &mut State,
        value: &Value,
        depth: usize,
        json: &mut String,
    ) -> JinjaResult<()> {
        let is_map = value.kind() == ValueKind::Map;
        if !is_map && !matches!(value.kind(), ValueKind::Seq | ValueKind::Iterable) {
            let text = serde_json::to_string(value).map_err(fault)?;
            json.push_str(&text);
            return pay(state, text.len());
        }
        if depth == MAX_DEPTH {
            return Err(fault("tojson: the value is nested too deeply"));
        }
        let line = |depth: usize| {
            self.indent.map_or(String::new(), |indent| {
                format!("\n{}", " ".repeat(depth * usize::from(indent)))
            })
        };
        let mut items = value.try_iter()?;
        if is_map && self.sorted {
            let mut keys: Vec<Value> = items.collect();
            keys.sort();
            items = Value::from(keys).try_iter()?;
        }
        json.push(if is_map { '{' } else { '[' });
        let mut separator = None;
        for mut item in items {
            let start = json.len();
            json.extend([
                separator.replace(self.comma).unwrap_or(""),
                &line(depth + 1),
            ]);
            if is_map {
                json.extend([
                    &serde_json::to_string(&item.to_string()).map_err(fault)?,
                    self.colon,
                ]);
                item = value.get_item(&item)?;
            }
            pay(state, json.len() - start)?;
            self.write(state, &item, depth + 1, json)?;
        }
        json.extend(separator.map(|_| line(depth)));
        json.push(if is_map { '}' } else { ']' });
        Ok(())
    }
}
