//! What a line asks for is honoured or refused, and what tenon shortens is reported.

use serde_json::{Value, json};

use crate::command::*;

fn batch(lines: &[Value], flags: &[&str]) -> Ended {
    let input: String = lines.iter().map(|line| format!("{line}\n")).collect();
    Folder::new().run(&[&["--batch-jsonl=-"], flags].concat(), &input)
}

#[test]
fn a_lines_schema_is_kept_under_either_name_and_under_a_template() {
    let schema = json!({"const": 7});
    let format = json!({"type": "json_schema", "json_schema": {"name": "n", "schema": schema}});
    let lines = [
        json!({"prompt": "a", "json_schema": schema}),
        json!({"prompt": "a", "response_format": format}),
    ];
    for flags in [&[][..], &["--template={{ prompt }}"]] {
        let rows = batch(&lines, flags).exits(0).lines();
        assert_eq!([&rows[0]["value"], &rows[1]["value"]], [7, 7]);
    }
    for flags in [
        &["--template={{ json_schema }}"][..],
        &["--template={{ fields['json_schema'] }}"],
        &["--template={{ prompt }}", "--keep=json_schema"],
    ] {
        let ended = batch(&lines[..1], &[flags, &["--regex=x"]].concat());
        assert_eq!(ended.exits(0).lines()[0]["text"], "x");
    }
}

#[test]
fn another_runners_setting_is_refused_unless_it_is_kept_as_data() {
    for (name, value, instead, under_template) in [
        ("schema", json!({"type": "object"}), "`json_schema`", 16),
        (
            "guided_json",
            json!({"type": "object"}),
            "`json_schema`",
            16,
        ),
        ("choices", json!(["a", "b"]), "`choice`", 16),
        ("max_token", json!(3), "`max_tokens`", 0),
        ("Temperature", json!(1), "`temperature`", 0),
        ("frequency_penalty", json!(1), "`repeat_penalty`", 0),
    ] {
        let line = [json!({"prompt": "a", name: value})];
        batch(&line, &["-n=2"]).exits(16).says(name).says(instead);
        batch(&line, &["-n=2", "--keep", name]).exits(0);
        batch(&line, &["-n=2", "--template={{ prompt }}"]).exits(under_template);
    }
}

#[test]
fn plain_data_is_listed_as_unused() {
    let line = [json!({"prompt": "a", "step": 1, "format": "pdf", "frequency_penalty": 0})];
    let ended = batch(&line, &["-n=2"]).exits(0).says("unused_fields=1");
    assert_eq!(
        ended.lines()[0]["unused_fields"].as_array().unwrap().len(),
        3
    );
}

#[test]
fn a_line_may_set_the_sampling_filters() {
    let line = json!({"prompt": "a", "temperature": 3, "seed": 1, "top_k": 5, "top_p": 0.5,
        "min_p": 0.1, "repeat_penalty": 1.5, "max_completion_tokens": 20});
    let flags = "a --json --temperature 3 --seed 1 --top-k 5 --top-p 0.5 --min-p 0.1 \
                 --repeat-penalty 1.5 -n 20";
    let alone = run(&Vec::from_iter(flags.split(' '))).json();
    assert_eq!(batch(&[line], &[]).lines()[0]["tokens"], alone["tokens"]);
}

#[test]
fn sampled_lines_differ_and_their_seed_repeats_them() {
    let flags = ["--temperature=3", "--regex=[a-z]{12}"];
    let (plain, named) = (
        json!({"prompt": "a"}),
        json!({"prompt": "a", "task_id": "x"}),
    );
    let rows = batch(&[plain.clone(), plain, named.clone()], &flags).lines();
    assert_ne!(rows[0]["text"], rows[1]["text"]);
    for row in &rows {
        let seed = format!("--seed={}", row["seed"]);
        let alone = run(&[&flags[..], &["a", "--json", &seed]].concat());
        assert_eq!(alone.json()["tokens"], row["tokens"]);
    }
    let named = [named];
    assert_eq!(batch(&named, &flags).lines()[0]["text"], rows[2]["text"]);
    let reseeded = batch(&named, &[&flags[..], &["--seed=1"]].concat()).lines();
    assert_ne!(reseeded[0]["text"], rows[2]["text"]);
}

