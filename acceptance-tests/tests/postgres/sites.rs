//! Two linked nodes, each with the operator and a router, and a third network for the CLI and the clients.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::time::Instant;
use std::{fs, thread};

use acceptance_tests::node::{Network, Node, start_router};
use acceptance_tests::process::Group;
use acceptance_tests::{Cli, Workspace, eventually, lock, quoted, retry, upstream_file};
use anyhow::{Context, Result, anyhow};
use base64::prelude::{BASE64_STANDARD, Engine};

use crate::images::{Images, OPERATOR};

/// A volume is never used twice, and every scenario may have to start anew.
const VOLUMES: usize = 48;

pub struct Sites {
    pub east: Site,
    pub west: Site,
    pub outside: Network,
}

pub struct Site {
    pub name: &'static str,
    pub node: Arc<Node>,
}

/// The upstream manifests, or a `Skip` that names the missing one.
pub fn manifests() -> Result<[String; 2]> {
    let operator = fs::read_to_string(upstream_file(&format!("operators/cnpg-{OPERATOR}.yaml"))?)?
        .replace(
            "ghcr.io/cloudnative-pg/cloudnative-pg:",
            "localhost/cloudnative-pg:",
        )
        .replace("imagePullPolicy: Always", "imagePullPolicy: Never")
        // On a busy machine, a throttled operator misses its probes and its lease.
        .replacen("cpu: 100m", "cpu: 1000m", 1)
        .replace("- --leader-elect\n", "- --leader-elect=false\n");
    Ok([
        operator,
        fs::read_to_string(upstream_file("crds/route.openshift.io_routes.yaml")?)?,
    ])
}

impl Sites {
    pub fn start() -> Result<Self> {
        let (manifests, outside, images) = (manifests()?, Network::outside()?, Images::build()?);
        let (east, west) = thread::scope(|scope| {
            let west = scope.spawn(|| Site::start("west", &images, &manifests));
            (Site::start("east", &images, &manifests), west.join())
        });
        let (east, west) = (east?, west.map_err(|_| anyhow!("starting west panicked"))??);
        east.node.network().link(west.node.network())?;
        outside.link(east.node.network())?;
        outside.link(west.node.network())?;
        Ok(Self {
            east,
            west,
            outside,
        })
    }

    pub fn both(&self) -> [&Site; 2] {
        [&self.east, &self.west]
    }

    pub fn other(&self, site: &Site) -> &Site {
        if site.name == self.east.name {
            &self.west
        } else {
            &self.east
        }
    }

    /// A workspace whose provider knows both sites.
    pub fn workspace(&self) -> Result<Workspace> {
        self.workspace_for(Cli::Tofu)
    }

    pub fn workspace_for(&self, cli: Cli) -> Result<Workspace> {
        let connections = self.both().map(|Site { name, node }| {
            let (path, domain) = (quoted(&node.kubeconfig().to_string_lossy()), node.domain());
            format!("kubernetes {{\nname = \"{name}\"\nconfig_path = {path}\npublic_domain = \"{domain}\"\n}}\n")
        });
        let workspace = Workspace::new(cli)?;
        workspace.file(
            "provider.tf",
            format!("provider \"harmony\" {{\n{}}}\n", connections.concat()),
        )?;
        Ok(workspace)
    }

    /// Runs `body` while nothing reaches `site` or leaves it. [`Site::kubectl`] still works, since it runs inside.
    pub fn without<T>(&self, site: &Site, body: impl FnOnce() -> Result<T>) -> Result<T> {
        let (lost, others) = (
            site.node.network(),
            [self.other(site).node.network(), &self.outside],
        );
        others.iter().try_for_each(|other| lost.cut(other))?;
        let outcome = body();
        others.iter().try_for_each(|other| lost.heal(other))?;
        outcome
    }

    /// Runs `body` while the sites cannot reach each other. The outside network still reaches both.
    pub fn apart<T>(&self, body: impl FnOnce() -> Result<T>) -> Result<T> {
        let (east, west) = (self.east.node.network(), self.west.node.network());
        east.cut(west)?;
        let outcome = body();
        east.heal(west)?;
        outcome
    }

    /// Adds to a failure what both sites show of the namespace, and deletes that.
    pub fn explain(&self, namespace: &str, error: &anyhow::Error) -> anyhow::Error {
        let mut report = String::new();
        for site in self.both() {
            let objects = ["get", "clusters,pods,routes,persistentvolumeclaims"];
            let logs = [
                "logs",
                "--selector=cnpg.io/cluster",
                "--tail=8",
                "--all-containers",
                "--max-log-requests=20",
                "--prefix",
                "--ignore-errors",
            ];
            for arguments in [
                &objects[..],
                &logs,
                &["delete", "namespace", namespace, "--wait=false"],
            ] {
                let seen = site
                    .kubectl(namespace, arguments)
                    .unwrap_or_else(|error| error.to_string());
                report += &format!("\n{}: kubectl {}\n{seen}", site.name, arguments.join(" "));
            }
        }
        // The error comes last, so that the end of a CI log has it.
        anyhow!("{report}\n{error:#}")
    }
}

