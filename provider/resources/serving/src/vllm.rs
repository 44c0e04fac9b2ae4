//! `harmony_vllm_deployment`: a served language model.

mod advice;
mod api_key;
mod autoscale;
mod cache;
mod changes;
mod credentials;
mod drain;
mod endpoint;
mod facts;
mod flags;
mod group;
mod image;
mod import;
mod mask;
mod parallelism;
mod plan_warnings;
mod pod;
mod prefetch;
mod render;
mod rules;
mod spec;
#[cfg(test)]
mod tests;
mod weights;

pub use api_key::VllmApiKey;
pub use endpoint::Endpoint;
pub use rules::pinned;
pub use spec::Vllm;

use crate::publishing;
use cache::Cache;
use facts::Facts;
use harmony_engine::{
    Args, Change, Definition, Goal, Identity, Import, Inputs, Phase, Placement, Rendered, Report,
    ResourceType, Run, Step,
};
use harmony_kubernetes::backend::actions::remake;
use harmony_kubernetes::backend::{Address, Error, Kubernetes, Live, Objects, OnCluster};
use harmony_kubernetes::wait::{GroupRollout, Rollout};
use harmony_kubernetes::{Object, ObjectRef};
use harmony_workload::settings::{self, Access, PodDefaults};
use harmony_workload::{SCC_GROUP, job, pause};
use render::Names;
use std::time::Duration;
use tfplugin::{Diagnostic, Model, Value, async_trait};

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

    /// Its Deployment or LeaderWorkerSet.
    fn workload(&self) -> ObjectRef {
        let names = Names::at(&self.address());
        match self.nodes {
            1 => names.deployment,
            _ => names.groups,
        }
    }

    /// Brings the facts up to date with the live objects.
    fn learn(&self, is_new: bool, live: &Live, facts: &mut Facts) {
        let (address, names) = (self.address(), Names::at(&self.address()));
        if is_new {
            facts.learn_deployment(live.get(&names.deployment));
        }
        let claim = self.cache.own_claim(&address, facts);
        let is_class_named = self.cache.storage_class.is_some();
        facts.learn_claim(
            &address,
            claim.name.clone(),
            live.get(&claim),
            is_class_named,
        );
        facts.job_done_and_gone =
            job::done_and_gone(live.get(&self.workload()), live.get(&names.prefetch));
        let mut defaults = facts.pod_defaults.clone();
        let template = || pod::template(self, facts, false);
        defaults.learn(is_new, &address, live, template, self.most_replicas());
        facts.pod_defaults = defaults;
    }

    fn plan_outputs(&self, change: &mut Change<'_, '_, Self>) {
        publishing::plan_urls(&self.address(), self.expose.as_ref(), change);
        // `harmony_vllm_api_key` waits for an unknown `id`.
        let may_write_secret = !SECRET_ARGUMENTS
            .iter()
            .all(|argument| change.knows(argument));
        if may_write_secret
            || change.prior.is_none() && self.has_api_key()
            || self.may_change_endpoint(change)
        {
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
        // Past the progress deadline, whose error says more, for the prefetch and each replica in turn. A LeaderWorkerSet
        // starts its spare group in addition.
        let each = self.progress_deadline() + Duration::from_secs(self.drain_seconds() + 60);
        let timeout = each
            * (self.most_replicas().max(1) + u32::from(self.prefetch) + u32::from(self.nodes > 1));
        Identity::new(self.address()).within(timeout)
    }

    fn set_defaults(config: &mut Value, prior: &Value) {
        image::set_default(config, prior);
    }

    async fn discover(
        &self,
        cluster: &Kubernetes,
        facts: &mut Facts,
        goal: Goal,
    ) -> Result<(), Diagnostic> {
        facts.okd = cluster.served(SCC_GROUP).await?;
        facts.version_without_sleep_hook = pause::version_without_sleep_hook(cluster).await?;
        if goal == Goal::Create {
            facts.pod_defaults = PodDefaults::current();
        }
        let mut autoscale = self.autoscale.iter();
        autoscale.try_for_each(|it| it.check_cluster(facts.okd.is_some()))
    }

    async fn observe(&self, run: &mut Run<'_, Self>) -> Result<(), Diagnostic> {
        let (goal, phase, is_new, site) = (run.goal, run.phase(), run.is_new(), &mut run.sites[0]);
        if goal == Goal::Refresh && !site.facts.pod_defaults.are_current() {
            site.facts.version_without_sleep_hook =
                pause::version_without_sleep_hook(site.backend()?).await?;
        }
        if phase == Phase::BeforeWrite {
            // These are not in the first stage, and nobody should wait for a download to learn that their API is missing.
            let scaled_object = self
                .autoscale
                .as_ref()
                .map(|_| ("autoscale", autoscale::scaled_object(&self.address())));
            for (argument, object) in [("nodes", self.workload())]
                .into_iter()
                .chain(scaled_object)
            {
                let served = site.backend()?.session.await_kind(&object).await;
                served.map_err(|error| site.layout().explain(Error::Refused(argument, error)))?;
            }
        }
        self.learn(is_new, &site.live, &mut site.facts);
        if goal == Goal::Create && phase == Phase::BeforeWrite {
            // A create deletes nothing that it adopts, so it must use the claim that is there.
            site.facts.cache_access_mode = None;
        }
        Ok(())
    }

    fn check(&self, change: &mut Change<'_, '_, Self>) -> Result<(), Diagnostic> {
        self.plan_outputs(change);
        if change.is_known && change.changes_other_than(&[]) {
            self.wrong_image()
                .into_iter()
                .for_each(|it| change.warn(it));
        }
        let Some(update) = change.update() else {
            return Ok(());
        };
        let on_okd = update.facts.okd.is_some();
        let [new, old] =
            [self, update.prior].map(|it| Access::new(&it.pod, it.expose.as_ref(), on_okd));
        let warnings = self.update_warnings(update.prior, update.facts, change.placement.wait());
        warnings
            .into_iter()
            .chain(new.warning(&old))
            .for_each(|it| change.warn(it));
        self.refuse_first_key_with_download(update.prior, update.facts)?;
        // With other facts, these arguments also decide whether the budget or the Job exists.
        if update.facts.pod_defaults.are_current() && update.facts.job_done_and_gone.is_none() {
            let keys = vec![
                self.workload().key(),
                Names::at(&self.address()).prefetch.key(),
            ];
            change.confine_unknown(&["image", "env", "restart_on"], keys);
        }
        let mut autoscale = self.autoscale.iter().filter(|_| change.knows("autoscale"));
        autoscale.try_for_each(|it| it.check_cluster(on_okd))?;
        self.pod.check_update(&update.prior.pod, change)
    }

    fn render(&self, inputs: &Inputs<'_, Self>) -> Rendered<Kubernetes> {
        let objects = Objects {
            mask: mask::mask,
            advice: self.advice(),
            host_outputs: &["url"],
            secret_outputs: &["id"],
            ..Objects::new(render::stages(self, inputs.facts))
        };
        Rendered {
            is_protected: self.pod.is_protected(),
            ..objects.into()
        }
    }

    fn next_step(&self, run: &Run<'_, Self>) -> Result<Step<Self>, Diagnostic> {
        let prefetch = Names::at(&self.address()).prefetch;
        let is_in_the_way = run.phase() == Phase::BeforeWrite
            && job::is_in_the_way(
                run.live().get(&prefetch),
                &run.site().layout().body(&prefetch),
            );
        let step =
            is_in_the_way.then(|| remake(format!("delete the earlier {prefetch}"), prefetch));
        Ok(run.first_pending(step))
    }

    fn outputs(&self, run: &Run<'_, Self>) -> Report<Outputs> {
        let (address, live) = (self.address(), run.live());
        let workload = live.get(&self.workload());
        let is_complete = match self.nodes {
            1 => Rollout::is_complete(workload),
            _ => GroupRollout::is_complete(workload),
        };
        let is_published = self.expose.iter().all(|it| it.is_ready(&address, live));
        let outputs = Outputs {
            url: publishing::url(&address, self.expose.as_ref(), live),
            internal_url: publishing::internal_url(&address),
            ready: workload.count("/spec/replicas") > 0 && is_complete && is_published,
        };
        Report {
            warnings: Vec::from_iter(
                self.autoscale
                    .as_ref()
                    .and_then(|it| it.warning(&address, live)),
            ),
            ..outputs.into()
        }
    }

    fn arguments_of(&self, edited: &Live) -> Option<Self> {
        import::arguments(&self.address(), edited).ok()
    }

    async fn import(import: &mut Import<Self>) -> Result<Args<Self>, Diagnostic> {
        let address = &Address::of_name(&import.name);
        let mut parts = import::parts(address);
        parts.extend(settings::prepare_import(&mut import.sites[0], address).await?);
        let mut deployment = serde_json::Value::Null;
        let args = harmony_kubernetes::backend::import::read(import, parts, |live| {
            deployment = import::with_deployment(address, live)
                .get(&Names::at(address).deployment)
                .clone();
            import::arguments(address, live)
        })
        .await?;
        if args.resource.cache.has_own_claim() {
            let claim = import::cache_volume(&deployment).text("/persistentVolumeClaim/claimName");
            import.sites[0]
                .facts
                .insert("cache_claim".to_owned(), claim.to_owned());
        }
        import.warnings.extend(import::port_warning(&deployment));
        Ok(args)
    }
}
