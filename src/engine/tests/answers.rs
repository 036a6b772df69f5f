//! What a model means comes out, however it spells it.

use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use super::fake::hash;
use super::*;
use crate::constraint::Preamble;
use crate::constraint::Task::{self, Creating, Extracting, Unknown};

/// A model that continues the first script that matches its output so far, with the later ones as
/// runners-up. Failing those, it prefers a byte that closes a JSON value.
fn scripted(scripts: &[&str]) -> Fake {
    let scripts = Vec::from_iter(scripts.iter().map(|script| tokens(script)));
    Fake::new().running(move |seen| {
        let turn = seen.iter().rposition(|&token| token == END);
        let written = &seen[turn.map_or(PROMPT.len(), |end| end + 1)..];
        let mut logits = vec![-20.0; LOGITS];
        for &byte in b"\"]}," {
            logits[usize::from(byte)] = -19.0;
        }
        for (rank, script) in scripts.iter().enumerate().rev() {
            if let Some(rest) = script.strip_prefix(written) {
                logits[*rest.first().unwrap_or(&END) as usize] = -(rank as f32);
            }
        }
        logits
    })
}

fn job(spec: &Spec, input: &str, task: Task, lead: Lead) -> Job {
    let constraint = Some(COMPILER.compile(spec).unwrap());
    let mut rules = Rules::new(&COMPILER, constraint, &input.into(), lead);
    rules.matcher.as_mut().unwrap().set_task(task);
    Job {
        rules,
        stream: true,
        ..Job::new(0, tokens(PROMPT), 600)
    }
}

/// The outcome, which must be the same on every kind of device, with or without drafts.
fn outcome_of(model: Fake, job: impl Fn() -> Job) -> Outcome {
    let device = |change: fn(&mut Capabilities)| {
        let mut fake = model.clone().with(change);
        fake.log = Default::default();
        fake
    };
    let mut first = run(device(|_| ()), baseline(), [job()]);
    let devices = [
        device(|capabilities| capabilities.free_tokens = 16),
        device(|capabilities| capabilities.state_bytes = 500),
        device(|capabilities| capabilities.is_gpu = true),
    ];
    let runs = devices.map(|fake| run_default(fake, [job()]));
    for run in runs.iter().chain([&first]) {
        let (found, expected) = (&run.outcomes[0], &first.outcomes[0]);
        assert_eq!(found.text, expected.text);
        assert_eq!(found.error, expected.error);
        assert_eq!(found.revisions, expected.revisions);
        let streamed = (expected.tokens.clone(), expected.text.clone());
        assert_eq!(run.streamed(0), streamed);
    }
    first.outcomes.remove(0)
}

fn outcome(schema: Value, input: &str, task: Task, scripts: &[&str]) -> Outcome {
    let spec = json_schema(schema);
    outcome_of(scripted(scripts), || job(&spec, input, task, Lead::None))
}

#[track_caller]
fn assert_printed(schema: Value, input: &str, task: Task, scripts: &[&str], printed: &str) {
    let outcome = outcome(schema, input, task, scripts);
    assert_eq!(outcome.error, None, "{scripts:?}");
    assert_eq!(outcome.text, printed, "{scripts:?}");
}

/// An object that requires these keys.
fn object(properties: Value) -> Value {
    let required = Vec::from_iter(properties.as_object().unwrap().keys());
    json!({"type": "object", "properties": properties, "required": required})
}

fn list(items: Value) -> Value {
    json!({"type": "array", "items": items})
}

