//! `--trace` and `--profile`. Steps are written as they come, so a long batch takes no memory here.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use serde::Serialize;
use serde_json::{Value, json};

use super::flags::TraceLevel;
use super::profile::Table;
use super::request::Request;
use crate::backend::{OpTiming, Traits};
use crate::cli::console;
use crate::engine::{Job, StepTrace};
use crate::text::Tokenizer;

pub struct Tracer {
    level: TraceLevel,
    tokenizer: Arc<Tokenizer>,
    started: Instant,
    steps: usize,
    file: Option<TraceFile>,
    layers: Table<Option<usize>>,
    /// Small steps are bound by memory and large ones by arithmetic, so they are summed apart.
    profile: Option<[Table<&'static str>; 2]>,
    small_step_tokens: usize,
}

impl Tracer {
    pub fn new(
        request: &Request,
        tokenizer: &Arc<Tokenizer>,
        traits: &Traits,
    ) -> anyhow::Result<Self> {
        let (now, chrome) = (jiff::Timestamp::now(), request.trace == TraceLevel::Chrome);
        let default = chrome.then(|| format!("trace-{}.json", now.as_second()).into());
        let opening = format!(
            r#"{{"version":1,"timestamp":"{now}","model":{},"{}":["#,
            json!(request.model.name),
            if chrome { "traceEvents" } else { "events" }
        );
        let path = request.trace_output.clone().or(default);
        Ok(Self {
            level: request.trace,
            tokenizer: tokenizer.clone(),
            started: Instant::now(),
            steps: 0,
            file: (path.map(|path| TraceFile::create(path, &opening))).transpose()?,
            layers: Table::new(),
            profile: request.profile.then(|| [Table::new(), Table::new()]),
            small_step_tokens: traits.free_tokens,
        })
    }

    fn pieces(&self, tokens: &[u32]) -> Vec<String> {
        let bytes = tokens
            .iter()
            .map(|&token| self.tokenizer.token_bytes(token));
        bytes
            .map(|piece| String::from_utf8_lossy(piece).into())
            .collect()
    }

    fn listed(&self, tokens: &[u32]) -> String {
        let pairs = tokens.iter().zip(self.pieces(tokens));
        let pairs: Vec<_> = pairs.map(|(id, piece)| format!("{id}:{piece:?}")).collect();
        pairs.join(" ")
    }

    pub fn prompt(&mut self, job: &Job) -> anyhow::Result<()> {
        if self.level != TraceLevel::Payload {
            return Ok(());
        }
        console::alert(format_args!("prompt {}", self.listed(&job.prompt)));
        let pieces = self.pieces(&job.prompt);
        self.write(
            json!({"event": "prompt", "job": job.id, "tokens": job.prompt, "pieces": pieces}),
        )
    }

    pub fn step(&mut self, step: &StepTrace) -> anyhow::Result<()> {
        if let Some(tables) = &mut self.profile {
            let is_large = step.tokens > self.small_step_tokens;
            tables[usize::from(is_large)].add(step, |operation| operation.name);
        }
        match self.level {
            TraceLevel::None => {}
            TraceLevel::Chrome => self.write_chrome_events(step)?,
            _ => {
                self.layers.add(step, |operation| operation.layer);
                self.print_row(step);
                self.write(self.step_event(step))?;
            }
        }
        self.steps += 1;
        Ok(())
    }

    fn print_row(&self, step: &StepTrace) {
        if self.steps == 0 {
            console::alert(" step         ms  sequences  tokens  drafted  chosen");
        }
        let chosen = step.chosen.iter().map(|(_, tokens)| self.listed(tokens));
        console::alert(format_args!(
            "{:>5}{:>11.3}{:>11}{:>8}{:>9}  {}",
            self.steps,
            milliseconds(step.elapsed),
            step.sequences,
            step.tokens,
            step.drafted,
            chosen.collect::<Vec<_>>().join(" | ")
        ));
    }

