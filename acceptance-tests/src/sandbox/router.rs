//! Makes a cluster look like OKD, and plays its router.

use std::cmp::Reverse;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use ipnet::IpNet;
use rustls::ServerConfig;
use serde_json::{Value, json};

use super::crds::{self, Crd};
use super::front::{self, Site};
use super::ingress_operator::{CONTROLLER_LABEL, PROXY_VARIABLE};
use super::route_api;
use super::stand_in::{Memory, StandIn};
use crate::https::{Certificates, Server, server_config};
use crate::kubectl::{Kubectl, Watched, kind, name_of, namespace_of, uid_of};
use crate::{items, lock, text};

/// The domain of the hosts that the router assigns.
pub const APPS_DOMAIN: &str = "apps.east.example.test";

/// Until then a new Route has no status, and a changed one keeps its old status.
const ADMISSION_DELAY: Duration = Duration::from_millis(700);

pub(super) const ROUTE: Crd = Crd {
    group: "route.openshift.io",
    kind: "Route",
    plural: "routes",
    scope: "Namespaced",
};

const CRDS: &[Crd] = &[
    Crd {
        group: "config.openshift.io",
        kind: "ClusterVersion",
        plural: "clusterversions",
        scope: "Cluster",
    },
    Crd {
        group: "config.openshift.io",
        kind: "Ingress",
        plural: "ingresses",
        scope: "Cluster",
    },
    Crd {
        group: "security.openshift.io",
        kind: "SecurityContextConstraints",
        plural: "securitycontextconstraints",
        scope: "Cluster",
    },
];

pub(super) fn make_okd(kubectl: &Kubectl) -> Result<()> {
    crds::install(kubectl, CRDS)?;
    kubectl.apply_yaml(&include_str!("okd.yaml").replace("APPS_DOMAIN", APPS_DOMAIN))
}

