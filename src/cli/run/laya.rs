//! A prompt and its closed set to a job for the `laya` path, which scores and does not generate.

use std::sync::{Arc, Once};

use super::flags::{Args, Switch, first_given};
use super::prepare::Prepared;
use super::request::{DEFAULT_REPEAT_LAST_N, DEFAULT_SEED, TaskSettings};
use crate::cli::console;
use crate::constraint::Constraint;
use crate::engine::{Job, JobId, Rules};
use crate::error::{Error, ErrorKind, RefusalKind, Result};
use crate::text::{LayaFormat, Message, Question, Role};

/// The first flag given that only a model that generates can honour.
pub fn generating_flag(args: &Args) -> Option<&'static str> {
    let (prompt, generation) = (&args.prompt, &args.generation);
    first_given([
        ("--max-tokens", generation.max_tokens.is_some()),
        ("--stop", !generation.stop.is_empty()),
        ("--temperature", generation.temperature != 0.0),
        ("--top-k", generation.top_k.is_some()),
        ("--top-p", generation.top_p.is_some()),
        ("--min-p", generation.min_p.is_some()),
        ("--seed", generation.seed.is_some()),
        ("--repeat-penalty", generation.repeat_penalty != 1.0),
        (
            "--repeat-last-n",
            generation.repeat_last_n != DEFAULT_REPEAT_LAST_N,
        ),
        ("--chat", prompt.chat),
        ("--raw", prompt.raw),
        ("--no-schema-prompt", prompt.no_schema_prompt),
        ("--thinking on", prompt.thinking == Switch::On),
        ("--stream", args.output.stream),
        ("--logprobs", args.output.logprobs > 0),
        ("--benchmark", args.diagnosis.benchmark),
    ])
}

/// The same among what a line of a batch has set.
fn generating_field(task: &TaskSettings) -> Option<&'static str> {
    first_given([
        ("`max_tokens`", task.max_tokens.is_some()),
        ("`temperature`", task.sampling.temperature != 0.0),
        ("`seed`", task.sampling.seed != DEFAULT_SEED),
    ])
}

pub fn refuse(setting: &str) -> Error {
    ErrorKind::InvalidInput.because(format!(
        "{setting} means nothing to a Laya model, which scores options and does not generate; \
         leave it out"
    ))
}

pub struct Questioner {
    pub format: LayaFormat,
    context: usize,
    truncate: bool,
    cut_noticed: Once,
    twins_noticed: Once,
}

impl Questioner {
    pub fn new(format: LayaFormat, context: usize, truncate: bool) -> Self {
        Self {
            format,
            context,
            truncate,
            cut_noticed: Once::new(),
            twins_noticed: Once::new(),
        }
    }

    pub fn prepare(
        &self,
        id: JobId,
        messages: &[Message],
        task: &TaskSettings,
        constraint: Arc<Constraint>,
    ) -> Result<Prepared> {
        if let Some(field) = generating_field(task) {
            return Err(refuse(field));
        }
        let (instructions, state) = match messages {
            [user] if user.role == Role::User => (task.system.as_deref().unwrap_or_default(), user),
            [system, user] if (system.role, user.role) == (Role::System, Role::User) => {
                (&*system.content, user)
            }
            _ => return Err(refuse("a conversation of several turns")),
        };
        let question = self.question(instructions, &constraint.labels())?;
        let state = self.format.encode(&state.content)?;
        let kept = self.fit(&question, state.len())?;
        let tokens = self.format.sequence(&question, &state[..kept]);
        Ok(Prepared {
            rendered: String::from_utf8_lossy(&self.format.tokenizer.decode(&tokens)?).into(),
            tokens_dropped: state.len() - kept,
            job: Job {
                rules: Rules::scored(constraint),
                ..Job::new(id, tokens, 0)
            },
        })
    }

    fn question(&self, instructions: &str, options: &[String]) -> Result<Question> {
        let mut seen = std::collections::HashSet::new();
        if let Some(twice) = options.iter().find(|&option| !seen.insert(option)) {
            let reason = format!("two values of the enum would both be shown to Laya as {twice}");
            return Err(RefusalKind::SchemaUnsupported.because(reason).into());
        }
        let question = self.format.question(instructions, options)?;
        if question.tokens_cut > 0 {
            self.cut_noticed.call_once(|| {
                console::notice(format_args!(
                    "note: the instructions and the options are {} tokens longer than Laya reads, \
                     so their ends are cut; -v shows what is left",
                    question.tokens_cut
                ));
            });
        }
        if let Some([first, second]) = question.twins {
            self.twins_noticed.call_once(|| {
                console::notice(format_args!(
                    "warning: Laya reads the options {:?} and {:?} as the same tokens, and cannot \
                     tell them apart; make them differ sooner, or give fewer options",
                    options[first], options[second]
                ));
            });
        }
        Ok(question)
    }

    /// How many of the state's tokens are read.
    fn fit(&self, question: &Question, state: usize) -> Result<usize> {
        let (context, room) = (self.context, question.room(self.context));
        let fault = match room {
            0 => format!(
                "the instructions and the options take {} tokens and the context holds {context}, \
                 state included; give fewer options",
                question.tokens.len()
            ),
            _ if state > room && !self.truncate => format!(
                "the state has {state} tokens, and the context of {context} leaves {room} beside \
                 the instructions and the options; shorten it, or add --truncate-input"
            ),
            _ => return Ok(state.min(room)),
        };
        Err(ErrorKind::ContextExceeded.because(fault))
    }
}
