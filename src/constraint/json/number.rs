//! Numbers as people spell them, and the ways to write each in the layout.

use std::sync::LazyLock;

use regex::Regex;

use super::table::{Spelling, Table};
use crate::constraint::schema::Decimal;

/// The digits that the layout has on each side of the point.
const MAX_DIGITS: i64 = 20;
/// A number that is no longer than this when written out never needs an exponent.
const SHORT: usize = 15;

/// A currency sign, a whole part with or without groups, and the rest.
pub static NUMBER: LazyLock<Regex> = LazyLock::new(|| {
    let grouped = r"[0-9]{1,3}(?:(?:,[0-9]{2,3})*,[0-9]{3}|(?:[ '][0-9]{3})+)(?-u:\b)";
    let rest = r"(?:\.[0-9]+)?(?:[eE][+-]?[0-9]{1,3})?";
    Regex::new(&format!("([$€£¥₹] ?)?((?:{grouped}|[0-9]+){rest})")).expect("it is a literal")
});

/// The numbers of `input` that have groups, leading zeros, an exponent or a fraction of zeros. In
/// a list a comma parts items, so there it groups digits only in a sum of money.
pub fn spellings(input: &str, in_list: bool) -> Table {
    let mut spellings = Vec::new();
    for found in NUMBER.captures_iter(input) {
        let written = &found[2];
        if in_list && written.contains(',') && found.get(1).is_none() {
            continue;
        }
        let ungrouped = written.replace([',', ' ', '\''], "");
        let is_odd = ungrouped != written
            || written.contains(['e', 'E'])
            || without_leading_zeros(written) != written;
        let whole = (ungrouped.split_once('.'))
            .filter(|(_, fraction)| fraction.bytes().all(|digit| digit == b'0'))
            .map(|(whole, _)| whole);
        // A model that writes out a vast number loses count of the zeros, and runs into the limit.
        let in_full = written
            .contains(['e', 'E'])
            .then(|| respellings(&ungrouped));
        let in_full = in_full
            .iter()
            .flatten()
            .next()
            .filter(|it| !it.contains('.'));
        let beginning = in_full.and_then(|digits| digits.get(..=MAX_DIGITS as usize));
        spellings.extend(beginning.map(|digits| Spelling::new(digits, &*ungrouped)));
        for meant in is_odd.then_some(&*ungrouped).into_iter().chain(whole) {
            spellings.push(Spelling::new(written, meant));
            spellings.push(Spelling::new(format!("-{written}"), format!("-{meant}")));
        }
    }
    spellings.into_iter().collect()
}

/// Keeps a number with more zeros than an identifier could have, so that they end.
pub fn without_leading_zeros(number: &str) -> String {
    let (sign, digits) = number.split_at(usize::from(number.starts_with('-')));
    let zeros = (digits.as_bytes().windows(2))
        .take_while(|pair| pair[0] == b'0' && pair[1].is_ascii_digit())
        .take(MAX_DIGITS as usize);
    format!("{sign}{}", &digits[zeros.count()..])
}

/// Other spellings of a number that has an exponent: written out, and for one too long for that,
/// with each place of the point.
pub fn respellings(number: &str) -> Vec<String> {
    let value = number.parse().ok().map(|number| Decimal::new(&number));
    let Some(value) = value.filter(Decimal::can_be_spelled) else {
        return Vec::new();
    };
    let mut spellings = vec![value.to_string()];
    if spellings[0].len() > SHORT {
        let points = (1..=MAX_DIGITS).chain((-MAX_DIGITS..=0).rev());
        spellings.extend(points.map(|point| {
            let (mantissa, exponent) = value.with_point_at(point);
            format!("{mantissa}e{exponent}")
        }));
    }
    spellings
}

/// Whole numbers that one with an unfinished exponent may become, other than its mantissa itself.
pub fn completions(number: &str) -> impl Iterator<Item = String> {
    let exponent = number.split_once(['e', 'E']).map(|(_, exponent)| exponent);
    let digits = exponent.map(|exponent| exponent.trim_start_matches(['+', '-']));
    let (signs, endings): (&[&str], _) = match (exponent, digits.map(str::len)) {
        (Some(""), _) => (&["", "-"], 1..=MAX_DIGITS),
        (_, Some(0)) => (&[""], 1..=MAX_DIGITS),
        (_, Some(1)) => (&[""], 0..=9),
        _ => (&[], 0..=0),
    };
    let longer = endings
        .flat_map(move |ending| (signs.iter()).map(move |sign| format!("{number}{sign}{ending}")));
    let is_whole = digits.is_some_and(|digits| matches!(digits.len(), 1 | 2));
    is_whole
        .then(|| number.to_owned())
        .into_iter()
        .chain(longer)
}