/// A reason and a message.
type Refusal = (&'static str, String);

pub(super) struct Router {
    kubectl: Kubectl,
    routes: Watched,
    secrets: Watched,
    services: Watched,
    controllers: Watched,
    pods: Watched,
    /// The UIDs of the Routes, oldest first. Creation times are whole seconds, too coarse to tell which of two is older.
    arrivals: Mutex<Vec<String>>,
    /// The Routes whose Secret it could not read when it last started, each as it was then.
    unauthorized: Mutex<Vec<Arc<Value>>>,
}

impl Router {
    /// Returns the router, its controller and its HTTPS port.
    pub(super) fn start(
        kubectl: &Kubectl,
        certificate: &Certificates,
    ) -> Result<(Arc<Self>, StandIn, Server)> {
        crds::install(kubectl, &[ROUTE])?;
        let router = Arc::new(Self {
            kubectl: kubectl.clone(),
            routes: kubectl.watch(kind::ROUTE),
            secrets: kubectl.watch(kind::SECRET),
            services: kubectl.watch(kind::SERVICE),
            controllers: kubectl.watch(kind::INGRESS_CONTROLLER),
            pods: kubectl.watch(kind::POD),
            arrivals: Mutex::default(),
            unauthorized: Mutex::default(),
        });
        let admitting = router.clone();
        let controller = StandIn::start(kubectl.watch(kind::ROUTE), move |route, memory, _| {
            admitting.step(route, memory)
        });
        let front = router.serve(front::ANY_PORT, certificate)?;
        Ok((router, controller, front))
    }

    pub(super) fn serve(
        self: &Arc<Self>,
        address: SocketAddr,
        certificate: &Certificates,
    ) -> Result<Server> {
        let (accepting, serving) = (self.clone(), self.clone());
        front::start(
            address,
            certificate,
            move || accepting.expects_proxy(),
            move |host, path| serving.site_at(host, path),
        )
    }

    /// It goes by the default IngressController's pod, so a new protocol takes effect with the rollout.
    fn expects_proxy(&self) -> bool {
        let mut pods = self.pods.all();
        pods.retain(|pod| pod["metadata"]["labels"][CONTROLLER_LABEL] == "default");
        pods.iter().any(|pod| {
            items(&pod["spec"]["containers"][0]["env"])
                .any(|it| it["name"] == PROXY_VARIABLE && it["value"] == "true")
        })
    }

    /// A running router goes on serving with a Secret that it may no longer read. One that starts refuses the Route.
    pub(super) fn restart(&self) -> Result<()> {
        let mut unauthorized = Vec::new();
        for route in self.routes.all() {
            if route_api::lacking_verb(&self.kubectl, &route)?.is_some() {
                unauthorized.push(route);
            }
        }
        *lock(&self.unauthorized) = unauthorized;
        Ok(())
    }

    fn step(&self, route: &Value, memory: &mut Memory) -> Result<()> {
        self.rank(route);
        let (namespace, name, host) = (
            namespace_of(route),
            name_of(route),
            text(&route["spec"]["host"]),
        );
        if host.is_empty() {
            let patch = json!({
                "metadata": {
                    "resourceVersion": route["metadata"]["resourceVersion"],
                    "annotations": { "openshift.io/host.generated": "true" },
                },
                "spec": { "host": format!("{name}-{namespace}.{APPS_DOMAIN}") },
            });
            return self
                .kubectl
                .patch(kind::ROUTE, namespace, name, &patch)
                .map(drop);
        }
        if memory.age_of(&route["spec"]) < ADMISSION_DELAY {
            return Ok(());
        }
        let mut condition =
            json!({ "type": "Admitted", "status": "True", "lastTransitionTime": memory.timestamp });
        if let Err((reason, message)) = self.admit(route) {
            (
                condition["status"],
                condition["reason"],
                condition["message"],
            ) = ("False".into(), reason.into(), message.into());
        }
        let ingress = json!({
            "host": host, "routerName": "default", "wildcardPolicy": "None", "conditions": [condition],
            "routerCanonicalHostname": format!("router-default.{APPS_DOMAIN}"),
        });
        memory.report(&self.kubectl, route, json!({ "ingress": [ingress] }))
    }

    fn rank(&self, route: &Value) -> usize {
        let mut arrivals = lock(&self.arrivals);
        arrivals
            .iter()
            .position(|uid| uid == uid_of(route))
            .unwrap_or_else(|| {
                arrivals.push(uid_of(route).to_owned());
                arrivals.len() - 1
            })
    }

    /// The Route's own certificate, if it has one; or the first refusal, in the order of the router's checks.
    fn admit(&self, route: &Value) -> Result<Option<Arc<ServerConfig>>, Refusal> {
        let (spec, host) = (&route["spec"], text(&route["spec"]["host"]));
        let controller = self
            .controllers
            .get("openshift-ingress-operator", "default")
            .unwrap_or_default();
        if spec["wildcardPolicy"] == "Subdomain"
            && controller["spec"]["routeAdmission"]["wildcardPolicy"] != "WildcardsAllowed"
        {
            return Err((
                "RouteNotAdmitted",
                "wildcard routes are not allowed".to_owned(),
            ));
        }
        if host.split('.').any(|label| label.len() > 63) {
            let message =
                format!("host name validation errors: {host}: must be no more than 63 characters");
            return Err(("InvalidHost", message));
        }
        let is_holder =
            |other: &Arc<Value>| clash(route, other) && self.rank(other) < self.rank(route);
        if let Some(holder) = self.routes.all().into_iter().find(is_holder) {
            let message = if namespace_of(&holder) == namespace_of(route) {
                format!(
                    "route {} already exposes {host} and is older",
                    name_of(&holder)
                )
            } else {
                format!(
                    "a route in another namespace holds {host} and is older than {}",
                    name_of(route)
                )
            };
            return Err(("HostAlreadyClaimed", message));
        }
        if spec["tls"]["caCertificate"]
            .as_str()
            .is_some_and(|it| !it.contains("BEGIN CERTIFICATE"))
        {
            let message = r#"spec.tls.caCertificate: Invalid value: "redacted ca certificate data": failed to parse CA certificate"#;
            return Err(("ExtendedValidationFailed", message.to_owned()));
        }
        let tls = match spec["tls"]["externalCertificate"]["name"].as_str() {
            Some(name) => front::tls_of(&*self.external_certificate(route, name)?),
            None if spec["tls"]["certificate"].is_null() => return Ok(None),
            None => server_config(text(&spec["tls"]["certificate"]), text(&spec["tls"]["key"])),
        };
        let mismatch = r#"spec.tls.key: Invalid value: "redacted key data": tls: private key does not match public key"#;
        tls.map(Some)
            .map_err(|_| ("ExtendedValidationFailed", mismatch.to_owned()))
    }

    fn external_certificate(&self, route: &Value, name: &str) -> Result<Arc<Value>, Refusal> {
        let is_this = |it: &Arc<Value>| uid_of(it) == uid_of(route) && it["spec"] == route["spec"];
        if lock(&self.unauthorized).iter().any(is_this) {
            let message = "router serviceaccount does not have permission to get this secret";
            return Err(("ExternalCertificateValidationFailed", message.to_owned()));
        }
        let deleted = (
            "ExternalCertificateSecretDeleted",
            format!("secret {name:?} deleted for route"),
        );
        self.secrets.get(namespace_of(route), name).ok_or(deleted)
    }

    fn site_at(&self, host: &str, path: &str) -> Option<Site> {
        let mut routes = self.routes.all();
        routes
            .retain(|it| it["spec"]["host"] == host && path.starts_with(text(&it["spec"]["path"])));
        routes.sort_by_key(|it| Reverse(text(&it["spec"]["path"]).len()));
        routes.iter().find_map(|route| {
            let service = self
                .services
                .get(namespace_of(route), text(&route["spec"]["to"]["name"]));
            Some(Site {
                tls: self.admit(route).ok()?,
                has_service: service.is_some(),
                allow: allow_list(route),
            })
        })
    }
}

/// The router skips an entry that is no address or range.
fn allow_list(route: &Value) -> Vec<IpNet> {
    let annotations = &route["metadata"]["annotations"];
    let list = ["ip_allowlist", "ip_whitelist"]
        .map(|name| text(&annotations[format!("haproxy.router.openshift.io/{name}")]))
        .into_iter()
        .find(|list| !list.is_empty());
    let network = |entry: &str| {
        entry
            .parse()
            .or(entry.parse::<IpAddr>().map(IpNet::from))
            .ok()
    };
    let networks = list
        .unwrap_or_default()
        .split_whitespace()
        .filter_map(network);
    networks.collect()
}

/// A host belongs to one namespace, inside which Routes may share it by path.
fn clash(a: &Value, b: &Value) -> bool {
    a["spec"]["host"] == b["spec"]["host"]
        && (namespace_of(a) != namespace_of(b) || a["spec"]["path"] == b["spec"]["path"])
}
