//! What ends an operation early: its deadline, and Ctrl-C.

use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

/// Why work was given up before it finished.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stopped {
    /// Ctrl-C.
    Interrupted,
    /// The deadline has passed.
    TimedOut,
}

/// The bounds of one operation.
#[derive(Clone, Copy)]
pub struct Limits<'a> {
    /// Cancelled by Ctrl-C.
    pub stop: &'a CancellationToken,
    /// When the operation's time runs out.
    pub deadline: Instant,
}

impl Limits<'_> {
    /// Runs `work`, and drops it if Ctrl-C or the deadline comes first. Work is never started after
    /// Ctrl-C.
    pub async fn run<T>(self, work: impl Future<Output = T>) -> Result<T, Stopped> {
        tokio::select! {
            biased;
            () = self.stop.cancelled() => Err(Stopped::Interrupted),
            () = sleep_until(self.deadline) => Err(Stopped::TimedOut),
            result = work => Ok(result),
        }
    }
}
