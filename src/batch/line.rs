//! One line of input to a job, or to its own error.

use std::sync::Arc;

use serde_json::Value;

use super::fields::{Fields, take, take_spec, take_whole};
use super::key::{Keys, files_key};
use super::lines::Line;
use super::options::Options;
use super::records::Record;
use super::report::LineReport;
use super::settings::{check_unused, check_unused_data, line_seed, take_settings};
use crate::error::{Error, ErrorKind, Result};
use crate::runtime::fit::Input;
use crate::runtime::model::{Compiled, Prepared, Prompter};
use crate::runtime::{FinishReason, Message, Plan, RequestSettings, Role, Spec};

/// What all lines of a run share.
pub struct Reader {
    pub options: Options,
    pub keys: Keys,
    pub files_key: String,
    pub constraint: Option<Compiled>,
    prompter: Arc<dyn Prompter>,
    defaults: RequestSettings,
    gpu_attempted: bool,
}

impl Reader {
    /// `defaults` and `spec` hold for the lines that have none of their own.
    pub fn new(
        options: Options,
        plan: &Plan,
        prompter: Arc<dyn Prompter>,
        defaults: &RequestSettings,
        spec: Option<&Spec>,
    ) -> anyhow::Result<Self> {
        // A line may bring the schema that the flags lack.
        plan.check_settings(defaults, spec.map(Spec::kind).or(Some("json_schema")))?;
        let constraint = spec.map(|spec| prompter.compile(spec)).transpose()?;
        if let Some(examples) = &defaults.examples {
            examples.check(constraint.as_ref().map(|it| &*it.constraint))?;
        }
        Ok(Self {
            keys: Keys::new(plan, &options, defaults, spec)?,
            files_key: files_key(plan, &*prompter, constraint.as_ref())?,
            options,
            constraint,
            prompter,
            defaults: defaults.clone(),
            gpu_attempted: plan.report.gpu_attempted,
        })
    }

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
            let keep = self.options.keep.iter().cloned();
            report
                .missing_fields
                .extend(keep.clone().filter(|name| !fields.contains_key(name)));
            let input: Fields = keep
                .map(|name| (name.clone(), fields.get(&name).cloned().into()))
                .collect();
            report.input = (!input.is_empty()).then(|| input.into());
            self.prepare(&mut report, fields)
        });
        match prepared {
            Ok(prepared) => (report, Some(prepared)),
            Err(error) => (report.refused(error, self.gpu_attempted), None),
        }
    }

    /// Whether `record` was cut by a limit that this run has set higher.
    pub fn has_more_room(&self, line: &Line, record: &Record) -> bool {
        let budget_follows = self.defaults.thinking && self.defaults.thinking_budget.is_none();
        let limit = match record.finish_reason {
            Some(FinishReason::Length) => record.max_tokens.or(Some(record.tokens_generated)),
            _ => (record.max_tokens).filter(|_| budget_follows),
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
        let input = if let Some(template) = &self.options.template {
            seed = None;
            let mut schemas = Fields::new();
            for (name, value) in &fields {
                match name.as_str() {
                    _ if self.options.keep.contains(name) || template.uses(name) => {}
                    "json_schema" | "response_format" => {
                        _ = schemas.insert(name.clone(), value.clone())
                    }
                    _ => check_unused_data(name, value)?,
                }
            }
            spec = take_spec(&mut schemas)?;
            render = |bytes| template.render(&fields, bytes);
            Input::Fields {
                render: &render,
                texts: template.texts(&fields),
            }
        } else {
            let messages = take_messages(&mut fields)?;
            take_settings(&mut fields, &mut task)?;
            seed = take_whole(&mut fields, "seed", 0)?;
            spec = take_spec(&mut fields)?;
            for (name, value) in &fields {
                if name != "task_id" && !self.options.keep.contains(name) {
                    check_unused(name, value)?;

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
        let own = spec.map(|spec| self.prompter.compile(&spec)).transpose()?;
        let constraint = own.as_ref().or(self.constraint.as_ref());
        self.prompter
            .prepare(report.line, &input, &task, constraint)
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
