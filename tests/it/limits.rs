//! Input past what tenon or the model can hold is refused by name.

use std::fs;

use crate::command::{Folder, MODEL, run, tenon};

#[test]
fn a_tokenizer_or_template_file_past_its_limit_is_refused_unread() {
    for (name, limit) in [
        ("tokenizer.json", "256 MiB"),
        ("tokenizer_config.json", "32 MiB"),
        ("chat_template.jinja", "32 MiB"),
    ] {
        let folder = Folder::new();
        fs::copy(MODEL, folder.path("model.gguf")).unwrap();
        let file = fs::File::create(folder.path(name)).unwrap();
        file.set_len(1 << 33).unwrap();
        let ended = folder.tenon(&["run", ".", "Hi", "--no-gpu"], "");
        ended.exits(4).says(name).says(limit);
    }
}

#[test]
fn every_option_of_a_choice_must_fit_in_the_context() {
    let with = |more: &[&str]| {
        let choice = ["--choice", "1", "--choice", "23456", "--no-schema-prompt"];
        run(&[&["0000000000", "--raw", "--json"], &choice[..], more].concat())
    };
    let prompt = with(&[]).exits(0).json()["prompt_tokens"].as_u64().unwrap();
    let [enough, short] = [prompt + 5, prompt + 4].map(|context| context.to_string());
    with(&["--context", &enough]).exits(0);
    for more in [&[][..], &["--dry-run"]] {
        let ended = with(&[&["--context", &short], more].concat());
        ended.exits(4).says("the longest option has 5");
    }
    let cut = with(&["--context", &short, "--truncate-input"]).exits(0);
    assert_eq!(cut.json()["tokens_dropped"], 1);
}

#[test]
fn more_threads_than_any_machine_has_are_a_fault_in_the_flags() {
    let ended = tenon(&["run", MODEL, "Hi", "--threads", "18446744073709551615"]);
    ended.exits(2).says("--threads");
}

#[test]
fn perplexity_refuses_a_token_that_the_model_lacks() {
    let folder = Folder::new();
    fs::copy(MODEL, folder.path("model.gguf")).unwrap();
    let tokenizer = r#"{"pre_tokenizer": {"type": "ByteLevel"},
        "model": {"vocab": {"a": 100000}, "merges": []}}"#;
    folder.write("tokenizer.json", tokenizer);
    folder.write("text", "a".repeat(600));
    let ended = folder.tenon(&["bench", ".", "--no-gpu", "--perplexity", "text"], "");
    ended.exits(4).says("token 100000");
}
