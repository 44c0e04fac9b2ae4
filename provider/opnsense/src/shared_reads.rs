//! One read of a service for all the refreshes of a run.
//!
//! The API gives only a service's whole model, so a read for each resource would make a plan
//! quadratic. Changes never use these reads: they need the firewall as it is now.

use crate::{ErrorKind, Service, Snapshot, lock};
use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::sync::OnceCell;
use tokio::time::Instant;

/// A refresh that starts later than this after a read has ended reads again.
const MAX_AGE: Duration = Duration::from_secs(60);

/// What some services have saved, and which of them do not run.
#[derive(Clone, Default)]
pub(crate) struct ServiceState {
    pub snapshot: Arc<Snapshot>,
    pub stopped: Vec<&'static dyn Service>,
}

struct FinishedRead {
    outcome: Result<ServiceState, ErrorKind>,
    at: Instant,
}

impl FinishedRead {
    fn is_reusable(&self) -> bool {
        self.outcome.is_ok() && self.at.elapsed() < MAX_AGE
    }
}

/// The latest read of each list of services, by their modules. An empty cell is a read in progress.
#[derive(Default)]
pub(crate) struct SharedReads(Mutex<HashMap<Vec<&'static str>, Arc<OnceCell<FinishedRead>>>>);

impl SharedReads {
    /// The outcome of a recent read or of one in progress, and otherwise that of `read`.
    ///
    /// A failure goes to all who were waiting for it, since each would otherwise spend its own retry
    /// budget in turn. Whoever comes later reads again. If the caller that reads is dropped, one that
    /// waits takes over.
    pub async fn get_or_read(
        &self,
        services: &[&'static dyn Service],
        read: impl Future<Output = Result<ServiceState, ErrorKind>>,
    ) -> Result<ServiceState, ErrorKind> {
        let finish = || async {
            FinishedRead {
                outcome: read.await,
                at: Instant::now(),
            }
        };
        let cell = self.current(services);
        cell.get_or_init(finish).await.outcome.clone()
    }

    fn current(&self, services: &[&'static dyn Service]) -> Arc<OnceCell<FinishedRead>> {
        let modules = services.iter().map(|service| service.info().module);
        let mut reads = lock(&self.0);
        let cell = reads.entry(modules.collect()).or_default();
        if cell.get().is_some_and(|read| !read.is_reusable()) {
            *cell = Arc::default();
        }
        cell.clone()
    }

    /// Hold the result during a write. Dropping it forgets every read, also those in progress, so
    /// that happens even if the write fails or is cancelled.
    pub fn invalidate_on_drop(&self) -> Invalidation<'_> {
        Invalidation(self)
    }
}

/// See [`SharedReads::invalidate_on_drop`].
pub(crate) struct Invalidation<'a>(&'a SharedReads);

impl Drop for Invalidation<'_> {
    fn drop(&mut self) {
        lock(&self.0.0).clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Services;
    use crate::dnsmasq::DNSMASQ;
    use crate::haproxy::HAPROXY;
    use std::cell::Cell;
    use tokio::task::yield_now;

    #[derive(Default)]
    struct Counted {
        shared: SharedReads,
        reads: Cell<usize>,
        is_failing: Cell<bool>,
    }

    impl Counted {
        async fn refresh(&self, services: Services) -> bool {
            let read = async {
                self.reads.set(self.reads.get() + 1);
                yield_now().await;
                if self.is_failing.get() {
                    return Err(ErrorKind::BadKey);
                }
                Ok(ServiceState::default())
            };
            self.shared.get_or_read(services, read).await.is_ok()
        }

        async fn haproxy(&self) -> bool {
            self.refresh(&[HAPROXY]).await
        }
    }

    #[tokio::test]
    async fn each_service_is_read_once() {
        let it = Counted::default();
        tokio::join!(it.haproxy(), it.haproxy(), it.refresh(&[DNSMASQ]));
        assert!(it.haproxy().await);
        assert_eq!(it.reads.get(), 2);
    }

    #[test]
    fn an_old_read_is_not_reused() {
        let read = FinishedRead {
            outcome: Ok(ServiceState::default()),
            at: Instant::now() - MAX_AGE,
        };
        assert!(!read.is_reusable());
    }

    #[tokio::test]
    async fn a_failure_reaches_those_who_wait_and_is_not_kept() {
        let it = Counted::default();
        it.is_failing.set(true);
        assert_eq!(tokio::join!(it.haproxy(), it.haproxy()), (false, false));
        assert_eq!(it.reads.get(), 1);
        it.is_failing.set(false);
        assert!(it.haproxy().await);
    }

    #[tokio::test]
    async fn a_read_that_overlaps_a_write_is_not_kept() {
        let it = Counted::default();
        let write = async { drop(it.shared.invalidate_on_drop()) };
        tokio::join!(it.haproxy(), write);
        assert!(it.haproxy().await);
        assert_eq!(it.reads.get(), 2);
    }

    #[tokio::test]
    async fn a_cancelled_read_holds_up_no_other_refresh() {
        let it = Counted::default();
        let cancelled = async {
            tokio::select! {
                biased;
                _ = it.haproxy() => {}
                () = async {} => {}
            }
        };
        let ((), is_read) = tokio::join!(cancelled, it.haproxy());
        assert!(is_read);
        assert_eq!(it.reads.get(), 2);
    }
}
