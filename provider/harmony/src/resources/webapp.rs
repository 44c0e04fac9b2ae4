//! `harmony_webapp`, and the same application as a Helm chart.

mod chart;
mod import;
mod render;
mod spec;

pub use chart::WebappChart;

use crate::lifecycle::{
    APPS_DOMAIN, Address, Blueprint, DOMAIN, Error, Facts, Live, Run, Stage, Steps,
};
use crate::types::{DnsLabel, Host};
use crate::workload::certificate::{Issued, NO_CERT_MANAGER, is_issued, issued_for, occupied};
use crate::workload::{SCC_GROUP, assigns_user, pod};
use harmony_kubernetes::wait::{Cause, Condition, Converted, Rollout};
use harmony_kubernetes::{Object, ObjectRef, kinds};
use render::{Names, Site};
use serde_json::Value as Json;
use spec::App;
use std::time::Duration;
use tfplugin::{Diagnostic, Model};

pub type Webapp = (Placement, App);

/// A web application: a Deployment, a Service, and an Ingress with TLS.
#[derive(Model)]
pub struct Placement {
    /// It is created if missing, and never deleted.
    #[tf(replace)]
    namespace: DnsLabel,
}

#[derive(Model)]
pub struct Outputs {
    /// Its address from outside. Null with `expose = false`.
    #[tf(follows(dns, expose, tls))]
    url: Option<String>,
    /// Its address within the cluster.
    #[tf(follows())]
    internal_url: String,
    /// Whether all replicas, and at least one, served the current configuration at the last refresh, and any certificate
    /// was issued.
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
    let domain = facts.get(DOMAIN).or(facts.get(APPS_DOMAIN)).ok_or_else(|| {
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
        .1
        .expose
        .then(|| {
            webapp
                .1
                .dns
                .clone()
                .map_or_else(|| derived_host(&webapp.address(), facts), Ok)
        })
        .transpose()
}

#[tfplugin::async_trait]
impl Steps for Webapp {
    async fn before_write(&self, run: &mut Run<'_>) -> Result<(), Error> {
        let certificate = Names::at(&self.address()).certificate;
        let body = run.layout.body(&certificate);
        let secret = kinds::SECRET.named(&certificate.namespace, body.text("/spec/secretName"));
        if secret.name.is_empty()
            || run.live.get(&certificate).text("/spec/secretName") == secret.name
        {
            return Ok(());
        }
        match run.session.get(&secret).await? {
            Some(found) if issued_for(&found) != certificate.name => Err(occupied(&secret).into()),
            _ => Ok(()),
        }
    }
}

impl Blueprint for Webapp {
    const NAME: &'static str = "harmony_webapp";
    const MANUAL: &'static str = include_str!("webapp/manual.md");
    const GROUPS: &'static [&'static str] = &[SCC_GROUP];
    const DERIVES_HOST: bool = true;
    const FOLLOW_HOST: &'static [&'static str] = &["url"];
    type Outputs = Outputs;

    fn address(&self) -> Address {
        Address {
            namespace: self.0.namespace.to_string(),
            name: self.1.name.to_string(),
        }
    }

    fn steps(&self) -> &dyn Steps {
        self
    }

    fn render(&self, facts: &Facts) -> Vec<Stage> {
        let (app, address, on_okd) = (&self.1, self.address(), facts.contains_key(SCC_GROUP));
        let (names, host) = (Names::at(&address), host(self, facts).unwrap_or_default());
        let site = Site {
            address: &address,
            host,
            on_okd,
            assigns_user: assigns_user(facts, &address.namespace),
        };
        let objects = render::objects(app, &site);
        let deployment = objects
            .iter()
            .find(|object| object.reference == names.deployment)
            .map_or(&Json::Null, |it| &it.body);
        let mut ready: Vec<Box<dyn Condition>> = vec![Box::new(Rollout::new(
            names.deployment.clone(),
            deployment,
            app.scheduling_grace.0,
        ))];
        let mut published: Vec<Box<dyn Condition>> = Vec::new();
        if let Some(expose) = render::exposure(app, &site) {
            if let Some(issuer) = render::issuer(app, &address) {
                ready.push(Box::new(Issued {
                    certificate: names.certificate,
                    issuer,
                }));
            }
            let secret = expose
                .tls_secret
                .as_ref()
                .map(|name| kinds::SECRET.named(&address.namespace, name.to_string()));
            if expose.is_for_okd_router(on_okd) {
                published.push(Box::new(Converted {
                    ingress: names.ingress,
                    secret,
                }));
            }
        }
        vec![
            Stage { objects, ready },
            Stage {
                objects: Vec::new(),
                ready: published,
            },
        ]
    }