#[test]
fn truncating_under_a_template_shortens_the_long_fields() {
    let line = [json!({"a": "A".repeat(900), "b": ["B".repeat(700)], "question": "Who?"})];
    let template = "--template={{ a }} and {{ b[0] }} Question: {{ question }}";
    let flags = [template, "--truncate-input", "--context=400", "-n=20"];
    let plan = batch(&line, &[&flags[..], &["--dry-run", "--json"]].concat()).json();
    let prompt = plan["first_prompt"].as_str().unwrap();
    assert!(prompt.contains("AAA and BBB") && prompt.contains("BBB Question: Who?"));
    let ended = batch(&line, &flags).exits(0).says("shortened=1");
    let row = &ended.lines()[0];
    assert_eq!(row["shortened"][0], "input");
    assert!((378..=380).contains(&row["prompt_tokens"].as_u64().unwrap()));
}

#[test]
fn the_report_says_what_was_shortened() {
    let shortened = |flags: &[&str]| {
        run(&[&["a", "--json"], flags].concat()).exits(0).json()["shortened"].clone()
    };
    assert_eq!(shortened(&["--json-schema", SCHEMA]), json!([]));
    assert_eq!(shortened(&["-n=2"]), json!(["reply"]));
    assert_eq!(
        shortened(&["--json-schema", SCHEMA, "--context=200"]),
        json!(["constraint"])
    );
    // The random model begins no sentence that it would finish.
    assert_eq!(shortened(&["--regex=[a-z]{4}"]), json!(["reasoning"]));
}

#[test]
fn resuming_redoes_what_was_cut_once_there_is_room() {
    let folder = Folder::new();
    let lines = [
        json!({"prompt": "a", "regex": "[ab]"}),
        json!({"prompt": "a"}),
        json!({"prompt": "x".repeat(300), "regex": "[ab]"}),
    ];
    folder.write("in.jsonl", lines.map(|line| format!("{line}\n")).concat());
    let resume = |limits: [&str; 2]| {
        let job = [
            "--batch-jsonl=in.jsonl",
            "--output=out.jsonl",
            "--resume",
            "--truncate-input",
        ];
        folder.run(&[&job[..], &limits].concat(), "").exits(0)
    };
    resume(["-n=4", "--context=200"]);
    resume(["-n=4", "--context=200"]).says("ok=0 failed=0 kept=3");
    resume(["-n=4", "--context=900"]).says("ok=1 failed=0 kept=2");
    resume(["-n=6", "--context=900"]).says("ok=1 failed=0 kept=2");
    resume(["-n=5", "--context=200"]).says("ok=0 failed=0 kept=3");
    let rows = json_lines(&folder.read("out.jsonl"));
    assert_eq!((rows.len(), &rows[1]["tokens_generated"]), (3, &json!(6)));
    assert_eq!(rows[2]["tokens_dropped"], Value::Null);
}

#[test]
fn endless_forced_text_fails_only_its_own_line() {
    let thousands = |item| json!({"type": "array", "items": item, "minItems": 1000});
    let lines = [
        json!({"prompt": "a", "grammar": r#"root ::= (("a"{1000}){1000}){1000}"#}),
        json!({"prompt": "a", "regex": "((a{1000}){1000}){1000}"}),
        json!({"prompt": "a", "json_schema": {"type": "string", "pattern": "^a*$", "minLength": 2_000_000_000}}),
        json!({"prompt": "a", "json_schema": {"type": "string", "minLength": 2_000_000_000}}),
        json!({"prompt": "a", "json_schema": thousands(thousands(thousands(json!({"const": 1}))))}),
        json!({"prompt": "a", "regex": "[ab]"}),
    ];
    let rows = batch(&lines, &["-n=10"]).exits(16).lines();
    assert_eq!(rows[0]["refusal"]["kind"], "Truncated");
    assert!(rows[..5].iter().all(|row| row["status"] == "refused"));
    assert_eq!(rows[5]["status"], "ok");
}

#[test]
fn forced_text_longer_than_one_piece_comes_out_whole() {
    let grammar = r#"root ::= ("the "{100}){11} [ab]"#;
    let ended = run(&["a", "--raw", "--grammar", grammar]).exits(0);
    assert_eq!(ended.stdout[..4400], "the ".repeat(1100));
}
