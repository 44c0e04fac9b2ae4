//! The requests in progress, the pace of their tokens, and what a shutdown does to them.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio::time::{sleep, timeout};

/// Long enough that a pod is visibly still there after it was told to stop.
const EXIT_TIME: Duration = Duration::from_secs(3);

pub struct Engine {
    max_running: usize,
    slots: Arc<Semaphore>,
    /// Running and waiting.
    open: watch::Sender<usize>,
    /// How often the held answers were released.
    releases: AtomicUsize,
    is_frozen: AtomicBool,
    is_stopping: AtomicBool,
}

/// How a client wants its answer.
pub struct Pace {
    pub tokens: u64,
    pub interval: Duration,
    pub is_held: bool,
}

/// One request. Dropping it aborts the request.
pub struct Generation {
    engine: Arc<Engine>,
    pace: Pace,
    made: u64,
    releases_before: usize,
    slot: Option<OwnedSemaphorePermit>,
}

impl Engine {
    pub fn new(max_running: usize) -> Self {
        Self {
            max_running,
            slots: Arc::new(Semaphore::new(max_running)),
            open: watch::Sender::new(0),
            releases: AtomicUsize::new(0),
            is_frozen: AtomicBool::new(false),
            is_stopping: AtomicBool::new(false),
        }
    }

    /// `None` once the shutdown has begun.
    pub fn start(self: &Arc<Self>, pace: Pace) -> Option<Generation> {
        if self.is_stopping() {
            return None;
        }
        self.open.send_modify(|open| *open += 1);
        Some(Generation {
            engine: Arc::clone(self),
            pace,
            made: 0,
            releases_before: self.releases.load(Ordering::Relaxed),
            slot: None,
        })
    }

    pub fn running(&self) -> usize {
        self.max_running - self.slots.available_permits()
    }

    pub fn waiting(&self) -> usize {
        self.open.borrow().saturating_sub(self.running())
    }

    pub fn release(&self) {
        self.releases.fetch_add(1, Ordering::Relaxed);
    }

    pub fn freeze(&self) {
        self.is_frozen.store(true, Ordering::Relaxed);
    }

    pub fn is_frozen(&self) -> bool {
        self.is_frozen.load(Ordering::Relaxed)
    }

    pub fn is_stopping(&self) -> bool {
        self.is_stopping.load(Ordering::Relaxed)
    }

    /// Gives the open requests up to `limit`. Those that are left then stall, with no error.
    pub async fn shut_down(&self, limit: Duration) {
        self.is_stopping.store(true, Ordering::Relaxed);
        let mut open = self.open.subscribe();
        println!("INFO Shutting down with {} open requests.", *open.borrow());
        timeout(limit, open.wait_for(|open| *open == 0)).await.ok();
        self.freeze();
        sleep(EXIT_TIME).await;
    }
}

impl Generation {
    /// The next token, or `None` at the end of the answer.
    pub async fn next(&mut self) -> Option<&'static str> {
        let releases = self.engine.releases.load(Ordering::Relaxed);
        let is_held = self.pace.is_held && releases == self.releases_before;
        if self.made >= self.pace.tokens && !is_held {
            return None;
        }
        if self.slot.is_none() {
            self.slot = Arc::clone(&self.engine.slots).acquire_owned().await.ok();
        } else if self.pace.interval.is_zero() {
            tokio::task::yield_now().await;
        } else {
            sleep(self.pace.interval).await;
        }
        if self.engine.is_frozen() {
            pending::<()>().await;
        }
        self.made += 1;
        Some(if self.made == 1 { "Hello" } else { "." })
    }
}

impl Drop for Generation {
    fn drop(&mut self) {
        self.engine.open.send_modify(|open| *open -= 1);
    }
}
