//! `tenon tokenize` and `tenon detokenize`.

use std::io::Write;
use std::process::{Command, Output, Stdio};

use crate::command::{BINARY, fixture};

fn pipe(command: &str, input: &[u8]) -> Output {
    let mut child = Command::new(BINARY)
        .arg(command)
        .arg(fixture("qwen3"))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    child.stdin.take().unwrap().write_all(input).unwrap();
    child.wait_with_output().unwrap()
}

#[test]
fn the_commands_round_trip_and_refuse_bad_input() {
    let text = "\u{feff} a<|im_end|> b\r\n\0🦙\n\n".as_bytes();
    let ids = pipe("tokenize", text).stdout;
    assert_eq!(pipe("detokenize", &ids).stdout, text);
    for (command, input, cause) in [
        ("tokenize", &b"caf\xe9"[..], "UTF-8"),
        ("detokenize", b"[1, 99999]", "99999 is out of range"),
        ("detokenize", b"[-1]", "array of token ids"),
    ] {
        let output = pipe(command, input);
        assert_eq!((output.status.code(), output.stdout.len()), (Some(4), 0));
        assert!(String::from_utf8_lossy(&output.stderr).contains(cause));
    }
}
