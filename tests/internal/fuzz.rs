//! Each reader of model files against seeded damage: it loads or refuses, and never panics.
//!
//! `TENON_FUZZ_SECONDS` makes each test go on that long, from the seed `TENON_FUZZ_SEED`.

use std::fs;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::error::Result;
use crate::runtime::laya::checkpoint::LayaCheckpoint;
use crate::runtime::laya::{Laya, network::Network};
use crate::source::{self, ModelFiles};
use crate::text::{ChatTemplate, Tokenizer};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use super::fixtures::{self, Copy};

const DEFAULT_CASES: u64 = 250;
const TEXT: &str = "<|im_start|> The 42 cafés\n\n[MASK]  日本<s>";

#[rustfmt::skip]
const EDGES: [u64; 24] = [
    0, 1, 2, 3, 7, 8, 16, 32, 64, 255, 256, 1024, 4096, 1 << 16, 1 << 20, (1 << 22) - 1, 1 << 24,
    (1 << 31) - 1, 1 << 31, u32::MAX as u64, 1 << 32, 1 << 63, u64::MAX - 1, u64::MAX,
];

/// Values that a reader tells apart, and that one fixture alone would not show it.
#[rustfmt::skip]
const WORDS: &[&str] = &[
    "", "llama", "qwen2", "qwen3_moe", "qwen3_5_moe", "gemma2", "gemma3", "phi3", "linear", "yarn",
    "llama3", "longrope", "awq", "gptq", "gptq_v2", "full_attention", "sliding_attention",
    "linear_attention", "F16", "BF16", "F32", "I32", "U32", "U8", "Sequence", "Split", "Metaspace",
    "ByteLevel", "Unigram", "(", "(a*)*b", "▁", "<0x41>", "model.safetensors",
];

#[test]
fn gguf() {
    let names = fixtures::native().filter(|name| name.ends_with(".gguf"));
    fuzz(names.map(|name| Copy::of(&name)), |model| {
        fixtures::load(model)?;
        use_tokenizer(&files(model)?)
    });
}

#[test]
fn safetensors_folder() {
    let packed = "llama-awq llama-gptq llama-gptq8 llama-mlx qwen35-moe-mlx".split(' ');
    let plain = fixtures::native().filter(|name| !name.ends_with(".gguf"));
    let names = plain.chain(packed.map(str::to_owned));
    let copies = names.map(|name| Copy::of(&name).without(&["tokenizer", "generation"]));
    fuzz(copies, fixtures::load);
}

#[test]
fn laya_folder() {
    fuzz([Copy::of("laya").without(&["answer"])], |model| {
        let files = files(model)?;
        let checkpoint = LayaCheckpoint::open(&files)?;
        Network::load(&checkpoint)?;
        let format = Laya::read(&files)?.format(&files)?;
        format.question(TEXT, &["yes".into(), "no".into()])?;
        Ok(())
    });
}

#[test]
fn tokenizer_json() {
    let copies = super::tokenizer::styles().into_iter().map(|(_, file)| {
        let copy = Copy::of("llama").without(&["model", "config"]);
        fs::write(copy.model.join("tokenizer.json"), file.to_string()).unwrap();
        copy
    });
    fuzz(copies, |model| {
        let folder = model.to_str().unwrap();
        use_tokenizer(&source::resolve_tokenizer(folder, true, &mut |_| ())?)
    });
}

fn files(model: &Path) -> Result<ModelFiles> {
    source::local(model)
}

fn use_tokenizer(files: &ModelFiles) -> Result<()> {
    ChatTemplate::load(files)?;
    let tokenizer = Tokenizer::load(files)?;
    tokenizer.decode(&tokenizer.with_bos(tokenizer.encode_with_control(TEXT)?))?;
    tokenizer.encode_exact(&TEXT.as_bytes()[..TEXT.len() - 4])?;
    Ok(())
}

