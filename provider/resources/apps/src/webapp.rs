//! `harmony_webapp`, and the same application as a Helm chart.

mod advice;
mod autoscale;
mod before_rollout;
mod chart;
mod facts;
mod host;
mod import;
mod pod;
mod postgres;
mod render;
mod rules;
mod spec;
mod stages;
#[cfg(test)]
mod tests;

pub use chart::WebappChart;

use facts::Facts;
use harmony_engine::{
    Args, Change, Definition, Goal, Identity, Import, Inputs, Phase, Rendered, Report,
    ResourceType, Run, Step,
};
use harmony_kubernetes::backend::{Address, Kubernetes, Live, Objects, OnCluster, is_route};
use harmony_kubernetes::types::DnsLabel;
use harmony_kubernetes::wait::{Rollout, is_issued};
use harmony_kubernetes::{Object, ObjectRef, kinds};
use harmony_workload::certificate::{issued_for, occupied};
use harmony_workload::exposure::Expose;
use harmony_workload::settings::{self, Access, PodDefaults};
use harmony_workload::{assigns_user, job, pause};
use host::{derived_host, host};
use render::{Names, Site};
use serde_json::Value as Json;
use spec::App;
use stages::stages;
use std::time::Duration;
use tfplugin::{Diagnostic, Model, async_trait};

/// A web application: a Deployment, a Service and a route with TLS, and what else a real one needs.
#[derive(Model)]
pub struct Webapp {
    /// It is created if missing, and never deleted.
    #[tf(replace)]
    namespace: DnsLabel,
    #[tf(flatten)]
    app: App,
}

/// What a run has read beside the resource's own objects.
#[derive(Default)]
pub struct Status {
    /// Before a write: a Secret that cert-manager would overwrite, and that it has not issued for this application.
    occupied_secret: Option<ObjectRef>,
}

#[derive(Model)]
pub struct Outputs {
    /// Its address from outside. Null with `expose = false`.
    #[tf(follows(dns, expose, tls))]
    url: Option<String>,
    /// Its address within the cluster.
    #[tf(follows())]
    internal_url: String,
    /// Whether all replicas, and at least one, served the current configuration at the last refresh, any certificate
    /// was issued, and OKD's router or the gateway had admitted it.
    ready: bool,
}

impl Webapp {
    fn address(&self) -> Address {
        Address::new(&self.namespace, &self.app.name)
    }

    fn url(&self, host: &str) -> String {
        format!("{}://{host}", if self.app.tls { "https" } else { "http" })
    }

    fn internal_url(&self) -> String {
        format!("http://{}.{}.svc", self.app.name, self.namespace)
    }

    fn site<'a>(&self, address: &'a Address, facts: &'a Facts) -> Site<'a> {
        let on_okd = facts.okd.is_some();
        Site {
            address,
            host: host(self, facts).unwrap_or_default(),
            on_okd,
            assigns_user: assigns_user(on_okd, &address.namespace),
            has_sleep_hook: facts.version_without_sleep_hook.is_none(),
            defaults: &facts.pod_defaults,
        }
    }

    /// Brings the facts up to date with the live objects.
    fn learn(&self, is_new: bool, live: &Live, facts: &mut Facts) {
        let (address, mut defaults) = (self.address(), facts.pod_defaults.clone());
        let template = || pod::template(&self.app, &self.site(&address, facts), false);
        defaults.learn(is_new, &address, live, template, self.app.most_replicas());
        facts.pod_defaults = defaults;
        let names = Names::at(&address);
        facts.job_done_and_gone =
            job::done_and_gone(live.get(&names.deployment), live.get(&names.job));
    }

    fn access(&self, facts: &Facts) -> Access<'_> {
        let expose = render::exposure(&self.app, &self.site(&self.address(), facts));
        Access::new(&self.app.pod, expose.as_ref(), facts.okd.is_some())
    }

    /// After an import: unsets the arguments that the facts imply anyway.
    fn drop_defaults(&mut self, facts: &Facts) {
        let derived = derived_host(&self.address(), facts).ok();
        self.app.dns.take_if(|dns| derived.as_ref() == Some(dns));
        let is_default = !assigns_user(facts.okd.is_some(), &self.namespace);
        self.app
            .run_as_user
            .take_if(|user| *user == pod::USER && is_default);
    }
}

fn mask(object: &mut Json, mask: &mut dyn FnMut(&mut Json)) {
    harmony_workload::pod::mask(object, mask);
    settings::mask(object, mask);
    before_rollout::mask(object, mask);
}

#[async_trait]
impl Definition for Webapp {
    const TYPE: ResourceType =
        ResourceType::new("harmony_webapp", include_str!("webapp/manual.md"));
    type Placement = OnCluster;
    type Facts = Facts;
    type Status = Status;
    type Outputs = Outputs;

    fn identity(&self, _: &Facts) -> Identity {
        let (app, job) = (&self.app, self.app.before_rollout.as_ref());
        let rollout =
            (app.progress_deadline() + Duration::from_secs(60)) * app.most_replicas().max(1);
        let timeout = rollout + job.map_or(Duration::ZERO, |job| job.timeout.0);
        Identity::new(self.address()).within(timeout)
    }

    async fn discover(
        &self,
        cluster: &Kubernetes,
        facts: &mut Facts,
        goal: Goal,
    ) -> Result<(), Diagnostic> {
        *facts = Facts::discover(cluster).await?;
        if goal == Goal::Create {
            facts.pod_defaults = PodDefaults::current();
        }
        rules::distinct_hosts(&host(self, facts)?, &self.app.aliases)
    }

