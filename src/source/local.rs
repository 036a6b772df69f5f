//! A path to the files of the model that lies there.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::files::{at, is_hash, stays_inside};
use super::{ModelFiles, Need, WeightFiles, choose, read_json};
use crate::error::{ErrorKind, Result};

pub fn open(path: &Path, need: Need) -> Result<ModelFiles> {
    let metadata = fs::metadata(path).map_err(|error| match error.kind() {
        io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => {
            ErrorKind::FileNotFound.because(format!(
                "no such file or folder: {}; a model on the hub is named hf://org/repo",
                path.display()
            ))
        }
        _ => at(path)(error),
    })?;
    if metadata.is_dir() {
        open_folder(path, need)
    } else if !metadata.is_file() {
        Err(ErrorKind::NotAFile.because(format!(
            "{} is not a regular file, so it cannot be mapped",
            path.display()
        )))
    } else if need == Need::Tokenizer && path.ends_with("tokenizer.json") {
        open_folder(parent(path), need)
    } else {
        open_file(path)
    }
}

/// Sorted.
fn names_in(folder: &Path) -> Result<Vec<String>> {
    let entries = fs::read_dir(folder).map_err(at(folder))?;
    let mut names: Vec<String> = entries
        .filter_map(|entry| entry.ok()?.file_name().into_string().ok())
        .collect();
    names.sort();
    Ok(names)
}

fn open_folder(folder: &Path, need: Need) -> Result<ModelFiles> {
    let names = names_in(folder)?;
    let without_weights = ModelFiles::without_weights(folder);
    let has_tokenizer = without_weights.tokenizer_json().is_some();
    if need == Need::Tokenizer
        && has_tokenizer
        && !names.iter().any(|name| name == choose::FOLDER_GGUF)
    {
        return Ok(without_weights);
    }
    let place = folder.display().to_string();
    let entry = choose::entry(&place, &names, None)?;
    // A repository's GGUF files are one model; those of a folder may be anything.
    let ggufs: Vec<&str> = names
        .iter()
        .map(String::as_str)
        .filter(|name| choose::is_whole_gguf(name))
        .collect();
    if !choose::has_companions(entry) && ggufs.len() > 1 {
        return Err(choose::several_models(&place, &ggufs));
    }
    let files = open_file(&folder.join(entry))?;
    Ok(ModelFiles {
        weights: files.weights,
        digest: files.digest,
        ..without_weights
    })
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Container {
    Gguf,
    Safetensors,
}

/// What the file's first bytes say that it is.
pub fn container(path: &Path) -> Result<Option<Container>> {
    let mut start = Vec::new();
    File::open(path)
        .and_then(|file| file.take(9).read_to_end(&mut start))
        .map_err(at(path))?;
    Ok(match start[..] {
        [b'G', b'G', b'U', b'F', ..] => Some(Container::Gguf),
        [_, _, _, _, 0, 0, 0, 0, b'{', ..] => Some(Container::Safetensors),
        _ => None,
    })
}

fn open_file(path: &Path) -> Result<ModelFiles> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    // A damaged file goes to the reader that its name asks for, which says what is wrong with it.
    let container = container(path)?
        .or(choose::is_gguf(&name).then_some(Container::Gguf))
        .or(name
            .ends_with(".safetensors")
            .then_some(Container::Safetensors));
    let beside = |names: Vec<String>| siblings(path, &names);
    let weights = if choose::is_index(&name) {
        WeightFiles::Safetensors(beside(shards_beside(path)?)?)
    } else if container == Some(Container::Gguf) {
        let splits = choose::splits(&name);
        WeightFiles::Gguf(if splits.len() > 1 {
            beside(splits)?
        } else {
            vec![path.into()]
        })
    } else if container == Some(Container::Safetensors) {
        WeightFiles::Safetensors(with_other_shards(path, &name)?)
    } else {
        return Err(choose::needs_conversion(&path.to_string_lossy()).unwrap_or_else(|| {
            ErrorKind::InvalidFormat.because(format!(
                "{} is not a model; expected a GGUF file, a safetensors file or its index, or a model's folder",
                path.display()
            ))
        }));
    };
    let (paths, has_folder) = match &weights {
        WeightFiles::Gguf(paths) => (paths, name == choose::FOLDER_GGUF),
        WeightFiles::Safetensors(paths) => (paths, true),
    };
    Ok(ModelFiles {
        path: path.into(),
        digest: (paths.len() == 1).then(|| digest(&paths[0])).flatten(),
        weights,
        folder: has_folder.then(|| parent(path).into()),
        cached: true,
    })
}

