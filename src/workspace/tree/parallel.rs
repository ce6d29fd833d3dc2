//! Spreads work on many files over the cores.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

const FILES_PER_THREAD: usize = 150;
const MAX_THREADS: usize = 8;

/// Calls `work` on each task, and returns the results in order. `files` is the size of the whole
/// job, which decides how many threads pay. The first error stops all of them.
pub fn in_parallel<T: Sync, R: Send, E: Send>(
    tasks: &[T],
    files: usize,
    work: impl Fn(&T) -> Result<R, E> + Sync,
) -> Result<Vec<R>, E> {
    let threads = match (files / FILES_PER_THREAD).min(MAX_THREADS) {
        0 | 1 => return tasks.iter().map(work).collect(),
        most => most.min(std::thread::available_parallelism().map_or(1, usize::from)),
    };
    let next = AtomicUsize::new(0);
    let share = || {
        let mut done = Vec::new();
        loop {
            let at = next.fetch_add(1, Relaxed);
            let Some(task) = tasks.get(at) else { return Ok(done) };
            done.push((at, work(task).inspect_err(|_| next.store(tasks.len(), Relaxed))?));
        }
    };
    let mut done = std::thread::scope(|scope| {
        let spawn = |_| std::thread::Builder::new().spawn_scoped(scope, share).ok();
        let helpers: Vec<_> = (1..threads).filter_map(spawn).collect();
        let mut all = share()?;
        for helper in helpers {
            all.extend(helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?);
        }
        Ok(all)
    })?;
    done.sort_unstable_by_key(|(at, _)| *at);
    Ok(done.into_iter().map(|(_, result)| result).collect())
}

/// Frees `value` on another thread if it describes many `files`, which takes a while.
pub fn drop_aside<T: Send + 'static>(value: T, files: usize) {
    if files > 10_000 {
        let _ = std::thread::Builder::new().spawn(move || drop(value));
    }
}
