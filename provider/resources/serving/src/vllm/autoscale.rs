//! `autoscale`: a ScaledObject of KEDA's, which asks Prometheus.

use super::rules::http_url;
use crate::gateway::REQUESTS_METRIC;
use harmony_engine::types::{Span, Word};
use harmony_kubernetes::backend::{Address, Desired, Live};
use harmony_kubernetes::types::ObjectName;
use harmony_kubernetes::wait::{Condition, FAILURE_GRACE, Progress, RelatedObjects};
use harmony_kubernetes::{Kind, Object, ObjectRef, kinds};
use harmony_workload::{bounds_in_order, rbac};
use serde_json::{Value as Json, json};
use std::time::Duration;
use tfplugin::{Diagnostic, Model};

const TRIGGER_AUTHENTICATION: Kind = Kind {
    api_version: "keda.sh/v1alpha1",
    name: "TriggerAuthentication",
};
/// The port of OKD's Thanos that answers for one namespace, and so needs no permission beyond it.
const THANOS: &str = "https://thanos-querier.openshift-monitoring.svc:9092";
/// KEDA calls its HorizontalPodAutoscaler `keda-hpa-<name>`, in a label too.
pub const LONGEST_NAME: usize = 54;

/// Has KEDA choose the number of replicas, in place of `replicas`, from the requests that are running or waiting. See
/// [Autoscaling](../guides/serving.md#autoscaling).
#[derive(Model)]
#[tf(rule = bounds_in_order(min, max), rule = usable_prometheus(prometheus_url, prometheus_secret), rule = usable_idle_timeout(idle_timeout))]
pub struct Autoscale {
    /// The fewest replicas. `0` needs a `harmony_llm_gateway` in front, whose requests wake the model.
    #[tf(default = 1, range = 0..=1000)]
    pub min: u32,
    /// The most replicas.
    #[tf(range = 1..=1000)]
    pub max: u32,
    /// The number of running and waiting requests to aim for on each replica.
    #[tf(default = 16, range = 1..=100_000)]
    pub requests: u32,
    /// With `min = 0`: how long after its last request the model is stopped. Keep it above the time that a pod needs to start.
    #[tf(default = "15m")]
    pub idle_timeout: Span,
    /// The Prometheus that scrapes the model. Default: OKD's Thanos. Other clusters need it.
    pub prometheus_url: Option<Word>,
    /// An existing Secret for that Prometheus, with a bearer token under `token` and any CA under `ca.crt`.
    pub prometheus_secret: Option<ObjectName>,
}

fn usable_prometheus(url: &Option<Word>, secret: &Option<ObjectName>) -> Result<(), Diagnostic> {
    match url {
        Some(url) => http_url("prometheus_url", url),
        None if secret.is_some() => {
            Diagnostic::invalid("prometheus_secret", "It goes with `prometheus_url`.")
        }
        None => Ok(()),
    }
}

fn usable_idle_timeout(timeout: &Span) -> Result<(), Diagnostic> {
    match timeout.seconds() {
        0 => Diagnostic::invalid("idle_timeout", "Give at least \"1s\"."),
        _ => Ok(()),
    }
}

pub fn scaled_object(address: &Address) -> ObjectRef {
    kinds::SCALED_OBJECT.named(&address.namespace, &address.name)
}

/// One of the objects by which KEDA gets access to Prometheus.
fn access(kind: Kind, address: &Address) -> ObjectRef {
    kind.named(&address.namespace, format!("{}-autoscale", address.name))
}

/// Requests wait only once a pod is full, so the queue alone would read 0 on a busy pod, and scale it down.
fn load_query(Address { namespace, name }: &Address) -> String {
    let sum = |gauge| {
        format!("sum(vllm:num_requests_{gauge}{{namespace=\"{namespace}\",service=\"{name}\"}})")
    };
    format!("{} + {}", sum("running"), sum("waiting"))
}

/// Whether a gateway has lately had a request for the model: 0 or up to 1, so that it never adds a second replica.
fn wake_query(address: &Address) -> String {
    format!("clamp_max(sum(increase({REQUESTS_METRIC}{{deployment=\"{address}\"}}[2m])), 1)")
}

impl Autoscale {
    pub fn uses_thanos(&self) -> bool {
        self.prometheus_url.is_none()
    }

    pub fn check_cluster(&self, on_okd: bool) -> Result<(), Diagnostic> {
        if on_okd || !self.uses_thanos() {
            return Ok(());
        }
        let detail = "This cluster is not OKD, whose Thanos is the default. Set `prometheus_url` in `autoscale` to the \
                      Prometheus that scrapes the model, such as \"http://prometheus-operated.monitoring.svc:9090\". \
                      One that the Prometheus Operator runs also needs a `service_monitor` block.";
        Err(Diagnostic::error("The autoscaler needs a Prometheus", detail).at("autoscale"))
    }

