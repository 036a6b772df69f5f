//! `tenon score`.

use serde_json::json;

use crate::command::*;

const EXPECTED: &str = r#"{"expected": {"city": "Turin", "tags": ["a", "b"]}}
{"expected": {"city": null, "tags": []}}
{"expected": {"city": "Rome", "tags": ["c"]}}
{"expected": {"city": "Oslo", "tags": []}}
{"expected": {"city": "Bern", "tags": []}}
"#;

fn folder() -> Folder {
    let result = |line, city, tags, confidence| {
        let fields = json!({"/city": {"confidence": confidence}});
        json!({"line": line, "status": "ok", "value": {"city": city, "tags": tags}, "fields": fields})
    };
    let results = [
        result(1, "turin", json!(["b", "a"]), 0.6),
        result(2, "Paris", json!([]), 0.2),
        result(3, "Milan", json!([]), 0.9),
        json!({"line": 4, "status": "failed", "text": "{"}),
    ];
    let folder = Folder::new();
    folder.write("out.jsonl", results.map(|it| format!("{it}\n")).concat());
    folder.write("want.jsonl", EXPECTED);
    folder
}

fn score(folder: &Folder, flags: &[&str]) -> Ended {
    folder.tenon(
        &[&["score", "out.jsonl", "--expected=want.jsonl"], flags].concat(),
        "",
    )
}

#[test]
fn the_figures_are_those_counted_from_the_lines() {
    let folder = folder();
    for saved in saved_forms(EXPECTED) {
        folder.write("want.jsonl", saved);
        let score = score(&folder, &["--json"]).exits(0).json();
        // Of 5 values given and 6 expected, 3 are right.
        for (name, figure) in [
            ("lines", 4.0),
            ("failed", 1.0),
            ("unanswered", 1.0),
            ("accuracy", 0.25),
            ("precision", 0.6),
            ("recall", 0.5),
            ("f1", 0.5455),
            ("invented", 1.0),
            ("missed", 2.0),
            ("auroc", 0.5),
        ] {
            assert_eq!(score[name].as_f64(), Some(figure), "{name}");
        }
        assert_eq!(score["fields"]["/tags"]["f1"], 0.8);
        let confusion = json!({"field": "/city", "expected": "rome", "given": "milan", "lines": 1});
        assert_eq!(score["confusions"], json!([confusion]));
        let threshold = json!({"confidence": 0.5, "kept": 2, "share": 0.6667, "accuracy": 0.5});
        assert_eq!(score["thresholds"][2], threshold);
    }
}

#[test]
fn a_low_f1_fails_a_job_after_the_table() {
    let folder = folder();
    score(&folder, &["--min-f1=0.5"]).exits(0);
    let ended = score(&folder, &["--min-f1=0.6"]).exits(1).says("0.5455");
    assert!(ended.stdout.contains("city: rome was given as milan"));
}

#[test]
fn results_are_matched_by_task_id_and_strays_are_named() {
    let folder = Folder::new();
    folder.write(
        "out.jsonl",
        r#"{"line": 1, "task_id": 7, "status": "ok", "text": "no"}"#,
    );
    let answer = |id, label| format!("{}\n", json!({"task_id": id, "expected": label}));
    folder.write("want.jsonl", answer(3, "yes") + &answer(7, "no"));
    assert_eq!(score(&folder, &["--json"]).exits(0).json()["f1"], 1.0);
    for (expected, fault) in [
        (answer(3, "no"), "task_id 7 has no expected answer"),
        (answer(7, "no").repeat(2), "line 2: task_id 7 comes twice"),
        ("{}".into(), "no `expected`"),
    ] {
        folder.write("want.jsonl", expected);
        score(&folder, &[]).exits(4).says(fault);
    }
}
