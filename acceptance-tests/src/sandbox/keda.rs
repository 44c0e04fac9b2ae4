//! Plays KEDA's operator: the HorizontalPodAutoscaler, the conditions and the finalizers. It also scales up, which the real
//! autoscaler cannot do without metrics.

mod triggers;

use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};

use self::triggers::Reading;
use super::crds::{self, Crd};
use super::load;
use super::stand_in::{Memory, StandIn, owned_by, record_event};
use crate::kubectl::{Kubectl, Watched, kind, name_of, namespace_of, path};
use crate::{items, text};

/// The kind, as [`Kubectl`] takes it.
pub const SCALED_OBJECT: &str = "keda.sh/v1alpha1/ScaledObject";
/// The kind, as [`Kubectl`] takes it.
pub const TRIGGER_AUTHENTICATION: &str = "keda.sh/v1alpha1/TriggerAuthentication";

pub(super) const GROUP: &str = "keda.sh";
const FINALIZER: &str = "finalizer.keda.sh";
const NAME_LABEL: &str = "scaledobject.keda.sh/name";
const POLLING_INTERVAL: Duration = Duration::from_millis(500);

/// What the real operator needs too.
pub(super) fn prepare(kubectl: &Kubectl) -> Result<()> {
    let kinds = [
        Crd::namespaced(GROUP, "ScaledObject", "scaledobjects"),
        Crd::namespaced(GROUP, "TriggerAuthentication", "triggerauthentications"),
    ];
    crds::install_as(kubectl, "v1alpha1", &kinds)
}

pub(super) fn start(kubectl: &Kubectl) -> Result<[StandIn; 2]> {
    kubectl.apply_yaml(include_str!("keda/webhook.yaml"))?;
    let operator = Operator {
        kubectl: kubectl.clone(),
        namespaces: kubectl.watch(kind::NAMESPACE),
    };
    let client = kubectl.clone();
    Ok([
        StandIn::start(kubectl.watch(SCALED_OBJECT), move |scaled, memory, _| {
            operator.step(scaled, memory)
        }),
        StandIn::start(
            kubectl.watch(TRIGGER_AUTHENTICATION),
            move |authentication, _, _| {
                keep_finalizer(&client, TRIGGER_AUTHENTICATION, authentication).map(drop)
            },
        ),
    ])
}

/// Adds the finalizer, or removes it from an object that is being deleted. Returns whether the object stays.
fn keep_finalizer(kubectl: &Kubectl, kind: &str, object: &Value) -> Result<bool> {
    let metadata = &object["metadata"];
    let stays = metadata["deletionTimestamp"].is_null();
    if stays != items(&metadata["finalizers"]).any(|it| it == FINALIZER) {
        let others = items(&metadata["finalizers"])
            .map(text)
            .filter(|it| *it != FINALIZER);
        let finalizers: Vec<_> = others.chain(stays.then_some(FINALIZER)).collect();
        let patch = json!({ "metadata": { "finalizers": finalizers, "resourceVersion": metadata["resourceVersion"] } });
        patch_as(
            kubectl,
            "keda",
            &path(kind, namespace_of(object), name_of(object)),
            &patch,
        )?;
    }
    Ok(stays)
}

fn patch_as(kubectl: &Kubectl, manager: &str, path: &str, patch: &Value) -> Result<()> {
    let path = format!("{path}?fieldManager={manager}");
    kubectl
        .request("PATCH", &path, "application/merge-patch+json", patch)
        .map(drop)
}

struct Operator {
    kubectl: Kubectl,
    namespaces: Watched,
}

