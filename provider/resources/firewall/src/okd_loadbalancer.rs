//! `harmony_okd_loadbalancer`: the four services that OKD needs, as a preset of `harmony_opnsense_haproxy`.

mod import;
mod render;
mod spec;

pub use spec::OkdLoadBalancer;

use harmony_engine::{
    Args, Definition, Identity, Import, Inputs, Rendered, Report, ResourceType, Run,
};
use harmony_opnsense::backend::{self, Live, OnFirewall, Opnsense};
use harmony_opnsense::filter::FILTER;
use harmony_opnsense::haproxy::HAPROXY;
use harmony_opnsense::unbound::UNBOUND;
use harmony_opnsense::{DesiredState, Scope};
use tfplugin::{Diagnostic, async_trait};

/// What `ingress_check = "node_health"` asks the node health server for.
pub const NODE_HEALTH_CHECK: &str = "/health?check=okd_router_1936,node_ready";

const API: &str = "api";
const MACHINE_CONFIG: &str = "machine-config";
const HTTPS: &str = "https";
const ROUTER_PORT: u16 = 1936;
const NODE_HEALTH_PORT: u16 = 25001;

pub(crate) const SCOPE: Scope = Scope {
    mark_type: "okd",
    services: &[HAPROXY],
    optional_services: &[UNBOUND, FILTER],
};

#[async_trait]
impl Definition for OkdLoadBalancer {
    const TYPE: ResourceType = backend::resource_type(
        "harmony_okd_loadbalancer",
        include_str!("okd_loadbalancer/manual.md"),
    );
    type Placement = OnFirewall;
    type Facts = ();
    type Status = ();
    type Outputs = ();

    fn identity(&self, (): &()) -> Identity {
        backend::identity(&self.name)
    }

    fn render(&self, _: &Inputs<'_, Self>) -> Rendered<Opnsense> {
        Rendered::new(DesiredState::new(&SCOPE, &self.name, self.items()))
    }

    fn outputs(&self, run: &Run<'_, Self>) -> Report<()> {
        backend::report(run)
    }

    fn arguments_of(&self, edited: &Live) -> Option<Self> {
        Some(Self::find(&self.name, &edited.snapshot).ok()??.arguments)
    }

    async fn import(import: &mut Import<Self>) -> Result<Args<Self>, Diagnostic> {
        backend::import(import, &SCOPE, Self::find).await
    }
}
