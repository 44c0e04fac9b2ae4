//! Small things that the whole harness uses.

use std::sync::{LazyLock, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::Value;
use tokio::runtime::{Builder, Runtime};

/// Scenarios are blocking code on threads of their own; only clients and servers run here.
#[allow(
    clippy::expect_used,
    reason = "nothing in the harness works without it"
)]
static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    Builder::new_multi_thread()
        .worker_threads(2)
        .enable_all()
        .build()
        .expect("a tokio runtime")
});

/// Runs a future to its end, from a thread that is not async.
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    RUNTIME.block_on(future)
}

/// A background task that ends when dropped.
pub struct Task(tokio::task::JoinHandle<()>);

impl Task {
    /// Starts it.
    pub fn spawn(future: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(RUNTIME.spawn(future))
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// Polls until `seen` gives something or fails. The limit is generous: it ends hangs and measures nothing.
pub fn eventually<T>(what: &str, mut seen: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let deadline = Instant::now() + Duration::from_secs(180);
    loop {
        if let Some(found) = seen()? {
            return Ok(found);
        }
        ensure!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(100));
    }
}

/// Repeats `attempt` until it succeeds. Giving up shows its last error.
pub fn retry<T>(mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let mut last = String::new();
    let outcome = eventually("a success", || {
        let failed = |error| {
            last = format!("{error:#}");
            std::thread::sleep(Duration::from_millis(500)); // an attempt may start a process
        };
        Ok(attempt().map_err(failed).ok())
    });
    outcome.context(last)
}

/// A value made on first use. If that fails, every user gets the error.
pub struct Lazy<T>(OnceLock<Result<T>>);

impl<T> Lazy<T> {
    /// Not yet made.
    pub const fn new() -> Self {
        Self(OnceLock::new())
    }

    /// The value, made by the first caller's `make`.
    pub fn get(&self, make: impl FnOnce() -> Result<T>) -> Result<&T> {
        self.0
            .get_or_init(make)
            .as_ref()
            .map_err(|error| anyhow!("{error:#}"))
    }
}

impl<T> Default for Lazy<T> {
    fn default() -> Self {
        Self::new()
    }
}

/// Locks even after another scenario panicked.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The elements of a JSON array; none for anything else.
pub fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// A JSON string; empty for anything else.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Random hexadecimal digits, two for each byte.
pub fn random_hex(bytes: usize) -> Result<String> {
    let mut buffer = vec![0; bytes];
    rustls::crypto::aws_lc_rs::default_provider()
        .secure_random
        .fill(&mut buffer)
        .map_err(|_| anyhow!("no randomness"))?;
    Ok(buffer.iter().map(|byte| format!("{byte:02x}")).collect())
}

/// The port that `url` ends with.
pub fn port_of(url: &str) -> Result<u16> {
    Ok(url.rsplit(':').next().unwrap_or_default().parse()?)
}
