use serde_json::json;

use super::*;
use crate::constraint::analyze;
use crate::error::RefusalKind::{self, SchemaInvalid, SchemaUnsupported};

fn output(source: Value, wish: &str) -> String {
    let constraint = compile(&schema(source));
    let text = stubborn(&mut *start(&constraint), wish).unwrap();
    constraint.validate(&text).unwrap();
    text
}

#[test]
fn there_is_one_layout_with_keys_in_the_order_of_properties() {
    let properties = json!({"why": {}, "2": {}, "10": {}});
    assert_schema(
        json!({"properties": properties, "required": ["10", "why"]}),
        &[
            r#"{"why": [1, {"a": null}], "10": "é"}"#,
            r#"{"why": 1, "2": 2, "10": 3, "x": 4}"#,
        ],
        &[r#"{"10": 1, "why": 1}"#],
    );
}

#[test]
fn no_key_is_invented_unless_the_schema_speaks_of_others() {
    let wish = r#"{"a": 1, "b": 2}"#;
    let mut source = json!({"type": "object", "properties": {"a": {"const": 1}}});
    assert_eq!(output(source.clone(), wish), r#"{"a": 1}"#);
    source["additionalProperties"] = json!(true);
    assert_eq!(output(source, wish), wish);
}

#[test]
fn a_key_cannot_come_twice_in_any_spelling() {
    assert_schema(
        json!({"properties": {"a": {"type": "null"}}}),
        &[r#"{"b": {"b": 1}, "c": 1}"#],
        &[
            r#"{"b": 1, "b": 1}"#,
            r#"{"\u0061": 1}"#,
            r#"{"\n": 1, "\u000a": 1}"#,
        ],
    );
}

#[test]
fn number_bounds_hold_exactly_and_after_rounding() {
    assert_schema(
        json!({"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 0.5}),
        &["0.01", "0.4999"],
        &[
            "0",
            "0.0",
            "-0",
            "0.5",
            "0.50",
            "1e-99",
            "0.49999999999999999999",
        ],
    );
    let negative = json!({"minimum": -0.75, "maximum": -0.25});
    assert_schema(
        negative,
        &["-0.75", "-0.3"],
        &["-0.2", "-0.751", "0.5", "-0"],
    );
    let old = json!({"type": "integer", "minimum": 9007199254740992u64, "exclusiveMinimum": true});
    assert_schema(old, &["9007199254740993"], &["9007199254740992"]);
    assert_schema(json!({"multipleOf": 0.01}), &["19.99", "3"], &["0.001"]);
    assert_schema(json!({"multipleOf": 86400}), &["172800"], &["86401"]);
    assert_schema(json!({}), &[&"9".repeat(20)], &[&"9".repeat(21)]);
}

#[test]
fn dates_are_real_days_and_unknown_formats_are_notes() {
    assert_schema(
        json!({"format": "date"}),
        &["\"2024-02-29\"", "\"2000-02-29\"", "\"2031-12-31\""],
        &[
            "\"2031-02-29\"",
            "\"1900-02-29\"",
            "\"2031-04-31\"",
            "\"0000-01-01\"",
        ],
    );
    let moment = schema(json!({"format": "date-time"}));
    assert_language(
        moment,
        &["\"2024-02-29T10:00:00Z\""],
        &["\"2023-02-29T10:00:00Z\""],
    );
    assert_schema(json!({"format": "colour"}), &["\"anything\""], &["\""]);
}

#[test]
fn an_old_spelling_drops_no_keyword_where_no_draft_is_declared() {
    let old = json!({"minimum": 1, "exclusiveMinimum": true});
    let source = json!({"items": [old, {"const": 7}]});
    assert_schema(source, &["[2, 7]"], &["[1, 7]", "[2, 8]"]);
}

#[test]
fn the_components_of_openapi_may_spell_bounds_as_draft_4_does() {
    let price = json!({"type": "number", "minimum": 0, "exclusiveMinimum": true});
    let components = json!({"schemas": {"Price": price}});
    let source = json!({"$ref": "#/components/schemas/Price", "components": components});
    assert_schema(source, &["0.5"], &["0"]);
}

#[test]
fn lookaheads_are_enforced() {
    let version = json!({"pattern": r"^(?!0)(?!.*\.\.)[0-9.]{3,6}$"});
    assert_schema(version, &["\"1.0.7\""], &["\"0.7\"", "\"1..7\"", "\"17\""]);
    let guarded = json!({"pattern": "^((?!ab).)*$"});
    assert_schema(guarded, &["\"ba\""], &["\"cab\""]);
}

#[test]
fn a_pattern_may_ignore_case_and_end_words() {
    let any_case = json!({"pattern": r"(?i)^a[b-c][^d]\W$"});
    assert_schema(
        any_case,
        &["\"ABe!\"", "\"acE!\""],
        &["\"abD!\"", "\"abek\""],
    );
    let words = json!({"pattern": r"^\b\w+\b.?$"});
    assert_schema(words, &["\"ab\"", "\"ab-\""], &["\"-\"", "\"abé\""]);
}

#[test]
fn thousands_of_titled_constants_are_an_enum() {
    for keyword in ["anyOf", "oneOf"] {
        let constants = (0..5000)
            .chain([7])
            .map(|n| json!({"const": n, "title": "a"}));
        let checker = Checker::new(&schema(json!({keyword: Vec::from_iter(constants)}))).unwrap();
        assert!(allows(&checker, "4999") && !allows(&checker, "5000"));
        assert_eq!(allows(&checker, "7"), keyword == "anyOf");
    }
}

#[test]
fn envelopes_are_unwrapped() {
    let inner = json!({"const": "glad"});
    let named = json!({"name": "mood", "strict": true, "schema": inner});
    let format = json!({"type": "json_schema", "json_schema": named});
    let tool = json!({"type": "function", "function": {"name": "f", "parameters": inner}});
    let others = [
        json!({"response_format": format}),
        json!([tool]),
        json!({"text": {"format": {"type": "json_schema", "name": "f", "schema": inner}}}),
        json!({"functions": [{"name": "f", "parameters": inner}]}),
        json!({"name": "f", "input_schema": inner}),
    ];
    for envelope in [named, format, tool].into_iter().chain(others) {
        assert_eq!(output(envelope, "1"), "\"glad\"");
    }
    let no_arguments = json!({"type": "function", "function": {"name": "now"}});
    assert_schema(no_arguments, &["{}"], &["1"]);
    assert_schema(json!({"type": "json_object"}), &["{}"], &["1"]);
    assert_schema(
        json!({"type": "null", "schema": inner}),
        &["null"],
        &["\"glad\""],
    );
}

#[test]
fn refusals_name_the_keyword() {
    let member =
        |schema| json!({"type": "object", "properties": {"a/b": schema}, "required": ["a/b"]});
    let cases: [(_, RefusalKind, _); 10] = [
        (json!({"$ref": "#/$defs/gone"}), SchemaInvalid, "/$ref"),
        (json!({"$ref": "other.json"}), SchemaUnsupported, "/$ref"),
        (
            json!({"$ref": "https://example.invalid/a.json"}),
            SchemaUnsupported,
            "/$ref",
        ),
        (
            json!({"pattern": "^(PC[0-9{3}$"}),
            SchemaInvalid,
            "/pattern",
        ),
        (json!({"pattern": r"(a)\1"}), SchemaUnsupported, "/pattern"),
        (
            json!({"$dynamicRef": "#"}),
            SchemaUnsupported,
            "/$dynamicRef",
        ),
        (json!({"type": "text"}), SchemaInvalid, "/type"),
        (
            json!({"type": "integer", "minimum": 1.2, "maximum": 1.8}),
            SchemaInvalid,
            "",
        ),
        (
            json!({"type": "string", "pattern": "^a{3}$", "maxLength": 2}),
            SchemaInvalid,
            "",
        ),
        (
            json!({"oneOf": [{"type": "null"}, {"const": null}]}),
            SchemaInvalid,
            "",
        ),
    ];
    for (inner, kind, keyword) in cases {
        let refusal = refusal(schema(member(inner)));
        let pointer = format!("/properties/a~1b{keyword}");
        assert_eq!(refusal.kind, kind, "{}", refusal.message);
        assert_eq!(refusal.pointer, Some(pointer), "{}", refusal.message);
    }
    let too_few =
        json!({"type": "array", "items": {"type": "boolean"}, "minItems": 3, "uniqueItems": true});
    for source in [
        member(json!({"$ref": "#"})),
        json!({"anyOf": [{"$ref": "#"}]}),
        too_few,
        json!(false),
    ] {
        assert_eq!(refusal(schema(source)).kind, SchemaInvalid);
    }
}

#[test]
fn recursion_with_no_way_out_is_pruned_where_it_is_optional() {
    let endless = json!({"type": "array", "minItems": 1, "items": {"$ref": "#/$defs/endless"}});
    let source = json!({"$defs": {"endless": endless}, "type": "object", "properties": {"a": {"$ref": "#/$defs/endless"}}});
    assert_eq!(output(source, r#"{"a": [[["#), "{}");
}

#[test]
fn files_beside_the_schema_are_read() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir(folder.path().join("in")).unwrap();
    let write = |name, text: &str| std::fs::write(folder.path().join(name), text).unwrap();
    write(
        "in/near by.json",
        "\u{feff}{\"$defs\": {\"id\": {\"$ref\": \"../up.json\"}}}",
    );
    write("up.json", r#"{"const": 7}"#);
    let source = json!({"$ref": "near%20by.json#/$defs/id"});
    let with_id = json!({"$id": "https://example.invalid/a/b.json", "$ref": "up.json"});
    for (schema, place) in [(source, "in"), (with_id, "")] {
        let folder = Some(folder.path().join(place));
        let constraint = compile(&Spec::JsonSchema { schema, folder });
        assert_eq!(stubborn(&mut *start(&constraint), "1").unwrap(), "7");
        assert!(constraint.validate("7").is_ok() && constraint.validate("1").is_err());
    }
}

#[test]
fn only_what_no_grammar_holds_needs_a_rewind() {
    let rewinds = |source| analyze(&schema(source)).unwrap().rewind.is_some();
    assert!(rewinds(json!({"uniqueItems": true})));
    assert!(rewinds(json!({"propertyNames": {"enum": ["a", "b"]}})));
    assert!(!rewinds(
        json!({"additionalProperties": {"type": "string"}})
    ));
    assert!(!rewinds(
        json!({"oneOf": [{"required": ["a"]}, {"required": ["b"]}]})
    ));
    let closed_set = |source| analyze(&schema(source)).unwrap().closed_set;
    assert_eq!(
        closed_set(json!({"enum": ["a", 1]})).unwrap(),
        ["\"a\"", "1"]
    );
    assert_eq!(closed_set(json!({"type": "string"})), None);
}

#[test]
fn more_unique_integers_than_their_range_has_are_refused() {
    let unique = |count: usize| {
        let items = json!({"type": "integer", "exclusiveMinimum": -3, "maximum": 1.5});
        schema(json!({"type": "array", "items": items, "minItems": count, "uniqueItems": true}))
    };
    assert_language(unique(4), &["[1, -2, 0, -1]"], &["[1, -2, 0, 0]"]);
    assert_eq!(refusal(unique(5)).kind, RefusalKind::SchemaInvalid);
}

#[test]
fn large_counts_compile_and_hold() {
    let items = json!({"type": "string", "minLength": 50, "maxLength": 100_000});
    analyze(&schema(
        json!({"items": items, "minItems": 40, "maxItems": 5_000_000}),
    ))
    .unwrap();
    let checker = Checker::new(&schema(json!({"minItems": 5, "maxItems": 26}))).unwrap();
    for count in 0..30 {
        let text = format!("[{}]", vec!["0"; count].join(", "));
        assert_eq!(allows(&checker, &text), (5..=26).contains(&count));
    }
}

#[test]
fn a_schema_that_doubles_at_each_reference_is_refused() {
    let to = |level: usize| json!({"$ref": format!("#/$defs/{level}")});
    let twice = |level| json!({"anyOf": [to(level), to(level)]});
    let levels = (0..40usize).map(|level| (level.to_string(), twice(level + 1)));
    let definitions = Value::from_iter(levels.chain([("40".to_owned(), json!({}))]));
    let refusal = refusal(schema(json!({"$defs": definitions, "allOf": [to(0)]})));
    assert!(refusal.message.contains("past the limit"));
}

#[test]
fn openapis_and_geminis_spellings_are_read() {
    let source = json!({"type": "OBJECT", "$defs": {"n": {"type": "INTEGER"}}, "properties": {
        "a": {"type": "STRING", "enum": ["x"], "nullable": true},
        "b": {"$ref": "#/$defs/n", "nullable": true},
        "nullable": {"type": "integer"},
    }});
    let allowed = [r#"{"a": null, "b": null}"#, r#"{"a": "x", "b": 1}"#];
    assert_schema(
        source,
        &allowed,
        &[r#"{"b": "x"}"#, r#"{"nullable": null}"#],
    );
    let draft = "http://json-schema.org/draft-07/schema#";
    let declared = json!({"$schema": draft, "type": "string", "nullable": true});
    assert_schema(declared, &["\"\""], &["null"]);
}

#[test]
fn a_slip_is_refused_with_its_fix() {
    let field = |schema| json!({"properties": {"a": schema}});
    for (source, pointer, fix) in [
        (
            json!({"name": "string"}),
            "/name",
            r#""properties":{"name":{"type":"string"}}"#,
        ),
        (
            json!({"type": "str", "tags": ["int"]}),
            "/type",
            r#""items":{"type":"integer"}"#,
        ),
        (
            json!({"age": {"type": "integer"}}),
            "/age",
            r#""required":["age"]"#,
        ),
        (
            json!({"type": "object", "requried": ["a"]}),
            "/requried",
            "`required`",
        ),
        (
            json!({"type": "object", "propertes": {}}),
            "/propertes",
            "`properties`",
        ),
        (
            field(json!({"maxlength": 3})),
            "/properties/a/maxlength",
            "`maxLength`",
        ),
        (
            field(json!({"min_items": 3})),
            "/properties/a/min_items",
            "`minItems`",
        ),
        (
            field(json!({"format": "datetime"})),
            "/properties/a/format",
            "`date-time`",
        ),
    ] {
        let refusal = refusal(schema(source));
        assert_eq!(refusal.pointer.as_deref(), Some(pointer));
        assert!(
            refusal.removed_by.as_ref().unwrap().contains(fix),
            "{refusal:?}"
        );
    }
    for deliberate in [
        json!({"_format": "date", "@type": "string", "x-required": []}),
        json!({"$schema": "http://json-schema.org/draft-07/schema#", "maxlength": 3}),
        json!({"properties": {"requried": {"const": {"maxlength": 3}}}, "format": "int32"}),
    ] {
        analyze(&schema(deliberate)).unwrap();
    }
}

#[test]
fn the_checker_takes_any_white_space_between_values_and_no_other_spelling() {
    let source = json!({"type": "array", "items": {"type": ["integer", "object", "boolean"]}});
    let indented = " [\r\n\t{\"a\" : \"x  y\"} ,\n  1\n]\n";
    assert_schema(
        source,
        &[indented, "[1,2]"],
        &["[1 2]", "[01]", "[tr ue]", "[1]\0"],
    );
}

#[test]
fn open_values_are_named() {
    let item = json!({"properties": {"short": {"maxLength": 2}}});
    let constraint = compile(&schema(json!({"items": item})));
    for (text, tail, pointer, bounded) in [
        (r#"[{}, {"short": "a"#, 0, "/1/short", true),
        (r#"[{}, {"short": "a"#, 15, "", false),
        (r#"[1, {"a/b": ["x\"]", "y"#, 0, "/1/a~1b/1", false),
    ] {
        let open = constraint.open_value_around(text, tail);
        assert_eq!(open.pointer.unwrap(), pointer);
        assert_eq!(open.bounded, bounded);
    }
}

#[test]
fn a_string_short_of_its_least_characters_is_bounded() {
    let constraint = compile(&schema(json!({"minLength": 5})));
    assert!(constraint.open_value(r#""é\n\u0001日"#).bounded);
    assert!(!constraint.open_value(r#""é\n\u0001日a"#).bounded);
}

#[test]
fn the_words_of_an_outermost_key_are_listed_ahead_of_the_sketch() {
    let properties = json!({
        "size": {"$ref": "#/$defs/size"},
        "stars": {"enum": [1, 2]},
        "box": {"properties": {"size": {"enum": ["tall", "flat"]}}},
    });
    let sizes = json!({"size": {"enum": ["small", "large", null]}});
    let prompts = schema(json!({"properties": properties, "$defs": sizes})).prompts();
    assert_eq!(
        Vec::from_iter(prompts[0].lines()),
        [
            "The size is small, large or null.",
            "Answer with JSON of this form:",
            r#"{"size"?: <string or null>, "stars"?: <1 or 2 or null>, "box"?: {"size"?: <tall or flat or null>}}"#,
        ]
    );
}

#[test]
fn the_prompt_sketches_the_schema_and_can_be_shortened() {
    let properties = json!({
        "age": {"type": "integer", "minimum": 0, "description": "In years"},
        "tags": {"type": "array", "items": {"$ref": "#/$defs/tag"}},
    });
    let source = json!({"properties": properties, "required": ["age"], "$defs": {"tag": {"enum": ["a", null]}}});
    let prompts = schema(source).prompts();
    let forms = Vec::from_iter(prompts.iter().map(|prompt| prompt.lines().last().unwrap()));
    assert_eq!(
        forms,
        [
            r#"{"age": <integer> (In years; minimum 0), "tags"?: [<a or null>, ...]}"#,
            r#"{"age": <integer>, "tags"?: [<a or null>, ...]}"#,
            r#"{"age": <integer>, "tags"?: array}"#,
        ]
    );
}

#[test]
fn choices_are_checked() {
    let choice = |options: &[&str]| Spec::Choice(options.iter().map(|&o| o.to_owned()).collect());
    assert_language(
        choice(&["C", "C++", ".*"]),
        &["C", "C++", ".*"],
        &["C+", "x"],
    );
    assert_eq!(refusal(choice(&["a", "a"])).kind, SchemaInvalid);
    assert_eq!(refusal(choice(&["a", ""])).kind, SchemaInvalid);
}
