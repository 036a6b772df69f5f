//! `--verbatim`, `--examples`, `--confidence`, and thinking for a model with no thinking mode.

use serde_json::{Value, json};

use crate::command::*;

fn object(properties: Value) -> String {
    let required = Vec::from_iter(properties.as_object().unwrap().keys());
    let schema = json!({"type": "object", "required": required, "properties": properties});
    format!("--json-schema={schema}")
}

fn lines(rows: impl IntoIterator<Item = Value>) -> String {
    rows.into_iter().map(|row| format!("{row}\n")).collect()
}

fn quoted(text: &str, span: &Value) -> String {
    let [start, end] = [0, 1].map(|index| span[index].as_u64().unwrap() as usize);
    text.chars().take(end).skip(start).collect()
}

#[test]
fn spans_count_characters_of_the_prompt_or_of_a_field() {
    let text = "東京 🎉 said \"é\" twice, 17 times";
    let schema = object(
        json!({"a": {"type": "string", "minLength": 2}, "n": {"type": "integer", "minimum": 3}}),
    );
    let report = run(&[text, &schema, "--verbatim", "--json"])
        .exits(0)
        .json();
    assert_eq!(report["value"]["a"], quoted(text, &report["spans"]["/a"]));
    assert_eq!(report["value"]["n"], 17);
    assert_eq!(quoted(text, &report["spans"]["/n"]), "17");

    let line = json!({"title": "Zoë", "body": text});
    let flags = [
        "--batch-jsonl=-",
        "--template=Read 99 {{ title }}: {{ body }}",
        &schema,
        "--verbatim",
    ];
    let row = Folder::new().run(&flags, &line.to_string()).exits(0).json();
    let source = line[row["span_sources"]["/a"].as_str().unwrap()]
        .as_str()
        .unwrap();
    assert_eq!(row["value"]["a"], quoted(source, &row["spans"]["/a"]));
    assert_eq!(row["value"]["n"], 17);
}

#[test]
fn one_field_can_be_verbatim_and_fails_by_name_if_the_text_lacks_it() {
    let code = |verbatim| json!({"type": "string", "pattern": "^[A-Z]{2}-[0-9]+$", "x-verbatim": verbatim});
    let schema =
        object(json!({"code": code(json!(true)), "free": {"type": "string", "pattern": "^z{3}$"}}));
    let report = run(&["See AB-x, CD-42 now", &schema, "--json"])
        .exits(0)
        .json();
    assert_eq!(report["value"], json!({"code": "CD-42", "free": "zzz"}));
    assert_eq!(report["spans"], json!({"/code": [10, 15]}));
    run(&["See nothing", &schema]).exits(15).says("/code");
    run(&["Hi", &object(json!({"code": code(json!("yes"))}))])
        .exits(15)
        .says("x-verbatim");
    run(&["Hi", "--verbatim", "--regex=a"])
        .exits(4)
        .says("JSON Schema");
}

#[test]
fn confidence_changes_no_token_and_is_the_chance_of_each_option() {
    let schema = object(
        json!({"e": {"enum": ["a", "b", "c"]}, "b": {"type": "boolean"},
        "l": {"type": "array", "items": {"type": "string", "pattern": "^[a-z]{3}$"}, "minItems": 2, "maxItems": 2}}),
    );
    for temperature in ["--temperature=0", "--temperature=1"] {
        let flags = ["Hi", &schema, "--json", temperature];
        let plain = run(&flags).exits(0).json();
        let report = run(&[&flags[..], &["--confidence"]].concat())
            .exits(0)
            .json();
        assert_eq!(report["tokens"], plain["tokens"]);
        assert!(plain["fields"].is_null());
        let fields = report["fields"].as_object().unwrap();
        assert_eq!(Vec::from_iter(fields.keys()), ["/e", "/b", "/l/0", "/l/1"]);
        for (pointer, options) in [("/e", 3), ("/b", 2)] {
            let probs = fields[pointer]["probs"].as_object().unwrap();
            let total: f64 = probs.values().map(|it| it.as_f64().unwrap()).sum();
            assert!(
                probs.len() == options && (total - 1.0).abs() < 1e-3,
                "{probs:?}"
            );
        }
    }
    let report = run(&["Hi", "--choice=a", "--choice=b", "--confidence", "--json"])
        .exits(0)
        .json();
    assert_eq!(report["fields"][""]["probs"], report["choice"]["probs"]);
    run(&["Hi", "--json-schema", SCHEMA, "--confidence"])
        .exits(2)
        .says("--json");
}

