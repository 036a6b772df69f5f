//! Puts JSON as a model writes it into the layout, a byte at a time.
//!
//! Bytes whose meaning depends on what follows, such as the digits before an exponent, are held.
//! A byte is taken only if the grammar allows some way on from it.

use std::ops::Range;

use llguidance::earley::ParserRecognizer;
use toktrie::Recognizer;

use super::number;
use super::spellings::Spellings;
use super::table::Table;
use crate::constraint::schema::{END, Inside, Schema};

/// The most white space in one place, and the most line breaks in it.
const MAX_GAP: u8 = 80;
const MAX_BREAKS: u8 = 2;
/// The length of `2024-12-25`.
const DATE_BYTES: usize = 10;

#[derive(Clone, Copy, PartialEq)]
pub enum Pending {
    Number,
    /// A date, a time or a duration.
    Temporal,
    /// A quote or a backslash.
    Mark,
}

#[derive(Clone, Copy, Default)]
pub struct State {
    /// Of the normalized text.
    pub length: usize,
    /// What is held, and from which written byte on.
    pub held: Option<(Pending, usize)>,
    pub inside: Inside,
    /// Whether a line has been broken, so that the model goes on indenting.
    pub is_indented: bool,
    /// Under a leading 1, a bit for each open array or object: whether it is an object.
    objects: u128,
    is_in_list: bool,
    /// Whether the next or the open string is a key.
    is_key: bool,
    /// Where the content of the open string starts.
    string: usize,
    in_quotation: bool,
    gap: u8,
    breaks: u8,
    /// Whether only a comma or a bracket may follow.
    value_ended: bool,
}

/// What was written, and what it has become.
pub struct Tape {
    pub written: Vec<u8>,
    pub text: Vec<u8>,
    /// At the start and after each written byte.
    pub states: Vec<State>,
}

impl Default for Tape {
    fn default() -> Self {
        Self {
            written: Vec::new(),
            text: Vec::new(),
            states: vec![State::default()],
        }
    }
}

impl Tape {
    pub fn state(&self) -> State {
        self.states[self.written.len()]
    }

    /// The bytes that were held when `length` had been written.
    pub fn held_at(&self, length: usize) -> &[u8] {
        (self.states[length].held).map_or(&[], |(_, from)| &self.written[from..length])
    }

    pub fn truncate(&mut self, length: usize) {
        self.written.truncate(length);
        self.states.truncate(length + 1);
        self.text.truncate(self.state().length);
    }
}

/// Writes on a tape, with the parser following speculatively.
pub struct Normalizer<'a, 'p> {
    pub tape: &'a mut Tape,
    pub parser: &'a mut ParserRecognizer<'p>,
    pub schema: &'a Schema,
    pub spellings: &'a Spellings,
}

