//! The `--output` file: locked, synced, and safe to resume after a crash at any moment.
//!
//! New records are appended when they follow every kept one. Otherwise old and new are merged, in
//! order, into a file beside it, which takes its place when whole. That file is at every moment a
//! beginning of the merged result, so the next run can finish the merge after a crash.

use std::fs::{self, File, TryLockError};
use std::io::{self, BufWriter, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use same_file::Handle;

use super::journal::Journal;
use super::records::{self, Order, Record, Records, fault, kept, next_before};
use crate::error::{ErrorKind, Result};
use crate::store::sync_folder_of;

/// The files beside `output` for a merge and for the journal.
pub fn side_files(output: &Path) -> [PathBuf; 2] {
    let output = output.canonicalize().unwrap_or_else(|_| output.to_owned());
    ["merging", "pending"].map(|ending| output.with_added_extension(ending))
}

fn open_locked(path: &Path) -> Result<File> {
    let mut options = File::options();
    let file = options.write(true).create(true).truncate(false).open(path);
    let file = file.map_err(fault("write", path))?;
    match file.try_lock() {
        // Another run may have replaced the file between our opening and locking it.
        Ok(()) if is_still_at(&file, path) => Ok(file),
        Err(TryLockError::Error(error)) => Err(fault("lock", path)(error)),
        _ => Err(ErrorKind::IoError.because(format!(
            "{} is being written by another run; wait for it, or name another file",
            path.display()
        ))),
    }
}

fn is_still_at(file: &File, path: &Path) -> bool {
    let open = file.try_clone().and_then(Handle::from_file);
    matches!((open, Handle::from_path(path)), (Ok(open), Ok(named)) if open == named)
}

/// Fails if another program has removed or replaced `file`, or changed its length.
fn check_untouched(file: &File, path: &Path, length: u64) -> Result<()> {
    if is_still_at(file, path) && file.metadata().is_ok_and(|it| it.len() == length) {
        return Ok(());
    }
    Err(ErrorKind::IoError.because(format!(
        "{} was removed, replaced or edited during the run, and lacks results; add --resume to \
         make them again",
        path.display()
    )))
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
        file: File,
        length: u64,
    },
}

