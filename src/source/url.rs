//! A model at a plain URL, with the splits, shards and companions that lie beside it.

use percent_encoding::percent_decode_str;

use super::download::{self, Download};
use super::files::stays_inside;
use super::http::Client;
use super::settings::Settings;
use super::{ModelFiles, Need, Precheck, Progress, address, choose, local};
use crate::error::{ErrorKind, Result};

pub fn resolve(
    url: &str,
    need: Need,
    settings: &Settings,
    precheck: Precheck,
    progress: &mut dyn FnMut(Progress),
) -> Result<ModelFiles> {
    let path = address::without_query(url);
    let (base, last) = path.rsplit_once('/').unwrap_or_default();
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
    settings.require_network(&address::shown(url))?;
    let client = Client::new(settings, progress)?;
    let _lock = download::lock(&lock)?;
    let get = |name: &str| {
        let address = if name == entry {
            url.into()
        } else {
            format!("{base}/{}", address::escape_path(name))
        };
        let download = Download {
            url: &address,
            name,
            checksum: None,
            size: None,
            precheck,
            target: &folder.join(name),
        };
        download.run(&client)
    };
    // Companions first: the weights' presence then means that the model is whole.
    if entry.contains(".safetensors") {
        for companion in choose::COMPANIONS {
            match get(companion) {
                Err(error) if error.kind != ErrorKind::HttpNotFound => return Err(error),
                _ => {}
            }
        }
        (precheck.settings)(&ModelFiles::without_weights(&folder))?;
    }
    for split in choose::splits(entry) {
        get(&split)?;
    }
    let path = folder.join(entry);
    if choose::is_index(entry) {
        local::shards(&path, &[])?
            .iter()
            .try_for_each(|shard| get(shard))?;
    }
    Ok(ModelFiles {
        cached: false,
        ..local::open(&path, need)?
    })
}
