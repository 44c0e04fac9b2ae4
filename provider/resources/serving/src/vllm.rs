//! `harmony_vllm_deployment`: a served language model.

mod advice;
mod api_key;
mod facts;
mod flags;
mod import;
mod plan_warnings;
mod render;
mod rules;
mod spec;
#[cfg(test)]
mod tests;

pub use api_key::VllmApiKey;
pub use spec::Vllm;

use facts::Facts;
use harmony_engine::{
    Args, Change, Definition, Goal, Identity, Import, Inputs, Rendered, Report, ResourceType, Run,
};
use harmony_kubernetes::backend::{Address, Kubernetes, Live, Objects, OnCluster};
use harmony_kubernetes::wait::Rollout;
use harmony_workload::SCC_GROUP;
use harmony_workload::settings::{self, Access, PodDefaults};
use render::{Names, PORT};
use std::time::Duration;
use tfplugin::{Diagnostic, Model, async_trait};

/// The arguments that decide which Secrets the pods read.
const SECRET_ARGUMENTS: [&str; 7] = [
    "hf_token_wo_version",
    "hf_token_secret",
    "require_api_key",
    "api_key_wo_version",
    "api_key_generation",
    "api_key_secret",
    "expose",
];

#[derive(Model)]
pub struct Outputs {
    /// The base URL for OpenAI clients, ending in `/v1`. Without `expose` it is `internal_url`. With `wait = false`
    /// it is null until a router has picked the host.
    #[tf(follows(expose))]
    url: Option<String>,
    /// The base URL within the cluster, ending in `/v1`.
    #[tf(follows())]
    internal_url: String,
    /// Whether all replicas, and at least one, served the current configuration at the last refresh, and any
    /// route was admitted.
    ready: bool,
}

impl Vllm {
    fn address(&self) -> Address {
        Address::new(&self.namespace, &self.name)
    }

    fn internal_url(&self) -> String {
        format!("http://{}.{}.svc:{PORT}/v1", self.name, self.namespace)
    }

    /// `None` while a router has yet to pick the host.
    fn url(&self, live: &Live) -> Option<String> {
        match &self.expose {
            Some(expose) => expose
                .origin(&self.address(), live)
                .map(|origin| origin + "/v1"),
            None => Some(self.internal_url()),
        }
    }

    fn plan_outputs(&self, change: &mut Change<'_, '_, Self>) {
        change.derive(&["name", "namespace"], "internal_url", &self.internal_url());
        if let Some(url) = self.url(&Live::default()) {
            change.derive(&["name", "namespace", "expose"], "url", &url);
        }
        // `harmony_vllm_api_key` waits for an unknown `id`.
        let may_write_secret = !SECRET_ARGUMENTS
            .iter()
            .all(|argument| change.knows(argument));
        if may_write_secret || change.prior.is_none() && self.has_api_key() {
            change.defer("id");
        }
    }
}

#[async_trait]
impl Definition for Vllm {
    const TYPE: ResourceType =
        ResourceType::new("harmony_vllm_deployment", include_str!("vllm/manual.md"))
            .never_tainted();
    type Placement = OnCluster;
    type Facts = Facts;
    type Status = ();
    type Outputs = Outputs;

    fn identity(&self, _: &Facts) -> Identity {
        // Past the progress deadline, whose error says more, for each replica in turn.
        let timeout = (self.progress_deadline() + Duration::from_secs(300)) * self.replicas.max(1);
        Identity::new(self.address()).within(timeout)
    }

    async fn discover(
        &self,
        cluster: &Kubernetes,
        facts: &mut Facts,
        goal: Goal,
    ) -> Result<(), Diagnostic> {
        facts.okd = cluster.served(SCC_GROUP).await?;
        if goal == Goal::Create {
            facts.pod_defaults = PodDefaults::current();
        }
        Ok(())
    }

    async fn observe(&self, run: &mut Run<'_, Self>) -> Result<(), Diagnostic> {
        let (names, is_new) = (Names::at(&self.address()), run.is_new());
        let site = &mut run.sites[0];
        if is_new {
            site.facts
                .learn_deployment(site.live.get(&names.deployment));
        }
        site.facts.learn_claim(
            site.live.get(&names.claim),
            self.cache.storage_class.is_some(),
        );
        let mut defaults = site.facts.pod_defaults.clone();
        let template = || render::template(self, &site.facts, false);
        defaults.learn(is_new, &self.address(), &site.live, template, self.replicas);
        site.facts.pod_defaults = defaults;
        Ok(())
    }

    fn check(&self, change: &mut Change<'_, '_, Self>) -> Result<(), Diagnostic> {
        self.plan_outputs(change);
        let bound_class = change
            .update()
            .and_then(|update| update.facts.storage_class.as_ref());
        if bound_class.is_some_and(|class| {
            self.cache
                .storage_class
                .as_ref()
                .is_none_or(|wanted| ***wanted == **class)
        }) {
            change.keep_in_place("cache.storage_class");
        }
        let Some(update) = change.update() else {
            return Ok(());
        };
        let on_okd = update.facts.okd.is_some();
        let [new, old] =
            [self, update.prior].map(|it| Access::new(&it.pod, it.expose.as_ref(), on_okd));
        new.warning(&old).into_iter().for_each(|it| change.warn(it));
        // Without the defaults, these arguments also decide whether the budget exists.
        if update.facts.pod_defaults.are_current() {
            let deployment = Names::at(&self.address()).deployment;
            change.confine_unknown(&["image", "env", "restart_on"], vec![deployment.key()]);
        }
        self.pod.check_update(&update.prior.pod, change)
    }

    fn render(&self, inputs: &Inputs<'_, Self>) -> Rendered<Kubernetes> {
        let objects = Objects {
            mask: render::mask,
            advice: self.advice(),
            host_outputs: &["url"],
            secret_outputs: &["id"],
            ..Objects::new(vec![render::stage(self, inputs.facts)])
        };
        Rendered {
            is_protected: self.pod.is_protected(),
            ..objects.into()
        }
    }

    fn outputs(&self, run: &Run<'_, Self>) -> Report<Outputs> {
        let live = run.live();
        let address = self.address();
        let deployment = live.get(&Names::at(&address).deployment);
        let serves = self.replicas > 0 && !deployment.is_null() && Rollout::is_complete(deployment);
        Outputs {
            url: self.url(live),
            internal_url: self.internal_url(),
            ready: serves
                && self
                    .expose
                    .iter()
                    .all(|expose| expose.is_ready(&address, live)),
        }
        .into()
    }

    fn arguments_of(&self, edited: &Live) -> Option<Self> {
        import::arguments(&self.address(), edited).ok()
    }

    async fn import(import: &mut Import<Self>) -> Result<Args<Self>, Diagnostic> {
        let address = &Address::of_name(&import.name);
        let mut parts = import::parts(address);
        parts.extend(settings::prepare_import(&mut import.sites[0], address).await?);
        harmony_kubernetes::backend::import::read(import, parts, |live| {
            import::arguments(address, live)
        })
        .await
    }
}
