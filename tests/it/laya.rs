//! The `laya` path, against the answers of the `laya` Python package.

use std::process::Command;

use serde_json::{Value, json};

use crate::command::{BINARY, Ended, Folder, fixture, json_lines, tenon};
use crate::mock_hub::{COMMIT, MockHub};

const FILES: [&str; 5] = [
    "model.safetensors",
    "rl_agent_config.json",
    "encoder/config.json",
    "tokenizer/tokenizer.json",
    "tokenizer/tokenizer_config.json",
];
const SPAM: [&str; 7] = [
    "You won a prize!",
    "--system",
    "Is this spam?",
    "--choice",
    "yes",
    "--choice",
    "no",
];

fn run(arguments: &[&str]) -> Ended {
    tenon(&[&["run", &fixture("laya")], arguments].concat())
}

fn spam(arguments: &[&str]) -> Ended {
    run(&[&SPAM, arguments].concat())
}

fn batch(folder: &Folder, model: &str, lines: &str, arguments: &[&str]) -> Ended {
    folder.tenon(
        &[&["run", model, "--batch-jsonl", "-"], arguments].concat(),
        lines,
    )
}

fn read(name: &str) -> String {
    std::fs::read_to_string(fixture(&format!("laya/{name}"))).unwrap()
}

/// A folder that holds the tiny model in `place`.
fn copied(place: &str) -> Folder {
    let folder = Folder::new();
    for name in FILES {
        let path = folder.path(place).join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::copy(fixture(&format!("laya/{name}")), path).unwrap();
    }
    folder
}

fn with_settings(file: &str, changes: Value) -> Folder {
    let (folder, mut settings) = (
        copied("."),
        serde_json::from_str::<Value>(&read(file)).unwrap(),
    );
    for (key, value) in changes.as_object().unwrap() {
        settings[key] = value.clone();
    }
    folder.write(file, settings.to_string());
    folder
}

fn assert_answers(results: &[Value], cases: &str) {
    let cases = json_lines(cases);
    assert_eq!(results.len(), cases.len());
    for (result, case) in results.iter().zip(&cases) {
        let (found, expected) = (&result["choice"], &case["expected"]);
        assert_eq!([&result["text"], &found["best"]], [&expected["best"]; 2]);
        let probs = expected["probs"].as_object().unwrap();
        assert!(found["probs"].as_object().unwrap().keys().eq(probs.keys()));
        let pairs = probs.iter().map(|(option, p)| (&found["probs"][option], p));
        for (found, expected) in pairs.chain([(&found["confidence"], &expected["confidence"])]) {
            let error = (found.as_f64().unwrap() - expected.as_f64().unwrap()).abs();
            assert!(error < 1.5e-4, "{found} is not {expected} in {result}");
            assert!(found.to_string().len() <= "0.1234".len());
        }
    }
}

