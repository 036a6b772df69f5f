//! Tells a model that is caught in a loop from one that repeats itself for a while.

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

#[cfg(test)]
mod tests {
    use super::*;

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
}
