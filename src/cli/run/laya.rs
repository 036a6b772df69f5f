//! A prompt and its closed set to a job for the `laya` path, which scores and does not generate.

use std::sync::Arc;

use super::fit::{Fit, Fitter, Input};
use super::flags::{Args, Switch, first_given};
use super::prepare::Prepared;
use super::request::{DEFAULT_REPEAT_LAST_N, DEFAULT_SEED, DEFAULT_TOP_K, TaskSettings};

use crate::constraint::Constraint;
use crate::engine::{Job, JobId, Rules};
use crate::error::{Error, ErrorKind, RefusalKind, Result};
use crate::report::Shortened;
use crate::text::{LayaFormat, Message, Question, Role};

const SPARE_TOKENS: usize = 16;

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
        ("`top_k`", task.sampling.top_k != DEFAULT_TOP_K),
        ("`top_p`", task.sampling.top_p != 1.0),
        ("`min_p`", task.sampling.min_p != 0.0),
        ("`repeat_penalty`", task.sampling.repeat_penalty != 1.0),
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
}

impl Questioner {
    pub fn new(format: LayaFormat, context: usize, truncate: bool) -> Self {
        Self {
            format,
            context,
            truncate,
        }
    }

    pub fn prepare(
        &self,
        id: JobId,
        input: &Input,
        messages: Vec<Message>,
        task: &TaskSettings,
        constraint: Arc<Constraint>,
    ) -> Result<Prepared> {
        if let Some(field) = generating_field(task) {
            return Err(refuse(field));
        }
        let instructions = match &messages[..] {
            [user] if user.role == Role::User => task.system.as_deref().unwrap_or_default(),
            [system, user] if (system.role, user.role) == (Role::System, Role::User) => {
                &system.content
            }
            _ => return Err(refuse("a conversation of several turns")),
        };
        let question = self.question(instructions, &constraint.labels())?;
        let (state, tokens_dropped) = self.state(&question, input, messages)?;
        let tokens = self.format.sequence(&question, &state);
        let shortened = [
            (tokens_dropped > 0).then_some(Shortened::Input),
            (question.tokens_cut > 0).then_some(Shortened::Question),
        ];
        Ok(Prepared {
            rendered: String::from_utf8_lossy(&self.format.tokenizer.decode(&tokens)?).into(),
            tokens_dropped,
            shortened: shortened.into_iter().flatten().collect(),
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
        if let Some([first, second]) = question.twins {
            return Err(RefusalKind::SchemaUnsupported
                .because(format!(
                    "Laya reads only the beginning of each option, and so cannot tell {:?} from \
                     {:?}; make them differ sooner, or give fewer options",
                    options[first], options[second]
                ))
                .into());
        }
        Ok(question)
    }

    /// The tokens of the user's text that are read, and how many are not.
    fn state(
        &self,
        question: &Question,
        input: &Input,
        whole: Vec<Message>,
    ) -> Result<(Vec<u32>, usize)> {
        let (context, room) = (self.context, question.room(self.context));
        if room == 0 {
            return Err(ErrorKind::ContextExceeded.because(format!(
                "the instructions and the options take {} tokens and the context holds {context}, \
                 state included; give fewer options",
                question.tokens.len()
            )));
        }
        // A plain text is cut between its tokens, as in training, so it is first left a little long.
        let is_cut_last = self.truncate && matches!(input, Input::Turns(_));
        let fitter = Fitter {
            room: room + if is_cut_last { SPARE_TOKENS } else { 0 },
            truncate: self.truncate,
            system: "",
            encode: &|text| self.format.encode(text),
            lay_out: &|turns| {
                let state = self.format.encode(&turns[turns.len() - 1].content)?;
                let tokens = state.len();
                Ok((state, tokens))
            },
        };
        match fitter.fit(input, whole)? {
            Fit::Fits {
                prompt: mut state,
                tokens_dropped,
            } => {
                let spare = state.drain(room.min(state.len())..).count();
                Ok((state, tokens_dropped + spare))
            }
            Fit::TooLong(size) => Err(ErrorKind::ContextExceeded.because(format!(
                "the state has {size}, and the context of {context} leaves {room} beside the \
                 instructions and the options; shorten it{}",
                if self.truncate {
                    ""
                } else {
                    ", or add --truncate-input"
                }
            ))),
        }
    }
}
