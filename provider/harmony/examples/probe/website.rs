//! A firewall resource with items in two services.

use harmony_engine::{
    Args, Definition, Identity, Import, Inputs, Rendered, Report, ResourceType, Run,
};
use harmony_opnsense::backend::{self, OnFirewall, Opnsense};
use harmony_opnsense::dnsmasq::{DNSMASQ, HOST};
use harmony_opnsense::haproxy::{BACKEND, FRONTEND, HAPROXY, SERVER, item};
use harmony_opnsense::{DesiredItem, DesiredState, Scope};
use tfplugin::{Diagnostic, Model, async_trait};

/// A frontend on port 8080, and a DNS name for it.
#[derive(Model)]
pub struct Website {
    /// The name of its items.
    #[tf(replace)]
    name: String,
    /// The address that the frontend binds.
    address: String,
    /// The address of the server, which listens on port 8000.
    server: String,
    /// Its host name in `lab.test`.
    host: Option<String>,
}

const SCOPE: Scope = Scope {
    mark_type: "website",
    services: &[HAPROXY, DNSMASQ],
    optional_services: &[],
};

#[async_trait]
impl Definition for Website {
    const TYPE: ResourceType = backend::resource_type("probe_website", "");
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

    async fn import(import: &mut Import<Self>) -> Result<Args<Self>, Diagnostic> {
        backend::import(import, &SCOPE, |_, _| Ok(None)).await
    }
}

impl Website {
    fn items(&self) -> Vec<DesiredItem> {
        let web = |kind| item(kind, &self.name, &["web"]).with_flag("enabled", true);
        let server = web(&SERVER)
            .with("address", &self.server)
            .with("port", 8000);
        let backend = web(&BACKEND)
            .with("mode", "tcp")
            .linking("linkedServers", [&server]);
        let frontend = web(&FRONTEND)
            .with("mode", "tcp")
            .with("bind", format!("{}:8080", self.address))
            .linking("defaultBackend", [&backend]);
        let host = self.host.iter().map(|host| {
            DesiredItem::new(&HOST, &[host])
                .with("host", host)
                .with("domain", "lab.test")
                .with("ip", &self.address)
        });
        [server, backend, frontend]
            .into_iter()
            .chain(host)
            .collect()
    }
}
