//! Which of a folder's or repository's files are the model. Works on names alone.

use crate::error::{Error, ErrorKind, Result};

/// The small files that are read beside the weights, where a model has them.
pub const COMPANIONS: [&str; 11] = [
    "config.json",
    "generation_config.json",
    "quantize_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "rl_agent_config.json",
    "encoder/config.json",
    "tokenizer/tokenizer.json",
    "tokenizer/tokenizer_config.json",
];

/// The names of the file that loading starts from, in the order in which they are taken.
pub const STANDARD_ENTRIES: [&str; 3] = [
    FOLDER_GGUF,
    "model.safetensors",
    "model.safetensors.index.json",
];

/// The one GGUF name that goes with the companions beside it.
pub const FOLDER_GGUF: &str = "model.gguf";

/// The usual balance of size and accuracy first, then its neighbours.
const PREFERRED_QUANTS: [&str; 12] = [
    "Q4_K_M", "Q4_K_S", "Q5_K_M", "Q5_K_S", "Q6_K", "Q8_0", "Q4_0", "IQ4_XS", "MXFP4", "BF16",
    "F16", "F32",
];

pub fn is_gguf(name: &str) -> bool {
    name.to_lowercase().ends_with(".gguf")
}

pub fn is_index(name: &str) -> bool {
    name.ends_with(".index.json")
}

/// Of the files that are downloaded, those that are neither settings nor the chat template.
pub fn is_weights(name: &str) -> bool {
    !name.ends_with(".json") && !name.ends_with(".jinja")
}

/// The shards that stand for `index`, which lists `listed`, in a folder of `names`.
///
/// A converter may copy the index of its source and cut the weights anew. If any listed shard is
/// there, the index is right and another set is an older model.
pub fn shards(index: &str, listed: Vec<String>, names: &[String]) -> Vec<String> {
    let has = |name: &String| names.contains(name);
    let Some(stem) = index.strip_suffix(".safetensors.index.json") else {
        return listed;
    };
    let set_from = |first: &String| {
        let ending = first.strip_prefix(stem)?.strip_suffix(".safetensors")?;
        if ending.is_empty() {
            return Some(vec![first.clone()]);
        }
        let count: u16 = ending.strip_prefix("-00001-of-")?.parse().ok()?;
        let shard = |number| format!("{stem}-{number:05}-of-{count:05}.safetensors");
        let set: Vec<String> = (1..=count).map(shard).collect();
        (count > 0 && set.iter().all(has)).then_some(set)
    };
    let mut sets = names.iter().filter_map(set_from);
    match (sets.next(), sets.next()) {
        (Some(only), None) if !listed.iter().any(has) => only,
        _ => listed,
    }
}

/// Whether the files beside this entry belong to it.
pub fn has_companions(entry: &str) -> bool {
    !is_gguf(entry) || entry.rsplit('/').next() == Some(FOLDER_GGUF)
}

/// For a name such as `m-00002-of-00003.gguf`, the names of all the splits; else the name itself.
pub fn splits(name: &str) -> Vec<String> {
    let parts = || {
        let (front, count) = name.strip_suffix(".gguf")?.rsplit_once("-of-")?;
        let (stem, number) = front.rsplit_once('-')?;
        let read = |digits: &str| {
            let value = digits.parse::<u16>().ok()?;
            (value > 0 && digits.len() == 5).then_some(value)
        };
        read(number).and(Some((stem, read(count)?)))
    };
    match parts() {
        Some((stem, count)) => (1..=count)
            .map(|number| format!("{stem}-{number:05}-of-{count:05}.gguf"))
            .collect(),
        None => vec![name.into()],
    }
}

/// The file that loading starts from. `place` names the folder in messages.
pub fn entry<'a>(place: &str, names: &'a [String], quant: Option<&str>) -> Result<&'a str> {
    let all = || names.iter().map(String::as_str);
    let ggufs: Vec<&str> = all().filter(|name| is_whole_gguf(name)).collect();
    let with_quant = |quant| {
        let matching = ggufs.iter().copied().filter(|name| has_quant(name, quant));
        matching.min_by_key(|name| (name.len(), *name))
    };
    if let Some(quant) = quant {
        return with_quant(quant).ok_or_else(|| {
            let found = if ggufs.is_empty() {
                "no GGUF files, so leave the quantization out".into()
            } else {
                ggufs.join(", ")
            };
            ErrorKind::HttpNotFound.because(format!("{place} has no {quant} file; it has {found}"))
        });
    }
    let safetensors: Vec<&str> = all()
        .filter(|name| {
            name.ends_with(".safetensors") && !name.contains('/') && !name.contains("-of-")
        })
        .collect();
    let lone = |names: &[&'a str]| (names.len() == 1).then(|| names[0]);
    (STANDARD_ENTRIES
        .into_iter()
        .find_map(|standard| all().find(|&name| name == standard)))
    .or_else(|| lone(&ggufs))
    .or_else(|| PREFERRED_QUANTS.into_iter().find_map(with_quant))
    .or_else(|| lone(&safetensors))
    .ok_or_else(|| no_entry(place, names, &[ggufs, safetensors].concat()))
}

