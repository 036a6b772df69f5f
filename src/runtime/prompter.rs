//! A conversation and its settings to a job for a model that generates.

use std::sync::{Arc, OnceLock};

use super::dispatch::BackendKind;
use super::fit::{Fit, Fitter, Input, beginning};
use super::model::{Compiled, Prepared, Prompter, Setup};
use super::options::{RequestSettings, Wrapping};
use super::report::Shortened;
use crate::constraint::{
    ASK_FOR_RESULT, Compiler, Constraint, Passage, Preamble, RESULT_OPENING, Spec, TASK_OPENING,
    TaskInput, Thinking, option_spellings,
};

use crate::engine::{Job, JobId, Lead, Rules};
use crate::error::{Error, ErrorKind, Result};

use crate::text::{ChatTemplate, Message, Prompt, Role, Tokenizer};

const MAX_DEFAULT_TOKENS: usize = 4096;
const MAX_PREAMBLE_TOKENS: usize = 96;
/// How much of a text is compared with the examples.
const COMPARED_BYTES: usize = 64 << 10;

pub const STOP_WITH_CONSTRAINT: &str =
    "cannot be used with a constraint, since it could cut a valid result short";

pub struct ChatPrompter {
    tokenizer: Arc<Tokenizer>,
    template: Option<ChatTemplate>,
    /// A run with no constraint needs none.
    compiler: OnceLock<Result<Compiler>>,
    follow_up: OnceLock<Option<Arc<[u32]>>>,
    is_raw: bool,
    shows_constraint: bool,
    backend: BackendKind,
    context: usize,
}

/// The chat template that the options call for.
pub fn template(setup: &Setup) -> Result<Option<ChatTemplate>> {
    let template = match setup.options.wrapping {
        Wrapping::Raw => None,
        _ => ChatTemplate::load(&setup.files)?,
    };
    if setup.options.wrapping == Wrapping::Chat && template.is_none() {
        return Err(ErrorKind::InvalidInput
            .because("--chat: this model has no chat template; leave --chat out"));
    }
    Ok(template)
}

/// Refuses settings that need what the model or the request lacks.
pub fn check_settings(
    template: Option<&ChatTemplate>,
    settings: &RequestSettings,
    spec_kind: Option<&str>,
) -> Result<()> {
    let fault = match spec_kind {
        _ if settings.thinking && template.is_none() => {
            "--thinking on needs a chat template, and this run has none"
        }
        _ if settings.examples.is_some() && template.is_none() => {
            "--examples needs a chat template, and this run has none"
        }
        Some("json_schema") => return Ok(()),
        _ if settings.verbatim => "--verbatim needs a JSON Schema",
        Some("choice") => return Ok(()),
        _ if settings.confidence => {
            "--confidence needs a JSON Schema or a choice; --logprobs works for any text"
        }
        _ => return Ok(()),
    };
    Err(ErrorKind::InvalidInput.because(fault))
}

/// A prompt that fits the context.
struct Fitted {
    prompt: Prompt,
    /// The request's own, as they were cut.
    turns: Vec<Message>,
    tokens_dropped: usize,
    /// What each of the user's texts was cut to.
    bytes: usize,
}

impl Prompter for ChatPrompter {
    fn tokenizer(&self) -> &Arc<Tokenizer> {
        &self.tokenizer
    }

    fn template_source(&self) -> Option<&str> {
        self.template.as_ref().map(ChatTemplate::source)
    }

    fn compile(&self, spec: &Spec) -> Result<Compiled> {
        let constraint = self.compiler()?.compile(spec)?;
        self.backend.admit(constraint.needs())?;
        let (shown, is_shortened) = self.shown(spec)?;
        let options = constraint.choices();
        let mut longest_option = 0;
        for (_, text) in option_spellings(options.unwrap_or_default(), shown.is_some()) {
            longest_option = longest_option.max(self.tokenizer.encode(&text)?.len());
        }
        Ok(Compiled {
            kind: spec.kind(),
            longest_option,
            constraint,
            shown,
            is_shortened,
        })
    }

