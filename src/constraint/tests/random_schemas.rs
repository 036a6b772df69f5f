//! The rewriter against the `jsonschema` crate, on random schemas.

use serde_json::json;

use super::*;

const KEYS: [&str; 3] = ["a", "b", "ab"];
const NUMBERS: [&str; 14] = [
    "0", "1", "2", "3", "6", "10", "100", "-1", "-3", "0.5", "-0.25", "1.5", "2.75", "0.05",
];
const TEXTS: [&str; 9] = ["", "a", "b", "ab", "ba", "aab", "abab", "é", "a\"b"];
const TYPES: [&str; 7] = [
    "null", "boolean", "integer", "number", "string", "array", "object",
];

fn number(random: &mut SmallRng) -> Value {
    pick(random, &NUMBERS).parse().unwrap()
}

fn some<T>(random: &mut SmallRng, min: usize, mut make: impl FnMut(&mut SmallRng) -> T) -> Vec<T> {
    (0..random.random_range(min..4))
        .map(|_| make(random))
        .collect()
}

fn keyed(random: &mut SmallRng, mut make: impl FnMut(&mut SmallRng) -> Value) -> Value {
    Value::from_iter(some(random, 0, |random| {
        (pick(random, &KEYS), make(random))
    }))
}

fn value(random: &mut SmallRng, depth: usize) -> Value {
    match random.random_range(0..if depth == 0 { 5 } else { 10 }) {
        0 => pick(random, &[json!(null), json!(true), json!(false)]),
        1 | 2 => number(random),
        3 | 4 => pick(random, &TEXTS).into(),
        5 | 6 => some(random, 0, |random| value(random, depth - 1)).into(),
        _ => keyed(random, |random| value(random, depth - 1)),
    }
}

fn pattern(random: &mut SmallRng, depth: usize) -> String {
    let parts = some(random, 1, |random| {
        let kind = random.random_range(0..if depth == 0 { 6 } else { 9 });
        let mut inner = || pattern(random, depth - 1);
        let atom = match kind {
            0 => return pick(random, &["^", "$", "^", "$", "(?<!a)", "(?<=a)"]).to_owned(),
            6 => return format!("(?={})", inner()),
            7 => return format!("(?!{})", inner()),
            8 => format!("({}|{})", inner(), inner()),
            _ => pick(random, &["a", "b", ".", "[^a]", r"\w"]).to_owned(),
        };
        atom + pick(random, &["", "", "", "?", "*", "+", "{2}"])
    });
    parts.concat()
}

fn subschema(random: &mut SmallRng, depth: usize) -> Value {
    if random.random_ratio(1, 12) {
        return random.random_bool(0.7).into();
    }
    Value::from_iter(some(random, 1, |random| keyword(random, depth)).concat())
}

fn keyword(random: &mut SmallRng, depth: usize) -> Vec<(&'static str, Value)> {
    let inner = |random: &mut SmallRng| subschema(random, depth - 1);
    let keys = |random: &mut SmallRng| json!(KEYS[random.random_range(0..3)..][..1]);
    let count = |random: &mut SmallRng| json!(random.random_range(0..4));
    let (names, argument): (&[_], _) = match random
        .random_range(0..if depth == 0 { 10 } else { 24 })
    {
        0 | 1 => (&["type"], pick(random, &TYPES).into()),
        2 => (&["const"], value(random, 1)),
        3 => (&["enum"], some(random, 1, |r| value(r, 0)).into()),
        4 => (
            &["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"],
            number(random),
        ),
        5 => {
            let step = pick(random, &["2", "3", "0.5", "10", "0.25", "1.5", "0.75"]);
            (&["multipleOf"], step.parse().unwrap())
        }
        6 => (
            &[
                "minLength",
                "maxLength",
                "minItems",
                "maxItems",
                "minProperties",
                "maxProperties",
            ],
            count(random),
        ),
        7 => (&["pattern"], pattern(random, 1).into()),
        8 => (&["required"], keys(random)),
        9 => (&["uniqueItems"], json!(true)),
        10..=12 => (
            &["allOf", "anyOf", "oneOf", "oneOf", "prefixItems"],
            some(random, 1, inner).into(),
        ),
        13..=15 => (
            &["properties", "properties", "dependentSchemas"],
            keyed(random, inner),
        ),
        16 => (&["dependentRequired"], keyed(random, keys)),
        17 => (
            &["patternProperties"],
            json!({pick(random, &["^a", "b$"]): inner(random), pattern(random, 0): inner(random)}),
        ),
        18 => {
            return ["if", "then", "else"]
                .map(|name| (name, inner(random)))
                .into();
        }
        19 => {
            let contains = ("contains", inner(random));
            let limit = pick(random, &["minContains", "maxContains", "title2"]);
            return vec![contains, (limit, count(random))];
        }
        20 => (&["items", "additionalProperties"], json!({"$ref": "#"})),
        21 => (&["not"], inner(random)),
        _ => (
            &[
                "items",
                "additionalProperties",
                "propertyNames",
                "unevaluatedItems",
                "unevaluatedProperties",
            ],
            inner(random),
        ),
    };
    vec![(pick(random, names), argument)]
}

