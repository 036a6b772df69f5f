//! The tokens that a parser allows, found without trying most of them.
//!
//! Where the lexer takes any plain text of some length, all plain tokens up to that length are
//! allowed at once and only the rest are tried. These are llguidance's slices, but each trie is
//! built when first needed: building them all costs more than a short run.

use std::sync::{Arc, LazyLock, Mutex, OnceLock};

use derivre::StateID;
use llguidance::earley::{BiasComputer, ParserRecognizer};
use rustc_hash::FxHashMap;
use toktrie::{ApproximateTokEnv, SimpleVob, TokEnv, TokRxInfo, TokTrie};

use super::trie::{self, Trie};

use crate::text::Tokenizer;

/// The most characters in the plain tokens of each slice, longest first.
const SLICE_LENGTHS: [Option<usize>; 3] = [None, Some(16), Some(8)];
/// The deepest that the trie can be.
const MAX_TOKEN_BYTES: usize = u16::MAX as usize;
const SUBSUME_BUDGET: u64 = 1000;
const MAX_MASK_BYTES: usize = 8 << 20;

/// The parser is only ever given bytes, so its own vocabulary is a single end token.
pub static NO_VOCABULARY: LazyLock<TokEnv> = LazyLock::new(|| {
    let trie = TokTrie::from(&TokRxInfo::new(1, 0), &[vec![0xFE]]);
    Arc::new(ApproximateTokEnv::new(trie))
});

/// Empty for a token that is never allowed as text.
pub fn text_of(tokenizer: &Tokenizer, token: u32) -> &[u8] {
    let bytes = tokenizer.token_bytes(token);
    let is_text = !tokenizer.is_control(token) && !tokenizer.end_tokens().contains(&token);
    // No UTF-8 has this byte, and llguidance marks its own special tokens with it.
    let is_usable = !bytes.contains(&0xFF) && bytes.len() <= MAX_TOKEN_BYTES;
    if is_text && is_usable { bytes } else { &[] }
}

/// Lexemes that every grammar must carry, in this order, for the slices to be tested.
pub fn slices() -> Vec<String> {
    let counts = SLICE_LENGTHS.map(|max| max.map_or("+".to_owned(), |max| format!("{{1,{max}}}")));
    let slice = |count| format!(r#"[^"\\\x00-\x1F\x7F]{count}"#);
    counts.map(slice).into()
}

pub struct Tries {
    tokenizer: Arc<Tokenizer>,
    sorted: Vec<u32>,
    pub all: Trie,
    /// The tokens with a `"`, which alone can leave a JSON string.
    quoted: OnceLock<(SimpleVob, Trie)>,
    /// The tokens with a backslash.
    escaped: OnceLock<(SimpleVob, Trie)>,
    /// Each slice's tokens, and a trie of all the others.
    slices: [OnceLock<(SimpleVob, Trie)>; SLICE_LENGTHS.len()],
}

impl Tries {
    pub fn new(tokenizer: Arc<Tokenizer>) -> Self {
        let size = tokenizer.vocabulary_size() as u32;
        let sorted = trie::sorted(size, |token| text_of(&tokenizer, token));
        let texts = sorted.iter().map(|&it| (it, tokenizer.token_bytes(it)));
        Self {
            all: Trie::new(texts),
            tokenizer,
            sorted,
            quoted: OnceLock::new(),
            escaped: OnceLock::new(),
            slices: Default::default(),
        }
    }

    pub fn no_tokens(&self) -> SimpleVob {
        SimpleVob::alloc(self.tokenizer.vocabulary_size())
    }

    /// The tokens that are `wanted`, and a trie of them or of the others.
    fn select(&self, wanted: impl Fn(&[u8]) -> bool, in_trie: bool) -> (SimpleVob, Trie) {
        let mut set = self.no_tokens();
        for token in 0..self.tokenizer.vocabulary_size() as u32 {
            set.set(token as usize, wanted(text_of(&self.tokenizer, token)));
        }
        let is_kept = |token: &&u32| set.is_allowed(**token) == in_trie;
        let tokens = self.sorted.iter().filter(is_kept);
        let trie = Trie::new(tokens.map(|&token| (token, self.tokenizer.token_bytes(token))));
        (set, trie)
    }

    pub fn quoted(&self) -> &(SimpleVob, Trie) {
        self.quoted
            .get_or_init(|| self.select(|text| text.contains(&b'"'), true))
    }

    pub fn escaped(&self) -> &(SimpleVob, Trie) {
        self.escaped
            .get_or_init(|| self.select(|text| text.contains(&b'\\'), true))
    }

    fn slice(&self, index: usize) -> &(SimpleVob, Trie) {
        self.slices[index].get_or_init(|| {
            let is_plain = |c: char| !matches!(c, '"' | '\\' | ..='\x1F' | '\x7F');
            let lengths = 1..=SLICE_LENGTHS[index].unwrap_or(usize::MAX);
            let fits =
                |text: &str| text.chars().all(is_plain) && lengths.contains(&text.chars().count());
            self.select(|text| str::from_utf8(text).is_ok_and(fits), false)
        })
    }

    fn mask(&self, parser: &mut ParserRecognizer) -> SimpleVob {
        let state = parser.lexer_state();
        let lexer = parser.lexer_mut();
        let slice = (0..SLICE_LENGTHS.len()).find(|&index| {
            lexer.subsume_possible(state)
                && (lexer.check_subsume(state, index, SUBSUME_BUDGET, None)).unwrap_or(false)
        });
        let (mut mask, others) = match slice.map(|index| self.slice(index)) {
            Some((plain, others)) => (plain.clone(), others),
            None => (self.no_tokens(), &self.all),
        };
        others.allow(&mut mask, parser, &[]);
        mask
    }
}

/// By lexer state: the allowed tokens that surely stay inside the lexeme.
#[derive(Default)]
pub struct KnownMasks(Mutex<FxHashMap<StateID, SimpleVob>>);

impl KnownMasks {
    pub fn bytes(&self) -> usize {
        let known = self.0.lock().expect("no holder panics");
        known.len() * (known.values().next()).map_or(0, |mask| size_of_val(mask.as_slice()))
    }
}

/// Which of the allowed tokens to find.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum MaskScope {
    All,
    /// All, where the grammar is one lexeme, so that they depend on the lexer's state alone.
    Regular,
    /// Those without a quote, which cannot leave a JSON string, so the lexer's state decides them.
    Unquoted,
}

pub struct Search<'a> {
    pub tries: &'a Tries,
    pub known: &'a KnownMasks,
    pub scope: MaskScope,
}

impl BiasComputer for Search<'_> {
    fn compute_bias(&self, parser: &mut ParserRecognizer, _: &[u8]) -> SimpleVob {
        let tries = self.tries;
        if self.scope == MaskScope::All {
            return tries.mask(parser);
        }
        let mut known = self.known.0.lock().expect("no holder panics");
        let state = parser.lexer_state();
        if let Some(mask) = known.get(&state) {
            return mask.clone();
        }
        let mut mask = tries.mask(parser);
        if self.scope == MaskScope::Unquoted {
            mask.sub(&tries.quoted().0);
        }
        if known.len() * size_of_val(mask.as_slice()) > MAX_MASK_BYTES {
            known.clear();
        }
        known.insert(state, mask.clone());
        mask
    }

    fn trie(&self) -> &TokTrie {
        NO_VOCABULARY.tok_trie()
    }
}
