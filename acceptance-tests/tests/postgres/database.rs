//! A `harmony_postgres_failover` which one scenario hands on to the next.

use std::collections::BTreeMap;

use acceptance_tests::{Run, Workspace, retry, text};
use anyhow::{Result, ensure};
use serde_json::Value;

use crate::client::{Client, Writer};
use crate::images::{POSTGRES, postgres_image};
use crate::sites::{Site, Sites};

pub const CLUSTER: &str = "cluster/orders";
pub const DIGEST: &str = "SELECT count(*), md5(string_agg(id::text, ',' ORDER BY id)) FROM writes";
const RESOURCE: &str = "harmony_postgres_failover.orders";

pub struct Database<'a> {
    pub sites: &'a Sites,
    pub workspace: Workspace,
    pub namespace: String,
    // The rest is the configuration.
    pub primary: &'a Site,
    pub version: &'static str,
    pub protected: bool,
    pub instances: usize,
    /// More arguments and blocks, by a name of the scenario's choosing.
    pub arguments: BTreeMap<&'static str, String>,
    /// More arguments for a `site` block, by its name.
    pub site_arguments: BTreeMap<&'static str, &'static str>,
}

impl<'a> Database<'a> {
    /// With two instances at each site, and no backups.
    pub fn create(sites: &'a Sites, namespace: &str) -> Result<Self> {
        Self::planned(sites, namespace)?.with_table()
    }

    /// The same, not yet applied.
    pub fn planned(sites: &'a Sites, namespace: &str) -> Result<Self> {
        Ok(Self {
            sites,
            workspace: sites.workspace()?,
            namespace: namespace.to_owned(),
            primary: &sites.east,
            version: POSTGRES,
            protected: true,
            instances: 2,
            arguments: BTreeMap::new(),
            site_arguments: BTreeMap::new(),
        })
    }

    /// Applies the configuration, and gives clients the CA.
    pub fn make(&self) -> Result<Run> {
        let run = self.apply()?;
        self.workspace
            .file("ca.crt", text(&self.attributes()?["ca_certificate"]))?;
        Ok(run)
    }

    /// Makes it, with the table `writes`.
    pub fn with_table(self) -> Result<Self> {
        self.make()?;
        self.client(&[self.primary])?
            .query("CREATE TABLE writes (id bigint PRIMARY KEY)")?;
        Ok(self)
    }

    pub fn replica(&self) -> &'a Site {
        self.sites.other(self.primary)
    }

    pub fn hcl(&self) -> String {
        let Self {
            namespace,
            protected,
            instances,
            ..
        } = self;
        let more = String::from_iter(self.arguments.values().map(|lines| format!("{lines}\n")));
        let (primary, image) = (self.primary.name, postgres_image(self.version));
        let sites = self.sites.both().map(|Site { name, .. }| {
            let more = self
                .site_arguments
                .get(name)
                .map(|more| format!("    {more}\n"))
                .unwrap_or_default();
            format!("  site {{\n    name = \"{name}\"\n{more}  }}\n")
        });
        let sites = sites.concat();
        format!(
            r#"resource "harmony_postgres_failover" "orders" {{
  name                = "orders"
  namespace           = "{namespace}"
  image               = "{image}"
  instances           = {instances}
  storage_size        = "1Gi"
  deletion_protection = {protected}
  primary             = "{primary}"
{more}
{sites}  timeouts {{
    create = "6m"
    update = "5m"
  }}
}}
"#
        )
    }

    /// The workspace, with the present configuration written.
    pub fn configured(&self) -> Result<&Workspace> {
        self.workspace.write(self.hcl())
    }

    pub fn apply(&self) -> Result<Run> {
        self.configured()?.apply()
    }

    pub fn attributes(&self) -> Result<Value> {
        self.workspace.resource(RESOURCE)
    }

    pub fn host(&self, site: &Site) -> String {
        format!("orders.{}.{}", self.namespace, site.node.domain())
    }

    /// A client that tries these sites in turn. It always has east's password, so west must accept that too.
    pub fn client(&self, sites: &[&Site]) -> Result<Client> {
        Ok(Client {
            hosts: sites
                .iter()
                .map(|site| (self.host(site), site.node.network().address()))
                .collect(),
            password: self
                .sites
                .east
                .secret(&self.namespace, "orders-app", "password")?,
            ca_file: self.workspace.dir().join("ca.crt"),
        })
    }

    pub fn writer(&self) -> Result<Writer> {
        Writer::start(self.client(&[self.primary, self.replica()])?)
    }

    /// Stops the writer, and fails unless the primary has every row that was acknowledged.
    pub fn expect_no_loss(&self, writer: &mut Writer) -> Result<()> {
        let lost = writer.finish(&self.client(&[self.primary])?)?;
        ensure!(
            lost.is_empty(),
            "{} of {} acknowledged rows are lost: {lost:?}",
            lost.len(),
            writer.count()
        );
        Ok(())
    }

    /// The pod behind the site's Route.
    pub fn leader(&self, site: &Site) -> Result<String> {
        site.get(&self.namespace, CLUSTER, "{.status.currentPrimary}")
    }

    /// A query's answer from each of the site's instances.
    pub fn ask_instances(&self, site: &Site, query: &str) -> Result<Vec<String>> {
        let pods = site.instances(&self.namespace)?;
        ensure!(
            pods.len() == self.instances,
            "{} has the instances {pods:?}",
            site.name
        );
        pods.iter()
            .map(|pod| site.sql(&self.namespace, pod, query))
            .collect()
    }

    /// Fails unless, at the first attempt, the primary takes a new connection for writing and the state names it.
    pub fn expect_primary(&self) -> Result<()> {
        let name = self.primary.name;
        let read_only = self
            .client(&[self.primary])?
            .query("SHOW transaction_read_only")?;
        ensure!(read_only == "off", "{name} is read-only");
        let state = self.attributes()?;
        ensure!(
            state["primary_host"] == self.host(self.primary),
            "primary_host is {}",
            state["primary_host"]
        );
        ensure!(
            state["sites"][name]["role"] == "primary",
            "the state has {}",
            state["sites"]
        );
        Ok(())
    }

    /// Fails unless a new row reaches all instances, their data is equal, and a plan is empty and has no warning.
    pub fn expect_settled(&self) -> Result<()> {
        self.expect_primary()?;
        let primary = self.client(&[self.primary])?;
        primary.query("INSERT INTO writes SELECT coalesce(max(id), 0) + 1 FROM writes")?;
        let expected = primary.query(DIGEST)?;
        for site in self.sites.both() {
            retry(|| {
                let found = self.ask_instances(site, DIGEST)?;
                ensure!(
                    found.iter().all(|it| *it == expected),
                    "{} has {found:?}, not {expected}",
                    site.name
                );
                Ok(())
            })?;
        }
        let recovering = self
            .client(&[self.replica()])?
            .query("SELECT pg_is_in_recovery()")?;
        ensure!(recovering == "t", "both sites are writable");
        expect_quiet_plan(&self.workspace)
    }
}

/// Fails unless a plan is empty and has no warning.
pub fn expect_quiet_plan(workspace: &Workspace) -> Result<()> {
    let plan = workspace.run(&["plan", "-json", "-detailed-exitcode"])?;
    ensure!(
        plan.diagnostics().is_empty(),
        "the plan warns: {:?}",
        plan.diagnostics()
    );
    Ok(())
}
