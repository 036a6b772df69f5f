//! Decoding under a schema. The model writes JSON in its own way, and the grammar reads it in the
//! layout. From the inside out:
//!
//! - `Grammar` allows every spelling that `normalizer` can put into the layout;
//! - `Checked` adds the checks that no grammar holds;
//! - `Reviser` takes back what the constraint would turn into a wrong answer.

mod absence;
mod checked;
mod clipping;
pub mod confidence;
mod evidence;
mod grammar;
mod loops;
mod marks;
mod normalizer;
mod number;
mod passage;
mod reviser;
mod revision;
mod spellings;
mod table;
mod temporal;
mod trail;
mod transcription;
pub mod verbatim;

pub use checked::Checked;
pub use evidence::stems;
pub use grammar::Grammar;
pub use passage::{Passage, Span};
pub use reviser::Reviser;
pub use spellings::Spellings;

/// Whether a byte belongs to a word. Every character past ASCII counts as a letter.
fn is_word(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || !byte.is_ascii()
}
