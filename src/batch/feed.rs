//! Input lines to jobs, off the engine's thread.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::thread;

use rayon::prelude::*;

use super::line::Reader;
use super::lines::Line;
use super::report::LineReport;
use super::todo::Todo;
use super::window::Window;
use crate::error::Result;
use crate::runtime::model::Prepared;

/// Lines reach the engine in groups, so that it sees what they share.
const GROUP_LINES: usize = 64;
const GROUP_BYTES: usize = 4 << 20;
const READY_GROUPS: usize = 2;
/// Compiling a nested schema recurses, so workers get what the main thread has.
const STACK_BYTES: usize = 8 << 20;

/// A line on its way to the writer.
pub struct Slot {
    /// Its place among the lines of this run, from 0.
    pub index: u64,
    /// What it takes of the window.
    pub bytes: usize,
    pub report: LineReport,
}

/// There is no job if the report already holds an error.
pub type Ticket = (Box<Slot>, Option<Prepared>);

/// The next lines. Ends early at an error.
pub fn group(lines: impl Iterator<Item = Result<Line>>) -> Vec<Result<Line>> {
    let (mut group, mut bytes) = (Vec::new(), 0);
    for line in lines.take(GROUP_LINES) {
        bytes += line.as_ref().map_or(GROUP_BYTES, |line| line.bytes().len());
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
    /// Nothing follows an error.
    pub tickets: Receiver<Vec<Result<Ticket>>>,
    /// Not joined unless it has ended: it may wait on stdin for ever.
    pub thread: thread::JoinHandle<()>,
}

/// Starts preparing lines. From a `live` source, a group holds the lines that have arrived.
pub fn start(
    mut todo: Todo,
    live: bool,
    reader: Arc<Reader>,
    window: Arc<Window>,
    workers: rayon::ThreadPool,
) -> Feed {
    let (sender, tickets) = mpsc::sync_channel(READY_GROUPS);
    let mut next_group: Box<dyn FnMut() -> Vec<Result<Line>> + Send> = if live {
        let (sender, arrived) = mpsc::sync_channel(GROUP_LINES);
        thread::spawn(move || todo.try_for_each(|line| sender.send(line)));
        Box::new(move || group(arrived.recv().into_iter().chain(arrived.try_iter())))
    } else {
        Box::new(move || group(&mut todo))
    };
    let thread = thread::spawn(move || {
        let mut first = 0;
        loop {
            window.wait_for_room();
            let lines = next_group().into_par_iter().enumerate();
            let read = |(offset, line): (usize, Result<Line>)| {
                line.map(|line| ticket(&reader, &window, first + offset as u64, &line))
            };
            let tickets: Vec<_> = workers.install(|| lines.map(read).collect());
            first += tickets.len() as u64;
            let is_last = tickets.last().is_none_or(Result::is_err);
            if sender.send(tickets).is_err() || is_last {
                return;
            }
        }
    });
    Feed { tickets, thread }
}

fn ticket(reader: &Reader, window: &Window, index: u64, line: &Line) -> Ticket {
    let (report, prepared) = reader.read(line);
    let slot = Slot {
        index,
        bytes: line.bytes().len(),
        report,
    };
    window.add(slot.bytes);
    // The rendered text is of no use from here on.
    let prepared = prepared.map(|it| Prepared {
        rendered: String::new(),
        ..it
    });
    (Box::new(slot), prepared)
}
