//! Fits the user's text into the context.

use crate::error::{ErrorKind, Result};
use crate::text::{Message, Role};

/// A longer text is counted a piece at a time, which bounds the tokenizer's time and memory.
const PIECE_BYTES: usize = 64 << 10;
/// A field is cut no shorter: below this it is likelier a name or a label than a document.
const LEAST_FIELD_BYTES: usize = 64;

pub enum Input<'a> {
    Turns(Vec<Message>),
    Fields {
        /// Makes the user's turn, with each field cut to the given number of bytes.
        render: &'a dyn Fn(usize) -> Result<String>,
        /// The name and the text of each field that goes into it.
        texts: Vec<(String, String)>,
    },
}

pub enum Fit<T> {
    Fits {
        prompt: T,
        tokens_dropped: usize,
        /// What each of the user's texts was cut to.
        bytes: usize,
    },
    /// With the size of the whole, in words.
    TooLong(String),
}

/// The beginning of `text` that has about `bytes` bytes.
pub fn beginning(text: &str, bytes: usize) -> &str {
    &text[..text.ceil_char_boundary(bytes)]
}

impl Input<'_> {
    /// The user's own texts with their names, each cut to `bytes`.
    pub fn texts(&self, bytes: usize) -> Vec<(String, &str)> {
        match self {
            Self::Fields { texts, .. } => (texts
                .iter()
                .map(|(name, it)| (name.clone(), beginning(it, bytes))))
            .collect(),
            Self::Turns(turns) => {
                let own = turns
                    .iter()
                    .enumerate()
                    .filter(|(_, it)| it.role == Role::User);
                own.map(|(index, it)| (format!("messages/{index}"), beginning(&it.content, bytes)))
                    .collect()
            }
        }
    }

    /// Fails if no one says anything.
    pub fn whole(&self) -> Result<Vec<Message>> {
        let turns = self.turns(usize::MAX)?;
        let speaks = |turn: &Message| turn.role != Role::System && !turn.content.trim().is_empty();
        match turns.iter().any(speaks) {
            true => Ok(turns),
            false => Err(ErrorKind::InvalidInput.because("the prompt is empty")),
        }
    }

    /// With each of the user's texts cut to `bytes`.
    fn turns(&self, bytes: usize) -> Result<Vec<Message>> {
        let cut = |turn: &Message| Message {
            content: match turn.role {
                Role::User => beginning(&turn.content, bytes).to_owned(),
                _ => turn.content.clone(),
            },
            role: turn.role,
            name: turn.name.clone(),
            tool_calls: turn.tool_calls.clone(),
            tool_call_id: turn.tool_call_id.clone(),
        };
        Ok(match self {
            Self::Turns(turns) => turns.iter().map(cut).collect(),
            Self::Fields { render, .. } => vec![Message::new(Role::User, render(bytes)?)],
        })
    }
}

/// How a model's prompts are made and measured.
pub struct Fitter<'a, T> {
    /// The most tokens that a prompt may have.
    pub room: usize,
    pub truncate: bool,
    /// The system text that `lay_out` adds.
    pub system: &'a str,
    pub encode: &'a dyn Fn(&str) -> Result<Vec<u32>>,
    /// A prompt, and its length in tokens.
    pub lay_out: &'a dyn Fn(Vec<Message>) -> Result<(T, usize)>,
}

impl<T> Fitter<'_, T> {
    /// `whole` is the `input` uncut. To truncate, the longest texts are all cut to one length.
    pub fn fit(&self, input: &Input, whole: Vec<Message>) -> Result<Fit<T>> {
        let original = self.truncate.then(|| whole.clone());
        let size = match self.attempt(whole)? {
            Fit::TooLong(size) => size,
            fits => return Ok(fits),
        };
        let Some(whole) = original else {
            return Ok(Fit::TooLong(size));
        };
        let least = match input {
            Input::Turns(_) => 1,
            Input::Fields { .. } => LEAST_FIELD_BYTES,
        };
        let mut too_long = whole.iter().map(|turn| turn.content.len()).sum();
        let (mut fitting, mut best, mut bytes) = (0, None, least);
        // Doubles before it bisects, so that no attempt is much longer than the context.
        while bytes > fitting && bytes >= least {
            match self.attempt(input.turns(bytes)?)? {
                Fit::Fits { prompt, .. } => (fitting, best) = (bytes, Some(prompt)),
                Fit::TooLong(_) => too_long = bytes,
            }
            bytes = (2 * fitting).min(usize::midpoint(fitting, too_long));
        }
        let Some(prompt) = best else {
            return Ok(Fit::TooLong(size));
        };
        let [all, kept] = [whole, input.turns(fitting)?].map(|it| self.count(&it, usize::MAX));
        Ok(Fit::Fits {
            prompt,
            tokens_dropped: all?.saturating_sub(kept?).max(1),
            bytes: fitting,
        })
    }

    fn attempt(&self, turns: Vec<Message>) -> Result<Fit<T>> {
        let bytes: usize = self.texts(&turns).map(str::len).sum();
        let far_too_many = 2 * self.room;
        if bytes > PIECE_BYTES && self.count(&turns, far_too_many)? > far_too_many {
            return Ok(Fit::TooLong(format!("over {far_too_many} tokens")));
        }
        Ok(match (self.lay_out)(turns)? {
            (_, tokens) if tokens > self.room => Fit::TooLong(format!("{tokens} tokens")),
            (prompt, _) => Fit::Fits {
                prompt,
                tokens_dropped: 0,
                bytes: usize::MAX,
            },
        })
    }

    fn texts<'a>(&'a self, turns: &'a [Message]) -> impl Iterator<Item = &'a str> {
        (turns.iter().map(|turn| &*turn.content)).chain([self.system])
    }

    /// About how many tokens the texts have. Stops counting past `enough`.
    fn count(&self, turns: &[Message], enough: usize) -> Result<usize> {
        let mut tokens = 0;
        for mut text in self.texts(turns) {
            while !text.is_empty() && tokens <= enough {
                let piece = beginning(text, PIECE_BYTES);
                tokens += (self.encode)(piece)?.len();
                text = &text[piece.len()..];
            }
        }
        Ok(tokens)
    }
}
