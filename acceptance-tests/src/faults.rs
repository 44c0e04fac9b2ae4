//! Applies under faults: every request fails once, the run is killed at a write, its token expires or its API server restarts.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};

use crate::{Workspace, eventually, lock};

/// How often a step may run under one fault mode. A request with a random name is new in each run, so a provider
/// that gives up on it would never finish.
const MAX_RUNS: usize = 50;

static FAULTS: AtomicUsize = AtomicUsize::new(0);
static KILLS: AtomicUsize = AtomicUsize::new(0);
static EXPIRIES: AtomicUsize = AtomicUsize::new(0);
static RESTARTS: AtomicUsize = AtomicUsize::new(0);

/// What happens to one request.
#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// The connection is dropped before it takes effect.
    Reset,
    /// It is answered with this code.
    Status(u16),
    /// It takes effect, and the connection is dropped.
    LostAnswer,
    /// It takes effect, and is never answered.
    NoAnswer,
    /// Its token has just expired. Only for a cluster.
    ExpiredToken,
    /// The API server has just been killed, and is starting again. Only for a cluster.
    Restart,
}

/// What happens to one apply.
#[derive(Clone, Copy, Debug)]
pub enum FaultMode {
    /// Each request gets the fault once. Only its repetition goes through.
    EachRequest(Fault),
    /// The provider is killed once this write, counted from 1, has taken effect; the CLI too if that is even.
    /// A create's heartbeats count as writes, so their number depends on how long it runs.
    KillAt(usize),
    /// The first write and the first watch get the fault, and that very run must succeed.
    Midway(Fault),
}

impl FaultMode {
    /// The modes that fail every request.
    pub const FAULTS: [Self; 4] = [
        Self::EachRequest(Fault::Reset),
        Self::EachRequest(Fault::Status(429)),
        Self::EachRequest(Fault::Status(500)),
        Self::EachRequest(Fault::LostAnswer),
    ];

    /// The modes that only a cluster supports. The last is left out of the sample, since it costs seconds of CPU.
    pub const CLUSTER_ONLY: [Self; 2] = [
        Self::Midway(Fault::ExpiredToken),
        Self::Midway(Fault::Restart),
    ];

    /// Whether `HARMONY_FAULTS` asks for any.
    pub fn any_are_wanted() -> bool {
        !seed().is_empty()
    }

    /// Whether `HARMONY_FAULTS` asks for all of them. Any other value seeds the sample.
    pub fn all_are_wanted() -> bool {
        seed() == "all"
    }

    /// The sample's choice for `subject`, whose target also supports the modes in `extra`.
    pub fn sampled(subject: impl Hash, extra: &[Self]) -> Self {
        let mut hasher = DefaultHasher::new();
        (seed(), subject).hash(&mut hasher);
        let all = [
            &Self::FAULTS[..],
            &[1, 2, 3].map(Self::KillAt),
            &extra[..extra.len().min(1)],
        ]
        .concat();
        all[hasher.finish() as usize % all.len()]
    }

