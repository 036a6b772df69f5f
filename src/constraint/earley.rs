//! The matcher of any rules, on llguidance's Earley parser.

use std::fmt::Display;
use std::sync::Arc;

use llguidance::earley::{BiasComputer, Parser, ParserRecognizer};
use toktrie::{Recognizer, SimpleVob, TokTrie};

use super::Matcher;
use super::masks::{KnownMasks, Search, Wanted};
use super::rules::{NO_VOCABULARY, Rules};

use super::vocabulary::Vocabulary;
use crate::backend::Allowed;
use crate::error::{Error, RefusalKind, Result};

pub fn rejected(what: impl Display) -> Error {
    let reason = format!("{what} is not allowed here");
    RefusalKind::ConstraintRejected.because(reason).into()
}

/// Fails if the parser has run into one of its limits.
pub fn check_limits(parser: &Parser) -> Result<()> {
    parser
        .get_error()
        .map_or(Ok(()), |error| Err(too_hard(error.message())))
}

fn too_hard(error: impl Display) -> Error {
    let reason = format!("the constraint is too costly to follow: {error}");
    RefusalKind::SchemaUnsupported.because(reason).into()
}

pub struct Earley {
    parser: Parser,
    vocabulary: Arc<Vocabulary>,
    known: Arc<KnownMasks>,
    is_regular: bool,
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
            is_regular: rules.is_regular,
            consumed: Vec::new(),
            forced: None,
        }
    }

    fn forced_text(&mut self) -> &[u8] {
        self.parser.force_bytes()
    }

    fn may_end(&mut self) -> bool {
        self.forced_text().is_empty() && self.parser.is_accepting()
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
            wanted: if self.is_regular {
                Wanted::Regular
            } else {
                Wanted::All
            },
        };
        let forced = self.parser.currently_forced_bytes().to_vec();
        let mask = self.parser.compute_bias(&search, &forced);
        check_limits(&self.parser)?;
        let may_end = self.may_end();
        Ok(self.vocabulary.allowed(mask, may_end))
    }

    fn forced(&mut self) -> Result<Vec<u32>> {
        if self.forced.is_none() {
            let text = self.forced_text().to_vec();
            let trie = &self.vocabulary.tries().all;
            let can_grow = |tail: &[u8]| {
                (self.parser).with_recognizer(|parser| {
                    trie.find(parser, tail, |_, length| length > tail.len())
                })
            };
            self.forced = Some(match text.is_empty() {
                true => Vec::new(),
                false => self.vocabulary.split(&text, can_grow),
            });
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
        self.may_end() && !can_go_on(&mut self.parser)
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
        let found = (0..0xFF)
            .filter(|&byte| parser.byte_allowed(byte))
            .take(most)
            .collect();
        parser.trie_finished();
        found
    })
}

/// The parser renews its budget of work only when it is asked for a mask, so this asks for none.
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