    fn prepare(
        &self,
        id: JobId,
        input: &Input,
        settings: &RequestSettings,
        compiled: Option<&Compiled>,
    ) -> Result<Prepared> {
        check_settings(self.template.as_ref(), settings, compiled.map(|it| it.kind))?;
        if compiled.is_some() && !settings.stop.is_empty() {
            return Err(ErrorKind::InvalidInput.because(format!("`stop` {STOP_WITH_CONSTRAINT}")));
        }
        let messages = input.whole()?;
        if let (None, Some(field)) = (
            &self.template,
            messages.iter().find_map(Message::extra_field),
        ) {
            return Err(ErrorKind::InvalidInput.because(format!(
                "a turn's `{field}` needs a chat template, and this run has none; leave it out"
            )));
        }
        let shown = compiled.and_then(|compiled| compiled.shown.as_deref());
        let constraint = compiled.map(|compiled| &*compiled.constraint);
        let own_text = beginning(messages.last().map_or("", |it| &it.content), COMPARED_BYTES);
        let examples = (settings.examples.as_deref()).map(|it| (it, it.nearest(own_text)));
        // A token has about four bytes, so this is a quarter of the context.
        let example_turns = examples.as_ref().map(|(examples, nearest)| {
            examples.turns(nearest, self.context, constraint, shown.is_some())
        });
        let example_turns = example_turns.transpose()?.unwrap_or_default();
        let least_reply = compiled.map_or(0, |it| it.longest_option).max(1);
        let Fitted {
            prompt,
            turns,
            tokens_dropped,
            bytes,
        } = self.fit(
            input,
            messages,
            settings,
            (shown, &example_turns),
            least_reply,
        )?;
        let shortened = [
            (tokens_dropped > 0).then_some(Shortened::Input),
            compiled.and_then(|it| it.is_shortened.then_some(Shortened::Constraint)),
        ];
        let left = self.context - prompt.tokens.len();
        let max_tokens = settings.max_tokens.unwrap_or(MAX_DEFAULT_TOKENS).min(left);
        let is_told = shown.is_some() && !prompt.continues;

        let (own, all) = (input.texts(bytes), turns.iter().map(|turn| &*turn.content));
        let is_verbatim = settings.verbatim || constraint.is_some_and(Constraint::has_verbatim);
        let passage = || {
            Passage::new(
                own.iter().map(|(name, text)| (&**name, *text)),
                settings.verbatim,
            )
        };
        let task = TaskInput {
            text: Vec::from_iter(settings.system.as_deref().into_iter().chain(all))
                .join("\n")
                .into(),
            passage: is_verbatim.then(|| passage().into()),
        };
        let takes_preamble = is_told && constraint.is_some_and(Constraint::takes_preamble);
        let mut rules = match (
            compiled,
            self.lead(&prompt, settings, max_tokens, takes_preamble)?,
        ) {
            (None, Lead::None) => Rules::default(),
            (_, lead) => Rules::new(
                self.compiler()?,
                compiled.map(|it| it.constraint.clone()),
                &task,
                lead,
            ),
        };
        if is_told {
            rules = rules.shown(turns.last().map_or("", |turn| &turn.content));
        }
        if let Some((examples, nearest)) = &examples {
            rules.weigh_options(|option| examples.vote(nearest, option));
        }
        let can_probe = is_told && self.template.is_some() && left > TASK_OPENING.len();
        if can_probe && !settings.verbatim && constraint.is_some_and(Constraint::depends_on_task) {
            rules = rules.probing(&task.text, self.tokenizer.encode(TASK_OPENING)?);
        }
        Ok(Prepared {
            job: Job {
                continues: prompt.continues,
                sampling: settings.sampling,
                repeat_last_n: settings.repeat_last_n,
                rules,
                stop: settings.stop.clone(),
                logprobs: settings.logprobs,
                confidence: settings.confidence,
                stream: settings.stream,
                ..Job::new(id, prompt.tokens, max_tokens)
            },
            rendered: prompt.text,
            names_sources: is_verbatim && own.len() > 1,
            tokens_dropped,
            shortened: shortened.into_iter().flatten().collect(),
        })
    }
}

