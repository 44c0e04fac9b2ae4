//! Applies under faults: every request fails once, the run is killed at a write, its token expires or its API server restarts.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use anyhow::Result;

use crate::{Workspace, eventually, lock};

static FAULTS: AtomicUsize = AtomicUsize::new(0);
static KILLS: AtomicUsize = AtomicUsize::new(0);
static EXPIRIES: AtomicUsize = AtomicUsize::new(0);
static RESTARTS: AtomicUsize = AtomicUsize::new(0);

/// What happens to one request.
#[derive(Clone, Copy, Debug)]
pub enum Blow {
    /// The connection is dropped before it takes effect.
    Reset,
    /// It is answered with this code.
    Status(u16),
    /// It takes effect, and the connection is dropped.
    LostAnswer,
    /// It takes effect, and is never answered.
    Silence,
    /// Its token has just expired. Only for a cluster.
    Expiry,
    /// The API server has just been killed, and is starting again. Only for a cluster.
    Restart,
}

/// What happens to one apply.
#[derive(Clone, Copy, Debug)]
pub enum Ordeal {
    /// Each request gets the blow in turn. Only its repetition goes through.
    Each(Blow),
    /// The provider is killed once this write, counted from 1, has taken effect; the CLI too if that is even.
    KillAt(usize),
    /// The first write and the first watch get the blow, and that very run must succeed.
    Midway(Blow),
}

impl Ordeal {
    /// Those that spoil every request.
    pub const FAULTS: [Self; 4] = [
        Self::Each(Blow::Reset),
        Self::Each(Blow::Status(429)),
        Self::Each(Blow::Status(500)),
        Self::Each(Blow::LostAnswer),
    ];

    /// Those that only a cluster knows. The last is left out of the sample, since it costs seconds of CPU.
    pub const OF_A_CLUSTER: [Self; 2] = [Self::Midway(Blow::Expiry), Self::Midway(Blow::Restart)];

    /// Whether `HARMONY_FAULTS` asks for any.
    pub fn any_are_wanted() -> bool {
        !seed().is_empty()
    }

    /// Whether `HARMONY_FAULTS` asks for all of them. Any other value seeds the sample.
    pub fn all_are_wanted() -> bool {
        seed() == "all"
    }

    /// The sample's choice for `subject`, whose place also knows the ordeals in `own`.
    pub fn drawn(subject: impl Hash, own: &[Self]) -> Self {
        let mut hasher = DefaultHasher::new();
        (seed(), subject).hash(&mut hasher);
        let all = [
            &Self::FAULTS[..],
            &[1, 2, 3].map(Self::KillAt),
            &own[..own.len().min(1)],
        ]
        .concat();
        all[hasher.finish() as usize % all.len()]
    }

    /// Runs `verb` until it succeeds, and tells whether any blow was struck. `arm` puts a plot in the requests' way, or
    /// with `None` takes it away.
    pub fn endure(
        self,
        workspace: &Workspace,
        verb: &str,
        arm: impl Fn(Option<Plot>) -> Result<()>,
    ) -> Result<bool> {
        let plot = Plot {
            ordeal: self,
            tally: Arc::default(),
        };
        let blows = || lock(&plot.tally).blows;
        arm(Some(plot.clone()))?;
        match self {
            Self::KillAt(write) => {
                let mut running = workspace.spawn(&[verb])?;
                eventually("the write", || {
                    Ok((blows() > 0 || running.finished()?.is_some()).then_some(()))
                })?;
                if blows() > 0 {
                    if write % 2 == 0 {
                        running.kill()
                    } else {
                        running.kill_providers()
                    }?;
                    KILLS.fetch_add(1, Relaxed);
                    arm(None)?;
                    running = workspace.spawn(&[verb])?;
                }
                running.wait()?.succeeded()?;
            }
            Self::Midway(_) => {
                workspace.run(&[verb])?;
                if plot.restarts() {
                    &RESTARTS
                } else {
                    &EXPIRIES
                }
                .fetch_add(blows(), Relaxed);
            }
            // A run may give up, as long as the next one gets further.
            Self::Each(_) => loop {
                let (before, run) = (blows(), workspace.attempt(&[verb])?);
                if run.code == Some(0) || blows() == before {
                    run.succeeded()?;
                    FAULTS.fetch_add(blows(), Relaxed);
                    break;
                }
                run.failed()?;
                let tally = &mut *lock(&plot.tally);
                tally.spared.extend(tally.struck.drain());
            },
        }
        arm(None)?;
        Ok(blows() > 0)
    }
}

fn seed() -> String {
    std::env::var("HARMONY_FAULTS").unwrap_or_default()
}

/// What this process has done so far, if anything.
pub(crate) fn summary() -> Option<String> {
    let [faults, kills, expiries, restarts] =
        [&FAULTS, &KILLS, &EXPIRIES, &RESTARTS].map(|count| count.load(Relaxed));
    (faults + kills + expiries > 0).then(|| {
        format!(
            "The shared scenarios failed {faults} requests, killed {kills} runs, expired {expiries} tokens and restarted \
             {restarts} API servers."
        )
    })
}

/// An ordeal in progress.
#[derive(Clone)]
pub struct Plot {
    ordeal: Ordeal,
    tally: Arc<Mutex<Tally>>,
}

#[derive(Default)]
struct Tally {
    blows: usize,
    writes: usize,
    watches: usize,
    /// Requests that have failed, and whose repetition has not come yet.
    owed: HashSet<String>,
    struck: HashSet<String>,
    /// Requests that failed in an earlier run.
    spared: HashSet<String>,
}

impl Plot {
    /// Whether it needs an API server that may be restarted.
    pub(crate) fn restarts(&self) -> bool {
        matches!(self.ordeal, Ordeal::Midway(Blow::Restart))
    }

    /// `request` is the same text for a request and its repetition.
    pub(crate) fn judge(&self, request: String, is_write: bool, is_watch: bool) -> Option<Blow> {
        let tally = &mut *lock(&self.tally);
        tally.writes += usize::from(is_write);
        tally.watches += usize::from(is_watch);
        let blow = match self.ordeal {
            Ordeal::Midway(blow) => {
                (is_write && tally.writes == 1 || is_watch && tally.watches == 1).then_some(blow)?
            }
            Ordeal::KillAt(write) => {
                (is_write && tally.writes >= write).then_some(Blow::Silence)?
            }
            Ordeal::Each(_) if tally.spared.contains(&request) || tally.owed.remove(&request) => {
                return None;
            }
            Ordeal::Each(blow) => blow,
        };
        tally.owed.insert(request.clone());
        tally.struck.insert(request);
        tally.blows += 1;
        Some(blow)
    }
}
