//! What Laya reads: `[CLS] question [SEP] [MASK] option [MASK] option … [SEP] state [SEP]`, with
//! the question and the options cut as they were in training.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::Value;

use crate::error::{ErrorKind, Result};
use crate::source::{ModelFiles, read_json};
use crate::text::Tokenizer;

const MAX_OPTION_TOKENS: usize = 48;
/// What the options are cut to leave the instructions.
const INSTRUCTION_ROOM: usize = 16;
const MIN_INSTRUCTION_TOKENS: usize = 8;
/// With its marker.
const MIN_OPTION_TOKENS: usize = 4;

pub struct LayaFormat {
    pub tokenizer: Arc<Tokenizer>,
    start: u32,
    separator: u32,
    /// Stands before each option, and nowhere else.
    pub marker: u32,
    marker_spelling: String,
    /// The tokens that the instructions and the options share.
    question_length: usize,
}

/// A sequence up to its state.
pub struct Question {
    pub tokens: Vec<u32>,
    /// Cut off the instructions and the options.
    pub tokens_cut: usize,
    /// The first two options that the cut has made the same.
    pub twins: Option<[usize; 2]>,
}

impl LayaFormat {
    pub fn new(
        files: &ModelFiles,
        tokenizer: Arc<Tokenizer>,
        question_length: usize,
    ) -> Result<Self> {
        let settings = files.companion("tokenizer/tokenizer_config.json");
        let settings: Value = settings.map_or(Ok(Value::Null), |path| read_json(&path))?;
        let special = |key: &str, usual: &str| {
            let named = settings[key].as_str().or(settings[key]["content"].as_str());
            let spelling = named.unwrap_or(usual).to_owned();
            let Some(token) = tokenizer.token_id(&spelling) else {
                return Err(ErrorKind::InvalidModelFile.because(format!(
                    "the tokenizer has no {spelling:?}, which is Laya's {key}"
                )));
            };
            Ok((token, spelling))
        };
        let (marker, marker_spelling) = special("mask_token", "[MASK]")?;
        Ok(Self {
            start: special("cls_token", "[CLS]")?.0,
            separator: special("sep_token", "[SEP]")?.0,
            marker,
            marker_spelling,
            question_length,
            tokenizer,
        })
    }

    /// Any part of a sequence.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        self.tokenizer
            .encode(&text.replace(&self.marker_spelling, " "))
    }

    pub fn question(&self, instructions: &str, options: &[String]) -> Result<Question> {
        let mut instructions = self.encode(&format!("choice question: {instructions}"))?;
        let marked = |option| Ok([vec![self.marker], self.encode(&format!(" {option}"))?].concat());
        let mut options = options.iter().map(marked).collect::<Result<Vec<_>>>()?;
        let length = |options: &[Vec<u32>]| options.iter().map(Vec::len).sum::<usize>();
        let whole = instructions.len() + length(&options);

        (options.iter_mut()).for_each(|option| option.truncate(1 + MAX_OPTION_TOKENS));
        if length(&options) + INSTRUCTION_ROOM > self.question_length {
            let share =
                self.question_length.saturating_sub(INSTRUCTION_ROOM) / options.len().max(1);
            (options.iter_mut()).for_each(|option| option.truncate(share.max(MIN_OPTION_TOKENS)));
        }
        let left = self.question_length.saturating_sub(length(&options));
        instructions.truncate(left.max(MIN_INSTRUCTION_TOKENS));

        let mut seen = HashMap::new();
        let twin = |(index, option)| Some([seen.insert(option, index)?, index]);
        let separator = &[self.separator][..];
        Ok(Question {
            tokens: [
                &[self.start],
                &instructions[..],
                separator,
                &options.concat(),
                separator,
            ]
            .concat(),
            tokens_cut: whole - instructions.len() - length(&options),
            twins: options.iter().enumerate().find_map(twin),
        })
    }

    pub fn sequence(&self, question: &Question, state: &[u32]) -> Vec<u32> {
        [&question.tokens, state, &[self.separator]].concat()
    }
}

impl Question {
    /// How many tokens of a state fit beside it in a sequence of `length`.
    pub fn room(&self, length: usize) -> usize {
        length.saturating_sub(self.tokens.len() + 1)
    }
}
