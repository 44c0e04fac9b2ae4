//! The scenario that every resource passes.

mod witness;

use anyhow::{Context as _, Result, ensure};

use self::witness::{OnCluster, OnFirewall, OnSites, Witness};
pub use self::witness::{firewall_items, live_objects};
use crate::firewall::Target;
use crate::kubectl::Kubectl;
use crate::ordeal::Ordeal;
use crate::proxy::Proxy;
use crate::{Cli, Context, Workspace, quoted, released, text};

/// The shared scenario of a Kubernetes resource.
pub type Lifecycle<'a> = Shared<'a, Kubectl>;

/// The shared scenario of a resource that lives on east and on the second site.
pub type SitesLifecycle<'a> = Shared<'a, [Kubectl; 2]>;

/// The shared scenario of an OPNsense resource.
pub type FirewallLifecycle<'a> = Shared<'a, Target>;

/// A resource, as the shared scenario needs to know it. `T` reaches the place where it lives.
pub struct Shared<'a, T> {
    /// `TYPE.NAME` in both configurations.
    pub address: &'a str,
    /// The first configuration.
    pub created: String,
    /// A configuration that changes it in place, and with which it may be destroyed.
    pub updated: String,
    /// Changes, by hand, something that the resource manages.
    pub drift: &'a dyn Fn(&T) -> Result<()>,
    /// Checks the place against `created`.
    pub check_created: &'a dyn Fn(&T) -> Result<()>,
    /// Checks the place against `updated`.
    pub check_updated: &'a dyn Fn(&T) -> Result<()>,
}

impl Lifecycle<'_> {
    /// Create, empty plan, drift, repair, update, import and destroy: on east, or on the user's own cluster.
    pub fn run(&self, cx: &Context) -> Result<()> {
        if let Some((kubectl, workspaces)) = cx.own_cluster()? {
            return self.on_cluster(&kubectl, None, &workspaces);
        }
        let east = cx.east()?;
        let proxy = Proxy::start(&east.admin)?;
        let workspaces = [cx.workspace_on(&proxy.access)?, cx.workspace_on(&proxy.access)?];
        self.on_cluster(&east.kubectl, Some(&proxy), &workspaces)?;

        // The importing workspace still has the resource, and on another cluster its absence proves nothing.
        let [_, importer] = &workspaces;
        importer.point_at(&cx.west()?.admin)?;
        importer.fails(&["plan"])?.complains(&["points at a different cluster"]).map(drop)
    }

    fn on_cluster(&self, kubectl: &Kubectl, proxy: Option<&Proxy>, workspaces: &[Workspace; 2]) -> Result<()> {
        // Without a resource block, the CLIs look for the provider under the default namespace unless it is configured.
        workspaces[1].file("provider.tf", "provider \"harmony\" {}\n")?;
        self.steps(kubectl, &OnCluster { kubectl, proxy }, workspaces)
    }
}

impl SitesLifecycle<'_> {
    /// Create, empty plan, drift, repair, update, import and destroy.
    pub fn run(&self, cx: &Context) -> Result<()> {
        let (east, west) = (cx.east()?, cx.second_site()?);
        let proxies = [Proxy::start(&east.admin)?, Proxy::start(&west.admin)?];
        let workspaces = [cx.workspace()?, cx.workspace()?];
        for workspace in &workspaces {
            workspace.connect(&[&proxies[0].access, &proxies[1].access])?;
        }
        let sites = [east.kubectl.clone(), west.kubectl.clone()];
        let on = |(kubectl, proxy)| OnCluster { kubectl, proxy: Some(proxy) };
        self.steps(
            &sites,
            &OnSites(["east", "west"].into_iter().zip(sites.iter().zip(&proxies).map(on)).collect()),
            &workspaces,
        )
    }
}

impl FirewallLifecycle<'_> {
    /// Create, empty plan, drift, repair, update, import and destroy.
    pub fn run(&self, cx: &Context, target: &Target) -> Result<()> {
        let workspaces = [cx.workspace()?, cx.workspace()?];
        for workspace in &workspaces {
            workspace.file("provider.tf", format!("provider \"harmony\" {{\n{}\n}}\n", target.block("")))?;
        }
        self.steps(target, &OnFirewall { target, before: firewall_items(target)? }, &workspaces)
    }
}