    /// Runs `verb` until it succeeds, and tells whether any fault was injected. `inject` installs
    /// an injector at the target, or with `None` removes it.
    ///
    /// After a kill, `needs_adoption` tells whether the run had finished a create, whose state is then lost. Only
    /// then does the retry get `HARMONY_ADOPT_EXISTING`.
    pub fn run_to_success(
        self,
        workspace: &Workspace,
        verb: &str,
        inject: impl Fn(Option<FaultInjector>) -> Result<()>,
        needs_adoption: impl FnOnce() -> Result<bool>,
    ) -> Result<bool> {
        let injector = FaultInjector {
            mode: self,
            progress: Arc::default(),
        };
        let injected = || lock(&injector.progress).injected;
        inject(Some(injector.clone()))?;
        match self {
            Self::KillAt(write) => {
                let mut running = workspace.spawn(&[verb])?;
                eventually("the write", || {
                    Ok((injected() > 0 || running.finished()?.is_some()).then_some(()))
                })?;
                if injected() > 0 {
                    if write % 2 == 0 {
                        running.kill()
                    } else {
                        running.kill_providers()
                    }?;
                    KILLS.fetch_add(1, Relaxed);
                    inject(None)?;
                    let retry = if needs_adoption()? {
                        workspace.adopting(&[verb])
                    } else {
                        workspace.attempt(&[verb])
                    };
                    retry?.succeeded().context("the retry after the kill")?;
                } else {
                    running.wait()?.succeeded()?;
                }
            }
            Self::Midway(_) => {
                workspace.run(&[verb])?;
                if injector.restarts() {
                    &RESTARTS
                } else {
                    &EXPIRIES
                }
                .fetch_add(injected(), Relaxed);
            }
            // A run may give up, as long as the next one gets further.
            Self::EachRequest(_) => {
                for attempt in 1..=MAX_RUNS {
                    let (before, run) = (injected(), workspace.attempt(&[verb])?);
                    if run.code == Some(0) || injected() == before || attempt == MAX_RUNS {
                        run.succeeded().with_context(|| format!("run {attempt}"))?;
                        break;
                    }
                    run.failed()?;
                    let progress = &mut *lock(&injector.progress);
                    progress.failed_earlier.extend(progress.failed_now.drain());
                }
                FAULTS.fetch_add(injected(), Relaxed);
            }
        }
        inject(None)?;
        Ok(injected() > 0)
    }
}

/// The value of `HARMONY_FAULTS`.
pub(crate) fn seed() -> String {
    std::env::var("HARMONY_FAULTS").unwrap_or_default()
}

/// What this process has done so far, if anything.
pub(crate) fn summary() -> Option<String> {
    let [faults, kills, expiries, restarts] =
        [&FAULTS, &KILLS, &EXPIRIES, &RESTARTS].map(|count| count.load(Relaxed));
    (faults + kills + expiries + restarts > 0).then(|| {
        format!(
            "With HARMONY_FAULTS={}, the shared scenarios failed {faults} requests, killed {kills} runs, \
             expired {expiries} tokens and restarted {restarts} API servers.", seed()
        )
    })
}

/// Decides which requests of one step fail, by its fault mode.
#[derive(Clone)]
pub struct FaultInjector {
    mode: FaultMode,
    progress: Arc<Mutex<Progress>>,
}

#[derive(Default)]
struct Progress {
    injected: usize,
    writes: usize,
    watches: usize,
    /// Requests that have failed, and whose repetition has not come yet.
    awaiting_retry: HashSet<String>,
    /// Requests that failed in the current run.
    failed_now: HashSet<String>,
    /// Requests that failed in an earlier run.
    failed_earlier: HashSet<String>,
}

impl FaultInjector {
    /// Whether it needs an API server that may be restarted.
    pub(crate) fn restarts(&self) -> bool {
        matches!(self.mode, FaultMode::Midway(Fault::Restart))
    }

    /// `request` is the same text for a request and its repetition.
    pub(crate) fn fault_for(
        &self,
        request: String,
        is_write: bool,
        is_watch: bool,
    ) -> Option<Fault> {
        let progress = &mut *lock(&self.progress);
        progress.writes += usize::from(is_write);
        progress.watches += usize::from(is_watch);
        let fault = match self.mode {
            FaultMode::Midway(fault) => (is_write && progress.writes == 1
                || is_watch && progress.watches == 1)
                .then_some(fault)?,
            FaultMode::KillAt(write) => {
                (is_write && progress.writes >= write).then_some(Fault::NoAnswer)?
            }
            FaultMode::EachRequest(_)
                if progress.failed_earlier.contains(&request)
                    || progress.awaiting_retry.remove(&request) =>
            {
                return None;
            }
            FaultMode::EachRequest(fault) => fault,
        };
        progress.awaiting_retry.insert(request.clone());
        progress.failed_now.insert(request);
        progress.injected += 1;
        Some(fault)
    }
}
