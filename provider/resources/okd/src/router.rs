//! `harmony_okd_router`: whether the routers of an IngressController expect the PROXY protocol.

mod checks;
mod protocol;
mod ready;
mod steps;

use crate::ingress_controller;
use harmony_engine::{
    Args, Change, Definition, Goal, Identity, Import, Inputs, Rendered, Report, ResourceType, Run,
    Step, imported,
};
use harmony_kubernetes::backend::{Desired, Kubernetes, Live, Objects, OnCluster};
use harmony_kubernetes::types::DnsLabel;
use harmony_kubernetes::{ObjectRef, kinds};
use serde_json::json;
use steps::Status;
use tfplugin::{Diagnostic, Field, Model, Value, async_trait};

const OPERATOR_GROUP: &str = "operator.openshift.io";
const PROXY_PROTOCOL: &str = "proxy_protocol";
const DESTROY_WARNING: &str = "The routers get back the protocol that they had before. If that is another one, \
     ingress fails from when the routers or their load balancer change until the other does.";

/// Makes OKD's routers expect the PROXY protocol, by which their load balancer tells them each client's address.
///
/// An IngressController can have one. It changes only the protocol, and destroy brings back the earlier one.
#[derive(Model)]
pub struct Router {
    /// The name of the IngressController, which must exist.
    #[tf(default = "default", replace)]
    name: DnsLabel,
    /// Whether each connection to the routers' HTTP and HTTPS ports must start with a PROXY header. The load balancer must
    /// agree, so a change [interrupts ingress](#the-clients-address).
    proxy_protocol: bool,
}

#[derive(Model)]
pub struct Outputs {}

/// The IngressController is the cluster's and cannot carry an owner, so this ConfigMap does.
fn anchor(name: &str) -> ObjectRef {
    kinds::CONFIG_MAP.named(
        ingress_controller::NAMESPACE,
        format!("harmony-router-{name}"),
    )
}

impl Router {
    fn name(&self) -> String {
        self.name.to_string()
    }

    fn controller(&self) -> ObjectRef {
        ingress_controller::named(&self.name())
    }

    /// The arguments that render these objects.
    fn arguments(name: &str, live: &Live) -> Result<Self, Diagnostic> {
        let anchor = live.needed(&anchor(name)).map_err(|error| {
            error.note("A protocol that was set by hand needs no import: apply, and destroy will leave it as it is now.")
        })?;
        imported(&json!({"name": name, PROXY_PROTOCOL: anchor["data"][PROXY_PROTOCOL] == "true"}))
    }

    /// The plan of a create has no connection, so it cannot tell whether the routers will change.
    fn interruption_warning(&self, is_certain: bool) -> Diagnostic {
        let (summary, condition) = match is_certain {
            true => ("will", "The"),
            false => ("may", "Unless they have this setting already, the"),
        };
        let detail = format!(
            "{condition} routers of {} restart one after another. A router and a load balancer that disagree about \
             the PROXY protocol serve nobody, so ingress fails from when the routers change until the balancer does. \
             That includes the console and the login page.\n\nChange the balancer in the same apply. \
             \"The client's address\", on this resource's page, gives the order with the shortest gap.",
            self.controller()
        );
        Diagnostic::warning(format!("Ingress {summary} be interrupted"), detail).at(PROXY_PROTOCOL)
    }
}

#[async_trait]
impl Definition for Router {
    /// A taint would restart the routers twice more.
    const TYPE: ResourceType =
        ResourceType::new("harmony_okd_router", include_str!("router/manual.md"))
            .without_namespace()
            .never_tainted();
    type Placement = OnCluster;
    type Facts = ();
    type Status = Status;
    type Outputs = Outputs;

    fn identity(&self, _: &()) -> Identity {
        Identity::new(&self.name)
    }

    async fn discover(&self, cluster: &Kubernetes, _: &mut (), _: Goal) -> Result<(), Diagnostic> {
        crate::full_cluster::require(cluster, OPERATOR_GROUP, "IngressController").await
    }

    async fn observe(&self, run: &mut Run<'_, Self>) -> Result<(), Diagnostic> {
        let session = &run.site().backend()?.session;
        run.status = Status::read(session, &self.controller(), run.phase()).await?;
        run.failure_note = run.status.failure_note(run.phase(), self.proxy_protocol);
        Ok(())
    }

    fn check(&self, change: &mut Change<'_, '_, Self>) -> Result<(), Diagnostic> {
        if change.prior.is_none() || change.changes(PROXY_PROTOCOL) {
            let is_certain = change.prior.is_some() && change.knows(PROXY_PROTOCOL);
            change.warn(self.interruption_warning(is_certain));
        }
        Ok(())
    }

    fn render(&self, _: &Inputs<'_, Self>) -> Rendered<Kubernetes> {
        let body = json!({"data": {PROXY_PROTOCOL: self.proxy_protocol.to_string()}});
        let anchor = Desired::new(anchor(&self.name()), PROXY_PROTOCOL, body)
            .warning_of_deletion(Some(DESTROY_WARNING));
        Objects::single_stage(vec![anchor], Vec::new()).into()
    }

    fn next_step(&self, run: &Run<'_, Self>) -> Result<Step<Self>, Diagnostic> {
        Ok(run.first_pending(self.steps(&run.status, run.phase())?))
    }

    fn outputs(&self, run: &Run<'_, Self>) -> Report<Outputs> {
        Report {
            drift: Vec::from_iter(self.drift(&run.status, run.wait())),
            remains: protocol::earlier(&run.status.controller).is_some(),
            ..Outputs {}.into()
        }
    }

    fn observed_arguments(&self, run: &Run<'_, Self>) -> Vec<(&'static str, Value)> {
        let live = protocol::expects_proxy(&run.status.controller);
        Vec::from_iter(live.map(|live| (PROXY_PROTOCOL, live.encode())))
    }

    async fn import(import: &mut Import<Self>) -> Result<Args<Self>, Diagnostic> {
        let name = &import.name;
        harmony_kubernetes::backend::import::read(import, vec![anchor(name)], |live| {
            Self::arguments(name, live)
        })
        .await
    }
}
