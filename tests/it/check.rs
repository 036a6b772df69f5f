use serde_json::json;

use crate::command::{Folder, SCHEMA};

#[test]
fn each_file_gets_a_verdict_with_its_position() {
    let folder = Folder::new();
    folder.write("good.json", "\u{feff}{\"word\": \"ab\", \"count\": 7}\r\n");
    folder.write("bad.json", r#"{"word": "ab", "count": 100}"#);
    folder.write("pretty.json", "{\n  \"word\": \"ab\",\n  \"count\": 7\n}");
    let check = |file| folder.tenon(&["check", "--json-schema", SCHEMA, "good.json", file], "");
    assert_eq!(check("good.json").code, Some(0));
    let bad = check("bad.json");
    assert_eq!(bad.code, Some(1));
    assert!(bad.stdout.starts_with("good.json: ok\nbad.json:1:27: "));
    assert_eq!(check("pretty.json").code, Some(0));
    assert_eq!(check("absent.json").code, Some(7));
}

#[test]
fn a_grammar_may_ask_for_the_last_line_break() {
    let arguments = ["check", "--grammar", r#"root ::= "a\n""#, "-"];
    assert_eq!(Folder::new().tenon(&arguments, "a\n").code, Some(0));
}

#[test]
fn a_refusal_exits_15() {
    let ended = Folder::new().tenon(&["check", "--json-schema", "false"], "");
    assert_eq!(ended.code, Some(15));
    assert!(ended.stderr.contains("SchemaInvalid"));
}

#[test]
fn a_batch_answers_every_line() {
    let lines = [
        json!({"task_id": 1, "json_schema": {"uniqueItems": true}, "texts": ["[1, 2]", "[1, 1]"]}),
        json!({"task_id": 2, "regex": "(", "texts": []}),
        json!({"task_id": 3, "texts": []}),
    ];
    let input = lines.map(|line| line.to_string()).join("\n");
    let ended = Folder::new().tenon(&["check", "--batch-jsonl", "-"], &input);
    let answers = ended.lines();
    assert_eq!(answers[0]["accepted"], json!([true, false]));
    assert_eq!(answers[1]["refusal"]["kind"], "SchemaInvalid");
    assert_eq!(answers[2]["task_id"], 3);
    assert_eq!(ended.code, Some(16));
}
