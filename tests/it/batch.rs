//! `tenon run --batch-jsonl`.

use std::io::{BufRead, BufReader, Write};

use serde_json::{Value, json};

use crate::command::*;

const LETTERS: &str = "[a-z]{6}";

fn batch(input: &str, flags: &[&str]) -> Ended {
    let folder = Folder::new();
    folder.write("in.jsonl", input);
    folder.run(&[&["--batch-jsonl", "in.jsonl"], flags].concat(), "")
}

fn jsonl(lines: &[Value]) -> String {
    lines.iter().map(|line| format!("{line}\n")).collect()
}

fn column(rows: &[Value], name: &str) -> Value {
    rows.iter().map(|row| row[name].clone()).collect()
}

#[test]
fn a_line_equals_its_one_shot_run_in_any_company() {
    let cases: [(Value, &[&str]); 5] = [
        (json!({"prompt": "a", "max_tokens": 30}), &["a", "-n", "30"]),
        (
            json!({"prompt": "b", "regex": LETTERS}),
            &["b", "--regex", LETTERS],
        ),
        (
            json!({"prompt": "c", "json_schema": SCHEMA, "temperature": 1.5, "seed": 7}),
            &[
                "c",
                "--json-schema",
                SCHEMA,
                "--temperature",
                "1.5",
                "--seed",
                "7",
            ],
        ),
        (
            json!({"prompt": "d", "choice": ["x", "y"]}),
            &["d", "--choice=x", "--choice=y"],
        ),
        (
            json!({"max_tokens": 5, "messages": [
                {"role": "system", "content": "s"}, {"role": "user", "content": "e"}]}),
            &["e", "--system", "s", "-n", "5"],
        ),
    ];
    let alone = cases
        .iter()
        .map(|(_, flags)| run(&[flags, &["--json"][..]].concat()).json());
    let alone = column(&alone.collect::<Vec<_>>(), "tokens");
    let input = jsonl(&cases.map(|(line, _)| line));
    for flags in [
        &[][..],
        &["--batch-size=2"],
        &["--no-drafts", "--no-prefix-cache"],
    ] {
        assert_eq!(
            column(&batch(&input, flags).exits(0).lines(), "tokens"),
            alone
        );
    }
}

#[test]
fn a_bad_line_fails_alone() {
    let bad = [
        ("{broken".to_owned(), "one JSON object a line"),
        (json!([{"prompt": "a"}]).to_string(), "JSON array"),
        ("id,note".to_owned(), "found `id,note`"),
        (json!({"prompt": "a", "seed": 1.5}).to_string(), "whole"),
        (
            json!({"messages": [{"role": "User", "content": "a"}]}).to_string(),
            "turn 1: unknown variant `User`",
        ),
        (json!({"text": "a"}).to_string(), "--template"),
        (json!({"prompt": 5}).to_string(), "must be a string"),
        (json!({"prompt": ""}).to_string(), "empty"),
        (json!({"prompt": "x".repeat(5000)}).to_string(), "4096"),
        (
            json!({"prompt": "a", "max_tokens": 1}).to_string(),
            "Truncated",
        ),
        (
            json!({"prompt": "a", "temperature": -1}).to_string(),
            "0 or more",
        ),
        (
            json!({"prompt": "a", "stop": "b"}).to_string(),
            "constraint",
        ),
        (
            json!({"prompt": "a", "json_schema": "@s.json"}).to_string(),
            "SchemaInvalid",
        ),
        (
            json!({"prompt": "a", "regex": "a", "choice": ["a"]}).to_string(),
            "one of",
        ),
    ];
    let good = r#"{"prompt": "a", "task_id": 12345678901234567890123}"#;
    let input: String = bad
        .iter()
        .map(|(line, _)| format!("{line}\n\n{good}\n"))
        .collect();
    let rows = batch(&input, &["--regex", "[0-9]{6}"]).exits(16).lines();
    assert_eq!(rows.len(), bad.len() * 2);
    for (index, (pair, (_, cause))) in rows.chunks(2).zip(bad).enumerate() {
        assert!(
            pair[0]["error"].as_str().unwrap().contains(cause),
            "{}",
            pair[0]
        );
        assert_eq!(column(pair, "line"), json!([index * 3 + 1, index * 3 + 3]));
        assert_eq!(column(pair, "status"), json!(["refused", "ok"]));
        assert_eq!(pair[1]["text"], rows[1]["text"]);
        assert_eq!(pair[1]["task_id"].to_string(), "12345678901234567890123");
    }
}

