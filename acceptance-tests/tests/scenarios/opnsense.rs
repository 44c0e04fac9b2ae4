//! The OPNsense resources, each scenario on a firewall of its own.

mod client;
mod cost;
mod dnsmasq;
mod edge;
mod ignored;
mod interruptions;
mod nodes;
mod ownership;
mod refusals;
mod shared;
mod traffic;
mod transactions;

use std::collections::{BTreeMap, BTreeSet};

use acceptance_tests::firewall::{Fault, Firewall, Options, Release, Service};
use acceptance_tests::{Cli, Context, Run, Scenario, Workspace, quoted, scenarios};
use anyhow::{Context as _, Result, ensure};
use nodes::Node;
use serde_json::{Value, json};

pub fn all() -> Vec<Scenario> {
    // The slowest come first, so that the others fill the time in which they wait.
    let parts = [
        interruptions::all(),
        traffic::all(),
        shared::all(),
        edge::all(),
        transactions::all(),
        ownership::all(),
        dnsmasq::all(),
        ignored::all(),
        client::all(),
        cost::all(),
        refusals::all(),
    ];
    parts.into_iter().flatten().collect()
}

const HAPROXY: &str = "harmony_opnsense_haproxy";
const OKD: &str = "harmony_okd_loadbalancer";
const HOSTS: &str = "harmony_opnsense_dhcp_hosts";
const PXE: &str = "harmony_opnsense_pxe";
const SHOP: &str = "harmony_opnsense_haproxy.shop";

const KINDS: [(Service, &str); 19] = [
    (Service::Haproxy, "server"),
    (Service::Haproxy, "healthcheck"),
    (Service::Haproxy, "backend"),
    (Service::Haproxy, "frontend"),
    (Service::Dnsmasq, "host"),
    (Service::Dnsmasq, "tag"),
    (Service::Dnsmasq, "option"),
    (Service::Dnsmasq, "boot"),
    (Service::Dnsmasq, "range"),
    (Service::Haproxy, "acl"),
    (Service::Haproxy, "action"),
    (Service::Unbound, "host"),
    (Service::Unbound, "alias"),
    (Service::Unbound, "dot"),
    (Service::Filter, "rule"),
    (Service::Alias, "alias"),
    (Service::PortForward, "rule"),
    (Service::VirtualIp, "vip"),
    (Service::Certificate, "cert"),
];

/// A resource whose label is its name. Here and in every helper that takes HCL, `;` stands for a line break.
fn resource(kind: &str, name: &str, arguments: &str) -> String {
    format!("resource \"{kind}\" \"{name}\" {{;name = \"{name}\";{arguments};}};")
        .replace(';', "\n")
}

/// A `host` block whose MAC and address end in `number`.
fn host(name: &str, number: u8, more: &str) -> String {
    format!(
        r#"host {{;name = "{name}";macs = ["02:00:00:00:00:{number:02}"];address = "192.168.1.{number}";{more};}};"#
    )
}

