//! `harmony_nmstate`.

use crate::lifecycle::{
    Address, Blueprint, Desired, Error, Facts, Live, Run, Stage, Steps, imported,
};
use crate::types::{Labels, ObjectName};
use crate::workload::pod::Toleration;
use crate::workload::put;
use harmony_kubernetes::wait::{
    Cause, Condition, Fleet, Progress, RelatedObjects, RelatedWatch, Rollout, explanation,
};
use harmony_kubernetes::{Kind, Object, ObjectRef, Session, kinds};
use serde_json::{Value as Json, json};
use std::time::Duration;
use tfplugin::{Diagnostic, Model, async_trait};

const NMSTATE: Kind = Kind {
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

impl Blueprint for Nmstate {
    const NAME: &'static str = "harmony_nmstate";
    const MANUAL: &'static str = include_str!("instance/manual.md");
    const NAMESPACED: bool = false;
    type Outputs = Outputs;

    fn address(&self) -> Address {
        Address {
            namespace: String::new(),
            name: self.name.to_string(),
        }
    }

    fn steps(&self) -> &dyn Steps {
        self
    }

    fn render(&self, _: &Facts) -> Vec<Stage> {
        let mut spec = json!({});
        put(&mut spec, "nodeSelector", &self.node_selector);
        put(
            &mut spec,
            "tolerations",
            Toleration::render(&self.toleration),
        );
        let instance = Desired::new(self.reference(), "name", json!({"spec": spec}));
        vec![Stage {
            objects: vec![instance],
            ready: vec![Box::new(Deployed(self.reference()))],
        }]
    }

    fn outputs(&self, all: &Live) -> Outputs {
        let reference = self.reference();
        Outputs {
            ready: Deployed(reference.clone()).assess(Some(all.get(&reference)), &all.related())
                == Progress::Ready,
        }
    }

    fn parts(address: &Address) -> Vec<ObjectRef> {
        vec![NMSTATE.named("", &address.name)]
    }

    fn import(address: &Address, live: &Live) -> Result<Self, Diagnostic> {
        let spec = &live.needed(&NMSTATE.named("", &address.name))?["spec"];
        imported(
            &json!({"name": address.name, "node_selector": spec["nodeSelector"], "toleration": Toleration::import(spec)}),
        )
    }

    fn advise(&self, cause: Cause, _: &str) -> Option<(&'static str, String)> {
        let advice = "Install kubernetes-nmstate-operator with harmony_olm_operator, and make this resource depend on it.";
        (cause == Cause::NotServed).then(|| ("name", advice.to_owned()))
    }
}

#[async_trait]
impl Steps for Nmstate {
    async fn consult(&self, session: &Session, _: &Live) -> Result<Live, Error> {
        let mut all = Live::default();
        for (kind, name) in WORKLOADS {
            all.add_all(session, kind.named("", name), "").await?;
        }
        Ok(all)
    }

    /// The operator deletes a second instance without a word.
    async fn before_write(&self, run: &mut Run<'_>) -> Result<(), Error> {
        let all = run.session.list(&NMSTATE.all("")).await?;
        let Some(other) = all
            .iter()
            .map(Object::name)
            .find(|other| *other != &**self.name)
        else {
            return Ok(());
        };
        let detail = format!(
            "A cluster can have only one. Set `name = {other:?}`, and import it with that id."
        );
        Err(
            Diagnostic::error(format!("NMState {other} already exists"), detail)
                .at("name")
                .into(),
        )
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
        let mut selector = instance
            .at("/spec/nodeSelector")
            .as_object()
            .into_iter()
            .flatten();
        let is_current = selector
            .all(|(key, value)| handlers.at("/spec/template/spec/nodeSelector")[key] == *value);
        let (available, wanted) = (
            handlers.count("/status/numberAvailable"),
            handlers.count("/status/desiredNumberScheduled"),
        );
        let down = related
            .of(kinds::NODE)
            .map(|node| i64::from(node.condition("Ready")["status"] != "True"))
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
            degraded if degraded["status"] == "True" && degraded["reason"] == "InternalError" => {
                Progress::failed(explanation(degraded), Duration::from_secs(60))
            }
            _ if handlers.is_null() || !is_current => {
                Progress::pending("The operator has not deployed its handler yet.")
            }
            _ => Progress::pending(format!(
                "{available} of {wanted} handlers are ready, and the webhook may not be."
            )),
        }
    }
}
