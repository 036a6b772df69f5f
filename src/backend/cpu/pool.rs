//! Persistent threads for parallel regions that last microseconds.
//!
//! Each thread starts on its own run of the items, so that it reads memory in order, and then
//! takes items from the ends of the others' runs. A region waits only for threads that joined it,
//! so one that has lost its core holds nobody up unless it is in the middle of an item.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

/// `Shared::gate` holds the region's number, whether it may be joined, and the threads inside.
const OPEN: u64 = 1 << 31;
const INSIDE: u64 = OPEN - 1;
const REGION: u64 = 1 << 32;

const SPINS_BEFORE_YIELDING: u32 = 400;
/// Longer than the engine's work between two steps.
const IDLE_BEFORE_SLEEPING: Duration = Duration::from_millis(3);

type Work<'a> = &'a (dyn Fn(usize) + Sync);

/// The cores that affinity and the cgroup's quota leave to this process.
pub fn usable_threads() -> usize {
    thread::available_parallelism().map_or(1, usize::from)
}

pub struct Pool {
    shared: Arc<Shared>,
    workers: Vec<JoinHandle<()>>,
}

#[derive(Default)]
struct Shared {
    gate: CacheLine,
    /// Points at the open region's `Work`.
    work: AtomicPtr<()>,
    /// Per thread, its next item in the low half and the end of its run in the high half.
    runs: Vec<CacheLine>,
    sleeping: AtomicBool,
    panicked: AtomicBool,
    stopping: AtomicBool,
}

#[derive(Default)]
#[repr(align(128))]
struct CacheLine(AtomicU64);

impl Pool {
    /// The caller of `run` is one of the `threads`.
    pub fn new(threads: usize) -> std::io::Result<Self> {
        let shared = Arc::new(Shared {
            runs: (0..threads.max(1)).map(|_| CacheLine::default()).collect(),
            ..Shared::default()
        });
        let mut pool = Self {
            shared,
            workers: Vec::new(),
        };
        for index in 1..threads {
            let shared = Arc::clone(&pool.shared);
            let builder = thread::Builder::new().name(format!("tenon-{index}"));
            pool.workers
                .push(builder.spawn(move || shared.serve(index))?);
        }
        Ok(pool)
    }

    pub fn threads(&self) -> usize {
        self.shared.runs.len()
    }

    /// Calls `work` once for each of `0..items`, and returns when all calls have.
    pub fn run(&mut self, items: usize, work: impl Fn(usize) + Sync) {
        if items < 2 || self.workers.is_empty() {
            return (0..items).for_each(work);
        }
        let (shared, threads) = (&*self.shared, self.threads());
        for (index, run) in shared.runs.iter().enumerate() {
            let bound = |index: usize| (items * index).div_ceil(threads) as u64;
            run.0.store(bound(index) | bound(index + 1) << 32, Relaxed);
        }
        let work: Work = &work;
        shared
            .work
            .store(std::ptr::from_ref(&work).cast_mut().cast(), Relaxed);
        shared.gate.0.fetch_add(REGION | OPEN, SeqCst);
        if shared.sleeping.load(SeqCst) && shared.sleeping.swap(false, SeqCst) {
            self.workers
                .iter()
                .for_each(|worker| worker.thread().unpark());
        }
        shared.drain(0, work);
        shared.gate.0.fetch_and(!OPEN, AcqRel);
        let mut spins = 0;
        while shared.gate.0.load(Acquire) & INSIDE != 0 {
            relax(&mut spins);
        }
        assert!(!shared.panicked.load(Relaxed), "a kernel panicked");
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.shared.stopping.store(true, SeqCst);
        for worker in self.workers.drain(..) {
            worker.thread().unpark();
            // A worker catches the panics of its items, so it cannot have failed.
            let _ = worker.join();
        }
    }
}

impl Shared {
    fn serve(&self, index: usize) {
        let mut served = 0;
        while let Some(region) = self.join_after(served) {
            served = region;
            // SAFETY: `run` keeps its `Work` alive until every thread inside the gate has left.
            self.drain(index, unsafe { *self.work.load(Relaxed).cast::<Work>() });
            self.gate.0.fetch_sub(1, Release);
        }
    }

    /// Waits for a region other than `served` and enters it. `None` once the pool is dropped.
    fn join_after(&self, served: u64) -> Option<u64> {
        let joinable =
            |gate: u64| (gate & OPEN != 0 && gate / REGION != served).then_some(gate + 1);
        let (mut spins, mut idle_since) = (0, None);
        while !self.stopping.load(SeqCst) {
            if let Ok(gate) = self.gate.0.fetch_update(AcqRel, Acquire, joinable) {
                return Some(gate / REGION);
            }
            relax(&mut spins);
            if spins == SPINS_BEFORE_YIELDING
                && idle_since.get_or_insert_with(Instant::now).elapsed() > IDLE_BEFORE_SLEEPING
            {
                self.sleeping.store(true, SeqCst);
                if joinable(self.gate.0.load(SeqCst)).is_none() {
                    thread::park();
                }
                idle_since = None;
            }
        }
        None
    }

    /// A panic must not unwind past `run` while other threads still use its `work`.
    fn drain(&self, index: usize, work: Work) {
        let drained = catch_unwind(AssertUnwindSafe(|| {
            for distance in 0..self.runs.len() {
                let run = &self.runs[(index + distance) % self.runs.len()].0;
                while let Some(item) = take(run, distance == 0) {
                    work(item);
                }
            }
        }));
        if drained.is_err() {
            self.panicked.store(true, Relaxed);
        }
    }
}

fn take(run: &AtomicU64, from_front: bool) -> Option<usize> {
    let shrink = |run: u64| {
        ((run as u32) < (run >> 32) as u32)
            .then(|| if from_front { run + 1 } else { run - (1 << 32) })
    };
    let run = run.fetch_update(Relaxed, Relaxed, shrink).ok()?;
    Some(if from_front {
        run as u32 as usize
    } else {
        (run >> 32) as usize - 1
    })
}

/// Spins briefly, then offers the core to whoever shares it.
fn relax(spins: &mut u32) {
    if *spins < SPINS_BEFORE_YIELDING {
        *spins += 1;
        std::hint::spin_loop();
    } else {
        thread::yield_now();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicUsize;

    use super::*;

    #[test]
    fn every_item_runs_once_awake_or_asleep() {
        for threads in [1, 2, 5] {
            let mut pool = Pool::new(threads).unwrap();
            for items in 0..300 {
                let calls: Vec<_> = (0..items).map(|_| AtomicUsize::new(0)).collect();
                pool.run(items, |item| _ = calls[item].fetch_add(1, Relaxed));
                assert!(calls.iter().all(|count| count.load(Relaxed) == 1));
                if items % 100 == 0 {
                    thread::sleep(2 * IDLE_BEFORE_SLEEPING);
                }
            }
        }
    }

    #[test]
    #[should_panic = "a kernel panicked"]
    fn a_panic_on_any_thread_reaches_the_caller() {
        Pool::new(2).unwrap().run(8, |item| assert_ne!(item, 7));
    }
}
