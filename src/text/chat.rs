//! A conversation to the prompt that the model was trained on.

use std::sync::OnceLock;

use minijinja::context;
use minijinja::value::Serde;
use serde::{Deserialize, Serialize};

use super::jinja::Template;
use super::shield::Shield;
use super::{Tokenizer, load};
use crate::error::{ErrorKind, Result};
use crate::source::ModelFiles;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    #[serde(alias = "developer")]
    System,
    User,
    Assistant,
    Tool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Message {
    pub role: Role,
    pub content: String,
}

impl Message {
    pub fn new(role: Role, content: impl Into<String>) -> Self {
        Self {
            role,
            content: content.into(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Prompt {
    /// As the template wrote it, for showing.
    pub text: String,
    /// With one BOS at most. Only the template's own control tokens are control tokens.
    pub tokens: Vec<u32>,
    /// Whether the prompt ends inside `<think>`, so that the output shows only the closing tag.
    /// Never so with thinking off.
    pub thinking_open: bool,
}

pub struct ChatTemplate {
    source: String,
    /// Compiled on first use: a broken template must not stand in the way of a raw prompt.
    compiled: OnceLock<Result<Template>>,
    has_system_turn: OnceLock<bool>,
}

impl ChatTemplate {
    /// `None` if the model has no template.
    pub fn load(files: &ModelFiles) -> Result<Option<Self>> {
        Ok(load::chat_template(files)?
            .filter(|source| !source.trim().is_empty())
            .map(Self::new))
    }

    pub fn new(source: String) -> Self {
        Self {
            source,
            compiled: OnceLock::new(),
            has_system_turn: OnceLock::new(),
        }
    }

    pub fn source(&self) -> &str {
        &self.source
    }

    pub fn supports_thinking(&self) -> bool {
        self.source.contains("enable_thinking") || self.source.contains("<think>")
    }

    /// The prompt for the assistant's next turn. A system turn opens the user's turn where the
    /// template has no place for it.
    pub fn prompt(
        &self,
        tokenizer: &Tokenizer,
        messages: &[Message],
        thinking: bool,
    ) -> Result<Prompt> {
        let contents = messages.iter().map(|message| message.content.as_str());
        let shield = Shield::new(tokenizer, contents.chain([self.source()]))?;
        let mut hidden: Vec<_> = messages
            .iter()
            .map(|message| Message::new(message.role, shield.hide(&message.content)))
            .collect();
        if messages.iter().any(|message| message.role == Role::System)
            && !self.has_system_turn(tokenizer)
        {
            hidden = fold_system_turns(hidden);
        }
        let mut text = self.render(tokenizer, &hidden, thinking)?;
        let left_open = self.source.contains("<think>") && text.trim_end().ends_with("<think>");
        if left_open && !thinking {
            // This template cannot switch thinking off, so the thought is given as empty.
            text.push_str("\n</think>\n\n");
        }
        let tokens = tokenizer.encode_restoring(&text, |text| shield.restore(text))?;
        if tokens.is_empty() {
            return Err(ErrorKind::InvalidInput.because(
                "the model's chat template wrote nothing for these messages; --raw leaves it out",
            ));
        }
        Ok(Prompt {
            text: shield.restore(&text).into_owned(),
            tokens: tokenizer.with_bos(tokens),
            thinking_open: left_open && thinking,
        })
    }

    fn render(
        &self,
        tokenizer: &Tokenizer,
        messages: &[Message],
        thinking: bool,
    ) -> Result<String> {
        let template = self
            .compiled
            .get_or_init(|| Template::compile(&self.source))
            .as_ref()
            .map_err(Clone::clone)?;
        let spelling = |token: Option<u32>| {
            String::from_utf8_lossy(token.map_or(&[], |token| tokenizer.token_bytes(token)))
                .into_owned()
        };
        let variables = context! {
            messages => Serde(messages),
            tools => (),
            documents => (),
            bos_token => spelling(tokenizer.declared_bos),
            eos_token => spelling(tokenizer.end_tokens().first().copied()),
            add_generation_prompt => true,
            enable_thinking => thinking,
        };
        template.render(
            variables,
            messages.len(),
            messages.iter().map(|message| message.content.len()).sum(),
        )
    }

    /// Some templates raise an error at a system turn, and some leave it out in silence.
    fn has_system_turn(&self, tokenizer: &Tokenizer) -> bool {
        const PROBE: &str = "Is there a place for this system turn?";
        *self.has_system_turn.get_or_init(|| {
            let messages = [
                Message::new(Role::System, PROBE),
                Message::new(Role::User, "Hello"),
            ];
            self.render(tokenizer, &messages, false)
                .is_ok_and(|text| text.contains(PROBE))
        })
    }
}

fn fold_system_turns(messages: Vec<Message>) -> Vec<Message> {
    let mut folded: Vec<Message> = Vec::new();
    let mut after_system = false;
    for Message { role, content } in messages {
        match (folded.last_mut(), role) {
            (Some(open), Role::System | Role::User) if after_system => {
                open.content.extend(["\n\n", &content])
            }
            (_, Role::System) => folded.push(Message::new(Role::User, content)),
            _ => folded.push(Message::new(role, content)),
        }
        after_system = role == Role::System;
    }
    folded
}
