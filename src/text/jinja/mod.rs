//! Jinja as transformers sets it up for chat templates, with a bound on time and memory.

mod compat;
mod json;
mod namespace;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::ValueKind;
use minijinja::{AutoEscape, Environment, State, Value};

pub use namespace::{guard_namespaces, render_guarded};

use crate::error::{ErrorKind, Result};

/// The private-use planes, whose characters stand in for others while a template runs.
pub const STAND_INS: std::ops::RangeInclusive<char> = '\u{f0000}'..='\u{10fffd}';

const NAME: &str = "chat template";
const MAX_SOURCE_BYTES: usize = 1 << 20;
const MAX_DEPTH: usize = 64;

/// A unit of fuel pays for one instruction or for this many bytes.
const BYTES_PER_FUEL: usize = 64;
const BASE_FUEL: usize = 500_000;
const FUEL_PER_MESSAGE: usize = 5_000;
/// How often a template may copy or scan the messages.
const MAX_COPIES: usize = 32;

/// Two seconds for a short prompt, which takes well under a millisecond.
const TICK: Duration = Duration::from_millis(50);
const FUEL_PER_TICK: usize = BASE_FUEL / 40;
/// Enough to drop a list nested as deeply as the fuel allows.
const STACK_BYTES: usize = 64 << 20;

type JinjaResult<T> = Result<T, minijinja::Error>;

/// It has no loader, so `include` and `import` reach no file.
pub struct Template {
    environment: Environment<'static>,
    given_up: AtomicBool,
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
        Ok(Self {
            environment,
            given_up: AtomicBool::new(false),
        })
    }

    /// The work allowed grows with the number of `messages` and their `bytes`.
    ///
    /// Fuel stops nearly every runaway, but a single instruction, such as comparing two lists that
    /// hold others many times over, can take without end. So a thread renders, and is given up on.
    pub fn render(&self, variables: Value, messages: usize, bytes: usize) -> Result<String> {
        let fuel = BASE_FUEL + messages * FUEL_PER_MESSAGE + bytes * MAX_COPIES / BYTES_PER_FUEL;
        let runaway = || {
            ErrorKind::InvalidModelFile.because("the model's chat template went past its limit of work and memory; --raw leaves it out")
        };
        if self.given_up.load(Ordering::Relaxed) {
            return Err(runaway());
        }
        let mut environment = self.environment.clone();
        environment.set_fuel(Some(fuel as u64));
        let (sender, receiver) = mpsc::channel();
        let render = move || {
            let template = environment.get_template(NAME);
            sender.send(template.and_then(|template| render_guarded(&template, variables)))
        };
        thread::Builder::new()
            .stack_size(STACK_BYTES)
            .spawn(render)
            .map_err(|error| {
                ErrorKind::IoError.because(format!("cannot start a thread: {error}"))
            })?;
        // Counted in ticks, so that time spent suspended is not held against the template.
        match (0..fuel / FUEL_PER_TICK).find_map(|_| receiver.recv_timeout(TICK).ok()) {
            Some(Ok(text)) => Ok(text),
            Some(Err(error)) if error.kind() == minijinja::ErrorKind::OutOfFuel => Err(runaway()),
            Some(Err(error)) => Err(ErrorKind::InvalidInput.because(format!(
                "the model's chat template fails on these messages: {error}"
            ))),
            None => {
                self.given_up.store(true, Ordering::Relaxed);
                Err(runaway())
            }
        }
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
    environment.set_unknown_method_callback(python_method);
    environment.set_formatter(|output, state, value| {
        pay_to_print(state, value, 0)?;
        minijinja::escape_formatter(output, state, value)
    });
    guard_namespaces(&mut environment);
    compat::follow_jinja2(&mut environment);
    environment.add_filter("tojson", json::to_json);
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

fn python_method(
    state: &mut State,
    value: &Value,
    method: &str,
    arguments: &[Value],
) -> JinjaResult<Value> {
    if let Some(entry) = compat::get_or_undefined(value, method, arguments) {
        return Ok(entry);
    }
    if let ("format", Some(pattern)) = (method, value.as_str()) {
        let widths = pattern
            .split(|character: char| !character.is_ascii_digit())
            .filter_map(|digits| digits.parse().ok());
        pay(state, widths.fold(0, usize::saturating_add))?;
    }
    if matches!(method, "format" | "join") {
        arguments
            .iter()
            .try_for_each(|argument| pay_to_print(state, argument, 0))?;
    }
    minijinja_contrib::pycompat::unknown_method_callback(state, value, method, arguments)
}

/// minijinja charges for a printed list only once it is printed.
fn pay_to_print(state: &mut State, value: &Value, depth: usize) -> JinjaResult<()> {
    if depth == MAX_DEPTH {
        return Err(fault("a value is nested too deeply"));
    }
    pay(state, value.as_str().map_or(0, str::len))?;
    let Some(object) = value.as_object() else {
        return Ok(());
    };
    for item in object.try_iter().into_iter().flatten() {
        pay_to_print(state, &item, depth + 1)?;
        if value.kind() == ValueKind::Map {
            pay_to_print(state, &value.get_item(&item)?, depth + 1)?;
        }
    }
    Ok(())
}

fn fault(cause: impl ToString) -> minijinja::Error {
    minijinja::Error::new(minijinja::ErrorKind::InvalidOperation, cause.to_string())
}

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
            "{{ '{:9999999999}'.format('a') }}".into(),
            grow("[]", "[n.v]", 60000, "n.v"),
            grow("[]", "n", 1, "n.v"),
            grow("'ab'", "n.v ~ n.v", 60, "n.v"),
            grow("[]", "[n.v, n.v]", 60, "n.v"),
            grow("[]", "[n.v, n.v]", 60, "n.v | tojson"),
        ] {
            assert!(render(&source).is_err(), "{source}");
        }
    }

    #[test]
    fn a_namespace_that_holds_itself_is_an_error_wherever_it_is_walked() {
        let looped = "{% set a = namespace(n=1) %}{% set a.v = [a] %}\
                      {% set b = namespace({'n': 1}) %}{% set b.v = [b] %}";
        let with = |expression| render(&format!("{looped}{{{{ {expression} }}}}"));
        assert_eq!(with("a.v[0].v[0].n + b.n if a is defined").unwrap(), "2");
        for expression in [
            "a",
            "a ~ ''",
            "a.v | string",
            "a | pprint",
            "a | tojson",
            "[a] | join",
            "'%s' | format(a)",
            "raise_exception(a | upper)",
            "a == b",
            "[a, b] | sort | length",
            "{a: 1, b: 2} | length",
        ] {
            let error = with(expression).unwrap_err();
            assert!(error.message.contains("namespace"), "{expression}: {error}");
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
