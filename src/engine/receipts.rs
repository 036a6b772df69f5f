//! Remembered passes of the parity check, one line each in a file of the user's cache.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::{env, fs};

use sha2::{Digest, Sha256};

const MAX_RECEIPTS: usize = 256;
const FILE_NAME: &str = "parity-passes";

/// The folder for remembered passes in the user's cache.
pub fn receipt_folder() -> Option<PathBuf> {
    let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    let cache = cache.filter(|path| path.is_absolute());
    Some((cache.or_else(|| Some(env::home_dir()?.join(".cache")))?).join("tenon"))
}

pub struct Receipt {
    folder: PathBuf,
    key: String,
}

impl Receipt {
    /// Files, this program among them, are told apart by path, size and time, since hashing a model
    /// would take longer than the check. `None` if one cannot be looked at.
    pub fn new(folder: &Path, model_files: &[PathBuf], device: &str) -> Option<Self> {
        let mut hasher = Sha256::new_with_prefix(device);
        for path in model_files.iter().chain([&env::current_exe().ok()?]) {
            let (path, file) = (path.canonicalize().ok()?, path.metadata().ok()?);
            hasher.update(format!("{:?}", (path, file.len(), file.modified().ok()?)));
        }
        Some(Self {
            folder: folder.into(),
            key: hex::encode(hasher.finalize()),
        })
    }

    fn read(&self) -> String {
        fs::read_to_string(self.folder.join(FILE_NAME)).unwrap_or_default()
    }

    pub fn exists(&self) -> bool {
        self.read().lines().any(|key| key == self.key)
    }

    /// Adds the receipt, or after a failed check takes it away.
    pub fn record(&self, passed: bool) -> io::Result<()> {
        let old = self.read();
        let others = old.lines().filter(|key| *key != self.key);
        let keys = passed.then_some(&*self.key).into_iter().chain(others);
        fs::create_dir_all(&self.folder)?;
        let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
        for key in keys.take(MAX_RECEIPTS) {
            writeln!(file, "{key}")?;
        }
        file.persist(self.folder.join(FILE_NAME))?;
        Ok(())
    }
}
