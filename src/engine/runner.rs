//! What the runtime drives: the decode loop, or a model that only scores.

use super::{Event, Job, JobId};
use crate::backend::Capabilities;
use crate::error::Result;

pub trait Runner {
    /// The device that runs now.
    fn capabilities(&self) -> &Capabilities;

    /// Why the GPU was given up.
    fn fallback_reason(&self) -> Option<&str>;

    /// Whether the queue takes another job. Fill it before each step.
    fn has_room(&self) -> bool;

    /// Whether every job has finished and every event has been sent.
    fn is_idle(&self) -> bool;

    /// Queues a job. Whatever is wrong with it comes back as its outcome.
    fn submit(&mut self, job: Job);

    /// Drops a job, which then has no outcome.
    fn cancel(&mut self, job: JobId);

    /// Runs one step. An error means that no device is left, and ends the run.
    fn step(&mut self) -> Result<Vec<Event>>;
}
