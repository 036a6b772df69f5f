//! Input lines to jobs, off the engine's thread.
//!
//! Each line becomes a `Slot` for the writer, in input order, and a `Ticket` for the engine. The
//! bounded queue of slots is the reorder window: it fills only behind a slow line.

use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread;

use rayon::prelude::*;

use super::line::Reader;
use super::results::{self, Record, Records};
use crate::cli::input::{self, Line};
use crate::cli::run::flags::Shard;
use crate::engine::{Job, Outcome};
use crate::error::{ErrorKind, Result};
use crate::report::LineReport;

/// The most lines between the oldest unwritten one and the newest prepared one.
const WINDOW_LINES: usize = 8192;
/// Lines reach the engine in groups, so that it sees what they share.
const GROUP_LINES: usize = 64;
const GROUP_BYTES: usize = 4 << 20;
const READY_GROUPS: usize = 2;
/// Compiling a nested schema recurses, so workers get what the main thread has.
const STACK_BYTES: usize = 8 << 20;

pub struct Slot {
    pub report: LineReport,
    /// `None` if the report already holds an error.
    pub outcome: Option<Receiver<Box<Outcome>>>,
    /// Kept only for `--logprobs`.
    pub prompt: Vec<u32>,
}

pub struct Ticket {
    pub job: Job,
    pub outcome: SyncSender<Box<Outcome>>,
}

/// The lines of this shard that have no kept result. Fails at a kept result that does not match.
pub struct Todo {
    lines: Box<dyn Iterator<Item = Result<Line>> + Send>,
    kept: Option<Records>,
    reader: Arc<Reader>,
    is_verified: bool,
}

impl Todo {
    pub fn new(
        input: &Path,
        shard: Option<Shard>,
        resumed: Option<&Path>,
        reader: &Arc<Reader>,
    ) -> Result<Self> {
        let (first, stride) = shard.map_or((0, 1), |shard| (shard.first, shard.stride));
        let lines = input::lines(input)?.enumerate();
        let lines = lines.filter(move |(index, line)| index % stride == first || line.is_err());
        Ok(Self {
            lines: Box::new(lines.map(|(_, line)| line)),
            kept: resumed.map(results::kept).transpose()?,
            reader: reader.clone(),
            is_verified: false,
        })
    }

    /// For a second pass over the same files: the kept lines are not parsed and hashed again.
    pub fn verified(self) -> Self {
        Self {
            is_verified: true,
            ..self
        }
    }

    fn advance(&mut self) -> Result<Option<Line>> {
        loop {
            let line = self.lines.next().transpose()?;
            let Some(kept) = &mut self.kept else {
                return Ok(line);
            };
            let next_number = line.as_ref().map_or(u64::MAX, |line| line.number + 1);
            let Some(record) = results::next_before(kept, next_number)? else {
                return Ok(line);
            };
            let line = line.filter(|line| line.number == record.line);
            if !self.is_verified {
                self.verify(&record, line)?;
            }
        }
    }

    fn verify(&self, record: &Record, line: Option<Line>) -> Result<()> {
        let fields = line.and_then(|line| line.into_object().ok());
        let cause = if fields.is_none_or(|fields| self.reader.keys.of(&fields) != record.key) {
            "input line, model, constraint, sampling or shard"
        } else if (record.files_key.as_ref()).is_some_and(|key| *key != self.reader.files_key) {
            "tokenizer, chat template, model settings file or `$ref` file"
        } else {
            return Ok(());
        };
        Err(ErrorKind::InvalidInput.because(format!(
            "cannot resume: the kept result of line {} was made from another {cause}; restore \
             them, delete that result, or name another --output",
            record.line
        )))
    }

    /// The next lines, waiting for each.
    pub fn group(&mut self) -> Result<Vec<Line>> {
        group(self).into_iter().collect()
    }
}

impl Iterator for Todo {
    type Item = Result<Line>;

    fn next(&mut self) -> Option<Self::Item> {
        self.advance().transpose()
    }
}

/// Ends early at an error.
fn group(lines: impl Iterator<Item = Result<Line>>) -> Vec<Result<Line>> {
    let (mut group, mut bytes) = (Vec::new(), 0);
    for line in lines.take(GROUP_LINES) {
        bytes += line.as_ref().map_or(GROUP_BYTES, Line::size);
        group.push(line);
        if bytes >= GROUP_BYTES {
            break;
        }
    }
    group
}

pub fn workers(threads: usize) -> anyhow::Result<rayon::ThreadPool> {
    let builder = rayon::ThreadPoolBuilder::new().num_threads(threads);
    Ok(builder.stack_size(STACK_BYTES).build()?)
}

pub struct Feed {
    pub slots: Receiver<Result<Box<Slot>>>,
    pub tickets: Receiver<Vec<Ticket>>,
    /// Not joined unless it has ended: it may wait on stdin for ever.
    pub thread: thread::JoinHandle<()>,
}

/// Starts preparing lines. From a `live` source, a group holds the lines that have arrived.
pub fn start(mut todo: Todo, live: bool, workers: rayon::ThreadPool) -> Feed {
    let (slot_sender, slots) = mpsc::sync_channel(WINDOW_LINES);
    let (ticket_sender, tickets) = mpsc::sync_channel(READY_GROUPS);
    let reader = todo.reader.clone();
    let mut next_group: Box<dyn FnMut() -> Vec<Result<Line>> + Send> = if live {
        let (sender, arrived) = mpsc::sync_channel(GROUP_LINES);
        thread::spawn(move || todo.try_for_each(|line| sender.send(line)));
        Box::new(move || group(arrived.recv().into_iter().chain(arrived.try_iter())))
    } else {
        Box::new(move || group(&mut todo))
    };
    let thread = thread::spawn(move || {
        loop {
            let lines = next_group().into_par_iter();
            let read = || {
                lines
                    .map(|line| Ok(slot_and_ticket(&reader, line?)))
                    .collect()
            };
            let pairs: Vec<Result<_>> = workers.install(read);
            let is_last = pairs.last().is_none_or(Result::is_err);
            let mut tickets = Vec::new();
            for pair in pairs {
                let slot = pair.map(|(slot, ticket)| {
                    tickets.extend(ticket);
                    slot
                });
                if slot_sender.send(slot).is_err() {
                    return;
                }
            }
            if ticket_sender.send(tickets).is_err() || is_last {
                return;
            }
        }
    });
    Feed {
        slots,
        tickets,
        thread,
    }
}

fn slot_and_ticket(reader: &Reader, line: Line) -> (Box<Slot>, Option<Ticket>) {
    let (report, prepared) = reader.read(line);
    let mut slot = Box::new(Slot {
        report,
        outcome: None,
        prompt: Vec::new(),
    });
    let ticket = prepared.map(|prepared| {
        let (job, (outcome, receiver)) = (prepared.job, mpsc::sync_channel(1));
        slot.outcome = Some(receiver);
        if job.logprobs > 0 {
            slot.prompt.clone_from(&job.prompt);
        }
        Ticket { job, outcome }
    });
    (slot, ticket)
}
