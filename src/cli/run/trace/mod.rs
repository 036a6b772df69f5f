//! `--trace` and `--profile`. Steps are written as they come, so a long batch takes no memory here.

mod file;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Serialize;
use serde_json::{Value, json};

use self::file::{Operation, Slice, StepEvent, TraceFile};
use super::flags::{Args, TraceLevel};
use super::profile::Table;

use crate::backend::Capabilities;
use crate::cli::console;
use crate::runtime::{Event, StepTrace};
use crate::text::Tokenizer;

pub struct Tracer {
    level: TraceLevel,
    tokenizer: Arc<Tokenizer>,
    started: Instant,
    steps: usize,
    /// The file's fields besides its events.
    summary: Value,
    file: Option<TraceFile>,
    layers: Table<Option<usize>>,
    /// Small steps are bound by memory and large ones by arithmetic, so they are summed apart.
    profile: Option<[Table<&'static str>; 2]>,
    small_step_tokens: usize,
}

impl Tracer {
    pub fn new(
        args: &Args,
        tokenizer: &Arc<Tokenizer>,
        capabilities: &Capabilities,
    ) -> anyhow::Result<Self> {
        let level = args.diagnosis.level();
        let (now, chrome) = (jiff::Timestamp::now(), level == TraceLevel::Chrome);
        let default = chrome.then(|| format!("trace-{}.json", now.as_second()).into());
        let events = if chrome { "traceEvents" } else { "events" };
        let path = args.diagnosis.trace_output.clone().or(default);
        Ok(Self {
            level,
            tokenizer: tokenizer.clone(),
            started: Instant::now(),
            steps: 0,
            summary: json!({"version": 1, "timestamp": now.to_string(), "model": args.model.shown()}),
            file: (path.map(|path| TraceFile::create(path, events))).transpose()?,
            layers: Table::new(),
            profile: args.diagnosis.profile.then(|| [Table::new(), Table::new()]),
            small_step_tokens: capabilities.free_tokens,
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

    pub fn event(&mut self, event: &Event) -> anyhow::Result<()> {
        match event {
            Event::Prompt { request, tokens } if self.level == TraceLevel::Payload => {
                console::alert(format_args!("prompt {}", self.listed(tokens)));
                let pieces = self.pieces(tokens);
                self.write(
                    json!({"event": "prompt", "job": request, "tokens": tokens, "pieces": pieces}),
                )
            }
            Event::Step(step) => self.step(step),
            _ => Ok(()),
        }
    }

    fn step(&mut self, step: &StepTrace) -> anyhow::Result<()> {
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

    fn step_event(&self, step: &StepTrace) -> StepEvent {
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
        let operations = step.operations.iter().map(Operation::of);
        StepEvent {
            fields: event,
            operations: (self.level == TraceLevel::Payload).then(|| operations.collect()),
        }
    }

    /// A back end measures how long each operation took, not when it began, so they are laid end
    /// to end from the start of their step.
    fn write_chrome_events(&mut self, step: &StepTrace) -> anyhow::Result<()> {
        let step_end = self.started.elapsed();
        let mut start = step_end.saturating_sub(step.elapsed);
        self.write(Slice::new("step", start..step_end, self.step_event(step)))?;
        for operation in &step.operations {
            let end = step_end.min(start + operation.elapsed);
            self.write(Slice::new(
                operation.name,
                start..end,
                Operation::of(operation),
            ))?;
            start = end;
        }
        Ok(())
    }

    fn write(&mut self, event: impl Serialize) -> anyhow::Result<()> {
        self.file.as_mut().map_or(Ok(()), |file| file.add(&event))
    }

    /// Prints the tables, and closes the file with the run's report.
    pub fn finish(mut self, report: &impl Serialize) -> anyhow::Result<()> {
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
        self.summary["inference"] = json!(report);
        self.file.map_or(Ok(()), |file| file.close(&self.summary))
    }
}

fn milliseconds(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e6
}
