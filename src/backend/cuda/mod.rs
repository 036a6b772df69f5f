//! NVIDIA GPUs of compute capability 7.5 and up, through the driver alone.

use std::sync::Arc;

use super::{Backend, OpTiming, PageId, Pick, Program, StateId, Step, Traits, Want};
use crate::error::{ErrorKind, Result};

pub enum Cuda {}

impl Cuda {
    /// Loads `program` on the card with this index or with this in its name, or else on the first.
    /// Fails with `BackendUnavailable` when there is no driver, no such card or too little memory.
    pub fn new(_program: Arc<Program>, _device: Option<&str>) -> Result<Self> {
        Err(ErrorKind::BackendUnavailable.because("this build has no CUDA kernels"))
    }
}

impl Backend for Cuda {
    fn traits(&self) -> &Traits {
        match *self {}
    }
    fn forward(&mut self, _: &Step) -> Result<()> {
        match *self {}
    }
    fn pick(&mut self, _: &[Want]) -> Result<Vec<Pick>> {
        match *self {}
    }
    fn copy_page(&mut self, _: PageId, _: PageId, _: usize) -> Result<()> {
        match *self {}
    }
    fn copy_state(&mut self, _: StateId, _: StateId) -> Result<()> {
        match *self {}
    }
    fn set_timing(&mut self, _: bool) {}
    fn take_timings(&mut self) -> Vec<OpTiming> {
        match *self {}
    }
}
