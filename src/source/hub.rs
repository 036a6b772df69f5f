//! A model of the Hugging Face hub, from the cache if it is there.

use std::path::Path;

use serde::Deserialize;
use ureq::http::Method;

use super::cache::Cache;
use super::choose::{self, COMPANIONS, STANDARD_ENTRIES};
use super::download::{self, Checksum, Download};
use super::files::{is_hash, stays_inside};
use super::http::{self, Client};
use super::name::HubName;
use super::settings::Settings;
use super::{ModelFiles, Need, Progress, local};
use crate::error::{ErrorKind, Result};

pub fn resolve(
    name: &HubName,
    need: Need,
    settings: &Settings,
    progress: &mut dyn FnMut(Progress),
) -> Result<ModelFiles> {
    let cache = Cache::new(&settings.cache()?, &name.repository);
    if let Some(files) = cached(name, need, &cache, settings.offline) {
        return Ok(files);
    }
    settings.require_network(&name.to_string())?;
    let hub = Hub {
        client: Client::new(settings)?,
        endpoint: &settings.endpoint,
        name,
        cache,
    };
    Ok(ModelFiles {
        cached: false,
        ..hub.fetch(need, progress)?
    })
}

fn cached(name: &HubName, need: Need, cache: &Cache, offline: bool) -> Option<ModelFiles> {
    let commit = cache.commit(&name.revision)?;
    let snapshot = cache.snapshot(&commit);
    let open = |names: &[String]| {
        let selection = Selection::new(name, names, need).ok()?;
        let complete = selection
            .companions
            .iter()
            .all(|name| snapshot.join(name).is_file());
        complete.then(|| selection.open(&snapshot, need).ok())?
    };
    let exact = cache.listing(&commit).map(|listing| open(&listing));
    if !offline && let Some(files) = exact {
        return files;
    }
    // Another tool filled the cache, perhaps with the weights alone.
    exact
        .flatten()
        .or_else(|| open(&cache.present(&commit)))
        .filter(|files| {
            let has = |name| files.companion(name).is_some();
            offline
                || files.folder.is_none()
                || [
                    ["config.json", "tokenizer.json", "tokenizer_config.json"],
                    [
                        "rl_agent_config.json",
                        "encoder/config.json",
                        "tokenizer/tokenizer.json",
                    ],
                ]
                .into_iter()
                .any(|needed| needed.into_iter().all(has))
        })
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
        let inside: Vec<String> = names
            .iter()
            .filter_map(|name| Some(name.strip_prefix(&folder)?.into()))
            .collect();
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
        let folder = files
            .folder
            .as_ref()
            .and_then(|folder| local::open(folder, need).ok());
        if let Some(folder) = folder.filter(|folder| folder.weights == files.weights) {
            files.path = folder.path;
        }
        Ok(files)
    }
}

struct Hub<'a> {
    client: Client,
    endpoint: &'a str,
    name: &'a HubName,
    cache: Cache,
}

#[derive(Default)]
struct FileFacts {
    commit: Option<String>,
    checksum: Option<Checksum>,
}

impl Hub<'_> {
    fn fetch(&self, need: Need, progress: &mut dyn FnMut(Progress)) -> Result<ModelFiles> {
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
        let mut get = |file: &String| self.download(&commit, file, progress);
        selection.companions.iter().try_for_each(&mut get)?;
        if let Some(entry) = &selection.entry {
            choose::splits(entry).iter().try_for_each(&mut get)?;
            if choose::is_index(entry) {
                let shards = local::shards(&snapshot.join(entry))?;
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
        let revision = http::escape_segment(&self.name.revision);
        let url = format!(
            "{}/api/models/{}/revision/{revision}",
            self.endpoint, self.name.repository
        );
        let mut response = http::accepted(&url, self.client.get(&url, &[])?)?;
        let body = response
            .body_mut()
            .read_to_vec()
            .map_err(|error| http::failure(&url, error))?;
        let listing: Listing = serde_json::from_slice(&body).map_err(|error| {
            http::failure(&url, format!("the answer is not a list of files: {error}"))
        })?;
        if !is_hash(&listing.sha, 40) {
            return Err(http::failure(
                &url,
                format!("{:?} is not a commit", listing.sha),
            ));
        }
        let names = listing
            .siblings
            .into_iter()
            .map(|sibling| sibling.rfilename);
        Ok((
            listing.sha,
            names.filter(|name| stays_inside(name)).collect(),
        ))
    }

    /// As `list`, by asking for the file that was named and for those with standard names.
    fn probe(&self) -> Result<Option<(String, Vec<String>)>> {
        let (folder, file) = self.name.folder_and_file();
        let mut commit = None;
        let mut exists =
            |name: &str| match self.facts(&self.name.revision, &format!("{folder}{name}")) {
                Ok(facts) => {
                    commit = commit.take().or(facts.commit);
                    Ok(Some(format!("{folder}{name}")))
                }
                Err(error) if error.kind == ErrorKind::HttpNotFound => Ok(None),
                Err(error) => Err(error),
            };
        let entries = file.map_or(STANDARD_ENTRIES.to_vec(), |file| vec![file]);
        let Some(entry) = entries
            .into_iter()
            .find_map(|entry| exists(entry).transpose())
            .transpose()?
        else {
            return Ok(None);
        };
        let mut names = Vec::new();
        for companion in COMPANIONS
            .into_iter()
            .filter(|_| choose::has_companions(&entry))
        {
            names.extend(exists(companion)?);
        }
        names.push(entry);
        let commit = commit.ok_or_else(|| {
            http::failure(
                self.endpoint,
                format!("it names no commit for {}", self.name),
            )
        })?;
        Ok(Some((commit, names)))
    }

    fn url(&self, revision: &str, file: &str) -> String {
        let (revision, file) = (http::escape_segment(revision), http::escape_path(file));
        format!(
            "{}/{}/resolve/{revision}/{file}",
            self.endpoint, self.name.repository
        )
    }

    /// The hub's own headers come with its redirect; the ETag of the storage behind it is no checksum.
    fn facts(&self, revision: &str, file: &str) -> Result<FileFacts> {
        let url = self.url(revision, file);
        let mut facts = FileFacts::default();
        let response = self.client.follow(Method::HEAD, &url, &[], |response| {
            let header = |name| http::header(response, name);
            let commit = header("x-repo-commit").filter(|commit| is_hash(commit, 40));
            facts.commit = facts.commit.take().or(commit.map(Into::into));
            facts.checksum = header("x-linked-etag")
                .or_else(|| header("etag"))
                .and_then(Checksum::from_etag);
            facts.checksum.is_none()
                && header("location")
                    .is_some_and(|next| next.starts_with('/') || next.starts_with(self.endpoint))
        })?;
        http::accepted(&url, response).map(|_| facts)
    }

    fn download(&self, commit: &str, file: &str, progress: &mut dyn FnMut(Progress)) -> Result<()> {
        if self.cache.snapshot(commit).join(file).is_file() {
            return Ok(());
        }
        let url = self.url(commit, file);
        let checksum = self.facts(commit, file)?.checksum;
        let blob = checksum
            .as_ref()
            .map_or_else(|| download::key(&url), |checksum| checksum.hex().into());
        let download = Download {
            url: &url,
            name: file,
            checksum: checksum.as_ref(),
            target: &self.cache.blob(&blob),
            lock: &self.cache.lock(&blob),
        };
        download.run(&self.client, progress)?;
        self.cache.link(commit, file, &blob)
    }
}
