//! `--output` and `--resume`.

use std::io::Write;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use crate::command::*;

const FLAGS: [&str; 7] = [
    "--batch-jsonl=in.jsonl",
    "--regex=[a-z]{4}",
    "--temperature=2",
    "--batch-size=2",
    "--raw",
    "--output=out.jsonl",
    "--resume",
];

fn input(lines: usize) -> String {
    let line = |index| format!("{}\n", json!({"prompt": format!("{index}"), "seed": index}));
    (0..lines).map(line).collect()
}

/// A folder with that input, and the results of an unbroken run.
fn job(lines: usize) -> (Folder, Vec<Value>) {
    let folder = Folder::new();
    folder.write("in.jsonl", input(lines));
    let unbroken = untimed(&folder.run(&FLAGS[..5], "").exits(0).stdout);
    (folder, unbroken)
}

fn lines_in(folder: &Folder, name: &str) -> usize {
    let bytes = std::fs::read(folder.path(name)).unwrap_or_default();
    bytes.iter().filter(|&&byte| byte == b'\n').count()
}

fn wait_for_lines(folder: &Folder, child: &mut Child, name: &str, lines: usize) {
    while lines_in(folder, name) < lines && child.try_wait().unwrap().is_none() {
        std::thread::sleep(Duration::from_micros(200));
    }
}

#[test]
fn twenty_kills_lose_and_repeat_nothing() {
    let (folder, unbroken) = job(300);
    let mut random = StdRng::seed_from_u64(4);
    let mut before = String::new();
    for _ in 0..20 {
        let mut child = folder.start(&on_tiny_model(&FLAGS));
        let goal = before.lines().count() + random.random_range(1..8);
        wait_for_lines(&folder, &mut child, "out.jsonl", goal);
        child.kill().unwrap();
        child.wait().unwrap();
        let mut now = folder.read("out.jsonl");
        // The times in a line would differ if it had been done again.
        assert!(before.lines().all(|line| now.contains(line)));
        now.truncate(now.rfind('\n').unwrap() + 1);
        before = now;
    }
    folder.run(&FLAGS, "").exits(0);
    let last = folder.read("out.jsonl");
    assert!(before.lines().all(|line| last.contains(line)));
    assert_eq!(untimed(&folder.read("out.jsonl")), unbroken);
}

#[test]
fn failed_lines_are_redone_in_place_through_kills() {
    let (folder, unbroken) = job(90);
    let broken = input(90).replace("0\",", "0\"").replace("5\",", "5\"");
    folder.write("in.jsonl", broken);
    folder.run(&FLAGS, "").exits(16);
    let first = folder.read("out.jsonl");
    folder.write("in.jsonl", input(90));
    for goal in [1, 30, 60] {
        let mut child = folder.start(&on_tiny_model(&FLAGS));
        wait_for_lines(&folder, &mut child, "out.jsonl.merging", goal);
        child.kill().unwrap();
        child.wait().unwrap();
    }
    folder.run(&FLAGS, "").exits(0);
    let last = folder.read("out.jsonl");
    assert_eq!(untimed(&last), unbroken);
    let same = first.lines().zip(last.lines()).filter(|(a, b)| a == b);
    assert_eq!(same.count(), 72);
    assert!(!folder.path("out.jsonl.merging").exists());
}

#[test]
fn a_torn_tail_is_redone_and_the_input_may_grow() {
    let (folder, unbroken) = job(6);
    folder.write("in.jsonl", input(4));
    folder.run(&FLAGS, "").exits(0);
    let whole = folder.read("out.jsonl").into_bytes();
    folder.write("in.jsonl", input(6));
    for (cut, zeros) in [(1, 0), (50, 0), (50, 4096), (0, 4096)] {
        folder.write(
            "out.jsonl",
            [&whole[..whole.len() - cut], &vec![0; zeros]].concat(),
        );
        folder.run(&FLAGS, "").exits(0);
        assert_eq!(untimed(&folder.read("out.jsonl")), unbroken);
    }
}

