//! Plays OKD's ingress operator on a platform that is no cloud, late.

use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};

use super::APPS_DOMAIN;
use super::stand_in::{Memory, StandIn, condition, workload};
use crate::kubectl::{Kubectl, kind, name_of};
use crate::text;

/// The label of a router's pod, which has the name of its IngressController.
pub(super) const CONTROLLER_LABEL: &str =
    "ingresscontroller.operator.openshift.io/deployment-ingresscontroller";
pub(super) const PROXY_VARIABLE: &str = "ROUTER_USE_PROXY_PROTOCOL";

const ADMISSION_DELAY: Duration = Duration::from_millis(300);
const DEPLOYMENT_DELAY: Duration = Duration::from_millis(800);
const STRATEGY: &str = "endpointPublishingStrategy";

pub(super) fn start(kubectl: &Kubectl) -> Result<StandIn> {
    kubectl.apply(&json!({
        "apiVersion": "operator.openshift.io/v1", "kind": "IngressController",
        "metadata": { "namespace": "openshift-ingress-operator", "name": "default" },
        "spec": { "replicas": 1 }, "status": { "domain": APPS_DOMAIN, "availableReplicas": 1, "selector": "app=router-default" },
    }))?;
    let kubectl = kubectl.clone();
    Ok(StandIn::start(
        kubectl.watch(kind::INGRESS_CONTROLLER),
        move |controller, memory, _| reconcile(&kubectl, controller, memory),
    ))
}

fn reconcile(kubectl: &Kubectl, controller: &Value, memory: &mut Memory) -> Result<()> {
    let generation = &controller["metadata"]["generation"];
    let age = memory.age_of(generation);
    if controller["status"]["observedGeneration"] != *generation {
        if age > ADMISSION_DELAY {
            memory.report(kubectl, controller, admit(controller, &memory.timestamp))?;
        }
    } else if age > DEPLOYMENT_DELAY && rejection(controller).is_none() {
        let deployment = deployment(controller);
        if memory.applied != deployment {
            kubectl.apply(&deployment)?;
            memory.applied = deployment;
        }
    }
    Ok(())
}

/// One of the operator's many reasons.
fn rejection(controller: &Value) -> Option<&'static str> {
    (name_of(controller) != "default" && controller["spec"]["domain"] == APPS_DOMAIN)
        .then_some("conflicts with: default")
}

fn section(strategy: &Value) -> Option<&'static str> {
    match text(&strategy["type"]) {
        "HostNetwork" => Some("hostNetwork"),
        "NodePortService" => Some("nodePort"),
        "Private" => Some("private"),
        _ => None,
    }
}

/// The status. Its strategy keeps the first type for good, and follows only the section of the type that is asked for now.
fn admit(controller: &Value, since: &str) -> Value {
    let wanted = match &controller["spec"][STRATEGY] {
        Value::Null => &json!({ "type": "HostNetwork" }),
        specified => specified,
    };
    let mut effective = match &controller["status"][STRATEGY] {
        Value::Null => json!({ "type": wanted["type"] }),
        effective => effective.clone(),
    };
    if let Some(section) = section(wanted) {
        effective[section] = match section {
            "hostNetwork" => {
                json!({ "protocol": "TCP", "httpPort": 80, "httpsPort": 443, "statsPort": 1936 })
            }
            _ => json!({ "protocol": "TCP" }),
        };
        for (member, value) in wanted[section].as_object().into_iter().flatten() {
            if value != "" && value != 0 {
                effective[section][member] = value.clone();
            }
        }
    }
    let admitted = match rejection(controller) {
        Some(message) => condition("Admitted", false, "Invalid", message, since),
        None => condition("Admitted", true, "Valid", "", since),
    };
    json!({ "observedGeneration": controller["metadata"]["generation"], "conditions": [admitted], STRATEGY: effective })
}

fn deployment(controller: &Value) -> Value {
    let (name, strategy) = (name_of(controller), &controller["status"][STRATEGY]);
    let source = match controller["spec"]["defaultCertificate"]["name"].as_str() {
        Some(secret) => json!({ "secretName": secret, "optional": false }),
        None => json!({ "secretName": format!("router-certs-{name}"), "optional": true }),
    };
    let pod = json!({ "volumes": [{ "name": "default-certificate", "secret": source }] });
    let mut deployment = workload(
        "Deployment",
        "openshift-ingress",
        &format!("router-{name}"),
        pod,
    );
    let spec = &mut deployment["spec"];
    spec["template"]["metadata"]["labels"][CONTROLLER_LABEL] = name.into();
    if section(strategy).is_some_and(|section| strategy[section]["protocol"] == "PROXY") {
        spec["template"]["spec"]["containers"][0]["env"] =
            json!([{ "name": PROXY_VARIABLE, "value": "true" }]);
    }
    // The old router must give up the node's ports first.
    if strategy["type"] == "HostNetwork" {
        spec["strategy"] = json!({ "rollingUpdate": { "maxSurge": 0, "maxUnavailable": "25%" } });
    }
    deployment
}