#[test]
fn a_fault_in_the_flags_ends_the_run_before_any_output() {
    let ended = batch("{broken\n", &["--json-schema", r#"{"type": 5}"#]);
    assert_eq!(ended.exits(15).stdout, "");
    assert_eq!(batch("{}\n", &["--template", "{{ a"]).exits(4).stdout, "");
}

#[test]
fn a_template_makes_every_field_data() {
    let lines = [
        json!({"id": 1, "regex": "b", "seed": "c"}),
        json!({"id": 2}),
    ];
    let flags = [
        "--regex",
        LETTERS,
        "--template",
        "{{ regex }}{{ seed }}",
        "--keep",
        "id",
    ];
    let rows = batch(&jsonl(&lines), &flags).exits(16).lines();
    assert_eq!(column(&rows, "input"), json!([{"id": 1}, {"id": 2}]));
    assert_eq!(
        rows[0]["text"],
        run(&["bc", "--regex", LETTERS]).stdout.trim()
    );
    assert!(rows[1]["error"].as_str().unwrap().contains("regex"));
}

#[test]
fn an_unused_field_gets_one_notice() {
    let input = jsonl(&vec![json!({"prompt": "a", "source": 9}); 2]);
    let notices = batch(&input, &["--regex", LETTERS]).exits(0).stderr;
    assert_eq!(notices.matches("\"source\"").count(), 1);
}

#[test]
fn a_kept_field_that_is_missing_gets_one_notice() {
    let input = jsonl(&vec![json!({"prompt": "a"}); 2]);
    let notices = batch(&input, &["-n=1", "--keep=Id"]).exits(0).stderr;
    assert_eq!(notices.matches("\"Id\" is missing").count(), 1);
}

#[test]
fn a_whole_number_may_be_written_with_a_point() {
    let lines = [
        json!({"prompt": "a", "max_tokens": 4, "seed": 7}),
        json!({"prompt": "a", "max_tokens": 4.0, "seed": 7.0}),
    ];
    let rows = batch(&jsonl(&lines), &["--temperature=2"]).exits(0).lines();
    assert_eq!(rows[0]["tokens"], rows[1]["tokens"]);
}

#[test]
fn files_may_be_saved_in_any_common_way() {
    let (folder, flags) = (
        Folder::new(),
        ["--batch-jsonl", "a b.jsonl", "--regex", LETTERS],
    );
    let clean = jsonl(&[json!({"prompt": "sì"}), json!({"prompt": "𝄞"})]);
    let expected = untimed(&batch(&clean, &flags[2..]).exits(0).stdout);
    for form in saved_forms(&clean) {
        folder.write("a b.jsonl", form);
        assert_eq!(untimed(&folder.run(&flags, "").exits(0).stdout), expected);
    }
    folder.write("a b.jsonl", b"{\"prompt\": \"s\xec\"}\n");
    folder.run(&flags, "").exits(16).says("not UTF-8");
}

#[test]
fn shards_cover_every_line_once() {
    let input = "{\"prompt\": \"a\"}\n\n".repeat(5);
    let shard = |shard| batch(&input, &["--regex", "[ab]", "--shard", shard]).lines();
    assert_eq!(column(&shard("1/2"), "line"), json!([1, 5, 9]));
    assert_eq!(column(&shard("2/2"), "line"), json!([3, 7]));
    batch(&input, &["--shard", "0/2"]).exits(2);
}

#[test]
fn stdin_is_answered_a_line_at_a_time() {
    let folder = Folder::new();
    let mut child = folder.start(&on_tiny_model(&["--batch-jsonl", "-", "--regex", LETTERS]));
    let mut stdin = child.stdin.take().unwrap();
    let mut answers = BufReader::new(child.stdout.take().unwrap()).lines();
    for id in 0..3 {
        writeln!(stdin, "{}", json!({"prompt": "a", "task_id": id})).unwrap();
        assert_eq!(
            json_lines(&answers.next().unwrap().unwrap())[0]["task_id"],
            id
        );
    }
    drop(stdin);
    Ended::of(child).exits(0).says("ok=3 failed=0");
}

#[test]
fn a_dry_run_counts_tokens_and_lists_refusals() {
    let input = jsonl(&[
        json!({"prompt": "first"}),
        json!({}),
        json!({"prompt": "b"}),
    ]);
    let plan = batch(&input, &["--dry-run", "--json"]).exits(16).json();
    assert!(
        plan["first_prompt"]
            .as_str()
            .unwrap()
            .contains("user\nfirst")
    );
    assert_eq!(plan["refused"][0]["line"], 2);
    let rows = batch(&input, &["-n", "1"]).lines();
    let counts = rows.iter().filter_map(|row| row["prompt_tokens"].as_u64());
    assert_eq!(plan["prompt_tokens"], counts.sum::<u64>());
}

#[test]
fn a_reply_that_comes_with_its_prompt_is_rated_over_the_prompt() {
    let lines = [
        json!({"prompt": "a", "max_tokens": 1}),
        json!({"prompt": "b", "regex": "[ab]cdef"}),
        json!({"prompt": "c", "choice": ["x"]}),
    ];
    for row in batch(&jsonl(&lines), &[]).exits(0).lines() {
        let number = |name: &str| row[name].as_f64().unwrap();
        let tokens = number("tok_per_sec") * number("inference_ms") / 1e3;
        assert!(
            (tokens / number("tokens_generated") - 1.0).abs() < 0.3,
            "{row}"
        );
    }
}

#[test]
fn sharing_a_prefix_changes_no_result_in_any_family() {
    let start = "a start that is longer than a page and a window ".repeat(3);
    let input = jsonl(&[
        json!({"prompt": format!("{start}a"), "regex": LETTERS}),
        json!({"prompt": format!("{start}bc"), "choice": ["xy", "xz", "y"]}),
        json!({"prompt": format!("{start}d"), "regex": LETTERS, "temperature": 1.0, "seed": 3}),
    ]);
    for name in ["gemma2", "glm4", "olmo2", "phi2", "starcoder2"] {
        let model = fixture(&format!("{name}.gguf"));
        let results = |flags: &[&str]| {
            let run = ["run", &model, "--no-gpu", "--batch-jsonl", "-"];
            let rows = Folder::new()
                .tenon(&[&run, flags].concat(), &input)
                .exits(0)
                .lines();
            [column(&rows, "tokens"), column(&rows, "choice")]
        };
        let alone = results(&["--batch-size=1", "--no-drafts", "--no-prefix-cache"]);
        assert_eq!(results(&[]), alone, "{name}");
    }
}
