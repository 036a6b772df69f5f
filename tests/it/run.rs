//! `tenon run` with one prompt.

use serde_json::{Value, json};

use crate::command::*;

const LETTERS: [&str; 2] = ["--regex", "[a-z]{12}"];

fn report(arguments: &[&str]) -> Value {
    run(&[arguments, &["--json"]].concat()).exits(0).json()
}

#[test]
fn stdout_holds_one_valid_document_and_stderr_the_run_report() {
    let ended = run(&["Hi", "--json-schema", SCHEMA]).exits(0);
    let schema = serde_json::from_str(SCHEMA).unwrap();
    assert!(jsonschema::is_valid(&schema, &ended.json()));
    assert_eq!(ended.stdout.lines().count(), 1);
    ended.says("finish_reason=constraint_complete path=cpu gpu_attempted=false used_gpu=false");
    assert_eq!(run(&["Hi", "-n", "3", "-q"]).exits(0).stderr, "");
}

#[test]
fn the_report_has_apr_fields_and_ours() {
    let report = report(&["Hi", "--json-schema", SCHEMA, "-n", "50"]);
    let expected = json!({
        "status": "ok", "model": MODEL, "refusal": null, "finish_reason": "constraint_complete",
        "max_tokens": 50, "context_length": 4096, "cached": true, "used_gpu": false,
        "gpu_attempted": false, "logprobs": null, "reasoning": null, "model_digest": null,
        "determinism": {"deterministic": true, "seed": null, "reason": null},
        "tokens_generated": report["tokens"].as_array().unwrap().len(),
        "value": serde_json::from_str::<Value>(report["text"].as_str().unwrap()).unwrap(),
    });
    for (name, value) in expected.as_object().unwrap() {
        assert_eq!(report.get(name), Some(value), "{name}");
    }
    assert!(report["tokens_forced"].as_u64().unwrap() > 0);
    assert_eq!(report["backend"]["requested"], "cpu");
    assert!(report.get("error").is_none());
}

#[test]
fn a_truncated_document_never_reaches_a_pipe() {
    let arguments = ["Hi", "--json-schema", SCHEMA, "-n", "3"];
    assert_eq!(run(&arguments).exits(15).says("Truncated").stdout, "");
    let report = run(&[&arguments[..], &["--json"]].concat())
        .exits(15)
        .json();
    assert_eq!(report["refusal"]["kind"], "Truncated");
    assert_eq!(report["finish_reason"], "length");
    assert!(report["text"].as_str().unwrap().starts_with('{'));
}

#[test]
fn bad_input_gets_its_exit_code_kind_and_cause() {
    let folder = Folder::new();
    folder.write("schema.json", SCHEMA);
    folder.write("latin1.txt", b"caf\xe9");
    folder.write("nul.txt", "Hi\0");
    folder.write("empty.txt", "\n");
    let long = "x".repeat(5000);
    let cases: [(&[&str], _, _, _); 11] = [
        (&["-i", "nul.txt"], 4, "invalid_input", "NUL"),
        (
            &["Hi", "--regex", "@empty.txt"],
            15,
            "constraint_refused",
            "empty.txt is empty",
        ),
        (&[" "], 4, "invalid_input", "empty"),
        (&[&long], 4, "context_exceeded", "holds 4096"),
        (&[&long, "--dry-run"], 4, "context_exceeded", "holds 4096"),
        (&["-i", "absent.txt"], 7, "io_error", "absent.txt"),
        (&["-i", "latin1.txt"], 4, "invalid_input", "not UTF-8"),
        (&["Hi", "--verbatim"], 4, "invalid_input", "JSON Schema"),
        (&["Hi", "--context", "5000"], 4, "invalid_input", "4096"),
        (
            &["Hi", "--json-schema", "{"],
            15,
            "constraint_refused",
            "SchemaInvalid",
        ),
        (
            &["Hi", "--json-schema", "schema.json"],
            15,
            "constraint_refused",
            "@schema.json",
        ),
    ];
    for (arguments, code, kind, cause) in cases {
        let ended = folder.run(&[arguments, &["--json"]].concat(), "");
        let report = ended.exits(code).says(cause).json();
        assert_eq!(report["error"]["kind"], kind);
        assert_eq!(report["error"]["exit_code"], code);
        assert_eq!(report["text"], Value::Null);
    }
    folder.write("cut.gguf", &std::fs::read(MODEL).unwrap()[..100_000]);
    folder.tenon(&["run", "cut.gguf", "Hi"], "").exits(4);
    folder.tenon(&["run", "absent.gguf", "Hi"], "").exits(3);
}

