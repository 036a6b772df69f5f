//! Guesses a JSON value from where the prompt names its key, as in `key: value` or `key = value`.

use memchr::memmem;

/// The most bytes between a key and its value.
const MAX_GAP: usize = 8;
const MAX_MENTIONS: usize = 8;

/// The prompt from the value on, if `output` stands at the start of a value.
pub fn value_in<'a>(prompt: &'a [u8], output: &[u8]) -> Option<&'a [u8]> {
    let before_quote = output.strip_suffix(b"\"").unwrap_or(output);
    let (earlier, key) = split_key(before_quote.strip_suffix(b"\": ")?)?;
    let gap = previous_gap(prompt, earlier).unwrap_or(b": ");
    after_mentions(prompt, key).find_map(|rest| rest.strip_prefix(gap))
}

/// What the prompt has between the previous key and its value.
fn previous_gap<'a>(prompt: &'a [u8], output: &[u8]) -> Option<&'a [u8]> {
    memmem::rfind_iter(output, b"\": ")
        .take(2)
        .find_map(|colon| {
            let (_, key) = split_key(&output[..colon])?;
            let value = &output[colon + 3..];
            let value = value.strip_prefix(b"\"").unwrap_or(value);
            let start = value.split(|byte| b"\",".contains(byte)).next()?;
            after_mentions(prompt, key).find_map(|rest| {
                let mut gaps = 1..rest.len().min(MAX_GAP + 1);
                let gap = gaps.find(|&gap| !start.is_empty() && rest[gap..].starts_with(start))?;
                Some(&rest[..gap])
            })
        })
}

/// What comes before the last quote, and what comes after it.
fn split_key(text: &[u8]) -> Option<(&[u8], &[u8])> {
    let quote = memchr::memrchr(b'"', text)?;
    Some((&text[..quote], &text[quote + 1..]))
}

/// What follows each of the last mentions of `key`, the latest first.
fn after_mentions<'a>(prompt: &'a [u8], key: &[u8]) -> impl Iterator<Item = &'a [u8]> {
    let starts = memmem::rfind_iter(prompt, key).take(MAX_MENTIONS);
    starts.map(|start| &prompt[start + key.len()..])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn value<'a>(prompt: &'a str, output: &str) -> Option<&'a str> {
        value_in(prompt.as_bytes(), output.as_bytes()).map(|it| str::from_utf8(it).unwrap())
    }

    #[test]
    fn the_gap_is_learned_from_the_previous_field() {
        let prompt = "age = 36, city = Turin; a big city";
        assert_eq!(value(prompt, r#"{"age": "#), None);
        let city = value(prompt, r#"{"age": 36, "city": ""#);
        assert_eq!(city, Some("Turin; a big city"));
    }

    #[test]
    fn a_colon_is_expected_at_first_and_only_at_the_start_of_a_value() {
        assert_eq!(value("name: Ada", r#"{"name": ""#), Some("Ada"));
        assert_eq!(value("name: Ada", r#"{"name": "A"#), None);
    }
}
