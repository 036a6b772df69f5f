//! Patterns as people write them, and the limits on patterns and regexes.

use serde_json::json;

use super::*;
use crate::error::RefusalKind::SchemaUnsupported;

const DRAFTS: [&str; 2] = [
    "http://json-schema.org/draft-07/schema#",
    "https://json-schema.org/draft/2020-12/schema",
];

/// Both the grammar and the final validator must take the one string and not the other.
#[track_caller]
fn assert_tells_apart(pattern: &str, good: &str, bad: &str) {
    let [good, bad] = [good, bad].map(|text| json!(text).to_string());
    for draft in DRAFTS {
        let source = schema(json!({"$schema": draft, "pattern": pattern}));
        let constraint = compiler().compile(&source).expect(pattern);
        assert!(constraint.validate(&good).is_ok(), "{pattern}");
        assert!(constraint.validate(&bad).is_err(), "{pattern}");
        assert_language(source, &[&good], &[&bad]);
    }
}

#[test]
fn the_spellings_of_other_dialects_keep_their_meaning() {
    for (pattern, good, bad) in [
        (r"^[\w-.]+$", "a-.", "a,"),
        (r"^[+-\d]+$", "+-1", ","),
        (r"^\[a]{b}$", "[a]{b}", "[a]"),
        (r"^[^]]+$", "ab", "a]"),
        (r"^[^][a]$", "\na", "a"),
        (r"^[]a]+$", "]a", "b"),
        (r"^\d{,3}$", "12", "1234"),
        (r"\A\pL\p{Zl}?\Z", "é", "1"),
        (r"^\U0001F600$", "😀", "U"),
        (r"^[\040-\176]+$", "a b", "é"),
        (r"^\<\_\-[a\-z]\>$", "<_-->", "<_-b>"),
        (r"^(?P<year>\d+)$", "1", "a"),
        (r"^(?i)a$|^b$", "B", "cA"),
        (r"^(?i:a)b$", "Ab", "AB"),
        (r"(?su)^a.b$", "a\nb", "ab"),
    ] {
        assert_tells_apart(pattern, good, bad);
    }
    let posix = refusal(schema(json!({"pattern": "^[[:alpha:]]+$"})));
    assert_eq!(posix.kind, SchemaUnsupported);
}

#[test]
fn only_patterns_are_respelled() {
    let source = json!({
        "properties": {"enum": {"pattern": r"^[\w-.]$"}, "data": {"const": {"pattern": "]"}}},
        "patternProperties": {"]": {"minimum": 1}, r"\]": {"maximum": 2}},
    });
    assert_schema(
        source,
        &[r#"{"enum": "-", "data": {"pattern": "]"}, "]": 1}"#],
        &[r#"{"]": 0}"#, r#"{"]": 3}"#],
    );
}

#[test]
fn a_pattern_may_look_at_the_character_before() {
    for (pattern, good, bad) in [
        (r"\b\d{5}\b", "to 12345.", "123456"),
        (r"(?i)\b(yes|no)\b", "No", "nope"),
        (r"\ba|\bb", "x b", "xb"),
        (r"^[a-z()]{1,6}\b.*$", "(a", "(("),
        (r"^(?!\s).*(?<!\s)$", "", "a "),
        (r"(?<=#)a", "x#a", "a"),
        (r"^((?!-)[a-z-]{1,63}(?<!-)\.)+[a-z]+$", "a-b.c.d", "a.b-.c"),
    ] {
        assert_tells_apart(pattern, good, bad);
    }
    for pattern in ["a(?<!ab)", r"a(\bb)+"] {
        let refusal = refusal(schema(json!({"pattern": pattern})));
        assert_eq!(refusal.kind, SchemaUnsupported);
    }
}

#[test]
fn what_would_take_too_much_memory_to_read_is_refused() {
    let letters = |count| json!({"pattern": r"\p{L}".repeat(count)});
    for (spec, limit) in [
        (Spec::Regex("a".repeat(600_000)), "512 KiB"),
        (Spec::Regex(r"\w".repeat(10_001)), "10000 character classes"),
        (Spec::Regex("(".repeat(300) + &")".repeat(300)), "nesting"),
        (Spec::Regex(r"\pL".repeat(2001)), "2000 Unicode properties"),
        (
            Spec::Regex(format!("(?i){}", "a".repeat(100_001))),
            "after `(?i)`",
        ),
        (
            schema(json!({"pattern": r"^\p{Lu}\p{L}{1,500}$"})),
            "`maxLength`",
        ),
        (schema(letters(2001)), "2000 Unicode properties"),
        (
            schema(json!({"pattern": "a?".repeat(1000) + r"\b"})),
            "word boundaries",
        ),
        (
            schema(json!({"enum": vec![0; 200_001]})),
            "values in an `enum`",
        ),
    ] {
        let refusal = refusal(spec);
        assert_eq!(refusal.kind, SchemaUnsupported);
        assert!(refusal.message.contains(limit), "{}", refusal.message);
    }
}