/// The hosts `lab`, in the domain `lab.test`.
fn lab(hosts: &str) -> String {
    resource(HOSTS, "lab", &format!(r#"domain = "lab.test";{hosts}"#))
}

/// The boot files `boot`.
fn boot(files: &str) -> String {
    resource(PXE, "boot", &format!(r#"server = "192.168.1.5";{files}"#))
}

/// A firewall and a workspace that reaches it. Node `nN` has the address that ends in N, and binds end in 1.
struct Site {
    fw: Firewall,
    ws: Workspace,
    /// The items that the firewall was started with.
    factory: Items,
}

/// The fields of items, by uuid.
type Items = BTreeMap<String, BTreeMap<String, String>>;

fn all_items(fw: &Firewall) -> Items {
    let items = KINDS
        .into_iter()
        .flat_map(|(service, kind)| fw.items(service, kind));
    items.map(|item| (item.uuid, item.fields)).collect()
}

impl Site {
    fn new(cx: &Context) -> Result<Self> {
        Self::with(cx.cli, Options::default())
    }

    fn with(cli: Cli, options: Options) -> Result<Self> {
        let fw = Firewall::start_with(options)?;
        let site = Self {
            factory: all_items(&fw),
            fw,
            ws: Workspace::new(cli)?,
        };
        site.provider(&site.fw.block(""))?;
        Ok(site)
    }

    /// Replaces the content of the provider block.
    fn provider(&self, content: &str) -> Result<&Workspace> {
        configure(&self.ws, content)
    }

    /// A second workspace on the same firewall.
    fn colleague(&self) -> Result<Workspace> {
        let ws = Workspace::new(self.ws.cli())?;
        configure(&ws, &self.fw.block(""))?;
        Ok(ws)
    }

    fn apply(&self, hcl: &str) -> Result<Run> {
        self.ws.write(hcl)?.apply()
    }

    /// An apply that fails, and leaves all that is saved or deployed as it was.
    fn refuses(&self, hcl: &str) -> Result<Run> {
        let (before, run) = (self.facts(), self.ws.write(hcl)?.fails(&["apply"])?);
        let after = self.facts();
        let (lost, gained): (Vec<_>, Vec<_>) = (
            before.difference(&after).collect(),
            after.difference(&before).collect(),
        );
        ensure!(
            before == after,
            "the firewall lost {lost:?}\nand gained {gained:?}\nin {run}"
        );
        Ok(run)
    }

    /// All that is saved or deployed, except `id`, which the firewall draws anew for an item that is put back.
    fn facts(&self) -> BTreeSet<String> {
        let mut facts = BTreeSet::from([format!("pending: {}", self.fw.pending())]);
        for (uuid, fields) in all_items(&self.fw) {
            let fields = fields
                .iter()
                .filter(|(field, value)| *field != "id" && !value.is_empty());
            facts.extend(fields.map(|(field, value)| format!("{uuid}.{field}: {value}")));
        }
        facts.extend(self.live());
        facts
    }

    /// A map of nodes, each address followed by `suffix`.
    fn members(&self, hosts: impl IntoIterator<Item = u8>, suffix: &str) -> String {
        let members = hosts
            .into_iter()
            .map(|host| format!("n{host} = \"{}{suffix}\"", self.fw.address(host)));
        format!("{{ {} }}", members.collect::<Vec<_>>().join(", "))
    }

    /// A `service` block that leads from `port` to port 8000 of the nodes.
    fn service(&self, name: &str, port: u16, hosts: &[u8], more: &str) -> String {
        let (bind, servers) = (
            self.fw.address(1),
            self.members(hosts.iter().copied(), ":8000"),
        );
        format!(
            r#"service {{;name = {};bind = ["{bind}:{port}"];servers = {servers};{more};}};"#,
            quoted(name)
        )
    }

    /// The balancer `shop`, with the service `web` on port 8080.
    fn shop(&self, hosts: &[u8], more: &str) -> String {
        resource(HAPROXY, "shop", &self.service("web", 8080, hosts, more))
    }

    /// The cluster `prod`, whose control plane is the nodes 11 to 13.
    fn cluster(&self, workers: impl IntoIterator<Item = u8>, more: &str) -> String {
        let (address, control, workers) = (
            self.fw.address(1),
            self.members(11..=13, ""),
            self.members(workers, ""),
        );
        resource(
            OKD,
            "prod",
            &format!(
                r#"private_address = "{address}";control_plane = {control};workers = {workers};{more}"#
            ),
        )
    }

    /// All four resources. `size` sets the number of workers, servers and hosts.
    fn everything(&self, size: u8) -> String {
        let numbers: Vec<_> = (21..21 + size).collect();
        let hosts: String = numbers
            .iter()
            .map(|number| host(&format!("n{number}"), *number, ""))
            .collect();
        let files = boot(r#"bios_file = "undionly.kpxe";ipxe_file = "boot.ipxe""#);
        self.shop(&numbers, "health_check {}") + &self.cluster(numbers, "") + &lab(&hosts) + &files
    }

    /// Saves a server for port 8000 of a node, as in the web GUI.
    fn hand_made_server(&self, host: u8) -> Result<String> {
        let fields = json!({ "name": format!("old{host}"), "address": self.fw.address(host), "port": "8000" });
        self.fw.add(Service::Haproxy, "server", fields)
    }

    /// Saves a frontend and its backend, as in the web GUI, and returns the frontend's uuid.
    fn hand_made_frontend(&self, name: &str, port: u16, servers: &[&str]) -> Result<String> {
        let pool = json!({ "name": format!("{name}_pool"), "mode": "tcp", "linkedServers": servers.join(",") });
        let pool = self.fw.add(Service::Haproxy, "backend", pool)?;
        let bind = format!("{}:{port}", self.fw.address(1));
        let fields = json!({ "name": name, "description": "by hand", "bind": bind, "mode": "tcp", "defaultBackend": pool });
        self.fw.add(Service::Haproxy, "frontend", fields)
    }

    /// Turns HAProxy on and deploys what is saved.
    fn deploy_by_hand(&self) -> Result<()> {
        self.fw
            .configure(Service::Haproxy, json!({ "general": { "enabled": "1" } }))?;
        self.fw.activate(Service::Haproxy)
    }

    /// The factory configuration of 25.7 has dnsmasq's DNS off.
    fn turn_dns_on(&self) -> Result<()> {
        self.fw
            .configure(Service::Dnsmasq, json!({ "port": "53053" }))?;
        self.fw.activate(Service::Dnsmasq)
    }

    /// Deploys the hand-made frontend `legacy`, from port 9000 to node 90.
    fn legacy(&self) -> Result<Node> {
        self.hand_made_frontend("legacy", 9000, &[&self.hand_made_server(90)?])?;
        self.deploy_by_hand()?;
        Node::start(&self.fw, 90, &[8000])
    }

    /// The uuid of the first item with this value in a field.
    fn uuid(&self, service: Service, kind: &str, field: &str, value: &str) -> Result<String> {
        let found = self
            .fw
            .items(service, kind)
            .into_iter()
            .find(|item| item.get(field) == value);
        Ok(found
            .with_context(|| format!("no {kind} has the {field} {value}"))?
            .uuid)
    }

    /// Every saved item that is not as the factory made it.
    fn saved(&self) -> Items {
        let mut items = all_items(&self.fw);
        items.retain(|uuid, fields| self.factory.get(uuid) != Some(fields));
        items
    }

    /// The lines of both deployed files, in no order and without comments.
    fn live(&self) -> Vec<String> {
        let files =
            self.fw.live_config(Service::Haproxy) + "\n" + &self.fw.live_config(Service::Dnsmasq);
        let lines = files
            .lines()
            .map(str::trim)
            .filter(|line| !line.is_empty() && !line.starts_with('#'));
        let mut lines: Vec<_> = lines
            .map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "))
            .collect();
        lines.sort();
        lines
    }

    /// Fails unless the deployed files hold every phrase.
    fn deployed(&self, phrases: &[&str]) -> Result<()> {
        let live = self.live().join("\n");
        for phrase in phrases {
            ensure!(live.contains(phrase), "expected {phrase:?} in\n{live}");
        }
        Ok(())
    }

    /// Fails if the provider has saved or reloaded since the counts were reset.
    fn expect_no_writes(&self) -> Result<()> {
        let counts = self.fw.counts();
        ensure!(
            (counts.saves, counts.reloads) == (0, 0),
            "expected no write: {:?}",
            self.paths()
        );
        Ok(())
    }

    fn paths(&self) -> Vec<String> {
        self.fw.calls().into_iter().map(|call| call.path).collect()
    }
}

fn configure<'a>(ws: &'a Workspace, content: &str) -> Result<&'a Workspace> {
    ws.file(
        "provider.tf",
        format!("provider \"harmony\" {{;{content};}};").replace(';', "\n"),
    )?;
    Ok(ws)
}

/// The warnings of a run with `-json`.
fn warnings(run: &Run) -> String {
    run.diagnostics()
        .iter()
        .filter(|d| !d.is_error)
        .map(|d| format!("{}: {}\n", d.summary, d.detail))
        .collect()
}

/// Runs every case, a few at once because they mostly wait, and reports all that fail.
fn each<T: Sync + std::fmt::Debug>(
    cases: &[T],
    test: impl Fn(&T) -> Result<()> + Sync,
) -> Result<()> {
    let queue = std::sync::Mutex::new(cases.iter());
    let next = || acceptance_tests::lock(&queue).next();
    let faults = std::sync::Mutex::new(Vec::new());
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                while let Some(case) = next() {
                    if let Err(error) = test(case) {
                        acceptance_tests::lock(&faults).push(format!("{case:?}: {error:#}"));
                    }
                }
            });
        }
    });
    let faults = acceptance_tests::lock(&faults);
    ensure!(faults.is_empty(), "{}", faults.join("\n\n"));
    Ok(())
}
