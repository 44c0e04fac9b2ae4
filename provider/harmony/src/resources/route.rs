//! `harmony_okd_route`.

mod spec;

pub use spec::Route;

use crate::lifecycle::{
    Address, Blueprint, Desired, Error, Facts, Live, Run, Stage, Steps, imported,
};
use crate::workload::exposure::{ALLOW_LIST, HAPROXY_TIMEOUT, allow_list, allowed_by, chosen};
use crate::workload::{put, rbac};
use harmony_kubernetes::wait::{Admitted, Cause, Condition};
use harmony_kubernetes::{Object, ObjectRef, kinds};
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

impl Blueprint for Route {
    const NAME: &'static str = "harmony_okd_route";
    const MANUAL: &'static str = include_str!("route/manual.md");
    const FOLLOW_HOST: &'static [&'static str] = &["hostname", "url"];
    type Outputs = Outputs;

    fn address(&self) -> Address {
        Address {
            namespace: self.namespace.to_string(),
            name: self.name.to_string(),
        }
    }

    fn steps(&self) -> &dyn Steps {
        self
    }

    fn render(&self, _: &Facts) -> Vec<Stage> {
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
            .map(|port| json!({"targetPort": port.parse::<u16>().map_or_else(|_| json!(port), Json::from)}));
        let mut spec = json!({
            "to": {"kind": "Service", "name": self.service}, "alternateBackends": null, "port": port, "path": self.path,
            "tls": tls, "wildcardPolicy": if self.wildcard { "Subdomain" } else { "None" },
        });
        put(&mut spec, "host", &self.host);
        let (mut annotations, mut metadata) = (json!({}), json!({}));
        put(
            &mut annotations,
            HAPROXY_TIMEOUT,
            self.timeout.map(|timeout| timeout.to_string()),
        );
        put(&mut annotations, ALLOW_LIST, allow_list(&self.allow));
        put(&mut metadata, "annotations", annotations);
        objects.push(Desired::new(
            route_of(&address),
            "name",
            json!({"metadata": metadata, "spec": spec}),
        ));
        vec![Stage {
            objects,
            ready: vec![Box::new(Admitted(route_of(&address)))],
        }]
    }

    fn outputs(&self, live: &Live) -> Outputs {
        let reference = route_of(&self.address());
        let route = live.get(&reference);
        let host = ["/spec/host", "/status/ingress/0/host"]
            .into_iter()
            .map(|at| route.text(at))
            .find(|host| !host.is_empty());
        let scheme = if self.termination == Termination::None {
            "http"
        } else {
            "https"
        };
        Outputs {
            url: host.map(|host| {
                format!(
                    "{scheme}://{host}{}",
                    self.path.as_deref().unwrap_or_default()
                )
            }),
            hostname: host.map(Into::into),
            admitted: Admitted(reference.clone()).holds(route),
        }
    }

    fn parts(address: &Address) -> Vec<ObjectRef> {
        [route_of(address)]
            .into_iter()
            .chain(grant_of(address))
            .collect()
    }

    fn import(address: &Address, live: &Live) -> Result<Self, Diagnostic> {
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
            "timeout": humantime::parse_duration(route.annotation(HAPROXY_TIMEOUT)).ok().map(|_| route.annotation(HAPROXY_TIMEOUT)),
            "allow": allowed_by(route),
        }))
    }

    fn timeout(&self) -> Duration {
        Duration::from_secs(5 * 60)
    }

    fn advise(&self, cause: Cause, _: &str) -> Option<(&'static str, String)> {
        match cause {
            Cause::NotServed => Some((
                "name",
                "Routes are OKD's. Elsewhere, declare an Ingress with harmony_manifest.".to_owned(),
            )),
            Cause::RouteRefused => {
                Some(("host", "Change `host`, or remove what holds it.".to_owned()))
            }
            _ => None,
        }
    }
}

/// The values of `target_port` that reach this Service, unless `wanted` may be one.
fn ports_instead(service: &Json, wanted: &str) -> Option<Vec<String>> {
    let ports = service.items("/spec/ports");
    let numbers = ports
        .iter()
        .filter_map(|port| port["targetPort"].as_u64())
        .map(|number| number.to_string());
    let usable: Vec<_> = ports
        .iter()
        .filter_map(|port| port["name"].as_str().map(String::from))
        .chain(numbers)
        .collect();
    // Only the pods know the number behind a name.
    let may_be_named =
        wanted.parse::<u16>().is_ok() && ports.iter().any(|port| port["targetPort"].is_string());
    (!ports.is_empty() && !may_be_named && !usable.iter().any(|port| port == wanted))
        .then_some(usable)
}

#[async_trait]
impl Steps for Route {
    /// A router admits a Route whose port leads nowhere, and then answers 503.
    async fn before_write(&self, run: &mut Run<'_>) -> Result<(), Error> {
        let reference = kinds::SERVICE.named(&self.namespace, self.service.to_string());
        let service = match run.session.afterwards().get(&reference).await {
            Ok(None) => {
                (run.warn)(
                    Diagnostic::warning(
                        format!("There is no {reference} yet"),
                        "Until there is, the router answers 503.",
                    )
                    .at("service"),
                );
                return Ok(());
            }
            found => found.unwrap_or_default().unwrap_or_default(),
        };
        let Some(wanted) = &self.target_port else {
            return Ok(());
        };
        let Some(usable) = ports_instead(&service, wanted) else {
            return Ok(());
        };
        let detail = format!(
            "A Route takes the name of a Service's port or the pods' own port number, not the Service's number. Use one \
             of: {}.",
            usable.join(", ")
        );
        Err(
            Diagnostic::error(format!("{reference} leads to no port {wanted}"), detail)
                .at("target_port")
                .into(),
        )
    }
}