pub struct ResultsFile {
    path: PathBuf,
    writer: BufWriter<File>,
    mode: Mode,
    /// What the file that is being written should have, once it is flushed.
    length: u64,
    kept_lines: usize,
    journal: Journal,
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
        let [merged, pending] = side_files(&path);
        if let Some(left) = [&merged, &pending].iter().find(|it| !resume && it.exists()) {
            return Err(ErrorKind::InvalidInput.because(format!(
                "{} holds results of an earlier run; add --resume, or remove it",
                left.display()
            )));
        }
        let mut results = Self {
            mode: Mode::Appending,
            writer: BufWriter::new(file),
            length: 0,
            kept_lines: 0,
            journal: Journal::new(pending.clone()),
            path,
        };
        results.start_waiting()?;
        if merged.exists() {
            results.start_merge(extent(records::read(&merged, Order::Input)?)?)?;
            results.finish()?;
            results.start_waiting()?;
        }
        if pending.exists() {
            for (line, record) in Journal::recover(&pending)? {
                results.add(line, &record)?;
            }
            results.finish()?;
            fs::remove_file(&pending).map_err(fault("remove", &pending))?;
            results.start_waiting()?;
        }
        Ok(results)
    }

    fn start_waiting(&mut self) -> Result<()> {
        let kept = extent(kept(&self.path)?)?;
        let metadata = self.writer.get_ref().metadata();
        self.length = metadata.map_err(fault("read", &self.path))?.len();
        (self.mode, self.kept_lines) = (Mode::Waiting(kept), kept.lines);
        Ok(())
    }

    /// How many results of earlier runs are kept, and have not been replaced.
    pub fn kept_lines(&self) -> usize {
        self.kept_lines
    }

    fn merge_path(&self) -> PathBuf {
        let [merged, _] = side_files(&self.path);
        merged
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
        let (file, _) = std::mem::replace(&mut self.writer, BufWriter::new(file)).into_parts();
        let length = std::mem::replace(&mut self.length, done.end);
        self.mode = Mode::Merging { old, file, length };
        Ok(())
    }

    /// Makes the writer stand just after the kept records that precede `line`.
    fn advance_to(&mut self, line: u64) -> Result<()> {
        if let Mode::Waiting(kept) = self.mode {
            self.check_untouched()?;
            if kept.last_line < line && kept.bytes == kept.end {
                cut_at(self.writer.get_mut(), kept.end).map_err(fault("write", &self.path))?;
                (self.mode, self.length) = (Mode::Appending, kept.end);
            } else {
                self.start_merge(Extent::default())?;
            }
        }
        while let Some(record) = self.next_kept(line.saturating_add(1))? {
            match record.line == line {
                true => self.kept_lines -= 1,
                false => self.write(&record.bytes)?,
            }
        }
        Ok(())
    }

    /// The next record to merge, if it belongs before `line`.
    fn next_kept(&mut self, line: u64) -> Result<Option<Record>> {
        match &mut self.mode {
            Mode::Merging { old, .. } => next_before(old, line),
            _ => Ok(None),
        }
    }

    /// Adds the record of `line`, which follows every line added before, in place of any kept one.
    pub fn add(&mut self, line: u64, record: &[u8]) -> Result<()> {
        self.advance_to(line)?;
        self.write(record)
    }

    fn write(&mut self, record: &[u8]) -> Result<()> {
        if self.writer.buffer().len() + record.len() >= self.writer.capacity() {
            self.flush()?;
        }
        self.length += record.len() as u64;
        let written = self.writer.write_all(record);
        written.map_err(fault("write", &self.path))
    }

    /// Checks first, since a write would give an emptied file its length back.
    pub fn flush(&mut self) -> Result<()> {
        self.check_untouched()?;
        self.writer.flush().map_err(fault("write", &self.path))
    }

    fn check_untouched(&self) -> Result<()> {
        let flushed = self.length - self.writer.buffer().len() as u64;
        let Mode::Merging { file, length, .. } = &self.mode else {
            return check_untouched(self.writer.get_ref(), &self.path, flushed);
        };
        check_untouched(file, &self.path, *length)?;
        check_untouched(self.writer.get_ref(), &self.merge_path(), flushed)
    }

    /// Makes the added records durable, and those that are `waiting` for their turn.
    pub fn sync(&mut self, waiting: &[(u64, &[u8])]) -> Result<()> {
        self.flush()?;
        let synced = self.writer.get_ref().sync_data();
        synced.map_err(fault("sync", &self.path))?;
        self.journal.hold(waiting)
    }

    /// Leaves every kept and added record on the disk, under the file's own name.
    pub fn finish(&mut self) -> Result<()> {
        self.advance_to(u64::MAX)?;
        self.sync(&[])?;
        if let Mode::Merging { .. } = self.mode {
            fs::rename(self.merge_path(), &self.path)
                .and_then(|()| sync_folder_of(&self.path))
                .map_err(fault("replace", &self.path))?;
            self.mode = Mode::Appending;
        }
        Ok(())
    }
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
        let utf16 = String::from_iter(record(1, "ok").chars().flat_map(|it| [it, '\0']));
        for text in [
            "{'my': 'notes'}",
            "{\"line\": 'mine",
            &utf16,
            &format!("\0{}", utf16.trim_end_matches('\0')),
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
    fn waiting_results_outlive_a_crash() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("out.jsonl");
        let records = Vec::from_iter((0..10).map(|line| record(line, "ok")));
        let mut results = ResultsFile::open(&path, false).unwrap();
        let mut written = 0;
        for (turn, waiting) in [
            (0, &[5, 2, 3, 4][..]),
            (0, &[5, 2, 3, 4, 7]),
            (5, &[7]),
            (5, &[7, 9]),
        ] {
            for line in written + 1..=turn {
                results
                    .add(line, records[line as usize].as_bytes())
                    .unwrap();
            }
            written = turn;
            let waiting = waiting
                .iter()
                .map(|&line| (line, records[line as usize].as_bytes()));
            results.sync(&Vec::from_iter(waiting)).unwrap();
        }
        drop(results);
        assert_eq!(ResultsFile::open(&path, true).unwrap().kept_lines(), 7);
        assert_eq!(kept_lines(&path), [1, 2, 3, 4, 5, 7, 9]);
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }

    #[test]
    fn a_second_writer_is_refused() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let _first = ResultsFile::open(file.path(), false).unwrap();
        let error = ResultsFile::open(file.path(), true).err().unwrap();
        assert!(error.message.contains("another run"));
    }
}
