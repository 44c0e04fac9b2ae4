//! The scenario that every resource passes.

mod proxied_cluster;
mod rounds;
mod test_target;

use anyhow::{Context as _, Result, ensure};

use self::proxied_cluster::ProxiedCluster;
use self::rounds::{Rounds, deletions_in, unset_in};
use self::test_target::{OnCluster, OnFirewall, OnSites, TestTarget};
pub use self::test_target::{firewall_items, live_objects};
use crate::faults::FaultMode;
use crate::firewall::{Firewall, Target};
use crate::kubectl::Kubectl;
use crate::sandbox::{Access, Cluster};
use crate::{Cli, Context, Plan, Workspace, quoted, released, text};

/// The shared scenario of a Kubernetes resource.
pub type Lifecycle<'a> = Shared<'a, Kubectl>;

/// The shared scenario of a resource that lives on east and on the second site.
pub type SitesLifecycle<'a> = Shared<'a, [Kubectl; 2]>;

/// The shared scenario of an OPNsense resource.
pub type FirewallLifecycle<'a> = Shared<'a, Target>;

/// A resource, as the shared scenario needs to know it. `T` is a client of the cluster or firewall where it lives.
pub struct Shared<'a, T> {
    /// `TYPE.NAME` in both configurations.
    pub address: &'a str,
    /// The first configuration.
    pub created: String,
    /// A configuration that changes it in place, and with which it may be destroyed.
    pub updated: String,
    /// Changes, by hand, something that the resource manages.
    pub drift: &'a dyn Fn(&T) -> Result<()>,
    /// Checks the target against `created`.
    pub check_created: &'a dyn Fn(&T) -> Result<()>,
    /// Checks the target against `updated`.
    pub check_updated: &'a dyn Fn(&T) -> Result<()>,
}

/// The importing workspace still has the resource after the other has destroyed it. Elsewhere its absence proves nothing.
fn expect_wrong_target(importer: &Workspace, kind: &str) -> Result<()> {
    importer
        .fails(&["plan"])?
        .complains(&[&format!("points at a different {kind}")])?;
    let provider = std::fs::read_to_string(importer.dir().join("provider.tf"))?;
    let (opening, rest) = provider.split_once('{').context("no provider block")?;
    importer.file(
        "provider.tf",
        format!("{opening}{{\nallow_target_change = true\n{rest}"),
    )?;
    importer
        .run(&["plan", "-refresh-only"])?
        .says(&["is left behind"])
        .map(drop)
}

impl Lifecycle<'_> {
    /// As [`Self::run`], but on the user's own cluster if there is one. So nothing of it may lie outside its namespace.
    pub fn run_anywhere(&self, cx: &Context) -> Result<()> {
        let Some((kubectl, workspaces)) = cx.own_cluster()? else {
            return self.run(cx);
        };
        self.steps(
            &kubectl,
            &OnCluster {
                kubectl: &kubectl,
                namespace: &cx.namespace,
                proxied: None,
            },
            &workspaces,
        )
    }

    /// Create, refused takeover, empty plan, drift, repair, update, import and destroy, on east.
    pub fn run(&self, cx: &Context) -> Result<()> {
        self.run_on(cx, cx.east()?)
    }

    /// The same on another cluster than east.
    pub fn run_on(&self, cx: &Context, cluster: &Cluster) -> Result<()> {
        let (proxied, namespace) = (ProxiedCluster::new(cluster)?, &cx.namespace);
        let workspaces = [
            cx.workspace_on(&proxied.access)?,
            cx.workspace_on(&proxied.access)?,
        ];
        let kubectl = &proxied.cluster.kubectl;
        self.steps(
            kubectl,
            &OnCluster {
                kubectl,
                namespace,
                proxied: Some(&proxied),
            },
            &workspaces,
        )?;
        workspaces[1].point_at(&cx.west()?.admin)?;
        expect_wrong_target(&workspaces[1], "cluster")
    }
}

impl SitesLifecycle<'_> {
    /// Create, refused takeover, empty plan, drift, repair, update, import and destroy.
    pub fn run(&self, cx: &Context) -> Result<()> {
        let [east, west] = &[
            ProxiedCluster::new(cx.east()?)?,
            ProxiedCluster::new(cx.second_site()?)?,
        ];
        let workspaces = [cx.workspace()?, cx.workspace()?];
        workspaces
            .iter()
            .try_for_each(|workspace| workspace.connect(&[&east.access, &west.access]))?;
        let sites = [("east", east), ("west", west)].map(|(name, proxied)| {
            (
                name,
                OnCluster {
                    kubectl: &proxied.cluster.kubectl,
                    namespace: &cx.namespace,
                    proxied: Some(proxied),
                },
            )
        });
        self.steps(
            &[east, west].map(|site| site.cluster.kubectl.clone()),
            &OnSites(sites.into()),
            &workspaces,
        )?;
        workspaces[1].connect(&[
            &east.access,
            &Access {
                name: "west".into(),
                ..cx.west()?.admin.clone()
            },
        ])?;
        expect_wrong_target(&workspaces[1], "cluster")
    }
}

impl FirewallLifecycle<'_> {
    /// Create, refused takeover, empty plan, drift, repair, update, import and destroy.
    pub fn run(&self, cx: &Context, target: &Target) -> Result<()> {
        let workspaces = [cx.workspace()?, cx.workspace()?];
        workspaces
            .iter()
            .for_each(|workspace| workspace.sign_in(&target.client));
        self.steps(
            target,
            &OnFirewall {
                target,
                before: firewall_items(target)?,
            },
            &workspaces,
        )?;
        let other = Firewall::start()?;
        workspaces[1].sign_in(&other.client());
        expect_wrong_target(&workspaces[1], "firewall")
    }
}