#[test]
fn sequences_and_probabilities_are_the_packages() {
    let (folder, cases) = (Folder::new(), read("answers.jsonl"));
    let flags = [
        "--truncate-input",
        "--trace-payload",
        "--trace-output",
        "trace.json",
    ];
    let ended = batch(&folder, &fixture("laya"), &cases, &flags).exits(0);
    assert!(ended.stdout.contains(r#""question"]"#));
    assert_answers(&ended.lines(), &cases);
    let trace: Value = serde_json::from_str(&folder.read("trace.json")).unwrap();
    let events = trace["events"].as_array().unwrap().iter();
    let prompts = events.filter(|event| event["event"] == "prompt");
    let expected = json_lines(&cases)
        .into_iter()
        .map(|case| case["expected"]["tokens"].clone());
    assert_eq!(
        Vec::from_iter(prompts.map(|event| event["tokens"].clone())),
        Vec::from_iter(expected)
    );
}

#[test]
fn a_head_of_no_layers_is_none() {
    let folder = with_settings("rl_agent_config.json", json!({"head_layers": 0}));
    let case = read("answer-without-head.jsonl");
    assert_answers(&batch(&folder, ".", &case, &[]).exits(0).lines(), &case);
}

#[test]
fn settings_as_transformers_5_writes_them_mean_the_same() {
    let (full, sliding) = ("full_attention", "sliding_attention");
    let rope = |base| json!({"rope_type": "default", "rope_theta": base});
    let changes = json!({
        "global_rope_theta": null,
        "local_rope_theta": null,
        "global_attn_every_n_layers": 1,
        "layer_types": [full, sliding, sliding, full],
        "rope_parameters": {full: rope(5000), sliding: rope(300)},
    });
    let (folder, cases) = (
        with_settings("encoder/config.json", changes),
        read("answers.jsonl"),
    );
    assert_answers(
        &batch(&folder, ".", &cases, &["--truncate-input"])
            .exits(0)
            .lines(),
        &cases,
    );
}

#[test]
fn a_packed_line_equals_its_one_shot_run() {
    let folder = Folder::new();
    let lines = ["Hello", SPAM[0], "A longer note for the third line"]
        .map(|state| format!("{}\n", json!({"prompt": state})));
    folder.write("in.jsonl", lines.concat());
    let flags = [
        "run",
        &fixture("laya"),
        "--batch-jsonl",
        "in.jsonl",
        "--threads",
        "3",
        "--profile",
    ];
    let packed = folder.tenon(&[&flags, &SPAM[1..]].concat(), "").exits(0);
    let packed = packed
        .says("1 steps")
        .says("attention")
        .says("path=laya")
        .lines();
    let alone = spam(&["--json", "--threads", "1"]).exits(0).json();
    assert_eq!(packed[1]["choice"], alone["choice"]);
    assert_eq!(alone["finish_reason"], "constraint_complete");
    assert_eq!(alone["backend"]["path"], "laya");
    assert_eq!([&alone["gpu_attempted"], &alone["used_gpu"]], [false; 2]);
    assert_eq!(spam(&[]).exits(0).stdout.trim_end(), alone["text"]);
}

#[test]
fn an_enum_is_scored_as_its_strings_and_printed_as_json() {
    let schema = ["--json-schema", r#"{"enum": ["yes", "no"]}"#, "--json"];
    let report = run(&[&SPAM[..3], &schema].concat()).exits(0).json();
    let choice = &spam(&["--json"]).json()["choice"];
    assert_eq!(
        (&report["choice"], &report["value"]),
        (choice, &choice["best"])
    );
    assert_eq!(report["text"], choice["best"].to_string());
    run(&["x", "--json-schema", r#"{"enum": [1, "1"]}"#])
        .exits(15)
        .says("both be shown");
}

#[test]
fn what_is_no_closed_set_is_refused_by_path() {
    for constraint in [
        &[][..],
        &["--regex", "a+"],
        &["--json-schema", r#"{"type": "string"}"#],
        &["--dry-run"],
    ] {
        let report = run(&[&["x", "--json"], constraint].concat())
            .exits(15)
            .json();
        assert_eq!(report["refusal"]["kind"], "SchemaUnsupportedPath");
        assert_eq!(report["refusal"]["path"], "laya");
    }
    assert_eq!(
        spam(&["--dry-run", "--json"]).exits(0).json()["path"],
        "laya"
    );
    spam(&["--backend", "cpu"]).exits(12).says("Laya");
    tenon(&["bench", &fixture("laya")]).exits(12).says("Laya");
}

#[test]
fn a_bad_line_fails_alone() {
    let lines = r#"{"prompt": "x"}
        {"prompt": "x", "regex": "a+"}
        {"prompt": "x", "choice": ["a", "b"], "temperature": 0.5}
        {"messages": [{"role": "user", "content": "x"}, {"role": "user", "content": "y"}], "choice": ["a"]}
        {"messages": [{"role": "system", "content": "x"}, {"role": "user", "content": "y"}], "choice": ["a"]}"#;
    let results = batch(&Folder::new(), &fixture("laya"), lines, &[])
        .exits(16)
        .lines();
    let kinds = Value::from_iter(results.iter().map(|line| line["error_kind"].clone()));
    let (open, invalid) = ("constraint_refused", "invalid_input");
    assert_eq!(kinds, json!([open, open, invalid, invalid, null]));
}

#[test]
fn flags_for_generating_are_refused() {
    for flag in [
        "--max-tokens=5",
        "--temperature=1",
        "--top-k=40",
        "--seed=1",
        "--chat",
        "--stream",
        "--benchmark",
    ] {
        spam(&[flag]).exits(4).says(flag.split('=').next().unwrap());
    }
}

#[test]
fn a_long_state_is_cut_only_on_request() {
    let whole = spam(&["--json"]).json()["prompt_tokens"].as_u64().unwrap();
    spam(&["--context", &whole.to_string()]).exits(0);
    let short = (whole - 1).to_string();
    spam(&["--context", &short])
        .exits(4)
        .says("--truncate-input");
    spam(&["--context", &short, "--dry-run"]).exits(4);
    let cut = spam(&["--context", &short, "--truncate-input", "--json"]);
    assert_eq!(cut.exits(0).json()["tokens_dropped"], 1);
    spam(&["--context", "10", "--truncate-input"])
        .exits(4)
        .says("fewer options");
}

#[test]
fn options_that_the_cut_makes_alike_are_refused() {
    let [first, second] = ["a", "b"].map(|end| "x".repeat(60) + end);
    run(&["x", "--choice", &first, "--choice", &second])
        .exits(15)
        .says("cannot tell");
    let cut = run(&["x", "--choice", &first, "--choice", "y", "--json"]);
    assert_eq!(cut.exits(0).json()["shortened"], json!(["question"]));
}

#[test]
fn a_spelt_control_token_stays_text() {
    let count =
        |state| run(&[state, "--choice", "a", "--json"]).exits(0).json()["prompt_tokens"].as_u64();
    assert!(count("[SEP]") > count("x"));
}

#[test]
fn an_unsupported_variant_is_refused_by_name() {
    for (file, changes, name) in [
        (
            "rl_agent_config.json",
            json!({"option_layout": "parallel"}),
            "option_layout",
        ),
        (
            "rl_agent_config.json",
            json!({"head_layers": 3}),
            "head.layers.2",
        ),
        ("encoder/config.json", json!({"mlp_bias": true}), "mlp_bias"),
        ("encoder/config.json", json!({"norm_eps": -1}), "norm_eps"),
        (
            "encoder/config.json",
            json!({"local_rope_theta": 0}),
            "local_rope_theta",
        ),
        (
            "encoder/config.json",
            json!({"num_attention_heads": 0}),
            "num_attention_heads",
        ),
        (
            "encoder/config.json",
            json!({"intermediate_size": 64}),
            "mlp.Wi",
        ),
        (
            "encoder/config.json",
            json!({"rope_parameters": {"full_attention": {"rope_type": "yarn"}}}),
            "yarn",
        ),
    ] {
        let folder = with_settings(file, changes);
        folder
            .tenon(&["run", ".", "x", "--choice", "a"], "")
            .exits(4)
            .says(name);
    }
}

fn spam_by_name(folder: &Folder, hub: &MockHub) -> String {
    let mut command = Command::new(BINARY);
    command
        .env_clear()
        .env("HF_HOME", folder.root())
        .env("HF_ENDPOINT", &hub.endpoint);
    let output = command
        .args(["run", "org/repo"])
        .args(SPAM)
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn a_download_leaves_the_repositorys_other_models() {
    let contents = FILES.map(|name| std::fs::read(fixture(&format!("laya/{name}"))).unwrap());
    let mut files = Vec::from_iter(FILES.into_iter().zip(contents.iter().map(Vec::as_slice)));
    files.push(("multilingual/model.safetensors", b"another model"));
    let hub = MockHub::serving(&files);
    assert_eq!(spam_by_name(&Folder::new(), &hub), spam(&[]).stdout);
    assert!(
        !hub.requests()
            .iter()
            .any(|request| request.path.contains("multilingual"))
    );
}

#[test]
fn what_the_package_downloaded_is_used_without_asking_the_hub() {
    let (repository, hub) = ("hub/models--org--repo", MockHub::serving(&[]));
    let folder = copied(&format!("{repository}/snapshots/{COMMIT}"));
    std::fs::create_dir(folder.path(repository).join("refs")).unwrap();
    folder.write(&format!("{repository}/refs/main"), COMMIT);
    assert_eq!(spam_by_name(&folder, &hub), spam(&[]).stdout);
    assert!(hub.requests().is_empty());
}

#[test]
fn inspect_describes_the_encoder_and_the_head() {
    let summary = tenon(&["inspect", &fixture("laya"), "--json"])
        .exits(0)
        .json();
    let fields = [
        "architecture",
        "context_length",
        "sliding_window_layers",
        "decision_head",
        "text_error",
    ];
    assert_eq!(
        json!(fields.map(|field| &summary[field])),
        json!(["laya", 200, 2, {"layers": 2, "question_length": 96}, null])
    );
}
