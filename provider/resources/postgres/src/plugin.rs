//! `harmony_postgres_backup_plugin`: the Barman Cloud plugin, beside the operator.

mod certificates;
mod find;
mod render;
mod unused;

pub use find::await_running;
pub use render::anchor;

use crate::require_operator;
use harmony_engine::types::Word;
use harmony_engine::{
    Action, Args, Change, Definition, Goal, Identity, Import, Inputs, Rendered, Report,
    ResourceType, Run, Step, imported,
};
use harmony_kubernetes::backend::{Address, Kubernetes, Live, OnCluster, Served, actions};
use harmony_kubernetes::types::{DnsLabel, Labels, ObjectName};
use harmony_kubernetes::wait::Rollout;
use harmony_kubernetes::{Object, SCC_GROUP, kinds};
use harmony_workload::pod::{self, Toleration};
use render::{NAME, Names, SIDECAR_IMAGE};
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use tfplugin::{Diagnostic, Model, async_trait};

/// The name by which Clusters ask for the plugin.
pub const PLUGIN: &str = "barman-cloud.cloudnative-pg.io";
/// The container that it adds to each instance.
pub const SIDECAR: &str = "plugin-barman-cloud";

/// The Barman Cloud plugin of CloudNativePG, which the `backup` and `restore` blocks of the PostgreSQL resources need.
///
/// A cluster has only one, so keep it out of configurations that tests or other workspaces apply to the same cluster.
/// It runs under OKD's restricted SCC, and needs no cert-manager.
#[derive(Model)]
pub struct BackupPlugin {
    /// The operator's namespace, which is the only one where the operator looks for plugins. Default: it is found.
    #[tf(replace)]
    namespace: Option<DnsLabel>,
    /// The plugin's image.
    #[tf(default = "ghcr.io/cloudnative-pg/plugin-barman-cloud:v0.14.0")]
    image: Word,
    /// The image of the sidecar in each instance. Changing it restarts every database that has backups.
    #[tf(default = "ghcr.io/cloudnative-pg/plugin-barman-cloud-sidecar:v0.14.0")]
    sidecar_image: Word,
    /// Secrets with the credentials for the registry of `image`. The sidecar is pulled with those of its database.
    image_pull_secrets: Vec<ObjectName>,
    /// Labels that a node must have.
    node_selector: Labels,
    #[tf(block)]
    toleration: Vec<Toleration>,
}

#[derive(Model)]
pub struct Outputs {
    /// Whether its pod was ready at the last refresh.
    ready: bool,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Facts {
    /// Where the operator was found.
    namespace: Option<String>,
    /// Whether the cluster has OKD's security context constraints.
    #[serde(rename = "security.openshift.io")]
    okd: Option<Served>,
}

impl BackupPlugin {
    fn names(&self, facts: &Facts) -> Names {
        let namespace = self
            .namespace
            .as_ref()
            .map(ToString::to_string)
            .or(facts.namespace.clone());
        Names::within(&namespace.unwrap_or_else(|| "cnpg-system".to_owned()))
    }

    fn arguments(namespace: Option<&DnsLabel>, deployment: &Json) -> Result<Self, Diagnostic> {
        let pod = deployment.at("/spec/template/spec");
        imported(&json!({
            "namespace": namespace, "image": pod.at("/containers/0/image"), "sidecar_image": render::sidecar_image(deployment),
            "image_pull_secrets": pod::import_pull_secrets(pod), "node_selector": pod["nodeSelector"],
            "toleration": Toleration::import(pod),
        }))
    }
}

#[async_trait]
impl Definition for BackupPlugin {
    /// A taint would delete it from under the databases that have come to use it.
    const TYPE: ResourceType = ResourceType::new(
        "harmony_postgres_backup_plugin",
        include_str!("plugin/manual.md"),
    )
    .without_namespace()
    .never_tainted();
    type Placement = OnCluster;
    type Facts = Facts;
    type Status = ();
    type Outputs = Outputs;

