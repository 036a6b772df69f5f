//! The `--output` file: locked, synced, and safe to resume after a crash at any moment.
//!
//! New records are appended when they follow every kept one. Otherwise old and new are merged, in
//! order, into a file beside it, which takes its place when whole. That file is at every moment a
//! beginning of the merged result, so the next run can finish the merge after a crash.

use std::fs::{self, File, TryLockError};
use std::io::{self, BufRead, BufReader, BufWriter, Seek, SeekFrom, Write};
use std::iter::Peekable;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::error::{Error, ErrorKind, Result};
use crate::report::Status;

/// A whole line of the file.
#[derive(Deserialize)]
pub struct Record {
    pub line: u64,
    pub key: String,
    /// Version 0.1.0 wrote none.
    pub files_key: Option<String>,
    status: Status,
    #[serde(skip)]
    bytes: Vec<u8>,
    /// The offset in the file just after it.
    #[serde(skip)]
    end: u64,
}

pub type Records = Peekable<Box<dyn Iterator<Item = Result<Record>> + Send>>;

/// The records that succeeded, in order.
pub fn kept(path: &Path) -> Result<Records> {
    let failed = |record: &Result<Record>| record.as_ref().is_ok_and(|r| r.status != Status::Ok);
    let kept: Box<dyn Iterator<Item = _> + Send> =
        Box::new(records(path)?.filter(move |record| !failed(record)));
    Ok(kept.peekable())
}

/// Skips what a crash leaves behind, and refuses anything else that is not a record in its place.
fn records(path: &Path) -> Result<impl Iterator<Item = Result<Record>> + Send + use<>> {
    let mut reader = BufReader::new(File::open(path).map_err(fault("read", path))?);
    let path = path.to_owned();
    let (mut row, mut end, mut last_line) = (0, 0, 0);
    let mut next = move || loop {
        let mut bytes = Vec::new();
        let size = reader.read_until(b'\n', &mut bytes);
        if size.map_err(fault("read", &path))? == 0 {
            return Ok(None);
        }
        row += 1;
        end += bytes.len() as u64;
        match serde_json::from_slice::<Record>(&bytes) {
            Ok(_) if !bytes.ends_with(b"\n") => {}
            Ok(record) if record.line > last_line => {
                last_line = record.line;
                return Ok(Some(Record {
                    bytes,
                    end,
                    ..record
                }));
            }
            Err(error) if !error.is_data() && is_torn(&bytes) => {}
            _ => {
                return Err(ErrorKind::InvalidInput.because(format!(
                    "cannot resume {}: its line {row} is not a result of tenon's in input order; \
                     the file is unchanged",
                    path.display()
                )));
            }
        }
    };
    Ok(std::iter::from_fn(move || next().transpose()))
}

/// Whether a line was cut short, or holds blocks that never reached the disk.
fn is_torn(line: &[u8]) -> bool {
    let cut = !line.ends_with(b"\n") || line.contains(&0);
    matches!(line.trim_ascii().first(), Some(b'{' | 0) if cut) || line.trim_ascii().is_empty()
}

fn fault<'a>(verb: &'a str, path: &'a Path) -> impl Fn(io::Error) -> Error + 'a {
    move |error| ErrorKind::IoError.because(format!("cannot {verb} {}: {error}", path.display()))
}

fn open_locked(path: &Path) -> Result<File> {
    let mut options = File::options();
    let file = options.write(true).create(true).truncate(false).open(path);
    let file = file.map_err(fault("write", path))?;
    match file.try_lock() {
        Ok(()) if is_still_at(&file, path).map_err(fault("lock", path))? => Ok(file),
        Err(TryLockError::Error(error)) => Err(fault("lock", path)(error)),
        _ => Err(ErrorKind::IoError.because(format!(
            "{} is being written by another run; wait for it, or name another file",
            path.display()
        ))),
    }
}

/// Another run may have replaced the file between our opening and locking it.
#[cfg(unix)]
fn is_still_at(file: &File, path: &Path) -> io::Result<bool> {
    use std::os::unix::fs::MetadataExt;
    Ok(file.metadata()?.ino() == fs::metadata(path)?.ino())
}

#[cfg(not(unix))]
fn is_still_at(file: &File, path: &Path) -> io::Result<bool> {
    Ok(file.metadata()?.len() == fs::metadata(path)?.len())
}

/// Makes a file's name durable.
fn sync_folder_of(path: &Path) -> io::Result<()> {
    match path.parent() {
        Some(folder) if cfg!(unix) => File::open(folder)?.sync_all(),
        _ => Ok(()),
    }
}

