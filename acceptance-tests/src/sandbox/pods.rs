//! What a container does over time, as a real kubelet would report it.

use std::fmt;
use std::time::Duration;

use serde_json::{Value, json};

use crate::text;

/// What becomes of pods. A missing Secret, too many GPUs and an unbound claim need no setting: they really fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pods {
    /// Ready at once.
    Ready,
    /// Running, and ready after this many seconds.
    Slow(u64),
    /// Running, with a startup probe that never passes.
    NeverReady,
    /// `ErrImagePull` and `ImagePullBackOff`, alternating.
    ImagePull,
    /// Exits with code 3, again and again.
    Crash,
    /// `OOMKilled`, which soon shows only in the last state.
    OutOfMemory,
    /// Killed by its probe, again and again.
    ProbeKilled,
}

const NAMES: [(Pods, &str); 6] = [
    (Pods::Ready, "ready"),
    (Pods::NeverReady, "never-ready"),
    (Pods::ImagePull, "image-pull"),
    (Pods::Crash, "crash"),
    (Pods::OutOfMemory, "out-of-memory"),
    (Pods::ProbeKilled, "probe-killed"),
];

impl fmt::Display for Pods {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Slow(seconds) => write!(f, "slow-{seconds}"),
            _ => NAMES
                .iter()
                .filter(|(pods, _)| pods == self)
                .try_for_each(|(_, name)| f.write_str(name)),
        }
    }
}

/// One container at one moment.
pub(super) struct ContainerSnapshot {
    pub state: Value,
    pub last_state: Value,
    pub restarts: u64,
    pub ready: bool,
    /// The reason and message of each event, oldest first.
    pub events: Vec<(&'static str, String)>,
    /// Nothing if the container has never started.
    pub log: Option<&'static str>,
}

impl ContainerSnapshot {
    pub(super) fn waiting(reason: &str, message: &str, event: &'static str) -> Self {
        Self {
            state: json!({ "waiting": { "reason": reason, "message": message } }),
            last_state: json!({}),
            restarts: 0,
            ready: false,
            events: vec![(event, message.to_owned())],
            log: None,
        }
    }

    fn running(since: &str, log: &'static str) -> Self {
        let state = json!({ "running": { "startedAt": since } });
        Self {
            state,
            last_state: json!({}),
            restarts: 0,
            ready: false,
            events: Vec::new(),
            log: Some(log),
        }
    }
}

impl Pods {
    /// The last line that a [`Self::Crash`] container logs.
    pub const CRASH_LINE: &str = "RuntimeError: the sandbox told this container to crash";
    /// The last line that a container logs while it is not ready.
    pub const LOADING_LINE: &str = "INFO Loading weights: 40% completed";
    /// The event of a probe that fails.
    pub const PROBE_EVENT: &str = "Startup probe failed: HTTP probe failed with statuscode: 503";

    pub(super) fn parse(name: &str) -> Option<Self> {
        let slow = name
            .strip_prefix("slow-")
            .and_then(|seconds| seconds.parse().ok())
            .map(Self::Slow);
        slow.or(NAMES
            .iter()
            .find(|(_, known)| *known == name)
            .map(|(pods, _)| *pods))
    }

    /// The state of `container` at `age`, having started at the timestamp `since`.
    pub(super) fn at(self, container: &Value, age: Duration, since: &str) -> ContainerSnapshot {
        let probing = vec![("Unhealthy", Self::PROBE_EVENT.to_owned())];
        let loading = ContainerSnapshot::running(since, Self::LOADING_LINE);
        let (reason, code, log) = match self {
            Self::Slow(seconds) if age.as_secs() < seconds => {
                return ContainerSnapshot {
                    events: probing,
                    ..loading
                };
            }
            Self::NeverReady => {
                return ContainerSnapshot {
                    events: probing,
                    ..loading
                };
            }
            Self::Ready | Self::Slow(_) => {
                return ContainerSnapshot {
                    ready: true,
                    ..ContainerSnapshot::running(since, "INFO Ready")
                };
            }
            Self::ImagePull => {
                let image = text(&container["image"]);
                return match age.as_secs() / 2 % 2 {
                    0 => ContainerSnapshot::waiting(
                        "ErrImagePull",
                        &format!("failed to pull image \"{image}\": not found"),
                        "Failed",
                    ),
                    _ => ContainerSnapshot::waiting(
                        "ImagePullBackOff",
                        &format!("Back-off pulling image \"{image}\""),
                        "Failed",
                    ),
                };
            }
            Self::Crash => ("Error", 3, Self::CRASH_LINE),
            Self::OutOfMemory => ("OOMKilled", 137, Self::LOADING_LINE),
            Self::ProbeKilled => ("Error", 137, Self::LOADING_LINE),
        };
        // Each life is three seconds: half a second running, half a second ended, and two of back-off.
        let mut ended = json!({ "terminated": { "reason": reason, "exitCode": code, "startedAt": since, "finishedAt": since } });
        if container["terminationMessagePolicy"] == "FallbackToLogsOnError" {
            ended["terminated"]["message"] = log.into();
        }
        let restarts = age.as_secs() / 3;
        let last_state = if restarts == 0 {
            json!({})
        } else {
            ended.clone()
        };
        let killing = format!(
            "Container {} failed startup probe, will be restarted",
            text(&container["name"])
        );
        let events = if self == Self::ProbeKilled {
            [probing, vec![("Killing", killing)]].concat()
        } else {
            Vec::new()
        };
        let alive = ContainerSnapshot {
            restarts,
            last_state,
            events,
            ..ContainerSnapshot::running(since, log)
        };
        match age.as_millis() % 3000 {
            0..500 => alive,
            500..1000 => ContainerSnapshot {
                state: ended,
                ..alive
            },
            _ => {
                let message = format!(
                    "back-off 10s restarting failed container={}",
                    text(&container["name"])
                );
                let waiting = ContainerSnapshot::waiting("CrashLoopBackOff", &message, "BackOff");
                ContainerSnapshot {
                    state: waiting.state,
                    last_state: ended,
                    events: [&alive.events[..], &waiting.events].concat(),
                    ..alive
                }
            }
        }
    }
}
