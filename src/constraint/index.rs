//! The matcher of a small regex, on outlines-core's index: a table look-up for each token.

use std::sync::Arc;

use outlines_core::index::Index;
use regex_automata::Anchored;
use regex_automata::dfa::Automaton;
use regex_automata::dfa::dense::{Config, DFA};
use regex_automata::nfa::thompson;
use regex_automata::util::primitives::StateID;
use rustc_hash::{FxHashMap, FxHashSet};

use super::Matcher;
use super::earley::rejected;
use super::vocabulary::Vocabulary;
use crate::backend::Allowed;
use crate::error::Result;

/// The index tries every token in every state.
const MAX_TRIALS: usize = 500_000;
const MAX_AUTOMATON_BYTES: usize = 256 << 10;

pub struct RegexIndex {
    index: Index,
    vocabulary: Arc<Vocabulary>,
    states: FxHashMap<u32, State>,
}

struct State {
    allowed: Option<Allowed>,
    is_last: bool,
    /// The bytes that must come next.
    forced: Vec<u8>,
}

impl RegexIndex {
    /// `None` past the work limit, or where the index cannot hold the regex.
    pub fn new(regex: &str, vocabulary: &Arc<Vocabulary>) -> Option<Self> {
        // With the end anchored, no match is dropped for one that a search would prefer.
        let regex = format!(r"(?:{regex})\z");
        let limit = Some(MAX_AUTOMATON_BYTES);
        let config = Config::new().dfa_size_limit(limit);
        let automaton = DFA::builder()
            .thompson(thompson::Config::new().nfa_size_limit(limit))
            .configure(config.determinize_size_limit(limit))
            .build(&regex)
            .ok()?;
        let start = automaton.universal_start_state(Anchored::Yes)?;
        let mut reached = FxHashSet::from_iter([start]);
        let mut unvisited = vec![start];
        let mut is_used = [false; 256];
        while let Some(state) = unvisited.pop() {
            for (byte, next) in steps(&automaton, state) {
                is_used[usize::from(byte)] = true;
                unvisited.extend(reached.insert(next).then_some(next));
            }
        }
        let is_usable = |&token: &u32| {
            let text = vocabulary.text(token);
            !text.is_empty() && text.iter().all(|&byte| is_used[usize::from(byte)])
        };
        let usable: Vec<_> = (0..vocabulary.size()).filter(is_usable).collect();
        if usable.len() * reached.len() > MAX_TRIALS {
            return None;
        }
        let end = vocabulary.size();
        let mut tokens = outlines_core::vocabulary::Vocabulary::new(end);
        for token in usable {
            let text = vocabulary.text(token).to_vec();
            tokens.try_insert(text, token).ok()?;
        }
        // Its automaton is built from the same regex in the same way, so the states are the same.
        let index = Index::new(&regex, &tokens).ok()?;
        let describe = |state: StateID| {
            let mut next = toktrie::SimpleVob::alloc(end as usize);
            let id = state.as_u32();
            let tokens = index.allowed_tokens_iter(&id).into_iter().flatten();
            for &token in tokens.filter(|&&token| token != end) {
                next.allow_token(token);
            }
            let may_end = index.is_final_state(&id);
            let described = State {
                is_last: may_end && next.is_zero(),
                allowed: vocabulary.allowed(next, may_end),
                forced: forced_bytes(&automaton, state, reached.len()),
            };
            (id, described)
        };
        let states = reached.iter().copied().map(describe).collect();
        let vocabulary = vocabulary.clone();
        (index.initial_state() == start.as_u32()).then_some(Self {
            index,
            vocabulary,
            states,
        })
    }

    /// About what the transitions and a mask for each state take.
    pub fn bytes(&self) -> usize {
        let mask = self.vocabulary.size() as usize / 8;
        let rows = self.index.transitions().values();
        rows.map(|row| row.capacity() * size_of::<[u32; 2]>() + mask)
            .sum()
    }
}

fn steps(automaton: &DFA<Vec<u32>>, state: StateID) -> impl Iterator<Item = (u8, StateID)> {
    let steps = (0..=u8::MAX).map(move |byte| (byte, automaton.next_state(state, byte)));
    steps.filter(|&(_, next)| !automaton.is_dead_state(next))
}

fn forced_bytes(automaton: &DFA<Vec<u32>>, mut state: StateID, most: usize) -> Vec<u8> {
    let mut forced = Vec::new();
    while forced.len() < most && !automaton.is_match_state(automaton.next_eoi_state(state)) {
        let mut steps = steps(automaton, state);
        let (Some((byte, next)), None) = (steps.next(), steps.next()) else {
            break;
        };
        forced.push(byte);
        state = next;
    }
    forced
}

pub struct Indexed {
    regex: Arc<RegexIndex>,
    /// The state at the start and after each token.
    path: Vec<u32>,
}

impl Indexed {
    pub fn new(regex: Arc<RegexIndex>) -> Self {
        let path = vec![regex.index.initial_state()];
        Self { regex, path }
    }

    fn here(&self) -> u32 {
        self.path[self.path.len() - 1]
    }

    fn state(&self) -> &State {
        &self.regex.states[&self.here()]
    }
}

impl Matcher for Indexed {
    fn allowed(&mut self) -> Result<Option<Allowed>> {
        Ok(match self.forced()?.first() {
            Some(&first) => Some(Allowed::Few(Arc::new([first]))),
            None => self.state().allowed.clone(),
        })
    }

    fn forced(&mut self) -> Result<Vec<u32>> {
        let (index, vocabulary) = (&self.regex.index, &self.regex.vocabulary);
        let forced = &self.state().forced;
        let can_grow = |tail: &[u8]| {
            let before = vocabulary.split(&forced[..forced.len() - tail.len()], |_| false);
            let state =
                (before.iter()).try_fold(self.here(), |at, token| index.next_state(&at, token));
            let next = state.and_then(|state| index.allowed_tokens_iter(&state));
            next.is_none_or(|mut next| next.any(|&token| vocabulary.text(token).len() > tail.len()))
        };
        Ok(vocabulary.split(forced, can_grow))
    }

    fn consume(&mut self, token: u32) -> Result<()> {
        let next = self.regex.index.next_state(&self.here(), &token);
        self.path
            .push(next.ok_or_else(|| rejected(format_args!("token {token}")))?);
        Ok(())
    }

    fn rollback(&mut self, tokens: usize) -> Result<()> {
        self.path.truncate(self.path.len() - tokens);
        Ok(())
    }

    fn is_complete(&mut self) -> bool {
        self.state().is_last
    }
}
