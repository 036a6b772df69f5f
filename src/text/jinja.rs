//! Jinja as transformers sets it up for chat templates, with a bound on time and memory.

use std::fmt::Write;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Kwargs, ValueKind};
use minijinja::{AutoEscape, Environment, State, Value};

use crate::error::{ErrorKind, Result};

const NAME: &str = "chat template";
const MAX_SOURCE_BYTES: usize = 1 << 20;
const MAX_JSON_DEPTH: usize = 64;

/// A unit of fuel pays for one instruction or for this many bytes.
const BYTES_PER_FUEL: usize = 64;
const BASE_FUEL: usize = 500_000;
const FUEL_PER_MESSAGE: usize = 5_000;
/// How often a template may copy or scan the messages.
const MAX_COPIES: usize = 32;

type JinjaResult<T> = Result<T, minijinja::Error>;

/// It has no loader, so `include` and `import` reach no file.
pub struct Template {
    environment: Environment<'static>,
}

impl Template {
    pub fn compile(source: &str) -> Result<Self> {
        let invalid = |cause: String| {
            ErrorKind::InvalidModelFile.because(format!(
                "the model's chat template is malformed: {cause}; --raw leaves it out"
            ))
        };
        if source.len() > MAX_SOURCE_BYTES {
            return Err(invalid(format!(
                "{} bytes are past the limit of {MAX_SOURCE_BYTES}",
                source.len()
            )));
        }
        let environment = environment(source).map_err(|error| invalid(error.to_string()))?;
        Ok(Self { environment })
    }

    /// The work allowed grows with the number of `messages` and their `bytes`.
    pub fn render(&self, variables: Value, messages: usize, bytes: usize) -> Result<String> {
        let mut environment = self.environment.clone();
        environment.set_fuel(Some(
            (BASE_FUEL + messages * FUEL_PER_MESSAGE + bytes * MAX_COPIES / BYTES_PER_FUEL) as u64,
        ));
        environment.get_template(NAME).and_then(|template| template.render(variables)).map_err(|error| match error.kind() {
            minijinja::ErrorKind::OutOfFuel => ErrorKind::InvalidModelFile
                .because("the model's chat template went past its limit of work and memory; --raw leaves it out"),
            _ => ErrorKind::InvalidInput.because(format!("the model's chat template fails on these messages: {error}")),
        })
    }
}

fn environment(source: &str) -> JinjaResult<Environment<'static>> {
    let mut environment = Environment::new();
    environment.set_syntax(
        SyntaxConfig::builder()
            .trim_blocks(true)
            .lstrip_blocks(true)
            .build()?,
    );
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    environment.set_debug(false);
    environment.set_recursion_limit(100);
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    environment.add_filter("tojson", to_json);
    environment.add_function("raise_exception", |message: String| {
        JinjaResult::<()>::Err(fault(message))
    });
    environment.add_function("strftime_now", |format: &str| {
        jiff::fmt::strtime::format(format, &jiff::ZonedDateTime::now()).map_err(fault)
    });
    environment.add_template_owned(NAME, without_generation_tags(&source.replace("\r\n", "\n")))?;
    Ok(environment)
}

/// They mark the assistant's turns for training. Another block takes their place, so that the
/// white space around them is treated the same.
fn without_generation_tags(source: &str) -> String {
    let rewrite = |tag: &str| match tag
        .split_once("%}")
        .map(|(inside, _)| inside.trim_matches(['-', '+', ' ']))
    {
        Some("generation") => tag.replacen("generation", "if true", 1),
        Some("endgeneration") => tag.replacen("endgeneration", "endif", 1),
        _ => tag.into(),
    };
    source.split_inclusive("{%").map(rewrite).collect()
}

fn fault(cause: impl ToString) -> minijinja::Error {
    minijinja::Error::new(minijinja::ErrorKind::InvalidOperation, cause.to_string())
}

/// Python's `json.dumps`, with the defaults that transformers gives it.
fn to_json(state: &mut State, value: Value, options: Kwargs) -> JinjaResult<String> {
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
    json.encode_utf16()
        .try_fold(String::new(), |mut ascii, unit| {
            match u8::try_from(unit) {
                Ok(byte) if byte.is_ascii() => ascii.push(byte.into()),
                _ => write!(ascii, "\\u{unit:04x}")?,
            }
            Ok(ascii)
        })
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
        if depth == MAX_JSON_DEPTH {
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

/// Paid as the text grows: a short template can build a list that holds another many times over.
fn pay(state: &mut State, bytes: usize) -> JinjaResult<()> {
    state.consume_fuel(1 + (bytes / BYTES_PER_FUEL) as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn render(source: &str) -> Result<String> {
        Template::compile(source)?.render(minijinja::context! {}, 0, 0)
    }

    #[test]
    fn tojson_writes_what_python_writes() {
        let value = r#"{"z": ["<é>", 1.5, none], "a": {}}"#;
        for (options, expected) in [
            ("", r#"{"z": ["<é>", 1.5, null], "a": {}}"#),
            (
                "indent=1",
                "{\n \"z\": [\n  \"<é>\",\n  1.5,\n  null\n ],\n \"a\": {}\n}",
            ),
            (
                "ensure_ascii=true, sort_keys=true, separators=(',', ':')",
                r#"{"a":{},"z":["<\u00e9>",1.5,null]}"#,
            ),
        ] {
            assert_eq!(
                render(&format!("{{{{ {value} | tojson({options}) }}}}")).unwrap(),
                expected
            );
        }
    }

    #[test]
    fn generation_tags_and_windows_line_ends_leave_no_trace() {
        assert_eq!(
            render("a\r\n  {% generation %}\r\nb {%- endgeneration -%} c").unwrap(),
            "a\nbc"
        );
    }

    #[test]
    fn a_template_cannot_run_for_ever_or_fill_memory() {
        let grow = |start, step, rounds, end| {
            format!(
                "{{% set n = namespace(v={start}) %}}{{% for _ in range({rounds}) %}}{{% set n.v = {step} %}}{{% endfor %}}{{{{ {end} }}}}"
            )
        };
        for source in [
            "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}".into(),
            "{% macro again() %}{{ again() }}{% endmacro %}{{ again() }}".into(),
            "{% include 'chat template' %}".into(),
            "{{ ('a' * 99999).replace('a', 'b' * 99999) }}".into(),
            "{{ ('a' * 99999).join(['b'] * 99999) }}".into(),
            grow("'ab'", "n.v ~ n.v", 60, "n.v"),
            grow("[]", "[n.v, n.v]", 60, "n.v"),
            grow("[]", "[n.v, n.v]", 60, "n.v | tojson"),
        ] {
            assert!(render(&source).is_err(), "{source}");
        }
    }

    #[test]
    fn a_template_cannot_read_files() {
        for tag in ["include", "extends"] {
            let error = render(&format!("{{% {tag} 'Cargo.toml' %}}")).unwrap_err();
            assert!(error.message.contains("not found"), "{error}");
        }
    }
}
