//! `harmony_opnsense_dhcp_hosts`: DHCP ranges, reservations and DNS names.

mod import;
mod range;
mod render;
mod spec;
mod unbound;

pub use spec::DhcpHosts;

use harmony_engine::{
    Args, Definition, Goal, Identity, Import, Inputs, Phase, Rendered, Report, ResourceType, Run,
    Step,
};
use harmony_opnsense::backend::{self, Live, OnFirewall, Opnsense};
use harmony_opnsense::dnsmasq::DNSMASQ;
use harmony_opnsense::unbound::UNBOUND;
use harmony_opnsense::{DesiredState, Scope, Snapshot};
use spec::keys;
use std::collections::HashMap;
use tfplugin::{Diagnostic, Value, async_trait};

const SEND_DOMAIN: &str = "send_domain";

/// An upgrade must restart nothing, so a resource from version 0.1.0 goes on without sending its domain.
fn keep_domain_unsent(state: &mut serde_json::Value) {
    state[SEND_DOMAIN] = false.into();
}

pub(crate) const SCOPE: Scope = Scope {
    mark_type: "hosts",
    services: &[DNSMASQ],
    optional_services: &[UNBOUND],
};

#[async_trait]
impl Definition for DhcpHosts {
    const TYPE: ResourceType = ResourceType {
        upgraders: &[keep_domain_unsent],
        ..backend::resource_type(
            "harmony_opnsense_dhcp_hosts",
            include_str!("dhcp_hosts/manual.md"),
        )
    };
    type Placement = OnFirewall;
    type Facts = ();
    type Status = ();
    type Outputs = ();

    fn identity(&self, (): &()) -> Identity {
        backend::identity(&self.name)
    }

    fn set_defaults(config: &mut Value, prior: &Value) {
        if config.get(SEND_DOMAIN).is_null() {
            config.set(SEND_DOMAIN, prior.get(SEND_DOMAIN).clone());
        }
    }

    fn render(&self, _: &Inputs<'_, Self>) -> Rendered<Opnsense> {
        Rendered::new(DesiredState::new(&SCOPE, &self.name, self.items()))
    }

    fn next_step(&self, run: &Run<'_, Self>) -> Result<Step<Self>, Diagnostic> {
        let warning = match (run.goal, run.phase()) {
            (Goal::Create, Phase::AfterWrite) => self.dns_warning(&run.live().snapshot),
            _ => None,
        };
        Ok(run.first_pending(warning.map(Step::Warn)))
    }

    fn outputs(&self, run: &Run<'_, Self>) -> Report<()> {
        backend::report(run)
    }

    fn arguments_of(&self, edited: &Live) -> Option<Self> {
        let mut found = Self::find(&self.name, &edited.snapshot).ok()??.arguments;
        let positions: HashMap<_, usize> = keys(&self.domain, &self.host)
            .into_iter()
            .zip(0..)
            .collect();
        let found_keys = keys(&found.domain, &found.host);
        let mut hosts: Vec<_> = found_keys
            .iter()
            .map(|key| positions.get(key))
            .zip(found.host)
            .collect();
        hosts.sort_by_key(|(position, _)| *position);
        found.host = hosts.into_iter().map(|(_, host)| host).collect();
        Some(found)
    }

    async fn import(import: &mut Import<Self>) -> Result<Args<Self>, Diagnostic> {
        backend::import(import, &SCOPE, Self::find).await
    }
}

impl DhcpHosts {
    /// The warning for names that clients would not get from dnsmasq.
    fn dns_warning(&self, snapshot: &Snapshot) -> Option<Diagnostic> {
        let port = snapshot
            .setting(DNSMASQ, "port")
            .filter(|port| !matches!(*port, "" | "53"));
        let has_names = self
            .host
            .iter()
            .any(|host| host.name.is_some() || !host.aliases.is_empty());
        let warning = |port| {
            let port = if port == "0" {
                "0, which turns DNS off"
            } else {
                port
            };
            let detail = format!(
                "Its DNS port is {port}, so clients that ask Unbound do not get these names. Set `unbound` to have Unbound \
                 answer for them."
            );
            Diagnostic::warning("dnsmasq is not the DNS server on port 53", detail)
        };
        if has_names && self.unbound.is_none() {
            port.map(warning)
        } else {
            None
        }
    }
}
