//! `harmony_webapp`, and the same application as a Helm chart.

mod chart;
mod import;
mod render;
mod spec;

pub use chart::WebappChart;

use harmony_engine::{
    Args, Change, Definition, Goal, Identity, Import, Inputs, Phase, Rendered, Report,
    ResourceType, Run, Step,
};
use harmony_kubernetes::backend::{
    Address, Advice, Desired, Kubernetes, Live, Objects, OnCluster, Served, Stage,
};
use harmony_kubernetes::types::{DnsLabel, Host};
use harmony_kubernetes::wait::{Admission, Cause, Condition, Issued, Rollout, is_issued};
use harmony_kubernetes::{Object, ObjectRef, kinds};
use harmony_workload::certificate::{NO_CERT_MANAGER, issued_for, occupied};
use harmony_workload::exposure::{NO_CLASS, certificate_advice, discover_apps_domain};
use harmony_workload::{SCC_GROUP, assigns_user, pod};
use render::{Names, Site};
use serde::{Deserialize, Serialize};
use spec::App;
use std::time::Duration;
use tfplugin::{Diagnostic, Model, async_trait};

const CONSTRAINT_NEEDED: &str = "OKD admits a user of your choice only if the account in `service_account_name` may use the \
    constraint nonroot-v2, or anyuid for root: `oc adm policy add-scc-to-user nonroot-v2 --serviceaccount NAME`.";

/// A web application: a Deployment, a Service, and an Ingress with TLS.
#[derive(Model)]
pub struct Webapp {
    /// It is created if missing, and never deleted.
    #[tf(replace)]
    namespace: DnsLabel,
    #[tf(flatten)]
    app: App,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Facts {
    /// Whether the cluster has OKD's security context constraints.
    #[serde(rename = "security.openshift.io")]
    okd: Option<Served>,
    /// The `public_domain` of the cluster's block.
    public_domain: Option<String>,
    /// The domain of OKD's router.
    apps_domain: Option<String>,
}

impl Facts {
    async fn discover(cluster: &Kubernetes) -> Result<Self, Diagnostic> {
        Ok(Self {
            okd: cluster.served(SCC_GROUP).await?,
            public_domain: cluster.public_domain.clone(),
            apps_domain: discover_apps_domain(&cluster.session).await?,
        })
    }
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
    /// was issued, and on OKD the router had admitted it.
    ready: bool,
}

/// One label under the domain, so that a wildcard certificate and DNS record cover it.
fn derived_host(address: &Address, facts: &Facts) -> Result<Host, Diagnostic> {
    let refusal =
        |detail: String| Diagnostic::error(format!("No host for {address}"), detail).at("dns");
    if address.name.len() + address.namespace.len() >= 63 {
        return Err(refusal(
            "Its host would start with NAME-NAMESPACE, which is longer than 63 characters. Set `dns`.".to_owned(),
        ));
    }
    let domain = facts.public_domain.as_ref().or(facts.apps_domain.as_ref()).ok_or_else(|| {
        let detail = "The cluster has no apps domain that these credentials may read. Set `dns`, or `public_domain` in the \
                      provider's `kubernetes` block (HARMONY_PUBLIC_DOMAIN), or `expose = false`.";
        refusal(detail.to_owned())
    })?;
    format!("{}-{}.{domain}", address.name, address.namespace)
        .parse()
        .map_err(|error| refusal(format!("{error} Set `dns`.")))
}

fn host(webapp: &Webapp, facts: &Facts) -> Result<Option<Host>, Diagnostic> {
    webapp
        .app
        .expose
        .then(|| {
            webapp
                .app
                .dns
                .clone()
                .map_or_else(|| derived_host(&webapp.address(), facts), Ok)
        })
        .transpose()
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

    fn advice(&self, assigns_user: bool) -> Vec<Advice> {
        let issuer = if self.app.tls_issuer.is_some() {
            "tls_issuer"
        } else {
            "tls_cluster_issuer"
        };
        let secret = Advice::new(
            Cause::Configuration,
            "secret_env",
            "Create that Secret and key in the namespace, or correct `secret_env` or `env_from_secrets`.",
        );
        let port = |cause| {
            Advice::new(
                cause,
                "port",
                "Check `port` and `health_path`, or raise `startup_timeout`.",
            )
        };
        let mut advice = pod::advice();
        advice.extend(certificate_advice("tls_secret"));
        advice.extend([
            secret.clone().if_it_mentions("secret"),
            secret.if_it_mentions("Secret"),
            port(Cause::Starting),
            port(Cause::TooSlow),
            Advice::new(Cause::NoIngressClass, "ingress_class", NO_CLASS),
            Advice::new(
                Cause::RouteRefused,
                "dns",
                "Change `dns`, or remove what holds it.",
            ),
            Advice::new(Cause::NotServed, issuer, NO_CERT_MANAGER),
            Advice::new(
                Cause::Failed,
                issuer,
                "`kubectl describe` on the Certificate and its issuer says more.",
            ),
        ]);
        if self.app.run_as_user != Some(0) {
            let own_user = Advice::new(
                Cause::CrashLoop,
                "image",
                "It does not run as root. If the image needs its own user, set `run_as_user`.",
            );
            advice.push(if assigns_user {
                own_user.followed_by(CONSTRAINT_NEEDED)
            } else {
                own_user
            });
        }
        if self.app.run_as_user.is_some() {
            let refused = Advice::new(Cause::PodsRefused, "run_as_user", CONSTRAINT_NEEDED);
            advice.insert(0, refused.if_it_mentions("runAsUser"));
        }
        advice
    }

    /// After an import: unsets the arguments that the facts imply anyway.
    fn drop_defaults(&mut self, facts: &Facts) {
        let derived = derived_host(&self.address(), facts).ok();
        self.app.dns.take_if(|dns| derived.as_ref() == Some(dns));
        let is_default = !assigns_user(facts.okd.is_some(), &self.namespace);
        self.app
            .run_as_user
            .take_if(|user| *user == render::USER && is_default);
    }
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
        let timeout =
            (self.app.progress_deadline() + Duration::from_secs(60)) * self.app.replicas.max(1);
        Identity::new(self.address()).within(timeout)
    }

