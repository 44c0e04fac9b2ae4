//! The loop that every stand-in controller runs.

use std::collections::HashMap;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::{Pods, kubelet};
use crate::kubectl::{Kubectl, Watched, name_of, namespace_of, uid_of};
use crate::{items, text};

const TICK: Duration = Duration::from_millis(100);

/// The present, as Kubernetes writes it.
pub(super) fn now() -> String {
    format!("{:.0}", Timestamp::now())
}

/// What a stand-in remembers about one object.
pub(super) struct Memory {
    /// When the object was first seen.
    pub since: Instant,
    /// The same moment, for status fields.
    pub timestamp: String,
    /// The last status written.
    pub status: Value,
    /// The last object that was applied on its behalf.
    pub applied: Value,
    /// What [`Memory::age_of`] was last given, and since when.
    seen: Option<(Value, Instant)>,
}

impl Memory {
    /// For how long it has been given this same value, by which a stand-in is late.
    pub(super) fn age_of(&mut self, value: &Value) -> Duration {
        self.seen.take_if(|(seen, _)| seen != value);
        self.seen
            .get_or_insert_with(|| (value.clone(), Instant::now()))
            .1
            .elapsed()
    }

    /// Writes `status` unless it was the last one written.
    pub(super) fn report(
        &mut self,
        kubectl: &Kubectl,
        object: &Value,
        status: Value,
    ) -> Result<()> {
        if status != self.status {
            kubectl.set_status(object, &status)?;
            self.status = status;
        }
        Ok(())
    }
}

/// A controller that runs until dropped.
pub(super) struct StandIn {
    _stop: mpsc::Sender<()>,
}

impl StandIn {
    /// Calls `step` on every object of `watched`, ten times a second. What fails is tried again by the next call.
    pub(super) fn start(
        watched: Watched,
        mut step: impl FnMut(&Value, &mut Memory, &Watched) -> Result<()> + Send + 'static,
    ) -> Self {
        let (stop, stopped) = mpsc::channel();
        thread::spawn(move || {
            let mut memories = HashMap::new();
            while stopped.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
                let mut earlier = std::mem::take(&mut memories);
                for object in watched.all() {
                    let fresh = || Memory {
                        since: Instant::now(),
                        timestamp: now(),
                        status: Value::Null,
                        applied: Value::Null,
                        seen: None,
                    };
                    let mut memory = earlier.remove(uid_of(&object)).unwrap_or_else(fresh);
                    if let Err(error) = step(&object, &mut memory, &watched)
                        && is_our_fault(&error)
                    {
                        eprintln!("sandbox stand-in: {error:#}");
                    }
                    memories.insert(uid_of(&object).to_owned(), memory);
                }
            }
        });
        Self { _stop: stop }
    }
}

/// Objects vanish, namespaces terminate and API servers restart under any controller; a malformed write is a fault.
fn is_our_fault(error: &anyhow::Error) -> bool {
    match error.downcast_ref() {
        Some(kube::Error::Api(status)) => {
            matches!(status.code, 400 | 422) && !status.message.contains("metadata.uid")
        }
        Some(_) => false,
        None => true,
    }
}

/// A Deployment, DaemonSet or StatefulSet of one container, with `pod` laid over its pods' spec.
pub(super) fn workload(kind: &str, namespace: &str, name: &str, mut pod: Value) -> Value {
    let labels = json!({ "app": name });
    pod["containers"] = json!([{ "name": "main", "image": format!("example.test/{name}:1") }]);
    json!({
        "apiVersion": "apps/v1", "kind": kind, "metadata": { "namespace": namespace, "name": name },
        "spec": { "selector": { "matchLabels": labels }, "template": { "metadata": { "labels": labels }, "spec": pod } },
    })
}

/// Says what the kubelet stand-in makes of a workload's pods.
pub(super) fn set_pods(workload: &mut Value, pods: Pods) {
    workload["spec"]["template"]["metadata"]["annotations"] =
        json!({ kubelet::ANNOTATION: pods.to_string() });
}

/// Whether a Deployment has rolled out; or the message of its progress deadline, if that has passed.
pub(super) fn rollout(deployment: &Value) -> Result<bool, String> {
    let status = &deployment["status"];
    if status["observedGeneration"] != deployment["metadata"]["generation"] {
        return Ok(false);
    }
    match items(&status["conditions"]).find(|it| it["reason"] == "ProgressDeadlineExceeded") {
        Some(condition) => Err(text(&condition["message"]).to_owned()),
        None => Ok(["replicas", "updatedReplicas", "availableReplicas"]
            .iter()
            .all(|count| status[count] == 1)),
    }
}

/// `metadata.ownerReferences` for what the garbage collector should delete with `owner`.
pub(super) fn owned_by(owner: &Value) -> Value {
    json!([{ "apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": name_of(owner), "uid": uid_of(owner) }])
}

/// Keeps one event for each object and reason. `severity` is `Normal` or `Warning`.
pub(super) fn record_event(
    kubectl: &Kubectl,
    object: &Value,
    severity: &str,
    reason: &str,
    message: &str,
) -> Result<()> {
    let (namespace, name) = (namespace_of(object), name_of(object));
    let event = json!({
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": { "namespace": namespace, "name": format!("{name}.{}", reason.to_lowercase()) },
        "involvedObject": { "apiVersion": object["apiVersion"], "kind": object["kind"], "namespace": namespace, "name": name, "uid": uid_of(object) },
        "type": severity, "reason": reason, "message": message, "count": 1,
        "source": { "component": if object["kind"] == "Pod" { "kubelet" } else { "sandbox" } },
        "firstTimestamp": now(), "lastTimestamp": now(),
    });
    kubectl.apply(&event).map(drop)
}

/// A status condition.
pub(super) fn condition(
    kind: &str,
    holds: bool,
    reason: &str,
    message: &str,
    since: &str,
) -> Value {
    let status = if holds { "True" } else { "False" };
    json!({ "type": kind, "status": status, "reason": reason, "message": message, "lastTransitionTime": since })
}
