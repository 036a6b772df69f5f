//! The tokenizer that GGUF metadata describes.

use super::{Declared, Parts, invalid};
use crate::error::{ErrorKind, Result};
use crate::text::bpe::{Bpe, Ranks};
use crate::text::encoder::{Encoder, Method, SpacePrefix};
use crate::text::markers::{Marker, looks_like_control};
use crate::text::vocabulary::{Kind, Spelling, Vocabulary};
use crate::text::words::{DIGIT_RUNS, EACH_DIGIT, GPT2, Splitter};
use crate::weights::gguf::Metadata;

const LLAMA3: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
const QWEN2: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
const QWEN35: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
const TEKKEN: &str = r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+";
const GPT4O: &str = r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+";
const PUNCTUATION: &str = r"[\p{P}$+<=>^~|]+";

const ADVICE: &str = "put the file in a folder as model.gguf, beside the model's tokenizer.json";

/// What `tokenizer.ggml.model` and `tokenizer.ggml.pre` stand for.
struct Family {
    spelling: Spelling,
    patterns: &'static [&'static str],
    whole_words: bool,
    adds_bos: bool,
}

impl Family {
    fn read(metadata: &Metadata) -> Result<Self> {
        let unknown = |key, name| {
            invalid(format!(
                "tenon does not know the tokenizer.ggml.{key} `{name}`; {ADVICE}"
            ))
        };
        match metadata.string("tokenizer.ggml.model")? {
            Some("gpt2") => {}
            Some("llama") => {
                return Ok(Self {
                    spelling: Spelling::Pieces,
                    patterns: &[],
                    whole_words: false,
                    adds_bos: true,
                });
            }
            None | Some("none" | "no_vocab") => {
                return Err(ErrorKind::MissingCompanionFile
                    .because(format!("it holds no tokenizer; {ADVICE}")));
            }
            Some(name) => return Err(unknown("model", name)),
        }
        let (patterns, like_llama3): (&[&str], _) =
            match metadata.string("tokenizer.ggml.pre")?.unwrap_or("default") {
                "llama-bpe" | "llama3" | "llama-v3" | "falcon3" | "lfm2" => (&[LLAMA3], true),
                "smaug-bpe" | "dbrx" | "glm4" | "chatglm-bpe" => (&[LLAMA3], false),
                "qwen2" | "deepseek-r1-qwen" | "stablelm2" => (&[QWEN2], false),
                "qwen35" => (&[QWEN35], false),
                "tekken" => (&[TEKKEN], true),
                "gpt-4o" => (&[GPT4O], false),
                "smollm" | "starcoder" | "refact" | "command-r" | "exaone" => {
                    (&[EACH_DIGIT, GPT2], false)
                }
                "gpt-2" | "phi-2" | "mpt" | "olmo" => (&[GPT2], false),
                "default" => (&[PUNCTUATION, GPT2, DIGIT_RUNS, "[0-9]{3}"], false),
                name => return Err(unknown("pre", name)),
            };
        Ok(Self {
            spelling: Spelling::ByteLevel,
            patterns,
            whole_words: like_llama3,
            adds_bos: like_llama3,
        })
    }
}

/// Adds what the folder's files left unsaid.
pub fn declare(metadata: &Metadata, declared: &mut Declared) -> Result<()> {
    let id = |name| -> Result<Option<u32>> {
        let id = metadata.integer(&format!("tokenizer.ggml.{name}_token_id"))?;
        Ok(id.and_then(|id| id.try_into().ok()))
    };
    declared.bos = declared.bos.or(id("bos")?);
    declared.adds_bos = declared
        .adds_bos
        .or(metadata.boolean("tokenizer.ggml.add_bos_token")?);
    declared
        .ends
        .extend([id("eos")?, id("eot")?, id("eom")?].into_iter().flatten());
    Ok(())
}

