//! A conversation to the prompt that the model was trained on.
#![allow(unused_variables)]

use serde::{Deserialize, Serialize};

use super::Tokenizer;
use crate::error::Result;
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

/// `Send + Sync`.
pub struct ChatTemplate {}

impl ChatTemplate {
    /// `None` if the model has no template.
    pub fn load(files: &ModelFiles) -> Result<Option<Self>> {
        todo!()
    }

    pub fn source(&self) -> &str {
        todo!()
    }

    pub fn supports_thinking(&self) -> bool {
        todo!()
    }

    /// The prompt for the assistant's next turn. A system turn opens the user's turn where the
    /// template has no place for it.
    pub fn prompt(
        &self,
        tokenizer: &Tokenizer,
        messages: &[Message],
        thinking: bool,
    ) -> Result<Prompt> {
        todo!()
    }
}