    fn step_event(&self, step: &StepTrace) -> Value {
        let chosen = step.chosen.iter().map(
            |(job, tokens)| json!({"job": job, "tokens": tokens, "pieces": self.pieces(tokens)}),
        );
        let mut event = json!({
            "event": "step",
            "step": self.steps,
            "ms": milliseconds(step.elapsed),
            "sequences": step.sequences,
            "tokens": step.tokens,
            "drafted": step.drafted,
            "chosen": chosen.collect::<Value>(),
        });
        if matches!(self.level, TraceLevel::Layer | TraceLevel::Payload) {
            let mut layers = BTreeMap::<usize, Duration>::new();
            for operation in &step.operations {
                if let Some(layer) = operation.layer {
                    *layers.entry(layer).or_default() += operation.elapsed;
                }
            }
            event["layer_ms"] = layers.into_values().map(milliseconds).collect();
        }
        if self.level == TraceLevel::Payload {
            event["operations"] = step.operations.iter().map(operation_fields).collect();
        }
        event
    }

    /// A back end measures how long each operation took, not when it began, so they are laid end
    /// to end from the start of their step.
    fn write_chrome_events(&mut self, step: &StepTrace) -> anyhow::Result<()> {
        let slice = |name: &str, start: Duration, length: Duration, args: Value| {
            let (start, length) = (milliseconds(start) * 1e3, milliseconds(length) * 1e3);
            json!({"name": name, "ph": "X", "pid": 1, "tid": 1, "ts": start, "dur": length, "args": args})
        };
        let mut start = self.started.elapsed().saturating_sub(step.elapsed);
        self.write(slice("step", start, step.elapsed, self.step_event(step)))?;
        for operation in &step.operations {
            let fields = operation_fields(operation);
            self.write(slice(operation.name, start, operation.elapsed, fields))?;
            start += operation.elapsed;
        }
        Ok(())
    }

    fn write(&mut self, event: Value) -> anyhow::Result<()> {
        self.file.as_mut().map_or(Ok(()), |file| file.add(&event))
    }

    /// Prints the tables, and closes the file with the run's report.
    pub fn finish(self, report: &impl Serialize) -> anyhow::Result<()> {
        if matches!(self.level, TraceLevel::Layer | TraceLevel::Payload) {
            let label = |layer: &Option<usize>| match layer {
                Some(layer) => format!("layer {layer}"),
                None => "embedding and head".to_owned(),
            };
            (self.layers.render("layers", label).into_iter()).for_each(console::alert);
        }
        for (table, size) in self.profile.iter().flatten().zip(["up to", "over"]) {
            let title = format!("steps of {size} {} tokens", self.small_step_tokens);
            (table.render(&title, |name| name.to_string()).into_iter()).for_each(console::alert);
        }
        self.file.map_or(Ok(()), |file| file.close(&json!(report)))
    }
}

fn milliseconds(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e6
}

fn operation_fields(operation: &OpTiming) -> Value {
    json!({
        "name": operation.name,
        "layer": operation.layer,
        "ms": milliseconds(operation.elapsed),
        "bytes": operation.bytes,
        "multiply_adds": operation.multiply_adds,
    })
}

/// A JSON object whose array of events is still open.
struct TraceFile {
    path: PathBuf,
    writer: BufWriter<File>,
    separator: &'static str,
}

impl TraceFile {
    fn create(path: PathBuf, opening: &str) -> anyhow::Result<Self> {
        let file = File::create(&path).with_context(|| format!("cannot write {}", path.display()));
        let mut file = Self {
            writer: BufWriter::new(file?),
            path,
            separator: "",
        };
        file.with(|writer| writer.write_all(opening.as_bytes()))?;
        Ok(file)
    }

    fn with(&mut self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> anyhow::Result<()> {
        write(&mut self.writer).with_context(|| format!("cannot write {}", self.path.display()))
    }

    fn add(&mut self, event: &Value) -> anyhow::Result<()> {
        let separator = std::mem::replace(&mut self.separator, ",");
        self.with(|writer| write!(writer, "{separator}\n{event}"))
    }

    fn close(mut self, report: &Value) -> anyhow::Result<()> {
        self.with(|writer| writeln!(writer, "\n],\"inference\":{report}}}"))?;
        self.with(|writer| writer.flush())?;
        console::notice(format_args!("wrote the trace to {}", self.path.display()));
        Ok(())
    }
}