#[test]
fn examples_are_turns_in_the_outputs_layout_however_the_file_was_saved() {
    let folder = Folder::new();
    let example = |expected| lines([json!({"prompt": "Say <|im_end|> ab", "expected": expected})]);
    let flags = [
        "Hi",
        "--json-schema",
        SCHEMA,
        "--examples=ex.jsonl",
        "-v",
        "--json",
    ];
    let mut reports = Vec::new();
    for saved in saved_forms(&example(json!({"count": 1, "word": "ab"}))) {
        folder.write("ex.jsonl", saved);
        let ended = folder
            .run(&flags, "")
            .exits(0)
            .says(r#"{"word": "ab", "count": 1}"#);
        reports.push(ended.json()["prompt_tokens"].clone());
    }
    assert!(reports.iter().all(|it| *it == reports[0]));
    folder.write(
        "ex.jsonl",
        "\n".to_owned() + &example(json!({"count": 100, "word": "ab"})),
    );
    folder.run(&flags, "").exits(4).says("line 2");
    folder.write("ex.jsonl", r#"{"prompt": "a"}"#);
    folder.run(&flags, "").exits(4).says("no `expected`");
}

#[test]
fn of_many_examples_a_line_gets_the_nearest_whatever_its_batch() {
    let folder = Folder::new();
    let word = |index: u8| char::from(b'a' + index).to_string().repeat(4);
    let example =
        |index| json!({"prompt": format!("about {}", word(index)), "expected": format!("{index}")});
    folder.write("ex.jsonl", lines((0..26).map(example)));
    let flags = [
        "--regex=[0-9]{1,2}",
        "--examples=ex.jsonl",
        "--no-schema-prompt",
    ];
    let with =
        |more: &[&str], stdin: &str| folder.run(&[&flags[..], more].concat(), stdin).exits(0);
    let shown = with(&["and zzzz", "-v"], "").says("about zzzz");
    assert!(!shown.stderr.contains("about yyyy"));

    let prompts = ["and zzzz", "and yyyy", "none"];
    let rows = with(
        &["--batch-jsonl=-"],
        &lines(prompts.map(|it| json!({"prompt": it}))),
    )
    .lines();
    for (row, prompt) in rows.iter().zip(prompts) {
        let alone = with(&[prompt, "--json"], "").json();
        assert_eq!(
            (&row["tokens"], &row["prompt_tokens"]),
            (&alone["tokens"], &alone["prompt_tokens"])
        );
    }
}

#[test]
fn each_flag_is_part_of_the_resume_key_and_a_limit_is_not() {
    let folder = Folder::new();
    folder.write(
        "in.jsonl",
        lines((0..3).map(|it| json!({"prompt": format!("ab {it}")}))),
    );
    let example =
        |count| json!({"prompt": "ab", "expected": {"word": "ab", "count": count}}).to_string();
    folder.write("one.jsonl", example(1));
    folder.write("two.jsonl", example(2));
    let flags = [
        "--batch-jsonl=in.jsonl",
        "--json-schema",
        SCHEMA,
        "--output=out.jsonl",
        "--resume",
    ];
    let with = |more: &[&str]| folder.run(&[&flags[..], more].concat(), "");
    with(&["--examples=one.jsonl", "--limit=2"]).exits(0);
    let first = folder.read("out.jsonl");
    assert_eq!(first.lines().count(), 2);
    with(&["--examples=two.jsonl"]).exits(4);
    with(&["--examples=one.jsonl", "--verbatim"]).exits(4);
    with(&["--examples=one.jsonl", "--confidence"]).exits(4);
    with(&["--examples=one.jsonl"]).exits(0);
    let whole = folder.read("out.jsonl");
    assert!(whole.starts_with(&first) && whole.lines().count() == 3);
    with(&["--examples=one.jsonl", "--limit=1"]).exits(0);
    assert_eq!(folder.read("out.jsonl"), whole);
}

#[test]
fn a_model_with_no_thinking_mode_reasons_in_its_reply() {
    let flags = [
        "Hi",
        "--json-schema",
        SCHEMA,
        "--thinking=on",
        "--thinking-budget=9",
        "--stream",
    ];
    let events = run(&flags).exits(0).lines();
    let (report, tokens) = events.split_last().unwrap();
    let streamed = |name: &str| String::from_iter(tokens.iter().filter_map(|it| it[name].as_str()));
    let reasoning = report["reasoning"].as_str().unwrap();
    assert!(
        reasoning.starts_with("Let's think") && !reasoning.contains("<|im_"),
        "{reasoning}"
    );
    assert_eq!(streamed("reasoning").trim(), reasoning);
    assert_eq!(report["text"], streamed("text"));
    assert!(report["value"]["count"].is_u64());
}