#[test]
fn common_slips_are_named() {
    let folder = Folder::new();
    folder.write("prompt.txt", "Hi");
    folder
        .run(&["@prompt.txt", "-n=1"], "")
        .says("-i prompt.txt");
    run(&["Hi", "--choice", "yes,no"]).says("repeat --choice");
    run(&["Hi", "--temperature", "-1"])
        .exits(2)
        .says("0 or more");
    tenon(&["run", "Who is Ada"]).exits(3).says("Who is Ada");
}

#[test]
fn conflicting_flags_are_usage_errors_with_no_report() {
    for flags in [
        "--regex a --choice b",
        "--regex a --stop b",
        "--backend cuda",
        "--raw --system s",
        "--thinking-budget 9",
        "--logprobs 21",
        "--logprobs 1 --benchmark",
        "--temperature nan",
        "--top-p 2",
        "--resume",
        "--batch-size 2",
        "--output o.jsonl",
        "--batch-jsonl -",
        "-p other",
        "-n 0",
    ] {
        let arguments = Vec::from_iter(["Hi", "--json"].into_iter().chain(flags.split(' ')));
        assert_eq!(run(&arguments).exits(2).stdout, "", "{flags}");
    }
}

#[test]
fn a_prompt_comes_from_an_argument_a_file_or_stdin() {
    let folder = Folder::new();
    let prompt_of = |arguments: &[&str], stdin| {
        let arguments = [
            arguments,
            &["--raw", "-n", "1", "--json", "--logprobs", "1"],
        ]
        .concat();
        folder.run(&arguments, stdin).exits(0).json()["logprobs"]["prompt_token_ids"].take()
    };
    let expected = prompt_of(&["one\n\ntwö"], "never read");
    assert_eq!(prompt_of(&[], "one\n\ntwö\n"), expected);
    assert_eq!(prompt_of(&["-p", "one", "-i", "-"], "twö"), expected);
    for form in saved_forms("one\n\ntwö\n") {
        folder.write("a prompt.txt", form);
        assert_eq!(prompt_of(&["-i", "a prompt.txt"], ""), expected);
    }
    folder.run(&["Hi", "-n", "1"], "unread").says("-i -");
}

#[test]
fn control_spellings_are_tokens_only_when_raw() {
    let ends = |arguments: &[&str]| {
        let flags = [
            "<|im_end|><|im_end|>a",
            "--regex",
            "[ab]",
            "--no-schema-prompt",
            "--logprobs",
            "1",
        ];
        let report = report(&[arguments, &flags].concat());
        let prompt = report["logprobs"]["prompt_token_ids"].as_array().unwrap();
        prompt.iter().filter(|&id| id == 2).count()
    };
    assert_eq!((ends(&[]), ends(&["--raw"])), (1, 2));
}

#[test]
fn constraint_files_may_be_saved_in_any_common_way() {
    let folder = Folder::new();
    for (flag, text) in [
        ("--json-schema", SCHEMA),
        ("--grammar", "start: A A\n\nA: /[a-z]/\n"),
        ("--regex", "[a-z]{3}\n"),
        ("--choice", "sì\n\nno\n"),
    ] {
        let results = saved_forms(text).map(|form| {
            folder.write("a file", form);
            let arguments = ["Hi", flag, "@a file", "--no-schema-prompt"];
            folder.run(&arguments, "").exits(0).stdout
        });
        assert!(results.iter().all(|result| *result == results[0]));
        assert_eq!(results[0].lines().count(), 1);
    }
}

#[test]
fn the_schema_is_shown_in_the_system_turn_unless_declined() {
    let arguments = [
        "Hi",
        "--system",
        "Be brief.",
        "--json-schema",
        SCHEMA,
        "--dry-run",
        "-v",
    ];
    let shown = run(&arguments).says("system\nBe brief.\n\n").stderr;
    assert!(shown.contains("\"word\""));
    run(&[&arguments[..], &["--no-schema-prompt"]].concat()).says("system\nBe brief.<|im_end|>");
}

#[test]
fn truncating_the_input_leaves_room_for_the_reply() {
    let prompt = "é€ ".repeat(60);
    let whole =
        report(&[&prompt, LETTERS[0], LETTERS[1], "--no-schema-prompt"])["prompt_tokens"].as_u64();
    let limits = [
        "--truncate-input",
        "--context",
        "100",
        "-n",
        "20",
        "--no-schema-prompt",
    ];
    let cut = report(&[&[prompt.as_str()][..], &LETTERS, &limits].concat());
    let kept = cut["prompt_tokens"].as_u64().unwrap();
    assert!((76..=80).contains(&kept), "{kept}");
    assert_eq!(Some(kept + cut["tokens_dropped"].as_u64().unwrap()), whole);
}

