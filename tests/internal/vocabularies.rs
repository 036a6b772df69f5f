//! Small seeded `tokenizer.json` files, and the published vocabularies of `../shared`.

use std::path::{Path, PathBuf};

use crate::source::{self, ModelFiles};
use crate::text::Tokenizer;
use rand::prelude::*;
use serde_json::{Value, json};
use tokenizers::pre_tokenizers::byte_level::ByteLevel;

/// What random texts are made of: each reaches another branch of the splitting patterns.
const FRAGMENTS: [&str; 30] = [
    "a", "b", "ab", "A", "t", "'s", "'T", " ", " ", "  ", "\n", "\r\n", "\t", "\u{a0}", "1", "23",
    "²", ".", "!?", "/", "<", "é", "e\u{301}", "雪", "🦙", "<s>", "</s>", "<|end|>", "<think>",
    "<|",
];

pub fn random_text(random: &mut StdRng) -> String {
    (0..random.random_range(0..16))
        .map(|_| *FRAGMENTS.choose(random).unwrap())
        .collect()
}

/// A folder of `../shared`. Cargo runs tests in the repository's root.
pub fn shared(name: &str) -> PathBuf {
    let folder = Path::new("../shared").join(name);
    assert!(folder.is_dir(), "../shared/{name} is absent");
    folder
}

pub fn files(path: &Path) -> ModelFiles {
    source::resolve_tokenizer(path.to_str().unwrap(), true, &mut |_| {}).unwrap()
}

pub fn folder(contents: &[(&str, &Value)]) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, content) in contents {
        std::fs::write(folder.path().join(name), content.to_string()).unwrap();
    }
    folder
}

/// With `<s>` as a BOS that is added, and `</s>` as the EOS.
pub fn load(description: &Value) -> Tokenizer {
    let config =
        json!({"bos_token": "<s>", "eos_token": {"content": "</s>"}, "add_bos_token": true});
    let folder = folder(&[
        ("tokenizer.json", description),
        ("tokenizer_config.json", &config),
    ]);
    Tokenizer::load(&files(folder.path())).unwrap()
}

pub fn byte_level(use_regex: bool) -> Value {
    json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": use_regex})
}

pub fn byte_level_tokenizer(normalizer: Value, pre_tokenizer: Value) -> Value {
    let mut alphabet: Vec<String> = ByteLevel::alphabet()
        .into_iter()
        .map(String::from)
        .collect();
    alphabet.sort();
    describe(
        alphabet,
        "abAt'sĠĊč123.!/<|Ã©éĽª",
        normalizer,
        pre_tokenizer,
    )
}

pub fn sentence_piece_tokenizer(normalizer: Value, pre_tokenizer: Value) -> Value {
    let letters = "abt▁12.é雪<";
    let bytes = (0..=u8::MAX).map(|byte| format!("<0x{byte:02X}>"));
    let mut description = describe(
        bytes.chain(letters.chars().map(String::from)).collect(),
        letters,
        normalizer,
        pre_tokenizer,
    );
    description["model"]["byte_fallback"] = true.into();
    description
}

/// Random merges over `letters`, among them several ways to the same token.
fn describe(
    mut tokens: Vec<String>,
    letters: &str,
    normalizer: Value,
    pre_tokenizer: Value,
) -> Value {
    let mut random = StdRng::seed_from_u64(7);
    let mut parts: Vec<String> = letters.chars().map(String::from).collect();
    let mut merges = Vec::new();
    while merges.len() < 600 {
        let pair = [(); 2].map(|()| {
            parts[random
                .random_range(0..parts.len())
                .min(random.random_range(0..60))]
            .clone()
        });
        let joined = pair.concat();
        if !parts.contains(&joined) {
            parts.push(joined.clone());
            tokens.push(joined);
        }
        if !merges.contains(&pair) {
            merges.push(pair);
        }
    }
    let added = ["<s>", "</s>", "<|end|>", "<think>"]
        .into_iter()
        .zip(tokens.len()..)
        .map(|(content, id)| {
            json!({"id": id, "content": content, "special": content != "<think>",
               "lstrip": false, "rstrip": false, "single_word": false, "normalized": false})
        });
    let vocabulary: Value = tokens.iter().map(String::as_str).zip(0..).collect();
    json!({
        "added_tokens": added.collect::<Value>(),
        "normalizer": normalizer,
        "pre_tokenizer": pre_tokenizer,
        "model": {"type": "BPE", "vocab": vocabulary, "merges": merges},
    })
}
