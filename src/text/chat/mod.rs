//! A conversation to the prompt that the model was trained on.

mod dialect;
mod formats;
mod message;
mod probe;
mod shield;
mod thinking;

use std::borrow::Cow;
use std::sync::OnceLock;

use minijinja::context;

pub use message::{Function, Message, Role, ToolCall};
pub use thinking::ThinkTags;

use super::jinja::Template;
use super::{Tokenizer, load};
use crate::error::{Error, ErrorKind, Result};
use crate::source::ModelFiles;
use dialect::Dialect;
use formats::Format;
use probe::{Place, Probe};
use shield::Shield;
use thinking::ThinkingMode;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Prompt {
    /// As the template wrote it, for showing.
    pub text: String,
    /// With one BOS at most. Only the template's own control tokens are control tokens.
    pub tokens: Vec<u32>,
    /// Whether the prompt ends inside a thought, so that the output shows only the closing tag.
    /// Never so with thinking off.
    pub thinking_open: bool,
    pub think_tags: ThinkTags,
    /// Whether the prompt ends inside the assistant's text.
    pub continues: bool,
}

pub struct ChatTemplate {
    source: String,
    format: Option<&'static Format>,
    /// Compiled on first use: a broken template must not stand in the way of a raw prompt.
    compiled: OnceLock<Result<Template>>,
    has_system_turn: OnceLock<bool>,
    thinking_mode: OnceLock<Option<ThinkingMode>>,
}

/// What a template is given beside the turns.
#[derive(Clone, Copy)]
struct Options<'a> {
    /// Without it, the BOS and the EOS are spelled as nothing.
    tokenizer: Option<&'a Tokenizer>,
    thinking: bool,
    dialect: Dialect,
}

impl ChatTemplate {
    /// The model's own, or else one for the format that its turn markers show. `None` for a base
    /// model.
    pub fn load(files: &ModelFiles) -> Result<Option<Self>> {
        if let Some(source) = load::chat_template(files)?.filter(|it| !it.trim().is_empty()) {
            return Ok(Some(Self::new(source)));
        }
        let format = Format::of(&Tokenizer::load(files)?, &load::model_name(files)?)?;
        Ok(format.map(|format| Self {
            format: Some(format),
            ..Self::new(format.source())
        }))
    }

    pub fn new(source: String) -> Self {
        Self {
            source,
            format: None,
            compiled: OnceLock::new(),
            has_system_turn: OnceLock::new(),
            thinking_mode: OnceLock::new(),
        }
    }

    pub fn source(&self) -> &str {
        &self.source
    }

