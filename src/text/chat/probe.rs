//! Finds the parts of a conversation that a template leaves out, as most do in silence.
//!
//! The template is given a conversation of the same shape, with a word of its own for each text.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Function, Message, Role, ToolCall};

/// Mistral's templates take no id but one of nine letters or digits.
const WORD_BYTES: usize = 9;
const WORD_START: &str = "Zq";

/// A field of the turn with this index.
#[derive(Clone, Copy)]
pub struct Place {
    pub turn: usize,
    pub field: &'static str,
}

#[derive(Default)]
pub struct Probe {
    pub messages: Vec<Message>,
    /// The words that the template must write.
    required: Vec<(String, Place)>,
    words: usize,
}

impl Probe {
    pub fn new(messages: &[Message]) -> Self {
        let mut probe = Self::default();
        // Templates look up a result's call by its id.
        let mut ids = FxHashMap::default();
        // The calls that the next results answer, if these come in order.
        let mut unanswered = [].iter();
        for (index, turn) in messages.iter().enumerate() {
            let place = |field| Some(Place { turn: index, field });
            let call: Option<&ToolCall> = match turn.role {
                Role::Tool => unanswered.next(),
                _ => {
                    unanswered = turn.tool_calls.iter();
                    None
                }
            };
            // Many formats have no ids or names for results, which their order ties to the calls.
            let id_follows =
                call.is_some_and(|call| call.id.is_none() || call.id == turn.tool_call_id);
            let name_follows =
                call.is_some_and(|call| turn.name.as_ref() == Some(&call.function.name));

            let mut twin = Message::new(turn.role, "");
            if !turn.content.is_empty() {
                twin.content = probe.word(place("content"));
            }
            if turn.name.is_some() {
                twin.name = Some(probe.word(place("name").filter(|_| !name_follows)));
            }
            for call in &turn.tool_calls {
                let name = probe.word(place("tool_calls"));
                let argument = (!call.function.arguments.is_empty())
                    .then(|| (probe.word(None), probe.word(place("tool_calls")).into()));
                let arguments = argument.into_iter().collect();
                let id = call.id.as_ref();
                twin.tool_calls.push(ToolCall {
                    id: id.map(|id| ids.entry(id).or_insert_with(|| probe.word(None)).clone()),
                    function: Function { name, arguments },
                });
            }
            if let Some(id) = &turn.tool_call_id {
                let word = ids.entry(id).or_insert_with(|| probe.word(None));
                let place = place("tool_call_id").filter(|_| !id_follows);
                probe
                    .required
                    .extend(place.map(|place| (word.clone(), place)));
                twin.tool_call_id = Some(word.clone());
            }
            probe.messages.push(twin);
        }
        probe
    }

    fn word(&mut self, required: Option<Place>) -> String {
        self.words += 1;
        let word = format!("{WORD_START}{:07}", self.words);
        self.required
            .extend(required.map(|place| (word.clone(), place)));
        word
    }

    /// The first place whose word is not in `rendered`.
    pub fn left_out(&self, rendered: &str) -> Option<Place> {
        let written: FxHashSet<&str> = (rendered.match_indices(WORD_START))
            .filter_map(|(start, _)| rendered.get(start..start + WORD_BYTES))
            .collect();
        let missing = (self.required.iter()).find(|(word, _)| !written.contains(word.as_str()));
        missing.map(|&(_, place)| place)
    }
}
