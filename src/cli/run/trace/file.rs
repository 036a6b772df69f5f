//! The `--trace-output` file, and its events. A step has hundreds of operations, so they are written
//! without building JSON values.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use serde::Serialize;
use serde_json::Value;

use super::milliseconds;
use crate::backend::OpTiming;
use crate::cli::console;

#[derive(Serialize)]
pub struct StepEvent {
    #[serde(flatten)]
    pub fields: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub operations: Option<Vec<Operation>>,
}

#[derive(Serialize)]
pub struct Operation {
    name: &'static str,
    layer: Option<usize>,
    ms: f64,
    bytes: u64,
    multiply_adds: u64,
}

impl Operation {
    pub fn of(timing: &OpTiming) -> Self {
        Self {
            name: timing.name,
            layer: timing.layer,
            ms: milliseconds(timing.elapsed),
            bytes: timing.bytes,
            multiply_adds: timing.multiply_adds,
        }
    }
}

/// A complete event of Chrome's trace format, which names these fields.
#[derive(Serialize)]
pub struct Slice<Args> {
    name: &'static str,
    ph: &'static str,
    pid: u32,
    tid: u32,
    ts: u128,
    dur: u128,
    args: Args,
}

impl<Args> Slice<Args> {
    /// Slices must nest exactly, so their ends are whole microseconds, which no reader rounds.
    pub fn new(name: &'static str, time: Range<Duration>, args: Args) -> Self {
        Self {
            name,
            ph: "X",
            pid: 1,
            tid: 1,
            ts: time.start.as_micros(),
            dur: time.end.as_micros() - time.start.as_micros(),
            args,
        }
    }
}

/// A JSON object whose array of events is still open. The events come first, since some versions
/// of Perfetto stop reading at the first key that they do not know.
pub struct TraceFile {
    path: PathBuf,
    writer: BufWriter<File>,
    separator: &'static str,
}

impl TraceFile {
    pub fn create(path: PathBuf, events_key: &str) -> anyhow::Result<Self> {
        let file = File::create(&path).with_context(|| format!("cannot write {}", path.display()));
        let mut file = Self {
            writer: BufWriter::new(file?),
            path,
            separator: "\n",
        };
        file.with(|writer| write!(writer, r#"{{"{events_key}":["#))?;
        Ok(file)
    }

    fn with(
        &mut self,
        write: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>,
    ) -> anyhow::Result<()> {
        write(&mut self.writer).with_context(|| format!("cannot write {}", self.path.display()))
    }

    pub fn add(&mut self, event: &impl Serialize) -> anyhow::Result<()> {
        let separator = std::mem::replace(&mut self.separator, ",\n");
        self.with(|writer| {
            writer.write_all(separator.as_bytes())?;
            Ok(serde_json::to_writer(writer, event)?)
        })
    }

    /// Ends the object with the fields of `rest`.
    pub fn close(mut self, rest: &Value) -> anyhow::Result<()> {
        let rest = rest.to_string();
        self.with(|writer| writeln!(writer, "\n],{}", rest.trim_start_matches('{')))?;
        self.with(|writer| writer.flush())?;
        console::notice(format_args!("wrote the trace to {}", self.path.display()));
        Ok(())
    }
}
