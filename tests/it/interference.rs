//! Files that change under a run, outputs that would destroy an input, and runs that are stopped.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use serde_json::json;

use crate::command::*;

const LINE: &str = "{\"prompt\": \"a\", \"regex\": \"[a-z]{4}\"}\n";

fn wait_for_lines(folder: &Folder, child: &mut Child, name: &str, lines: usize) {
    let written = || fs::read_to_string(folder.path(name)).unwrap_or_default();
    while written().matches('\n').count() < lines {
        assert_eq!(child.try_wait().unwrap(), None);
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// Answers one line, makes the `change`, and is given another.
fn batch_with_change(change: impl Fn(&Folder)) -> (Folder, Ended) {
    let folder = Folder::new();
    folder.write("m.gguf", fs::read(MODEL).unwrap());
    let flags = "run m.gguf --no-gpu --batch-jsonl - --output out.jsonl";
    let mut child = folder.start(&Vec::from_iter(flags.split(' ')));
    let mut stdin = child.stdin.take().unwrap();
    stdin.write_all(LINE.as_bytes()).unwrap();
    wait_for_lines(&folder, &mut child, "out.jsonl", 1);
    change(&folder);
    let _ = stdin.write_all(LINE.as_bytes());
    drop(stdin);
    (folder, Ended::of(child))
}

#[cfg(unix)]
#[test]
fn a_model_that_is_overwritten_or_cut_short_gives_no_more_results() {
    let mut altered = fs::read(MODEL).unwrap();
    altered.iter_mut().rev().take(4096).for_each(|it| *it = 0);
    for bytes in [&altered[..], &altered[..100], &[]] {
        let (folder, ended) = batch_with_change(|folder| folder.write("m.gguf", bytes));
        ended.exits(7).says("m.gguf changed while it was in use");
        assert_eq!(folder.read("out.jsonl").lines().count(), 1);
    }
}

#[cfg(unix)]
#[test]
fn a_model_that_is_only_deleted_keeps_running() {
    let (folder, ended) = batch_with_change(|it| fs::remove_file(it.path("m.gguf")).unwrap());
    ended.exits(0);
    let rows = json_lines(&folder.read("out.jsonl"));
    assert_eq!(rows[0]["tokens"], rows[1]["tokens"]);
}

#[cfg(unix)]
#[test]
fn an_output_that_is_removed_replaced_or_emptied_is_an_error() {
    let changes: [fn(&Folder); 3] = [
        |it| fs::remove_file(it.path("out.jsonl")).unwrap(),
        |it| {
            it.write("edited", it.read("out.jsonl"));
            fs::rename(it.path("edited"), it.path("out.jsonl")).unwrap();
        },
        |it| it.write("out.jsonl", ""),
    ];
    for change in changes {
        let (_, ended) = batch_with_change(change);
        ended.exits(7).says("removed, replaced or edited");
    }
}

#[test]
fn an_input_that_shrinks_or_is_rewritten_is_an_error() {
    // More than the window holds, so the run cannot read it all before its results are read.
    let input = "{}\n".repeat(100_000);
    for changed in [&input[..150_000], &input.replace("{}", "[]")] {
        let folder = Folder::new();
        folder.write("in.jsonl", &input);
        let mut child = folder.start(&on_tiny_model(&["--batch-jsonl", "in.jsonl"]));
        let mut results = BufReader::new(child.stdout.take().unwrap()).lines();
        results.next().unwrap().unwrap();
        folder.write("in.jsonl", changed);
        results.for_each(drop);
        Ended::of(child).exits(7).says("shortened or rewritten");
    }
}

#[cfg(unix)]
#[test]
fn no_output_may_be_an_input_by_any_name() {
    let folder = Folder::new();
    let files = [
        ("in.jsonl", LINE.as_bytes()),
        ("m.gguf", &fs::read(MODEL).unwrap()),
        ("system.txt", b"Be brief."),
        ("schema.json", br#"{"$ref": "part.json"}"#),
        ("part.json", br#"{"enum": [1]}"#),
    ];
    files.iter().for_each(|(name, it)| folder.write(name, it));
    fs::hard_link(folder.path("m.gguf"), folder.path("hard")).unwrap();
    std::os::unix::fs::symlink("in.jsonl", folder.path("soft")).unwrap();
    let refuses = |flags: &str| {
        let job = format!("run m.gguf --system @system.txt --json-schema @schema.json {flags}");
        let ended = folder.tenon(&Vec::from_iter(job.split(' ')), "");
        ended.exits(4).says("is the same file as");
    };
    for name in files.iter().map(|it| it.0).chain(["hard", "soft"]) {
        refuses(&format!("--batch-jsonl in.jsonl --trace-output ./{name}"));
        refuses(&format!("-i in.jsonl --trace-output {name}"));
        refuses(&format!("--batch-jsonl in.jsonl --output {name} --resume"));
    }
    refuses("--batch-jsonl in.jsonl --output new --trace-output ./new");
    let appending = fs::File::options().append(true).open(folder.path("soft"));
    let child = Command::new(BINARY)
        .args(on_tiny_model(&["--batch-jsonl", "in.jsonl"]))
        .current_dir(folder.root())
        .stdout(appending.unwrap())
        .stderr(Stdio::piped())
        .spawn();
    Ended::of(child.unwrap())
        .exits(4)
        .says("stdout is the same");
    for (name, bytes) in files {
        assert_eq!(fs::read(folder.path(name)).unwrap(), bytes);
    }
}

#[cfg(unix)]
#[test]
fn results_behind_a_slow_line_outlive_any_signal() {
    let flags = ["--batch-jsonl=in.jsonl", "--output=out.jsonl", "--resume"];
    let slow = json!({"prompt": "a", "regex": "[a-z]{3000}", "temperature": 9, "top_k": 0});
    for (signal, code) in [("KILL", None), ("TERM", Some(143)), ("INT", Some(130))] {
        let folder = Folder::new();
        folder.write("in.jsonl", format!("{slow}\n{}", LINE.repeat(5)));
        // Nothing reads the trace, so the run stands still once the pipe is full.
        let mut child = folder.start(&on_tiny_model(&[&flags[..], &["--trace"]].concat()));
        wait_for_lines(&folder, &mut child, "out.jsonl.pending", 5);
        let kill = format!("kill -{signal} {}", child.id());
        Command::new("sh").args(["-c", &kill]).status().unwrap();
        assert_eq!(Ended::of(child).code, code);
        folder.run(&flags[..2], "").exits(4).says("--resume");
        folder.run(&flags, "").exits(0).says("ok=1 failed=0 kept=5");
        let rows = json_lines(&folder.read("out.jsonl"));
        assert!(rows.iter().map(|row| &row["line"]).eq(&[1, 2, 3, 4, 5, 6]));
        assert!(!folder.path("out.jsonl.pending").exists());
    }
}

#[test]
fn the_lines_in_flight_are_bounded_in_bytes() {
    let folder = Folder::new();
    let flags = ["--batch-jsonl=-", "--keep=big", "-n=1"];
    let mut child = folder.start(&on_tiny_model(&flags));
    let (mut stdin, (sent, counts)) = (child.stdin.take().unwrap(), std::sync::mpsc::channel());
    let line = format!("{}\n", json!({"prompt": "a", "big": "x".repeat(1 << 20)}));
    std::thread::spawn(
        move || {
            while stdin.write_all(line.as_bytes()).is_ok() && sent.send(()).is_ok() {}
        },
    );
    // Nothing reads the results, so the run must stop reading too.
    let accepted = std::iter::from_fn(|| counts.recv_timeout(Duration::from_secs(2)).ok());
    let megabytes = accepted.take(300).count();
    child.kill().unwrap();
    child.wait().unwrap();
    assert!(megabytes < 200, "{megabytes}");
}
