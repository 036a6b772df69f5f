//! The last word on an output: why it ended, and whether it may be used.

use super::Outcome;
use super::output::{End, Output};
use crate::engine::FinishReason;
use crate::error::{Error, ErrorKind, RefusalKind, Result};

/// Fills in the finish reason and the value of an outcome that has its text.
pub fn judge(outcome: &mut Outcome, end: End, output: &Output) -> Result<()> {
    let constraint = output.constraint();
    outcome.finish_reason = Some(match end {
        End::Whole | End::Thought if constraint.is_some() => FinishReason::ConstraintComplete,
        End::Whole | End::Thought => FinishReason::Stop,
        End::Length | End::Repetition => FinishReason::Length,
        End::Stuck => FinishReason::DeadEnd,
    });
    let tokens = outcome.tokens.len();
    let open = || {
        let value = output.looping_value().filter(|_| end == End::Repetition);
        (value.or_else(|| Some(constraint?.open_value(&outcome.text))))?.pointer
    };
    let refuse = |kind, reason: String, remedy| Err(unfinished(kind, &reason, remedy, open()));
    match (end, constraint) {
        (End::Thought, _) => Ok(()),
        (End::Stuck, _) => refuse(
            RefusalKind::ConstraintDeadEnd,
            format!("no token can follow the first {tokens}"),
            "a looser constraint, or another --seed with a --temperature above 0",
        ),
        (End::Repetition, _) => refuse(
            RefusalKind::Repetition,
            format!("the model was caught in a loop, and stopped after {tokens} tokens"),
            "a bound such as maxLength or maxItems",
        ),
        (End::Length, Some(_)) => Err(truncated(output.counted(), open())),
        (End::Whole, Some(constraint)) => {
            let value = constraint.validate(&outcome.text)?;
            let spans = (output.passage()).map(|it| constraint.spans(&outcome.text, it));
            (outcome.spans, outcome.value) = (spans.transpose()?, value);
            Ok(())
        }
        (_, None) if !outcome.text.trim().is_empty() => Ok(()),
        (End::Length, None) => Err(ErrorKind::EmptyCompletion.because(format!(
            "all {tokens} tokens were spent before any answer; try a larger --max-tokens"
        ))),
        (End::Whole, None) => Err(ErrorKind::EmptyCompletion.because("the answer is blank")),
    }
}

pub fn truncated(max_tokens: usize, pointer: Option<String>) -> Error {
    let reason = format!("the output is not complete after the {max_tokens} tokens allowed");
    let remedy = "a larger --max-tokens";
    unfinished(RefusalKind::Truncated, &reason, remedy, pointer)
}

/// A refusal that names the value left open.
fn unfinished(kind: RefusalKind, reason: &str, remedy: &str, pointer: Option<String>) -> Error {
    let mut refusal = match pointer.as_deref() {
        None => kind.because(reason),
        Some("") => kind.because(format!("{reason}; the top-level value is open")),
        Some(pointer) => kind.because(format!("{reason}; the value at {pointer} is open")),
    };
    refusal.pointer = pointer;
    refusal.removed_by = Some(remedy.into());
    refusal.into()
}
