//! A model of the Hugging Face hub, from the cache if it is there.

use std::path::Path;

use serde::Deserialize;
use serde_json::Value;
use ureq::http::Method;

use super::cache::Cache;
use super::choose::{self, COMPANIONS, STANDARD_ENTRIES};
use super::download::{self, Checksum, Download};
use super::files::{is_hash, stays_inside};
use super::http::{self, Client};
use super::name::HubName;
use super::settings::Settings;
use super::{ModelFiles, Need, Precheck, Progress, address, local, read_json};
use crate::error::{ErrorKind, Result};

const TEMPLATE: &str = "chat_template.jinja";

pub fn resolve(
    name: &HubName,
    need: Need,
    settings: &Settings,
    precheck: Precheck,
    progress: &mut dyn FnMut(Progress),
) -> Result<ModelFiles> {
    let cache = Cache::new(settings, &name.repository)?;
    let unsure = match cached(name, need, &cache, settings.offline) {
        Cached::Whole(files) => return Ok(files),
        Cached::WithoutTemplate { commit, files } => Some((commit, files)),
        Cached::No => None,
    };
    settings.require_network(&name.to_string())?;
    let hub = Hub {
        client: Client::new(settings, progress)?,
        endpoint: &settings.endpoint,
        name,
        cache,
        precheck,
    };
    if let Some((commit, files)) = unsure {
        return hub.add_template(&commit, files);
    }
    Ok(ModelFiles {
        cached: false,
        ..hub.fetch(need)?
    })
}

enum Cached {
    Whole(ModelFiles),
    /// Another tool left no chat template, and nothing says that the repository has none.
    WithoutTemplate {
        commit: String,
        files: ModelFiles,
    },
    No,
}

fn cached(name: &HubName, need: Need, cache: &Cache, offline: bool) -> Cached {
    let Some(commit) = cache.commit(&name.revision) else {
        return Cached::No;
    };
    let snapshot = cache.snapshot(&commit);
    let open = |names: &[String]| {
        let selection = Selection::new(name, names, need).ok()?;
        let complete = (selection.companions.iter()).all(|name| snapshot.join(name).is_file());
        complete.then(|| selection.open(&snapshot, need).ok())?
    };
    match cache.listing(&commit).map(|listing| open(&listing)) {
        Some(Some(files)) => return Cached::Whole(files),
        Some(None) if !offline => return Cached::No,
        _ => {}
    }
    // Another tool filled the cache, perhaps with the weights alone.
    let Some(files) = open(&cache.present(&commit)) else {
        return Cached::No;
    };
    let has = |names: [&str; 3]| names.iter().all(|name| files.companion(name).is_some());
    // A model that only scores has these in place of the usual files.
    let is_scorer = has([
        "rl_agent_config.json",
        "encoder/config.json",
        "tokenizer/tokenizer.json",
    ]);
    if offline || files.folder.is_none() || is_scorer {
        Cached::Whole(files)
    } else if !has(["config.json", "tokenizer.json", "tokenizer_config.json"]) {
        Cached::No
    } else if need == Need::Tokenizer
        || has_template(&files)
        || cache.is_known_absent(&commit, &template_path(name))
    {
        Cached::Whole(files)
    } else {
        Cached::WithoutTemplate { commit, files }
    }
}

fn has_template(files: &ModelFiles) -> bool {
    let config = files.companion("tokenizer_config.json");
    let config = config.and_then(|path| read_json::<Value>(&path).ok());
    files.companion(TEMPLATE).is_some()
        || config.is_some_and(|config| !config["chat_template"].is_null())
}

fn template_path(name: &HubName) -> String {
    name.folder_and_file().0 + TEMPLATE
}

/// The files of a repository that a name asks for.
struct Selection {
    /// Empty, or ending in a slash.
    folder: String,
    /// The weight file or index; `None` where the tokenizer is enough.
    entry: Option<String>,
    companions: Vec<String>,
}

