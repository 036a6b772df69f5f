use serde_json::json;

use super::*;
use crate::constraint::earley::Earley;
use crate::constraint::{Thinking, reasoning};

fn pieces(tokens: &[u32]) -> Vec<String> {
    tokens.chunks(1).map(text_of).collect()
}

fn allowed(matcher: &mut dyn Matcher) -> Vec<u32> {
    matcher.allowed().unwrap().unwrap().tokens()
}

fn write(matcher: &mut dyn Matcher, text: &str) {
    for token in TOKENIZER.encode_exact(text.as_bytes()).unwrap() {
        matcher.consume(token).unwrap();
    }
}

#[test]
fn forced_runs_keep_the_tokenizers_splits() {
    let colour = json!({"enum": ["red", "green", null]});
    let source = json!({"type": "object", "properties": {"c": colour}, "required": ["c"]});
    let mut matcher = start(&compile(&schema(source)));
    assert_eq!(pieces(&matcher.forced().unwrap()), ["{\"", "c", "\":"]);
    write(&mut *matcher, "{\"c\":");
    assert_eq!(pieces(&allowed(&mut *matcher)), [" ", " \"", " null"]);
    write(&mut *matcher, " \"gr");
    assert_eq!(pieces(&matcher.forced().unwrap()), ["ee", "n", "\"}"]);
    write(&mut *matcher, "een\"}");
    assert!(matcher.is_complete());
}

/// Whatever slices and caches a mask comes from, it holds the tokens that the checker takes.
#[test]
fn masks_agree_with_the_checker_across_rollbacks() {
    let text = |max| json!({"type": "string", "maxLength": max});
    let specs = [
        schema(json!({"type": "array", "items": {"anyOf": [text(19), {"type": "integer"}]}})),
        schema(json!({"type": "object", "additionalProperties": {"type": "string"}})),
        schema(json!({"type": "array", "items": {"type": "string", "pattern": "^(ab)+é?$"}})),
        Spec::Grammar("root ::= \"[\" root* \"]\" | \"\\\"\" [^\"]* \"\\\"\"".into()),
        Spec::Regex("(ab|a|é)+10?".into()),
        Spec::Grammar("root ::= ([a-z]{1,9} \"1\")+".into()),
    ];
    for spec in specs {
        let (constraint, checker) = (compile(&spec), Checker::new(&spec).unwrap());
        for_seeds(3, |random| {
            let (mut matcher, mut tokens) = (constraint.start(&"".into()), Vec::new());
            for _ in 0..14 {
                let mut allowed = allowed(&mut *matcher);
                let written = text_of(&tokens);
                let end = allowed.pop_if(|token| TOKENIZER.is_control(*token));
                assert_eq!(end.is_some(), allows(&checker, &written), "{written}");
                // The checker takes more white space than decoding does, and numbers only in the layout.
                let is_compared = |token: &u32| {
                    let is_loose = |byte: &u8| byte.is_ascii_whitespace() || b"0eE".contains(byte);
                    let is_json = matches!(spec, Spec::JsonSchema { .. });
                    !((128..256).contains(token)
                        || is_json && is_loose(&TOKENIZER.token_bytes(*token)[0]))
                };
                allowed.retain(is_compared);
                let fits = |&token: &u32| {
                    let text = written.clone() + &text_of(&[token]);
                    (checker.departure(&text).unwrap()).is_none_or(|at| at.offset == text.len())
                };
                if matcher.forced().unwrap().is_empty() && !written.ends_with([',', ':']) {
                    let candidates = (0..128).chain(256..256 + WORDS.len() as u32);
                    let expected = Vec::from_iter(candidates.filter(is_compared).filter(fits));
                    assert_eq!(allowed, expected, "{written}");
                }
                if allowed.is_empty() || random.random_ratio(1, 5) {
                    let kept = tokens.len().saturating_sub(2);
                    matcher.rollback(tokens.drain(kept..).len()).unwrap();
                } else {
                    let token = pick(random, &allowed[allowed.len().saturating_sub(30)..]);
                    matcher.consume(token).unwrap();
                    tokens.push(token);
                }
            }
        });
    }
}

#[test]
fn the_regex_index_agrees_with_the_parser() {
    for source in [
        "a|ab|abab",
        r"red-\d{2}(-green)?",
        "(ab)+",
        "nu(ll|t)é+",
        "(?i)re[d]?",
    ] {
        let constraint = compile(&Spec::Regex(source.into()));
        assert!(constraint.index.is_some(), "{source}");
        for_seeds(10, |random| {
            let run =
                |matcher: &mut dyn Matcher| decode(matcher, 30, closing_model(&mut random.clone()));
            let mut parser = Earley::new(&constraint.prepared.rules, constraint.vocabulary.clone());
            assert_eq!(run(&mut *start(&constraint)), run(&mut parser));
        });
    }
}

