//! Cutting text into the words inside which merging happens.

use regex_automata::hybrid::dfa::{Cache, DFA};
use regex_automata::util::pool::Pool;
use regex_automata::{Anchored, Input};

use crate::error::Result;

pub const GPT2: &str =
    r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+";
pub const EACH_DIGIT: &str = r"\p{N}";
pub const DIGIT_RUNS: &str = r"\p{N}+";

/// The look-ahead that nearly every published pattern ends with: a run of white space leaves its
/// last character to the next word. Doing that by hand lets the rest run as an automaton.
const SPACE_RULE: &str = r"|\s+(?!\S)|\s+";

/// Makes a word of each match and of each stretch between two.
pub struct Splitter {
    /// Pattern 1, if there is one, is the run of white space.
    automaton: DFA,
    caches: Pool<Option<Cache>>,
    can_start: [bool; 256],
}

impl Splitter {
    /// `None` if the pattern needs a backtracking engine.
    pub fn new(pattern: &str) -> Option<Self> {
        // The automaton would read a possessive quantifier as a repeated one.
        if ["?+", "*+", "++"].iter().any(|it| pattern.contains(it)) {
            return None;
        }
        let patterns = pattern
            .strip_suffix(SPACE_RULE)
            .map_or(vec![pattern], |front| vec![front, r"\s+"]);
        let automaton = DFA::new_many(&patterns).ok()?;
        if !automaton.get_nfa().look_set_any().is_empty() {
            return None;
        }
        let mut cache = automaton.create_cache();
        let input = Input::new("").anchored(Anchored::Yes);
        let mut can_start = [false; 256];
        for byte in 0..=u8::MAX {
            // Stepping into a character would build large states that most text never needs.
            can_start[usize::from(byte)] = byte >= 0xc0
                || byte.is_ascii() && {
                    let start = automaton.start_state_forward(&mut cache, &input).ok()?;
                    let next = automaton.next_state(&mut cache, start, byte).ok()?;
                    !next.is_dead()
                };
        }
        Some(Self {
            automaton,
            caches: Pool::new(|| None),
            can_start,
        })
    }

    fn match_end(&self, cache: &mut Cache, text: &str, start: usize) -> Option<usize> {
        let input = Input::new(text).range(start..).anchored(Anchored::Yes);
        // With no quit bytes and no limit on clearing its cache, the search cannot fail.
        let found = self.automaton.try_search_fwd(cache, &input).ok()??;
        let end = found.offset();
        let last_character = text.floor_char_boundary(end.saturating_sub(1));
        let gives_back =
            found.pattern().as_usize() == 1 && end < text.len() && last_character > start;
        (end > start).then_some(if gives_back { last_character } else { end })
    }
}

/// Cuts with each splitter in turn.
pub fn split<'a>(
    splitters: &[Splitter],
    text: &'a str,
    take: &mut impl FnMut(&'a str) -> Result<()>,
) -> Result<()> {
    if text.is_empty() {
        return Ok(());
    }
    let Some((splitter, others)) = splitters.split_first() else {
        return take(text);
    };
    let mut cache = splitter.caches.get();
    let cache = cache.get_or_insert_with(|| splitter.automaton.create_cache());
    let (mut done, mut start) = (0, 0);
    while let Some(&byte) = text.as_bytes().get(start) {
        if splitter.can_start[usize::from(byte)]
            && let Some(end) = splitter.match_end(cache, text, start)
        {
            split(others, &text[done..start], take)?;
            split(others, &text[start..end], take)?;
            (done, start) = (end, end);
        } else {
            start += 1;
        }
    }
    split(others, &text[done..], take)
}
