//! One line of input to a job, or to its own error.

use std::collections::HashSet;
use std::num::NonZeroUsize;
use std::sync::Mutex;

use serde::Deserialize;
use serde_json::Value;

use super::key::Keys;
use super::template::Template;
use crate::cli::console;
use crate::cli::fields::{Fields, take, take_spec, take_whole};
use crate::cli::input::Line;
use crate::cli::run::flags::not_negative;
use crate::cli::run::prepare::{Compiled, Prepared, Preparer};
use crate::cli::run::request::{STOP_WITH_CONSTRAINT, TaskSettings};
use crate::error::{Error, ErrorKind, Result};
use crate::report::LineReport;
use crate::text::{Message, Role};

const MAX_FIELD_NOTICES: usize = 16;

/// What all lines of a run share.
pub struct Reader {
    pub preparer: Preparer,
    pub keys: Keys,
    pub files_key: String,
    pub template: Option<Template>,
    pub keep: Vec<String>,
    pub defaults: TaskSettings,
    pub constraint: Option<Compiled>,
    pub noticed_fields: Mutex<HashSet<String>>,
}

impl Reader {
    /// The beginning of the line's report, and its job unless the report holds an error.
    pub fn read(&self, line: Line) -> (LineReport, Option<Prepared>) {
        let mut report = LineReport {
            line: line.number,
            files_key: self.files_key.clone(),
            ..LineReport::default()
        };
        let prepared = line.into_object().and_then(|fields| {
            report.key = self.keys.of(&fields);
            report.task_id = fields.get("task_id").cloned();
            let kept = |name: &String| {
                if !fields.contains_key(name) {
                    self.notice_once(report.line, name, "is missing, so --keep gives null");
                }
                (name.clone(), fields.get(name).cloned().into())
            };
            let input: Fields = self.keep.iter().map(kept).collect();
            report.input = (!input.is_empty()).then(|| input.into());
            self.prepare(report.line, fields)
        });
        match &prepared {
            Ok(prepared) => {
                report.prompt_tokens = Some(prepared.job.prompt.len());
                report.tokens_dropped = Some(prepared.tokens_dropped).filter(|&count| count > 0);
            }
            Err(error) => report.set_error(error.clone()),
        }
        (report, prepared.ok())
    }

    fn prepare(&self, number: u64, mut fields: Fields) -> Result<Prepared> {
        if let Some(template) = &self.template {
            let messages = vec![Message::new(Role::User, template.render(&fields)?)];
            let constraint = self.constraint.as_ref();
            return (self.preparer).prepare(number, messages, &self.defaults, constraint);
        }
        let messages = take_messages(&mut fields)?;
        let task = take_settings(&mut fields, &self.defaults)?;
        let own = take_spec(&mut fields)?.map(|spec| self.preparer.compile(&spec));
        let own = own.transpose()?;
        let constraint = own.as_ref().or(self.constraint.as_ref());
        if constraint.is_some() && !task.stop.is_empty() {
            return Err(invalid(format!("`stop` {STOP_WITH_CONSTRAINT}")));
        }
        self.notice_unused(number, fields);
        self.preparer.prepare(number, messages, &task, constraint)
    }

    /// Lines often carry other data, but a misspelt setting must not pass in silence.
    fn notice_unused(&self, number: u64, fields: Fields) {
        for (name, _) in fields {
            if name != "task_id" && !self.keep.contains(&name) {
                self.notice_once(number, &name, "is not a setting, and is not used");
            }
        }
    }

    fn notice_once(&self, number: u64, field: &str, fault: &str) {
        let mut seen = self.noticed_fields.lock().expect("no holder panics");
        if seen.len() < MAX_FIELD_NOTICES && seen.insert(field.to_owned()) {
            console::notice(format_args!(
                "note: line {number}: the field {field:?} {fault}"
            ));
        }
    }
}

fn invalid(message: impl ToString) -> Error {
    ErrorKind::InvalidInput.because(message)
}

fn take_messages(fields: &mut Fields) -> Result<Vec<Message>> {
    let expected = "a list of {\"role\": ROLE, \"content\": TEXT}";
    let read = |(turn, number): (Value, usize)| {
        Message::try_from(turn)
            .map_err(|fault| invalid(format!("`messages`, turn {number}: {fault}")))
    };
    let turns: Option<Vec<Value>> = take(fields, "messages", expected)?;
    let messages = turns.map(|turns| turns.into_iter().zip(1..).map(read).collect());
    let messages: Option<Vec<Message>> = messages.transpose()?;
    let has_system = fields.get("system").is_some_and(|system| !system.is_null());
    match (take::<String>(fields, "prompt", "a string")?, messages) {
        (Some(prompt), None) => Ok(vec![Message::new(Role::User, prompt)]),
        (None, Some(turns)) if has_system && turns.iter().any(|turn| turn.role == Role::System) => {
            Err(invalid("the line has `system` and a system turn; give one"))
        }
        (None, Some(turns)) => Ok(turns),
        (Some(_), Some(_)) => Err(invalid("the line has `prompt` and `messages`; give one")),
        (None, None) => Err(invalid(format!(
            "the line has no `prompt` or `messages`, only {:?}; --template makes a prompt of \
             other fields",
            Vec::from_iter(fields.keys())
        ))),
    }
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Stop {
    One(String),
    Many(Vec<String>),
}

fn take_settings(fields: &mut Fields, defaults: &TaskSettings) -> Result<TaskSettings> {
    let mut task = defaults.clone();
    task.system = take(fields, "system", "a string")?.or(task.system);
    let max_tokens = take_whole(fields, "max_tokens", 1)?;
    task.max_tokens = max_tokens.map(NonZeroUsize::get).or(task.max_tokens);
    let seed = take_whole(fields, "seed", 0)?;
    task.sampling.seed = seed.unwrap_or(task.sampling.seed);
    if let Some(number) = take::<serde_json::Number>(fields, "temperature", "a number")? {
        task.sampling.temperature = not_negative(number.as_str())
            .map_err(|fault| invalid(format!("`temperature` is {number}; {fault}")))?;
    }
    match take(fields, "stop", "a string or a list of strings")? {
        Some(Stop::One(text)) => task.stop = vec![text],
        Some(Stop::Many(texts)) => task.stop = texts,
        None => {}
    }
    if task.stop.iter().any(String::is_empty) {
        return Err(invalid("`stop` holds an empty string"));
    }
    Ok(task)
}