/// Where some records end.
#[derive(Clone, Copy, Default)]
struct Extent {
    lines: usize,
    last_line: u64,
    end: u64,
    /// The size of the records alone: less than `end` if something else lies among them.
    bytes: u64,
}

fn extent(mut records: impl Iterator<Item = Result<Record>>) -> Result<Extent> {
    records.try_fold(Extent::default(), |so_far, record| {
        record.map(|record| Extent {
            lines: so_far.lines + 1,
            last_line: record.line,
            end: record.end,
            bytes: so_far.bytes + record.bytes.len() as u64,
        })
    })
}

fn cut_at(file: &mut File, end: u64) -> io::Result<()> {
    file.set_len(end)?;
    file.seek(SeekFrom::Start(end)).map(drop)
}

enum Mode {
    /// The file is untouched, and its kept records end here.
    Waiting(Extent),
    Appending,
    Merging {
        old: Records,
        /// Holds the old file's lock.
        _lock: File,
    },
}

pub struct ResultsFile {
    path: PathBuf,
    writer: BufWriter<File>,
    mode: Mode,
}

impl ResultsFile {
    /// Refuses a path that a run without `--resume` would overwrite.
    pub fn check(path: &Path, resume: bool) -> Result<()> {
        let name = path.display();
        match fs::metadata(path) {
            Ok(found) if !found.is_file() => Err(ErrorKind::NotAFile.because(format!(
                "--output {name} is not a regular file; leave --output out to write to stdout"
            ))),
            Ok(found) if found.len() > 0 && !resume => Err(ErrorKind::InvalidInput.because(
                format!("{name} exists and is never overwritten; add --resume to continue it"),
            )),
            _ => Ok(()),
        }
    }

    pub fn open(path: &Path, resume: bool) -> Result<Self> {
        Self::check(path, true)?;
        let file = open_locked(path)?;
        Self::check(path, resume)?;
        let path = fs::canonicalize(path).map_err(fault("write", path))?;
        sync_folder_of(&path).map_err(fault("sync", &path))?;
        let mut results = Self {
            mode: Mode::Waiting(extent(kept(&path)?)?),
            writer: BufWriter::new(file),
            path,
        };
        let merged = results.merge_path();
        if merged.exists() {
            if !resume {
                return Err(ErrorKind::InvalidInput.because(format!(
                    "{} holds results of an earlier run; add --resume, or remove it",
                    merged.display()
                )));
            }
            results.start_merge(extent(records(&merged)?)?)?;
            results.finish()?;
            results.mode = Mode::Waiting(extent(kept(&results.path)?)?);
        }
        Ok(results)
    }

    /// How many results are kept. Known until the first line is added.
    pub fn kept_lines(&self) -> usize {
        match self.mode {
            Mode::Waiting(kept) => kept.lines,
            _ => 0,
        }
    }

    fn merge_path(&self) -> PathBuf {
        self.path.with_added_extension("merging")
    }

    /// Switches to the file beside this one, in which `done` is already merged.
    fn start_merge(&mut self, done: Extent) -> Result<()> {
        let merged = self.merge_path();
        let mut file = open_locked(&merged)?;
        fs::metadata(&self.path)
            .and_then(|old| file.set_permissions(old.permissions()))
            .and_then(|()| cut_at(&mut file, done.end))
            .and_then(|()| sync_folder_of(&merged))
            .map_err(fault("write", &merged))?;
        let mut old = kept(&self.path)?;
        while next_before(&mut old, done.last_line.saturating_add(1))?.is_some() {}
        let (lock, _) = std::mem::replace(&mut self.writer, BufWriter::new(file)).into_parts();
        self.mode = Mode::Merging { old, _lock: lock };
        Ok(())
    }

    /// Makes the writer stand just after the kept records that precede `line`.
    fn advance_to(&mut self, line: u64) -> Result<()> {
        if let Mode::Waiting(kept) = self.mode {
            if kept.last_line < line && kept.bytes == kept.end {
                cut_at(self.writer.get_mut(), kept.end).map_err(fault("write", &self.path))?;
                self.mode = Mode::Appending;
            } else {
                self.start_merge(Extent::default())?;
            }
        }
        if let Mode::Merging { old, .. } = &mut self.mode {
            while let Some(record) = next_before(old, line)? {
                let written = self.writer.write_all(&record.bytes);
                written.map_err(fault("write", &self.path))?;
            }
        }
        Ok(())
    }

