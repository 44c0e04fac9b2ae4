//! What every client needs, whatever it talks to: deadlines, retries, Ctrl-C, redaction and TLS trust.

mod limits;
pub mod redact;
mod retry;
pub mod tls;
pub mod x509;

pub use limits::{Limits, Stopped};
pub use retry::{Failure, Outage, Retry, Retryable};

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks a mutex whose value no panic can leave half changed.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
