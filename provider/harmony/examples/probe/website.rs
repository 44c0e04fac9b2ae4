//! A firewall resource with items in two services.

use harmony::firewall::{FirewallResource, Imported};
use harmony_opnsense::dnsmasq::{DNSMASQ, HOST};
use harmony_opnsense::haproxy::{BACKEND, FRONTEND, HAPROXY, SERVER, item};
use harmony_opnsense::{DesiredItem, Services, Snapshot};
use tfplugin::{Diagnostic, Model, Path};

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

impl FirewallResource for Website {
    const NAME: &'static str = "probe_website";
    const TYPE: &'static str = "website";
    const MANUAL: &'static str = "";
    const SERVICES: Services = &[HAPROXY, DNSMASQ];

    fn name(&self) -> &str {
        &self.name
    }

    fn render(&self) -> Vec<DesiredItem> {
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

    fn import<'a>(_: &str, _: &'a Snapshot) -> Result<Option<Imported<'a, Self>>, Diagnostic> {
        Ok(None)
    }

    fn argument_path(&self, _: &[String], _: &str) -> Path {
        Path::default()
    }
}
