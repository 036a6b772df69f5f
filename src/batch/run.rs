//! Lines are prepared, run and written at once, each on a thread of its own.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::feed::{self, Feed, Ticket};
use super::line::Reader;
use super::results::ResultsFile;
use super::todo::Todo;
use super::window::Window;
use super::writer::{Finished, Observer, POLL, Sink, Totals, Writer};
use crate::error::Result;
use crate::runtime::{Event, Runtime, join};
use crate::text::file::is_stdin;

pub struct Batch {
    /// The lines to do, unless they are still arriving.
    pub total: Option<u64>,
    sink: Sink,
    window: Arc<Window>,
    feed: Feed,
}

impl Batch {
    /// Starts preparing lines. The results go to `stream` if no file is named for them.
    pub fn start(
        reader: &Arc<Reader>,
        threads: usize,
        stream: Box<dyn Write + Send>,
    ) -> anyhow::Result<Self> {
        let options = &reader.options;
        let sink = match &options.output {
            Some(output) => Sink::File(Box::new(ResultsFile::open(output, options.resume)?)),
            None => Sink::Stream(stream),
        };
        let live = is_stdin(&options.input) || !options.input.is_file();
        let (mut todo, mut total) = (Todo::new(reader)?, None);
        if !live {
            // Counting also finds a kept result that does not match, before anything is changed.
            total = Some(todo.try_fold(0, |count, line| line.map(|_| count + 1))?);
            todo = Todo::new(reader)?.after(&todo);
        }
        let (window, workers) = (Arc::new(Window::default()), feed::workers(threads)?);
        let feed = feed::start(todo, live, reader.clone(), window.clone(), workers);
        Ok(Self {
            total,
            sink,
            window,
            feed,
        })
    }

    /// Answers every line, unless `stop` is set first. `on_event` gets all events but the results.
    pub fn run(
        self,
        runtime: &mut Runtime,
        stop: &Arc<AtomicBool>,
        observer: Box<dyn Observer>,
        on_event: &mut dyn FnMut(Event) -> anyhow::Result<()>,
    ) -> anyhow::Result<Totals> {
        let (sender, finished) = mpsc::channel();
        let (writer, flag) = (Writer::new(self.sink, self.window, observer), stop.clone());
        let writing = thread::spawn(move || {
            let totals = writer.write_all(finished, || flag.load(Ordering::Relaxed));
            totals.inspect_err(|_| flag.store(true, Ordering::Relaxed))
        });
        let driven = drive(
            runtime,
            &self.feed,
            sender,
            self.total.is_none(),
            stop,
            on_event,
        );
        let totals = join(writing);
        if driven? {
            join(self.feed.thread);
        }
        totals
    }
}

/// Keeps the engine's queue full and steps it. False if it was told to stop first.
fn drive(
    runtime: &mut Runtime,
    feed: &Feed,
    finished: Sender<Finished>,
    live: bool,
    stop: &AtomicBool,
    on_event: &mut dyn FnMut(Event) -> anyhow::Result<()>,
) -> anyhow::Result<bool> {
    let (mut group, mut input_fault) = (Vec::<Result<Ticket>>::new().into_iter(), Ok(true));
    // A writer that has gone reports its own error.
    let send = |line| _ = finished.send(line);
    let mut running = FxHashMap::default();
    // A GPU's rounding depends on what shares a step, so a file's lines are waited for and a run
    // repeats. A wait in vain means that the feed is itself waiting for a long line to finish.
    let mut waits = runtime.capabilities().is_gpu && !live;
    while !stop.load(Ordering::Relaxed) {
        while runtime.has_room() && !stop.load(Ordering::Relaxed) {
            if let Some(ticket) = group.next() {
                match ticket {
                    Ok((slot, Some(prepared))) => {
                        running.insert(prepared.job.id, slot);
                        runtime.enqueue(prepared);
                    }
                    Ok((slot, None)) => send((slot, None)),
                    Err(error) => input_fault = Err(error),
                }
                continue;
            }
            let is_idle = runtime.is_idle();
            match feed.tickets.recv_timeout(if is_idle || waits {
                POLL
            } else {
                Duration::ZERO
            }) {
                Ok(next) => group = next.into_iter(),
                Err(RecvTimeoutError::Disconnected) if is_idle => return Ok(input_fault?),
                Err(_) => {
                    waits &= is_idle;
                    break;
                }
            }
        }
        if runtime.is_idle() {
            continue;
        }
        for event in runtime.step()? {
            match event {
                Event::Finished(report) => {
                    let slot = running
                        .remove(&report.request)
                        .expect("a job finishes once");
                    send((slot, Some(report)));
                }
                other => on_event(other)?,
            }
        }
    }
    Ok(false)
}
