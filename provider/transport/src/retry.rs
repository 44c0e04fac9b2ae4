//! Repeats a request after transient faults.

use crate::{Limits, Stopped, lock};
use std::fmt::Display;
use std::sync::Mutex;
use std::time::Duration;
use tokio::time::{Instant, sleep};

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const MAX_PAUSE: Duration = Duration::from_secs(2);
/// The longest pause that a server can ask for.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(10);

/// A client's error.
pub trait Retryable: Display + From<Stopped> {
    /// Whether the same request may succeed later.
    fn is_transient(&self) -> bool;
}

/// One attempt that failed.
#[derive(Debug)]
pub struct Failure<E> {
    /// What went wrong.
    pub error: E,
    /// The pause that the server asked for, or zero.
    pub retry_after: Duration,
}

impl<E> From<E> for Failure<E> {
    fn from(error: E) -> Self {
        Self {
            error,
            retry_after: Duration::ZERO,
        }
    }
}

/// Since when a target has given only transient faults. Requests that share one do not each wait
/// out the same outage.
#[derive(Debug, Default)]
pub struct Outage {
    since: Mutex<Option<Instant>>,
}

/// How one request is retried.
pub struct Retry<'a> {
    /// The operation's deadline and Ctrl-C.
    pub limits: Limits<'a>,
    /// The outage that the budget is measured against.
    pub outage: &'a Outage,
    /// The name of the cluster or firewall, for the log.
    pub target: &'a str,
    /// What the request does, for the log, such as `read Deployment llm/qwen`.
    pub action: &'a str,
}

impl Retry<'_> {
    /// Calls `attempt` until it succeeds or fails with an error that is not transient. The request
    /// must be safe to repeat, and to abandon halfway.
    ///
    /// `budget` is asked after each transient fault for how long an outage is tolerated, counted
    /// from the start of the outage or of this call, whichever is earlier. `None` means until the
    /// deadline. There is always one attempt, even if the budget is already spent.
    ///
    /// When the budget or the deadline runs out, the error is the last transient fault, which says
    /// more than a timeout does. Ctrl-C always gives [`Stopped::Interrupted`].
    pub async fn run<T, E, F>(
        self,
        budget: impl Fn() -> Option<Duration>,
        mut attempt: impl FnMut() -> F,
    ) -> Result<T, E>
    where
        E: Retryable,
        F: Future<Output = Result<T, Failure<E>>>,
    {
        let mut last_fault = None;
        let attempts = async {
            let started = Instant::now();
            let mut pause = FIRST_PAUSE;
            loop {
                let attempted = Instant::now();
                let Failure { error, retry_after } = match attempt().await {
                    Err(failure) if failure.error.is_transient() => failure,
                    outcome => {
                        *lock(&self.outage.since) = None;
                        return outcome.map_err(|failure| failure.error);
                    }
                };
                let since = started.min(*lock(&self.outage.since).get_or_insert(attempted));
                if budget().is_some_and(|budget| since.elapsed() >= budget) {
                    return Err(error);
                }
                tracing::info!(
                    on = self.target,
                    "will try again to {}: {error}",
                    self.action
                );
                last_fault = Some(error);
                sleep(pause.max(retry_after.min(MAX_RETRY_AFTER))).await;
                pause = MAX_PAUSE.min(pause * 2);
            }
        };
        match self.limits.run(attempts).await {
            Ok(outcome) => outcome,
            Err(Stopped::TimedOut) => Err(last_fault.unwrap_or_else(|| Stopped::TimedOut.into())),
            Err(Stopped::Interrupted) => Err(Stopped::Interrupted.into()),
        }
    }
}
