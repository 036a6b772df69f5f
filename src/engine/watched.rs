//! A runner that gives nothing computed from a model file that has changed.

use std::sync::Arc;

use super::{Event, Job, Runner};
use crate::backend::Traits;
use crate::error::Result;
use crate::weights::Watch;

pub struct Watched(pub Box<dyn Runner>, pub Arc<Watch>);

impl Runner for Watched {
    fn traits(&self) -> &Traits {
        self.0.traits()
    }

    fn fallback_reason(&self) -> Option<&str> {
        self.0.fallback_reason()
    }

    fn has_room(&self) -> bool {
        self.0.has_room()
    }

    fn is_idle(&self) -> bool {
        self.0.is_idle()
    }

    fn submit(&mut self, job: Job) {
        self.0.submit(job);
    }

    fn step(&mut self) -> Result<Vec<Event>> {
        let events = self.0.step();
        self.1.check().and(events)
    }
}
