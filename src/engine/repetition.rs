//! Tells a model that is caught in a loop from one that repeats itself for a while.

use std::ops::RangeInclusive;

use crate::constraint::OpenValue;

/// Both are above what real documents hold, such as a row of zeros or a few equal records.
const LOOP_TOKENS: usize = 200;
const LOOP_ROUNDS: usize = 5;
const MAX_PERIOD: usize = 256;

/// The last two rounds of the long exact loop that `tokens` end in, if they do.
pub fn last_rounds(tokens: &[u32]) -> Option<&[u32]> {
    (1..=MAX_PERIOD)
        .map_while(|period| {
            let length = LOOP_TOKENS.max(LOOP_ROUNDS * period);
            Some((period, &tokens[tokens.len().checked_sub(length)?..]))
        })
        .find(|(period, tail)| {
            let earlier = tail.iter().rev().skip(*period);
            tail.iter().rev().zip(earlier).all(|(a, b)| a == b)
        })
        .map(|(period, tail)| &tail[tail.len() - 2 * period..])
}

/// Finds the loops that the constraint does not bound.
///
/// Asking the constraint costs a pass over the whole answer, too much for each token of a bounded
/// loop. So it is also asked about the answer with more rounds appended: if the same value is
/// still open and bounded then, it is at every length in between.
#[derive(Default)]
pub struct LoopWatch(Option<BoundedLoop>);

struct BoundedLoop {
    period: usize,
    /// The lengths of the answer at which the loop is known to be bounded.
    lengths: RangeInclusive<usize>,
    /// Up to this length the answer has kept to the loop.
    followed: usize,
}

impl LoopWatch {
    /// `open_value` gives the innermost value of an answer that holds all of these last tokens.
    pub fn is_caught(
        &mut self,
        answer: &[u32],
        open_value: impl Fn(&[u32], &[u32]) -> OpenValue,
    ) -> bool {
        let Some(tail) = last_rounds(answer) else {
            return false;
        };
        let (length, period) = (answer.len(), tail.len() / 2);
        if (self.0.as_mut()).is_some_and(|known| known.period == period && known.covers(answer)) {
            return false;
        }
        let value = open_value(answer, tail);
        if !value.bounded {
            return true;
        }
        let halves = std::iter::successors(Some(length / tail.len()), |count| Some(count / 2));
        let ahead = (halves.take_while(|&count| count > 0))
            .find(|&count| open_value(&[answer, &tail.repeat(count)].concat(), tail) == value);
        // Without the last round, in which an unfinished character could count for more.
        self.0 = ahead.map(|count| BoundedLoop {
            period,
            lengths: length..=length + count * tail.len() - period,
            followed: length,
        });
        false
    }

    /// The answer has been cut back to `length` tokens.
    pub fn roll_back(&mut self, length: usize) {
        self.0.take_if(|known| length < *known.lengths.start());
        if let Some(known) = &mut self.0 {
            known.followed = known.followed.min(length);
        }
    }
}

impl BoundedLoop {
    fn covers(&mut self, answer: &[u32]) -> bool {
        let new = self.followed..answer.len();
        self.followed += (new.take_while(|&at| answer[at] == answer[at - self.period])).count();
        self.followed == answer.len() && self.lengths.contains(&answer.len())
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use serde_json::json;

    use super::*;
    use crate::constraint::{Compiler, Spec};
    use crate::text::Tokenizer;

    fn ends_in_loop(tokens: &[u32]) -> bool {
        last_rounds(tokens).is_some()
    }

    fn looping(period: u32, length: u32) -> Vec<u32> {
        (1000..1010)
            .chain((0..length).map(|n| n % period))
            .collect()
    }

    #[test]
    fn a_short_period_must_fill_many_tokens() {
        assert!(!ends_in_loop(&looping(3, 199)));
        assert!(ends_in_loop(&looping(3, 200)));
    }

    #[test]
    fn a_long_period_must_come_round_several_times() {
        assert!(!ends_in_loop(&looping(100, 499)));
        assert!(ends_in_loop(&looping(100, 500)));
    }

    #[test]
    fn one_different_token_breaks_the_loop() {
        let mut tokens = looping(3, 300);
        tokens[200] = 9;
        assert!(!ends_in_loop(&tokens));
    }

    /// Writes `text` a byte at a time, with wrong guesses taken back on the way, and compares each
    /// verdict with the constraint's own. Gives the length when caught, and the tokens read.
    fn watched(schema: serde_json::Value, text: &str) -> (Option<usize>, usize) {
        let (compiler, folder) = (Compiler::new(Tokenizer::for_tests(&[]).into()), None);
        let spec = Spec::JsonSchema { schema, folder };
        let constraint = compiler.unwrap().compile(&spec).unwrap();
        let open_value = |answer: &[u32], tail: &[u32]| {
            let bytes = Vec::from_iter(answer.iter().map(|&token| token as u8));
            constraint.open_value_around(&String::from_utf8_lossy(&bytes), tail.len())
        };
        let (mut watch, read) = (LoopWatch::default(), Cell::new(0));
        let tokens = Vec::from_iter(text.bytes().map(u32::from));
        let caught = (1..=tokens.len()).find(|&length| {
            let mut is_caught = |answer: &[u32]| {
                let is_caught = watch.is_caught(answer, |answer, tail| {
                    read.set(read.get() + answer.len());
                    open_value(answer, tail)
                });
                let value = last_rounds(answer).map(|tail| open_value(answer, tail));
                assert_eq!(is_caught, value.is_some_and(|value| !value.bounded));
                is_caught
            };
            let is_caught_here = is_caught(&tokens[..length]);
            is_caught(&[&tokens[..length], &[u32::from(b'x')]].concat());
            watch.roll_back(length);
            is_caught_here
        });
        (caught, read.get())
    }

    #[test]
    fn a_bounded_loop_is_read_only_each_time_that_it_doubles() {
        let records = json!({"maxItems": 500, "items": {"properties": {"id": {"const": 1}}}});
        for (schema, opening, round) in [
            (json!({"maxLength": 5000}), "\"", "la é "),
            (records, "[", r#"{"id": 1}, "#),
        ] {
            let text = opening.to_owned() + &round.repeat(200);
            let (caught, read) = watched(schema, &text);
            assert_eq!(caught, None, "{round}");
            assert!(read < 8 * text.len(), "{read} for {}", text.len());
        }
    }

    #[test]
    fn a_loop_is_caught_as_soon_as_nothing_bounds_it() {
        let zeros = format!("[{}", "0, ".repeat(400));
        let (caught, read) = watched(json!({"minItems": 300}), &zeros);
        assert_eq!(caught, Some(1 + 300 * 3 + 1));
        assert!(read < 50 * zeros.len(), "{read}");

        let texts = format!(r#"["{0}", "{0}"#, "a".repeat(210));
        let (caught, _) = watched(json!({"prefixItems": [{"maxLength": 900}]}), &texts);
        assert_eq!(caught, Some(texts.len() - 10));
    }
}