/// The model writes `written` as the one value of an object.
#[track_caller]
fn assert_read(schema: Value, input: &str, written: &str, printed: &str) {
    let [written, printed] = [written, printed].map(|value| format!(r#"{{"v": {value}}}"#));
    let schema = object(json!({"v": schema}));
    assert_printed(schema, input, Unknown, &[&written], &printed);
}

#[test]
fn indented_and_compact_json_is_printed_in_the_layout() {
    let schema =
        json!({"properties": {"a": list(json!({"type": "integer"})), "b": {"type": "string"}}});
    for script in [
        "{\n  \"a\": [\n    1,\n    2\n  ],\n  \"b\": \"x  y\"\n}",
        "{\r\n\t\"a\": [1,2 ],\r\n\t\"b\": \"x  y\"\r\n}",
    ] {
        let outcome = outcome(schema.clone(), "", Unknown, &[script]);
        assert_eq!(outcome.text, r#"{"a": [1, 2], "b": "x  y"}"#);
        assert_eq!(outcome.tokens, tokens(script));
    }
}

#[test]
fn white_space_is_bounded() {
    let script = format!("[\n{}", " ".repeat(500));
    let schema = list(json!({"type": "integer"}));
    let outcome = outcome(schema, "", Unknown, &[&script]);
    assert_eq!(outcome.text, "[]");
    assert!(outcome.tokens.len() < 90);
}

#[test]
fn numbers_keep_their_values() {
    let (integer, number) = (json!({"type": "integer"}), json!({"type": "number"}));
    let within = |low: f64, high: f64| json!({"type": "number", "minimum": low, "maximum": high});
    let positive = json!({"type": "number", "minimum": 0});
    let natural = json!({"type": "integer", "minimum": 1});
    let integers = list(integer.clone());
    for (schema, input, written, printed) in [
        (&integer, "", "00731", "731"),
        (&natural, "no. 007", "007", "7"),
        (&integer, "1.5e6 cells", "1.5e6", "1500000"),
        (&integer, "3.00 each", "3.00", "3"),
        (&integer, "8,336,817 people", "8,336,817", "8336817"),
        (&integer, "12 500 people", "12 500", "12500"),
        (&number, "-1,234.50", "-1,234.50", "-1234.50"),
        (&number, "", "1e6", "1e6"),
        (&number, "", "1.5e300", "1.5e300"),
        (&positive, "", "2.5E+3", "2500"),
        (&positive, "", "1.9e30", "1.9e30"),
        (&positive, "1.9e30 kg", "190000000000000000000", "1.9e30"),
        (&within(0.0, 1.0), "6.6e-34", "6.6e-34", "0.66e-33"),
        (&within(10.0, 99.0), "", "2e1", "20"),
        (&integers, "$1,200 or $3", "[1,200, 3]", "[1200, 3]"),
    ] {
        assert_read(schema.clone(), input, written, printed);
    }
    // A list's comma is followed by its space, whatever the model would have written.
    let scripts = ["[100,200]", "[100, 200]"];
    assert_printed(integers, "100,200", Unknown, &scripts, scripts[1]);
    // Without that spelling in the input, a comma ends the number.
    assert_read(integer.clone(), "1234", "1,234", "1");
    assert_printed(integer, "", Unknown, &["0042"], "42");
}

#[test]
fn the_inputs_quotes_and_backslashes_are_text() {
    let text = json!({"type": "string"});
    for (input, written, printed) in [
        (
            r"in C:\temp\new\a.txt",
            r#""C:\temp\new\a.txt""#,
            r#""C:\\temp\\new\\a.txt""#,
        ),
        (
            r"in C:\temp\new\a.txt",
            r#""C:\\temp\\new""#,
            r#""C:\\temp\\new""#,
        ),
        (r"at \\host\docs", r#""\\host\docs""#, r#""\\\\host\\docs""#),
        (r#"{"a": "x\ny"}"#, r#""x\ny""#, r#""x\ny""#),
        (
            r#"Hit "Save" now"#,
            r#""Hit "Save" now""#,
            r#""Hit \"Save\" now""#,
        ),
        (r#"She said "no"."#, r#""said "no".""#, r#""said \"no\".""#),
        (r#"a 27" screen"#, r#""27" screen""#, r#""27\" screen""#),
        (r#"Hit "Save" now"#, r#""Save" now""#, r#""Save""#),
    ] {
        assert_read(text.clone(), input, written, printed);
    }
    let titles = r#"["Dune", "Emma"]"#;
    assert_read(list(text), titles, titles, titles);
}

#[test]
fn dates_times_and_durations_come_out_as_iso() {
    for (format, input, written, printed) in [
        ("date", "on 25/12/2018", "25/12/2018", "2018-12-25"),
        ("date", "on 12/25/18.", "12/25/18", "2018-12-25"),
        (
            "date",
            "on Friday, 3rd March 1999",
            "3rd March 1999",
            "1999-03-03",
        ),
        (
            "date",
            "the day after March 5, 2024",
            "March 6, 2024",
            "2024-03-06",
        ),
        ("date", "2024年3月5日", "2024年3月5日", "2024-03-05"),
        ("date", "on 25/12/2018", "2019-01-02", "2019-01-02"),
        (
            "date",
            "28/02/2024 to 03/04/2024",
            "03/04/2024",
            "2024-04-03",
        ),
        (
            "date",
            "03/04/2024",
            "03/04/2024 (March 4, 2024)",
            "2024-03-04",
        ),
        (
            "date",
            "03/04/2024",
            "03/04/2024 (April 3, 2024)",
            "2024-04-03",
        ),
        ("time", "at 8:13 PM", "8:13 PM", "20:13:00Z"),
        ("time", "12am EST", "12am EST", "00:00:00-05:00"),
        (
            "date-time",
            "25/12/2018 8:13 PM",
            "25/12/2018 8:13 PM",
            "2018-12-25T20:13:00Z",
        ),
        ("duration", "for 2 hours", "2 hours", "PT2H"),
        ("duration", "for 1.5 hours", "1.5 hours", "PT1H30M"),
        (
            "duration",
            "one week and 2 days",
            "one week and 2 days",
            "P9D",
        ),
        ("duration", "for 5 minutes", "P5M", "PT5M"),
    ] {
        let schema = json!({"type": "string", "format": format});
        let [written, printed] = [written, printed].map(|text| format!("\"{text}\""));
        assert_read(schema, input, &written, &printed);
    }
    let date = "\"25/12/2018\"";
    let date_or_text = json!({"anyOf": [{"format": "date"}, {"type": "string"}]});
    assert_read(date_or_text, date, date, date);
}

#[test]
fn a_wrong_conversion_is_mended_unless_a_value_may_be_worked_out() {
    let date = object(json!({"v": {"type": "string", "format": "date"}}));
    let written = r#"{"v": "2021-05-05"}"#;
    let mended = r#"{"v": "2021-12-05"}"#;
    for (input, task, printed) in [
        ("Signed Dec 5, 2021.", Extracting, mended),
        ("7 months from Dec 5, 2021", Extracting, written),
        ("The spring before Dec 5, 2021", Extracting, written),
        ("Signed Dec 5, 2021.", Creating, written),
    ] {
        assert_printed(date.clone(), input, task, &[written], printed);
    }
}

#[test]
fn a_tag_decides_its_union_and_is_printed_in_its_place() {
    let pet = |kind: &str, own: &str| {
        let properties = json!({"name": {"type": "string"}, own: {"type": "integer"}, "kind": {"const": kind}, "age": {"type": "integer"}});
        json!({"type": "object", "properties": properties, "required": ["name", own]})
    };
    assert_printed(
        list(json!({"oneOf": [pet("cat", "lives"), pet("dog", "tricks")]})),
        "",
        Unknown,
        &[
            r#"[{"name": "Rex", "kind": "dog", "tricks": 2, "age": 3}, {"name": "Tom", "kind": "cat", "lives": 9}]"#,
        ],
        r#"[{"name": "Rex", "tricks": 2, "kind": "dog", "age": 3}, {"name": "Tom", "lives": 9, "kind": "cat"}]"#,
    );
}

#[test]
fn null_leaves_an_optional_key_out_unless_the_task_is_to_create() {
    let schema = json!({"type": "object", "properties": {"a": {"type": "integer"}, "b": {"type": "integer"}, "c": {"type": ["integer", "null"]}}});
    let scripts = [
        r#"{"a": null, "b": 2, "c": null}"#,
        r#"{"a": 1, "c": null}"#,
    ];
    let without_a = r#"{"b": 2, "c": null}"#;
    assert_printed(schema.clone(), "", Unknown, &scripts, without_a);
    assert_printed(schema, "", Creating, &scripts, scripts[1]);
}

#[test]
fn a_value_that_the_input_does_not_give_is_empty_only_in_extraction() {
    let text = json!({"type": ["string", "null"]});
    let schema =
        object(json!({"name": text, "phone": text, "pets": list(json!({"type": "string"}))}));
    let scripts = [
        r#"{"name": "Ada", "phone": "555-0100", "pets": ["Rex"]}"#,
        r#"{"name": "Ada", "phone": null, "pets": ["Rex"]}"#,
        r#"{"name": null"#,
    ];
    let input = "ADA lives alone.";
    let empty = r#"{"name": "Ada", "phone": null, "pets": []}"#;
    assert_printed(schema.clone(), input, Extracting, &scripts, empty);
    assert_printed(schema.clone(), input, Creating, &scripts, scripts[0]);
    // A model that never thinks of null knows the value.
    assert_printed(schema, input, Extracting, &scripts[..1], scripts[0]);
}

#[test]
fn a_description_is_not_copied() {
    let schema = |kind| object(json!({"v": {"type": kind, "description": "The town"}}));
    let scripts = [r#"{"v": "The town"}"#, r#"{"v": "Rome"}"#];
    for (kind, input, printed) in [
        (json!("string"), "", scripts[1]),
        (json!(["string", "null"]), "", r#"{"v": null}"#),
        (json!("string"), "the town", scripts[0]),
    ] {
        assert_printed(schema(kind), input, Unknown, &scripts, printed);
    }
}

#[test]
fn a_looping_list_gets_a_new_item_or_is_closed() {
    let schema = object(json!({"v": list(json!({"type": "string"}))}));
    let looping = format!(r#"{{"v": [{}"#, r#""Ann", "Bo", "#.repeat(40));
    for (second, printed) in [
        ("Cy", r#"["Ann", "Bo", "Cy"]"#),
        ("Zed", r#"["Ann", "Bo"]"#),
    ] {
        let second = format!(r#"{{"v": ["Ann", "Bo", "{second}"]}}"#);
        let input = "Ann met Bo and Cy.";
        let outcome = outcome(schema.clone(), input, Unknown, &[&looping, &second]);
        assert_eq!(outcome.text, format!(r#"{{"v": {printed}}}"#));
        assert_eq!(outcome.revisions.looped, ["/v"]);
    }
}

#[test]
fn repeats_that_the_input_or_the_schema_accounts_for_stay() {
    let texts = list(json!({"type": "string"}));
    let teas = format!("[{}]", [r#""tea""#; 6].join(", "));
    let zeros = format!("[{}]", ["0"; 40].join(", "));
    let integers = list(json!({"type": "integer"}));
    let six_texts = json!({"type": "array", "items": {"type": "string"}, "minItems": 6});
    for (schema, input, written) in [
        (integers.clone(), "Roll dice", "[6, 6, 6, 6, 2, 2]"),
        (integers, "forty zeros", &zeros),
        (texts.clone(), &"tea 2.00\n".repeat(6), &teas),
        (texts.clone(), "6 x tea", &teas),
        (six_texts, "tea", &teas),
    ] {
        assert_read(schema, input, written, written);
    }
}

#[test]
fn a_string_past_its_bound_ends_at_a_word_or_fails() {
    let most = |length| json!({"type": "string", "maxLength": length});
    let counted = json!({"type": "string", "pattern": "^[a-z ]{1,12}$"});
    let written = |schema: &Value, text: &str| {
        let script = format!(r#"{{"v": "{text}"}}"#);
        outcome(object(json!({"v": schema})), "", Unknown, &[&script])
    };
    for (schema, text, kept) in [
        (
            most(24),
            "It rained all day. We sat inside.",
            "It rained all day.",
        ),
        (most(12), "one two three four", "one two"),
        (most(3), "今日は雨です", "今日は"),
        (counted.clone(), "one two three four", "one two"),
        (most(5), "Paris", "Paris"),
        (
            json!({"type": "string", "minLength": 2, "maxLength": 2}),
            "FR",
            "FR",
        ),
    ] {
        let outcome = written(&schema, text);
        assert_eq!(outcome.value, Some(json!({"v": kept})));
        assert_eq!(outcome.revisions.clipped.len(), usize::from(kept != text));
    }
    let email = json!({"type": "string", "format": "email", "maxLength": 12});
    for schema in [most(12), counted, email] {
        let cut = written(&schema, "margarethamilton@nasa.gov");
        assert_eq!(refusal(&cut), Some((RefusalKind::Truncated, Some("/v"))));
    }
}

#[test]
fn a_sentence_goes_to_the_reasoning_and_takes_none_of_the_answers_tokens() {
    let outcome = |scripts: &[&str], budget| {
        let preamble = Preamble {
            budget,
            answer_budget: 3,
            spare: 100,
            follow_up: [END, b'?'.into()].into(),
        };
        let spec = Spec::Regex(r"\d+".into());
        outcome_of(scripted(scripts), || Job {
            max_tokens: 3,
            ..job(&spec, "", Unknown, Lead::Preamble(preamble.clone()))
        })
    };
    let scripts = ["17 + 25 = 42", "?42.", "?420"];
    for (budget, reasoning) in [(50, "17 + 25 = 42"), (7, "17 + 25")] {
        let found = outcome(&scripts, budget);
        assert_eq!(found.text, "42");
        assert_eq!(found.reasoning.as_deref(), Some(reasoning));
    }
    let direct = outcome(&["42"], 50);
    assert_eq!((&*direct.text, direct.reasoning), ("42", None));
    assert_eq!(direct.tokens.len(), 2);
}

/// A model that strings fragments of JSON and of the input together at random.
#[test]
fn whatever_a_model_writes_the_result_is_valid_and_the_same_everywhere() {
    const INPUT: &str = r#"Ann "Bo" C:\t 1,200 007 2e3 25/12/18 03/04/2024 8:13 PM 2 hours"#;
    const FRAGMENTS: [&str; 24] = [
        "Ann",
        " Ann",
        "Zed",
        "\"Bo\"",
        r"C:\t",
        "1,200",
        "007",
        "2e3",
        "25/12/18",
        "03/04/2024",
        " 8:13 PM",
        "2 hours",
        "null",
        "\"",
        "\"",
        "\", \"",
        ", ",
        ",\n  ",
        "\n",
        "[",
        "]",
        "{",
        "}",
        ". ",
    ];
    fn schema(random: &mut SmallRng, depth: usize) -> Value {
        let mut child = || schema(random, depth + 1);
        let [a, b, c] = if depth < 2 {
            [child(), child(), child()]
        } else {
            [0; 3].map(|_| json!({"const": 1}))
        };
        let tagged =
            |tag: &str, value: &Value| object(json!({"a": a, tag: value, "kind": {"const": tag}}));
        let format = ["date", "time", "date-time", "duration"].choose(random);
        let options = [
            json!({"type": ["string", "null"], "description": "Zed"}),
            json!({"type": "string", "maxLength": random.random_range(0..12)}),
            json!({"type": "string", "format": format}),
            json!({"type": "number", "minimum": random.random_range(-2..9)}),
            json!({"type": ["integer", "null"]}),
            json!({"type": "array", "items": a, "uniqueItems": random.random_ratio(1, 4)}),
            json!({"type": "object", "properties": {"a": a, "b": b, "c": c}, "required": ["b"]}),
            json!({"anyOf": [tagged("x", &b), tagged("y", &c)]}),
        ];
        options[if depth == 0 { 5 } else { 0 }..if depth < 2 { 8 } else { 5 }]
            .choose(random)
            .unwrap()
            .clone()
    }
    let seeds = std::env::var("TENON_FUZZ_SEEDS").map_or(150, |count| count.parse().unwrap());
    let mut finished = 0;
    for seed in 0..seeds {
        let random = &mut SmallRng::seed_from_u64(seed);
        let spec = json_schema(schema(random, 0));
        let task = *[Unknown, Extracting, Creating].choose(random).unwrap();
        let model = Fake::new().running(move |seen| {
            let mut logits = Vec::from_iter((0..LOGITS as u32).map(|token| {
                let is_ascii = (32..127).contains(&token);
                (hash(seed, &[seen.len() as u32, token]) % 64) as f32 / 64.0
                    - if is_ascii { 5.0 } else { 9.0 }
            }));
            for (index, fragment) in (0..).zip(FRAGMENTS.map(tokens)) {
                let begun = (0..fragment.len())
                    .rev()
                    .find(|&length| seen.ends_with(&fragment[..length]));
                let begun = begun.unwrap();
                let noise = hash(seed, &[seen.len() as u32 % 23, index]) % 64;
                let logit = &mut logits[fragment[begun] as usize];
                *logit = logit.max(noise as f32 / 32.0 + begun.min(2) as f32);
            }
            logits
        });
        let outcome = outcome_of(model, || Job {
            max_tokens: 150,
            ..job(&spec, INPUT, task, Lead::None)
        });
        let kind = (outcome.error.as_ref()).map(|_| refusal(&outcome).unwrap().0);
        let is_loud = matches!(kind, Some(RefusalKind::Truncated | RefusalKind::Repetition))
            // This model insists on a repeated item until the retreats are spent.
            || (kind == Some(RefusalKind::ConstraintDeadEnd) && COMPILER.compile(&spec).unwrap().needs().rewind.is_some());
        assert!(
            kind.is_none() || is_loud,
            "seed {seed}: {kind:?} after {:?} under {spec:?}",
            outcome.text
        );
        finished += u64::from(kind.is_none());
    }
    assert!(finished > seeds / 2, "{finished}");
}
