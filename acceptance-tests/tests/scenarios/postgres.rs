//! `harmony_postgres_cluster`, `harmony_postgres_failover` and their credentials, against the operator's stand-in.

mod application;
mod backups;
mod cluster;
mod connection;
mod disaster;
mod generation;
mod plugin;
mod protection;
mod refusals;
mod removal;
mod secrets;
mod settings;
mod sites;
mod stand_in;
mod switchover;
mod synchronous;
mod upgrade;
mod volumes;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use acceptance_tests::kubectl::{Kubectl, kind, uid_of};
use acceptance_tests::proxy::{Fault, Proxy};
use acceptance_tests::sandbox::{Cluster, Operator};
use acceptance_tests::{
    Context, Diagnostic, Plan, Scenario, Workspace, items, lock, scenarios, text,
};
use anyhow::{Context as _, Result, ensure};
use serde_json::{Value, json};

pub fn all() -> Vec<Scenario> {
    let parts = [
        application::all(),
        backups::all(),
        cluster::all(),
        connection::all(),
        plugin::all(),
        disaster::all(),
        generation::all(),
        protection::all(),
        refusals::all(),
        removal::all(),
        secrets::all(),
        settings::all(),
        sites::all(),
        stand_in::all(),
        switchover::all(),
        synchronous::all(),
        upgrade::all(),
        volumes::all(),
    ];
    parts.into_iter().flatten().collect()
}

const CLUSTER: &str = "harmony_postgres_cluster";
const FAILOVER: &str = "harmony_postgres_failover";
const ORDERS: &str = "harmony_postgres_failover.orders";
const NAME: &str = "orders";
const HEALTHY: &str = "Cluster in healthy state";
const FENCE: &str = "cnpg.io/fencedInstances";
const ALLOW_LIST: &str = "haproxy.router.openshift.io/ip_allowlist";
const SINGLE: &str = "harmony_postgres_cluster.orders";
const BACKUP: &str = r#"backup {;destination = "s3://backups/shop/";endpoint_url = "https://s3.example.test";secret = "s3";};"#;
const NEWER_IMAGE: &str = "ghcr.io/cloudnative-pg/postgresql:17.11-standard-trixie";

/// A resource with these arguments, where `;` breaks a line, and whichever of the usual ones they lack.
fn resource(of: &str, label: &str, namespace: &str, arguments: &str) -> String {
    let top_level = arguments.split("{;").next().unwrap_or_default();
    let mut lines = String::new();
    for (name, value) in [
        ("name", label),
        ("namespace", namespace),
        ("storage_size", "1Gi"),
    ] {
        if !top_level
            .split(';')
            .any(|line| line.starts_with(&format!("{name} = ")))
        {
            lines += &format!("{name} = {value:?};");
        }
    }
    // A wait that would never end fails its scenario soon.
    let timeouts = r#"timeouts {;create = "90s";update = "90s";delete = "90s";}"#;
    let timeouts = if arguments.contains("timeouts {") {
        ""
    } else {
        timeouts
    };
    format!("resource {of:?} {label:?} {{;{lines}{arguments};{timeouts};}};").replace(';', "\n")
}

fn site(name: &str, arguments: &str) -> String {
    format!(";site {{;name = {name:?};{arguments};}};")
}

/// Both sites, with nothing but their names.
fn led_by(primary: &str) -> String {
    format!(
        "primary = {primary:?}{}{}",
        site("east", ""),
        site("west", "")
    )
}

/// West as the primary, with further arguments for each site.
fn west_leads(east: &str, west: &str) -> String {
    format!(
        "primary = \"west\"{}{}",
        site("east", east),
        site("west", west)
    )
}

fn names_itself_primary(cluster: &Value) -> bool {
    let replica = &cluster["spec"]["replica"];
    replica["primary"] == replica["self"] && replica["enabled"] != true
}

fn is_fenced(cluster: &Value) -> bool {
    text(&cluster["metadata"]["annotations"][FENCE]).contains('*')
}

fn takes_writes(cluster: &Value) -> bool {
    names_itself_primary(cluster) && !is_fenced(cluster)
}

/// The database `orders` at one site, and the provider's way there.
struct Site<'a> {
    cluster: &'a Cluster,
    kubectl: &'a Kubectl,
    ns: &'a str,
    proxy: Proxy,
}

impl<'a> Site<'a> {
    fn on(cx: &'a Context, cluster: &'a Cluster) -> Result<Self> {
        Ok(Self {
            cluster,
            kubectl: &cluster.kubectl,
            ns: &cx.namespace,
            proxy: Proxy::start(&cluster.admin)?,
        })
    }