#[test]
fn stream_events_add_up_to_the_verdict() {
    let arguments = ["Hi", "--regex", "[é€]{6}[a-z]{4}", "--stream"];
    let mut events = run(&arguments).exits(0).lines();
    let last = events.pop().unwrap();
    assert_eq!(last["event"], "final");
    let texts = events.iter().map(|event| event["text"].as_str().unwrap());
    assert_eq!(last["text"], texts.collect::<String>());
    let ids = events.iter().map(|event| event["token_id"].clone());
    assert_eq!(last["tokens"], ids.collect::<Value>());
}

#[test]
fn a_stop_string_may_span_tokens() {
    let sampled = ["Hi", "-n", "60", "--temperature", "5"];
    let whole = report(&sampled)["text"].as_str().unwrap().to_owned();
    let characters: Vec<_> = whole.chars().collect();
    let usable = |part: &&[char]| part.iter().all(char::is_ascii_graphic);
    let stop = String::from_iter(characters[8..].windows(2).find(usable).unwrap());
    let stopped = report(&[&sampled[..], &["--stop", &stop]].concat());
    assert_eq!(stopped["text"], whole[..whole.find(&stop).unwrap()]);
    assert_eq!(stopped["finish_reason"], "stop");
}

#[test]
fn a_seed_decides_a_sampled_reply() {
    let text = |seed| {
        let flags = ["Hi", "--temperature", "5", "--seed", seed];
        report(&[&flags[..], &LETTERS].concat())["text"].take()
    };
    assert_eq!(text("1"), text("1"));
    assert_ne!(text("1"), text("2"));
}

#[test]
fn a_choice_has_probabilities_and_is_refused_on_candle() {
    let choices = ["Hi", "--choice", "yes", "--choice", "no"];
    let chosen = report(&choices);
    let probability = |option: &str| chosen["choice"]["probs"][option].as_f64().unwrap();
    assert!((probability("yes") + probability("no") - 1.0).abs() < 1e-9);
    assert!(probability(chosen["text"].as_str().unwrap()) >= 0.5);

    let arguments = [&choices[..], &["--backend", "candle", "--json"]].concat();
    let refusal = run(&arguments).exits(15).json()["refusal"].take();
    assert_eq!(refusal["kind"], "SchemaUnsupportedPath");
    assert_eq!(refusal["path"], "candle");
    assert!(refusal["removed_by"].is_string());
}

#[test]
fn constraints_hold_on_safetensors_experts_hybrids_and_candle() {
    for (model, path) in [("qwen3-moe", "cpu"), ("qwen35", "cpu"), ("llama", "candle")] {
        let model = fixture(model);
        let arguments = ["run", &model, "Hi", "--backend", path, "--json", "--trace"];
        let report = tenon(&[&arguments[..], &LETTERS].concat()).exits(0).json();
        assert_eq!(report["text"].as_str().unwrap().len(), 12);
        assert_eq!(report["backend"]["path"], path);
    }
}

#[test]
fn a_thought_goes_to_reasoning_and_the_answer_keeps_the_constraint() {
    let folder = Folder::new();
    for name in ["config.json", "model.safetensors", "tokenizer.json"] {
        std::fs::copy(fixture(&format!("qwen3/{name}")), folder.path(name)).unwrap();
    }
    let template = "{{ messages[-1].content }}\
        {{ '<think>' if enable_thinking else '<think></think>' }}";
    let config = json!({"eos_token": "<|im_end|>", "chat_template": template});
    folder.write("tokenizer_config.json", config.to_string());
    let flags = ["run", ".", "Hi", "--no-gpu", "--json", "--thinking", "on"];
    let arguments = [&flags[..], &["--thinking-budget", "6"], &LETTERS].concat();
    let report = folder.tenon(&arguments, "").exits(0).json();
    assert!(report["reasoning"].is_string());
    assert_eq!(report["text"].as_str().unwrap().len(), 12);
}

