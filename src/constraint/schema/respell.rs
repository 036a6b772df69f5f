//! Patterns as Python, Rust and lenient JavaScript spell them, put into strict ECMAScript, so that
//! the matcher and the validator both read what their author meant.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::{Map, Value};

use super::walk::NAMED_SCHEMAS;

const ANY_CHARACTER: &str = r"[\w\W]";
const ESCAPE: &str =
    r"\\(?:[pPux]\{[^{}]*\}|[pP][A-Z]|U[[:xdigit:]]{8}|0[0-7]{1,2}|[1-3][0-7]{2}|(?s:.))";

fn compile(source: &str) -> Regex {
    Regex::new(source).expect("it is a literal")
}

static FLAGS: LazyLock<Regex> = LazyLock::new(|| compile(r"^(\^?)\(\?([isu]+)\)"));
/// A `]` that starts a class is a member, unless the class would then never end.
static PIECES: LazyLock<Regex> = LazyLock::new(|| {
    let class = r"(\[\^?)(\](?:\\[^\n]|[^\[\]\\])*|(?:\\[^\n]|[^\]\\])*)\]";
    let count = r"\{(?:[0-9]+(?:,[0-9]*)?|,[0-9]+)\}";
    compile(&format!(r"{class}|{ESCAPE}|{count}|\(\?P<|[\]{{}}.]"))
});
static MEMBERS: LazyLock<Regex> =
    LazyLock::new(|| compile(&format!(r"(-)?(\\[dDsSwW])(-)?|{ESCAPE}|\]")));

/// Respells every pattern in `schema`, even under unknown keys, which a `$ref` may point into.
pub fn respell_patterns(schema: &mut Value) {
    match schema {
        Value::Array(items) => items.iter_mut().for_each(respell_patterns),
        Value::Object(fields) => {
            for (key, value) in fields {
                match (key.as_str(), value) {
                    ("const" | "enum", _) => {}
                    ("pattern", Value::String(pattern)) => *pattern = respell(pattern),
                    (key, Value::Object(named)) if NAMED_SCHEMAS.contains(&key) => {
                        named.values_mut().for_each(respell_patterns);
                        if key == "patternProperties" {
                            respell_keys(named);
                        }
                    }
                    (_, value) => respell_patterns(value),
                }
            }
        }
        _ => {}
    }
}

fn respell_keys(schemas: &mut Map<String, Value>) {
    for (pattern, schema) in std::mem::take(schemas) {
        let mut pattern = respell(&pattern);
        // Two spellings of one pattern both keep their schemas.
        while schemas.contains_key(&pattern) {
            pattern += "(?:)";
        }
        schemas.insert(pattern, schema);
    }
}

fn respell(pattern: &str) -> String {
    let (start, [anchor, flags]) = FLAGS
        .captures(pattern)
        .map_or(("", ["", ""]), |it| it.extract());
    let rest = PIECES.replace_all(&pattern[start.len()..], |piece: &Captures| {
        match &piece[0] {
            "[^]" => ANY_CHARACTER.to_owned(),
            _ if piece.get(1).is_some() => {
                format!("{}{}]", &piece[1], MEMBERS.replace_all(&piece[2], member))
            }
            "." if flags.contains('s') => ANY_CHARACTER.to_owned(),
            r"\A" => "^".to_owned(),
            r"\Z" | r"\z" => "$".to_owned(),
            "(?P<" => "(?<".to_owned(),
            count if count.starts_with("{,") => count.replace('{', "{0"),
            other => escaped(other),
        }
    });
    match flags.contains('i') {
        true => format!("(?i:{anchor}{rest})"),
        false => format!("{anchor}{rest}"),
    }
}

/// A hyphen beside a set such as `\w` makes no range.
fn member(found: &Captures) -> String {
    let hyphen = |group| found.get(group).map_or("", |_| r"\-");
    match found.get(2) {
        Some(set) => [hyphen(1), set.as_str(), hyphen(3)].concat(),
        None => escaped(&found[0]),
    }
}

fn escaped(piece: &str) -> String {
    let code = |digits, radix| u32::from_str_radix(digits, radix).expect("they were matched");
    match piece.as_bytes() {
        [b']' | b'{' | b'}'] => format!(r"\{piece}"),
        [b'\\', b'p' | b'P', _] => format!("{}{{{}}}", &piece[..2], &piece[2..]),
        [b'\\', b'U', _, ..] => format!(r"\u{{{:X}}}", code(&piece[2..], 16)),
        [b'\\', b'0'..=b'3', _, ..] => format!(r"\x{:02X}", code(&piece[1..], 8)),
        [b'\\', sign] if !sign.is_ascii_alphanumeric() && !br"^$\.*+?()[]{}|/".contains(sign) => {
            format!(r"\x{sign:02X}")
        }
        _ => piece.to_owned(),
    }
}
