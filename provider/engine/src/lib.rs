//! What is decided once for every resource: who owns an object, and whether it may be deleted.

pub mod adoption;
pub mod deletion;
pub mod moves;
mod object;
mod ownership;
pub mod protection;
pub mod reservation;

pub use object::{ObjectInfo, titles};
pub use ownership::{Adopted, Ownership};

/// No panic leaves what these guard half changed.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}