#[test]
fn a_regex_past_the_work_limit_goes_to_the_parser() {
    let constraint = compile(&Spec::Regex("^[ab]*a[ab]{24}$".into()));
    assert!(constraint.index.is_none());
    let wish = "a".repeat(25);
    assert_eq!(stubborn(&mut *start(&constraint), &wish), Ok(wish));
    assert!(constraint.validate("ab").is_err());
}

#[test]
fn a_control_tokens_spelling_stays_text() {
    let constraint = compile(&schema(json!({"const": "<|endoftext|>"})));
    let forced = start(&constraint).forced().unwrap();
    assert_eq!(text_of(&forced), "\"<|endoftext|>\"");
    assert!(!forced.iter().any(|&token| TOKENIZER.is_control(token)));
    let mut free = start(&compile(&schema(json!({"type": "string"}))));
    write(&mut *free, "\"");
    assert!(!allowed(&mut *free).contains(&TOKENIZER.end_tokens()[0]));
}

#[test]
fn a_model_that_insists_on_a_bad_value_is_led_to_a_good_one() {
    let colours = json!({"enum": ["red", "rose", "green"]});
    let cases = [
        (
            json!({"type": "array", "items": colours, "minItems": 3, "uniqueItems": true}),
            r#"["red", "red", "red"]"#,
        ),
        (
            json!({"type": "array", "items": {"type": "string"}, "minItems": 2, "uniqueItems": true}),
            r#"["a.", "a."]"#,
        ),
        (
            json!({"type": "array", "items": {"type": "integer"}, "minItems": 2, "uniqueItems": true}),
            "[1, 1]",
        ),
        (
            json!({"type": "array", "items": colours, "maxItems": 2, "contains": {"const": "green"}}),
            r#"["red", "red"]"#,
        ),
        (
            json!({"type": "object", "propertyNames": colours, "additionalProperties": {"const": 1}, "minProperties": 3}),
            r#"{"red": 1, "red": 1, "red": 1}"#,
        ),
        (
            json!({"type": "object", "additionalProperties": {"const": 1}, "minProperties": 2}),
            r#"{"a": 1, "a": 1}"#,
        ),
        (
            json!({"type": "array", "items": {"type": "boolean"}, "maxItems": 1, "not": {"enum": [[], [true]]}}),
            "[true]",
        ),
    ];
    for (source, wish) in cases {
        let constraint = compile(&schema(source));
        let text = stubborn(&mut *start(&constraint), wish).unwrap();
        assert_eq!(constraint.validate(&text).err(), None, "{text}");
    }
}

#[test]
fn retreats_are_bounded() {
    let items = json!({"type": "string", "pattern": "^[1-9]$"});
    // That the first item takes one of the nine values is found out only while decoding.
    let source = json!({"type": "array", "prefixItems": [items], "items": items, "minItems": 10, "uniqueItems": true});
    let mut matcher = start(&compile(&schema(source)));
    assert!(stubborn(&mut *matcher, "").is_err());
}

#[test]
fn a_thought_ends_at_its_tag_or_its_budget() {
    let compiler = compiler();
    let constraint = compiler
        .compile(&schema(json!({"type": "boolean"})))
        .unwrap();
    let whole = "<think>\nhm</think>\n\ntrue";
    for (opened, budget, wish, expected, thought) in [
        (false, 99, whole, whole, "hm"),
        (true, 3, "so long", "so \n</think>\n\nfalse", "so"),
        (true, 0, "", "\n</think>\n\nfalse", ""),
    ] {
        let tags = Default::default();
        let thinking = Thinking {
            opened,
            tags,
            budget,
        };
        let mut matcher = compiler.think(thinking, Some(start(&constraint)));
        assert_eq!(stubborn(&mut *matcher, wish).unwrap(), expected);
        let start = matcher.answer_start().unwrap();
        assert_eq!(reasoning(&expected[..start]), thought);
        matcher.rollback(expected.len() - start + 3).unwrap();
        assert_eq!(matcher.answer_start(), None);
        write(&mut *matcher, ">\n\ntrue");
        assert!(matcher.is_complete());
    }
}

#[test]
fn the_cache_tells_key_orders_apart() {
    let compiler = compiler();
    let ordered = |first: &str, second: &str| {
        let properties = json!({first: {"const": 1}, second: {"const": 1}});
        let source = json!({"type": "object", "properties": properties, "required": ["a", "b"]});
        compiler.compile(&schema(source)).unwrap()
    };
    assert!(Arc::ptr_eq(&ordered("a", "b"), &ordered("a", "b")));
    assert_eq!(
        stubborn(&mut *start(&ordered("b", "a")), "").unwrap(),
        r#"{"b": 1, "a": 1}"#
    );
}
