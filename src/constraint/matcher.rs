//! What the decode loop asks of a constraint.

use super::Task;
use crate::backend::Allowed;
use crate::error::Result;

/// Follows one output token by token. Every answer is a pure function of the tokens consumed and
/// of earlier reviews and retreats, so looking ahead and rolling back never changes a result.
pub trait Matcher: Send {
    /// The tokens that may come next, with the end tokens if the output may end here. `None` at a
    /// dead end.
    fn allowed(&mut self) -> Result<Option<Allowed>>;

    /// Tokens that must come next, split as the tokenizer would split them. They are not consumed.
    fn forced(&mut self) -> Result<Vec<u32>>;

    /// Takes an allowed or forced token that does not end the output.
    fn consume(&mut self, token: u32) -> Result<()>;

    /// Takes back the last `tokens` consumed.
    fn rollback(&mut self, tokens: usize) -> Result<()>;

    /// Whether the output is whole and nothing may follow.
    fn is_complete(&mut self) -> bool;

    /// Whether this allowed token ends the output. `None` if just the end tokens do.
    fn is_end(&mut self, _token: u32) -> Option<bool> {
        None
    }

    /// Says, before the first token, what the model has been asked to do.
    fn set_task(&mut self, _task: Task) {}

    /// Whether the next token must be drawn, even if only one is allowed, and shown to `review`.
    fn needs_review(&mut self) -> bool {
        false
    }

    /// The allowed token to take for a draw. With none, the output is at a dead end.
    fn review(&mut self, proposal: &Proposal) -> Result<Option<u32>> {
        Ok(Some(proposal.token))
    }

    /// At a dead end: rolls back, forbids the way that led here, and returns how many tokens it
    /// took back. `None` if it cannot, or has done so too often.
    fn retreat(&mut self) -> Result<Option<usize>> {
        Ok(None)
    }

    /// How many of the last tokens a retreat could still take back.
    fn unsettled(&self) -> usize {
        0
    }

    /// How many of the consumed tokens come before the answer: a thought or a preamble. `None`
    /// while that is still open.
    fn answer_start(&self) -> Option<usize> {
        Some(0)
    }

    /// How many of the consumed tokens do not count toward the most that an output may have.
    fn uncounted(&self) -> usize {
        0
    }

    /// The text that the consumed token at `index` adds, if that may differ from its bytes.
    fn piece(&self, _index: usize) -> Option<&[u8]> {
        None
    }

    /// The text that follows the last piece, if the output ends here.
    fn rest(&mut self) -> Vec<u8> {
        Vec::new()
    }

    /// Where the output is not as the model would have had it.
    fn revisions(&self) -> Revisions {
        Revisions::default()
    }
}

/// One draw, with what the model thought of it.
pub struct Proposal<'a> {
    pub logits: &'a [f32],
    pub allowed: &'a Allowed,
    /// What was drawn from the allowed tokens.
    pub token: u32,
    /// What would have been drawn with no constraint.
    pub wish: u32,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Revisions {
    /// Pointers of the strings that were ended at a word or a sentence, to keep within a bound.
    pub clipped: Vec<String>,
    /// Pointers of the lists from which a loop was taken out.
    pub looped: Vec<String>,
    /// Whether the thought or the preamble was ended by its budget.
    pub reasoning_cut: bool,
}
