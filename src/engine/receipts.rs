//! Remembered passes of the parity check, one line each in a file of the user's cache.

use std::io;
use std::path::{Path, PathBuf};
use std::{env, fs};

use sha2::{Digest, Sha256};

use crate::store;

const MAX_RECEIPTS: usize = 256;
const FILE_NAME: &str = "parity-passes";

pub struct Receipt {
    path: PathBuf,
    key: String,
}

impl Receipt {
    /// Names this build, the device and the model. `None` if a file cannot be read.
    pub fn new(folder: &Path, model_files: &[PathBuf], device: &str) -> Option<Self> {
        let program = env::current_exe().and_then(fs::metadata).ok()?;
        let build = (program.len(), program.modified().ok()?);
        let mut hasher = Sha256::new_with_prefix(format!("{device} {build:?}"));
        for path in model_files {
            store::hash_weights(&fs::File::open(path).ok()?, &mut hasher).ok()?;
        }
        Some(Self {
            path: folder.join(FILE_NAME),
            key: hex::encode(hasher.finalize()),
        })
    }

    fn read(&self) -> String {
        fs::read_to_string(&self.path).unwrap_or_default()
    }

    pub fn exists(&self) -> bool {
        self.read().lines().any(|key| key == self.key)
    }

    /// Adds the receipt, or after a failed check takes it away.
    pub fn record(&self, passed: bool) -> io::Result<()> {
        let old = self.read();
        let others = old.lines().filter(|key| *key != self.key);
        let keys = passed.then_some(&*self.key).into_iter().chain(others);
        let keys = Vec::from_iter(keys.take(MAX_RECEIPTS));
        store::replace(&self.path, keys.join("\n").as_bytes())
    }
}
