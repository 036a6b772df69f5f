//! A change of course for an output.

#[derive(Clone)]
pub enum Cause {
    Clipped,
    /// The list that starts at `list` keeps its items up to `end`.
    Looped {
        list: usize,
        end: usize,
    },
    /// The value stands in for one that the input does not give.
    Absent,
    /// The value is the schema's wording, or a wrong conversion of the input's.
    Miscopied,
    /// The value must be verbatim, and is not.
    NotGiven,
}

/// What the normalized text must start with, or must not.
#[derive(Clone)]
pub struct Steer {
    pub text: Vec<u8>,
    pub is_wanted: bool,
    /// How much of `text` stays as it was written, at most.
    pub kept: usize,
}

impl Steer {
    pub fn toward(kept: &[u8], added: &[u8]) -> Self {
        Self {
            text: [kept, added].concat(),
            is_wanted: true,
            kept: kept.len(),
        }
    }

    pub fn away_from(text: &[u8], kept: usize) -> Self {
        Self {
            text: text.to_vec(),
            is_wanted: false,
            kept,
        }
    }
}

pub struct Revision {
    pub cause: Cause,
    pub pointer: String,
    /// The best first. The first that the constraint allows is taken.
    pub ways: Vec<Steer>,
}

/// A revision that holds while the output has at least this many tokens.
pub struct Made {
    pub tokens: usize,
    pub cause: Cause,
    pub pointer: String,
    pub steer: Steer,
}
