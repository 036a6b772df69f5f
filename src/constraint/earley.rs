//! The matcher of any rules, on llguidance's Earley parser.

use std::fmt::Display;
use std::sync::Arc;

use derivre::NextByte;
use llguidance::earley::{BiasComputer, Parser, ParserRecognizer};
use toktrie::{Recognizer, SimpleVob, TokTrie};

use super::Matcher;
use super::masks::{KnownMasks, MaskScope, NO_VOCABULARY, Search};
use super::rules::Rules;

use super::vocabulary::Vocabulary;
use crate::backend::Allowed;
use crate::error::{Error, RefusalKind, Result};

/// Forced text is found in pieces of this size, since a few nested repeats can force gigabytes.
const MAX_FORCED_BYTES: usize = 4096;

pub fn rejected(what: impl Display) -> Error {
    let reason = format!("{what} is not allowed here");
    RefusalKind::ConstraintRejected.because(reason).into()
}

/// Fails if the parser has run into one of its limits.
pub fn check_limits(parser: &Parser) -> Result<()> {
    let error = parser.get_error();
    error.map_or(Ok(()), |error| Err(too_hard(error.message())))
}

fn too_hard(error: impl Display) -> Error {
    let reason = format!("the constraint is too costly to follow: {error}");
    RefusalKind::SchemaUnsupported.because(reason).into()
}

pub struct Earley {
    parser: Parser,
    vocabulary: Arc<Vocabulary>,
    known: Arc<KnownMasks>,
    scope: MaskScope,
    /// The length of each token consumed.
    consumed: Vec<usize>,
    forced: Option<Vec<u32>>,
}

impl Earley {
    pub fn new(rules: &Rules, vocabulary: Arc<Vocabulary>) -> Self {
        let (parser, known) = rules.start();
        Self {
            parser,
            vocabulary,
            known,
            scope: match rules.is_regular {
                true => MaskScope::Regular,
                false => MaskScope::All,
            },
            consumed: Vec::new(),
            forced: None,
        }
    }
}

impl Matcher for Earley {
    fn allowed(&mut self) -> Result<Option<Allowed>> {
        if let Some(&first) = self.forced()?.first() {
            return Ok(Some(Allowed::Few(Arc::new([first]))));
        }
        let search = Search {
            tries: self.vocabulary.tries(),
            known: &self.known,
            scope: self.scope,
        };
        let mask = self.parser.compute_bias(&search, &[]);
        check_limits(&self.parser)?;
        Ok(self.vocabulary.allowed(mask, self.parser.is_accepting()))
    }

    fn forced(&mut self) -> Result<Vec<u32>> {
        if self.forced.is_none() {
            let text = forced_bytes(&mut self.parser)?;
            let trie = &self.vocabulary.tries().all;
            let mut tokens = Vec::new();
            if !text.is_empty() {
                apply(&mut self.parser, &text)?;
                tokens = self.vocabulary.split(&text, |tail| {
                    (self.parser).with_recognizer(|parser| {
                        trie.find(parser, tail, |_, length| length > tail.len())
                    })
                });
                roll_back(&mut self.parser, text.len())?;
            }
            self.forced = Some(tokens);
            check_limits(&self.parser)?;
        }
        Ok(self.forced.clone().unwrap_or_default())
    }

    fn consume(&mut self, token: u32) -> Result<()> {
        let text = self.vocabulary.text(token);
        if text.is_empty() || self.parser.apply_token(text, 0).is_err() {
            check_limits(&self.parser)?;
            return Err(rejected(format_args!("token {token}")));
        }
        self.consumed.push(text.len());
        self.forced = None;
        Ok(())
    }

    fn rollback(&mut self, tokens: usize) -> Result<()> {
        if tokens > 0 {
            let dropped = self.consumed.drain(self.consumed.len() - tokens..);
            roll_back(&mut self.parser, dropped.sum())?;
            self.forced = None;
        }
        Ok(())
    }

    fn is_complete(&mut self) -> bool {
        self.parser.is_accepting() && !can_go_on(&mut self.parser)
    }
}

pub fn apply(parser: &mut Parser, text: &[u8]) -> Result<()> {
    if !text.is_empty() && parser.apply_token(text, 0).is_err() {
        check_limits(parser)?;
        return Err(rejected(String::from_utf8_lossy(text)));
    }
    Ok(())
}

/// The beginning of the text that must come next. The parser stays where it was.
pub fn forced_bytes(parser: &mut Parser) -> Result<Vec<u8>> {
    let mut text = Vec::new();
    while text.len() < MAX_FORCED_BYTES
        && !parser.is_accepting()
        && let Some(byte) = only_byte(parser)
    {
        apply(parser, &[byte])?;
        text.push(byte);
    }
    roll_back(parser, text.len())?;
    Ok(text)
}

fn only_byte(parser: &mut Parser) -> Option<u8> {
    let hint = parser.with_recognizer(|parser| {
        let state = parser.lexer_state();
        parser.lexer_mut().next_byte(state)
    });
    match hint {
        NextByte::ForcedByte(byte) => Some(byte),
        _ if let [byte] = next_bytes(parser, 2)[..] => Some(byte),
        _ => None,
    }
}

pub fn roll_back(parser: &mut Parser, bytes: usize) -> Result<()> {
    if bytes > 0 {
        parser.rollback(bytes).map_err(too_hard)?;
        // That cache is keyed on the row's number, which another text may now reach.
        parser.invalidate_bias_cache();
    }
    Ok(())
}

pub fn can_go_on(parser: &mut Parser) -> bool {
    !next_bytes(parser, 1).is_empty()
}

/// Up to `most` of the bytes that may come next.
pub fn next_bytes(parser: &mut Parser, most: usize) -> Vec<u8> {
    parser.with_recognizer(|parser| {
        parser.trie_started("next_bytes");
        let allowed = (0..0xFF).filter(|&byte| parser.byte_allowed(byte));
        let found = allowed.take(most).collect();
        parser.trie_finished();
        found
    })
}

/// Resets the work budget, which the parser does only when computing a mask, with an empty mask.
pub fn refuel(parser: &mut Parser) {
    struct NoMask;
    impl BiasComputer for NoMask {
        fn compute_bias(&self, _: &mut ParserRecognizer, _: &[u8]) -> SimpleVob {
            self.trie().alloc_token_set()
        }

        fn trie(&self) -> &TokTrie {
            NO_VOCABULARY.tok_trie()
        }
    }
    parser.invalidate_bias_cache();
    parser.compute_bias(&NoMask, &[]);
    parser.invalidate_bias_cache();
}
