//! Finds dates, times and durations that the model converted wrongly.
//!
//! A small model turns `7pm` into `20:00`. Where the task is to extract, and nothing in the input
//! calls for working a value out, the value can only be one that the input gives.

use std::ops::Range;

use super::revision::{Cause, Revision, Steer};
use super::temporal::Given;

const DATE_BYTES: usize = 10;

/// The revision of the string at `value`, which has one of those formats.
pub fn revision(text: &[u8], value: Range<usize>, given: &Given) -> Option<Revision> {
    let written = str::from_utf8(&text[value.start + 1..value.end - 1]).ok()?;
    let meant = match written.as_bytes() {
        _ if given.is_relative => return None,
        // Of several durations the sum may be meant, and one may lie between two dates or times.
        [b'P', ..] if given.durations.len() > 1 || given.dates.len() + given.times.len() > 1 => {
            return None;
        }
        [b'P', ..] => nearest(written, &given.durations),
        _ if !given.durations.is_empty() => return None,
        [_, _, b':', ..] => nearest(written, &given.times),
        _ => match written.split_at_checked(DATE_BYTES)? {
            (date, "") => nearest(date, &given.dates),
            (date, time) => {
                let time = nearest(time.get(1..)?, &given.times);
                format!("{}T{time}", nearest(date, &given.dates))
            }
        },
    };
    (!meant.eq_ignore_ascii_case(written)).then(|| Revision {
        cause: Cause::Miscopied,
        pointer: String::new(),
        ways: vec![Steer::toward(
            &text[..value.start],
            format!("\"{meant}\"").as_bytes(),
        )],
    })
}

/// `written` if it is one of `given` or there are none, else the one most like it. A time that was
/// given with no zone may have any.
fn nearest(written: &str, given: &[String]) -> String {
    let is_given = |it: &String| written.starts_with(it.trim_end_matches('Z'));
    let distance = |it: &&String| strsim::levenshtein(it, written);
    let nearest = given.iter().min_by_key(distance);
    let other = nearest.filter(|_| !given.iter().any(is_given));
    other.map_or(written, String::as_str).to_owned()
}
