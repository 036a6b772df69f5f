//! What the command line drives: the decode loop, or the scorer of the `laya` path.

use super::{Engine, Event, Job};
use crate::backend::Traits;
use crate::error::Result;

/// Each method means what `Engine`'s does.
pub trait Runner {
    fn traits(&self) -> &Traits;
    fn fallback_reason(&self) -> Option<&str>;
    fn has_room(&self) -> bool;
    fn is_idle(&self) -> bool;
    fn submit(&mut self, job: Job);
    fn step(&mut self) -> Result<Vec<Event>>;
}

impl Runner for Engine {
    fn traits(&self) -> &Traits {
        self.traits()
    }

    fn fallback_reason(&self) -> Option<&str> {
        self.fallback_reason()
    }

    fn has_room(&self) -> bool {
        self.has_room()
    }

    fn is_idle(&self) -> bool {
        self.is_idle()
    }

    fn submit(&mut self, job: Job) {
        self.submit(job);
    }

    fn step(&mut self) -> Result<Vec<Event>> {
        self.step()
    }
}
