//! A read-only memory map that outlasts the shortening of its file.
//!
//! Reading past a mapped file's new end raises SIGBUS. The handler puts zeros in the map's place and
//! notes the fault, so that the step can finish and the run can end with an error of its own.

use std::fs::File;
use std::io;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

/// A signal handler can take no lock, so the maps are listed in a fixed table.
static SLOTS: [Slot; 1024] = [const { Slot::new() }; 1024];
static FAULTED: AtomicBool = AtomicBool::new(false);

/// Free while `start` is 0.
struct Slot {
    start: AtomicUsize,
    length: AtomicUsize,
}

impl Slot {
    const fn new() -> Self {
        Self {
            start: AtomicUsize::new(0),
            length: AtomicUsize::new(0),
        }
    }
}

pub struct Map {
    bytes: memmap2::Mmap,
    slot: Option<&'static Slot>,
}

impl Map {
    pub fn of(file: &File) -> io::Result<Self> {
        // SAFETY: the map is read-only and any bit pattern is valid. What is computed from a file
        // that has changed is thrown away: see `Watch`.
        let bytes = unsafe { memmap2::Mmap::map(file) }?;
        #[cfg(unix)]
        sigbus::install();
        let start = bytes.as_ptr().addr();
        let claim = |slot: &&Slot| (slot.start.compare_exchange(0, start, SeqCst, SeqCst)).is_ok();
        let slot = SLOTS.iter().find(claim);
        slot.inspect(|slot| slot.length.store(bytes.len(), SeqCst));
        Ok(Self { bytes, slot })
    }

    /// Whether any map has been read where its file could not be.
    pub fn has_faulted() -> bool {
        FAULTED.load(SeqCst)
    }
}

impl AsRef<[u8]> for Map {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Map {
    fn drop(&mut self) {
        if let Some(slot) = self.slot {
            slot.length.store(0, SeqCst);
            slot.start.store(0, SeqCst);
        }
    }
}

#[cfg(unix)]
mod sigbus {
    use std::ffi::{c_int, c_void};
    use std::sync::OnceLock;

    use super::*;

    static EARLIER: OnceLock<libc::sigaction> = OnceLock::new();

    pub fn install() {
        // SAFETY: zeros are a valid `sigaction`, and the handler has the form that SA_SIGINFO asks for.
        EARLIER.get_or_init(|| unsafe {
            let [mut action, mut earlier]: [libc::sigaction; 2] = std::mem::zeroed();
            action.sa_sigaction = (handle as *const ()).addr();
            action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
            libc::sigaction(libc::SIGBUS, &action, &mut earlier);
            earlier
        });
    }

    /// The faulting read is tried again on return: on zeros, or under the earlier handler.
    extern "C" fn handle(_: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
        // SAFETY: the kernel passes a valid `info`.
        let address = unsafe { (*info).si_addr() }.addr();
        let mut maps = (SLOTS.iter()).map(|it| (it.start.load(SeqCst), it.length.load(SeqCst)));
        if let Some((start, length)) = maps.find(|&(at, size)| address.wrapping_sub(at) < size) {
            FAULTED.store(true, SeqCst);
            let flags = libc::MAP_FIXED | libc::MAP_PRIVATE | libc::MAP_ANON;
            // SAFETY: the range is exactly a live `Map`, which stays readable and is unmapped as before.
            let zeros = unsafe { libc::mmap(start as _, length, libc::PROT_READ, flags, -1, 0) };
            if zeros != libc::MAP_FAILED {
                return;
            }
        }
        if let Some(earlier) = EARLIER.get() {
            // SAFETY: this action came from `sigaction` itself.
            unsafe { libc::sigaction(libc::SIGBUS, earlier, std::ptr::null_mut()) };
        }
    }
}