impl Site {
    fn start(name: &'static str, images: &Images, manifests: &[String]) -> Result<Self> {
        let node = Arc::new(Node::start()?);
        images.import(&node)?;
        manifests
            .iter()
            .try_for_each(|manifest| node.apply(manifest))?;
        node.add_storage_class("standard", VOLUMES, true)?;
        node.kubectl(&[
            "--namespace=cnpg-system",
            "rollout",
            "status",
            "deployment",
            "--timeout=3m",
        ])?;
        // The webhook is reachable only a moment after its pod is Ready.
        let trial = node.dir().join("trial.yaml");
        let cluster = "{apiVersion: postgresql.cnpg.io/v1, kind: Cluster, metadata: {name: trial}";
        fs::write(
            &trial,
            format!("---\n{cluster}, spec: {{instances: 1, storage: {{size: 1Gi}}}}}}"),
        )?;
        retry(|| {
            node.kubectl(&[
                "create",
                "--dry-run=server",
                "--validate=false",
                "-f",
                &trial.to_string_lossy(),
            ])
        })?;
        start_router(&node)?;
        Ok(Self { name, node })
    }

    pub fn kubectl(&self, namespace: &str, arguments: &[&str]) -> Result<String> {
        self.node
            .kubectl(&[&["--namespace", namespace], arguments].concat())
    }

    /// Fields of `KIND/NAME`, or of every object of `KIND`, by a JSONPath template.
    pub fn get(&self, namespace: &str, object: &str, template: &str) -> Result<String> {
        self.kubectl(
            namespace,
            &["get", object, &format!("--output=jsonpath={template}")],
        )
    }

    pub fn secret(&self, namespace: &str, name: &str, key: &str) -> Result<String> {
        let template = format!("{{.data.{}}}", key.replace('.', "\\."));
        Ok(String::from_utf8(BASE64_STANDARD.decode(self.get(
            namespace,
            &format!("secret/{name}"),
            &template,
        )?)?)?)
    }

    /// The names of the namespace's PostgreSQL pods.
    pub fn instances(&self, namespace: &str) -> Result<Vec<String>> {
        let pods = self.kubectl(
            namespace,
            &[
                "get",
                "pods",
                "--selector=cnpg.io/podRole=instance",
                "--output=name",
            ],
        )?;
        Ok(pods.lines().map(str::to_owned).collect())
    }

    /// Runs a statement inside a pod, as the superuser.
    pub fn sql(&self, namespace: &str, pod: &str, statement: &str) -> Result<String> {
        let psql = [
            "exec",
            pod,
            "--container=postgres",
            "--",
            "psql",
            "-qAt",
            "--dbname=app",
            "-c",
            statement,
        ];
        Ok(self.kubectl(namespace, &psql)?.trim().to_owned())
    }

    /// Follows fields of an object, and returns once their present values are known.
    pub fn watch(&self, namespace: &str, object: &str, template: &str) -> Result<Watch> {
        let output = format!("--output=jsonpath={template}{{\"\\n\"}}");
        let mut command = self.node.command("kubectl");
        command
            .args(["--namespace", namespace, "get", object, "--watch", &output])
            .stdout(Stdio::piped());
        let watch = Watch {
            seen: Arc::default(),
            group: Group::new()?,
        };
        let mut kubectl = watch.group.spawn(&mut command)?;
        let lines = BufReader::new(kubectl.stdout.take().context("no pipe from kubectl")?).lines();
        let seen = Arc::clone(&watch.seen);
        thread::spawn(move || {
            lines
                .map_while(Result::ok)
                .for_each(|line| lock(&seen).push((Instant::now(), line)));
            kubectl.wait().ok();
        });
        eventually("the watch to begin", || Ok(watch.first(|_| true)))?;
        Ok(watch)
    }
}

pub struct Watch {
    seen: Arc<Mutex<Vec<(Instant, String)>>>,
    group: Group,
}

impl Watch {
    /// When the fields first satisfied `holds`.
    pub fn first(&self, holds: impl Fn(&str) -> bool) -> Option<Instant> {
        lock(&self.seen)
            .iter()
            .find(|(_, fields)| holds(fields))
            .map(|(time, _)| *time)
    }
}
