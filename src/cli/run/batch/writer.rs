//! Results in input order, with progress. It has a thread of its own, so the engine never waits
//! for a disk.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use indicatif::{HumanDuration, ProgressBar};
use serde::Serialize;

use super::POLL;
use super::feed::Slot;
use super::results::ResultsFile;
use super::window::Window;
use crate::cli::console;
use crate::cli::run::{choice_report, logprobs_report, shortened, tokens_per_second};
use crate::engine::Outcome;

use crate::report::{self, LineReport, Shortened, Status};

/// A crash costs at most about this much finished work.
const SYNC_INTERVAL: Duration = Duration::from_secs(1);
const PLAIN_PROGRESS_INTERVAL: Duration = Duration::from_secs(60);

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

/// A line that is over, in any order. It has no outcome if it was refused.
pub type Finished = (Box<Slot>, Option<Box<Outcome>>);

/// A result as it will be written.
struct Ready {
    line: u64,
    record: Vec<u8>,
    error: Option<String>,
}

enum Sink {
    Stdout(BufWriter<io::Stdout>),
    File(Box<ResultsFile>),
}

pub struct Writer {
    sink: Sink,
    window: Arc<Window>,
    /// By index, the results that wait for `next`.
    waiting: BTreeMap<u64, Ready>,
    next: u64,
    bar: ProgressBar,
    totals: Totals,
    /// With those that are waiting.
    failures: usize,
    gpu_attempted: bool,
    logprobs: usize,
    /// Since when there are lines that are not synced.
    unsynced: Option<Instant>,
    last_plain_progress: Instant,
}

impl Writer {
    pub fn new(
        file: Option<ResultsFile>,
        window: Arc<Window>,
        bar: ProgressBar,
        gpu_attempted: bool,
        logprobs: usize,
    ) -> Self {
        Self {
            sink: match file {
                Some(file) => Sink::File(Box::new(file)),
                None => Sink::Stdout(BufWriter::new(io::stdout())),
            },
            window,
            waiting: BTreeMap::new(),
            next: 0,
            bar,
            totals: Totals::default(),
            failures: 0,
            gpu_attempted,
            logprobs,
            unsynced: None,
            last_plain_progress: Instant::now(),
        }
    }

    /// Writes until no more lines come. A file then gets the results that were still waiting.
    pub fn write_all(
        mut self,
        finished: Receiver<Finished>,
        stopped: impl Fn() -> bool,
    ) -> anyhow::Result<Totals> {
        while let Some((mut slot, outcome)) = self.wait(&finished, &stopped)? {
            if let Some(outcome) = outcome {
                self.record(*outcome, &mut slot);
            }
            self.accept(*slot)?;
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
            Sink::Stdout(stdout) => stdout.flush()?,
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
            Sink::Stdout(stdout) => stdout.flush()?,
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

    fn record(&mut self, outcome: Outcome, slot: &mut Slot) {
        self.totals.clipped += usize::from(!outcome.revisions.clipped.is_empty());
        self.totals.looped += usize::from(!outcome.revisions.looped.is_empty());
        self.totals.prompt_tokens += outcome.prompt_tokens;
        self.totals.tokens_cached += outcome.tokens_cached;
        self.totals.tokens_generated += outcome.tokens.len();
        self.totals.tokens_forced += outcome.tokens_forced;
        self.totals.tokens_drafted += outcome.tokens_drafted;
        let shortened = shortened(std::mem::take(&mut slot.report.shortened), &outcome);
        let met_limit =
            (shortened.iter()).any(|it| matches!(it, Shortened::Reasoning | Shortened::Reply));
        slot.report = LineReport {
            max_tokens: slot.report.max_tokens.filter(|_| met_limit),
            shortened,
            tok_per_sec: tokens_per_second(&outcome),
            text: Some(outcome.text),
            value: outcome.value,
            choice: outcome.choice.map(choice_report),
            reasoning: outcome.reasoning,
            clipped: outcome.revisions.clipped,
            looped: outcome.revisions.looped,
            finish_reason: outcome.finish_reason,
            tokens_generated: outcome.tokens.len(),
            tokens: outcome.tokens,
            inference_ms: report::milliseconds(outcome.prefill_time + outcome.generation_time),
            used_gpu: outcome.used_gpu,
            logprobs: logprobs_report(self.logprobs, &slot.prompt, &outcome.logprobs),
            ..std::mem::take(&mut slot.report)
        };
        if let Some(error) = outcome.error {
            slot.report.set_error(error);
        }
    }

    fn accept(&mut self, slot: Slot) -> anyhow::Result<()> {
        let mut report = slot.report;
        report.gpu_attempted = self.gpu_attempted;
        let mut record = serde_json::to_vec(&report)?;
        record.push(b'\n');
        record.shrink_to_fit();
        self.window.add(record.len());
        self.window.remove(slot.bytes);
        self.totals.shortened += usize::from(!report.shortened.is_empty());
        self.totals.unused_fields += usize::from(!report.unused_fields.is_empty());
        if report.status != Status::Ok {
            self.failures += 1;
            self.bar.set_message(format!(", {} failed", self.failures));
        }
        self.bar.inc(1);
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
            Sink::Stdout(stdout) => stdout.write_all(&ready.record)?,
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
        let is_busy = self.bar.length().is_some() || self.unsynced.is_some();
        let is_due = self.last_plain_progress.elapsed() >= PLAIN_PROGRESS_INTERVAL;
        if self.bar.is_hidden() && is_busy && is_due {
            self.last_plain_progress = Instant::now();
            console::notice(self.plain_progress());
        }
        Ok(())
    }

    fn plain_progress(&self) -> String {
        let (done, failed) = (self.bar.position(), self.failures);
        let rate = done as f64 / self.bar.elapsed().as_secs_f64();
        let progress = format!("{done} lines done, {failed} failed, {rate:.2} lines/s");
        match self.bar.length() {
            Some(all) if done > 0 => {
                let left = all.saturating_sub(done);
                let time = HumanDuration(Duration::from_secs_f64(left as f64 / rate));
                format!("{progress}; {left} left, about {time}")
            }
            _ => progress,
        }
    }
}
