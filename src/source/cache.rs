//! One repository in the Hugging Face cache, laid out as `huggingface_hub` lays it out.

use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::files::{at, create_parent, is_hash};
use super::settings::Settings;
use crate::error::Result;

/// Folders deeper than this hold no model that a name can reach.
const MAX_DEPTH: usize = 4;

pub struct Cache {
    folder: PathBuf,
    locks: PathBuf,
    links: bool,
}

impl Cache {
    pub fn new(settings: &Settings, repository: &str) -> Result<Self> {
        let root = settings.cache()?;
        let name = format!("models--{}", repository.replace('/', "--"));
        Ok(Self {
            folder: root.join(&name),
            locks: root.join(".locks").join(name),
            links: settings.links,
        })
    }

    /// The commit that `revision` stood for when it was last fetched.
    pub fn commit(&self, revision: &str) -> Option<String> {
        if is_hash(revision, 40) {
            return Some(revision.into());
        }
        let commit = fs::read_to_string(self.folder.join("refs").join(revision)).ok()?;
        is_hash(commit.trim(), 40).then(|| commit.trim().into())
    }

    pub fn save_commit(&self, revision: &str, commit: &str) -> Result<()> {
        if revision == commit {
            return Ok(());
        }
        replace(&self.folder.join("refs").join(revision), commit.as_bytes())
    }

    pub fn snapshot(&self, commit: &str) -> PathBuf {
        self.folder.join("snapshots").join(commit)
    }

    pub fn blob(&self, name: &str) -> PathBuf {
        self.folder.join("blobs").join(name)
    }

    pub fn lock(&self, blob: &str) -> PathBuf {
        self.locks.join(format!("{blob}.lock"))
    }

    /// Makes `blob` the snapshot's file `name`. Where there can be no link, a blob that `is_new`
    /// is moved there; any other is copied, since other snapshots may lead to it.
    pub fn place(&self, commit: &str, name: &str, blob: &str, is_new: bool) -> Result<()> {
        let path = self.snapshot(commit).join(name);
        create_parent(&path)?;
        if path.is_symlink() && !path.exists() {
            fs::remove_file(&path).ok();
        }
        if self.links && self.link(&path, name, blob).is_ok() {
            Ok(())
        } else if is_new {
            fs::rename(self.blob(blob), &path).map_err(at(&path))
        } else {
            let blob = self.blob(blob);
            replace(&path, fs::File::open(&blob).map_err(at(&blob))?)
        }
    }

    #[cfg(unix)]
    fn link(&self, path: &Path, name: &str, blob: &str) -> io::Result<()> {
        let up = "../".repeat(2 + name.matches('/').count());
        std::os::unix::fs::symlink(format!("{up}blobs/{blob}"), path)
    }

    /// Windows grants symbolic links only to administrators.
    #[cfg(not(unix))]
    fn link(&self, path: &Path, _: &str, blob: &str) -> io::Result<()> {
        fs::hard_link(self.blob(blob), path)
    }

    /// Whether the hub has said that there is no such file.
    pub fn is_known_absent(&self, commit: &str, name: &str) -> bool {
        self.absence_mark(commit, name).is_file()
    }

    pub fn mark_absent(&self, commit: &str, name: &str) -> Result<()> {
        replace(&self.absence_mark(commit, name), io::empty())
    }

    fn absence_mark(&self, commit: &str, name: &str) -> PathBuf {
        self.folder.join(".no_exist").join(commit).join(name)
    }

    /// The repository's files, if tenon has seen them. With these, a name means the same file
    /// whatever else is cached.
    pub fn listing(&self, commit: &str) -> Option<Vec<String>> {
        let text = fs::read_to_string(self.listing_path(commit)).ok()?;
        Some(text.lines().map(Into::into).collect())
    }

    pub fn save_listing(&self, commit: &str, names: &[String]) -> Result<()> {
        replace(&self.listing_path(commit), names.join("\n").as_bytes())
    }

    fn listing_path(&self, commit: &str) -> PathBuf {
        self.folder.join(".tenon").join(commit)
    }

    /// The files that are in the snapshot, whichever tool put them there.
    pub fn present(&self, commit: &str) -> Vec<String> {
        let mut names = Vec::new();
        let mut folders = vec![String::new()];
        while let Some(folder) = folders.pop() {
            let entries = fs::read_dir(self.snapshot(commit).join(&folder));
            for entry in entries.into_iter().flatten().flatten() {
                let name = format!("{folder}{}", entry.file_name().to_string_lossy());
                if entry.path().is_file() {
                    names.push(name);
                } else if name.matches('/').count() < MAX_DEPTH {
                    folders.push(name + "/");
                }
            }
        }
        names
    }
}

fn replace(path: &Path, content: impl Read) -> Result<()> {
    crate::store::replace(path, content).map_err(at(path))
}
