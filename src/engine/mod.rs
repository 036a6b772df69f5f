//! The one decode loop: scheduler, sequences, prefix cache and drafts.
#![allow(unused)]

mod job;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

pub use job::{
    Choice, Event, Job, JobId, Logprob, Outcome, Rules, Settings, StepTrace, TokenLogprobs,
};

use crate::backend::{Backend, Traits};
use crate::error::Result;
use crate::text::Tokenizer;

/// Loads the model on one device.
pub type Open = Box<dyn FnMut() -> Result<Box<dyn Backend>> + Send>;

/// A GPU to try, and the CPU that checks it and stands in for it.
pub struct GpuPlan {
    pub open_gpu: Open,
    /// Called only for a parity check or a fallback.
    pub open_cpu: Open,
    /// If set, any failure of the GPU is `BackendUnavailable` and nothing falls back.
    pub demanded: bool,
    /// With the build and the device, these name a remembered pass of the parity check.
    pub model_files: Vec<PathBuf>,
    /// Where passes are remembered: `receipt_folder()`, outside tests.
    pub receipts: Option<PathBuf>,
    /// Runs the check even if a pass is remembered.
    pub revalidate: bool,
}

/// The folder for remembered passes in the user's cache.
pub fn receipt_folder() -> Option<PathBuf> {
    todo!()
}

pub struct Engine {}

impl Engine {
    pub fn new(backend: Box<dyn Backend>, tokenizer: Arc<Tokenizer>, settings: Settings) -> Self {
        todo!()
    }

    /// Opens and checks the GPU. If it fails, now or later, a step sends `Event::FellBack`.
    pub fn on_gpu(plan: GpuPlan, tokenizer: Arc<Tokenizer>, settings: Settings) -> Result<Self> {
        todo!()
    }

    /// The device that runs now.
    pub fn traits(&self) -> &Traits {
        todo!()
    }

    /// Why the GPU was given up.
    pub fn fallback_reason(&self) -> Option<&str> {
        todo!()
    }

    /// Whether the queue takes another job. Fill it before each step.
    pub fn has_room(&self) -> bool {
        todo!()
    }

    /// Whether every job has finished and every event has been sent.
    pub fn is_idle(&self) -> bool {
        todo!()
    }

    /// Queues a job. Whatever is wrong with it comes back as its outcome.
    pub fn submit(&mut self, job: Job) {
        todo!()
    }

    /// Runs one step. An error means that no device is left, and ends the run.
    pub fn step(&mut self) -> Result<Vec<Event>> {
        todo!()
    }
}