pub fn read(metadata: &Metadata, declared: &Declared) -> Result<Parts> {
    let family = Family::read(metadata)?;
    let spelling = family.spelling;
    let (vocabulary, markers) = vocabulary(metadata, spelling, declared)?;
    let (ranks, prefixed) = match spelling {
        Spelling::ByteLevel => {
            let merges = metadata
                .byte_strings("tokenizer.ggml.merges")?
                .unwrap_or_default();
            let pairs = merges.into_iter().filter_map(|merge| {
                let space = merge.iter().position(|&byte| byte == b' ')?;
                Some((&merge[..space], &merge[space + 1..]))
            });
            (Ranks::listed(&vocabulary, spelling, pairs), false)
        }
        Spelling::Pieces => {
            let scores = metadata.floats("tokenizer.ggml.scores")?;
            let scores = per_token("scores", scores, vocabulary.len(), 0.0)?;
            let prefixed = metadata.boolean("tokenizer.ggml.add_space_prefix")?;
            (Ranks::scored(&scores), prefixed.unwrap_or(true))
        }
    };
    let method = Method::Bpe {
        spelling,
        nfc: false,
        splitters: (family.patterns.iter())
            .map(|pattern| Splitter::new(pattern).expect("the patterns above are regular"))
            .collect(),
        bpe: Bpe::new(&vocabulary, spelling, ranks, family.whole_words),
    };
    let prefix = if prefixed {
        SpacePrefix::Always
    } else {
        SpacePrefix::Never
    };
    Ok(Parts {
        vocabulary,
        encoder: Encoder { prefix, method },
        bos: markers
            .iter()
            .find(|marker| marker.control && marker.spelling == "<s>")
            .map(|marker| marker.id),
        markers,
        adds_bos: family.adds_bos,
    })
}

fn vocabulary(
    metadata: &Metadata,
    spelling: Spelling,
    declared: &Declared,
) -> Result<(Vocabulary, Vec<Marker>)> {
    let tokens = metadata
        .byte_strings("tokenizer.ggml.tokens")?
        .ok_or_else(|| invalid(format!("it has no tokenizer.ggml.tokens; {ADVICE}")))?;
    let types = metadata.integers("tokenizer.ggml.token_type")?;
    let types = per_token("token_type", types, tokens.len(), 1)?;
    let eats_space = is_phi3(metadata, spelling)?;
    let mut markers = Vec::new();
    let entries = tokens
        .into_iter()
        .zip(types)
        .enumerate()
        .map(|(id, (spelled, token_type))| {
            let id = id as u32;
            let kind = match token_type {
                _ if spelled.starts_with(b"<")
                    && spelled.ends_with(b">")
                    && declared.names(id, spelled) =>
                {
                    Kind::Control
                }
                2 | 3 => Kind::Control,
                4 if str::from_utf8(spelled).is_ok_and(looks_like_control) => Kind::Control,
                4 => Kind::Added,
                _ if is_mistyped_marker(spelled) => Kind::Control,
                5 => Kind::Unused,
                6 => Kind::Byte,
                _ => Kind::Text,
            };
            if matches!(kind, Kind::Control | Kind::Added)
                && let Ok(text) = str::from_utf8(spelled)
            {
                let eats_space_after =
                    eats_space && !matches!(text, "<unk>" | "<s>" | "<|endoftext|>");
                markers.push(Marker {
                    id,
                    spelling: text.into(),
                    control: kind == Kind::Control,
                    eats_space_after,
                    ..Marker::default()
                });
            }
            (spelled, kind)
        });
    Ok((Vocabulary::new(spelling, entries), markers))
}

/// Some converters type turn markers as ordinary tokens. Operators like `<|>` really are ordinary.
fn is_mistyped_marker(spelled: &[u8]) -> bool {
    matches!(spelled, [b'<' | b'[', ..])
        && str::from_utf8(spelled).is_ok_and(looks_like_control)
        && spelled.iter().any(u8::is_ascii_alphabetic)
}

/// No key says that Phi-3's markers eat the white space after them.
fn is_phi3(metadata: &Metadata, spelling: Spelling) -> Result<bool> {
    let name = metadata.string("general.name")?.unwrap_or_default();
    let name = name.to_lowercase().replace(['-', ' '], "");
    Ok(spelling == Spelling::Pieces
        && (name.contains("phi3") || metadata.string("general.architecture")? == Some("phi3")))
}

fn per_token<T: Clone>(
    key: &str,
    list: Option<Vec<T>>,
    tokens: usize,
    default: T,
) -> Result<Vec<T>> {
    match list {
        None => Ok(vec![default; tokens]),
        Some(list) if list.len() == tokens => Ok(list),
        Some(list) => Err(invalid(format!(
            "tokenizer.ggml.{key} has {} entries, expected one for each of {tokens} tokens",
            list.len()
        ))),
    }
}
