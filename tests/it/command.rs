//! Drives the built binary.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use serde_json::Value;
use tempfile::TempDir;

pub const BINARY: &str = env!("CARGO_BIN_EXE_tenon");
/// Random weights, a byte-level vocabulary and a ChatML template.
pub const MODEL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/qwen3.gguf");
pub const SCHEMA: &str = r#"{"type": "object", "required": ["word", "count"], "properties": {
    "word": {"type": "string", "pattern": "^[a-z]{2}$"},
    "count": {"type": "integer", "minimum": 0, "maximum": 99}}}"#;

pub fn fixture(name: &str) -> String {
    format!("{}/tests/fixtures/{name}", env!("CARGO_MANIFEST_DIR"))
}

/// A scratch folder that commands run in.
pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn root(&self) -> &Path {
        self.0.path()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root().join(name)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), bytes).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn start(&self, arguments: &[&str]) -> Child {
        Command::new(BINARY)
            .args(arguments)
            .current_dir(self.root())
            .env("HF_HUB_OFFLINE", "1")
            .env("XDG_CACHE_HOME", self.root())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap()
    }

    pub fn tenon(&self, arguments: &[&str], stdin: &str) -> Ended {
        let mut child = self.start(arguments);
        // A run that does not read stdin may have ended already.
        let _ = child.stdin.take().unwrap().write_all(stdin.as_bytes());
        Ended::of(child)
    }

    /// `tenon run` on the tiny model, on the CPU.
    pub fn run(&self, arguments: &[&str], stdin: &str) -> Ended {
        self.tenon(&on_tiny_model(arguments), stdin)
    }
}

pub fn on_tiny_model<'a>(arguments: &[&'a str]) -> Vec<&'a str> {
    [&["run", MODEL, "--no-gpu", "--threads", "1"], arguments].concat()
}

pub fn run(arguments: &[&str]) -> Ended {
    Folder::new().run(arguments, "")
}

pub fn tenon(arguments: &[&str]) -> Ended {
    Folder::new().tenon(arguments, "")
}

#[derive(Debug)]
pub struct Ended {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ended {
    pub fn of(child: Child) -> Self {
        let output = child.wait_with_output().unwrap();
        Self {
            code: output.status.code(),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{self:#?}");
        self
    }

    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        assert!(self.stderr.contains(words), "no {words:?} in {self:#?}");
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }

    pub fn lines(&self) -> Vec<Value> {
        json_lines(&self.stdout)
    }
}

pub fn json_lines(text: &str) -> Vec<Value> {
    let parse = |line| serde_json::from_str(line).unwrap();
    text.lines().map(parse).collect()
}

/// Batch results without the fields that hold times.
pub fn untimed(text: &str) -> Vec<Value> {
    let mut rows = json_lines(text);
    for row in &mut rows {
        let fields = row.as_object_mut().unwrap();
        fields.remove("tok_per_sec").unwrap();
        fields.remove("inference_ms").unwrap();
    }
    rows
}

/// A clean text, as editors and shells also save it.
pub fn saved_forms(text: &str) -> [Vec<u8>; 4] {
    let crlf = text.replace('\n', "\r\n");
    let marked = format!("\u{feff}{crlf}");
    [
        text.trim_end().into(),
        format!("{crlf}\r\n \r\n").into(),
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        marked.into(),
    ]
}
