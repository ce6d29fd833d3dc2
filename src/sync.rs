//! Locking that outlives a panic.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// No critical section in immure leaves its data half changed, so a poisoned lock is still good.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