impl Selection {
    fn new(name: &HubName, names: &[String], need: Need) -> Result<Self> {
        let (folder, file) = name.folder_and_file();
        let inside = inside(&folder, names);
        let entry = match file {
            Some(file) => file,
            None => choose::entry(&name.repository, &inside, name.quant.as_deref())?,
        };
        let companions = COMPANIONS.into_iter().filter(|companion| {
            choose::has_companions(entry) && inside.iter().any(|name| name == companion)
        });
        Ok(Self {
            entry: (need == Need::Model || choose::is_gguf(entry))
                .then(|| format!("{folder}{entry}")),
            companions: companions
                .map(|companion| format!("{folder}{companion}"))
                .collect(),
            folder,
        })
    }

    fn open(&self, snapshot: &Path, need: Need) -> Result<ModelFiles> {
        let path = self.entry.as_ref().unwrap_or(&self.folder);
        let mut files = local::open(&snapshot.join(path), need)?;
        // People expect the folder, if it means the same model.
        let folder = (files.folder.as_ref()).and_then(|folder| local::open(folder, need).ok());
        if let Some(folder) = folder.filter(|folder| folder.weights == files.weights) {
            files.path = folder.path;
        }
        Ok(files)
    }
}

/// The names under `folder`, without it.
fn inside(folder: &str, names: &[String]) -> Vec<String> {
    let relative = |name: &String| Some(name.strip_prefix(folder)?.into());
    names.iter().filter_map(relative).collect()
}

struct Hub<'a> {
    client: Client<'a>,
    endpoint: &'a str,
    name: &'a HubName,
    cache: Cache,
    precheck: Precheck,
}

#[derive(Default)]
struct FileMetadata {
    commit: Option<String>,
    checksum: Option<Checksum>,
    size: Option<u64>,
}

