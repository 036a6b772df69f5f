//! The matcher of a schema's grammar, behind the normalizer.

use std::sync::Arc;

use llguidance::earley::Parser;
use toktrie::{Recognizer, SimpleVob};

use super::normalizer::{Normalizer, Pending, Tape};
use super::spellings::Spellings;
use crate::backend::Allowed;
use crate::constraint::Matcher;
use crate::constraint::earley::{apply, check_limits, forced_bytes, refuel, rejected, roll_back};
use crate::constraint::masks::{KnownMasks, MaskScope, Search};
use crate::constraint::rules::Rules;
use crate::constraint::schema::{END, Inside, Schema};
use crate::constraint::trie::Trie;
use crate::constraint::vocabulary::Vocabulary;
use crate::error::Result;

pub struct Grammar {
    parser: Parser,
    pub vocabulary: Arc<Vocabulary>,
    pub schema: Arc<Schema>,
    known: Arc<KnownMasks>,
    pub spellings: Arc<Spellings>,
    tape: Tape,
    /// How many bytes were written at the start and after each token.
    lengths: Vec<usize>,
    /// The text that must be written next, and those of its tokens that are certain.
    forced: Option<(Vec<u8>, Vec<u32>)>,
}

/// What a token would do to the text.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Preview {
    pub added: Vec<u8>,
    pub held: Vec<u8>,
}

impl Grammar {
    pub fn new(
        rules: &Rules,
        schema: Arc<Schema>,
        vocabulary: Arc<Vocabulary>,
        spellings: Spellings,
    ) -> Self {
        let (parser, known) = rules.start();
        Self {
            parser,
            vocabulary,
            schema,
            known,
            spellings: Arc::new(spellings),
            tape: Tape::default(),
            lengths: vec![0],
            forced: None,
        }
    }

    pub fn consumed(&self) -> usize {
        self.lengths.len() - 1
    }

    /// The normalized text, without what is held.
    pub fn text(&self) -> &[u8] {
        &self.tape.text
    }

    pub fn held(&self) -> &[u8] {
        self.tape.held_at(self.tape.written.len())
    }

    /// The length of the text after this many tokens.
    fn length_after(&self, tokens: usize) -> usize {
        self.tape.states[self.lengths[tokens]].length
    }

    /// The most tokens after which the text is at most `length` bytes long and nothing is held.
    pub fn tokens_within(&self, length: usize) -> usize {
        let states = &self.tape.states;
        let fitting = (self.lengths).partition_point(|&written| states[written].length <= length);
        let is_clean = |&written: &usize| states[written].held.is_none();
        (self.lengths[..fitting].iter().rposition(is_clean)).unwrap_or(0)
    }

    /// Runs `work`, and keeps on the tape whatever it wrote. The parser stays where it was.
    fn normalize<T>(&mut self, work: impl FnOnce(&mut Normalizer) -> T) -> T {
        self.parser.with_recognizer(|parser| {
            parser.trie_started("normalizer");
            let result = work(&mut Normalizer {
                tape: &mut self.tape,
                parser,

                schema: &self.schema,
                spellings: &self.spellings,
            });
            parser.trie_finished();
            result
        })
    }

    /// Runs `work` after `bytes`, if they are allowed, and takes everything back.
    pub fn peek<T>(&mut self, bytes: &[u8], work: impl FnOnce(&mut Normalizer) -> T) -> Option<T> {
        let result = self.normalize(|normalizer| normalizer.write(bytes).then(|| work(normalizer)));
        self.tape.truncate(self.lengths[self.consumed()]);
        result
    }

    /// `None` if `bytes` are not allowed.
    pub fn preview(&mut self, bytes: &[u8]) -> Option<Preview> {
        let length = self.tape.text.len();
        self.peek(bytes, |Normalizer { tape, .. }| Preview {
            added: tape.text[length..].to_vec(),
            held: tape.held_at(tape.written.len()).to_vec(),
        })
    }

    /// What the held bytes add to the text if the output ends here; `None` if it may not.
    pub fn ending(&mut self) -> Option<Vec<u8>> {
        self.peek(&[], |normalizer| normalizer.ending())?
    }

    /// The text that the grammar leaves no choice about, that of a finished number included.
    pub fn certain_text(&mut self) -> Result<Vec<u8>> {
        let (number, mut text) = self.certain_parts()?;
        text.splice(..0, number);
        Ok(text)
    }

    fn certain_parts(&mut self) -> Result<(Vec<u8>, Vec<u8>)> {
        let number = match self.tape.state().held {
            None => Some(Vec::new()),
            Some((Pending::Number, _)) => self.peek(&[], |it| it.finished_number()).flatten(),
            Some(_) => None,
        };
        let Some(number) = number else {
            return Ok(Default::default());
        };
        apply(&mut self.parser, &number)?;
        let mut text = forced_bytes(&mut self.parser)?;
        text.pop_if(|last| *last == END);
        roll_back(&mut self.parser, number.len())?;
        Ok((number, text))
    }

