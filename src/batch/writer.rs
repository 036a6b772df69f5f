//! Results in input order. It has a thread of its own, so the engine never waits
//! for a disk.

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use serde::Serialize;

use super::feed::Slot;
use super::report::LineReport;
use super::results::ResultsFile;
use super::window::Window;
use crate::runtime::Report;

/// How often a waiting thread looks whether the run is to stop.
pub const POLL: Duration = Duration::from_millis(100);
/// A crash costs at most about this much finished work.
const SYNC_INTERVAL: Duration = Duration::from_secs(1);

/// Is told of the run's progress, on the writer's thread.
pub trait Observer: Send {
    /// A line is over, in any order.
    fn line(&mut self, report: &LineReport);

    /// Comes several times a second.
    fn tick(&mut self);
}

#[derive(Default, Serialize)]
pub struct Totals {
    pub ok: usize,
    pub failed: usize,
    /// Results of an earlier run.
    pub kept: usize,
    /// Lines with a string that was ended early, and with a list that was in a loop.
    pub clipped: usize,
    pub looped: usize,
    /// Lines with something else that was shortened, and with fields that were not used.
    pub shortened: usize,
    pub unused_fields: usize,
    pub prompt_tokens: usize,
    pub tokens_cached: usize,
    pub tokens_generated: usize,
    pub tokens_forced: usize,
    pub tokens_drafted: usize,
    /// The first failed line, and why.
    pub first_error: Option<(u64, String)>,
}

/// A line that is over, in any order. It has no report of a run if it was refused.
pub type Finished = (Box<Slot>, Option<Box<Report>>);

/// A result as it will be written.
struct Ready {
    line: u64,
    record: Vec<u8>,
    error: Option<String>,
}

pub enum Sink {
    Stream(Box<dyn Write + Send>),
    File(Box<ResultsFile>),
}

pub struct Writer {
    sink: Sink,
    window: Arc<Window>,
    /// By index, the results that wait for `next`.
    waiting: BTreeMap<u64, Ready>,
    next: u64,
    observer: Box<dyn Observer>,
    totals: Totals,
    /// Since when there are lines that are not synced.
    unsynced: Option<Instant>,
}

impl Writer {
    pub fn new(sink: Sink, window: Arc<Window>, observer: Box<dyn Observer>) -> Self {
        Self {
            sink,
            window,
            waiting: BTreeMap::new(),
            next: 0,
            observer,
            totals: Totals::default(),
            unsynced: None,
        }
    }

    /// Writes until no more lines come. A file then gets the results that were still waiting.
    pub fn write_all(
        mut self,
        finished: Receiver<Finished>,
        stopped: impl Fn() -> bool,
    ) -> anyhow::Result<Totals> {
        while let Some((slot, report)) = self.wait(&finished, &stopped)? {
            self.accept(*slot, report)?;
            while let Some(ready) = self.waiting.remove(&self.next) {
                self.next += 1;
                self.write(ready)?;
            }
            self.keep_time()?;
        }
        if matches!(self.sink, Sink::File(_)) {
            let waiting = std::mem::take(&mut self.waiting);
            waiting.into_values().try_for_each(|it| self.write(it))?;
        }
        match &mut self.sink {
            Sink::Stream(stream) => stream.flush()?,
            Sink::File(file) => {
                file.finish()?;
                self.totals.kept = file.kept_lines();
            }
        }
        Ok(self.totals)
    }

    /// Flushes before it blocks, so that lines ready together cost one write.
    fn wait(
        &mut self,
        finished: &Receiver<Finished>,
        stopped: impl Fn() -> bool,
    ) -> anyhow::Result<Option<Finished>> {
        if let Ok(ready) = finished.try_recv() {
            return Ok(Some(ready));
        }
        match &mut self.sink {
            Sink::Stream(stream) => stream.flush()?,
            Sink::File(file) => file.flush()?,
        }
        while !stopped() {
            match finished.recv_timeout(POLL) {
                Ok(ready) => return Ok(Some(ready)),
                Err(RecvTimeoutError::Timeout) => self.keep_time()?,
                Err(RecvTimeoutError::Disconnected) => break,
            }
        }
        Ok(None)
    }

    fn accept(&mut self, slot: Slot, run: Option<Box<Report>>) -> anyhow::Result<()> {
        let (totals, mut report) = (&mut self.totals, slot.report);
        if let Some(run) = run {
            totals.prompt_tokens += run.prompt_tokens.unwrap_or(0);
            totals.tokens_cached += run.tokens_cached;
            totals.tokens_generated += run.tokens_generated;
            totals.tokens_forced += run.tokens_forced;
            totals.tokens_drafted += run.tokens_drafted;
            report = report.with(*run);
        }
        totals.clipped += usize::from(!report.clipped.is_empty());
        totals.looped += usize::from(!report.looped.is_empty());
        totals.shortened += usize::from(!report.shortened.is_empty());
        totals.unused_fields += usize::from(!report.unused_fields.is_empty());
        let mut record = serde_json::to_vec(&report)?;
        record.push(b'\n');
        record.shrink_to_fit();
        self.window.add(record.len());
        self.window.remove(slot.bytes);
        self.observer.line(&report);
        self.unsynced.get_or_insert_with(Instant::now);
        let (line, error) = (report.line, report.error);
        (self.waiting).insert(
            slot.index,
            Ready {
                line,
                record,
                error,
            },
        );
        Ok(())
    }

    fn write(&mut self, ready: Ready) -> anyhow::Result<()> {
        match &mut self.sink {
            Sink::Stream(stream) => stream.write_all(&ready.record)?,
            Sink::File(file) => file.add(ready.line, &ready.record)?,
        }
        self.window.remove(ready.record.len());
        match ready.error {
            None => self.totals.ok += 1,
            Some(error) => {
                self.totals.failed += 1;
                self.totals.first_error.get_or_insert((ready.line, error));
            }
        }
        Ok(())
    }

    fn keep_time(&mut self) -> anyhow::Result<()> {
        let is_due = self
            .unsynced
            .take_if(|since| since.elapsed() >= SYNC_INTERVAL);
        if let (Some(_), Sink::File(file)) = (is_due, &mut self.sink) {
            let succeeded = self.waiting.values().filter(|it| it.error.is_none());
            file.sync(&Vec::from_iter(
                succeeded.map(|it| (it.line, &it.record[..])),
            ))?;
        }
        self.observer.tick();
        Ok(())
    }
}
