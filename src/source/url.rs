//! A model at a plain URL, with the splits, shards and companions that lie beside it.

use std::fs;

use percent_encoding::percent_decode_str;

use super::download::{self, Download};
use super::files::{at, stays_inside};
use super::http::{self, Client};
use super::settings::Settings;
use super::{ModelFiles, Need, Progress, choose, local};
use crate::error::{ErrorKind, Result};

pub fn resolve(
    url: &str,
    need: Need,
    settings: &Settings,
    progress: &mut dyn FnMut(Progress),
) -> Result<ModelFiles> {
    let (base, last) = http::shown(url).rsplit_once('/').unwrap_or_default();
    let decoded = percent_decode_str(last).decode_utf8_lossy();
    let entry = if stays_inside(&decoded) && !decoded.contains('/') {
        &*decoded
    } else {
        "model"
    };
    if let Some(refusal) = choose::needs_conversion(entry) {
        return Err(refusal);
    }
    let (root, key) = (settings.cache()?, download::key(url));
    let folder = root.join(".tenon-urls").join(&key);
    let lock = root.join(".locks").join(".tenon-urls").join(key);
    if let Ok(files) = local::open(&folder.join(entry), need) {
        return Ok(files);
    }
    settings.require_network(http::shown(url))?;
    let client = Client::new(settings)?;
    let mut get = |name: &str| {
        let address = if name == entry {
            url.into()
        } else {
            format!("{base}/{}", http::escape_path(name))
        };
        let download = Download {
            url: &address,
            name,
            checksum: None,
            target: &folder.join(name),
            lock: &lock,
        };
        download.run(&client, progress)
    };
    // Companions first: the weights' presence then means that the model is whole.
    if entry.contains(".safetensors") {
        for companion in choose::COMPANIONS {
            match get(companion) {
                Err(error) if error.kind != ErrorKind::HttpNotFound => return Err(error),
                _ => {}
            }
        }
    }
    choose::splits(entry)
        .iter()
        .try_for_each(|split| get(split))?;
    let path = folder.join(entry);
    if choose::is_index(entry) {
        local::shards(&path)?
            .iter()
            .try_for_each(|shard| get(shard))?;
    } else if local::container(&path)?.is_none() {
        fs::remove_file(&path).map_err(at(&path))?;
        return Err(ErrorKind::InvalidFormat.because(format!(
            "{} gave neither GGUF nor safetensors; if it is a web page, use the link that downloads the file",
            http::shown(url)
        )));
    }
    Ok(ModelFiles {
        cached: false,
        ..local::open(&path, need)?
    })
}