impl<'a> Normalizer<'a, '_> {
    /// Takes all of `bytes` or none.
    pub fn write(&mut self, bytes: &[u8]) -> bool {
        let taken = bytes.iter().take_while(|&&it| self.try_push_byte(it));
        let taken = taken.count();
        if taken < bytes.len() {
            self.pop_bytes(taken);
        }
        taken == bytes.len()
    }

    /// The text that the held bytes add if the output ends here; `None` if it may not.
    pub fn ending(&mut self) -> Option<Vec<u8>> {
        self.flushed(&[END])
    }

    /// The text of a held number that cannot go on.
    pub fn finished_number(&mut self) -> Option<Vec<u8>> {
        let goes_on = b"0123456789.e, '".iter().any(|&byte| {
            self.try_push_byte(byte) && {
                let is_held = self.tape.state().held.is_some();
                self.pop_bytes(1);
                is_held
            }
        });
        (!goes_on).then(|| self.flushed(&[b',', b']', b'}', END]))?
    }

    fn flushed(&mut self, terminators: &[u8]) -> Option<Vec<u8>> {
        let length = self.tape.text.len();
        let terminator = terminators.iter().find(|&&byte| self.push(byte));
        let added = terminator.map(|_| self.tape.text[length..self.tape.text.len() - 1].to_vec());
        self.pop_bytes(usize::from(added.is_some()));
        added
    }

    /// Whether the input's dates, times or durations may be spelled out here.
    pub fn takes_temporal(&mut self, state: &State) -> bool {
        self.temporal(state).is_some_and(|table| !table.is_empty())
            && self.schema.is_temporal_at(&self.tape.text)
            // Beside a free string, a spelling stands for itself.
            && !self.allows(b"~")
    }

    fn temporal(&self, state: &State) -> Option<&'a Table> {
        if !self.schema.has_temporal || state.inside != Inside::String || state.is_key {
            return None;
        }
        match self.tape.text.len() - state.string {
            0 => Some(&self.spellings.temporal().values),
            DATE_BYTES => Some(&self.spellings.temporal().times_after_dates),
            _ => None,
        }
    }

    fn table(&self, state: &State, held: Pending) -> Option<&'a Table> {
        match held {
            Pending::Number => Some(self.spellings.numbers(state.is_in_list)),
            Pending::Temporal => self.temporal(state),
            Pending::Mark => {
                (self.spellings.marks()).after(&self.tape.text[state.string..], state.in_quotation)
            }
        }
    }

    fn push(&mut self, byte: u8) -> bool {
        let (mut state, at) = (self.tape.state(), self.tape.written.len());
        let length = state.length;
        self.tape.written.push(byte);
        let fits = self.advance(&mut state, at);
        if fits {
            state.length = self.tape.text.len();
            self.tape.states.push(state);
        } else {
            self.tape.written.pop();
            self.cut(length);
        }
        fits
    }

    /// Reads the written byte at `at`. After a failure the caller cuts the text back.
    fn advance(&mut self, state: &mut State, at: usize) -> bool {
        let byte = self.tape.written[at];
        if let Some((held, from)) = state.held {
            return self.hold(state, held, from..at + 1) || self.release(state, held, from, at);
        }
        if state.inside == Inside::Nothing {
            return self.advance_between_strings(state, at);
        }
        if state.inside == Inside::String && !state.is_key {
            if matches!(byte, b'"' | b'\\') && self.hold(state, Pending::Mark, at..at + 1) {
                return true;
            }
            let begins = |table: &Table| !table.starting_with(&[byte]).is_empty();
            if self.temporal(state).is_some_and(begins)
                && self.takes_temporal(state)
                && self.hold(state, Pending::Temporal, at..at + 1)
            {
                return true;
            }
        }
        self.put(state, byte)
    }

    fn advance_between_strings(&mut self, state: &mut State, at: usize) -> bool {
        let byte = self.tape.written[at];
        let last = self.tape.text.last().copied();
        if matches!(last, Some(b',' | b':')) && !self.put(state, b' ') {
            return false;
        }
        if matches!(byte, b' ' | b'\t' | b'\r' | b'\n') {
            return self.skip(state, byte);
        }
        (state.gap, state.breaks) = (0, 0);
        match byte {
            b',' | b']' | b'}' | END => self.put(state, byte),
            _ if state.value_ended => false,
            b'-' | b'0'..=b'9' => self.hold(state, Pending::Number, at..at + 1),
            _ => self.put(state, byte),
        }
    }

    /// White space stands where printers put it: one space, or a new line and its indentation.
    fn skip(&mut self, state: &mut State, byte: u8) -> bool {
        let breaks = matches!(byte, b'\r' | b'\n');
        let is_first_space = byte == b' ' && state.gap == 0;
        let is_placed = match self.tape.text[..] {
            [.., b':', b' '] => is_first_space,
            [.., b'[' | b'{' | b' '] => true,
            _ => {
                state.value_ended = state.value_ended || self.allows_after(b"", b",]}");
                state.value_ended && state.objects > 0
            }
        };
        let indents = state.breaks > 0;
        state.gap += 1;
        state.breaks += u8::from(byte == b'\n');
        state.is_indented |= breaks;
        is_placed
            && (is_first_space || breaks || indents)
            && state.gap <= MAX_GAP
            && state.breaks <= MAX_BREAKS
    }

    /// Holds these written bytes if something that begins with them is allowed.
    fn hold(&mut self, state: &mut State, held: Pending, bytes: Range<usize>) -> bool {
        let written = &self.tape.written[bytes.clone()];
        let table = self.table(state, held);
        let spellings = table.map_or(&[][..], |table| table.starting_with(written));
        let is_open = match held {
            Pending::Number => {
                let is_part = |byte: &u8| byte.is_ascii_digit() || b"+-.eE".contains(byte);
                let number = written.iter().all(is_part).then(|| text_of(written));
                number.is_some_and(|number| self.begins_number(&number))
                    || (spellings.iter()).any(|it| self.number(&text_of(&it.meant)).is_some())
            }
            _ => match spellings.iter().find(|it| self.allows(&it.meant)) {
                // Free text follows a mark, whose mask is costly while anything is held.
                Some(whole) if held == Pending::Mark && whole.written.len() == bytes.len() => {
                    state.held = None;
                    return self.put_all(state, &whole.meant);
                }
                spelling => spelling.is_some(),
            },
        };
        if is_open {
            state.held = Some((held, bytes.start));
        }
        is_open
    }

    /// Reads the longest spelling among the held bytes, after which the others and the byte at `at`
    /// fit. With none, the held bytes mean what they do in JSON.
    fn release(&mut self, state: &mut State, held: Pending, from: usize, at: usize) -> bool {
        let length = self.tape.text.len();
        for end in (from + 1..=at).rev() {
            let written = &self.tape.written[from..end];
            let listed = self.table(state, held).into_iter();
            let listed = listed.flat_map(|table| table.meanings(written));
            let mut meanings = Vec::from_iter(listed.map(<[u8]>::to_vec));
            if held == Pending::Number {
                if !b" \t\r\n,]}\0".contains(&self.tape.written[end]) {
                    continue;
                }
                meanings.insert(0, written.to_vec());
                let numbers = meanings.iter().filter_map(|it| self.number(&text_of(it)));
                meanings = numbers.map(String::into_bytes).take(1).collect();
            } else if end == from + 1 {
                meanings.push(written.to_vec());
            }
            for meant in meanings {
                let mut next = State {
                    held: None,
                    ..*state
                };
                let is_put = self.put_all(&mut next, &meant);
                next.value_ended = held == Pending::Number;
                if is_put && (end..=at).all(|at| self.advance(&mut next, at)) {
                    *state = next;
                    return true;
                }
                self.cut(length);
            }
        }
        false
    }

    fn begins_number(&mut self, written: &str) -> bool {
        let number = number::without_leading_zeros(written);
        self.allows(number.as_bytes())
            || number::completions(&number).any(|whole| self.number(&whole).is_some())
    }

    /// The layout's spelling of a whole number, if the grammar allows its value here.
    fn number(&mut self, written: &str) -> Option<String> {
        let number = number::without_leading_zeros(written);
        let mut spellings = vec![number.clone()];
        if let Some((mantissa, _)) = number.split_once(['e', 'E']) {
            // Only a number with no bounds may have any exponent, and so keeps its own.
            let is_unbounded = self.allows(format!("{mantissa}e0").as_bytes());
            let place = usize::from(is_unbounded);
            spellings.splice(place..place, number::respellings(&number));
        }
        (spellings.into_iter()).find(|it| self.allows_after(it.as_bytes(), b",]}\0"))
    }

    /// Adds a byte of the layout.
    fn put(&mut self, state: &mut State, byte: u8) -> bool {
        if !self.parse(byte) {
            return false;
        }
        let before = state.inside;
        state.inside = before.after(byte);
        state.value_ended = false;
        match (before, byte) {
            (Inside::Escape, b'"') => state.in_quotation ^= true,
            (Inside::Nothing, b'"') => {
                (state.string, state.in_quotation) = (self.tape.text.len(), false);
            }
            (Inside::Nothing, b':') => state.is_key = false,
            (Inside::Nothing, b',') => state.is_key = !state.is_in_list,
            (Inside::Nothing, b'[' | b'{' | b']' | b'}') => {
                state.objects = match byte {
                    b'[' | b'{' => state.objects.max(1) << 1 | u128::from(byte == b'{'),
                    _ if state.objects < 4 => 0,
                    _ => state.objects >> 1,
                };
                state.is_in_list = state.objects > 0 && state.objects & 1 == 0;
                state.is_key = byte == b'{';
            }
            _ => {}
        }
        true
    }

    fn put_all(&mut self, state: &mut State, bytes: &[u8]) -> bool {
        bytes.iter().all(|&byte| self.put(state, byte))
    }

    fn allows(&mut self, bytes: &[u8]) -> bool {
        let length = self.tape.text.len();
        let fits = bytes.iter().all(|&byte| self.parse(byte));
        self.cut(length);
        fits
    }

    /// Whether the grammar allows `bytes` and then one of `next`.
    fn allows_after(&mut self, bytes: &[u8], next: &[u8]) -> bool {
        let length = self.tape.text.len();
        let fits =
            bytes.iter().all(|&byte| self.parse(byte)) && next.iter().any(|&byte| self.parse(byte));
        self.cut(length);
        fits
    }

    fn parse(&mut self, byte: u8) -> bool {
        let fits = self.parser.try_push_byte(byte);
        self.tape.text.extend(fits.then_some(byte));
        fits
    }

    fn cut(&mut self, length: usize) {
        self.parser.pop_bytes(self.tape.text.len() - length);
        self.tape.text.truncate(length);
    }
}

fn text_of(number: &[u8]) -> String {
    String::from_utf8_lossy(number).into_owned()
}

impl Recognizer for Normalizer<'_, '_> {
    fn try_push_byte(&mut self, byte: u8) -> bool {
        byte != END && self.push(byte)
    }

    fn pop_bytes(&mut self, count: usize) {
        let length = self.tape.written.len() - count;
        self.cut(self.tape.states[length].length);
        self.tape.truncate(length);
    }

    fn collapse(&mut self) {}

    fn trie_finished(&mut self) {}
}
