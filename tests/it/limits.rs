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

#[test]
fn a_huge_prompt_is_refused_from_its_beginning() {
    let folder = Folder::new();
    folder.write("word", "a".repeat(20 << 20));
    let ended = folder.run(&["-i", "word"], "");
    ended.exits(4).says("the prompt has over 8190 tokens");
}

#[test]
fn a_line_of_too_many_values_fails_alone() {
    let [values, text] =
        ["[0]", "\"0\""].map(|form| form.replace('0', &("0,".repeat(1 << 20) + "0")));
    let input = [values, text].map(|unused| format!("{{\"prompt\": \"a\", \"v\": {unused}}}\n"));
    let ended = Folder::new().run(&["--batch-jsonl=-", "-n=1"], &input.concat());
    ended.exits(16).says("JSON values").says("ok=1 failed=1");
}

#[test]
fn a_document_or_a_picture_is_named() {
    let folder = Folder::new();
    for (bytes, name) in [
        (&b"%PDF-1.7\n1 0 obj\n"[..], "PDF"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "image/png"),
        (b"\xff\xd8\xff\xe0\0\x10JFIF\0", "image/jpeg"),
    ] {
        folder.write("file", bytes);
        folder.run(&["-i", "file"], "").exits(4).says(name);
    }
}

#[test]
fn the_inputs_terminal_escapes_are_spelt_out_on_stderr() {
    let ended = Folder::new().run(&["--batch-jsonl=-"], "\x1b]0;title\x07\u{9b}2J\n");
    assert!(!ended.stderr.contains(['\x1b', '\x07', '\u{9b}']));
    ended.exits(16).says("]0;title");
}

#[test]
fn schema_is_short_for_json_schema() {
    let ended = run(&["a", "--schema", r#"{"const": 1}"#]);
    assert_eq!(ended.exits(0).stdout, "1\n");
}

/// Shows the run a made-up hierarchy, in a mount namespace of its own, that limits only its own group.
#[cfg(target_os = "linux")]
#[test]
#[ignore = "needs `unshare -rm`, and a process that is not in the root cgroup"]
fn the_memory_limit_of_the_runs_own_cgroup_counts() {
    let script = r#"set -e; mount -t tmpfs none /sys/fs/cgroup
        limit() { mkdir -p "$1"; printf 'anon 0\ntotal_rss 0\n' >"$1/memory.stat"
          echo 0 | tee "$1/memory.current" >"$1/memory.usage_in_bytes"
          echo "$2" | tee "$1/memory.max" >"$1/memory.limit_in_bytes"; }
        for group in $(cut -d: -f3 /proc/self/cgroup | sort); do
          for root in /sys/fs/cgroup /sys/fs/cgroup/memory; do
            above=$group; size=100000
            while [ "$above" != / ]; do limit "$root$above" $size; above=$(dirname "$above"); size=9999999999; done
            limit $root 9999999999
          done
        done
        exec "$0" "$@""#;
    let prompt = "x".repeat(3000);
    let child = std::process::Command::new("unshare")
        .args(["-rm", "sh", "-c", script, crate::command::BINARY])
        .args(crate::command::on_tiny_model(&[&prompt, "-n=1"]))
        .stderr(std::process::Stdio::piped())
        .spawn();
    let ended = crate::command::Ended::of(child.unwrap());
    ended.exits(4).says("free memory holds");
}
