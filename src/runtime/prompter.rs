//! A conversation and its settings to a job for a model that generates.

use std::sync::{Arc, OnceLock};

use super::dispatch::BackendKind;
use super::fit::{Fit, Fitter, Input};
use super::model::{Compiled, Prepared, Prompter, Setup};
use super::options::{RequestSettings, Wrapping};
use super::report::Shortened;
use crate::constraint::{
    ASK_FOR_RESULT, Compiler, Preamble, RESULT_OPENING, Spec, TASK_OPENING, Thinking,
    option_spellings,
};

use crate::engine::{Job, JobId, Lead, Rules};
use crate::error::{Error, ErrorKind, Result};

use crate::text::{ChatTemplate, Message, Prompt, Role, Tokenizer};

const MAX_DEFAULT_TOKENS: usize = 4096;
const MAX_PREAMBLE_TOKENS: usize = 96;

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

pub fn check_thinking(template: Option<&ChatTemplate>, settings: &RequestSettings) -> Result<()> {
    if settings.thinking && !template.is_some_and(ChatTemplate::supports_thinking) {
        return Err(ErrorKind::InvalidInput
            .because("--thinking on: this model's chat template has no thinking mode"));
    }
    Ok(())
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
        check_thinking(self.template.as_ref(), settings)?;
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
        let least_reply = compiled.map_or(0, |it| it.longest_option).max(1);
        let ((prompt, turns), tokens_dropped) =
            self.fit(input, messages, settings, shown, least_reply)?;
        let question = turns.last().map_or("", |turn| &turn.content);
        let texts = turns.iter().map(|turn| &*turn.content);
        let input = Arc::from(
            Vec::from_iter(settings.system.as_deref().into_iter().chain(texts)).join("\n"),
        );
        let shortened = [
            (tokens_dropped > 0).then_some(Shortened::Input),
            compiled.and_then(|it| it.is_shortened.then_some(Shortened::Constraint)),
        ];
        let left = self.context - prompt.tokens.len();
        let max_tokens = settings.max_tokens.unwrap_or(MAX_DEFAULT_TOKENS).min(left);
        let constraint = compiled.map(|compiled| compiled.constraint.clone());
        let takes_preamble = shown.is_some()
            && !prompt.continues
            && constraint.as_ref().is_some_and(|it| it.takes_preamble());
        let lead = if settings.thinking {
            Lead::Thinking(Thinking {
                opened: prompt.thinking_open,
                tags: prompt.think_tags,
                budget: settings.thinking_budget.unwrap_or(max_tokens / 2),
            })
        } else if let Some(preamble) = takes_preamble
            .then(|| self.preamble(max_tokens, left))
            .flatten()
        {
            Lead::Preamble(preamble)
        } else {
            Lead::None
        };
        let is_told = shown.is_some() && !prompt.continues;
        let mut probe = Vec::new();
        if is_told
            && self.template.is_some()
            && constraint.as_ref().is_some_and(|it| it.depends_on_task())
        {
            probe = self.tokenizer.encode(TASK_OPENING)?;
            probe.retain(|_| left > TASK_OPENING.len());
        }
        let rules = match (constraint, lead) {
            (None, Lead::None) => Rules::default(),
            (constraint, lead) => Rules::new(self.compiler()?, constraint, &input, lead),
        };
        let rules = if is_told {
            rules.shown(question)
        } else {
            rules
        };
        let rules = if probe.is_empty() {
            rules
        } else {
            rules.probing(&input, probe)
        };
        Ok(Prepared {
            job: Job {
                continues: prompt.continues,
                sampling: settings.sampling,
                repeat_last_n: settings.repeat_last_n,
                rules,
                stop: settings.stop.clone(),
                logprobs: settings.logprobs,
                stream: settings.stream,
                ..Job::new(id, prompt.tokens, max_tokens)
            },
            rendered: prompt.text,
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
            tokens.extend(
                self.tokenizer
                    .encode_exact(RESULT_OPENING.as_bytes())
                    .ok()?,
            );
            Some(tokens.into())
        };
        self.follow_up.get_or_init(follow_up).clone()
    }

    /// For an answer of up to `max_tokens`, where the context has `left`.
    fn preamble(&self, max_tokens: usize, left: usize) -> Option<Preamble> {
        let follow_up = self.follow_up()?;
        Some(Preamble {
            budget: (left / 2)
                .checked_sub(follow_up.len())?
                .min(MAX_PREAMBLE_TOKENS),
            answer_budget: max_tokens,
            spare: left - max_tokens,
            follow_up,
        })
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

    /// The prompt, which leaves `least_reply` tokens of the context or more, the turns that it was
    /// made of, and how many tokens were cut from them.
    fn fit(
        &self,
        input: &Input,
        whole: Vec<Message>,
        settings: &RequestSettings,
        shown: Option<&str>,
        least_reply: usize,
    ) -> Result<((Prompt, Vec<Message>), usize)> {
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
                let prompt = self.render(&messages, settings.thinking)?;
                let tokens = prompt.tokens.len();
                Ok(((prompt, turns), tokens))
            },
        };
        let size = match fitter.fit(input, whole)? {
            Fit::Fits {
                prompt,
                tokens_dropped,
            } => return Ok((prompt, tokens_dropped)),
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
