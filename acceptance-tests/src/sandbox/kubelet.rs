//! Plays the kubelet for the pods that the real scheduler places: status, events, logs and deletion. Nothing runs.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::Controller;
use super::pods::{ContainerSnapshot, Pods};
use super::stand_in::{Memory, StandIn, record_event};
use crate::https::{Certificates, Server, respond};
use crate::kubectl::{Kubectl, Watched, kind, name_of, namespace_of, path, uid_of};
use crate::{items, lock, text};

/// On a pod or its namespace, names one of [`Pods`].
pub(super) const ANNOTATION: &str = "sandbox.harmony.test/pods";

/// The last log line of each started container, by the kubelet's URL path for it.
type Logs = Arc<Mutex<HashMap<String, &'static str>>>;

struct Kubelet {
    kubectl: Kubectl,
    namespaces: Watched,
    secrets: Watched,
    logs: Logs,
    _log_server: Server,
}

/// Returns the stand-in and the port where the API server can fetch logs.
pub(super) fn start(kubectl: &Kubectl) -> Result<(StandIn, u16)> {
    let logs = Logs::default();
    let served = logs.clone();
    let server = Server::start(&Certificates::new()?, move |request| {
        std::future::ready(Some(match lock(&served).get(request.uri().path()) {
            Some(line) => respond(
                200,
                "text/plain",
                format!("INFO Starting (a stand-in: nothing runs)\n{line}\n"),
            ),
            None => respond(400, "text/plain", "container is waiting to start"),
        }))
    })?;
    let port = server.port;
    let (namespaces, secrets) = (kubectl.watch(kind::NAMESPACE), kubectl.watch(kind::SECRET));
    let kubelet = Kubelet {
        kubectl: kubectl.clone(),
        namespaces,
        secrets,
        logs,
        _log_server: server,
    };
    Ok((
        StandIn::start(kubectl.watch(kind::POD), move |pod, memory, _| {
            kubelet.step(pod, memory)
        }),
        port,
    ))
}

impl Kubelet {
    fn step(&self, pod: &Value, memory: &mut Memory) -> Result<()> {
        let (namespace, name) = (namespace_of(pod), name_of(pod));
        let log_path = |container: &Value| {
            format!(
                "/containerLogs/{namespace}/{name}/{}",
                text(&container["name"])
            )
        };
        let containers = || items(&pod["spec"]["containers"]);
        if pod["spec"]["nodeName"].is_null() {
            memory.since = std::time::Instant::now();
            return Ok(());
        }
        if !pod["metadata"]["deletionTimestamp"].is_null() {
            containers().for_each(|container| _ = lock(&self.logs).remove(&log_path(container)));
            let options =
                json!({ "gracePeriodSeconds": 0, "preconditions": { "uid": uid_of(pod) } });
            return self
                .kubectl
                .request(
                    "DELETE",
                    &path(kind::POD, namespace, name),
                    "application/json",
                    &options,
                )
                .map(drop);
        }
        if let Some((status, log)) = self.before_rollout(pod, &memory.timestamp)? {
            lock(&self.logs).extend(containers().map(|container| (log_path(container), log)));
            return memory.report(&self.kubectl, pod, status);
        }
        // A ready pod stays ready, so a scenario can break an update's new pods beside the old ones.
        if items(&memory.status["conditions"])
            .any(|c| c["type"] == "Ready" && c["status"] == "True")
        {
            return Ok(());
        }
        let pods = self.setting(pod)?;
        if let Some(status) = ended_check(pod, pods, &memory.timestamp) {
            return memory.report(&self.kubectl, pod, status);
        }
        let moment = |container| {
            let started = || pods.at(container, memory.since.elapsed(), &memory.timestamp);
            (
                container,
                self.missing_secret(pod, container).unwrap_or_else(started),
            )
        };
        let moments: Vec<_> = containers().map(moment).collect();
        lock(&self.logs).extend(
            moments
                .iter()
                .filter_map(|(container, moment)| Some((log_path(container), moment.log?))),
        );
        let mut status = status(&moments, &memory.timestamp);
        // Only a real proxy needs an address, for which the controller manager would write endpoints.
        if Controller::Traefik.is_wanted() {
            let [high, low] = [0, 2]
                .map(|at| u8::from_str_radix(&uid_of(pod)[at..at + 2], 16).unwrap_or_default());
            let address = format!("10.244.{high}.{}", low.clamp(1, 254));
            (status["podIPs"], status["podIP"]) = (json!([{ "ip": address }]), address.into());
        }
        if status != memory.status {
            for (reason, message) in moments.iter().flat_map(|(_, moment)| &moment.events) {
                let severity = if *reason == "Killing" {
                    "Normal"
                } else {
                    "Warning"
                };
                record_event(&self.kubectl, pod, severity, reason, message)?;
            }
        }
        memory.report(&self.kubectl, pod, status)
    }

