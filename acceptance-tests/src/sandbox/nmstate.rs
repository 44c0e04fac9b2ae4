//! Plays kubernetes-nmstate. Each node has the ports `eno1` to `eno4`, with its default route on the first.
//!
//! Status stays about the earlier generation for a while, a retry shows as a failure, a selector that matches nothing is
//! called available, a policy in progress cannot be changed, and deleting one undoes nothing.

use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};

use super::crds::{self, Crd};
use super::stand_in::{Memory, StandIn, condition, owned_by, workload};
use super::{Controller, real};
use crate::kubectl::{Kubectl, Watched, kind, name_of};
use crate::{items, text};

const STEP: Duration = Duration::from_millis(500);
const PORTS: [&str; 4] = ["eno1", "eno2", "eno3", "eno4"];
pub(super) const INSTANCE: Crd = Crd::global("nmstate.io", "NMState", "nmstates");
const POLICY: Crd = Crd::global(
    "nmstate.io",
    "NodeNetworkConfigurationPolicy",
    "nodenetworkconfigurationpolicies",
);

/// The instance brings the other kinds.
pub(super) fn start_operator(kubectl: &Kubectl) -> Result<StandIn> {
    crds::install(kubectl, &[INSTANCE])?;
    let (kubectl, mut handlers) = (kubectl.clone(), Vec::new());
    Ok(StandIn::start(
        kubectl.watch(kind::NMSTATE),
        move |instance, memory, _| {
            let spec = json!([instance["spec"]]);
            if memory.age_of(&spec) < STEP || memory.status == spec {
                return Ok(());
            }
            if !POLICY.is_installed(&kubectl)? {
                handlers.extend(start_handlers(&kubectl)?);
            }
            kubectl.namespace("nmstate")?;
            // The instance's tolerations take the place of the one that tolerates everything.
            let tolerations = instance["spec"]
                .get("tolerations")
                .cloned()
                .unwrap_or(json!([{ "operator": "Exists" }]));
            let placement = json!({ "nodeSelector": instance["spec"]["nodeSelector"], "tolerations": tolerations });
            for (kind, name, pod) in [
                ("DaemonSet", "nmstate-handler", placement),
                ("Deployment", "nmstate-webhook", json!({})),
            ] {
                let mut workload = workload(kind, "nmstate", name, pod);
                workload["metadata"]["ownerReferences"] = owned_by(instance);
                let labels = json!({ "app": "kubernetes-nmstate", "name": name });
                workload["spec"]["selector"]["matchLabels"] = labels.clone();
                workload["spec"]["template"]["metadata"]["labels"] = labels;
                kubectl.apply(&workload)?;
            }
            memory.status = spec;
            Ok(())
        },
    ))
}

pub(super) fn start_handlers(kubectl: &Kubectl) -> Result<[StandIn; 2]> {
    let reports = [
        Crd::global(
            "nmstate.io",
            "NodeNetworkConfigurationEnactment",
            "nodenetworkconfigurationenactments",
        ),
        Crd::global("nmstate.io", "NodeNetworkState", "nodenetworkstates"),
    ];
    crds::install_as(kubectl, "v1beta1", &reports)?;
    crds::install(kubectl, &[POLICY])?;
    kubectl.apply_yaml(include_str!("nmstate.yaml"))?;
    let (reporter, handlers) = (
        kubectl.clone(),
        Handlers {
            kubectl: kubectl.clone(),
            nodes: kubectl.watch(kind::NODE),
        },
    );
    let report = move |node: &Value, memory: &mut Memory, _: &Watched| {
        if memory.status.is_null() {
            let interfaces =
                PORTS.map(|name| json!({ "name": name, "type": "ethernet", "state": "up" }));
            let route = json!({ "destination": "0.0.0.0/0", "next-hop-interface": PORTS[0], "table-id": 254 });
            memory.status = reporter.apply(&json!({
                "apiVersion": "nmstate.io/v1beta1", "kind": "NodeNetworkState",
                "metadata": { "name": name_of(node), "ownerReferences": owned_by(node) },
                "status": { "currentState": { "interfaces": interfaces, "routes": { "running": [route] } } },
            }))?;
        }
        Ok(())
    };
    let enact =
        move |policy: &Value, memory: &mut Memory, _: &Watched| handlers.step(policy, memory);
    Ok([
        StandIn::start(kubectl.watch(kind::NODE), report),
        StandIn::start(kubectl.watch(kind::NETWORK_POLICY), enact),
    ])
}

struct Handlers {
    kubectl: Kubectl,
    nodes: Watched,
}

