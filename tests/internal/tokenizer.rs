//! Token ids, against the `tokenizers` crate and against published vocabularies' own test texts.

use crate::error::ErrorKind;
use crate::text::Tokenizer;
use rand::prelude::*;
use serde_json::{Value, json};

use super::vocabularies::*;

const LLAMA3: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";

fn plain_byte_level() -> Value {
    byte_level_tokenizer(Value::Null, byte_level(true))
}

fn llama2() -> Value {
    let steps = json!([{"type": "Prepend", "prepend": "▁"}, {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]);
    sentence_piece_tokenizer(
        json!({"type": "Sequence", "normalizers": steps}),
        Value::Null,
    )
}

fn with(mut description: Value, change: impl FnOnce(&mut Value)) -> Value {
    change(&mut description);
    description
}

pub fn styles() -> Vec<(&'static str, Value)> {
    let then_bytes = |step, use_regex| json!({"type": "Sequence", "pretokenizers": [step, byte_level(use_regex)]});
    let split = |regex| {
        then_bytes(
            json!({"type": "Split", "pattern": {"Regex": regex}, "behavior": "Isolated", "invert": false}),
            false,
        )
    };
    let metaspace = |scheme, split| json!({"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": split});
    let mistral = || sentence_piece_tokenizer(Value::Null, metaspace("first", false));
    vec![
        ("GPT-2", plain_byte_level()),
        (
            "prefix space",
            with(plain_byte_level(), |file| {
                file["pre_tokenizer"]["add_prefix_space"] = true.into()
            }),
        ),
        (
            "SmolLM",
            byte_level_tokenizer(
                Value::Null,
                then_bytes(json!({"type": "Digits", "individual_digits": true}), true),
            ),
        ),
        (
            "Qwen",
            byte_level_tokenizer(json!({"type": "NFC"}), split(LLAMA3)),
        ),
        (
            "Llama 3",
            with(byte_level_tokenizer(Value::Null, split(LLAMA3)), |file| {
                file["model"]["ignore_merges"] = true.into()
            }),
        ),
        (
            "look-behind",
            byte_level_tokenizer(json!({"type": "Lowercase"}), split(r"(?<=a)b+|\s")),
        ),
        ("Llama 2", llama2()),
        (
            "Phi-3",
            with(llama2(), |file| {
                file["added_tokens"][2]["rstrip"] = true.into();
                file["added_tokens"][0]["lstrip"] = true.into();
            }),
        ),
        ("Mistral", mistral()),
        (
            "split pieces",
            sentence_piece_tokenizer(Value::Null, metaspace("always", true)),
        ),
        (
            "Gemma",
            sentence_piece_tokenizer(
                json!({"type": "Replace", "pattern": {"String": " "}, "content": "▁"}),
                json!({"type": "Split", "pattern": {"String": " "}, "behavior": "MergedWithPrevious", "invert": false}),
            ),
        ),
        (
            "Unigram",
            with(mistral(), |file| {
                let tokens = file["model"]["vocab"].as_object().unwrap().keys();
                let scored: Value = tokens
                    .zip(1..)
                    .map(|(token, id)| json!([token, -f64::from(id).sqrt()]))
                    .collect();
                file["model"] =
                    json!({"type": "Unigram", "vocab": scored, "unk_id": 0, "byte_fallback": true});
            }),
        ),
    ]
}

fn bytes_of(tokenizer: &Tokenizer, tokens: &[u32]) -> Vec<u8> {
    tokens
        .iter()
        .flat_map(|&token| tokenizer.token_bytes(token))
        .copied()
        .collect()
}

#[test]
fn ids_equal_the_tokenizers_crates() {
    for (style, description) in styles() {
        let ours = load(&description);
        let reference = tokenizers::Tokenizer::from_bytes(description.to_string()).unwrap();
        let mut random = StdRng::seed_from_u64(1);
        for _ in 0..400 {
            let text = random_text(&mut random);
            let expected = reference.encode(text.as_str(), false).unwrap();
            assert_eq!(
                ours.encode_with_control(&text).unwrap(),
                expected.get_ids(),
                "{style}: {text:?}"
            );
        }
    }
}

#[test]
fn exact_tokens_spell_any_cut_of_the_text_and_none_is_control() {
    for (style, description) in styles() {
        let tokenizer = load(&description);
        let mut random = StdRng::seed_from_u64(2);
        for _ in 0..200 {
            let text = random_text(&mut random);
            let cut = &text.as_bytes()[text.len() / 4..text.len() * 3 / 4];
            let exact = tokenizer.encode_exact(cut).unwrap();
            assert_eq!(bytes_of(&tokenizer, &exact), cut, "{style}");
            let plain = tokenizer.encode(&text).unwrap();
            assert!(
                !plain
                    .iter()
                    .chain(&exact)
                    .any(|&token| tokenizer.is_control(token)),
                "{style}: {text:?}"
            );
        }
    }
}

fn assert_round_trips(tokenizer: &Tokenizer) {
    let mut random = StdRng::seed_from_u64(3);
    for _ in 0..300 {
        let any: char = random.random();
        let text = format!(
            "{}{any}{}",
            random_text(&mut random),
            random_text(&mut random)
        )
        .replace('▁', "");
        let tokens = tokenizer.encode_with_control(&text).unwrap();
        assert_eq!(
            String::from_utf8(tokenizer.decode(&tokens).unwrap()).unwrap(),
            text
        );
    }
}

#[test]
fn decoding_undoes_encoding() {
    assert_round_trips(&load(&plain_byte_level()));
    assert_round_trips(&load(&llama2()));
}

#[test]
fn a_byte_that_the_vocabulary_lacks_is_refused() {
    for normalizer in [Value::Null, json!({"type": "Lowercase"})] {
        let mut description = byte_level_tokenizer(normalizer, byte_level(true));
        description["model"]["vocab"]
            .as_object_mut()
            .unwrap()
            .remove("z");
        let tokenizer = load(&description);
        assert!(tokenizer.encode("a maple").is_ok());
        let error = tokenizer.encode("a maze").unwrap_err();
        assert_eq!(error.kind, ErrorKind::InvalidInput);
        assert!(error.message.contains("maze"), "{error}");
    }
}

#[test]
fn end_tokens_come_from_every_file_and_the_bos_from_the_post_processor() {
    let mut description = plain_byte_level();
    let start = description["added_tokens"][0]["id"].as_u64().unwrap() as u32;
    description["post_processor"] = json!({"single": [{"SpecialToken": {"id": "<s>"}}], "special_tokens": {"<s>": {"ids": [start]}}});
    let folder = folder(&[
        ("tokenizer.json", &description),
        ("tokenizer_config.json", &json!({"eos_token": "<|end|>"})),
        (
            "generation_config.json",
            &json!({"eos_token_id": [9, start + 2, 99999]}),
        ),
    ]);
    let tokenizer = Tokenizer::load(&files(folder.path())).unwrap();
    assert_eq!(tokenizer.end_tokens(), [start + 2, 9, start + 1]);
    assert_eq!(tokenizer.with_bos(vec![5]), [start, 5]);
    assert_eq!(tokenizer.with_bos(vec![start, start, 5]), [start, 5]);
}

#[test]
fn a_damaged_tokenizer_file_is_refused_by_name() {
    for damaged in [
        json!([]),
        json!({"model": {"vocab": {}}}),
        json!({"model": {"vocab": {"a": 4_000_000_000_u32}}}),
        json!({"model": {"vocab": {"a": 0}, "merges": [["a"]]}}),
        json!({"model": {"vocab": {"a": 0}, "continuing_subword_prefix": "##"}}),
    ] {
        let folder = folder(&[("tokenizer.json", &damaged)]);
        let error = Tokenizer::load(&files(folder.path())).err().unwrap();
        assert_eq!(error.kind, ErrorKind::InvalidModelFile);
        assert!(error.message.contains("tokenizer.json"));
    }
}

#[test]
#[ignore = "needs ../shared"]
fn published_vocabularies_give_their_expected_ids() {
    let folder = shared("tokenizers");
    for name in ["gpt-2", "llama-spm", "phi-3", "starcoder"] {
        let path = |ending| folder.join(format!("ggml-vocab-{name}.gguf{ending}"));
        let tokenizer = Tokenizer::load(&files(&path(""))).unwrap();
        let [texts, ids] =
            [".inp", ".out"].map(|ending| std::fs::read_to_string(path(ending)).unwrap());
        let texts: Vec<_> = texts.split_terminator("\n__ggml_vocab_test__\n").collect();
        assert_eq!(texts.len(), ids.lines().count());
        for (text, ids) in texts.into_iter().zip(ids.lines()) {
            let expected: Vec<u32> = ids
                .split_whitespace()
                .map(|id| id.parse().unwrap())
                .collect();
            assert_eq!(
                tokenizer.encode(text).unwrap(),
                expected,
                "{name}: {text:?}"
            );
            assert_eq!(
                tokenizer.decode(&expected).unwrap(),
                text.as_bytes(),
                "{name}"
            );
        }
        // Phi-3 drops white space after control tokens, and StarCoder lacks some bytes.
        if matches!(name, "gpt-2" | "llama-spm") {
            assert_round_trips(&tokenizer);
        }
    }
}