    async fn observe(&self, run: &mut Run<'_, Self>) -> Result<(), Diagnostic> {
        if let Some(domain) = run.site().backend()?.public_domain.clone() {
            run.facts_mut().public_domain = Some(domain);
        }
        let (goal, is_new, site) = (run.goal, run.is_new(), &mut run.sites[0]);
        if goal == Goal::Refresh && !site.facts.pod_defaults.are_current() {
            site.facts.version_without_sleep_hook =
                pause::version_without_sleep_hook(site.backend()?).await?;
        }
        self.learn(is_new, &site.live, &mut site.facts);

        let certificate = Names::at(&self.address()).certificate;
        let desired = run.site().layout().body(&certificate);
        let secret = kinds::SECRET.named(&certificate.namespace, desired.text("/spec/secretName"));
        let is_new_secret = !secret.name.is_empty()
            && run.live().get(&certificate).text("/spec/secretName") != secret.name;
        if run.phase() == Phase::BeforeWrite && is_new_secret {
            let found = run.site().backend()?.session.get(&secret).await?;
            run.status.occupied_secret = found
                .is_some_and(|found| issued_for(&found) != certificate.name)
                .then_some(secret);
        }
        Ok(())
    }

    fn check(&self, change: &mut Change<'_, '_, Self>) -> Result<(), Diagnostic> {
        change.derive(&["name", "namespace"], "internal_url", &self.internal_url());
        match &self.app.dns {
            _ if !self.app.expose => change.derive(&["expose"], "url", &None::<String>),
            Some(host) => change.derive(&["expose", "dns", "tls"], "url", &self.url(host)),
            None => {}
        }
        if let Some(update) = change.update() {
            // With other facts, these arguments also decide whether the budget or the Job exists.
            if update.facts.pod_defaults.are_current() && update.facts.job_done_and_gone.is_none() {
                let names = Names::at(&self.address());
                let keys = vec![names.deployment.key(), names.job.key()];
                change.confine_unknown(&["image", "env", "restart_on", "postgres"], keys);
            }
            self.app.pod.check_update(&update.prior.app.pod, change)?;
            let warning = self
                .access(update.facts)
                .warning(&update.prior.access(update.facts));
            warning.into_iter().for_each(|it| change.warn(it));
        }
        // A create does not know its domain yet, but a name can be too long under any.
        let any_domain = Facts {
            public_domain: Some("example".to_owned()),
            ..Facts::default()
        };
        let facts = change.update().map_or(&any_domain, |update| update.facts);
        rules::distinct_hosts(&host(self, facts)?, &self.app.aliases)
    }

    fn render(&self, inputs: &Inputs<'_, Self>) -> Rendered<Kubernetes> {
        let address = self.address();
        let site = self.site(&address, inputs.facts);
        let parts = render::parts(&self.app, &site);
        let objects = Objects {
            mask,
            advice: self.advice(site.assigns_user),
            host_outputs: &["url"],
            ..Objects::new(stages(&self.app, parts, inputs.facts))
        };
        Rendered {
            is_protected: self.app.pod.is_protected(),
            ..objects.into()
        }
    }

    fn next_step(&self, run: &Run<'_, Self>) -> Result<Step<Self>, Diagnostic> {
        match &run.status.occupied_secret {
            Some(secret) => Err(occupied(secret)),
            None if run.phase() == Phase::BeforeWrite => {
                let job = Names::at(&self.address()).job;
                Ok(run.first_pending(before_rollout::steps(&job, run)))
            }
            None => Ok(run.first_pending([])),
        }
    }

    fn outputs(&self, run: &Run<'_, Self>) -> Report<Outputs> {
        let (app, address, live) = (&self.app, self.address(), run.live());
        let names = Names::at(&address);
        let deployment = live.get(&names.deployment);
        let hosts = Expose::live_hosts(app.expose_kind, &address, live);
        let mut routes = live.objects.keys().filter(|it| is_route(it));
        let is_published = !hosts.is_empty() && routes.all(|it| live.is_admitted(it));
        let is_secured = !live.has(&names.certificate) || is_issued(live.get(&names.certificate));
        let outputs = Outputs {
            url: hosts.first().map(|host| self.url(host)),
            internal_url: self.internal_url(),
            ready: deployment.count("/spec/replicas") > 0
                && Rollout::is_complete(deployment)
                && is_secured
                && (!app.expose || is_published),
        };
        Report {
            warnings: Vec::from_iter(before_rollout::still_running(&names.job, live)),
            ..outputs.into()
        }
    }

    fn follows_others(&self) -> bool {
        self.app.postgres.is_some()
    }

    fn arguments_of(&self, edited: &Live) -> Option<Self> {
        import::arguments(&self.address(), edited).ok()
    }

    async fn import(import: &mut Import<Self>) -> Result<Args<Self>, Diagnostic> {
        let address = &Address::of_name(&import.name);
        let mut parts = import::parts(address);
        parts.extend(settings::prepare_import(&mut import.sites[0], address).await?);
        let mut args = harmony_kubernetes::backend::import::read(import, parts, |live| {
            import::arguments(address, live)
        })
        .await?;
        args.resource
            .drop_defaults(&Facts::discover(&import.sites[0].backend).await?);
        Ok(args)
    }
}
