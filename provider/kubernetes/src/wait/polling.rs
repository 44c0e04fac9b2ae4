//! Waiting for what cannot be watched.

use crate::{Error, ObjectRef, Session};
use serde_json::Value as Json;
use std::time::Duration;
use tokio::time::{Instant, sleep};

/// How long a change waits for a kind that is not served, in case its CRD is just being installed.
const CRD_WAIT: Duration = Duration::from_secs(60);
const PAUSE: Duration = Duration::from_millis(500);

impl Session {
    /// Repeats `ask` until its answer is `settled`, and after `time_limit` gives the answer as it is.
    pub(crate) async fn poll<T, F: Future<Output = Result<T, Error>>>(
        &self,
        what: &str,
        time_limit: Duration,
        ask: impl Fn() -> F,
        settled: impl Fn(&Result<T, Error>) -> bool,
    ) -> Result<T, Error> {
        let give_up = self.deadline.min(Instant::now() + time_limit);
        loop {
            let answer = ask().await;
            if settled(&answer) || Instant::now() + 2 * PAUSE >= give_up {
                return answer;
            }
            tracing::info!(cluster = self.cluster_name(), "waiting for {what}");
            self.bounded(sleep(PAUSE))
                .await
                .map_err(|kind| self.error(&format!("find {what}"), kind))?;
        }
    }

    /// Asks for an object until it exists, which needs only `get`. `None` if it is still missing after `time_limit`.
    pub async fn await_object(
        &self,
        reference: &ObjectRef,
        time_limit: Duration,
    ) -> Result<Option<Json>, Error> {
        let settled = |found: &Result<Option<Json>, _>| !matches!(found, Ok(None));
        self.poll(
            &reference.to_string(),
            time_limit,
            || self.get(reference),
            settled,
        )
        .await
    }

    /// Asks for an object until it is as `wanted`, and after `time_limit` gives it as it is.
    pub async fn await_listed(
        &self,
        reference: &ObjectRef,
        labels: &str,
        time_limit: Duration,
        wanted: impl Fn(&Json) -> bool,
    ) -> Result<Option<Json>, Error> {
        let settled = |found: &Result<Vec<Json>, _>| {
            found
                .as_ref()
                .map_or(true, |all| all.last().is_some_and(&wanted))
        };
        Ok(self
            .poll(
                &reference.to_string(),
                time_limit,
                || self.select(reference, labels),
                settled,
            )
            .await?
            .pop())
    }

    /// Waits a bounded time for a kind to be served.
    pub async fn await_kind(&self, of: &ObjectRef) -> Result<(), Error> {
        // A group can also be listed a moment before it answers.
        let settled = |plural: &Result<_, Error>| {
            !plural
                .as_ref()
                .is_err_and(|it| it.is_404() || it.is_not_served())
        };
        let what = format!("{} in {}", of.kind, of.api_version);
        self.poll(&what, CRD_WAIT, || self.plural(of), settled)
            .await
            .map(drop)
    }
}
