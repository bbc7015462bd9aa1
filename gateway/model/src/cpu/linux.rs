//! The scheduler's calls.

use std::time::Duration;

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

/// Those of the main thread, which is never kept to one.
fn allowed() -> Option<CpuSet> {
    sched_getaffinity(Some(rustix::process::getpid())).ok()
}

/// Gives the `nth` of `count` threads a processor of its own, so that no two of them queue on one while another
/// idles. Not under a quota, where there are more processors than threads, and other programs may want any of them.
pub fn keep_to(nth: usize, count: usize, waits_its_turn: bool) {
    let Some(allowed) = allowed().filter(|allowed| allowed.count() as usize == count) else { return };
    let mut own = CpuSet::new();
    (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).nth(nth).into_iter().for_each(|cpu| own.set(cpu));
    _ = sched_setaffinity(None, &own);
    schedule(if waits_its_turn { libc::SCHED_BATCH } else { libc::SCHED_OTHER }, Duration::ZERO);
}

pub fn release() {
    _ = allowed().map(|allowed| sched_setaffinity(None, &allowed));
    schedule(libc::SCHED_OTHER, Duration::ZERO);
}

/// From Linux 6.12 on, a thread that asks for short turns gets them sooner. Its share of the processor stays.
pub fn run_in_bursts(turn: Duration) {
    schedule(libc::SCHED_OTHER, turn);
}

/// A turn of zero is the usual one. A process that was started with a policy of its own keeps that.
#[expect(unsafe_code, reason = "rustix does not have these calls")]
fn schedule(policy: i32, turn: Duration) {
    let Ok(nice) = rustix::process::getpriority_process(None) else { return };
    let attributes = libc::sched_attr {
        size: size_of::<libc::sched_attr>() as u32,
        sched_policy: policy as u32,
        sched_flags: 0,
        sched_nice: nice,
        sched_priority: 0,
        sched_runtime: turn.as_nanos() as u64,
        sched_deadline: 0,
        sched_period: 0,
    };
    // SAFETY: the kernel only reads `attributes`, which is of the size that it states.
    unsafe {
        if libc::sched_getscheduler(libc::getpid()) == libc::SCHED_OTHER {
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thread_that_is_kept_to_a_processor_counts_all_of_them() {
        let all = std::thread::available_parallelism().unwrap().get();
        crate::cpu::Crew::new(all);
        let counted = std::thread::spawn(|| {
            keep_to(0, allowed().unwrap().count() as usize, false);
            crate::cpu::count()
        });
        assert_eq!(counted.join().unwrap(), all);
    }

    #[test]
    fn a_thread_that_was_kept_to_a_processor_gets_all_of_them_back() {
        let manner = || {
            let stat = std::fs::read_to_string("/proc/thread-self/stat").unwrap();
            let policy: i32 = stat.rsplit_once(") ").unwrap().1.split(' ').nth(41 - 3).unwrap().parse().unwrap();
            (sched_getaffinity(None).unwrap().count() as usize, policy)
        };
        let check = move || {
            let (count, _) = manner();
            keep_to(0, count + 1, true);
            assert_eq!(manner(), (count, libc::SCHED_OTHER));
            keep_to(count - 1, count, false);
            assert_eq!(manner(), (1, libc::SCHED_OTHER));
            keep_to(count - 1, count, true);
            assert_eq!(manner(), (1, libc::SCHED_BATCH));
            release();
            assert_eq!(manner(), (count, libc::SCHED_OTHER));
        };
        std::thread::spawn(check).join().unwrap();
    }
}
