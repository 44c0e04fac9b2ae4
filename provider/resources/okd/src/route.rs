//! `harmony_okd_route`.

mod port;
mod spec;

pub use spec::Route;

use harmony_engine::{
    Args, Change, Definition, Goal, Identity, Import, Inputs, Phase, Rendered, Report,
    ResourceType, Run, Step, imported,
};
use harmony_kubernetes::backend::{Address, Advice, Desired, Kubernetes, Live, Objects, OnCluster};
use harmony_kubernetes::wait::{Admission, Cause, RouteStatus};
use harmony_kubernetes::{Object, ObjectRef, kinds};
use harmony_workload::allow_list::{self, allowed_by};
use harmony_workload::exposure::{HAPROXY_TIMEOUT, certificate_advice, chosen};
use harmony_workload::{put, rbac};
use port::{first_of_several, ports_instead};
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use spec::{Insecure, Outputs, Termination};
use std::time::Duration;
use tfplugin::{Diagnostic, async_trait};

fn route_of(address: &Address) -> ObjectRef {
    kinds::ROUTE.named(&address.namespace, &address.name)
}

/// What lets the router read the certificate, which OKD checks when the Route is written.
fn grant_of(Address { namespace, name }: &Address) -> [ObjectRef; 2] {
    [kinds::ROLE, kinds::ROLE_BINDING].map(|kind| kind.named(namespace, format!("{name}-router")))
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Facts {
    /// Without `target_port`: the Service that was looked at.
    service: Option<String>,
    /// Its first port, if it has several.
    first_port: Option<String>,
    /// Set, and empty, for an imported Route whose allow list has only the old name. Every router reads that.
    old_allow_list: Option<String>,
}

/// What a run has read beside the resource's own objects.
#[derive(Default)]
pub struct Status {
    /// Before a write: the Service, which is null if there is none. `None` if it cannot be read.
    service: Option<Json>,
}

impl Route {
    fn url(&self, host: &str) -> String {
        let scheme = match self.termination {
            Termination::None => "http",
            _ => "https",
        };
        format!(
            "{scheme}://{host}{}",
            self.path.as_deref().unwrap_or_default()
        )
    }

    fn address(&self) -> Address {
        Address::new(&self.namespace, &self.name)
    }

    /// The arguments that render these objects.
    fn arguments(address: &Address, live: &Live) -> Result<Self, Diagnostic> {
        let route = live.needed(&route_of(address))?;
        let (tls, port) = (route.at("/spec/tls"), route.at("/spec/port/targetPort"));
        let insecure = [Insecure::Redirect, Insecure::Allow]
            .into_iter()
            .find(|it| tls["insecureEdgeTerminationPolicy"] == it.policy());
        imported(&json!({
            "name": address.name, "namespace": address.namespace, "service": route.at("/spec/to/name"),
            "target_port": port.as_u64().map_or_else(|| port.clone(), |number| number.to_string().into()),
            "host": chosen(route, "host"), "path": route.at("/spec/path"),
            "termination": tls["termination"].as_str().unwrap_or("none"),
            "insecure": (!tls.is_null()).then(|| insecure.unwrap_or(Insecure::Refuse).as_str()),
            "tls_secret": tls.at("/externalCertificate/name"), "destination_ca_certificate": tls["destinationCACertificate"],
            "wildcard": route.at("/spec/wildcardPolicy") == "Subdomain",
            "timeout": humantime::parse_duration(route.annotation(HAPROXY_TIMEOUT)).ok().filter(|it| !it.is_zero()).map(|_| route.annotation(HAPROXY_TIMEOUT)),
            "allow": allowed_by(route),
        }))
    }

    fn service(&self) -> ObjectRef {
        kinds::SERVICE.named(&self.namespace, self.service.to_string())
    }

    /// The Service, which is null if there is none. `None` if the credentials may not read it.
    async fn read_service(&self, cluster: &Kubernetes) -> Result<Option<Json>, Diagnostic> {
        match cluster.session.get(&self.service()).await {
            Err(error) if error.is_forbidden() => Ok(None),
            found => Ok(Some(found?.unwrap_or_default())),
        }
    }

    /// While the Service is missing or unreadable, the port that it had stays.
    async fn learn_port(&self, cluster: &Kubernetes, facts: &mut Facts) -> Result<(), Diagnostic> {
        if self.target_port.is_some() {
            (facts.service, facts.first_port) = (None, None);
            return Ok(());
        }
        match self.read_service(cluster).await? {
            Some(service) if !service.is_null() => facts.first_port = first_of_several(&service),
            _ if self.is_service_of(facts) => {}
            _ => facts.first_port = None,
        }
        facts.service = Some(self.service.to_string());
        Ok(())
    }

    fn is_service_of(&self, facts: &Facts) -> bool {
        facts.service.as_deref() == Some(&**self.service)
    }

    fn advice() -> Vec<Advice> {
        let mut advice = Vec::from(certificate_advice("tls_secret"));
        advice.extend([
            Advice::new(Cause::NotServed, "name", "Routes are OKD's. Elsewhere, declare an Ingress with harmony_manifest."),
            Advice::new(Cause::NoService, "service", "Correct `service`, or make this resource depend on what creates it."),
            Advice::new(Cause::RouteRefused, "wildcard", "Set `routeAdmission.wildcardPolicy` of the IngressController to `WildcardsAllowed`.")
                .if_it_mentions("wildcard routes"),
            Advice::new(Cause::RouteRefused, "host", "Change `host`, or remove what holds it."),
        ]);
        advice
    }
}

#[async_trait]
impl Definition for Route {
    const TYPE: ResourceType =
        ResourceType::new("harmony_okd_route", include_str!("route/manual.md"));
    type Placement = OnCluster;
    type Facts = Facts;
    type Status = Status;
    type Outputs = Outputs;

    fn identity(&self, _: &Self::Facts) -> Identity {
        Identity::new(self.address()).within(Duration::from_secs(5 * 60))
    }

    async fn discover(
        &self,
        cluster: &Kubernetes,
        facts: &mut Facts,
        _: Goal,
    ) -> Result<(), Diagnostic> {
        self.learn_port(cluster, facts).await
    }

    async fn observe(&self, run: &mut Run<'_, Self>) -> Result<(), Diagnostic> {
        let (goal, phase, site) = (run.goal, run.phase(), &mut run.sites[0]);
        let cluster = site.backend.as_ref().map_err(Clone::clone)?;
        match goal {
            Goal::Refresh => self.learn_port(cluster, &mut site.facts).await?,
            Goal::Import => {
                let route = site.live.get(&route_of(&self.address()));
                let [current, old] = [allow_list::CURRENT_NAME, allow_list::OLD_NAME]
                    .map(|key| route.annotation(key));
                site.facts.old_allow_list =
                    (current.is_empty() && !old.is_empty()).then(String::new);
            }
            _ if phase == Phase::BeforeWrite => {
                run.status.service = self.read_service(cluster).await?
            }
            _ => {}
        }
        Ok(())
    }

    fn check(&self, change: &mut Change<'_, '_, Self>) -> Result<(), Diagnostic> {
        if let Some(host) = &self.host {
            change.derive(&["host"], "hostname", &host.to_string());
            change.derive(&["host", "path", "termination"], "url", &self.url(host));
        }
        Ok(())
    }

    fn render(&self, inputs: &Inputs<'_, Self>) -> Rendered<Kubernetes> {
        let facts = inputs.facts;
        let (address, mut objects) = (self.address(), Vec::new());
        if let Some(secret) = &self.tls_secret {
            let ([role, binding], router) = (
                grant_of(&address),
                kinds::SERVICE_ACCOUNT.named("openshift-ingress", "router"),
            );
            let rule = json!({"apiGroups": [""], "resources": ["secrets"], "resourceNames": [secret], "verbs": ["get", "list", "watch"]});
            objects.push(Desired::new(
                role.clone(),
                "tls_secret",
                json!({"rules": [rule]}),
            ));
            objects.push(rbac::binding(binding, "tls_secret", &role, &router));
        }
        let tls = (self.termination != Termination::None).then(|| {
            json!({
                "termination": self.termination.as_str(),
                "insecureEdgeTerminationPolicy": self.insecure.policy(),
                "externalCertificate": self.tls_secret.as_ref().map(|name| json!({"name": name})),
                "destinationCACertificate": self.destination_ca_certificate,
            })
        });
        let port = self
            .target_port
            .as_ref()
            .or(facts.first_port.as_ref())
            .map(|port| json!({"targetPort": port.parse::<u16>().map_or_else(|_| json!(port), Json::from)}));
        let mut spec = json!({
            "to": {"kind": "Service", "name": self.service}, "alternateBackends": null, "port": port, "path": self.path,
            "tls": tls, "wildcardPolicy": if self.wildcard { "Subdomain" } else { "None" },
        });
        put(&mut spec, "host", &self.host);
        let (mut annotations, mut metadata) = (allow_list::annotations(&self.allow), json!({}));
        if facts.old_allow_list.is_some() && !self.allow.is_empty() {
            annotations[allow_list::CURRENT_NAME] = Json::Null;
        }
        put(
            &mut annotations,
            HAPROXY_TIMEOUT,
            self.timeout.map(|timeout| timeout.to_string()),
        );
        put(&mut metadata, "annotations", annotations);
        objects.push(Desired::new(
            route_of(&address),
            "name",
            json!({"metadata": metadata, "spec": spec}),
        ));
        let objects = Objects {
            advice: Self::advice(),
            host_outputs: &["hostname", "url"],
            ..Objects::single_stage(
                objects,
                vec![Box::new(Admission::of_route(route_of(&address)))],
            )
        };
        Rendered {
            lacks_facts: self.target_port.is_none() && !self.is_service_of(facts),
            ..objects.into()
        }
    }

    /// A router admits a Route whose port leads nowhere, and then answers 503.
    fn next_step(&self, run: &Run<'_, Self>) -> Result<Step<Self>, Diagnostic> {
        let (Phase::BeforeWrite, Some(service)) = (run.phase(), &run.status.service) else {
            return Ok(run.first_pending([]));
        };
        // For a Route that serves, the commit refuses a missing Service.
        if service.is_null() && !run.live().is_admitted(&route_of(&self.address())) {
            let warning = Diagnostic::warning(
                format!("There is no {} yet", self.service()),
                "Until there is, the router answers 503.",
            );
            return Ok(run.first_pending([Step::Warn(warning.at("service"))]));
        }
        let Some((wanted, usable)) = self
            .target_port
            .as_ref()
            .and_then(|wanted| Some((wanted, ports_instead(service, wanted)?)))
        else {
            return Ok(Step::Commit);
        };
        let detail = format!(
            "A Route takes the name of a Service's port or the pods' own port number, not the \
             Service's number. Use one of: {}.",
            usable.join(", ")
        );
        Err(Diagnostic::error(
            format!("{} leads to no port {wanted}", self.service()),
            detail,
        )
        .at("target_port"))
    }

    fn outputs(&self, run: &Run<'_, Self>) -> Report<Outputs> {
        let live = run.live();
        let reference = route_of(&self.address());
        let route = live.get(&reference);
        let status: RouteStatus = route.status();
        let host = [route.text("/spec/host"), status.host()]
            .into_iter()
            .find(|host| !host.is_empty());
        Outputs {
            url: host.map(|host| self.url(host)),
            hostname: host.map(Into::into),
            admitted: live.is_admitted(&reference),
        }
        .into()
    }

    fn arguments_of(&self, edited: &Live) -> Option<Self> {
        Self::arguments(&self.address(), edited).ok()
    }

    async fn import(import: &mut Import<Self>) -> Result<Args<Self>, Diagnostic> {
        let address = &Address::of_name(&import.name);
        harmony_kubernetes::backend::import::read(
            import,
            [route_of(address)]
                .into_iter()
                .chain(grant_of(address))
                .collect(),
            |live| Self::arguments(address, live),
        )
        .await
    }
}
