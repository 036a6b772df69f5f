//! Results in input order, with progress. It has a thread of its own, so the engine never waits
//! for a disk.

use std::io::{self, BufWriter, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use indicatif::{HumanDuration, ProgressBar};
use serde::Serialize;

use super::POLL;
use super::feed::Slot;
use super::results::ResultsFile;
use crate::cli::console;
use crate::cli::run::{choice_report, logprobs_report, tokens_per_second};
use crate::engine::Outcome;
use crate::error::Result;
use crate::report::{self, LineReport, Status};

/// A power cut costs at most about this much work; a killed process loses no written line.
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
    pub prompt_tokens: usize,
    pub tokens_cached: usize,
    pub tokens_generated: usize,
    pub tokens_forced: usize,
    pub tokens_drafted: usize,
    /// The first failed line, and why.
    pub first_error: Option<(u64, String)>,
}

enum Sink {
    Stdout(BufWriter<io::Stdout>),
    File(Box<ResultsFile>),
}

pub struct Writer {
    sink: Sink,
    bar: ProgressBar,
    totals: Totals,
    gpu_attempted: bool,
    logprobs: usize,
    /// Since when there are lines that are not synced.
    unsynced: Option<Instant>,
    last_plain_progress: Instant,
}

impl Writer {
    pub fn new(
        file: Option<ResultsFile>,
        bar: ProgressBar,
        gpu_attempted: bool,
        logprobs: usize,
    ) -> Self {
        let totals = Totals {
            kept: file.as_ref().map_or(0, ResultsFile::kept_lines),
            ..Totals::default()
        };
        Self {
            sink: match file {
                Some(file) => Sink::File(Box::new(file)),
                None => Sink::Stdout(BufWriter::new(io::stdout())),
            },
            bar,
            totals,
            gpu_attempted,
            logprobs,
            unsynced: None,
            last_plain_progress: Instant::now(),
        }
    }

    /// Writes until the lines end, or until the first that is not ready once `stop` is set.
    pub fn write_all(
        mut self,
        slots: &Receiver<Result<Box<Slot>>>,
        stop: &AtomicBool,
    ) -> anyhow::Result<Totals> {
        let mut input_fault = Ok(());
        while let Some(slot) = self.wait(slots, stop)? {
            let mut slot = match slot {
                Ok(slot) => slot,
                Err(error) => {
                    input_fault = Err(error);
                    break;
                }
            };
            if let Some(receiver) = slot.outcome.take() {
                let Some(outcome) = self.wait(&receiver, stop)? else {
                    break;
                };
                self.record(*outcome, &mut slot);
            }
            self.write(slot.report)?;
        }
        match &mut self.sink {
            Sink::Stdout(stdout) => stdout.flush()?,
            Sink::File(file) => file.finish()?,
        }
        input_fault?;
        Ok(self.totals)
    }

    /// Flushes before it blocks, so that lines ready together cost one write.
    fn wait<T>(&mut self, receiver: &Receiver<T>, stop: &AtomicBool) -> anyhow::Result<Option<T>> {
        if let Ok(ready) = receiver.try_recv() {
            return Ok(Some(ready));
        }
        match &mut self.sink {
            Sink::Stdout(stdout) => stdout.flush()?,
            Sink::File(file) => file.flush()?,
        }
        while !stop.load(Ordering::Relaxed) {
            match receiver.recv_timeout(POLL) {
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
        slot.report = LineReport {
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

    fn write(&mut self, mut report: LineReport) -> anyhow::Result<()> {
        report.gpu_attempted = self.gpu_attempted;
        let mut record = serde_json::to_vec(&report)?;
        record.push(b'\n');
        match &mut self.sink {
            Sink::Stdout(stdout) => stdout.write_all(&record)?,
            Sink::File(file) => file.add(report.line, &record)?,
        }
        if report.status == Status::Ok {
            self.totals.ok += 1;
        } else {
            self.totals.failed += 1;
            self.bar
                .set_message(format!(", {} failed", self.totals.failed));
            let error = report.error.unwrap_or_default();
            self.totals.first_error.get_or_insert((report.line, error));
        }
        self.bar.inc(1);
        self.unsynced.get_or_insert_with(Instant::now);
        self.keep_time()
    }

    fn keep_time(&mut self) -> anyhow::Result<()> {
        let is_due = self
            .unsynced
            .take_if(|since| since.elapsed() >= SYNC_INTERVAL);
        if let (Some(_), Sink::File(file)) = (is_due, &mut self.sink) {
            file.sync()?;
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
        let (done, failed) = (self.bar.position(), self.totals.failed);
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