/// Not a later split, a vision projector or an importance matrix.
pub fn is_whole_gguf(name: &str) -> bool {
    is_gguf(name)
        && (!name.contains("-of-") || splits(name)[0] == name)
        && !name.to_lowercase().contains("mmproj")
        && !name.ends_with("imatrix.gguf")
}

/// `Q4_K` is not found in `Q4_K_M`, nor `F16` in `BF16`.
fn has_quant(name: &str, quant: &str) -> bool {
    let name = name.to_uppercase();
    name.match_indices(&quant.to_uppercase())
        .any(|(start, found)| {
            !name[..start].ends_with(char::is_alphanumeric)
                && name[start + found.len()..].starts_with(['.', '-', '/'])
        })
}

fn no_entry(place: &str, names: &[String], candidates: &[&str]) -> Error {
    if !candidates.is_empty() {
        return several_models(place, candidates);
    }
    let is_shard = |name: &&String| name.ends_with(".safetensors") && name.contains("-of-");
    if let Some(shard) = names.iter().find(is_shard) {
        return ErrorKind::MissingCompanionFile.because(format!(
            "{place} has {shard} but no model.safetensors.index.json"
        ));
    }
    names.iter().find_map(|name| needs_conversion(&format!("{place}/{name}"))).unwrap_or_else(|| {
        ErrorKind::NotAFile.because(format!(
            "{place} holds no model; expected model.safetensors, model.safetensors.index.json or a .gguf file"
        ))
    })
}

pub fn several_models(place: &str, candidates: &[&str]) -> Error {
    ErrorKind::NotAFile.because(format!(
        "{place} holds several models; name one of {}",
        candidates.join(", ")
    ))
}

/// The refusal of a format that other tools read.
pub fn needs_conversion(name: &str) -> Option<Error> {
    let advice = match name.rsplit_once('.')?.1.to_lowercase().as_str() {
        "apr" => "is in apr's own format; convert it with `apr export --format gguf`",
        "bin" | "pt" | "pth" => {
            "is a PyTorch checkpoint; convert it to safetensors by loading it in transformers and \
             calling `save_pretrained`, or to GGUF with llama.cpp's convert_hf_to_gguf.py"
        }
        _ => return None,
    };
    Some(ErrorKind::InvalidFormat.because(format!("{name} {advice}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn choose(names: &str, quant: Option<&str>) -> Result<String> {
        let names: Vec<String> = names.split(' ').map(Into::into).collect();
        entry("repo", &names, quant).map(Into::into)
    }

    #[test]
    fn a_quantization_is_matched_whole_and_in_any_case() {
        let names = "m-BF16.gguf mmproj-F16.gguf model.f16.gguf m-Q4_K_M.gguf \
                     Q8_0/m-Q8_0-00002-of-00002.gguf Q8_0/m-Q8_0-00001-of-00002.gguf";
        assert_eq!(choose(names, None).unwrap(), "m-Q4_K_M.gguf");
        assert_eq!(choose(names, Some("F16")).unwrap(), "model.f16.gguf");
        assert_eq!(
            choose(names, Some("q8_0")).unwrap(),
            "Q8_0/m-Q8_0-00001-of-00002.gguf"
        );
        let error = choose(names, Some("Q4_K")).unwrap_err();
        assert!(error.message.contains("m-Q4_K_M.gguf"));
    }

    #[test]
    fn standard_names_come_before_other_weights() {
        let names = "consolidated.safetensors m-Q8_0.gguf model.safetensors.index.json";
        assert_eq!(choose(names, None).unwrap(), "model.safetensors.index.json");
    }

    #[test]
    fn pickled_weights_are_refused_with_advice() {
        let error = choose("config.json pytorch_model.bin", None).unwrap_err();
        assert!(error.message.contains("save_pretrained"));
    }
}
