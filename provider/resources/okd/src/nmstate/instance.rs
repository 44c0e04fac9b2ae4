//! `harmony_nmstate`.

use harmony_engine::{
    Args, Definition, Identity, Import, Inputs, Phase, Rendered, Report, ResourceType, Run, Step,
    imported,
};
use harmony_kubernetes::backend::{Address, Advice, Desired, Kubernetes, Live, Objects, OnCluster};
use harmony_kubernetes::types::{Labels, ObjectName};
use harmony_kubernetes::wait::{
    Cause, Condition, Fleet, PodCounts, Progress, RelatedObjects, RelatedWatch, Rollout,
};
use harmony_kubernetes::{Kind, Object, ObjectRef, kinds};
use harmony_workload::pod::Toleration;
use harmony_workload::put;
use serde_json::{Value as Json, json};
use std::time::Duration;
use tfplugin::{Diagnostic, Model, async_trait};

pub(crate) const NMSTATE: Kind = Kind {
    api_version: "nmstate.io/v1",
    name: "NMState",
};
/// The operator's workloads, whose namespace depends on how it was installed.
const WORKLOADS: [(Kind, &str); 2] = [
    (kinds::DAEMON_SET, "nmstate-handler"),
    (kinds::DEPLOYMENT, "nmstate-webhook"),
];

/// The NMState instance, for which kubernetes-nmstate's operator runs its handler on the nodes.
///
/// A cluster can have one. Apply waits until the handlers and their webhook are ready.
#[derive(Model)]
pub struct Nmstate {
    /// The instance's name.
    #[tf(default = "nmstate", replace)]
    name: ObjectName,
    /// Labels that a node must have to run the handler. Default: every node.
    node_selector: Labels,
    #[tf(block)]
    toleration: Vec<Toleration>,
}

#[derive(Model)]
pub struct Outputs {
    /// Whether the handlers and the webhook were ready at the last refresh.
    ready: bool,
}

impl Nmstate {
    fn reference(&self) -> ObjectRef {
        NMSTATE.named("", self.name.to_string())
    }
}

/// What a run has read beside the resource's own object.
#[derive(Default)]
pub struct Status {
    /// The operator's workloads.
    workloads: Live,
    /// Before a write: the name of another instance.
    other_instance: Option<String>,
}

impl Nmstate {
    /// The arguments that render these objects.
    fn arguments(address: &Address, live: &Live) -> Result<Self, Diagnostic> {
        let spec = &live.needed(&NMSTATE.named("", &address.name))?["spec"];
        imported(
            &json!({"name": address.name, "node_selector": spec["nodeSelector"], "toleration": Toleration::import(spec)}),
        )
    }
}

#[async_trait]
impl Definition for Nmstate {
    const TYPE: ResourceType =
        ResourceType::new("harmony_nmstate", include_str!("instance/manual.md"))
            .without_namespace();
    type Placement = OnCluster;
    type Facts = ();
    type Status = Status;
    type Outputs = Outputs;

    fn identity(&self, _: &()) -> Identity {
        Identity::new(&self.name)
    }

    async fn observe(&self, run: &mut Run<'_, Self>) -> Result<(), Diagnostic> {
        let (session, mut status) = (&run.site().backend()?.session, Status::default());
        for (kind, name) in WORKLOADS {
            status
                .workloads
                .add_all(session, kind.named("", name), "")
                .await?;
        }
        if run.phase() == Phase::BeforeWrite {
            let all = session.list(&NMSTATE.all("")).await?;
            status.other_instance = all
                .iter()
                .map(Object::name)
                .find(|other| *other != &**self.name)
                .map(Into::into);
        }
        run.status = status;
        Ok(())
    }

    fn render(&self, _: &Inputs<'_, Self>) -> Rendered<Kubernetes> {
        let mut spec = json!({});
        put(&mut spec, "nodeSelector", &self.node_selector);
        put(
            &mut spec,
            "tolerations",
            Toleration::render(&self.toleration),
        );
        let instance = Desired::new(self.reference(), "name", json!({"spec": spec}));
        let advice = "Install kubernetes-nmstate-operator with harmony_olm_operator, and make this \
                      resource depend on it.";
        let objects =
            Objects::single_stage(vec![instance], vec![Box::new(Deployed(self.reference()))]);
        Objects {
            advice: vec![Advice::new(Cause::NotServed, "name", advice)],
            ..objects
        }
        .into()
    }

    /// The operator deletes a second instance without a word.
    fn next_step(&self, run: &Run<'_, Self>) -> Result<Step<Self>, Diagnostic> {
        let Some(other) = &run.status.other_instance else {
            return Ok(run.first_pending([]));
        };
        let detail = format!(
            "A cluster can have only one. Set `name = {other:?}`, and import it with that id."
        );
        Err(Diagnostic::error(format!("NMState {other} already exists"), detail).at("name"))
    }