/// Each seed damages one file of one of `copies`, which `load` then reads.
fn fuzz(copies: impl IntoIterator<Item = Copy>, load: impl Fn(&Path) -> Result<()>) {
    let copies = Vec::from_iter(copies);
    for copy in &copies {
        load(&copy.model).unwrap();
    }
    let targets: Vec<(&Path, PathBuf)> = (copies.iter())
        .flat_map(|copy| copy.files().into_iter().map(|file| (&*copy.model, file)))
        .collect();
    let setting = |name| Some(std::env::var(name).ok()?.parse::<u64>().unwrap());
    let deadline = setting("TENON_FUZZ_SECONDS").map(|it| Instant::now() + Duration::from_secs(it));
    let first = setting("TENON_FUZZ_SEED").unwrap_or(0);
    let goes_on =
        |seed: &u64| deadline.map_or(*seed < first + DEFAULT_CASES, |end| Instant::now() < end);
    let (mut loaded, mut refused, mut slowest) = (0, 0, (Duration::ZERO, first));
    for seed in (first..).take_while(goes_on) {
        let random = &mut StdRng::seed_from_u64(seed);
        let (model, file) = targets.choose(random).unwrap();
        let original = fs::read(file).unwrap();
        fs::write(file, damaged(file, &original, random)).unwrap();
        let start = Instant::now();
        match catch_unwind(AssertUnwindSafe(|| load(model))) {
            Ok(Ok(())) => loaded += 1,
            Ok(Err(error)) if error.kind.is_refusal() => refused += 1,
            fault => panic!("seed {seed}, {}: {fault:?}", file.display()),
        }
        slowest = slowest.max((start.elapsed(), seed));
        fs::write(file, original).unwrap();
    }
    let (time, seed) = slowest;
    eprintln!("{loaded} loaded, {refused} refused; the slowest, seed {seed}, took {time:.2?}");
    assert!(loaded > 0 && refused > 0, "the damage misses the reader");
}

fn damaged(file: &Path, original: &[u8], random: &mut StdRng) -> Vec<u8> {
    let mut bytes = match file.extension().unwrap().to_str().unwrap() {
        "gguf" => damaged_gguf(original, random),
        "safetensors" => damaged_safetensors(original, random),
        _ => damaged_json(original, random),
    };
    let at = random.random_range(0..bytes.len().min(12_000));
    match random.random_range(0..20) {
        0 => bytes.truncate(at),
        1 => bytes.truncate(random.random_range(at..bytes.len())),
        2 | 3 => bytes[at] = random.random(),
        _ => {}
    }
    bytes
}

/// An edge value, or one near `old`, which passes more checks.
fn other_number(old: u64, random: &mut StdRng) -> u64 {
    let near = [
        old.wrapping_add(1),
        old.wrapping_sub(1),
        old.wrapping_mul(2),
        old / 2,
    ];
    let choices: &[u64] = if random.random() { &near } else { &EDGES };
    *choices.choose(random).unwrap()
}

fn damaged_json(original: &[u8], random: &mut StdRng) -> Vec<u8> {
    let mut root: Value = serde_json::from_slice(original).unwrap();
    for _ in 0..random.random_range(1..4) {
        let transplant = descend(&mut root, random).clone();
        let node = descend(&mut root, random);
        match (random.random_range(0..8), node) {
            (0, node) => *node = transplant,
            (1, node) => {
                let odd = json!([null, -1, 0.5, -0.0, 1e-45, 1e39, true, "", [], {}]);
                *node = odd.as_array().unwrap().choose(random).unwrap().clone();
            }
            (_, Value::Number(number)) => {
                *number = other_number(number.as_u64().unwrap_or(1), random).into()
            }
            (_, Value::Bool(flag)) => *flag ^= true,
            (_, Value::String(text)) => *text = WORDS.choose(random).unwrap().to_string(),
            (_, Value::Array(list)) if random.random() => list.extend(list.last().cloned()),
            (_, Value::Array(list)) => list.retain(|_| random.random_ratio(7, 8)),
            (_, Value::Object(object)) => object.retain(|_, _| random.random_ratio(7, 8)),
            (_, node) => *node = other_number(1, random).into(),
        }
    }
    root.to_string().into_bytes()
}

/// Some node, most often a leaf.
fn descend<'a>(node: &'a mut Value, random: &mut StdRng) -> &'a mut Value {
    let count = match node {
        Value::Array(list) => list.len(),
        Value::Object(object) => object.len(),
        _ => 0,
    };
    if count == 0 || random.random_ratio(1, 10) {
        return node;
    }
    let index = random.random_range(0..count);
    let child = match node {
        Value::Object(object) => object.values_mut().nth(index).unwrap(),
        list => &mut list[index],
    };
    descend(child, random)
}

