//! The readers against outside writers, and against damaged files.

use std::fs;
use std::path::PathBuf;

use crate::error::{Error, ErrorKind};
use crate::weights::{Format, gguf};
use serde_json::{Value, json};

use super::fixtures::{self, Copy, load};

impl Copy {
    fn weights(&self) -> PathBuf {
        if self.model.is_dir() {
            self.model.join("model.safetensors")
        } else {
            self.model.clone()
        }
    }

    fn edit(self, change: impl FnOnce(&mut Vec<u8>)) -> Self {
        let mut bytes = fs::read(self.weights()).unwrap();
        change(&mut bytes);
        fs::write(self.weights(), bytes).unwrap();
        self
    }

    /// Overwrites the weight file, `skip` bytes past the start of the first `marker`.
    fn patch(self, marker: &str, skip: usize, new: &[u8]) -> Self {
        self.edit(|bytes| {
            let at = bytes
                .windows(marker.len())
                .position(|window| window == marker.as_bytes())
                .unwrap();
            bytes[at + skip..][..new.len()].copy_from_slice(new);
        })
    }

    fn configure(self, changes: Value) -> Self {
        let path = self.model.join("config.json");
        let mut config: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
        config
            .as_object_mut()
            .unwrap()
            .extend(changes.as_object().unwrap().clone());
        fs::write(path, config.to_string()).unwrap();
        self
    }

    #[track_caller]
    fn assert_refused(self, words: &[&str]) {
        let Error { kind, message, .. } = load(&self.model).unwrap_err();
        assert_eq!(kind.exit_code(), 4, "{message}");
        assert!(
            words.iter().all(|word| message.contains(word)),
            "{words:?} not in: {message}"
        );
    }
}

fn block_splits() -> [PathBuf; 2] {
    [1, 2].map(|split| fixtures::path(&format!("blocks/blocks-0000{split}-of-00002.gguf")))
}

#[test]
fn every_gguf_type_reads_as_the_gguf_package_reads_it() {
    let (_, catalog) = gguf::open(&block_splits()).unwrap();
    for format in Format::all()
        .into_iter()
        .filter(|format| matches!(format, Format::Float(_) | Format::Block(_)))
    {
        let weight = catalog.weight(&format.to_string(), &[2, 512]).unwrap();
        let expected = catalog
            .weight(&format!("{format}.values"), &[2, 512])
            .unwrap();
        assert_eq!(weight.format(), format);
        assert!(weight.to_f32() == expected.to_f32(), "{format}");
    }
}

#[test]
fn a_missing_split_is_named() {
    let error = gguf::open(&block_splits()[1..]).unwrap_err();
    assert!(
        error.message.contains("split 2 of 2, expected 1 of 1"),
        "{error}"
    );
}

#[test]
fn unaligned_safetensors_data_gives_the_same_values() {
    let shifted = Copy::of("llama").edit(|bytes| {
        let length = u64::from_le_bytes(bytes[..8].try_into().unwrap());
        bytes.insert(8 + length as usize, b' ');
        bytes[..8].copy_from_slice(&(length + 1).to_le_bytes());
    });
    let program = fixtures::program_of(&fixtures::open_path(&shifted.model).unwrap()).unwrap();
    assert_eq!(
        program.head.to_f32(),
        fixtures::program("llama").head.to_f32()
    );
}

#[test]
fn a_config_saved_on_windows_gives_the_same_header() {
    let copy = Copy::of("llama");
    let path = copy.model.join("config.json");
    let text = format!(
        "\u{feff}{}",
        fs::read_to_string(&path).unwrap().replace('\n', "\r\n")
    );
    for bytes in [
        text.clone().into_bytes(),
        text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ] {
        fs::write(&path, bytes).unwrap();
        assert_eq!(
            fixtures::open_path(&copy.model).unwrap().header,
            fixtures::open("llama").header
        );
    }
}

