//! The wgpu path, on the adapter that `TENON_TEST_WGPU` names.

use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::command::*;

/// Without the variable, tests use a GPU.
fn adapter() -> String {
    std::env::var("TENON_TEST_WGPU").unwrap_or("0".to_owned())
}

#[test]
#[ignore = "needs a GPU adapter"]
fn a_constrained_batch_equals_the_cpus() {
    let name = adapter();
    let folder = Folder::new();
    let lines = (0..6).map(|line| format!("{}\n", json!({"prompt": format!("Line {line}")})));
    folder.write("in.jsonl", lines.collect::<String>());
    let texts = |flags: &[&str]| -> Vec<Value> {
        let job = [
            "run",
            MODEL,
            "--batch-jsonl",
            "in.jsonl",
            "--regex",
            "[a-z]{6}",
        ];
        let rows = folder.tenon(&[&job, flags].concat(), "").exits(0).lines();
        rows.iter().map(|row| row["text"].clone()).collect()
    };
    let found = texts(&["--backend", "wgpu", "--device", &name]);
    assert_eq!((found.len(), found), (6, texts(&["--no-gpu"])));
}

#[test]
#[ignore = "needs a GPU adapter"]
fn the_report_calls_only_a_gpu_a_gpu() {
    let name = adapter();
    let flags = ["--backend", "wgpu", "--device", &name, "--json"];
    let report = tenon(&[&["run", MODEL, "Hi", "--json-schema", SCHEMA], &flags[..]].concat())
        .exits(0)
        .json();
    let device = report["backend"]["device"].as_str().unwrap();
    assert_eq!(report["backend"]["path"], "wgpu");
    assert_eq!(report["gpu_attempted"], true);
    assert_eq!(
        report["used_gpu"],
        !device.contains("llvmpipe") && !device.contains("software")
    );
}

/// Vulkan's loader can be told that there is no driver, and Linux has no other API.
#[cfg(target_os = "linux")]
#[test]
#[ignore = "needs a GPU adapter"]
fn plans_and_refusals_are_the_same_with_and_without_a_device() {
    let name = adapter();
    let folder = Folder::new();
    let run = |arguments: &[&str], has_drivers: bool| {
        let mut command = Command::new(BINARY);
        command
            .arg("run")
            .args(arguments)
            .args(["--backend", "wgpu", "--device", &name]);
        command
            .env("XDG_CACHE_HOME", folder.root())
            .stdin(Stdio::null());
        if !has_drivers {
            command.envs(
                ["VK_DRIVER_FILES", "VK_ICD_FILENAMES"]
                    .map(|name| (name, folder.path("none.json"))),
            );
        }
        Ended::of(
            command
                .stdout(Stdio::piped())
                .stderr(Stdio::piped())
                .spawn()
                .unwrap(),
        )
    };
    run(&[MODEL, "Hi"], false).exits(14).says("wgpu found no");

    let (long, foreign) = ("a ".repeat(5000), fixture("phi2"));
    let requests: [(&[&str], i32); 8] = [
        (&[MODEL, "Hi", "--dry-run"], 0),
        (
            &[MODEL, "Hi", "--json-schema", SCHEMA, "--dry-run", "--json"],
            0,
        ),
        (&[MODEL, "Hi", "--no-gpu"], 2),
        (&["./missing.gguf", "Hi"], 3),
        (&[MODEL, &long], 4),
        (&[&foreign, "Hi"], 12),
        (
            &[MODEL, "Hi", "--json-schema", r#"{"type": "nothing"}"#],
            15,
        ),
        (&[MODEL, "Hi", "--regex", "("], 15),
    ];
    for (arguments, code) in requests {
        let [with, without] =
            [true, false].map(|has_drivers| run(arguments, has_drivers).exits(code));
        assert_eq!((with.stdout, with.stderr), (without.stdout, without.stderr));
    }
}