/// Mostly keeps the sizes adding up, since the format's library refuses all else.
fn damaged_safetensors(original: &[u8], random: &mut StdRng) -> Vec<u8> {
    let (length, rest) = original.split_first_chunk().unwrap();
    let (header, data) = rest.split_at(u64::from_le_bytes(*length) as usize);
    let (mut table, mut data) = (
        serde_json::from_slice::<Value>(header).unwrap(),
        data.to_vec(),
    );
    table.as_object_mut().unwrap().remove("__metadata__");
    let names = Vec::from_iter(table.as_object().unwrap().keys().cloned());
    let [name, other] = [(); 2].map(|()| names.choose(random).unwrap());
    let mut entry = table[name].take();
    let shape: Vec<u64> = serde_json::from_value(entry["shape"].clone()).unwrap();
    let count: u64 = shape.iter().product();
    match random.random_range(0..6) {
        0 => std::mem::swap(&mut entry, &mut table[other]),
        1 => {
            let shapes = [json!([count]), json!([1, count]), json!([count / 2, 2, 1])];
            entry["shape"] = shapes.choose(random).unwrap().clone();
        }
        2 => entry["shape"] = shape.into_iter().rev().collect(),
        3 => entry["dtype"] = json!(["F16", "BF16", "I16", "F32", "I32"].choose(random)),
        4 => {
            let start = entry["data_offsets"][0].as_u64().unwrap() as usize;
            data[start..][..2].copy_from_slice(&other_number(0, random).to_le_bytes()[..2]);
        }
        _ => {
            let bytes = damaged_json(entry.to_string().as_bytes(), random);
            entry = serde_json::from_slice(&bytes).unwrap();
        }
    }
    table[name] = entry;
    let header = table.to_string().into_bytes();
    [(header.len() as u64).to_le_bytes().into(), header, data].concat()
}

fn damaged_gguf(original: &[u8], random: &mut StdRng) -> Vec<u8> {
    let (entries, mut bytes) = (GgufFields::of(original), original.to_vec());
    for _ in 0..random.random_range(1..4) {
        // A key is as likely as any other, however long its list. An entry's last field is its
        // value, and the header stays readable around that.
        let entry = entries.choose(random).unwrap().choose(random).unwrap();
        let field = if random.random_ratio(2, 3) {
            entry.last()
        } else {
            entry.choose(random)
        };
        let field = &mut bytes[field.unwrap().clone()];
        let width = field.len().min(8);
        let new = match random.random_range(0..6) {
            0 => [f32::NAN, f32::INFINITY, -1.0, 1.0]
                .choose(random)
                .unwrap()
                .to_bits()
                .into(),
            _ => other_number(little_endian(&field[..width]), random),
        };
        field[..width].copy_from_slice(&u64::to_le_bytes(new)[..width]);
    }
    bytes
}

fn little_endian(bytes: &[u8]) -> u64 {
    (bytes.iter().rev()).fold(0, |value, &byte| value << 8 | u64::from(byte))
}

type Fields = Vec<std::ops::Range<usize>>;

/// Finds where each number and text of a sound GGUF header lies.
struct GgufFields<'a> {
    file: &'a [u8],
    position: usize,
    found: Fields,
}

impl<'a> GgufFields<'a> {
    /// The fields of each key, and those of each tensor.
    fn of(file: &'a [u8]) -> [Vec<Fields>; 2] {
        let mut walk = Self {
            file,
            position: 4,
            found: Vec::new(),
        };
        let [_version, tensors, keys] = [4, 8, 8].map(|width| walk.number(width));
        let keys = (0..keys).map(|_| {
            walk.text();
            let kind = walk.number(4);
            walk.value(kind);
            std::mem::take(&mut walk.found)
        });
        let keys = keys.collect();
        let tensors = (0..tensors).map(|_| {
            walk.text();
            for _ in 0..walk.number(4) {
                walk.number(8);
            }
            let [_type, _offset] = [4, 8].map(|width| walk.number(width));
            std::mem::take(&mut walk.found)
        });
        [keys, tensors.collect()]
    }

    fn number(&mut self, width: usize) -> u64 {
        let field = self.position..self.position + width;
        self.position = field.end;
        self.found.push(field.clone());
        little_endian(&self.file[field])
    }

    fn text(&mut self) {
        let length = self.number(8);
        self.number(length as usize);
    }

    fn value(&mut self, kind: u64) {
        match kind {
            8 => self.text(),
            9 => {
                let kind = self.number(4);
                (0..self.number(8)).for_each(|_| self.value(kind));
            }
            0 | 1 | 7 => _ = self.number(1),
            2 | 3 => _ = self.number(2),
            4..=6 => _ = self.number(4),
            _ => _ = self.number(8),
        }
    }
}
