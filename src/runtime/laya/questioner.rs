//! A prompt and its closed set to a job for the `laya` path, which scores and does not generate.

use std::sync::Arc;

use super::format::{LayaFormat, Question};
use crate::constraint::{Compiler, Needs, Spec};
use crate::engine::{Job, JobId, Rules};
use crate::error::{Error, ErrorKind, RefusalKind, Result};
use crate::runtime::fit::{Fit, Fitter, Input};
use crate::runtime::model::{Compiled, Prepared, Prompter};
use crate::runtime::options::first_given;
use crate::runtime::{BackendKind, RequestSettings, Shortened};
use crate::text::{Message, Role, Tokenizer};

const SPARE_TOKENS: usize = 16;

fn generating_field(settings: &RequestSettings) -> Option<&'static str> {
    let (sampling, usual) = (settings.sampling, RequestSettings::DEFAULT_SAMPLING);
    first_given([
        ("`max_tokens`", settings.max_tokens.is_some()),
        ("`temperature`", sampling.temperature != usual.temperature),
        ("`seed`", sampling.seed != usual.seed),
        ("a sampling filter or penalty", sampling != usual),
        ("`stop`", !settings.stop.is_empty()),
        ("thinking", settings.thinking),
        ("`logprobs`", settings.logprobs > 0),
        ("--verbatim", settings.verbatim),
        ("--examples", settings.examples.is_some()),
        ("streaming", settings.stream),
    ])
}

pub fn not_a_closed_set() -> Error {
    BackendKind::Laya.refuse(
        "scores options and does not generate, so it needs --choice or a schema that is an enum of \
         plain values",
        "--choice or an enum, or a model that generates",
    )
}

pub fn admit(needs: &Needs) -> Result<()> {
    (needs.closed_set.as_ref().map(drop)).ok_or_else(not_a_closed_set)
}

pub fn refuse(setting: &str) -> Error {
    ErrorKind::InvalidInput.because(format!(
        "{setting} means nothing to a Laya model, which scores options and does not generate; \
         leave it out"
    ))
}

pub struct Questioner {
    pub format: LayaFormat,
    pub compiler: Compiler,
    pub context: usize,
}

impl Prompter for Questioner {
    fn tokenizer(&self) -> &Arc<Tokenizer> {
        &self.format.tokenizer
    }

    fn template_source(&self) -> Option<&str> {
        None
    }

    fn compile(&self, spec: &Spec) -> Result<Compiled> {
        let constraint = self.compiler.compile(spec)?;
        admit(constraint.needs())?;
        Ok(Compiled {
            kind: spec.kind(),
            constraint,
            shown: None,
            is_shortened: false,
            longest_option: 0,
        })
    }

    fn prepare(
        &self,
        id: JobId,
        input: &Input,
        settings: &RequestSettings,
        compiled: Option<&Compiled>,
    ) -> Result<Prepared> {
        let messages = input.whole()?;
        if let Some(field) = messages.iter().find_map(Message::extra_field) {
            return Err(refuse(&format!("a turn's `{field}`")));
        }
        let constraint = compiled.ok_or_else(not_a_closed_set)?.constraint.clone();
        if let Some(field) = generating_field(settings) {
            return Err(refuse(field));
        }
        let instructions = match &messages[..] {
            [user] if user.role == Role::User => settings.system.as_deref().unwrap_or_default(),
            [system, user] if (system.role, user.role) == (Role::System, Role::User) => {
                &system.content
            }
            _ => return Err(refuse("a conversation of several turns")),
        };
        let question = self.question(instructions, &constraint.labels())?;
        let (state, tokens_dropped) = self.state(&question, input, messages, settings.truncate)?;
        let tokens = self.format.sequence(&question, &state);
        let shortened = [
            (tokens_dropped > 0).then_some(Shortened::Input),
            (question.tokens_cut > 0).then_some(Shortened::Question),
        ];
        Ok(Prepared {
            rendered: String::from_utf8_lossy(&self.format.tokenizer.decode(&tokens)?).into(),
            tokens_dropped,
            names_sources: false,
            shortened: shortened.into_iter().flatten().collect(),
            job: Job {
                rules: Rules::scored(constraint),
                confidence: settings.confidence,
                ..Job::new(id, tokens, 0)
            },
        })
    }
}

impl Questioner {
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
        truncate: bool,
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
        let is_cut_last = truncate && matches!(input, Input::Turns(_));
        let fitter = Fitter {
            room: room + if is_cut_last { SPARE_TOKENS } else { 0 },
            truncate,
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
                ..
            } => {
                let spare = state.drain(room.min(state.len())..).count();
                Ok((state, tokens_dropped + spare))
            }
            Fit::TooLong(size) => Err(ErrorKind::ContextExceeded.because(format!(
                "the state has {size}, and the context of {context} leaves {room} beside the \
                 instructions and the options; shorten it{}",
                if truncate {
                    ""
                } else {
                    ", or add --truncate-input"
                }
            ))),
        }
    }
}
