//! When a request is repeated, and which error is reported in the end.

#![cfg(test)]

use harmony_transport::{Failure, Limits, Outage, Retry, Retryable, Stopped};
use std::fmt;
use std::future::{pending, ready};
use std::time::Duration;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

#[derive(Debug, PartialEq)]
enum Error {
    Busy,
    Denied,
    Stopped(Stopped),
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self:?}")
    }
}

impl From<Stopped> for Error {
    fn from(stopped: Stopped) -> Self {
        Self::Stopped(stopped)
    }
}

impl Retryable for Error {
    fn is_transient(&self) -> bool {
        *self == Self::Busy
    }
}

const SHORT: Duration = Duration::from_millis(200);
const LONG: Duration = Duration::from_secs(60);

#[derive(Default)]
struct Target {
    stop: CancellationToken,
    outage: Outage,
}

impl Target {
    fn retry(&self, timeout: Duration) -> Retry<'_> {
        Retry {
            limits: Limits {
                stop: &self.stop,
                deadline: Instant::now() + timeout,
            },
            outage: &self.outage,
            target: "east",
            action: "read",
        }
    }

    /// Gives `faults` in turn and then succeeds. Returns the outcome and the number of attempts.
    async fn after(
        &self,
        budget: Option<Duration>,
        faults: impl IntoIterator<Item = Error>,
    ) -> (Result<(), Error>, usize) {
        let mut faults = faults.into_iter();
        let mut attempts = 0;
        let attempt = || {
            attempts += 1;
            ready(faults.next().map_or(Ok(()), |fault| Err(fault.into())))
        };
        (self.retry(LONG).run(|| budget, attempt).await, attempts)
    }
}

#[tokio::test]
async fn only_transient_faults_are_retried() {
    let target = Target::default();
    assert_eq!(
        target.after(None, [Error::Busy, Error::Busy]).await,
        (Ok(()), 3)
    );
    assert_eq!(
        target.after(None, [Error::Busy, Error::Denied]).await,
        (Err(Error::Denied), 2)
    );
}

#[tokio::test]
async fn an_outage_is_waited_out_once_and_an_answer_ends_it() {
    let target = Target::default();
    let endless = || std::iter::repeat_with(|| Error::Busy);
    assert_eq!(
        target.after(Some(SHORT), endless()).await.0,
        Err(Error::Busy)
    );
    assert_eq!(
        target.after(Some(SHORT), endless()).await,
        (Err(Error::Busy), 1)
    );
    assert_eq!(target.after(Some(SHORT), []).await, (Ok(()), 1));
    assert_eq!(target.after(Some(SHORT), [Error::Busy]).await, (Ok(()), 2));
}

#[tokio::test]
async fn the_deadline_reports_the_last_fault_if_there_was_one() {
    let target = Target::default();
    let mut attempts = 0;
    let busy = || {
        attempts += 1;
        ready(Err::<(), _>(Failure {
            error: Error::Busy,
            retry_after: LONG,
        }))
    };
    assert_eq!(
        target.retry(SHORT).run(|| None, busy).await,
        Err(Error::Busy)
    );
    assert_eq!(attempts, 1, "the server asked for a long pause");

    let silent = target.retry(SHORT).run(|| None, pending).await;
    assert_eq!(silent, Err::<(), _>(Error::Stopped(Stopped::TimedOut)));
}

#[tokio::test]
async fn ctrl_c_ends_a_pause_and_prevents_further_attempts() {
    let target = Target::default();
    let interrupted = Err(Error::Stopped(Stopped::Interrupted));
    let busy = || {
        target.stop.cancel();
        ready(Err(Error::Busy.into()))
    };
    assert_eq!(target.retry(LONG).run(|| None, busy).await, interrupted);
    assert_eq!(target.after(None, []).await, (interrupted, 0));
}
