//! One line of input to a job, or to its own error.

use std::collections::HashSet;
use std::sync::Mutex;

use serde_json::Value;

use super::key::Keys;
use super::records::Record;
use super::settings::{check_unused, check_unused_data, line_seed, take_settings};
use super::template::Template;
use crate::cli::console;
use crate::cli::fields::{Fields, take, take_spec, take_whole};
use crate::cli::input::Line;
use crate::cli::run::fit::Input;
use crate::cli::run::prepare::{Compiled, Prepared, Preparer};
use crate::cli::run::request::{STOP_WITH_CONSTRAINT, TaskSettings};
use crate::error::{Error, ErrorKind, Result};
use crate::report::{FinishReason, LineReport};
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
    pub fn read(&self, line: &Line) -> (LineReport, Option<Prepared>) {
        let mut report = LineReport {
            line: line.number,
            files_key: self.files_key.clone(),
            ..LineReport::default()
        };
        let prepared = line.object().and_then(|fields| {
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
            self.prepare(&mut report, fields)
        });
        match &prepared {
            Ok(prepared) => {
                let job = &prepared.job;
                report.prompt_tokens = Some(job.prompt.len());
                report.max_tokens = Some(job.max_tokens);
                report.seed = (!job.sampling.is_greedy()).then_some(job.sampling.seed);
                report.shortened.clone_from(&prepared.shortened);
                report.tokens_dropped = Some(prepared.tokens_dropped).filter(|&count| count > 0);
            }
            Err(error) => report.set_error(error.clone()),
        }
        (report, prepared.ok())
    }

    /// Whether `record` was cut by a limit that this run has set higher.
    pub fn has_more_room(&self, line: &Line, record: &Record) -> bool {
        let limit = match record.finish_reason {
            Some(FinishReason::Length) => record.max_tokens.or(Some(record.tokens_generated)),
            _ => (record.max_tokens).filter(|_| self.preparer.shares_tokens_with_thought()),
        };
        let is_cut = limit.is_some() || record.tokens_dropped.is_some();
        is_cut
            && self.read(line).1.is_some_and(|new| {
                limit.is_some_and(|old| new.job.max_tokens > old)
                    || (record.tokens_dropped).is_some_and(|old| new.tokens_dropped < old)
            })
    }

    fn prepare(&self, report: &mut LineReport, mut fields: Fields) -> Result<Prepared> {
        let mut task = self.defaults.clone();
        let (mut seed, spec, render);
        let input = if let Some(template) = &self.template {
            seed = None;
            let mut schemas = Fields::new();
            for (name, value) in &fields {
                match name.as_str() {
                    _ if self.keep.contains(name) || template.uses(name) => {}
                    "json_schema" | "response_format" => {
                        _ = schemas.insert(name.clone(), value.clone())
                    }
                    _ => check_unused_data(name, value)?,
                }
            }
            spec = take_spec(&mut schemas)?;
            render = |bytes| template.render(&fields, bytes);
            Input::Fields(&render)
        } else {
            let messages = take_messages(&mut fields)?;
            take_settings(&mut fields, &mut task)?;
            seed = take_whole(&mut fields, "seed", 0)?;
            spec = take_spec(&mut fields)?;
            for (name, value) in &fields {
                if name != "task_id" && !self.keep.contains(name) {
                    check_unused(name, value)?;
                    self.notice_once(report.line, name, "is not a setting, and is not used");
                    report.unused_fields.push(name.clone());
                }
            }
            Input::Turns(messages)
        };
        if seed.is_none() && !task.sampling.is_greedy() {
            seed = Some(line_seed(
                task.sampling.seed,
                report.task_id.as_ref(),
                report.line,
            ));
        }
        task.sampling.seed = seed.unwrap_or(task.sampling.seed);
        let own = spec.map(|spec| self.preparer.compile(&spec)).transpose()?;
        let constraint = own.as_ref().or(self.constraint.as_ref());
        if constraint.is_some() && !task.stop.is_empty() {
            return Err(invalid(format!("`stop` {STOP_WITH_CONSTRAINT}")));
        }
        self.preparer
            .prepare(report.line, &input, &task, constraint)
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