impl Operator {
    fn step(&self, scaled: &Value, memory: &mut Memory) -> Result<()> {
        if !keep_finalizer(&self.kubectl, SCALED_OBJECT, scaled)?
            || memory.since.elapsed() < POLLING_INTERVAL
        {
            return Ok(());
        }
        memory.since = std::time::Instant::now();
        let target = target(scaled);
        let target_kind = format!("{}/{}", text(&target["apiVersion"]), text(&target["kind"]));
        let (namespace, name) = (namespace_of(scaled), text(&target["name"]));
        let Some(workload) = self.kubectl.find(&target_kind, namespace, name)? else {
            let message = format!(
                "ScaledObject doesn't have correct scaleTargetRef specification: {name:?} not found"
            );
            return memory.report(&self.kubectl, scaled, check_failed(&message));
        };
        let requests = load::of(&self.namespaces.get("", namespace).unwrap_or_default());
        let readings = match triggers::read(&self.kubectl, scaled, requests)? {
            Ok(readings) => readings,
            Err(cause) => {
                let message =
                    format!("failed to ensure HPA is correctly created for ScaledObject: {cause}");
                return memory.report(&self.kubectl, scaled, check_failed(&message));
            }
        };
        let autoscaler = autoscaler(scaled);
        if memory.applied != autoscaler {
            let label = json!({ "metadata": { "labels": { NAME_LABEL: name_of(scaled) } } });
            patch_as(
                &self.kubectl,
                "keda",
                &path(SCALED_OBJECT, namespace, name_of(scaled)),
                &label,
            )?;
            self.kubectl.apply(&autoscaler)?;
            memory.applied = autoscaler;
        }
        let replicas = workload["spec"]["replicas"].as_u64().unwrap_or(1);
        let wanted = wanted_replicas(scaled, &readings);
        if wanted > replicas {
            let manager = if replicas == 0 {
                "keda"
            } else {
                "kube-controller-manager"
            };
            let scale = format!("{}/scale", path(&target_kind, namespace, name));
            patch_as(
                &self.kubectl,
                manager,
                &scale,
                &json!({ "spec": { "replicas": wanted } }),
            )?;
        }
        let status =
            json!({ "hpaName": name_of(&memory.applied), "conditions": conditions(&readings) });
        if status != memory.status {
            for cause in readings.iter().filter_map(|it| it.as_ref().err()) {
                record_event(&self.kubectl, scaled, "Warning", "KEDAScalerFailed", cause)?;
            }
        }
        memory.report(&self.kubectl, scaled, status)
    }
}

fn target(scaled: &Value) -> Value {
    let reference = &scaled["spec"]["scaleTargetRef"];
    json!({
        "apiVersion": reference["apiVersion"].as_str().unwrap_or("apps/v1"),
        "kind": reference["kind"].as_str().unwrap_or("Deployment"),
        "name": reference["name"],
    })
}

fn bounds(scaled: &Value) -> (u64, u64) {
    let spec = &scaled["spec"];
    (
        spec["minReplicaCount"].as_u64().unwrap_or(0),
        spec["maxReplicaCount"].as_u64().unwrap_or(100),
    )
}

fn wanted_replicas(scaled: &Value, readings: &[Reading]) -> u64 {
    let (min, max) = bounds(scaled);
    readings
        .iter()
        .flatten()
        .copied()
        .fold(min, u64::max)
        .min(max)
}

/// As upstream's, it inherits the ScaledObject's labels and annotations.
fn autoscaler(scaled: &Value) -> Value {
    let (name, (min, max)) = (name_of(scaled), bounds(scaled));
    let config = &scaled["spec"]["advanced"]["horizontalPodAutoscalerConfig"];
    let metrics = items(&scaled["spec"]["triggers"]).enumerate().map(|(index, trigger)| {
        let metric = json!({ "name": format!("s{index}-prometheus"), "selector": { "matchLabels": { NAME_LABEL: name } } });
        let target = json!({ "type": "AverageValue", "averageValue": trigger["metadata"]["threshold"] });
        json!({ "type": "External", "external": { "metric": metric, "target": target } })
    });
    json!({
        "apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler",
        "metadata": {
            "namespace": namespace_of(scaled),
            "name": config["name"].as_str().map_or_else(|| format!("keda-hpa-{name}"), str::to_owned),
            "labels": scaled["metadata"]["labels"], "annotations": scaled["metadata"]["annotations"], "ownerReferences": owned_by(scaled),
        },
        "spec": {
            "scaleTargetRef": target(scaled), "minReplicas": min.max(1), "maxReplicas": max,
            "metrics": metrics.collect::<Value>(), "behavior": config["behavior"],
        },
    })
}

/// KEDA's conditions have no time and no generation.
fn condition(kind: &str, [status, reason, message]: [&str; 3]) -> Value {
    json!({ "type": kind, "status": status, "reason": reason, "message": message })
}

fn check_failed(message: &str) -> Value {
    json!({ "conditions": [
        condition("Ready", ["False", "ScaledObjectCheckFailed", message]),
        condition("Active", ["Unknown", "UnknownState", "ScaledObject check failed"]),
    ] })
}

fn conditions(readings: &[Reading]) -> Value {
    let is_active = readings.iter().flatten().any(|replicas| *replicas > 0);
    let ready = match (readings.iter().any(Result::is_err), is_active) {
        (false, _) => [
            "True",
            "ScaledObjectReady",
            "ScaledObject is defined correctly and is ready for scaling",
        ],
        (true, true) => [
            "Unknown",
            "PartialTriggerError",
            "Some triggers defined in ScaledObject are not working correctly",
        ],
        (true, false) => [
            "False",
            "TriggerError",
            "Triggers defined in ScaledObject are not working correctly",
        ],
    };
    let active = match is_active {
        true => [
            "True",
            "ScalerActive",
            "Scaling is performed because triggers are active",
        ],
        false => [
            "False",
            "ScalerNotActive",
            "Scaling is not performed because triggers are not active",
        ],
    };
    json!([condition("Ready", ready), condition("Active", active)])
}