    async fn discover(
        &self,
        cluster: &Kubernetes,
        facts: &mut Facts,
        _: Goal,
    ) -> Result<(), Diagnostic> {
        *facts = Facts::discover(cluster).await?;
        host(self, facts).map(drop)
    }

    async fn observe(&self, run: &mut Run<'_, Self>) -> Result<(), Diagnostic> {
        if let Some(domain) = run.site().backend()?.public_domain.clone() {
            run.facts_mut().public_domain = Some(domain);
        }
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
        // A create does not know its domain yet, but a name can be too long under any.
        let any_domain = Facts {
            public_domain: Some("example".to_owned()),
            ..Facts::default()
        };
        host(
            self,
            change.update().map_or(&any_domain, |update| update.facts),
        )
        .map(drop)
    }

    fn render(&self, inputs: &Inputs<'_, Self>) -> Rendered<Kubernetes> {
        let facts = inputs.facts;
        let (app, address, on_okd) = (&self.app, self.address(), facts.okd.is_some());
        let (names, host) = (Names::at(&address), host(self, facts).unwrap_or_default());
        let site = Site {
            address: &address,
            host,
            on_okd,
            assigns_user: assigns_user(on_okd, &address.namespace),
        };
        let objects = render::objects(app, &site);
        let (mut ready, mut published) = (Vec::<Box<dyn Condition>>::new(), Vec::new());
        for Desired {
            reference, body, ..
        } in &objects
        {
            let reference = reference.clone();
            if reference == names.deployment {
                ready.push(Box::new(Rollout::new(
                    reference,
                    body,
                    app.scheduling_grace.0,
                )));
            } else if reference == names.certificate {
                ready.push(Box::new(Issued::new(reference, body)));
            } else if reference == names.ingress {
                published.extend(Admission::new(reference, body, on_okd).awaited());
            }
        }
        let stages = vec![
            Stage { objects, ready },
            Stage {
                objects: Vec::new(),
                ready: published,
            },
        ];
        Objects {
            mask: pod::mask,
            advice: self.advice(site.assigns_user),
            host_outputs: &["url"],
            ..Objects::new(stages)
        }
        .into()
    }

    fn next_step(&self, run: &Run<'_, Self>) -> Result<Step<Self>, Diagnostic> {
        match &run.status.occupied_secret {
            Some(secret) => Err(occupied(secret)),
            None => Ok(run.first_pending([])),
        }
    }

    fn outputs(&self, run: &Run<'_, Self>) -> Report<Outputs> {
        let live = run.live();
        let (app, names) = (&self.app, Names::at(&self.address()));
        let (deployment, host) = (
            live.get(&names.deployment),
            live.get(&names.ingress).text("/spec/rules/0/host"),
        );
        let is_secured = !live.has(&names.certificate) || is_issued(live.get(&names.certificate));
        Outputs {
            url: (!host.is_empty()).then(|| self.url(host)),
            internal_url: self.internal_url(),
            ready: app.replicas > 0
                && !deployment.is_null()
                && Rollout::is_complete(deployment)
                && is_secured
                && (!app.expose || live.is_admitted(&names.ingress)),
        }
        .into()
    }

    fn arguments_of(&self, edited: &Live) -> Option<Self> {
        import::arguments(&self.address(), edited).ok()
    }

    async fn import(import: &mut Import<Self>) -> Result<Args<Self>, Diagnostic> {
        let address = &Address::of_name(&import.name);
        let Names {
            service,
            deployment,
            certificate,
            ingress,
        } = Names::at(address);
        let parts = vec![deployment, service, certificate, ingress];
        let mut args = harmony_kubernetes::backend::import::read(import, parts, |live| {
            import::arguments(address, live)
        })
        .await?;
        args.resource
            .drop_defaults(&Facts::discover(&import.sites[0].backend).await?);
        Ok(args)
    }
}
