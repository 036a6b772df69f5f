//! What the command line drives: the decode loop, or the scorer of the `laya` path.

use super::{Event, Job};
use crate::backend::Traits;
use crate::error::Result;

pub trait Runner {
    /// The device that runs now.
    fn traits(&self) -> &Traits;

    /// Why the GPU was given up.
    fn fallback_reason(&self) -> Option<&str>;

    /// Whether the queue takes another job. Fill it before each step.
    fn has_room(&self) -> bool;

    /// Whether every job has finished and every event has been sent.
    fn is_idle(&self) -> bool;

    /// Queues a job. Whatever is wrong with it comes back as its outcome.
    fn submit(&mut self, job: Job);

    /// Runs one step. An error means that no device is left, and ends the run.
    fn step(&mut self) -> Result<Vec<Event>>;
}