impl ChatPrompter {
    pub fn new(setup: &Setup) -> Result<Self> {
        Ok(Self {
            template: template(setup)?,
            tokenizer: Arc::new(Tokenizer::load(&setup.files)?),
            compiler: OnceLock::new(),
            follow_up: OnceLock::new(),
            is_raw: setup.options.wrapping == Wrapping::Raw,
            shows_constraint: setup.options.shows_constraint(),
            backend: setup.placement.backend,
            context: setup.context,
        })
    }

    fn compiler(&self) -> Result<&Compiler> {
        let compiler = (self.compiler).get_or_init(|| Compiler::new(self.tokenizer.clone()));
        compiler.as_ref().map_err(Error::clone)
    }

    /// The tokens that end the model's turn and ask it for the answer alone.
    fn follow_up(&self) -> Option<Arc<[u32]>> {
        const REPLY: &str = "The reply so far.";
        let follow_up = || {
            let turns = [
                (Role::User, "Hello"),
                (Role::Assistant, REPLY),
                (Role::User, ASK_FOR_RESULT),
            ];
            let messages = turns.map(|(role, text)| Message::new(role, text));
            let prompt = self
                .template
                .as_ref()?
                .prompt(&self.tokenizer, &messages, false)
                .ok()?;
            let text = prompt.text.split_once(REPLY)?.1.trim_start();
            let mut tokens = self.tokenizer.encode_with_control(text).ok()?;
            let ends = self.tokenizer.end_tokens();
            if !ends.contains(tokens.first()?) {
                tokens.insert(0, *ends.first()?);
            }
            Some(tokens.into())
        };
        self.follow_up.get_or_init(follow_up).clone()
    }

    /// What comes between the prompt and the answer. A model that `takes_preamble` would not know
    /// from the constraint that its answer has begun.
    fn lead(
        &self,
        prompt: &Prompt,
        settings: &RequestSettings,
        max_tokens: usize,
        takes_preamble: bool,
    ) -> Result<Lead> {
        if self.thinks_in_tags(settings) {
            return Ok(Lead::Thinking(Thinking {
                opened: prompt.thinking_open,
                tags: prompt.think_tags,
                budget: settings.thinking_budget.unwrap_or(max_tokens / 2),
            }));
        }
        let follow_up = (settings.thinking || takes_preamble)
            .then(|| self.follow_up())
            .flatten();
        let Some(mut follow_up) = follow_up
            .filter(|_| !prompt.continues)
            .map(|it| it.to_vec())
        else {
            let fault = "--thinking on needs a last turn of the user's, and a chat template that takes several turns";
            return if settings.thinking {
                Err(ErrorKind::InvalidInput.because(fault))
            } else {
                Ok(Lead::None)
            };
        };
        if takes_preamble {
            follow_up.extend(self.tokenizer.encode_exact(RESULT_OPENING.as_bytes())?);
        }
        if settings.thinking {
            let usual = max_tokens.saturating_sub(follow_up.len()) * 3 / 4;
            let budget = settings.thinking_budget.unwrap_or(usual);
            return Ok(Lead::Reasoning { budget, follow_up });
        }
        let left = self.context - prompt.tokens.len();
        Ok((left / 2)
            .checked_sub(follow_up.len())
            .map_or(Lead::None, |room| {
                Lead::Preamble(Preamble {
                    budget: room.min(MAX_PREAMBLE_TOKENS),
                    answer_budget: max_tokens,
                    spare: left - max_tokens,
                    follow_up: follow_up.into(),
                })
            }))
    }

    fn thinks_in_tags(&self, settings: &RequestSettings) -> bool {
        settings.thinking
            && self
                .template
                .as_ref()
                .is_some_and(ChatTemplate::supports_thinking)
    }