    fn outputs(&self, run: &Run<'_, Self>) -> Report<Outputs> {
        let instance = run.live().get(&self.reference());
        let progress =
            Deployed(self.reference()).assess(Some(instance), &run.status.workloads.related());
        Outputs {
            ready: progress == Progress::Ready,
        }
        .into()
    }

    fn arguments_of(&self, edited: &Live) -> Option<Self> {
        Self::arguments(&Address::new("", &self.name), edited).ok()
    }

    async fn import(import: &mut Import<Self>) -> Result<Args<Self>, Diagnostic> {
        let address = &Address::of_name(&import.name);
        harmony_kubernetes::backend::import::read(
            import,
            vec![NMSTATE.named("", &address.name)],
            |live| Self::arguments(address, live),
        )
        .await
    }
}

/// Only operators from 0.85 on report conditions, so this goes by the workloads.
struct Deployed(ObjectRef);

impl Condition for Deployed {
    fn subject(&self) -> &ObjectRef {
        &self.0
    }

    fn related(&self) -> Vec<RelatedWatch> {
        let workloads = WORKLOADS
            .into_iter()
            .map(|(kind, name)| RelatedWatch::from(kind.named("", name)).required());
        workloads.chain([kinds::NODE.all("").into()]).collect()
    }

    fn assess(&mut self, instance: Option<&Json>, related: &RelatedObjects) -> Progress {
        let Some(instance) = instance else {
            return Progress::failed("It was deleted.", Duration::ZERO);
        };
        let [handlers, webhook] = WORKLOADS.map(|(kind, _)| {
            related
                .of(kind)
                .find(|it| !it.is_terminating())
                .unwrap_or(&Json::Null)
        });
        let selector = instance.at("/spec/nodeSelector").as_object();
        let is_selected = |labels: &Json| {
            selector
                .into_iter()
                .flatten()
                .all(|(key, value)| labels[key] == *value)
        };
        let is_current = is_selected(handlers.at("/spec/template/spec/nodeSelector"));
        let PodCounts { wanted, ready, .. } = PodCounts::of(handlers);
        // A node that is down excuses a handler only if it should run one.
        let down = related
            .of(kinds::NODE)
            .filter(|node| is_selected(node.at("/metadata/labels")))
            .map(|node| i64::from(!node.condition("Ready").is_true()))
            .sum();
        match instance.condition("Degraded") {
            _ if is_current && Fleet::is_complete(handlers, down) && wanted == 0 => {
                Progress::failed(
                    "No node has the labels of `node_selector`.",
                    Duration::from_secs(10),
                )
            }
            _ if is_current
                && Fleet::is_complete(handlers, down)
                && !webhook.is_null()
                && Rollout::is_complete(webhook) =>
            {
                Progress::Ready
            }
            degraded if degraded.is_true() && degraded.reason == "InternalError" => {
                Progress::failed(degraded.explanation(), Duration::from_secs(60))
            }
            _ if handlers.is_null() || !is_current => {
                Progress::pending("The operator has not deployed its handler yet.")
            }
            _ => Progress::pending(format!(
                "{ready} of {wanted} handlers are ready, and the webhook may not be."
            )),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_ready_with_a_down_node(role: &str) -> bool {
        let selector = json!({ "role": "storage" });
        let handlers = json!({
            "kind": "DaemonSet",
            "metadata": { "generation": 1 },
            "spec": { "template": { "spec": { "nodeSelector": selector } } },
            "status": {
                "observedGeneration": 1, "desiredNumberScheduled": 3, "updatedNumberScheduled": 3,
                "numberReady": 2, "numberAvailable": 2,
            },
        });
        let webhook = json!({
            "kind": "Deployment",
            "metadata": { "generation": 1 },
            "spec": { "replicas": 1 },
            "status": { "observedGeneration": 1, "replicas": 1, "updatedReplicas": 1, "availableReplicas": 1 },
        });
        let node = json!({ "kind": "Node", "metadata": { "labels": { "role": role } } });
        let live = Live::from_iter([
            (
                kinds::DAEMON_SET.named("nmstate", "nmstate-handler"),
                handlers,
            ),
            (
                kinds::DEPLOYMENT.named("nmstate", "nmstate-webhook"),
                webhook,
            ),
            (kinds::NODE.named("", "down"), node),
        ]);
        let instance = json!({ "spec": { "nodeSelector": selector } });
        Deployed(NMSTATE.named("", "nmstate")).assess(Some(&instance), &live.related())
            == Progress::Ready
    }

    #[test]
    fn only_a_selected_node_that_is_down_excuses_a_handler() {
        assert!(is_ready_with_a_down_node("storage"));
        assert!(!is_ready_with_a_down_node("compute"));
    }
}