impl Hub<'_> {
    /// From the cached commit, so that no weights are fetched again.
    fn add_template(&self, commit: &str, files: ModelFiles) -> Result<ModelFiles> {
        let path = template_path(self.name);
        // A base model has none, and must still start at once on a machine with no network.
        self.client.reconnects.set(false);
        let url = self.url(commit, &path);
        let Ok(response) = self.client.follow(Method::HEAD, &url, &[], |_| true) else {
            return Ok(files);
        };
        // A server that lacks the whole repository also answers 404.
        let config = self.name.folder_and_file().0 + "config.json";
        if response.status() == 404 && self.metadata(commit, &config).is_ok() {
            // The cache may be read-only, and the mark only saves a request.
            self.cache.mark_absent(commit, &path).ok();
        }
        if response.status().is_client_error() {
            return Ok(files);
        }
        self.download(commit, &path)?;
        Ok(ModelFiles {
            cached: false,
            ..files
        })
    }

    fn fetch(&self, need: Need) -> Result<ModelFiles> {
        if let Some(refusal) = self.name.path.as_deref().and_then(choose::needs_conversion) {
            return Err(refusal);
        }
        let (listed, is_whole) = match self.list() {
            // Some mirrors serve files but no listing.
            Err(error) if error.kind == ErrorKind::HttpNotFound => {
                (self.probe()?.ok_or(error), self.name.path.is_none())
            }
            listed => (listed, true),
        };
        let (commit, names) = listed?;
        if is_whole {
            self.cache.save_listing(&commit, &names)?;
        }
        let selection = Selection::new(self.name, &names, need)?;
        let snapshot = self.cache.snapshot(&commit);
        let get = |file: &String| self.download(&commit, file);
        selection.companions.iter().try_for_each(get)?;
        if let Some(entry) = &selection.entry {
            if !choose::is_gguf(entry) {
                (self.precheck.settings)(&ModelFiles {
                    path: self.name.to_string().into(),
                    ..ModelFiles::without_weights(&snapshot.join(&selection.folder))
                })?;
            }
            choose::splits(entry).iter().try_for_each(get)?;
            if choose::is_index(entry) {
                let present = inside(&selection.folder, &names);
                let shards = local::shards(&snapshot.join(entry), &present)?;
                shards
                    .iter()
                    .try_for_each(|shard| get(&format!("{}{shard}", selection.folder)))?;
            }
        }
        // Last, so that an interrupted update leaves the earlier commit in use.
        self.cache.save_commit(&self.name.revision, &commit)?;
        selection.open(&snapshot, need)
    }

    /// The revision's commit and its files.
    fn list(&self) -> Result<(String, Vec<String>)> {
        #[derive(Deserialize)]
        struct Listing {
            sha: String,
            siblings: Vec<Sibling>,
        }
        #[derive(Deserialize)]
        struct Sibling {
            rfilename: String,
        }
        let revision = address::escape_segment(&self.name.revision);
        let url = format!(
            "{}/api/models/{}/revision/{revision}",
            self.endpoint, self.name.repository
        );
        let body = self.client.read(&url)?;
        let listing: Listing = serde_json::from_slice(&body).map_err(|error| {
            http::failure(&url, format!("the answer is not a list of files: {error}"))
        })?;
        if !is_hash(&listing.sha, 40) {
            let cause = format!("{:?} is not a commit", listing.sha);
            return Err(http::failure(&url, cause));
        }
        let names = listing.siblings.into_iter().map(|it| it.rfilename);
        let names = names.filter(|name| stays_inside(name)).collect();
        Ok((listing.sha, names))
    }

    /// As `list`, by asking for the file that was named and for those with standard names.
    fn probe(&self) -> Result<Option<(String, Vec<String>)>> {
        let (folder, file) = self.name.folder_and_file();
        let mut commit = None;
        let mut exists =
            |name: &str| match self.metadata(&self.name.revision, &format!("{folder}{name}")) {
                Ok(metadata) => {
                    commit = commit.take().or(metadata.commit);
                    Ok(Some(format!("{folder}{name}")))
                }
                Err(error) if error.kind == ErrorKind::HttpNotFound => Ok(None),
                Err(error) => Err(error),
            };
        let entries = file.map_or(STANDARD_ENTRIES.to_vec(), |file| vec![file]);
        let first = entries.into_iter().find_map(|it| exists(it).transpose());
        let Some(entry) = first.transpose()? else {
            return Ok(None);
        };
        let mut names = Vec::new();
        if choose::has_companions(&entry) {
            for companion in COMPANIONS {
                names.extend(exists(companion)?);
            }
        }
        names.push(entry);
        let commit = commit.ok_or_else(|| {
            let cause = format!("it names no commit for {}", self.name);
            http::failure(self.endpoint, cause)
        })?;
        Ok(Some((commit, names)))
    }

    fn url(&self, revision: &str, file: &str) -> String {
        let revision = address::escape_segment(revision);
        let file = address::escape_path(file);
        let (endpoint, repository) = (self.endpoint, &self.name.repository);
        format!("{endpoint}/{repository}/resolve/{revision}/{file}")
    }

    /// The hub's own headers come with its redirect; the ETag of the storage behind it is no checksum.
    fn metadata(&self, revision: &str, file: &str) -> Result<FileMetadata> {
        let url = self.url(revision, file);
        let mut metadata = FileMetadata::default();
        let response = self.client.follow(Method::HEAD, &url, &[], |response| {
            let header = |name| http::header(response, name);
            let commit = header("x-repo-commit").filter(|commit| is_hash(commit, 40));
            metadata.commit = metadata.commit.take().or(commit.map(Into::into));
            metadata.checksum = header("x-linked-etag")
                .or_else(|| header("etag"))
                .and_then(Checksum::from_etag);
            metadata.size = metadata.size.or(http::announced_size(response));
            metadata.checksum.is_none()
                && header("location")
                    .is_some_and(|next| next.starts_with('/') || next.starts_with(self.endpoint))
        })?;
        http::accepted(&url, response).map(|_| metadata)
    }

    fn download(&self, commit: &str, file: &str) -> Result<()> {
        let is_cached = || self.cache.snapshot(commit).join(file).is_file();
        if is_cached() {
            return Ok(());
        }
        let url = self.url(commit, file);
        let FileMetadata { checksum, size, .. } = self.metadata(commit, file)?;
        let blob = checksum
            .as_ref()
            .map_or_else(|| download::key(&url), |checksum| checksum.hex().into());
        let _lock = download::lock(&self.cache.lock(&blob))?;
        // Without links, the process that held the lock has moved the blob away.
        if is_cached() {
            return Ok(());
        }
        let download = Download {
            url: &url,
            name: file,
            checksum: checksum.as_ref(),
            size: size.filter(|_| checksum.is_none()),
            precheck: self.precheck,
            target: &self.cache.blob(&blob),
        };
        let is_new = !download.target.is_file();
        download.run(&self.client)?;
        self.cache.place(commit, file, &blob, is_new)
    }
}
