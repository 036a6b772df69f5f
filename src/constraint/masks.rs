//! The tokens that a parser allows, found without trying most of them.
//!
//! Where the lexer takes any plain text of some length, all plain tokens up to that length are
//! allowed at once and only the rest are tried. These are llguidance's slices, but each trie is
//! built when first needed: building them all costs more than a short run.

use std::sync::{Mutex, OnceLock};

use derivre::StateID;
use llguidance::earley::{BiasComputer, ParserRecognizer};
use rustc_hash::FxHashMap;
use toktrie::{INVALID_TOKEN, SimpleVob, TokRxInfo, TokTrie};

/// The most characters in the plain tokens of each slice, longest first.
const SLICE_LENGTHS: [Option<usize>; 3] = [None, Some(16), Some(8)];
const SUBSUME_BUDGET: u64 = 1000;
const MAX_MASK_BYTES: usize = 8 << 20;

/// Lexemes that every grammar must carry, in this order, for the slices to be tested.
pub fn slices() -> Vec<String> {
    let counts = SLICE_LENGTHS.map(|max| max.map_or("+".to_owned(), |max| format!("{{1,{max}}}")));
    counts
        .map(|count| format!(r#"[^"\\\x00-\x1F\x7F]{count}"#))
        .into()
}

pub struct Tries {
    pub all: TokTrie,
    /// The tokens with a `"`, which alone can leave a JSON string.
    pub quoted: SimpleVob,
    quoted_trie: OnceLock<TokTrie>,
    /// Each slice's tokens, and a trie of all the others.
    slices: [OnceLock<(SimpleVob, TokTrie)>; SLICE_LENGTHS.len()],
}

impl Tries {
    pub fn new(texts: &[Vec<u8>]) -> Self {
        let all = TokTrie::from(&TokRxInfo::new(texts.len() as u32, INVALID_TOKEN), texts);
        Self {
            quoted: select(&all, |text| text.contains(&b'"')),
            all,
            quoted_trie: OnceLock::new(),
            slices: Default::default(),
        }
    }

    fn slice(&self, index: usize) -> &(SimpleVob, TokTrie) {
        self.slices[index].get_or_init(|| {
            let is_plain = |c: char| !matches!(c, '"' | '\\' | ..='\x1F' | '\x7F');
            let lengths = 1..=SLICE_LENGTHS[index].unwrap_or(usize::MAX);
            let fits =
                |text: &str| text.chars().all(is_plain) && lengths.contains(&text.chars().count());
            let plain = select(&self.all, |text| str::from_utf8(text).is_ok_and(fits));
            let others = self.all.filter(&plain.negated());
            (plain, others)
        })
    }

    fn mask(&self, parser: &mut ParserRecognizer) -> SimpleVob {
        let state = parser.lexer_state();
        let lexer = parser.lexer_mut();
        let slice = (0..SLICE_LENGTHS.len()).find(|&index| {
            lexer.subsume_possible(state)
                && (lexer.check_subsume(state, index, SUBSUME_BUDGET, None)).unwrap_or(false)
        });
        let (mut mask, untried) = match slice.map(|index| self.slice(index)) {
            Some((plain, others)) => (plain.clone(), others),
            None => (self.all.alloc_token_set(), &self.all),
        };
        untried.add_bias(parser, &mut mask, &[]);
        mask
    }
}

fn select(trie: &TokTrie, wanted: impl Fn(&[u8]) -> bool) -> SimpleVob {
    let mut set = trie.alloc_token_set();
    let tokens = (0..trie.vocab_size() as u32).filter(|&token| wanted(trie.token(token)));
    tokens.for_each(|token| set.allow_token(token));
    set
}

/// By lexer state inside a JSON string: the allowed tokens that stay inside it.
#[derive(Default)]
pub struct StringMasks(Mutex<FxHashMap<StateID, SimpleVob>>);

pub struct Search<'a> {
    pub tries: &'a Tries,
    /// Present inside a JSON string.
    pub known: Option<&'a StringMasks>,
}

impl BiasComputer for Search<'_> {
    fn compute_bias(&self, parser: &mut ParserRecognizer, forced: &[u8]) -> SimpleVob {
        let tries = self.tries;
        if !forced.is_empty() {
            let mut mask = tries.all.alloc_token_set();
            tries.all.add_bias(parser, &mut mask, forced);
            return mask;
        }
        let Some(StringMasks(known)) = self.known else {
            return tries.mask(parser);
        };
        let mut known = known.lock().expect("no holder panics");
        let state = parser.lexer_state();
        if let Some(mut mask) = known.get(&state).cloned() {
            let leaving = (tries.quoted_trie).get_or_init(|| tries.all.filter(&tries.quoted));
            leaving.add_bias(parser, &mut mask, &[]);
            return mask;
        }
        let mask = tries.mask(parser);
        if known.len() * size_of_val(mask.as_slice()) > MAX_MASK_BYTES {
            known.clear();
        }
        known
            .entry(state)
            .or_insert(mask.clone())
            .sub(&tries.quoted);
        mask
    }

    fn trie(&self) -> &TokTrie {
        &self.tries.all
    }
}