    fn name(&self) -> &str {
        &self.cluster.admin.name
    }

    fn host(&self) -> String {
        format!("{NAME}.{}.{}.example.test", self.ns, self.name())
    }

    fn get(&self) -> Result<Value> {
        self.kubectl.get(kind::POSTGRES, self.ns, NAME)
    }

    fn find(&self) -> Result<Option<Value>> {
        self.kubectl.find(kind::POSTGRES, self.ns, NAME)
    }

    fn uid(&self) -> Result<String> {
        Ok(uid_of(&self.get()?).to_owned())
    }

    fn until(&self, holds: impl Fn(&Value) -> bool) -> Result<Value> {
        self.kubectl.until(kind::POSTGRES, self.ns, NAME, holds)
    }

    fn secret(&self, suffix: &str, key: &str) -> Result<String> {
        self.kubectl
            .secret(self.ns, &format!("{NAME}-{suffix}"), key)
    }

    /// Gives the site all that [`BACKUP`] needs.
    fn allow_backups(&self) -> Result<()> {
        self.cluster.add_backups_and_monitoring()?;
        self.kubectl.namespace(self.ns)?;
        let keys =
            json!({ "AWS_ACCESS_KEY_ID": "backups", "AWS_SECRET_ACCESS_KEY": "a-secret-key" });
        let metadata = json!({ "name": "s3", "namespace": self.ns });
        let secret = json!({ "apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": keys });
        self.kubectl.apply(&secret).map(drop)
    }

    /// The folder that it archives to.
    fn folder(&self) -> Result<String> {
        Ok(text(&self.get()?["spec"]["plugins"][0]["parameters"]["serverName"]).to_owned())
    }

    /// Says when the last backup in that folder ended.
    fn set_last_backup(&self, time: &str) -> Result<()> {
        let store = self
            .kubectl
            .get(kind::OBJECT_STORE, self.ns, "orders-backup")?;
        let window = json!({ self.folder()?: { "lastSuccessfulBackupTime": time } });
        self.kubectl
            .set_status(&store, &json!({ "serverRecoveryWindow": window }))
            .map(drop)
    }

    fn operator(&self, operator: Operator) -> Result<()> {
        self.cluster.set_operator(self.ns, NAME, operator)
    }

    /// Edits `spec.replica` by hand.
    fn set_replica(&self, replica: Value) -> Result<Value> {
        self.kubectl.patch(
            kind::POSTGRES,
            self.ns,
            NAME,
            &json!({ "spec": { "replica": replica } }),
        )
    }

    /// Demotes the site by hand, and returns its token.
    fn demote_for(&self, other: &str) -> Result<Value> {
        self.set_replica(json!({ "primary": other, "source": other, "promotionToken": null }))?;
        self.token()
    }

    /// Waits for the end of a demotion.
    fn token(&self) -> Result<Value> {
        let ended = |cluster: &Value| {
            let status = &cluster["status"];
            status["demotionToken"].is_string()
                && status["switchReplicaClusterStatus"]["inProgress"] == false
        };
        Ok(self.until(ended)?["status"]["demotionToken"].take())
    }

    /// Promotes the site by hand, and waits until it is healthy.
    fn promote_with(&self, token: &Value) -> Result<Value> {
        self.set_replica(json!({ "primary": self.name(), "promotionToken": token }))?;
        self.until(|cluster| {
            cluster["status"]["lastPromotionToken"] == *token
                && cluster["status"]["phase"] == HEALTHY
        })
    }

    fn cut_off(&self, fault: Fault) {
        self.proxy.inject(move |_| Some(fault));
    }
}

/// Runs `body`, and returns the Clusters of `sites` as they were before each write to one of them, and at the end. A missing
/// one is null.
fn history<const N: usize, T>(
    sites: [&Site; N],
    body: impl FnOnce() -> Result<T>,
) -> Result<(T, Vec<[Value; N]>)> {
    let (watches, ns) = (
        Arc::new(sites.map(|site| site.kubectl.watch(kind::POSTGRES))),
        sites[0].ns,
    );
    let states = Arc::new(Mutex::new(Vec::new()));
    for site in sites {
        let (watches, states, ns) = (Arc::clone(&watches), Arc::clone(&states), ns.to_owned());
        // The proxy's thread also serves the clients, so a request from here would never be answered.
        site.proxy.inject(move |request| {
            if request.is_write() && request.path.contains("/clusters/") {
                let seen = watches.each_ref().map(|watch| watch.get(&ns, NAME));
                lock(&states).push(seen.map(|it| it.as_deref().cloned().unwrap_or_default()));
            }
            None
        });
    }
    let outcome = body();
    sites.iter().for_each(|site| site.proxy.heal());
    let mut states = std::mem::take(&mut *lock(&states));
    states.push(sites.map(|site| site.get().unwrap_or_default()));
    Ok((outcome?, states))
}