#[test]
fn cut_off_and_foreign_files_are_named() {
    for name in ["llama", "llama.gguf"] {
        for length in [20, 1000, 100_000] {
            Copy::of(name)
                .edit(|bytes| bytes.truncate(length))
                .assert_refused(&["cut off"]);
        }
        Copy::of(name)
            .edit(|bytes| _ = bytes.pop())
            .assert_refused(&["cut off"]);
        Copy::of(name).edit(Vec::clear).assert_refused(&["empty"]);
        Copy::of(name)
            .edit(|bytes| *bytes = b"<!DOCTYPE html>".to_vec())
            .assert_refused(&["DOCTYPE"]);
        Copy::of(name)
            .edit(|bytes| *bytes = b"version https://git-lfs".to_vec())
            .assert_refused(&["LFS"]);
    }
}

#[test]
fn absurd_sizes_are_refused() {
    let huge = &(1u64 << 60).to_le_bytes();
    let gguf = || Copy::of("llama.gguf");
    gguf()
        .patch("GGUF", 8, huge)
        .assert_refused(&["tensors", "limit"]);
    gguf()
        .patch("GGUF", 16, huge)
        .assert_refused(&["keys", "limit"]);
    gguf()
        .patch("GGUF", 24, huge)
        .assert_refused(&["name", "limit"]);
    gguf()
        .patch("tokenizer.ggml.tokens", 29, huge)
        .assert_refused(&["list", "limit"]);
    gguf()
        .patch("token_embd.weight", 21, huge)
        .assert_refused(&["tensor", "limit"]);
    gguf()
        .patch("llama.block_count", 21, &[255; 4])
        .assert_refused(&["layers", "4294967295"]);
    Copy::of("llama")
        .edit(|bytes| bytes[..8].copy_from_slice(huge))
        .assert_refused(&["header claims"]);
    for key in [
        "hidden_size",
        "num_hidden_layers",
        "num_attention_heads",
        "num_key_value_heads",
        "head_dim",
        "vocab_size",
        "intermediate_size",
    ] {
        for size in [json!(0), json!(-1), json!(u64::MAX), json!("many")] {
            Copy::of("llama")
                .configure(json!({key: size}))
                .assert_refused(&[]);
        }
    }
}

#[test]
fn missing_and_misshapen_tensors_are_named() {
    Copy::of("llama.gguf")
        .patch("blk.1.ffn_up", 0, b"x")
        .assert_refused(&["no tensor `blk.1.ffn_up.weight`"]);
    Copy::of("qwen2.gguf")
        .patch("blk.0.attn_k.bias", 0, b"x")
        .assert_refused(&["no tensor `blk.0.attn_k.bias`"]);
    Copy::of("llama")
        .configure(json!({"tie_word_embeddings": false}))
        .assert_refused(&["no tensor `lm_head.weight`"]);
    let narrower = Copy::of("llama").configure(json!({"intermediate_size": 32}));
    narrower.assert_refused(&[
        "`model.layers.0.mlp.gate_proj.weight` has shape [64, 64], expected [32, 64]",
    ]);
    let copy = Copy::of("llama");
    fs::remove_file(copy.model.join("config.json")).unwrap();
    assert_eq!(
        load(&copy.model).unwrap_err().kind,
        ErrorKind::MissingCompanionFile
    );
}

