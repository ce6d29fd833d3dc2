//! Spreads work on many files over the cores.

use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::base::sync::lock;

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

/// Runs two steps, on two threads if they handle enough `files` for that to pay.
pub fn side_by_side<A, B: Send>(
    files: usize,
    first: impl FnOnce() -> A,
    second: impl FnOnce() -> B + Send,
) -> (A, B) {
    // Whichever thread comes first takes it, so it also runs if no thread can be started.
    let second = Mutex::new(Some(second));
    let take_second = || {
        let step = lock(&second).take();
        step.map(|step| step())
    };
    std::thread::scope(|scope| {
        let spawn = || std::thread::Builder::new().spawn_scoped(scope, take_second).ok();
        let helper = (files > FILES_PER_THREAD).then(spawn).flatten();
        let (first, here) = (first(), take_second());
        let joined = || helper?.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        (first, here.or_else(joined).expect("one thread took it"))
    })
}
