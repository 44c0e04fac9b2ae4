//! `harmony_nmstate`.

mod ready;

use harmony_engine::{
    Args, Definition, Identity, Import, Inputs, Phase, Rendered, Report, ResourceType, Run, Step,
    imported,
};
use harmony_kubernetes::backend::{Address, Advice, Desired, Kubernetes, Live, Objects, OnCluster};
use harmony_kubernetes::types::{Labels, ObjectName};
use harmony_kubernetes::wait::{Cause, Condition, Progress};
use harmony_kubernetes::{Kind, Object, ObjectRef};
use harmony_workload::pod::Toleration;
use harmony_workload::put;
use ready::{Deployed, WORKLOADS};
use serde_json::json;
use tfplugin::{Diagnostic, Model, async_trait};

pub(crate) const NMSTATE: Kind = Kind {
    api_version: "nmstate.io/v1",
    name: "NMState",
};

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
        let objects = Objects::single_stage(
            vec![instance],
            vec![Box::new(Deployed::new(self.reference()))],
        );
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
            Deployed::new(self.reference()).assess(Some(instance), &run.status.workloads.related());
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
