use serde_json::json;

use super::*;
use crate::constraint::earley::Earley;
use crate::constraint::{Thinking, reasoning};

fn pieces(tokens: &[u32]) -> Vec<String> {
    tokens
        .iter()
        .map(|&token| text_of(&TOKENIZER, &[token]))
        .collect()
}

fn write(matcher: &mut dyn Matcher, text: &str) {
    let tokens = TOKENIZER.encode_exact(text.as_bytes()).unwrap();
    tokens
        .iter()
        .for_each(|&token| matcher.consume(token).unwrap());
}

#[test]
fn forced_runs_keep_the_tokenizers_splits() {
    let colour = json!({"enum": ["red", "green", null]});
    let source = json!({"type": "object", "properties": {"c": colour}, "required": ["c"]});
    let mut matcher = compiler()
        .compile(&schema(source))
        .unwrap()
        .start(&INPUT.into());
    assert_eq!(pieces(&matcher.forced().unwrap()), ["{\"", "c", "\":"]);
    write(&mut *matcher, "{\"c\":");
    assert_eq!(
        pieces(&matcher.allowed().unwrap().unwrap().tokens()),
        [" ", " \"", " null"]
    );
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
        let (constraint, checker) = (
            compiler().compile(&spec).unwrap(),
            Checker::new(&spec).unwrap(),
        );
        for_seeds(3, |random| {
            let (mut matcher, mut tokens) = (constraint.start(&"".into()), Vec::new());
            for _ in 0..14 {
                let mut allowed = matcher.allowed().unwrap().unwrap().tokens();
                let written = text_of(&TOKENIZER, &tokens);
                let ends = allowed
                    .pop_if(|token| TOKENIZER.is_control(*token))
                    .is_some();
                assert_eq!(ends, allows(&checker, &written), "{written}");
                // The checker takes more white space than decoding does, and numbers only in the layout.
                let is_compared = |token: &u32| {
                    let is_loose = |byte: &u8| byte.is_ascii_whitespace() || b"0eE".contains(byte);
                    let is_json = matches!(spec, Spec::JsonSchema { .. });
                    !((128..256).contains(token)
                        || is_json && is_loose(&TOKENIZER.token_bytes(*token)[0]))
                };
                allowed.retain(is_compared);
                let fits = |&token: &u32| {
                    let text = written.clone() + &text_of(&TOKENIZER, &[token]);
                    (checker.departure(&text).unwrap()).is_none_or(|at| at.offset == text.len())
                };
                if matcher.forced().unwrap().is_empty() && !written.ends_with([',', ':']) {
                    let candidates = (0..128).chain(256..256 + WORDS.len() as u32);
                    assert_eq!(
                        allowed,
                        Vec::from_iter(candidates.filter(is_compared).filter(fits)),
                        "{written}"
                    );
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
        let constraint = compiler().compile(&Spec::Regex(source.into())).unwrap();
        assert!(constraint.index.is_some(), "{source}");
        for_seeds(10, |random| {
            let run = |matcher: &mut dyn Matcher| {
                decode(
                    matcher,
                    &TOKENIZER,
                    30,
                    closing_model(&TOKENIZER, &mut random.clone()),
                )
            };
            let mut parser = Earley::new(&constraint.prepared.rules, constraint.vocabulary.clone());
            assert_eq!(run(&mut *constraint.start(&INPUT.into())), run(&mut parser));
        });
    }
}

#[test]
fn a_regex_past_the_work_limit_goes_to_the_parser() {
    let constraint = compiler()
        .compile(&Spec::Regex("^[ab]*a[ab]{24}$".into()))
        .unwrap();
    assert!(constraint.index.is_none());
    let wish = "a".repeat(25);
    assert_eq!(
        stubborn(&mut *constraint.start(&INPUT.into()), &wish),
        Ok(wish)
    );
    assert!(constraint.validate("ab").is_err());
}

#[test]
fn a_control_tokens_spelling_stays_text() {
    let constraint = compiler()
        .compile(&schema(json!({"const": "<|endoftext|>"})))
        .unwrap();
    let forced = constraint.start(&INPUT.into()).forced().unwrap();
    assert_eq!(text_of(&TOKENIZER, &forced), "\"<|endoftext|>\"");
    assert!(!forced.iter().any(|&token| TOKENIZER.is_control(token)));
    let mut free = compiler()
        .compile(&schema(json!({"type": "string"})))
        .unwrap()
        .start(&INPUT.into());
    write(&mut *free, "\"");
    assert!(
        !free
            .allowed()
            .unwrap()
            .unwrap()
            .tokens()
            .contains(&TOKENIZER.end_tokens()[0])
    );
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
        let constraint = compiler().compile(&schema(source)).unwrap();
        let text = stubborn(&mut *constraint.start(&INPUT.into()), wish).unwrap();
        assert_eq!(constraint.validate(&text).err(), None, "{text}");
    }
}

#[test]
fn retreats_are_bounded() {
    let items = json!({"type": "string", "pattern": "^[1-9]$"});
    // That the first item takes one of the nine values is found out only while decoding.
    let source = json!({"type": "array", "prefixItems": [items], "items": items, "minItems": 10, "uniqueItems": true});
    let mut matcher = compiler()
        .compile(&schema(source))
        .unwrap()
        .start(&INPUT.into());
    assert!(stubborn(&mut *matcher, "").is_err());
}

#[test]
fn a_thought_ends_at_its_tag_or_its_budget() {
    let compiler = compiler();
    let constraint = compiler
        .compile(&schema(json!({"type": "boolean"})))
        .unwrap();
    for (opened, budget, wish, expected, thought) in [
        (
            false,
            99,
            "<think>\nhm</think>\n\ntrue",
            "<think>\nhm</think>\n\ntrue",
            "hm",
        ),
        (true, 3, "so long", "so \n</think>\n\nfalse", "so"),
        (true, 0, "", "\n</think>\n\nfalse", ""),
    ] {
        let mut matcher = compiler.think(
            Thinking {
                opened,
                tags: Default::default(),
                budget,
            },
            Some(constraint.start(&INPUT.into())),
        );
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
        stubborn(&mut *ordered("b", "a").start(&INPUT.into()), "").unwrap(),
        r#"{"b": 1, "a": 1}"#
    );
}
