//! Formats under negation, and the schemas that are checked while decoding.

use serde_json::json;

use super::*;
use crate::error::RefusalKind::{SchemaInvalid, SchemaUnsupported};

const DAY: &str = "\"2024-02-29\"";

fn required(inner: Value) -> Spec {
    schema(json!({"type": "object", "properties": {"a": inner}, "required": ["a"]}))
}

#[test]
fn a_format_never_rules_a_value_out() {
    let date = json!({"type": "string", "format": "date"});
    let short = json!({"type": "string", "maxLength": 3});
    assert_schema(
        json!({"oneOf": [date, short]}),
        &[DAY],
        &["\"ab\"", "\"abcd\""],
    );
    assert_schema(json!({"not": date}), &["1"], &[DAY, "\"ab\""]);
    assert_schema(json!({"not": {"not": date}}), &[DAY], &["1", "\"ab\""]);
    let condition = json!({"if": date, "then": {"pattern": "2"}, "else": short});
    assert_schema(condition, &[DAY, "\"2\""], &["\"a\"", "\"2222\""]);
    let once = json!({"contains": date, "maxContains": 1});
    let (with_number, with_text) = (format!("[{DAY}, 1]"), format!("[{DAY}, \"a\"]"));
    assert_schema(once, &[&with_number], &[&with_text, "[\"a\"]"]);
}

#[test]
fn a_choice_of_formats_is_served() {
    let formats = json!([{"format": "ipv4"}, {"$ref": "#/$defs/new"}]);
    let source = json!({"oneOf": formats, "$defs": {"new": {"format": "ipv6"}}});
    assert_schema(source, &["\"1.2.3.4\"", "\"::1\""], &["\"a\""]);
}

#[test]
fn a_branch_that_needs_a_format_broken_is_refused_with_the_way_out() {
    let formats = json!([{"format": "ipv4"}, {"type": "string"}]);
    let refusal = refusal(required(json!({"type": "string", "oneOf": formats})));
    assert!(refusal.message.contains("use `anyOf`"));
    assert_eq!(refusal.pointer.unwrap(), "/properties/a");
}

#[test]
fn what_only_checks_make_unsatisfiable_is_refused_and_its_neighbour_is_not() {
    fn unique(items: Value, count: usize) -> Value {
        json!({"type": "array", "items": items, "uniqueItems": true, "minItems": count})
    }
    fn has(value: usize) -> Value {
        json!({"contains": {"const": value}})
    }
    // Each is satisfiable at its number, and not at the next.
    type Case = (usize, fn(usize) -> Value);
    let cases: [Case; 14] = [
        (3, |n| {
            unique(json!({"type": "string", "pattern": "^[A-C]$"}), n)
        }),
        (5, |n| {
            unique(
                json!({"type": "number", "minimum": -1, "maximum": 1, "multipleOf": 0.5}),
                n,
            )
        }),
        (3, |n| {
            let flag = json!({"on": {"type": "boolean"}});
            unique(
                json!({"type": "object", "properties": flag, "additionalProperties": false}),
                n,
            )
        }),
        (
            2,
            |n| json!({"type": "array", "prefixItems": vec![json!({"type": "boolean"}); 3], "uniqueItems": true, "minItems": n}),
        ),
        (
            5,
            |n| json!({"type": "array", "contains": {"const": n}, "items": {"maximum": 5}}),
        ),
        (
            1,
            |n| json!({"type": "array", "contains": {"const": n}, "prefixItems": [{"const": 1}], "maxItems": 1}),
        ),
        (
            2,
            |n| json!({"type": "array", "contains": {"enum": [1, 2]}, "minContains": n, "uniqueItems": true}),
        ),
        (
            2,
            |n| json!({"type": "array", "items": {"const": 1}, "contains": {"const": 1}, "maxContains": 2, "minItems": n}),
        ),
        (
            2,
            |n| json!({"type": "array", "allOf": Vec::from_iter((0..n).map(has)), "maxItems": 2}),
        ),
        (
            1,
            |n| json!({"type": "array", "unevaluatedItems": false, "prefixItems": [{}], "minItems": n}),
        ),
        (
            1,
            |n| json!({"type": "object", "unevaluatedProperties": false, "allOf": [{"properties": {"1": {}}}], "required": [n.to_string()]}),
        ),
        (
            3,
            |n| json!({"type": "object", "propertyNames": {"pattern": "^[a-c]$"}, "minProperties": n}),
        ),
        (
            86400,
            |n| json!({"type": "integer", "multipleOf": 86400, "minimum": n, "maximum": 100_000}),
        ),
        (0, |n| {
            let signs = ["!", ""][n];
            let pattern = format!(
                r"^(?=.*[a-z])(?=.*[A-Z])(?=.*\d)(?=.*[!?])(?!.*\s)[a-zA-Z\d{signs}]{{8,64}}$"
            );
            json!({"type": "string", "pattern": pattern})
        }),
    ];
    for (last, make) in cases {
        let _input = Input(make(last).to_string());
        Checker::new(&required(make(last))).unwrap();
        let refusal = refusal(required(make(last + 1)));
        assert_eq!(refusal.kind, SchemaInvalid);
        assert_eq!(refusal.pointer.unwrap(), "/properties/a");
    }
}

#[test]
fn tangled_lookaheads_are_refused_at_their_place() {
    let pattern = "^(?=.*a.{12}$)(?=.*b.{13}$)(?=.*c.{14}$)(?!.*d.{9}e).{30,}$";
    let refusal = refusal(required(json!({"type": "string", "pattern": pattern})));
    assert_eq!(refusal.kind, SchemaUnsupported);
    assert_eq!(refusal.pointer.unwrap(), "/properties/a");
}

#[test]
fn long_arrays_are_checked_item_by_item() {
    let source = json!({"uniqueItems": true, "contains": {"const": 1999}});
    let up_to = |end: usize| Vec::from_iter((0..end).map(|n| n.to_string())).join(", ");
    let (whole, short) = (format!("[{}]", up_to(2000)), format!("[{}]", up_to(1999)));
    let repeated = format!("[{}, 7.0]", up_to(2000));
    assert_schema(source, &[&whole], &[&short, &repeated]);
}

#[test]
fn a_long_string_that_repeats_is_taken_back() {
    let items = json!({"type": "string", "pattern": "^(ab){1100}c?$"});
    let source =
        json!({"type": "array", "items": items, "uniqueItems": true, "minItems": 2, "maxItems": 2});
    let constraint = compile(&schema(source));
    let closes = |&&token: &&u32| TOKENIZER.token_bytes(token).starts_with(b"\"");
    let model = |_: &[u32], allowed: &[u32]| *allowed.iter().find(closes).unwrap_or(&allowed[0]);
    let text = answer(&constraint, 5000, model).unwrap();
    constraint.validate(&text).unwrap();
}

#[test]
fn alternatives_that_recurse_into_one_child_do_not_double_the_work() {
    let nested = json!({"type": "array", "items": {"$ref": "#"}});
    let pair = json!({"type": "array", "items": {"$ref": "#"}, "unevaluatedItems": false,
        "minItems": 2, "uniqueItems": true});
    let source = json!({"oneOf": [{"type": "null"}, nested, pair]});
    let deep = |inner| format!("{}{inner}{}", "[".repeat(60), "]".repeat(60));
    let (good, bad) = (deep("null"), deep("null, []"));
    assert_schema(source.clone(), &[&good], &[&bad]);
    let constraint = compile(&schema(source));
    assert!(constraint.validate(&good).is_ok());
}
