//! How much memory the cache may take.

use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

/// Half of what the machine, or this process's cgroup, has free: the weights need their share too.
pub fn cache_room() -> usize {
    let (Ok(mut system), Ok(pid)) = (System::new(), sysinfo::get_current_pid()) else {
        return usize::MAX;
    };
    system.refresh_memory();
    let this_process = ProcessesToUpdate::Some(&[pid]);
    system.refresh_processes_specifics(this_process, false, ProcessRefreshKind::nothing());
    let own = (system.process(pid)).and_then(|process| process.cgroup_limits());
    let free = (own.into_iter().chain(system.cgroup_limits()))
        .map(|limits| limits.total_memory.saturating_sub(limits.rss))
        .fold(system.available_memory(), u64::min);
    usize::try_from(free / 2).unwrap_or(usize::MAX)
}