    /// What the model is made to write next: the certain text, up to where it may have a spelling
    /// of its own.
    fn forced_text(&mut self) -> Result<Vec<u8>> {
        let state = self.tape.state();
        if let Some((Pending::Temporal, _)) = state.held {
            return Ok(self.peek(&[], only_way).unwrap_or_default());
        }
        if state.is_indented && state.inside == Inside::Nothing {
            return Ok(Vec::new());
        }
        let (_, text) = self.certain_parts()?;
        let length = self.peek(&[], |normalizer| {
            // Where a value starts that the certain text leaves unfinished.
            let mut open = normalizer.takes_temporal(&state).then_some(0);
            for (index, &byte) in text.iter().enumerate() {
                if !normalizer.try_push_byte(byte) {
                    return open.unwrap_or(index);
                }
                let next = normalizer.tape.state();
                match (next.inside, next.held) {
                    (Inside::Nothing, Some(_)) => open = open.or(Some(index)),
                    (Inside::Nothing, None) if state.is_indented && b",[{".contains(&byte) => {
                        return index + 1;
                    }
                    (Inside::Nothing, None) => open = None,
                    _ if open.is_none() && normalizer.takes_temporal(&next) => {
                        open = Some(index + 1);
                    }
                    _ => {}
                }
            }
            open.unwrap_or(text.len())
        });
        Ok(text[..length.unwrap_or(0)].to_vec())
    }

    fn forced_parts(&mut self) -> Result<(Vec<u8>, Vec<u32>)> {
        if self.forced.is_none() {
            refuel(&mut self.parser);
            let (text, vocabulary) = (self.forced_text()?, self.vocabulary.clone());
            let trie = &vocabulary.tries().all;
            let split = |normalizer: &mut Normalizer| {
                vocabulary.split(&text, |tail| {
                    trie.find(normalizer, tail, |_, length| length > tail.len())
                })
            };
            let tokens = (!text.is_empty()).then(|| self.peek(&text, split));
            let tokens = tokens.flatten().unwrap_or_default();
            check_limits(&self.parser)?;
            self.forced = Some((text, tokens));
        }
        Ok(self.forced.clone().unwrap_or_default())
    }

    /// Adds the tokens of `trie` that agree with `forced` and suit the normalizer.
    fn search(&mut self, mask: &mut SimpleVob, trie: &Trie, forced: &[u8]) {
        self.peek(forced, |normalizer| trie.allow(mask, normalizer, forced));
    }

    /// Whether the text is in a string, where a token without a quote or a backslash has no other
    /// meaning than in JSON.
    fn is_in_plain_string(&mut self) -> bool {
        let state = self.tape.state();
        state.inside != Inside::Nothing
            && state.held.is_none()
            && self.peek(&[], |it| it.takes_temporal(&state)) == Some(false)
    }
}

/// The bytes that must follow within a held spelling.
fn only_way(normalizer: &mut Normalizer) -> Vec<u8> {
    let mut way = Vec::new();
    while normalizer.tape.state().held.is_some() {
        let next = Vec::from_iter((0..0xFF).filter(|&byte| normalizer.byte_allowed(byte)));
        let [only] = next[..] else { break };
        normalizer.write(&[only]);
        way.push(only);
    }
    way
}

impl Matcher for Grammar {
    fn allowed(&mut self) -> Result<Option<Allowed>> {
        let (forced, tokens) = self.forced_parts()?;
        if let Some(&first) = tokens.first() {
            return Ok(Some(Allowed::Few(Arc::new([first]))));
        }
        let vocabulary = self.vocabulary.clone();
        let tries = vocabulary.tries();
        let mut mask;
        if forced.is_empty() && self.is_in_plain_string() {
            let search = Search {
                tries,
                known: &self.known,
                scope: MaskScope::Unquoted,
            };
            mask = self.parser.compute_bias(&search, &[]);
            if self.spellings.marks().has_backslashes {
                let (tokens, trie) = tries.escaped();
                mask.sub(tokens);
                self.search(&mut mask, trie, &[]);
            }
            self.search(&mut mask, &tries.quoted().1, &[]);
        } else {
            mask = tries.no_tokens();
            self.search(&mut mask, &tries.all, &forced);
        }
        check_limits(&self.parser)?;
        Ok(vocabulary.allowed(mask, self.ending().is_some()))
    }

    fn forced(&mut self) -> Result<Vec<u32>> {
        Ok(self.forced_parts()?.1)
    }

    fn consume(&mut self, token: u32) -> Result<()> {
        let (vocabulary, length) = (self.vocabulary.clone(), self.tape.text.len());
        let written = vocabulary.text(token);
        if written.is_empty() || !self.normalize(|normalizer| normalizer.write(written)) {
            check_limits(&self.parser)?;
            return Err(rejected(format_args!("token {token}")));
        }
        self.lengths.push(self.tape.written.len());
        self.forced = None;
        let added = self.tape.text[length..].to_vec();
        apply(&mut self.parser, &added)
    }

    fn rollback(&mut self, tokens: usize) -> Result<()> {
        let length = self.tape.text.len();
        self.lengths.truncate(self.lengths.len() - tokens);
        self.tape.truncate(self.lengths[self.consumed()]);
        self.forced.take_if(|_| tokens > 0);
        roll_back(&mut self.parser, length - self.tape.text.len())
    }

    fn is_complete(&mut self) -> bool {
        let is_last = |normalizer: &mut Normalizer| {
            normalizer.ending().is_some() && !(0..0xFF).any(|byte| normalizer.byte_allowed(byte))
        };
        self.peek(&[], is_last) == Some(true)
    }

    fn piece(&self, index: usize) -> Option<&[u8]> {
        Some(&self.tape.text[self.length_after(index)..self.length_after(index + 1)])
    }

    fn rest(&mut self) -> Vec<u8> {
        self.ending().unwrap_or_else(|| self.held().to_vec())
    }
}