    /// The status and the log of the pod of a Job that comes before a rollout, unless it cannot start. It has no probe, so with
    /// [`Pods::NeverReady`] it is ready, and runs until the setting changes.
    fn before_rollout(&self, pod: &Value, since: &str) -> Result<Option<(Value, &'static str)>> {
        let container = &pod["spec"]["containers"][0];
        let labels = &pod["metadata"]["labels"];
        if labels["app.kubernetes.io/component"] != "before-rollout"
            && labels["app.kubernetes.io/name"] != "vllm-prefetch"
            || self.missing_secret(pod, container).is_some()
        {
            return Ok(None);
        }
        let setting = match text(&pod["status"]["phase"]) {
            "Succeeded" => Pods::Ready,
            "Failed" => Pods::Crash,
            _ => self.setting(pod)?,
        };
        Ok(match setting {
            Pods::ImagePull => None,
            Pods::NeverReady => {
                let running = Pods::Ready.at(container, std::time::Duration::ZERO, since);
                Some((status(&[(container, running)], since), ""))
            }
            Pods::Crash => Some((ended(container, setting, since), Pods::CRASH_LINE)),
            _ => Some((ended(container, setting, since), "")),
        })
    }

    fn setting(&self, pod: &Value) -> Result<Pods> {
        let namespace = self
            .namespaces
            .get("", namespace_of(pod))
            .unwrap_or_default();
        let name = [pod, &namespace]
            .into_iter()
            .find_map(|object| object["metadata"]["annotations"][ANNOTATION].as_str());
        name.map_or(Ok(Pods::Ready), |name| {
            Pods::parse(name).with_context(|| format!("unknown {ANNOTATION}: {name}"))
        })
    }

    fn missing_secret(&self, pod: &Value, container: &Value) -> Option<ContainerSnapshot> {
        let namespace = namespace_of(pod);
        let problem = |reference: &Value, name_field: &str| {
            let name = reference[name_field]
                .as_str()
                .filter(|_| reference["optional"] != true)?;
            // The cache may be behind the pod's.
            let live = || {
                self.kubectl
                    .find(kind::SECRET, namespace, name)
                    .ok()
                    .flatten()
                    .map(Arc::new)
            };
            let Some(secret) = self.secrets.get(namespace, name).or_else(live) else {
                return Some(format!("secret \"{name}\" not found"));
            };
            let key = reference["key"]
                .as_str()
                .filter(|key| secret["data"][key].is_null())?;
            Some(format!(
                "couldn't find key {key} in Secret {namespace}/{name}"
            ))
        };
        if let Some(problem) = items(&pod["spec"]["volumes"])
            .find_map(|volume| problem(&volume["secret"], "secretName"))
        {
            let events = vec![(
                "FailedMount",
                format!("MountVolume.SetUp failed for volume: {problem}"),
            )];
            return Some(ContainerSnapshot {
                events,
                ..ContainerSnapshot::waiting("ContainerCreating", "", "")
            });
        }
        let keys = items(&container["env"]).map(|variable| &variable["valueFrom"]["secretKeyRef"]);
        let mut references =
            keys.chain(items(&container["envFrom"]).map(|source| &source["secretRef"]));
        let problem = references.find_map(|reference| problem(reference, "name"))?;
        Some(ContainerSnapshot::waiting(
            "CreateContainerConfigError",
            &problem,
            "Failed",
        ))
    }
}

/// The status of a pod with which the provider checks a database's settings or its object store. It ends at once.
fn ended_check(pod: &Value, pods: Pods, since: &str) -> Option<Value> {
    let container = &pod["spec"]["containers"][0];
    let is_check =
        container["name"] == "check" && !pod["metadata"]["labels"]["cnpg.io/cluster"].is_null();
    is_check.then(|| ended(container, pods, since))
}

/// The status of a pod whose one container has run to its end.
fn ended(container: &Value, pods: Pods, since: &str) -> Value {
    let (phase, code, message) = match pods {
        Pods::Crash => ("Failed", 1, Pods::CRASH_LINE),
        _ => ("Succeeded", 0, ""),
    };
    let state = json!({ "terminated": { "exitCode": code, "message": message, "startedAt": since, "finishedAt": since } });
    json!({
        "phase": phase, "conditions": [],
        "containerStatuses": [{ "name": container["name"], "image": container["image"], "imageID": "", "ready": false, "restartCount": 0, "state": state }],
    })
}

fn status(moments: &[(&Value, ContainerSnapshot)], since: &str) -> Value {
    let ready = moments.iter().all(|(_, moment)| moment.ready);
    let started = moments.iter().all(|(_, moment)| moment.log.is_some());
    let conditions = [("PodScheduled", true), ("Initialized", true), ("ContainersReady", ready), ("Ready", ready)].map(
        |(kind, holds)| json!({ "type": kind, "status": if holds { "True" } else { "False" }, "lastTransitionTime": since }),
    );
    let containers = moments.iter().map(|(container, moment)| {
        json!({
            "name": container["name"], "image": container["image"], "imageID": "",
            "ready": moment.ready, "started": moment.ready, "restartCount": moment.restarts,
            "state": moment.state, "lastState": moment.last_state,
        })
    });
    json!({
        "phase": if started { "Running" } else { "Pending" },
        "startTime": since,
        "conditions": conditions,
        "containerStatuses": containers.collect::<Vec<_>>(),
    })
}