    /// What KEDA needs to be let in.
    pub fn access_objects(&self, address: &Address) -> Vec<Desired> {
        let desired = |kind, body| Desired::new(access(kind, address), "autoscale", body);
        let source =
            |parameter, name: &str, key| json!({"parameter": parameter, "name": name, "key": key});
        if let Some(secret) = &self.prometheus_secret {
            let sources = [
                source("bearerToken", secret, "token"),
                source("ca", secret, "ca.crt"),
            ];
            return vec![desired(
                TRIGGER_AUTHENTICATION,
                json!({"spec": {"secretTargetRef": sources}}),
            )];
        }
        if !self.uses_thanos() {
            return Vec::new();
        }
        let [account, role, binding] = [kinds::SERVICE_ACCOUNT, kinds::ROLE, kinds::ROLE_BINDING]
            .map(|kind| access(kind, address));
        let token = json!({
            "type": "kubernetes.io/service-account-token",
            "metadata": {"annotations": {"kubernetes.io/service-account.name": account.name}},
        });
        let rule =
            json!({"apiGroups": ["metrics.k8s.io"], "resources": ["pods"], "verbs": ["get"]});
        let authentication = json!({"spec": {
            "secretTargetRef": [source("bearerToken", &account.name, "token")],
            "configMapTargetRef": [source("ca", "openshift-service-ca.crt", "service-ca.crt")],
        }});
        vec![
            desired(
                kinds::SERVICE_ACCOUNT,
                json!({"automountServiceAccountToken": false}),
            ),
            desired(kinds::SECRET, token),
            desired(kinds::ROLE, json!({"rules": [rule]})),
            rbac::binding(binding, "autoscale", &role, &account),
            desired(TRIGGER_AUTHENTICATION, authentication),
        ]
    }

    /// An empty answer is an error for KEDA unless it `may_be_empty`, and while a trigger has one KEDA removes no replica.
    fn trigger(&self, name: &str, address: &Address, query: String, may_be_empty: bool) -> Json {
        let server = self
            .prometheus_url
            .as_ref()
            .map_or(THANOS.to_owned(), |it| it.to_string());
        let mut trigger = json!({"type": "prometheus", "name": name, "metadata": {
            "serverAddress": server, "query": query, "threshold": self.requests.to_string(),
            "ignoreNullValues": may_be_empty.to_string(),
        }});
        if self.uses_thanos() {
            trigger["metadata"]["namespace"] = address.namespace.as_str().into();
        }
        if self.uses_thanos() || self.prometheus_secret.is_some() {
            trigger["metadata"]["authModes"] = "bearer".into();
            trigger["authenticationRef"] =
                json!({"name": access(TRIGGER_AUTHENTICATION, address).name});
        }
        trigger
    }

    pub fn render(&self, address: &Address, workload: &ObjectRef) -> Desired {
        let mut triggers =
            vec![self.trigger("requests", address, load_query(address), self.min == 0)];
        let mut spec = json!({
            "scaleTargetRef": {"apiVersion": workload.api_version, "kind": workload.kind, "name": workload.name},
            "minReplicaCount": self.min, "maxReplicaCount": self.max,
        });
        if self.min == 0 {
            // Without a gateway that Prometheus scrapes, nothing could wake the model. This trigger then fails, and so
            // the model is never stopped.
            triggers.push(self.trigger("gateway", address, wake_query(address), false));
            spec["cooldownPeriod"] = self.idle_timeout.seconds().into();
            spec["initialCooldownPeriod"] = self.idle_timeout.seconds().into();
            spec["pollingInterval"] = 10.into();
        }
        spec["triggers"] = triggers.into();
        Desired::new(scaled_object(address), "autoscale", json!({"spec": spec}))
    }

    /// The inverse of [`Autoscale::render`] and [`Autoscale::access_objects`]. A ScaledObject with another query is the user's.
    pub fn import(address: &Address, live: &Live) -> Option<Json> {
        let spec = &live.get(&scaled_object(address))["spec"];
        let trigger = spec.at("/triggers/0/metadata");
        let url = trigger["serverAddress"]
            .as_str()
            .filter(|url| *url != THANOS);
        let secret = live
            .get(&access(TRIGGER_AUTHENTICATION, address))
            .at("/spec/secretTargetRef/0/name");
        let idle_timeout = spec["cooldownPeriod"]
            .as_u64()
            .map(|it| Span(Duration::from_secs(it)).to_string());
        (trigger["query"] == load_query(address)).then(|| {
            json!({
                "min": spec["minReplicaCount"], "max": spec["maxReplicaCount"],
                "requests": trigger.text("/threshold").parse::<u32>().ok(), "idle_timeout": idle_timeout,
                "prometheus_url": url, "prometheus_secret": url.map(|_| secret),
            })
        })
    }

    /// For a refresh.
    pub fn warning(&self, address: &Address, live: &Live) -> Option<Diagnostic> {
        let reference = scaled_object(address);
        let ready = live.get(&reference).condition("Ready");
        let gateway = match self.min {
            0 => " With `min = 0` it must also scrape a `harmony_llm_gateway` that has this model.",
            _ => "",
        };
        let detail = format!(
            "KEDA reports {}: {}\n\nUntil this is mended it removes no replica. Prometheus must be reachable, and must scrape \
             the model, which may need `service_monitor`.{gateway} `kubectl -n {} describe scaledobject {}` shows the cause.",
            ready.reason, ready.message, address.namespace, address.name
        );
        let has_failed = ready.is_false() || ready.reason == "PartialTriggerError";
        has_failed
            .then(|| Diagnostic::warning(format!("{reference} cannot scale the model"), detail))
    }
}

/// KEDA has accepted a ScaledObject. Its queries may still fail, since Prometheus takes a while to find new pods.
pub struct Accepted(pub ObjectRef);

impl Condition for Accepted {
    fn subject(&self) -> &ObjectRef {
        &self.0
    }

    fn assess(&mut self, object: Option<&Json>, _: &RelatedObjects) -> Progress {
        let object = object.unwrap_or(&Json::Null);
        let ready = object.condition("Ready");
        if ready.reason == "ScaledObjectCheckFailed" {
            Progress::failed(ready.message, FAILURE_GRACE)
        } else if object.text("/status/hpaName").is_empty() {
            Progress::unanswered("KEDA's operator has not made its autoscaler.")
        } else {
            Progress::Ready
        }
    }
}