impl<T> Shared<'_, T> {
    fn steps(&self, place: &T, witness: &dyn Witness, [first, second]: &[Workspace; 2]) -> Result<()> {
        let address = self.address;

        first.write(&self.created)?.apply().context("create")?;
        (self.check_created)(place).context("after create")?;
        witness.take_writes();
        first.expect_no_changes().context("after create")?;
        let by_plan = witness.take_writes();
        ensure!(by_plan.is_empty(), "an empty plan wrote: {by_plan:?}");

        (self.drift)(place)?;
        witness.take_writes();
        first.plan()?.expect(address, &["update"]).context("after drift")?;
        let by_plan = witness.take_writes();
        ensure!(by_plan.is_empty(), "a plan wrote: {by_plan:?}");
        first.run(&["apply", crate::Plan::FILE]).context("repair")?;
        (self.check_created)(place).context("after repair")?;
        first.expect_no_changes().context("after repair")?;

        first.write(&self.updated)?.apply().context("update")?.says(&["0 added, 1 changed, 0 destroyed"])?;
        (self.check_updated)(place).context("after update")?;
        first.expect_no_changes().context("after update")?;

        released::keep(first, address, &self.updated)?;
        let stored = first.resource(address)?;
        let marks = witness.marks(&stored)?;
        witness.take_writes();
        second.write(format!("import {{\n  to = {address}\n  id = {}\n}}\n", quoted(text(&stored["id"]))))?;
        second.run(&["plan", "-generate-config-out=generated.tf"]).context("import")?;
        second.apply().context("import")?.says(&["1 imported, 0 added, 0 changed, 0 destroyed"])?;
        second.expect_no_changes().context("after import")?;
        let by_import = witness.take_writes();
        ensure!(by_import.is_empty(), "a clean import wrote: {by_import:?}");
        ensure!(witness.marks(&stored)? == marks, "a clean import changed an object");

        first.destroy()?;
        ensure!(first.instances(address)?.is_empty(), "{address} is still in the state");
        witness.expect_gone(&stored)?;

        if first.cli() == Cli::Tofu && witness.arm(None) { self.ordeals(place, witness, first) } else { Ok(()) }
    }

    fn ordeals(&self, place: &T, witness: &dyn Witness, workspace: &Workspace) -> Result<()> {
        let round =
            |ordeals| self.round(place, witness, workspace, ordeals).with_context(|| format!("under {ordeals:?}"));
        if !Ordeal::all_are_wanted() {
            return round([0, 1, 2].map(|step| Ordeal::drawn((self.address.split('.').next(), step)))).map(drop);
        }
        for ordeal in Ordeal::FAULTS {
            ensure!(round([ordeal; 3])?, "no request failed");
        }
        let mut write = 1;
        while round([Ordeal::KillAt(write); 3])? {
            write += 1;
        }
        Ok(())
    }

    /// Create, update and destroy, each under its ordeal. Tells whether any of them struck.
    fn round(&self, place: &T, witness: &dyn Witness, workspace: &Workspace, ordeals: [Ordeal; 3]) -> Result<bool> {
        let ([create, update, destroy], mut struck) = (ordeals, false);
        let arm = |plot| _ = witness.arm(plot);
        witness.take_writes();
        for (step, ordeal, config, check) in [
            ("create", create, &self.created, self.check_created),
            ("update", update, &self.updated, self.check_updated),
        ] {
            struck |= ordeal.endure(workspace.write(config)?, "apply", arm).context(step)?;
            check(place).and_then(|()| workspace.expect_no_changes()).with_context(|| format!("after {step}"))?;
        }
        let holds_data =
            |write: &String| ["/persistentvolumeclaims", "/clusters"].iter().any(|kind| write.contains(kind));
        let loss = witness.take_writes().into_iter().find(|write| write.starts_with("DELETE") && holds_data(write));
        ensure!(loss.is_none(), "data was lost: {loss:?}");

        let stored = workspace.resource(self.address)?;
        struck |= destroy.endure(workspace, "destroy", arm).context("destroy")?;
        witness.expect_gone(&stored).map(|()| struck)
    }
}
