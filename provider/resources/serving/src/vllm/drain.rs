//! Letting a leaving pod finish its answers.
//!
//! By default SIGTERM stops vLLM's engine at once, and open streams stall. With `--shutdown-timeout` they finish, but new
//! requests get 500. So the pod first pauses, until routers have dropped it, and only then gets the signal.

use super::image::SHUTDOWN_TIMEOUT_SINCE;
use super::{Facts, Vllm, flags};
use crate::publishing::PORT;
use harmony_workload::pause;
use serde_json::{Value as Json, json};

pub const FLAG: &str = "--shutdown-timeout";
pub const PAUSE_SECONDS: u64 = 15;
const DEFAULT_SECONDS: u64 = 300;
/// For the process to end after its last answer.
const EXIT_SECONDS: u64 = 15;
/// A `preStop` hook that waits until vLLM's gauges show no request. Every release has those, and every image has Python.
const WAIT_UNTIL_IDLE: &str = include_str!("drain.py");

/// How the pods drain.
pub struct Drain {
    seconds: u64,
    /// Whether vLLM itself waits for its answers.
    has_flag: bool,
}

impl Vllm {
    pub(super) fn drain_seconds(&self) -> u64 {
        let by_flag = flags::number(&self.extra_args, &[FLAG]).map(u64::from);
        let given = self.drain_timeout.map(|it| it.seconds()).or(by_flag);
        given.unwrap_or(DEFAULT_SECONDS)
    }

    /// `None` if they do not. See [`harmony_workload::settings::PodDefaults`] for `has_defaults`.
    pub(super) fn drain(&self, has_defaults: bool) -> Option<Drain> {
        let seconds = self.drain_seconds();
        (seconds > 0 && (has_defaults || self.drain_timeout.is_some())).then(|| Drain {
            seconds,
            has_flag: self.is_at_least(SHUTDOWN_TIMEOUT_SINCE)
                || flags::has(&self.extra_args, &[FLAG]),
        })
    }
}

impl Drain {
    /// For the command line, unless `extra_args` have it.
    pub fn flag(&self, extra_args: &[String]) -> Option<String> {
        (self.has_flag && !flags::has(extra_args, &[FLAG]))
            .then(|| format!("{FLAG}={}", self.seconds))
    }

    pub fn add_to(&self, pod: &mut Json, facts: &Facts) {
        let hook = if self.has_flag && facts.version_without_sleep_hook.is_none() {
            pause::hook(PAUSE_SECONDS)
        } else {
            let [pause, limit, port] =
                [PAUSE_SECONDS, self.seconds, PORT.into()].map(|it| it.to_string());
            json!({"exec": {"command": ["python3", "-c", WAIT_UNTIL_IDLE, pause, limit, port]}})
        };
        pod["containers"][0]["lifecycle"] = json!({"preStop": hook});
        pod["terminationGracePeriodSeconds"] = (PAUSE_SECONDS + self.seconds + EXIT_SECONDS).into();
    }
}