impl<T> Shared<'_, T> {
    fn steps(
        &self,
        client: &T,
        target: &dyn TestTarget,
        [first, second]: &[Workspace; 2],
    ) -> Result<()> {
        let (address, extra_fault_modes) = (self.address, target.extra_fault_modes());
        // Without a resource block, the CLIs look for the provider under the default namespace unless it is configured.
        if !second.dir().join("provider.tf").exists() {
            second.file("provider.tf", "provider \"harmony\" {}\n")?;
        }
        first.trace(true);

        first.write(&self.created)?.apply().context("create")?;
        let created = first.resource(address)?;
        (self.check_created)(client).context("after create")?;
        first.trace(false);
        self.expect_no_takeover(target, first, second)?;
        first.trace(true);
        match extra_fault_modes {
            Some(_) => target
                .expect_readable(first)
                .context("a reader's plan after create")?,
            None => drop(first.expect_no_changes().context("after create")?),
        }
        let by_plan = target.take_writes();
        ensure!(by_plan.is_empty(), "an empty plan wrote: {by_plan:?}");

        (self.drift)(client)?;
        target.take_writes();
        first
            .plan()?
            .expect(address, &["update"])
            .context("after drift")?;
        let by_plan = target.take_writes();
        ensure!(by_plan.is_empty(), "a plan wrote: {by_plan:?}");
        first.run(&["apply", Plan::FILE]).context("repair")?;
        (self.check_created)(client).context("after repair")?;
        self.expect_no_leaked_secrets(target, first)
            .context("after repair")?;
        first.expect_no_changes().context("after repair")?;

        first
            .write(&self.updated)?
            .run(&["plan", "-out", Plan::FILE])
            .context("update")?;
        first
            .run(&["apply", Plan::FILE])
            .context("update")?
            .says(&["0 added, 1 changed, 0 destroyed"])?;
        (self.check_updated)(client).context("after update")?;
        self.expect_no_leaked_secrets(target, first)
            .context("after update")?;
        first.trace(false);
        first.expect_no_changes().context("after update")?;

        released::keep(first, address, &self.updated)?;
        let stored = first.resource(address)?;
        let fingerprint = target.fingerprint(&stored)?;
        target.take_writes();
        // OpenTofu imports by id, and Terraform by the identity that a query finds.
        if second.cli() == Cli::Terraform {
            second.write("")?;
            let identity = &first.instances(address)?[0]["identity"];
            second.write_queried(address, identity).context("query")?;
        } else {
            second.write(format!(
                "import {{\n  to = {address}\n  id = {}\n}}\n",
                quoted(text(&stored["id"]))
            ))?;
            second
                .run(&["plan", "-generate-config-out=generated.tf"])
                .context("import")?;
        }
        second
            .apply()
            .context("import")?
            .says(&["1 imported, 0 added, 0 changed, 0 destroyed"])?;
        second.expect_no_changes().context("after import")?;
        let by_import = target.take_writes();
        ensure!(by_import.is_empty(), "a clean import wrote: {by_import:?}");
        ensure!(
            target.fingerprint(&stored)? == fingerprint,
            "a clean import changed an object"
        );

        first.destroy()?;
        let deletions = deletions_in(target.take_writes());
        ensure!(
            first.instances(address)?.is_empty(),
            "{address} is still in the state"
        );
        target.expect_gone(&stored)?;

        let unset = [unset_in(&created), unset_in(&stored)];
        let rounds = Rounds {
            shared: self,
            client,
            target,
            workspace: first,
            created,
            unset,
            deletions,
        };
        extra_fault_modes
            .filter(|_| first.cli() == Cli::Tofu && FaultMode::any_are_wanted())
            .map_or(Ok(()), |extra| rounds.run(extra))
    }

    /// Fails unless a second workspace, and a `test` run in the first, are refused the live resource and write nothing.
    fn expect_no_takeover(
        &self,
        target: &dyn TestTarget,
        first: &Workspace,
        second: &Workspace,
    ) -> Result<()> {
        let expect_refused = |workspace: &Workspace, verb: &str| {
            target.take_writes();
            let run = workspace.fails(&[verb])?;
            run.complains(&["already exists"])?;
            let writes = target.take_writes();
            ensure!(writes.is_empty(), "it wrote {writes:?} in {run}");
            Ok(())
        };
        expect_refused(second.write(&self.created)?, "apply").context("a second workspace")?;
        ensure!(
            second.instances(self.address)?.is_empty(),
            "a second workspace has it in its state"
        );
        first
            .with_test("", || expect_refused(first, "test"))
            .context("a test run")
    }

    /// Fails if the saved plan, the state or the trace log has a secret.
    fn expect_no_leaked_secrets(
        &self,
        target: &dyn TestTarget,
        workspace: &Workspace,
    ) -> Result<()> {
        let (secrets, records) = (
            target.secrets(&workspace.resource(self.address)?)?,
            workspace.records()?,
        );
        ensure!(
            workspace
                .log()?
                .contains("provider.terraform-provider-harmony"),
            "the provider logged nothing"
        );
        for (secret, (place, record)) in secrets
            .iter()
            .flat_map(|secret| records.iter().map(move |it| (secret, it)))
        {
            // A saved plan has the `.tf` files, and the state a manifest's text.
            let is_in_hcl = self.created.contains(secret) || self.updated.contains(secret);
            let is_kept = *place == "the saved plan"
                || *place == "the state" && self.address.starts_with("harmony_manifest");
            ensure!(
                !record.contains(secret) || is_in_hcl && is_kept,
                "{secret} is in {place}"
            );
        }
        Ok(())
    }
}