    /// Adds the record of `line`, which follows every line added before.
    pub fn add(&mut self, line: u64, record: &[u8]) -> Result<()> {
        self.advance_to(line)?;
        let written = self.writer.write_all(record);
        written.map_err(fault("write", &self.path))
    }

    pub fn flush(&mut self) -> Result<()> {
        self.writer.flush().map_err(fault("write", &self.path))
    }

    pub fn sync(&mut self) -> Result<()> {
        self.flush()?;
        let synced = self.writer.get_ref().sync_data();
        synced.map_err(fault("sync", &self.path))
    }

    /// Leaves every kept and added record on the disk, under the file's own name.
    pub fn finish(&mut self) -> Result<()> {
        self.advance_to(u64::MAX)?;
        self.sync()?;
        if let Mode::Merging { .. } = self.mode {
            fs::rename(self.merge_path(), &self.path)
                .and_then(|()| sync_folder_of(&self.path))
                .map_err(fault("replace", &self.path))?;
            self.mode = Mode::Appending;
        }
        Ok(())
    }
}

/// Takes the next record if it belongs before `line`.
pub fn next_before(records: &mut Records, line: u64) -> Result<Option<Record>> {
    records
        .next_if(|record| !record.as_ref().is_ok_and(|record| record.line >= line))
        .transpose()
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    fn record(line: u64, status: &str) -> String {
        format!("{{\"line\":{line},\"status\":\"{status}\",\"key\":\"k{line}\"}}\n")
    }

    fn kept_lines(path: &Path) -> Vec<u64> {
        kept(path).unwrap().map(|r| r.unwrap().line).collect()
    }

    #[test]
    fn crashes_while_appending_or_merging_lose_and_repeat_nothing() {
        const LINES: u64 = 30;
        let whole: String = (1..=LINES).map(|line| record(line, "ok")).collect();
        for seed in 0..40 {
            let mut random = StdRng::seed_from_u64(seed);
            let folder = tempfile::tempdir().unwrap();
            let path = folder.path().join("out.jsonl");
            let mut safe = Vec::new();
            for round in 0..6 {
                let last_round = round == 5;
                let mut results = ResultsFile::open(&path, true).unwrap();
                let done = kept_lines(&path);
                assert!(safe.iter().all(|line| done.contains(line)), "seed {seed}");
                let crash_after = random.random_range(0..LINES);
                for line in (1..=LINES).filter(|line| !done.contains(line)) {
                    if line > crash_after && !last_round {
                        break;
                    }
                    let ok = last_round || random.random_bool(0.6);
                    let record = record(line, if ok { "ok" } else { "failed" });
                    results.add(line, record.as_bytes()).unwrap();
                    safe.extend(ok.then_some(line));
                }
                if last_round {
                    results.finish().unwrap();
                } else if !matches!(results.mode, Mode::Waiting(_)) {
                    let torn = &record(99, "ok").into_bytes()[..random.random_range(0..30)];
                    let zeros = vec![0; random.random_range(0..2) * 4096];
                    results.writer.write_all(&[torn, &zeros].concat()).unwrap();
                }
            }
            assert_eq!(fs::read_to_string(&path).unwrap(), whole, "seed {seed}");
            assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
        }
    }

    #[test]
    fn a_hole_of_zeros_costs_only_its_own_lines() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut bytes: Vec<u8> = (1..=4).flat_map(|n| record(n, "ok").into_bytes()).collect();
        bytes[45..80].fill(0);
        fs::write(&file, bytes).unwrap();
        assert_eq!(kept_lines(file.path()), [1, 4]);
    }

    #[test]
    fn a_foreign_file_is_refused_and_left_alone() {
        let unordered = record(2, "ok") + &record(1, "ok");
        for text in [
            "notes",
            "notes\n",
            "{\"prompt\": \"hi\"}",
            "{\n}\n",
            &unordered,
        ] {
            let file = tempfile::NamedTempFile::new().unwrap();
            fs::write(&file, text).unwrap();
            let error = ResultsFile::open(file.path(), true).err().unwrap();
            assert_eq!(error.kind, ErrorKind::InvalidInput, "{text}");
            assert_eq!(fs::read_to_string(&file).unwrap(), text);
        }
    }

    #[test]
    fn a_second_writer_is_refused() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let _first = ResultsFile::open(file.path(), false).unwrap();
        let error = ResultsFile::open(file.path(), true).err().unwrap();
        assert!(error.message.contains("another run"));
    }
}