#[test]
fn unsupported_variants_are_refused_by_name() {
    Copy::of("llama.gguf")
        .patch("llama", 0, b"mamba")
        .assert_refused(&["unknown architecture \"mamba\""]);
    Copy::of("llama.gguf")
        .patch("token_embd.weight", 37, &[16])
        .assert_refused(&["token_embd.weight", "IQ2_XXS"]);
    Copy::of("llama.gguf")
        .patch("blk.0.ffn_up.weight", 0, b"blk.10.ffn_up.scale")
        .assert_refused(&["blk.10.ffn_up.scale", "separate scale"]);
    Copy::of("qwen2-yarn.gguf")
        .patch("yarn", 0, b"wool")
        .assert_refused(&["rope.scaling.type", "wool"]);
    let packed = |settings| json!({"quantization_config": settings});
    for (changes, name) in [
        (json!({"model_type": "mamba"}), "mamba"),
        (json!({"hidden_act": "relu"}), "relu"),
        (json!({"mlp_bias": true}), "mlp_bias"),
        (
            json!({"rope_parameters": {"rope_type": "dynamic", "factor": 2.0}}),
            "dynamic",
        ),
        (
            packed(json!({"quant_method": "gptq", "checkpoint_format": "marlin"})),
            "marlin",
        ),
        (packed(json!({"quant_method": "gptq", "bits": 3})), "4 or 8"),
        (
            packed(json!({"quant_method": "awq", "version": "GEMV"})),
            "gemv",
        ),
        (
            packed(json!({"quant_method": "bitsandbytes"})),
            "bitsandbytes",
        ),
        (
            json!({"quantization": {"bits": 4, "group_size": 32, "mode": "mxfp4"}}),
            "mxfp4",
        ),
        (
            json!({"quantization": {"bits": 4, "group_size": 32, "lm_head": {"mode": "nvfp4"}}}),
            "nvfp4",
        ),
    ] {
        Copy::of("llama").configure(changes).assert_refused(&[name]);
    }
}

#[test]
fn a_variant_that_only_candle_has_goes_to_candle() {
    use crate::runtime::*;
    const CPU: DevicePreference = DevicePreference::Backend(BackendKind::Cpu);
    let open = |copy: &Copy, preference| {
        Runtime::open(
            copy.model.to_str().unwrap(),
            Options {
                preference,
                ..Options::default()
            },
        )
    };
    for (name, changes, cause) in [
        ("gemma2", json!({"hidden_activation": "gelu"}), "gelu"),
        ("phi2", json!({"hidden_act": "relu"}), "relu"),
        ("starcoder2", json!({"hidden_act": "silu"}), "silu"),
    ] {
        let copy = Copy::of(name).configure(changes);
        let mut runtime = open(&copy, DevicePreference::NoGpu).unwrap();
        let mut request = Request::default();
        request.messages.push(Message::new(Role::User, "a"));
        request.settings.max_tokens = Some(1);
        runtime.submit(request).unwrap();
        let is_answer = |it: &Event| matches!(it, Event::Finished(it) if it.tokens.len() == 1);
        assert!(runtime.step().unwrap().iter().any(is_answer));
        assert_eq!(runtime.backend().path.unwrap(), "candle");
        let refusal = open(&copy, CPU).err().unwrap().message;
        assert!(refusal.contains(cause) && refusal.contains("--backend candle"));
    }
    let normed = Copy::of("phi2").configure(json!({"qk_layernorm": true}));
    assert!(
        open(&normed, CPU)
            .err()
            .unwrap()
            .message
            .contains("qk_layernorm")
    );
}

#[test]
fn a_settings_file_past_the_limit_is_refused_unread() {
    for name in ["config.json", "model.safetensors.index.json"] {
        let copy = Copy::of("qwen2");
        let file = fs::File::options().write(true).open(copy.model.join(name));
        file.unwrap().set_len(1 << 33).unwrap();
        copy.assert_refused(&[name, "8589934592 bytes", "32 MiB"]);
    }
}

#[test]
fn a_refusal_names_the_file_that_holds_the_setting() {
    let copy = Copy::of("llama");
    fs::write(copy.model.join("quantize_config.json"), r#"{"bits": 3}"#).unwrap();
    copy.assert_refused(&["`bits` in quantize_config.json is 3"]);
}

#[test]
fn every_shard_of_a_whole_set_is_read_in_place_of_a_stale_index() {
    let folder = tempfile::tempdir().unwrap();
    let index = json!({"weight_map": {"a": "model-00001-of-00005.safetensors"}});
    fs::write(
        folder.path().join("model.safetensors.index.json"),
        index.to_string(),
    )
    .unwrap();
    let shards =
        [1, 2].map(|it| (folder.path()).join(format!("model-0000{it}-of-00002.safetensors")));
    for shard in &shards {
        fs::copy(fixtures::path("llama/model.safetensors"), shard).unwrap();
    }
    for path in [folder.path(), &shards[1]] {
        assert_eq!(crate::source::local(path).unwrap().weights.paths(), shards);
    }
}
