//! The bound on the lines that have been read and not yet written. It is reached only behind a slow
//! line, or a slow reader of the results.

use std::sync::{Condvar, Mutex};

const MAX_LINES: usize = 8192;
const MAX_BYTES: usize = 64 << 20;

#[derive(Default)]
pub struct Window {
    /// Lines and bytes.
    held: Mutex<(usize, usize)>,
    shrunk: Condvar,
}

impl Window {
    pub fn wait_for_room(&self) {
        let held = self.held.lock().expect("no holder panics");
        let is_full = |held: &mut (usize, usize)| held.0 >= MAX_LINES || held.1 >= MAX_BYTES;
        drop(self.shrunk.wait_while(held, is_full));
    }

    pub fn add(&self, bytes: usize) {
        let mut held = self.held.lock().expect("no holder panics");
        *held = (held.0 + 1, held.1 + bytes);
    }

    pub fn remove(&self, bytes: usize) {
        let mut held = self.held.lock().expect("no holder panics");
        *held = (held.0 - 1, held.1 - bytes);
        self.shrunk.notify_one();
    }
}
