//! Plays the Prometheus operator, by listing the ready pods that ServiceMonitors select, and answers for vLLM's pods.

use std::collections::HashMap;
use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use serde_json::{Value, json};

use crate::https::{Certificates, Server, respond};
use crate::kubectl::{Kubectl, Watched, kind, name_of, namespace_of};
use crate::sandbox::load;
use crate::sandbox::stand_in::StandIn;
use crate::{items, lock, text};

/// On a namespace: the address of a local process that is scraped in place of its pods that are not vLLM's.
pub(in crate::sandbox) const ANNOTATION: &str = "sandbox.harmony.test/metrics-address";

/// The requests of each vLLM pod, by the path at which it is scraped.
type Requests = Arc<Mutex<HashMap<String, u64>>>;

struct Discovery {
    monitors: Watched,
    services: Watched,
    pods: Watched,
    requests: Requests,
    exporter: Server,
}

/// Keeps a file of targets for each namespace in `dir`.
pub(super) fn start(kubectl: &Kubectl, dir: PathBuf) -> Result<StandIn> {
    let requests = Requests::default();
    let served = requests.clone();
    let exporter = Server::start(&Certificates::new()?, move |request| {
        let requests = lock(&served).get(request.uri().path()).copied();
        std::future::ready(requests.map(|it| respond(200, "text/plain", gauges(it))))
    })?;
    let discovery = Discovery {
        monitors: kubectl.watch("monitoring.coreos.com/v1/ServiceMonitor"),
        services: kubectl.watch(kind::SERVICE),
        pods: kubectl.watch(kind::POD),
        requests,
        exporter,
    };
    Ok(StandIn::start(
        kubectl.watch(kind::NAMESPACE),
        move |namespace, memory, _| {
            let targets = discovery.targets(namespace);
            if memory.applied != targets {
                let draft = dir.join("draft");
                fs::write(&draft, targets.to_string())?;
                fs::rename(draft, dir.join(format!("{}.json", name_of(namespace))))?;
                memory.applied = targets;
            }
            Ok(())
        },
    ))
}

/// Half of the requests wait, so that a query must add both gauges.
fn gauges(requests: u64) -> String {
    let (labels, waiting) = (r#"{engine="0",model_name="example/chat"}"#, requests / 2);
    format!(
        "vllm:num_requests_running{labels} {}\nvllm:num_requests_waiting{labels} {waiting}\n",
        requests - waiting
    )
}

impl Discovery {
    fn targets(&self, namespace: &Value) -> Value {
        let mut targets = Vec::new();
        for monitor in self
            .monitors
            .all()
            .iter()
            .filter(|it| namespace_of(it) == name_of(namespace))
        {
            for service in selected(
                &self.services,
                monitor,
                &monitor["spec"]["selector"]["matchLabels"],
            ) {
                let has_port = |endpoint: &&Value| {
                    items(&service["spec"]["ports"]).any(|port| port["name"] == endpoint["port"])
                };
                for endpoint in items(&monitor["spec"]["endpoints"]).filter(has_port) {
                    targets.extend(self.pods_of(namespace, &service, endpoint));
                }
            }
        }
        targets.into()
    }

    /// The targets have the labels that the operator gives them. The namespace's load is divided among vLLM's pods.
    fn pods_of(&self, namespace: &Value, service: &Value, endpoint: &Value) -> Vec<Value> {
        let mut pods = selected(&self.pods, service, &service["spec"]["selector"]);
        pods.retain(|pod| {
            items(&pod["status"]["conditions"])
                .any(|it| it["type"] == "Ready" && it["status"] == "True")
        });
        let (count, total) = (pods.len() as u64, load::of(namespace));
        let target = |(index, pod): (u64, &Arc<Value>)| {
            let mut labels = json!({
                "namespace": name_of(namespace), "service": name_of(service), "job": name_of(service), "pod": name_of(pod),
                "endpoint": endpoint["port"], "__metrics_path__": endpoint["path"].as_str().unwrap_or("/metrics"),
            });
            if pod["spec"]["containers"][0]["name"] != "vllm" {
                let address = namespace["metadata"]["annotations"][ANNOTATION].as_str()?;
                return Some(json!({ "targets": [address], "labels": labels }));
            }
            let path = format!(
                "/{}/{}{}",
                name_of(namespace),
                name_of(pod),
                text(&labels["__metrics_path__"])
            );
            lock(&self.requests).insert(path.clone(), (total + index) / count);
            (labels["__metrics_path__"], labels["__scheme__"]) = (path.into(), "https".into());
            Some(
                json!({ "targets": [format!("127.0.0.1:{}", self.exporter.port)], "labels": labels }),
            )
        };
        (0..).zip(&pods).filter_map(target).collect()
    }
}

/// The objects in the namespace of `selecting` that have all the `labels`.
fn selected(watched: &Watched, selecting: &Value, labels: &Value) -> Vec<Arc<Value>> {
    let mut objects = watched.all();
    objects.retain(|object| {
        let has = |(key, value): (&String, &Value)| object["metadata"]["labels"][key] == *value;
        namespace_of(object) == namespace_of(selecting)
            && labels.as_object().is_some_and(|it| it.iter().all(has))
    });
    objects
}