    /// The fullest description of `spec` that takes at most a quarter of the context, and whether
    /// there is a fuller one.
    fn shown(&self, spec: &Spec) -> Result<(Option<Arc<str>>, bool)> {
        if !self.shows_constraint {
            return Ok((None, false));
        }
        let room = self.context / 4;
        for (index, text) in spec.prompts().into_iter().enumerate() {
            if text.len() < room || self.tokenizer.encode(&text)?.len() <= room {
                return Ok((Some(text.into()), index > 0));
            }
        }
        Ok((None, true))
    }

    /// Leaves `least_reply` tokens of the context or more.
    fn fit(
        &self,
        input: &Input,
        whole: Vec<Message>,
        settings: &RequestSettings,
        (shown, examples): (Option<&str>, &[Message]),
        least_reply: usize,
    ) -> Result<Fitted> {
        let (context, truncate) = (self.context, settings.truncate);
        let wanted = (settings.max_tokens).unwrap_or(MAX_DEFAULT_TOKENS.min(context.div_ceil(4)));
        let reply = least_reply.max(if truncate { wanted } else { 0 });
        let fitter = Fitter {
            room: context.saturating_sub(reply),
            truncate,
            system: settings.system.as_deref().unwrap_or_default(),
            encode: &|text| self.encode(text),
            lay_out: &|turns| {
                let mut messages = turns.clone();
                add_system_turn(&mut messages, settings.system.as_deref(), shown);
                let first = usize::from(messages[0].role == Role::System);
                messages.splice(first..first, examples.iter().cloned());
                let prompt = self.render(&messages, self.thinks_in_tags(settings))?;
                let tokens = prompt.tokens.len();
                Ok(((prompt, turns), tokens))
            },
        };
        let size = match fitter.fit(input, whole)? {
            Fit::Fits {
                prompt: (prompt, turns),
                tokens_dropped,
                bytes,
            } => {
                return Ok(Fitted {
                    prompt,
                    turns,
                    tokens_dropped,
                    bytes,
                });
            }
            Fit::TooLong(size) => size,
        };
        let advice = match least_reply {
            _ if truncate => format!(
                "cutting the user's text cannot leave room for {reply} tokens, so lower -n or \
                 shorten the system turn"
            ),
            1 => "shorten it, or add --truncate-input".to_owned(),
            _ => {
                format!("the longest option has {least_reply}; shorten it, or add --truncate-input")
            }
        };
        Err(ErrorKind::ContextExceeded.because(format!(
            "the prompt has {size} and the context holds {context}, reply included; {advice}"
        )))
    }

    fn encode(&self, text: &str) -> Result<Vec<u32>> {
        match self.is_raw {
            true => self.tokenizer.encode_with_control(text),
            false => self.tokenizer.encode(text),
        }
    }

    fn render(&self, messages: &[Message], thinking: bool) -> Result<Prompt> {
        if let Some(template) = &self.template {
            return template.prompt(&self.tokenizer, messages, thinking);
        }
        let raw = self.is_raw;
        let text = match messages {
            [user] if user.role == Role::User => user.content.clone(),
            [system, user] if !raw && (system.role, user.role) == (Role::System, Role::User) => {
                format!("{}\n\n{}", system.content, user.content)
            }
            _ if raw => {
                return Err(ErrorKind::InvalidInput
                    .because("--raw takes a plain prompt, with no system turn or conversation"));
            }
            _ => {
                return Err(ErrorKind::InvalidInput.because(
                    "a conversation needs a chat template, and this model has none; give `prompt`",
                ));
            }
        };
        Ok(Prompt {
            tokens: self.tokenizer.with_bos(self.encode(&text)?),
            text,
            ..Prompt::default()
        })
    }
}

/// A conversation's own system turn stands in place of `system`. `shown` follows either.
fn add_system_turn(messages: &mut Vec<Message>, system: Option<&str>, shown: Option<&str>) {
    let own = (messages[0].role == Role::System).then(|| messages.remove(0));
    let text = own.as_ref().map(|turn| turn.content.as_str()).or(system);
    let parts: Vec<_> = text.into_iter().chain(shown).collect();
    if !parts.is_empty() {
        let mut turn = Message::new(Role::System, parts.join("\n\n"));
        turn.name = own.and_then(|own| own.name);
        messages.insert(0, turn);
    }
}