/// The database `orders` on east alone, and a workspace that reaches it.
struct Single<'a> {
    site: Site<'a>,
    ws: Workspace,
}

impl<'a> Single<'a> {
    fn new(cx: &'a Context) -> Result<Self> {
        let (site, ws) = (Site::on(cx, cx.east()?)?, cx.workspace()?);
        ws.connect(&[&site.proxy.access])?;
        site.allow_backups()?;
        Ok(Self { site, ws })
    }

    fn write(&self, arguments: &str) -> Result<&Workspace> {
        let arguments = format!("deletion_protection = false;{arguments}");
        self.ws
            .write(resource(CLUSTER, NAME, self.site.ns, &arguments))
    }
}

/// The database `orders` at two sites, and a workspace that reaches both.
struct Orders<'a> {
    east: Site<'a>,
    west: Site<'a>,
    ws: Workspace,
}

impl<'a> Orders<'a> {
    fn new(cx: &'a Context) -> Result<Self> {
        let (east, west, ws) = (
            Site::on(cx, cx.east()?)?,
            Site::on(cx, cx.second_site()?)?,
            cx.workspace()?,
        );
        ws.connect(&[&east.proxy.access, &west.proxy.access])?;
        Ok(Self { east, west, ws })
    }

    /// As [`Orders::new`], with all that [`BACKUP`] needs at both sites.
    fn with_store(cx: &'a Context) -> Result<Self> {
        let orders = Self::new(cx)?;
        orders.east.allow_backups()?;
        orders.west.allow_backups()?;
        Ok(orders)
    }

    /// With east as the primary.
    fn created(cx: &'a Context) -> Result<Self> {
        let orders = Self::new(cx)?;
        orders.write(&led_by("east"))?.apply().context("create")?;
        Ok(orders)
    }

    fn write(&self, arguments: &str) -> Result<&Workspace> {
        self.ws
            .write(resource(FAILOVER, NAME, self.east.ns, arguments))
    }

    /// The roles of east and west in the state.
    fn roles(&self) -> Result<[String; 2]> {
        let state = self.ws.resource(ORDERS)?;
        Ok(["east", "west"].map(|site| text(&state["sites"][site]["role"]).to_owned()))
    }

    /// The sites that would take a write.
    fn writers(&self) -> Result<Vec<&str>> {
        let mut writers = Vec::new();
        for site in [&self.east, &self.west] {
            writers.extend(site.find()?.filter(takes_writes).map(|_| site.name()));
        }
        Ok(writers)
    }

    /// Runs `body` while watching both Clusters, and fails if there were ever two writers.
    fn with_one_writer(&self, body: impl FnOnce() -> Result<()>) -> Result<()> {
        let (ns, done) = (self.east.ns, AtomicBool::new(false));
        let (east, west) = (self.east.kubectl, self.west.kubectl);
        let watch = || -> Result<()> {
            let watches = [east, west].map(|kubectl| kubectl.watch(kind::POSTGRES));
            let mut saw_a_writer = false;
            while !done.load(Ordering::Relaxed) {
                let writes = watches
                    .each_ref()
                    .map(|watch| watch.get(ns, NAME).is_some_and(|c| takes_writes(&c)));
                saw_a_writer |= writes.contains(&true);
                if writes == [true, true] {
                    // One watch may lag. West read between two readings of east is proof.
                    let read = |kubectl: &Kubectl| kubectl.get(kind::POSTGRES, ns, NAME);
                    let readings = [read(east)?, read(west)?, read(east)?];
                    ensure!(
                        !readings.iter().all(takes_writes),
                        "two writers: {readings:?}"
                    );
                }
                std::thread::sleep(Duration::from_millis(10));
            }
            ensure!(saw_a_writer, "the watches saw no primary");
            Ok(())
        };
        std::thread::scope(|scope| {
            let watcher = scope.spawn(watch);
            let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(body));
            done.store(true, Ordering::Relaxed);
            let watched = watcher
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            watched.and(result.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        })
    }
}
