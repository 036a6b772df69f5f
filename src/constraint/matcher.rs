//! What the decode loop asks of a constraint.

use crate::backend::Allowed;
use crate::error::Result;

/// Follows one output token by token. Every answer is a pure function of the tokens consumed and
/// of earlier retreats, so looking ahead and rolling back never changes a result.
pub trait Matcher: Send {
    /// The tokens that may come next, with the end tokens if the output may end here. `None` at a
    /// dead end.
    fn allowed(&mut self) -> Result<Option<Allowed>>;

    /// Tokens that must come next, split as the tokenizer would split them. They are not consumed.
    fn forced(&mut self) -> Result<Vec<u32>>;

    /// Takes an allowed or forced token that is not an end token.
    fn consume(&mut self, token: u32) -> Result<()>;

    /// Takes back the last `tokens` consumed.
    fn rollback(&mut self, tokens: usize) -> Result<()>;

    /// Whether the output is whole and nothing may follow.
    fn is_complete(&mut self) -> bool;

    /// At a dead end: rolls back, forbids the way that led here, and returns how many tokens it
    /// took back. `None` if it cannot, or has done so too often.
    fn retreat(&mut self) -> Result<Option<usize>> {
        Ok(None)
    }

    /// How many of the last tokens a retreat could still take back.
    fn unsettled(&self) -> usize {
        0
    }

    /// How many of the consumed tokens come before the answer: a thought and its tags. `None`
    /// while the thought is still open.
    fn answer_start(&self) -> Option<usize> {
        Some(0)
    }
}