    /// The name of the built-in format, where the model has no template of its own.
    pub fn built_in_format(&self) -> Option<&'static str> {
        self.format.map(|format| format.name)
    }

    pub fn supports_thinking(&self) -> bool {
        self.thinking_mode().is_some()
    }

    fn thinking_mode(&self) -> Option<ThinkingMode> {
        let render = |messages: &[Message], thinking| {
            let options = Options {
                tokenizer: None,
                thinking,
                dialect: Dialect::USUAL,
            };
            self.render(messages, options)
        };
        *(self.thinking_mode).get_or_init(|| ThinkingMode::detect(&self.source, render))
    }

    /// The prompt for the assistant's next turn, or for the rest of the last turn if that is the
    /// assistant's. A system turn opens the user's turn where the template has no place for it;
    /// anything else that it would leave out is refused.
    pub fn prompt(
        &self,
        tokenizer: &Tokenizer,
        messages: &[Message],
        thinking: bool,
    ) -> Result<Prompt> {
        let mut options = Options {
            tokenizer: Some(tokenizer),
            thinking,
            dialect: Dialect::USUAL,
        };
        let messages = self.arrange(continuable(messages, thinking)?, &mut options)?;
        let shield = Shield::new(tokenizer, [&as_json(&messages), self.source()])?;
        let hidden = Vec::from_iter(messages.iter().map(|turn| shield.hide_message(turn)));
        let continues = ends_with_reply(&hidden);
        let mode = self.thinking_mode();
        let tags = mode.map(|mode| mode.tags).unwrap_or_default();
        let mut text = match continues {
            true => self.render_unfinished(hidden, shield.blank, options)?,
            false => self.render(&hidden, options)?,
        };
        let left_open = !continues && self.source.contains(tags.open) && tags.is_left_open(&text);
        // Where the template cannot switch thinking off, the thought is given as empty.
        if !thinking && left_open {
            text += &tags.ending();
        } else if !thinking && !continues && mode.is_some_and(|mode| mode.has_no_switch) {
            text.extend([tags.open, tags.padding, &tags.ending()]);
        }
        let tokens = tokenizer.encode_restoring(&text, |text| shield.restore(text))?;
        if tokens.is_empty() {
            return Err(invalid(
                "the model's chat template wrote nothing for these messages; --raw leaves it out",
            ));
        }
        Ok(Prompt {
            text: shield.restore(&text).into_owned(),
            tokens: tokenizer.with_bos(tokens),
            thinking_open: left_open && thinking,
            think_tags: tags,
            continues,
        })
    }

    /// Reshapes the turns so that the template leaves nothing out. Sets the dialect.
    fn arrange<'m>(
        &self,
        messages: &'m [Message],
        options: &mut Options,
    ) -> Result<Cow<'m, [Message]>> {
        let mut messages = Cow::Borrowed(messages);
        if messages.iter().any(|turn| turn.role == Role::System) && !self.has_system_turn(*options)
        {
            messages = fold_system_turns(&messages).into();
        }
        let roles = Vec::from_iter(messages.iter().map(|turn| turn.role));
        let is_plain = matches!(roles[..], [Role::User] | [Role::System, Role::User])
            && messages.iter().all(|turn| turn.extra_field().is_none());
        if is_plain {
            return Ok(messages);
        }
        let mut left_out = self.choose_dialect(&messages, options)?;
        // Some write the system turn only with a user's turn that comes last.
        if left_out.is_some_and(|place| place.turn == 0 && roles[0] == Role::System) {
            messages = fold_system_turns(&messages).into();
            left_out = self.choose_dialect(&messages, options)?;
        }
        let Some(Place { turn, field }) = left_out else {
            return Ok(messages);
        };
        let advice = match field {
            "tool_call_id" => "put the results right after their calls, in the same order",
            "content" => "move its text to another turn",
            _ => "leave it out, or write it in `content`",
        };
        Err(invalid(format!(
            "the model's chat template has no place for `{field}` of this {} turn; {advice}",
            as_json(&messages[turn].role).trim_matches('"')
        )))
    }

    /// Takes the first dialect that the template writes whole, or says what it leaves out.
    fn choose_dialect(&self, messages: &[Message], options: &mut Options) -> Result<Option<Place>> {
        let probe = Probe::new(messages);
        let mut closest: Option<Result<Place>> = None;
        for dialect in Dialect::candidates(messages) {
            options.dialect = dialect;
            let rendered = self.render(&probe.messages, *options);
            let Some(fault) = rendered.map(|text| probe.left_out(&text)).transpose() else {
                return Ok(None);
            };
            // Prefer reporting an omission: a render error may only mean the wrong dialect.
            let reach = |fault: &Result<Place>| fault.as_ref().ok().map(|place| place.turn);
            if (closest.as_ref()).is_none_or(|closest| reach(&fault) > reach(closest)) {
                closest = Some(fault);
            }
        }
        closest.transpose()
    }

    /// Up to the end of the last turn's text, which `mark` finds whatever the template puts after.
    fn render_unfinished(
        &self,
        mut messages: Vec<Message>,
        mark: char,
        options: Options,
    ) -> Result<String> {
        let last = messages.len() - 1;
        messages[last].content.push(mark);
        let mut text = self.render(&messages, options)?;
        let reply = messages[last].content.trim_start();
        let Some(start) = text.rfind(reply) else {
            return Err(invalid(
                "the model's chat template changes the text of the last assistant turn, so it \
                 cannot be continued; leave any thought out of it",
            ));
        };
        text.truncate(start + reply.len() - mark.len_utf8());
        Ok(text)
    }

    fn render(&self, messages: &[Message], options: Options) -> Result<String> {
        let template = self
            .compiled
            .get_or_init(|| Template::compile(&self.source))
            .as_ref()
            .map_err(Clone::clone)?;
        let spelling = |token: fn(&Tokenizer) -> Option<u32>| {
            let bytes = (options.tokenizer).and_then(|it| Some(it.token_bytes(token(it)?)));
            String::from_utf8_lossy(bytes.unwrap_or_default()).into_owned()
        };
        let variables = context! {
            messages => options.dialect.messages(messages)?,
            tools => (),
            documents => (),
            bos_token => spelling(|tokenizer| tokenizer.declared_bos),
            eos_token => spelling(|tokenizer| tokenizer.end_tokens().first().copied()),
            add_generation_prompt => !ends_with_reply(messages),
            enable_thinking => options.thinking,
        };
        let calls = messages.iter().flat_map(|turn| &turn.tool_calls);
        let arguments: usize = calls.map(|call| 1 + call.function.arguments.len()).sum();
        template.render(
            variables,
            messages.len() + arguments,
            as_json(messages).len(),
        )
    }

    /// Some templates raise an error at a system turn, and some leave it out in silence.
    fn has_system_turn(&self, options: Options) -> bool {
        *self.has_system_turn.get_or_init(|| {
            let turns = [Role::System, Role::User].map(|role| Message::new(role, "Hello"));
            let left_out = self.choose_dialect(&turns, &mut { options });
            left_out.is_ok_and(|place| place.is_none_or(|place| place.turn != 0))
        })
    }
}

fn invalid(message: impl ToString) -> Error {
    ErrorKind::InvalidInput.because(message)
}

/// It holds every text of the turns.
fn as_json(turns: &(impl serde::Serialize + ?Sized)) -> String {
    serde_json::to_string(turns).expect("turns have only strings for keys")
}

fn ends_with_reply(messages: &[Message]) -> bool {
    (messages.last()).is_some_and(|turn| turn.role == Role::Assistant)
}

/// Refuses a last assistant turn that cannot be continued. To continue an empty one is to start it.
fn continuable(messages: &[Message], thinking: bool) -> Result<&[Message]> {
    match messages {
        _ if !ends_with_reply(messages) => Ok(messages),
        _ if thinking => Err(invalid(
            "a last assistant turn is continued, so no thought can come before it; leave out that \
             turn or --thinking on",
        )),
        [.., last] if !last.tool_calls.is_empty() => Err(invalid(
            "a last assistant turn with `tool_calls` cannot be continued; add the tool's result",
        )),
        [earlier @ .., last]
            if *last == Message::new(Role::Assistant, "") && !ends_with_reply(earlier) =>
        {
            Ok(earlier)
        }
        _ => Ok(messages),
    }
}

fn fold_system_turns(messages: &[Message]) -> Vec<Message> {
    let mut folded: Vec<Message> = Vec::new();
    let mut after_system = false;
    for turn in messages {
        match (folded.last_mut(), turn.role) {
            (Some(open), Role::System | Role::User) if after_system && open.name == turn.name => {
                open.content.extend(["\n\n", &turn.content])
            }
            (_, Role::System) => folded.push(Message {
                role: Role::User,
                ..turn.clone()
            }),
            _ => folded.push(turn.clone()),
        }
        after_system = turn.role == Role::System;
    }
    folded
}