impl Handlers {
    /// Nothing at first; then progress, a retry, and the result.
    fn step(&self, policy: &Value, memory: &mut Memory) -> Result<()> {
        let generation = &policy["metadata"]["generation"];
        let stage = (memory.age_of(generation).as_millis() / STEP.as_millis()).min(3);
        if stage == 0 || memory.status == json!([generation, stage]) {
            return Ok(());
        }
        let selector = policy["spec"]["nodeSelector"]
            .as_object()
            .cloned()
            .unwrap_or_default();
        let mut nodes = self.nodes.all();
        nodes.retain(|node| {
            selector
                .iter()
                .all(|(key, value)| node["metadata"]["labels"][key] == *value)
        });
        let (is, mut failed) = (
            |kind, holds, reason, message: &str| {
                condition(kind, holds, reason, message, &memory.timestamp)
            },
            false,
        );
        for node in &nodes {
            let conditions = match stage {
                1 => vec![is("Progressing", true, "ConfigurationProgressing", "")],
                2 => vec![
                    is("Progressing", true, "Retrying", ""),
                    is("Failing", true, "Retrying", ""),
                ],
                _ => match self.enact(name_of(node), &policy["spec"]["desiredState"])? {
                    Some(error) => {
                        failed = true;
                        vec![
                            is("Available", false, "FailedToConfigure", ""),
                            is("Failing", true, "FailedToConfigure", &error),
                        ]
                    }
                    None => vec![is("Available", true, "SuccessfullyConfigured", "")],
                },
            };
            let (name, labels) = (
                format!("{}.{}", name_of(node), name_of(policy)),
                json!({ "nmstate.io/policy": name_of(policy) }),
            );
            // The real ones belong to the node, and the handler deletes them.
            self.kubectl.apply(&json!({
                "apiVersion": "nmstate.io/v1beta1", "kind": "NodeNetworkConfigurationEnactment",
                "metadata": { "name": name, "labels": labels, "ownerReferences": owned_by(policy) },
                "status": { "policyGeneration": generation, "conditions": conditions },
            }))?;
        }
        let overall = match stage {
            _ if nodes.is_empty() => [
                is("Available", true, "NoMatchingNode", ""),
                is("Degraded", false, "NoMatchingNode", ""),
            ],
            1 | 2 => [
                is("Available", false, "ConfigurationProgressing", ""),
                is("Degraded", stage == 2, "ConfigurationProgressing", ""),
            ],
            _ if failed => [
                is("Available", false, "FailedToConfigure", ""),
                is("Degraded", true, "FailedToConfigure", ""),
            ],
            _ => [
                is("Available", true, "SuccessfullyConfigured", ""),
                is("Degraded", false, "SuccessfullyConfigured", ""),
            ],
        };
        self.kubectl
            .set_status(policy, &json!({ "conditions": overall }))?;
        memory.status = json!([generation, stage]);
        Ok(())
    }

    /// Changes the node's state, or gives the error after which it rolls back.
    fn enact(&self, node: &str, desired: &Value) -> Result<Option<String>> {
        if Controller::Nmstatectl.is_wanted()
            && let Some(refusal) = real::nmstatectl::refusal(desired)?
        {
            return Ok(Some(refusal));
        }
        let mut report = self.kubectl.get(kind::NETWORK_STATE, "", node)?;
        let mut state = report["status"]["currentState"].take();
        let mut interfaces: Vec<_> = items(&state["interfaces"]).cloned().collect();
        let mut uplink = state["routes"]["running"][0]["next-hop-interface"].take();
        for wanted in items(&desired["interfaces"]) {
            let ports: Vec<_> = items(&wanted["link-aggregation"]["port"]).collect();
            if let Some(port) = ports.iter().find(|port| !PORTS.contains(&text(port))) {
                return Ok(Some(format!(
                    "NmstateError: InvalidArgument: Controller interface {} is holding unknown port {port}",
                    wanted["name"]
                )));
            }
            interfaces.retain(|interface| interface["name"] != wanted["name"]);
            let has_address = wanted["ipv4"]["enabled"] == true;
            if wanted["state"] == "absent" {
                uplink = if uplink == wanted["name"] {
                    Value::Null
                } else {
                    uplink
                };
                continue;
            } else if ports.contains(&&uplink) || uplink.is_null() {
                uplink = if has_address {
                    wanted["name"].clone()
                } else {
                    Value::Null
                };
            }
            interfaces.push(wanted.clone());
        }
        if uplink.is_null() {
            return Ok(Some(
                "the node lost its gateway, and has rolled back".to_owned(),
            ));
        }
        (
            state["interfaces"],
            state["routes"]["running"][0]["next-hop-interface"],
        ) = (interfaces.into(), uplink);
        self.kubectl
            .set_status(&report, &json!({ "currentState": state }))
            .map(|_| None)
    }
}