    fn outputs(&self, live: &Live) -> Outputs {
        let (app, names) = (&self.1, Names::at(&self.address()));
        let (deployment, host) = (
            live.get(&names.deployment),
            live.get(&names.ingress).text("/spec/rules/0/host"),
        );
        let is_secured = !live.has(&names.certificate) || is_issued(live.get(&names.certificate));
        Outputs {
            url: (!host.is_empty())
                .then(|| format!("{}://{host}", if app.tls { "https" } else { "http" })),
            internal_url: format!("http://{}.{}.svc", app.name, self.0.namespace),
            ready: app.replicas > 0
                && !deployment.is_null()
                && Rollout::is_complete(deployment)
                && is_secured,
        }
    }

    fn check_create(&self) -> Result<(), Diagnostic> {
        host(
            self,
            &Facts::from([(DOMAIN.to_owned(), "example".to_owned())]),
        )
        .map(drop)
    }

    fn check_facts(&self, facts: &Facts) -> Result<(), Diagnostic> {
        host(self, facts).map(drop)
    }

    fn parts(address: &Address) -> Vec<ObjectRef> {
        let Names {
            service,
            deployment,
            certificate,
            ingress,
        } = Names::at(address);
        vec![deployment, service, certificate, ingress]
    }

    fn import(address: &Address, live: &Live) -> Result<Self, Diagnostic> {
        import::arguments(address, live)
    }

    fn drop_defaults(&mut self, facts: &Facts) {
        let derived = derived_host(&self.address(), facts).ok();
        self.1.dns.take_if(|dns| derived.as_ref() == Some(dns));
        let is_default = !assigns_user(facts, &self.0.namespace);
        self.1
            .run_as_user
            .take_if(|user| *user == render::USER && is_default);
    }

    fn mask(object: &mut Json, mask: &mut dyn FnMut(&mut Json)) {
        pod::mask(object, mask);
    }

    fn timeout(&self) -> Duration {
        (self.1.progress_deadline() + Duration::from_secs(60)) * self.1.replicas.max(1)
    }

    fn advise(&self, cause: Cause, detail: &str) -> Option<(&'static str, String)> {
        let issuer = if self.1.tls_issuer.is_some() {
            "tls_issuer"
        } else {
            "tls_cluster_issuer"
        };
        let (argument, advice) = pod::advise(cause, detail).or(match cause {
            Cause::Configuration if detail.contains("secret") || detail.contains("Secret") => Some((
                "secret_env",
                "Create that Secret and key in the namespace, or correct `secret_env` or `env_from_secrets`.",
            )),
            Cause::CrashLoop if self.1.run_as_user != Some(0) => {
                Some(("image", "It does not run as root. If the image needs its own user, set `run_as_user`."))
            }
            Cause::Starting | Cause::TooSlow => {
                Some(("port", "Check `port` and `health_path`, or raise `startup_timeout`."))
            }
            Cause::RouteRefused if detail.contains("is missing") => {
                Some(("tls_secret", "Create that Secret, or name an issuer instead."))
            }
            Cause::RouteRefused => Some(("dns", "Change `dns`, or remove what holds it.")),
            Cause::NotServed => Some((issuer, NO_CERT_MANAGER)),
            Cause::Failed => Some((issuer, "`kubectl describe` on the Certificate and its issuer says more.")),
            _ => None,
        })?;
        Some((argument, advice.to_owned()))
    }
}