#[test]
fn results_are_never_overwritten_or_mixed_with_those_of_other_settings() {
    let (folder, _) = job(3);
    folder.run(&FLAGS, "").exits(0);
    let results = folder.read("out.jsonl");
    let with = |flags: &[&str]| folder.run(&[&FLAGS[..], flags].concat(), "");
    folder.run(&FLAGS[..6], "").exits(4).says("--resume");
    with(&["--top-k=3"]).exits(4).says("line 1 ");
    with(&["--shard=1/2"]).exits(4).says("line 2 ");
    with(&["-n=99", "--no-drafts"])
        .exits(0)
        .says("ok=0 failed=0 kept=3");
    let with_model = |model: &str| folder.tenon(&[&["run", model], &FLAGS[..]].concat(), "");
    with_model(&fixture("llama.gguf")).exits(4);
    std::fs::copy(MODEL, folder.path("moved.gguf")).unwrap();
    with_model("moved.gguf").exits(0);
    for edited in [input(3).replace("\"2\"", "\"x\""), input(2)] {
        folder.write("in.jsonl", edited);
        with(&[]).exits(4).says("line 3 ");
    }
    assert_eq!(folder.read("out.jsonl"), results);
}

#[cfg(unix)]
#[test]
fn a_running_job_holds_its_file_and_ctrl_c_ends_it_cleanly() {
    let (folder, unbroken) = job(4);
    let mut child = folder.start(&on_tiny_model(
        &[&["--batch-jsonl=-"], &FLAGS[1..]].concat(),
    ));
    let mut stdin = child.stdin.take().unwrap();
    stdin.write_all(input(2).as_bytes()).unwrap();
    wait_for_lines(&folder, &mut child, "out.jsonl", 2);
    folder.run(&FLAGS, "").exits(7).says("another run");
    let interrupt = format!("kill -INT {}", child.id());
    Command::new("sh")
        .args(["-c", &interrupt])
        .status()
        .unwrap();
    Ended::of(child).exits(130).says("--resume");
    folder.run(&FLAGS, "").exits(0);
    assert_eq!(untimed(&folder.read("out.jsonl")), unbroken);
}

/// A limit on file size makes a write stop short and then fail, as a full disk does.
#[cfg(unix)]
#[test]
fn a_full_disk_is_an_error_that_can_be_resumed() {
    let (folder, unbroken) = job(30);
    let limited = Command::new("sh")
        .args(["-c", r#"trap '' XFSZ; ulimit -f 4; exec "$0" "$@""#, BINARY])
        .args(on_tiny_model(&FLAGS))
        .current_dir(folder.root())
        .stderr(Stdio::piped())
        .spawn();
    Ended::of(limited.unwrap()).exits(7).says("out.jsonl");
    assert!((1..30).contains(&lines_in(&folder, "out.jsonl")));
    folder.run(&FLAGS, "").exits(0);
    assert_eq!(untimed(&folder.read("out.jsonl")), unbroken);
}

/// The job of `fixtures/resume`, with a model folder of its own that a test may edit.
fn stored_job() -> Folder {
    let folder = Folder::new();
    for source in ["resume", "qwen3"] {
        for file in std::fs::read_dir(fixture(source)).unwrap() {
            let file = file.unwrap();
            std::fs::copy(file.path(), folder.root().join(file.file_name())).unwrap();
        }
    }
    folder
}

fn resume_stored(folder: &Folder, output: &str) -> Ended {
    let job = "run . --no-gpu --batch-jsonl in.jsonl --json-schema @schema.json --resume --output";
    folder.tenon(&Vec::from_iter(job.split(' ').chain([output])), "")
}

#[test]
fn results_written_by_version_0_1_0_are_all_kept() {
    let folder = stored_job();
    let stored = folder.read("0.1.0.jsonl");
    folder.write("in.jsonl", folder.read("in.jsonl") + r#"{"prompt": "One"}"#);
    for counts in ["ok=1 failed=0 kept=2", "ok=0 failed=0 kept=3"] {
        resume_stored(&folder, "0.1.0.jsonl").exits(0).says(counts);
        assert!(folder.read("0.1.0.jsonl").starts_with(&stored));
    }
}

#[test]
fn an_edited_tokenizer_template_or_referenced_schema_is_refused() {
    let folder = stored_job();
    resume_stored(&folder, "out.jsonl").exits(0);
    let results = folder.read("out.jsonl");
    for (name, old, new) in [
        ("word.json", "a-z", "a-y"),
        ("tokenizer_config.json", "assistant", "helper"),
        ("tokenizer.json", "<|endoftext|>", "<|finished|>"),
    ] {
        let original = folder.read(name);
        folder.write(name, original.replace(old, new));
        let ended = resume_stored(&folder, "out.jsonl");
        ended.exits(4).says("line 1 ").says("`$ref` file");
        folder.write(name, original);
    }
    resume_stored(&folder, "out.jsonl").exits(0).says("kept=2");
    assert_eq!(folder.read("out.jsonl"), results);
}