    fn identity(&self, _: &Facts) -> Identity {
        Identity::new(NAME)
    }

    async fn discover(
        &self,
        cluster: &Kubernetes,
        facts: &mut Facts,
        goal: Goal,
    ) -> Result<(), Diagnostic> {
        facts.okd = cluster.served(SCC_GROUP).await?;
        let session = &cluster.session;
        if goal == Goal::Import {
            let deployment = find::deployment(session).await;
            facts.namespace = deployment.map(|it| it.text("/metadata/namespace").to_owned());
            return Ok(());
        }
        require_operator(cluster, "namespace").await?;
        facts.namespace = Some(find::operator_namespace(session, self.namespace.as_ref()).await?);
        Ok(())
    }

    fn check(&self, change: &mut Change<'_, '_, Self>) -> Result<(), Diagnostic> {
        let Some(update) = change.update() else {
            return Ok(());
        };
        if self.names(update.facts).deployment == update.prior.names(update.facts).deployment {
            change.keep_in_place("namespace");
        }
        if change.changes("sidecar_image") {
            let detail = "Each database with `backup` gets the new sidecar, standbys first. Its writes pause while its primary \
                          restarts, and this apply does not wait for that.";
            change.warn(
                Diagnostic::warning("Every database with backups will restart", detail)
                    .at("sidecar_image"),
            );
        }
        Ok(())
    }

    fn render(&self, inputs: &Inputs<'_, Self>) -> Rendered<Kubernetes> {
        render::objects(self, inputs.facts, &Default::default()).into()
    }

    fn next_step(&self, run: &Run<'_, Self>) -> Result<Step<Self>, Diagnostic> {
        Ok(run.first_pending([match run.goal {
            Goal::Destroy => Step::act("wait until no database uses it", unused::AwaitUnused),
            _ => Step::act(Step::<Self>::Commit.name(), Write),
        }]))
    }

    fn outputs(&self, run: &Run<'_, Self>) -> Report<Outputs> {
        let names = self.names(&run.site().facts);
        let outputs = Outputs {
            ready: Rollout::is_complete(run.live().get(&names.deployment)),
        };
        Report {
            drift: certificates::drift(&names, run.live()),
            ..outputs.into()
        }
    }

    fn arguments_of(&self, edited: &Live) -> Option<Self> {
        Self::arguments(
            self.namespace.as_ref(),
            edited.of(kinds::DEPLOYMENT).next()?,
        )
        .ok()
    }

    async fn import(import: &mut Import<Self>) -> Result<Args<Self>, Diagnostic> {
        Address::of_name(&import.name).must_be(NAME)?;
        let found = find::deployment(&import.sites[0].backend.session)
            .await
            .unwrap_or_default();
        let deployment = Names::within(
            found
                .at("/metadata/namespace")
                .as_str()
                .unwrap_or("cnpg-system"),
        )
        .deployment;
        harmony_kubernetes::backend::import::read(import, vec![deployment.clone()], |live| {
            let found = live.needed(&deployment)?;
            if render::sidecar_image(found).is_none() {
                let detail = format!(
                    "It takes {SIDECAR_IMAGE} from elsewhere, so harmony did not make it. The databases can use it as it is."
                );
                return Err(Diagnostic::error(format!("Cannot import {deployment}"), detail));
            }
            Self::arguments(None, found)
        })
        .await
    }
}

/// The commit, with the certificates that only a run can know.
struct Write;

#[async_trait]
impl Action<BackupPlugin> for Write {
    async fn perform(self: Box<Self>, run: &mut Run<'_, BackupPlugin>) -> Result<(), Diagnostic> {
        let (site, plugin) = (run.site(), &run.args.resource);
        let certificates =
            certificates::Certificates::in_force(&plugin.names(&site.facts), &site.live)?;
        let layout = site.layout_of(
            &run.args.placement,
            render::objects(plugin, &site.facts, &certificates),
        );
        actions::commit_layout(run, 0, layout, None, run.wait()).await
    }
}
