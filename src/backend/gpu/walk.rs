//! The walk over a model's operations that makes the launches of one step.

use super::model::{Model, Operation, Target};
use super::tables::StepTables;
use crate::backend::OpTiming;
use crate::backend::program::Buffer;
use crate::error::Result;

/// One operation's launches, and its work with the time yet to be filled in.
pub type Task<Launch> = (OpTiming, Vec<Launch>);

/// What the operation at hand has launched so far.
pub struct Recording<Launch> {
    /// How many rows the buffers hold.
    pub rows: usize,
    pub launches: Vec<Launch>,
    pub bytes: usize,
    pub multiply_adds: usize,
}

impl<Launch> Recording<Launch> {
    pub fn new(rows: usize) -> Self {
        Self {
            rows,
            launches: Vec::new(),
            bytes: 0,
            multiply_adds: 0,
        }
    }

    fn finish(&mut self, layer: Option<usize>, name: &'static str) -> Task<Launch> {
        let done = std::mem::replace(self, Self::new(self.rows));
        let timing = OpTiming {
            layer,
            name,
            elapsed: Default::default(),
            bytes: done.bytes as u64,
            multiply_adds: done.multiply_adds as u64,
        };
        (timing, done.launches)
    }
}

/// Turns operations into a back end's launches.
pub trait Launcher<T: Target> {
    type Launch;

    fn recording(&mut self) -> &mut Recording<Self::Launch>;

    fn embed(&mut self);

    /// Any operation but `Narrow`, with its input and output.
    fn operation(&mut self, operation: &Operation<T>, buffers: [Buffer; 2]) -> Result<()>;

    /// Keeps only the rows of `buffer` that are read.
    fn gather(&mut self, buffer: Buffer) -> Result<()>;

    fn head(&mut self) -> Result<()>;
}

pub fn walk<T: Target, L: Launcher<T>>(
    model: &Model<T>,
    tables: &StepTables,
    mut launcher: L,
) -> Result<Vec<Task<L::Launch>>> {
    let reads = tables.reads.len();
    let narrow = |launcher: &mut L, buffers: &[Buffer]| {
        let before = std::mem::replace(&mut launcher.recording().rows, reads);
        let mut buffers = buffers.iter().filter(|_| before != reads && reads > 0);
        buffers.try_for_each(|&buffer| launcher.gather(buffer))
    };
    launcher.embed();
    let mut tasks = vec![launcher.recording().finish(None, "embedding")];
    for (layer, operation, buffers) in &model.operations {
        match operation {
            _ if launcher.recording().rows == 0 => break,
            Operation::Narrow(buffers) => narrow(&mut launcher, buffers)?,
            _ => launcher.operation(operation, *buffers)?,
        }
        tasks.push(launcher.recording().finish(Some(*layer), operation.name()));
    }
    if reads > 0 {
        narrow(&mut launcher, &[model.residual])?;
        launcher.head()?;
        tasks.push(launcher.recording().finish(None, "head"));
    }
    Ok(tasks)
}