#[test]
fn traces_and_profiles_are_measured_and_change_no_result() {
    let folder = Folder::new();
    let traced = |flags: &[&str]| {
        let arguments = [&["Hi", "--json"][..], &LETTERS, flags].concat();
        folder.run(&arguments, "").exits(0)
    };
    let tokens = traced(&[]).json()["tokens"].take();
    let ended = traced(&[
        "--trace-level",
        "layer",
        "--trace-output",
        "t.json",
        "--profile",
    ]);
    assert_eq!(
        ended.says("layer 1").says("GMAC/s").json()["tokens"],
        tokens
    );
    let trace: Value = serde_json::from_str(&folder.read("t.json")).unwrap();
    let steps = trace["events"].as_array().unwrap();
    let chosen = steps
        .iter()
        .filter_map(|step| step["chosen"][0]["tokens"].as_array());
    assert_eq!(chosen.flatten().cloned().collect::<Value>(), tokens);
    assert!(steps[0]["layer_ms"][1].as_f64().unwrap() > 0.0);

    traced(&["--trace-level", "chrome", "--trace-output", "t.json"]);
    let trace: Value = serde_json::from_str(&folder.read("t.json")).unwrap();
    let slices = trace["traceEvents"].as_array().unwrap();
    assert!(slices.len() > steps.len());
    assert!(folder.read("t.json").starts_with(r#"{"traceEvents":["#));
    assert_eq!(trace["inference"]["tokens"], tokens);
    let (mut step_end, mut reached) = (0, 0);
    for slice in slices {
        let start = slice["ts"].as_u64().unwrap();
        let end = start + slice["dur"].as_u64().unwrap();
        assert_eq!(slice["ph"], "X");
        if slice["name"] == "step" {
            assert!(start >= step_end, "{slice}");
            (step_end, reached) = (end, start);
        } else {
            assert!(start >= reached && end <= step_end, "{slice}");
            reached = end;
        }
    }

    traced(&["--trace-payload", "--trace-output", "t.json"]);
    let trace: Value = serde_json::from_str(&folder.read("t.json")).unwrap();
    assert!(trace["events"][1]["operations"][0]["ms"].is_number());
    assert!(trace["events"][1]["ms"].is_number());
}

#[test]
fn a_benchmark_replaces_the_reply() {
    let text = run(&["Hi", "-n", "4", "--benchmark"]).exits(0).stdout;
    let names = text.lines().map(|line| line.split_once(':').unwrap().0);
    assert_eq!(
        Vec::from_iter(names),
        ["tok/s", "tokens", "latency", "model"]
    );
    assert_eq!(report(&["Hi", "-n", "4", "--benchmark"])["tokens"], 4);
}

#[test]
fn a_closed_pipe_ends_the_run_quietly() {
    let folder = Folder::new();
    for (arguments, stdin) in [(["--stream", "-q"], "Hi"), (["--batch-jsonl", "-"], "{}\n")] {
        let mut child = folder.start(&on_tiny_model(&arguments));
        drop(child.stdout.take());
        std::io::Write::write_all(&mut child.stdin.take().unwrap(), stdin.as_bytes()).unwrap();
        assert_eq!(Ended::of(child).exits(141).stderr, "");
    }
}

#[test]
fn a_dry_run_gives_the_plan_of_this_build() {
    let plan = tenon(&["run", MODEL, "--dry-run", "--json"])
        .exits(0)
        .json();
    let has_gpu = cfg!(feature = "cuda") || cfg!(all(feature = "metal", target_os = "macos"));
    assert_eq!(plan["gpu_attempted"], has_gpu);
    assert_eq!(run(&["--dry-run", "--json"]).json()["path"], "cpu");
}

#[cfg(not(any(feature = "cuda", feature = "wgpu", feature = "metal")))]
#[test]
fn a_path_that_is_not_built_is_refused() {
    let refused = |flag| tenon(&["run", MODEL, "Hi", flag]).says("feature not enabled");
    refused("--gpu").exits(9);
    refused("--backend=cuda").exits(5);
}

#[cfg(feature = "cuda")]
#[test]
fn with_no_card_a_cuda_build_falls_back_unless_told_otherwise() {
    let without_card = |flags: &[&str]| {
        let mut command = std::process::Command::new(BINARY);
        command
            .args(["run", MODEL, "Hi", "--json"])
            .args(LETTERS)
            .args(flags);
        command.env("CUDA_VISIBLE_DEVICES", "");
        let piped = std::process::Stdio::piped;
        Ended::of(command.stdout(piped()).stderr(piped()).spawn().unwrap())
    };
    let flags = |report: &Value| json!([report["gpu_attempted"], report["used_gpu"]]);
    let fallen = without_card(&[]).exits(0).says("falling back").json();
    assert_eq!(flags(&fallen), json!([true, false]));
    assert_eq!(fallen["backend"]["path"], "cpu");
    assert!(fallen["backend"]["fallback_reason"].is_string());
    let declined = without_card(&["--no-gpu"]).exits(0).json();
    assert_eq!(flags(&declined), json!([false, false]));
    assert_eq!(declined["text"], fallen["text"]);
    let demanded = without_card(&["--gpu"]).exits(14).json();
    assert_eq!(flags(&demanded), json!([true, false]));
    assert_eq!(demanded["text"], Value::Null);
}

#[test]
fn the_completion_scripts_are_current() {
    for (shell, file) in [
        ("bash", "tenon.bash"),
        ("zsh", "_tenon"),
        ("fish", "tenon.fish"),
        ("powershell", "_tenon.ps1"),
    ] {
        let path = format!("{}/completions/{file}", env!("CARGO_MANIFEST_DIR"));
        assert!(
            tenon(&["completions", shell]).stdout == std::fs::read_to_string(path).unwrap(),
            "run `tenon completions {shell} > completions/{file}`"
        );
    }
}
