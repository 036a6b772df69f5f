//! `tenon inspect`.

use std::process::Command;

use serde_json::{Value, json};

use crate::command::fixture;

fn inspect(name: &str, flags: &[&str]) -> String {
    let output = Command::new(env!("CARGO_BIN_EXE_tenon"))
        .arg("inspect")
        .arg(fixture(name))
        .args(flags)
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn both_containers_describe_the_same_model() {
    for name in ["qwen35-moe", "qwen35-moe.gguf"] {
        let summary: Value = serde_json::from_str(&inspect(name, &["--json"])).unwrap();
        assert_eq!(summary["architecture"], "qwen35moe");
        assert_eq!(summary["context_length"], 4096);
        assert_eq!(summary["delta_net_layers"], 1);
        assert_eq!(
            summary["experts"],
            json!({"count": 4, "per_token": 2, "size": 32})
        );
        assert_eq!(summary["weight_types"][0]["name"], "F16");
        assert!(
            summary["end_tokens"]
                .as_array()
                .unwrap()
                .contains(&json!({"id": 2, "text": "<|im_end|>"}))
        );
        assert!(
            summary["chat_template"]
                .as_str()
                .unwrap()
                .contains("<|im_start|>")
        );
        assert_eq!(summary["native_obstacle"], Value::Null);
    }
}

#[test]
fn the_table_says_which_paths_run_the_model() {
    let table = inspect("llama-awq", &[]);
    assert!(table.contains("cuda, wgpu      yes"), "{table}");
    assert!(table.contains("no: candle does not read AWQ"), "{table}");
    let table = inspect("gemma2.gguf", &[]);
    assert!(table.contains("cpu             yes"), "{table}");
    assert!(table.contains("gemma2 needs: soft-capping"), "{table}");
}
