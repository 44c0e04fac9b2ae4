//! `harmony_llm_gateway`: one OpenAI URL for many models.

mod access;
mod body;
mod config;
mod facts;
mod import;
mod key_value;
mod render;
mod replies;
mod spec;
#[cfg(test)]
mod tests;

pub use config::REQUESTS_METRIC;
pub use key_value::GatewayKey;
pub use spec::Gateway;

use crate::monitor::ServiceMonitor;
use crate::publishing;
use access::Moment;
use facts::Facts;
use harmony_engine::{
    Args, Change, Definition, Goal, Identity, Import, Inputs, Phase, Rendered, Report,
    ResourceType, Run, Step,
};
use harmony_kubernetes::Object;
use harmony_kubernetes::backend::{
    Address, Advice, Kubernetes, Live, Objects, OnCluster, secret_revision,
};
use harmony_kubernetes::wait::{Cause, Rollout};
use harmony_workload::{SCC_GROUP, pause, pod};
use std::collections::BTreeMap;
use tfplugin::{Diagnostic, Model, async_trait};

#[derive(Model)]
pub struct Outputs {
    /// The base URL for OpenAI clients, ending in `/v1`. Without `expose` it is `internal_url`. With `wait = false`
    /// it is null until a router has picked the host.
    #[tf(follows(expose))]
    url: Option<String>,
    /// The base URL within the cluster, ending in `/v1`.
    #[tf(follows())]
    internal_url: String,
    /// By the name of each `key`, the Secret that has its current value under `api-key`.
    #[tf(follows(key))]
    key_secrets: BTreeMap<String, String>,
    /// By the name of each `key`, a number that changes whenever its current value does, also when the gateway is replaced
    /// or a Secret is made again. It is for `restart_on` and `data_wo_version`, and does not follow from the value.
    #[tf(follows(key))]
    key_versions: BTreeMap<String, u32>,
    /// Whether all of its pods served the current configuration at the last refresh, and any route was admitted. That
    /// says nothing about the models.
    ready: bool,
}

impl Gateway {
    fn address(&self) -> Address {
        Address::new(&self.namespace, &self.name)
    }

    fn key_secrets(&self) -> BTreeMap<String, String> {
        let current = |key: &spec::Key| {
            (
                key.name.to_string(),
                key.secret(&self.address(), key.generation).name,
            )
        };
        self.key.iter().map(current).collect()
    }

    fn key_versions(&self, live: &Live) -> BTreeMap<String, u32> {
        let version = |key: &spec::Key| {
            let revision = secret_revision(live.get(&key.secret(&self.address(), key.generation)));
            (
                key.name.to_string(),
                u32::from_str_radix(&format!("{revision:.7}"), 16).unwrap_or(0),
            )
        };
        self.key.iter().map(version).collect()
    }

    fn advice(&self) -> Vec<Advice> {
        let missing_key = "Create that Secret and key in the gateway's namespace, or correct `api_key_secret` in `model`.";
        let mut advice = vec![
            ServiceMonitor::advice(),
            Advice::new(Cause::Configuration, "model", missing_key),
        ];
        advice.push(Advice::new(
            Cause::CrashLoop,
            "image",
            "`image` must have HAProxy 3.0 or newer, with PCRE and OpenSSL.",
        ));
        advice.extend(self.expose.iter().flat_map(|it| it.advice()));
        advice.extend(pod::advice());
        advice
    }
}

#[async_trait]
impl Definition for Gateway {
    const TYPE: ResourceType =
        ResourceType::new("harmony_llm_gateway", include_str!("gateway/manual.md"))
            .never_tainted()
            .with_facts_about_others();
    type Placement = OnCluster;
    type Facts = Facts;
    type Status = ();
    type Outputs = Outputs;

    fn identity(&self, _: &Facts) -> Identity {
        Identity::new(self.address())
    }

    async fn discover(
        &self,
        cluster: &Kubernetes,
        facts: &mut Facts,
        goal: Goal,
    ) -> Result<(), Diagnostic> {
        if goal != Goal::Update {
            facts.okd = cluster.served(SCC_GROUP).await?;
            facts.version_without_sleep_hook = pause::version_without_sleep_hook(cluster).await?;
        }
        match facts
            .learn_models(&self.model, &cluster.session, goal)
            .await?
            .first()
        {
            Some(unknown) if goal != Goal::Import => Err(unknown.clone()),
            _ => Ok(()),
        }
    }

    async fn observe(&self, run: &mut Run<'_, Self>) -> Result<(), Diagnostic> {
        if run.goal == Goal::Refresh {
            let site = &mut run.sites[0];
            let mut facts = site.facts.clone();
            facts
                .learn_models(&self.model, &site.backend()?.session, Goal::Refresh)
                .await?;
            site.facts = facts;
        }
        Ok(())
    }

    fn check(&self, change: &mut Change<'_, '_, Self>) -> Result<(), Diagnostic> {
        publishing::plan_urls(&self.address(), self.expose.as_ref(), change);
        change.derive(&["name", "key"], "key_secrets", &self.key_secrets());
        let Some(update) = change.update() else {
            // `harmony_llm_gateway_key` waits for an unknown `id`.
            change.defer("id");
            return Ok(());
        };
        if change.knows("key") {
            self.check_rotations(update.prior)?;
        }
        if !change.has_outdated_facts {
            let warnings = self.check_access(Some(update.prior), update.facts, Moment::Plan)?;
            warnings.into_iter().for_each(|it| change.warn(it));
        }
        Ok(())
    }

    fn render(&self, inputs: &Inputs<'_, Self>) -> Rendered<Kubernetes> {
        Objects {
            advice: self.advice(),
            host_outputs: &["url"],
            secret_outputs: &["id", "key_versions"],
            ..Objects::new(vec![render::stage(self, inputs.facts)])
        }
        .into()
    }

    fn next_step(&self, run: &Run<'_, Self>) -> Result<Step<Self>, Diagnostic> {
        if run.phase() != Phase::BeforeWrite {
            return Ok(run.first_pending([]));
        }
        let prior = run.prior.map(|prior| &prior.args.resource);
        let warnings = self.check_access(prior, &run.site().facts, Moment::Apply)?;
        Ok(run.first_pending(warnings.into_iter().map(Step::Warn)))
    }

    fn outputs(&self, run: &Run<'_, Self>) -> Report<Outputs> {
        let (address, live) = (self.address(), run.live());
        let deployment = live.get(&render::deployment_reference(&address));
        let is_published = self.expose.iter().all(|it| it.is_ready(&address, live));
        Outputs {
            url: publishing::url(&address, self.expose.as_ref(), live),
            internal_url: publishing::internal_url(&address),
            key_secrets: self.key_secrets(),
            key_versions: self.key_versions(live),
            ready: deployment.count("/spec/replicas") > 0
                && Rollout::is_complete(deployment)
                && is_published,
        }
        .into()
    }

    fn arguments_of(&self, edited: &Live) -> Option<Self> {
        import::arguments(&self.address(), edited).ok()
    }

    async fn import(import: &mut Import<Self>) -> Result<Args<Self>, Diagnostic> {
        let address = &Address::of_name(&import.name);
        let arguments = |live: &Live| import::arguments(address, live);
        harmony_kubernetes::backend::import::read(import, import::parts(address), arguments).await
    }
}
