//! Keeps the finished results that wait behind a slow line safe from a crash, in a file beside the
//! results. It holds them in any order, and exists only while some are waiting.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use super::records::{self, Order, fault};
use crate::error::Result;
use crate::store::sync_folder_of;

pub struct Journal {
    path: PathBuf,
    file: Option<File>,
    /// The lines that it holds, and their size. Some may have been written since.
    lines: BTreeSet<u64>,
    bytes: usize,
}

impl Journal {
    pub fn new(path: PathBuf) -> Self {
        Self {
            path,
            file: None,
            lines: BTreeSet::new(),
            bytes: 0,
        }
    }

    /// The records that an earlier run left, by line.
    pub fn recover(path: &Path) -> Result<BTreeMap<u64, Vec<u8>>> {
        let records = records::read(path, Order::Any)?;
        (records.map(|record| record.map(|record| (record.line, record.bytes)))).collect()
    }

    /// Makes `waiting` durable, and may forget any other record.
    pub fn hold(&mut self, waiting: &[(u64, &[u8])]) -> Result<()> {
        self.update(waiting).map_err(fault("write", &self.path))
    }

    fn update(&mut self, waiting: &[(u64, &[u8])]) -> io::Result<()> {
        if waiting.is_empty() {
            let removed = self.file.take().map(|_| fs::remove_file(&self.path));
            return removed.unwrap_or(Ok(()));
        }
        let needed: usize = waiting.iter().map(|(_, record)| record.len()).sum();
        let file = match self.file.take() {
            Some(file) if self.bytes <= 2 * needed => self.append(&file, waiting).map(|()| file)?,
            _ => {
                (self.lines, self.bytes) = Default::default();
                let fresh = NamedTempFile::new_in(self.path.parent().unwrap_or(Path::new(".")))?;
                self.append(fresh.as_file(), waiting)?;
                let file = fresh.persist(&self.path)?;
                sync_folder_of(&self.path).map(|()| file)?
            }
        };
        self.file = Some(file);
        Ok(())
    }

    fn append(&mut self, file: &File, waiting: &[(u64, &[u8])]) -> io::Result<()> {
        let (mut writer, before) = (BufWriter::new(file), self.bytes);
        for (_, record) in waiting.iter().filter(|(line, _)| self.lines.insert(*line)) {
            writer.write_all(record)?;
            self.bytes += record.len();
        }
        writer.flush()?;
        match self.bytes > before {
            true => file.sync_data(),
            false => Ok(()),
        }
    }
}
