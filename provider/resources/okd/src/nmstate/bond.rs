//! `harmony_nmstate_bond`.

mod connectivity;
mod enacted;
mod network_state;
mod options;
mod spec;
mod state;
mod steps;

pub use spec::Bond;

use connectivity::Connectivity;
use enacted::Enacted;
use harmony_engine::{
    Args, Definition, Identity, Import, Inputs, Phase, Rendered, Report, ResourceType, Run, Step,
    imported,
};
use harmony_kubernetes::backend::{Address, Advice, Desired, Kubernetes, Live, Objects, OnCluster};
use harmony_kubernetes::wait::Cause;
use harmony_kubernetes::{Kind, Object, ObjectRef};
use harmony_workload::put;
use serde_json::{Value as Json, json};
use spec::Outputs;
use std::time::Duration;
use steps::Status;
use tfplugin::{Diagnostic, async_trait};

pub(crate) const POLICY: Kind = Kind {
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

impl Bond {
    /// The arguments that render these objects.
    fn arguments(address: &Address, live: &Live) -> Result<Self, Diagnostic> {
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
}

#[async_trait]
impl Definition for Bond {
    /// A taint would take the bond off the nodes that got it.
    const TYPE: ResourceType =
        ResourceType::new("harmony_nmstate_bond", include_str!("bond/manual.md"))
            .without_namespace()
            .never_tainted();
    type Placement = OnCluster;
    type Facts = Connectivity;
    type Status = Status;
    type Outputs = Outputs;

    fn identity(&self, _: &Connectivity) -> Identity {
        // A node has five tries, and each may last until its checkpoint ends after eight minutes.
        Identity::new(&self.name).within(Duration::from_secs(45 * 60))
    }

    async fn observe(&self, run: &mut Run<'_, Self>) -> Result<(), Diagnostic> {
        run.status = Status::read(self, run).await?;
        *run.facts_mut() = Connectivity::of(self, &run.status.network);
        Ok(())
    }

    fn render(&self, inputs: &Inputs<'_, Self>) -> Rendered<Kubernetes> {
        let advice = vec![
Advice::new(Cause::NotServed, "name", "Declare harmony_nmstate, and make this resource depend on it."),
Advice::new(Cause::Failed, "ports", "NMState rolls a node back when a change fails, and tries again only when the policy changes.").if_it_mentions("Node "),
];
        let objects = Objects::single_stage(
            vec![self.policy(state::present(self))],
            vec![Box::new(self.enacted())],
        );
        Rendered {
            destroy_refusal: inputs.facts.check(self).err(),
            ..Objects { advice, ..objects }.into()
        }
    }

    fn next_step(&self, run: &Run<'_, Self>) -> Result<Step<Self>, Diagnostic> {
        let steps = match run.phase() {
            Phase::BeforeWrite => self.steps_before_write(run)?,
            Phase::BeforeDelete => self.steps_before_delete(run)?,
            _ => Vec::new(),
        };
        Ok(run.first_pending(steps))
    }

    fn outputs(&self, run: &Run<'_, Self>) -> Report<Outputs> {
        let policy = run.live().get(&self.reference());
        let enactments = || run.status.enactments.of(ENACTMENT);
        let configured = enactments().filter(|enactment| enacted::has_succeeded(enactment, policy));
        let nodes: Vec<_> = configured
            .map(|enactment| enacted::node_of(enactment, policy).to_owned())
            .collect();
        let failure = enactments().find_map(|enactment| enacted::failure(enactment, policy));
        let warning = failure.map(|failure| {
            Diagnostic::warning(format!("The policy {} has failed", self.name), failure)
        });
        let outputs = Outputs {
            ready: !nodes.is_empty() && nodes.len() == enactments().count(),
            nodes,
        };
        Report {
            warnings: Vec::from_iter(warning),
            ..outputs.into()
        }
    }

    fn arguments_of(&self, edited: &Live) -> Option<Self> {
        Self::arguments(&Address::new("", &self.name), edited).ok()
    }

    async fn import(import: &mut Import<Self>) -> Result<Args<Self>, Diagnostic> {
        let address = &Address::of_name(&import.name);
        harmony_kubernetes::backend::import::read(
            import,
            vec![POLICY.named("", &address.name)],
            |live| Self::arguments(address, live),
        )
        .await
    }
}