/// The value in the output's layout, with its keys in every order.
fn spellings(value: &Value) -> Vec<String> {
    fn joined(parts: &[Vec<String>], any_order: bool) -> Vec<String> {
        let mut texts = Vec::from_iter(parts.is_empty().then(String::new));
        for first in 0..parts.len().min(if any_order { usize::MAX } else { 1 }) {
            for rest in joined(&[&parts[..first], &parts[first + 1..]].concat(), any_order) {
                let comma = if rest.is_empty() { "" } else { ", " };
                for part in &parts[first] {
                    texts.push(format!("{part}{comma}{rest}"));
                }
            }
        }
        texts
    }
    let wrap = |texts: Vec<String>, open: &str, close: &str| {
        Vec::from_iter(texts.iter().map(|text| format!("{open}{text}{close}")))
    };
    match value {
        Value::Array(items) => wrap(
            joined(&Vec::from_iter(items.iter().map(spellings)), false),
            "[",
            "]",
        ),
        Value::Object(fields) => {
            let members =
                (fields.iter()).map(|(key, v)| wrap(spellings(v), &format!("{key:?}: "), ""));
            wrap(joined(&Vec::from_iter(members), true), "{", "}")
        }
        _ => vec![value.to_string()],
    }
}

fn assert_agrees_with_validator(source: &Value, values: impl Iterator<Item = Value>) {
    let checker = Checker::new(&schema(source.clone()));
    assert_no_panic(&checker, &source.to_string());
    if let Err(error) = &checker
        && !error.message.contains("no finite value")
    {
        return;
    }
    let Ok(validator) = jsonschema::validator_for(source) else {
        return;
    };
    for value in values {
        let texts = spellings(&value);
        let mut allowed = false;
        for (checker, text) in checker.iter().cycle().zip(&texts) {
            let Some(departure) = affordable(checker.departure(text)) else {
                return;
            };
            allowed |= departure.is_none();
        }
        let is_valid = validator.is_valid(&value);
        assert_eq!(allowed, is_valid, "{value} under {source}");
    }
}

#[test]
fn fuzz_rewriter() {
    let compiler = compiler();
    for_seeds(300, |random| {
        let depth = random.random_range(1..4);
        let source = subschema(random, depth);
        let _input = Input(source.to_string());
        assert_agrees_with_validator(&source, (0..40).map(|_| value(random, 2)));
        if let Ok(constraint) = compiler.compile(&schema(source.clone())) {
            let model = closing_model(random);
            if let Ok(text) = answer(&constraint, 40, model) {
                // The validator backtracks, and so gives up on some nested repeats.
                let fault = constraint.validate(&text).err();
                let fault = fault.filter(|it| !it.message.contains("backtracking count"));
                assert_eq!(fault, None, "{text} under {source}");
            }
        }
        let pieces = [
            "0",
            "-",
            "1e400",
            "99999999999",
            "null",
            "[]",
            "{}",
            "\\\\",
            "(",
            "#/",
            "s",
        ];
        let damaged = mutated(random, &source.to_string(), &pieces);
        let checker = Spec::parse_schema(&damaged, None).and_then(|spec| Checker::new(&spec));
        assert_no_panic(&checker, &damaged);
    });
}

#[test]
fn fuzz_negated_formats() {
    // Of the texts, only the empty one is a pointer, and all but two are host names.
    for_seeds(300, |random| {
        let format = pick(random, &["json-pointer", "hostname"]);
        let text = json!({"oneOf": some(random, 2, |random| subschema(random, 2))}).to_string();
        let keywords =
            regex::Regex::new(r#""(pattern|type|multipleOf)":("[^"]*"|[0-9.]+)"#).unwrap();
        let formatted = |_: &regex::Captures| format!(r#""format":"{format}""#);
        let source: Value = keywords.replace_all(&text, formatted).parse().unwrap();
        let Ok(checker) = Checker::new(&schema(source.clone())) else {
            return;
        };
        let validators = [true, false].map(|asserts| {
            jsonschema::options()
                .should_validate_formats(asserts)
                .build(&source)
                .unwrap()
        });
        for value in (0..40).map(|_| value(random, 2)) {
            if spellings(&value).iter().any(|text| allows(&checker, text)) {
                let is_valid = validators.iter().all(|it| it.is_valid(&value));
                assert!(is_valid, "{value} under {source}");
            }
        }
    });
}

#[test]
fn fuzz_patterns() {
    for_seeds(200, |random| {
        let source = json!({"type": "string", "pattern": pattern(random, 2)});
        assert_agrees_with_validator(&source, TEXTS.into_iter().map(Value::from));
    });
}

#[test]
fn fuzz_numbers() {
    for_seeds(100, |random| {
        let near = |random: &mut SmallRng| {
            let scale = pick(random, &[1.0, 1.0, 4.0, 1000.0]);
            let number = f64::from(random.random_range(-120..120)) / scale;
            number.to_string().parse::<Value>().unwrap()
        };
        let (low, high) = (near(random), near(random));
        let source = json!({
            "type": pick(random, &["number", "integer"]),
            pick(random, &["minimum", "exclusiveMinimum"]): low,
            pick(random, &["maximum", "exclusiveMaximum"]): high,
        });
        assert_agrees_with_validator(&source, (0..60).map(|_| near(random)).chain([low, high]));
    });
}

#[test]
fn fuzz_formats() {
    let formats = "date time date-time duration email idn-email hostname idn-hostname ipv4 ipv6 uuid \
        uri uri-reference iri iri-reference uri-template json-pointer relative-json-pointer regex";
    let compiler = compiler();
    for name in formats.split(' ') {
        let source = schema(json!({"type": "string", "format": name}));
        let constraint = compiler.compile(&source).unwrap();
        for_seeds(12, |random| {
            let model = |_: &[u32], allowed: &[u32]| pick(random, allowed);
            if let Ok(text) = answer(&constraint, 300, model) {
                assert_eq!(constraint.validate(&text).err(), None, "{text} as {name}");
            }
        });
    }
}
