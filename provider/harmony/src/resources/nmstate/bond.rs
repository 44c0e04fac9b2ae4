//! `harmony_nmstate_bond`.

mod connectivity;
mod enacted;
mod spec;
mod state;
mod steps;

pub use spec::Bond;

use crate::lifecycle::{Address, Blueprint, Desired, Facts, Live, Stage, Steps, imported};
use crate::workload::put;
use enacted::Enacted;
use harmony_kubernetes::wait::Cause;
use harmony_kubernetes::{Kind, Object, ObjectRef};
use serde_json::{Value as Json, json};
use spec::Outputs;
use std::time::Duration;
use tfplugin::Diagnostic;

const POLICY: Kind = Kind {
    api_version: "nmstate.io/v1",
    name: "NodeNetworkConfigurationPolicy",
};
const ENACTMENT: Kind = Kind {
    api_version: "nmstate.io/v1beta1",
    name: "NodeNetworkConfigurationEnactment",
};
const NODE_STATE: Kind = Kind {
    api_version: "nmstate.io/v1beta1",
    name: "NodeNetworkState",
};
const HOSTNAME: &str = "kubernetes.io/hostname";
/// Annotations on the policy, for arguments that it has no field for.
const ON_DESTROY: &str = "harmony/on-destroy";
const FALLBACK: &str = "harmony/fallback-port";

impl Bond {
    fn reference(&self) -> ObjectRef {
        POLICY.named("", self.name.to_string())
    }

    fn selector(&self) -> Json {
        let mut selector = json!(self.node_selector);
        put(&mut selector, HOSTNAME, &self.node);
        selector
    }

    fn policy(&self, state: Json) -> Desired {
        let mut annotations = json!({ON_DESTROY: self.on_destroy.as_str()});
        put(&mut annotations, FALLBACK, &self.fallback_port);
        let spec = json!({"nodeSelector": self.selector(), "maxUnavailable": self.max_unavailable, "desiredState": state});
        Desired::new(
            self.reference(),
            "name",
            json!({"metadata": {"annotations": annotations}, "spec": spec}),
        )
    }

    fn enacted(&self) -> Enacted {
        Enacted::new(self.reference(), &self.selector())
    }
}

impl Blueprint for Bond {
    const NAME: &'static str = "harmony_nmstate_bond";
    const MANUAL: &'static str = include_str!("bond/manual.md");
    const NAMESPACED: bool = false;
    /// A taint would take the bond off the nodes that got it.
    const NEVER_TAINTED: bool = true;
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
        vec![Stage {
            objects: vec![self.policy(state::present(self))],
            ready: vec![Box::new(self.enacted())],
        }]
    }

    fn outputs(&self, all: &Live) -> Outputs {
        let policy = all.get(&self.reference());
        let configured = all
            .of(ENACTMENT)
            .filter(|enactment| enacted::has_succeeded(enactment, policy));
        let nodes: Vec<_> = configured
            .map(|enactment| enacted::node_of(enactment, policy).to_owned())
            .collect();
        Outputs {
            ready: !nodes.is_empty() && nodes.len() == all.of(ENACTMENT).count(),
            nodes,
        }
    }

    fn parts(address: &Address) -> Vec<ObjectRef> {
        vec![POLICY.named("", &address.name)]
    }

    fn import(address: &Address, live: &Live) -> Result<Self, Diagnostic> {
        let policy = live.needed(&POLICY.named("", &address.name))?;
        let mut arguments = state::import(policy.at("/spec/desiredState")).ok_or_else(|| {
            let detail = "Its desired state is not one bond with its `ipv4` and plain default routes, so an update would change the nodes. Import it as harmony_manifest.";
            Diagnostic::error(format!("Cannot import the policy {}", address.name), detail)
        })?;
        let mut selector = policy
            .at("/spec/nodeSelector")
            .as_object()
            .cloned()
            .unwrap_or_default();
        arguments["node"] = selector.remove(HOSTNAME).into();
        (arguments["name"], arguments["node_selector"]) =
            (address.name.as_str().into(), selector.into());
        arguments["max_unavailable"] = policy.at("/spec/maxUnavailable").as_u64().into();
        arguments["on_destroy"] = policy["metadata"]["annotations"][ON_DESTROY]
            .as_str()
            .unwrap_or("keep")
            .into();
        arguments["fallback_port"] = policy["metadata"]["annotations"][FALLBACK].clone();
        imported(&arguments)
    }

    fn relearn(&self, all: &Live, facts: &mut Facts) {
        connectivity::learn(self, all, facts);
    }

    fn check_destroy(&self, facts: &Facts) -> Result<(), Diagnostic> {
        connectivity::check(self, facts)
    }

    /// A node has five tries, and each may last until its checkpoint ends after eight minutes.
    fn timeout(&self) -> Duration {
        Duration::from_secs(45 * 60)
    }

    fn advise(&self, cause: Cause, detail: &str) -> Option<(&'static str, String)> {
        let (argument, advice) = match cause {
            Cause::NotServed => (
                "name",
                "Declare harmony_nmstate, and make this resource depend on it.",
            ),
            Cause::Failed if detail.starts_with("Node ") => (
                "ports",
                "NMState rolls a node back when a change fails, and tries again only when the policy changes.",
            ),
            _ => return None,
        };
        Some((argument, advice.to_owned()))
    }
}