/// One shard stands for all those of its index.
fn with_other_shards(path: &Path, name: &str) -> Result<Vec<PathBuf>> {
    let index = path.with_file_name("model.safetensors.index.json");
    if name.contains("-of-") && index.is_file() {
        let names = shards_beside(&index)?;
        if names.iter().any(|shard| shard == name) {
            return siblings(&index, &names);
        }
    }
    Ok(vec![path.into()])
}

fn shards_beside(index: &Path) -> Result<Vec<String>> {
    // A folder may let its files be read, and not be listed.
    shards(index, &names_in(parent(index)).unwrap_or_default())
}

/// The files that a safetensors index stands for, in a folder of `present`.
pub fn shards(index: &Path, present: &[String]) -> Result<Vec<String>> {
    #[derive(Deserialize)]
    struct Index {
        weight_map: HashMap<String, String>,
    }
    let names = BTreeSet::from_iter(read_json::<Index>(index)?.weight_map.into_values());
    let fault = match names.iter().find(|name| !stays_inside(name)) {
        Some(name) => format!("names {name:?}, which is outside the model's folder"),
        None if names.is_empty() => "names no tensors".into(),
        None => {
            let name = index.file_name().unwrap_or_default().to_string_lossy();
            return Ok(choose::shards(&name, Vec::from_iter(names), present));
        }
    };
    Err(ErrorKind::InvalidModelFile.because(format!("{} {fault}", index.display())))
}

fn siblings(path: &Path, names: &[String]) -> Result<Vec<PathBuf>> {
    let is_missing = |name: &&String| !path.with_file_name(name).is_file();
    if let Some(name) = names.iter().find(is_missing) {
        return Err(ErrorKind::MissingCompanionFile
            .because(format!("{} needs {name} beside it", path.display())));
    }
    Ok(names.iter().map(|name| path.with_file_name(name)).collect())
}

fn parent(path: &Path) -> &Path {
    path.parent()
        .filter(|parent| !parent.as_os_str().is_empty())
        .unwrap_or(Path::new("."))
}

/// The hub's cache and Ollama's store name a file in `blobs` by its SHA-256.
fn digest(path: &Path) -> Option<String> {
    let target = path.canonicalize().ok()?;
    let name = target.file_name()?.to_str()?.trim_start_matches("sha256-");
    (target.parent()?.ends_with("blobs") && is_hash(name, 64)).then(|| name.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn folder(files: &[(&str, &str)]) -> tempfile::TempDir {
        let folder = tempfile::tempdir().unwrap();
        for (name, content) in files {
            fs::write(folder.path().join(name), content).unwrap();
        }
        folder
    }

    #[test]
    fn any_split_stands_for_all_and_a_missing_one_is_named() {
        let names = ["m-00001-of-00002.gguf", "m-00002-of-00002.gguf"];
        let folder = folder(&names.map(|name| (name, "GGUF")));
        let paths = names.map(|name| folder.path().join(name));
        for path in [folder.path(), &paths[0], &paths[1]] {
            assert_eq!(
                open(path, Need::Model).unwrap().weights,
                WeightFiles::Gguf(paths.to_vec())
            );
        }
        fs::remove_file(&paths[1]).unwrap();
        let error = open(&paths[0], Need::Model).unwrap_err();
        assert_eq!(error.kind, ErrorKind::MissingCompanionFile);
        assert!(error.message.contains(names[1]));
    }

    #[test]
    fn an_index_cannot_lead_out_of_its_folder() {
        for name in [
            "../other.safetensors",
            "/other.safetensors",
            "a/../../b",
            "C:b",
        ] {
            let index = format!(r#"{{"weight_map": {{"w": "{name}"}}}}"#);
            let folder = folder(&[("model.safetensors.index.json", &index)]);
            let error = open(folder.path(), Need::Model).unwrap_err();
            assert!(error.message.contains("outside"));
        }
    }

    #[test]
    fn what_is_no_model_is_refused_with_its_cause() {
        let folder = folder(&[
            ("m.apr", "APR"),
            ("m.bin", "PK"),
            ("notes", "text"),
            ("a-Q8_0.gguf", "GGUF"),
            ("b-Q4_0.gguf", "GGUF"),
        ]);
        for (name, cause) in [
            ("m.apr", "apr export"),
            ("m.bin", "save_pretrained"),
            ("notes", "not a model"),
            ("", "several models"),
            ("absent.gguf", "no such file"),
        ] {
            let error = open(&folder.path().join(name), Need::Model).unwrap_err();
            assert!(error.message.contains(cause), "{name}: {error}");
        }
    }
}
