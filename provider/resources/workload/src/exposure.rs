//! Publishing a Service outside the cluster.

use super::{put, short_digest};
use harmony_engine::types::Span;
use harmony_kubernetes::backend::{Address, Advice, Desired, Live, own_metadata};
use harmony_kubernetes::types::{Annotations, DnsLabel, Host, ObjectName};
use harmony_kubernetes::wait::{Cause, RouteStatus};
use harmony_kubernetes::{Object, ObjectRef, Session, kinds};
use serde_json::{Value as Json, json};
use std::collections::BTreeSet;
use tfplugin::{Choice, Diagnostic, Model};

/// A Route's annotation for how long an answer may stay silent.
pub const HAPROXY_TIMEOUT: &str = "haproxy.router.openshift.io/timeout";

/// The advice for an `ingress_class` that does not exist.
pub const NO_CLASS: &str = "`kubectl get ingressclasses` lists those that exist.";

/// What to do about a certificate that the router cannot use, which comes from this argument.
pub fn certificate_advice(argument: &'static str) -> [Advice; 3] {
    let advice = |cause| {
        Advice::new(
            cause,
            argument,
            "Name a TLS Secret that has the host's certificate and its key.",
        )
    };
    [
        advice(Cause::TlsSecret),
        advice(Cause::RouteRefused).if_it_mentions("spec.tls"),
        advice(Cause::RouteRefused).if_it_mentions("ExternalCertificate"),
    ]
}

/// The kind of OKD's cluster-wide ingress settings.
pub const INGRESS_CONFIG: harmony_kubernetes::Kind = harmony_kubernetes::Kind {
    api_version: "config.openshift.io/v1",
    name: "Ingress",
};

/// The domain of the hosts that OKD's router generates. It usually starts with `apps.` already.
pub fn apps_domain(config: &Json) -> Option<String> {
    ["/spec/appsDomain", "/spec/domain"]
        .into_iter()
        .map(|at| config.text(at))
        .find(|domain| !domain.is_empty())
        .map(Into::into)
}

/// The [`apps_domain`] of a cluster, if it has one that the credentials may read.
pub async fn discover_apps_domain(session: &Session) -> Result<Option<String>, Diagnostic> {
    let config = INGRESS_CONFIG.named("", "cluster");
    Ok(apps_domain(
        Live::fetch_if_allowed(session, vec![config.clone()])
            .await?
            .get(&config),
    ))
}

/// Publishes it outside the cluster.
#[derive(Model)]
#[tf(rule = has_host(kind, host), rule = ingress_only(kind, ingress_class, tls_secret))]
#[tf(rule = gateway_only(kind, gateway_name, gateway_namespace, gateway_listener))]
#[tf(rule = usable_timeout(timeout), rule = certificate_is_used(tls, tls_secret))]
pub struct Expose {
    /// An OKD Route, an Ingress or a Gateway API HTTPRoute.
    #[tf(default = "route")]
    pub kind: Kind,
    /// The DNS name. Only a Route can do without: its router then picks `<name>-<namespace>.<apps domain>`.
    pub host: Option<Host>,
    /// How long an answer may stay silent. It is set for OKD's router and ingress-nginx. A gateway can limit only the
    /// whole answer, which would cut long streams, so that limit is turned off.
    #[tf(default = "10m")]
    pub timeout: Span,
    /// Whether it is served over HTTPS: a Route with edge TLS and a redirect, an Ingress with `tls_secret` or the
    /// controller's default certificate. Whether an Ingress also answers plain HTTP is its controller's setting: Traefik's does
    /// by default. For a gateway it says what the listener does, and sets only the URL's scheme.
    #[tf(default = true)]
    pub tls: bool,
    /// For an Ingress: the Secret with its certificate.
    pub tls_secret: Option<ObjectName>,
    /// For an Ingress: its class. Default: the cluster's.
    pub ingress_class: Option<ObjectName>,
    /// For a gateway: the Gateway's name.
    pub gateway_name: Option<ObjectName>,
    /// For a gateway: the Gateway's namespace. Default: the resource's.
    pub gateway_namespace: Option<DnsLabel>,
    /// For a gateway: the one listener to attach to. Default: all that allow the route.
    pub gateway_listener: Option<ObjectName>,
    /// Annotations for this object only. They win over those that harmony sets. An allow list among them cannot tell clients
    /// apart behind `harmony_okd_loadbalancer` without [`proxy_protocol`](okd_router.md#the-clients-address).
    pub annotations: Annotations,
}

/// The kind of object that publishes a Service.
#[derive(Choice, Clone, Copy, PartialEq)]
pub enum Kind {
    /// An OKD Route.
    Route,
    /// An Ingress.
    Ingress,
    /// A Gateway API HTTPRoute.
    Gateway,
}

fn has_host(kind: &Kind, host: &Option<Host>) -> Result<(), Diagnostic> {
    match host {
        None if *kind != Kind::Route => Diagnostic::invalid(
            "host",
            format!("`kind = {:?}` needs a `host`.", kind.as_str()),
        ),
        _ => Ok(()),
    }
}

/// Refuses those of `arguments` that are set, unless the kind that the `choice` argument has is their `owner`.
pub fn only_for(
    owner: Kind,
    (choice, kind): (&str, Kind),
    arguments: &[(&str, bool)],
) -> Result<(), Diagnostic> {
    match arguments.iter().find(|(_, set)| *set && kind != owner) {
        Some((name, _)) => Diagnostic::invalid(
            *name,
            format!(
                "`{name}` is for `{choice} = {:?}`, and would have no effect.",
                owner.as_str()
            ),
        ),
        None => Ok(()),
    }
}

fn ingress_only(
    kind: &Kind,
    class: &Option<ObjectName>,
    secret: &Option<ObjectName>,
) -> Result<(), Diagnostic> {
    only_for(
        Kind::Ingress,
        ("kind", *kind),
        &[
            ("ingress_class", class.is_some()),
            ("tls_secret", secret.is_some()),
        ],
    )
}

fn gateway_only(
    kind: &Kind,
    name: &Option<ObjectName>,
    namespace: &Option<DnsLabel>,
    listener: &Option<ObjectName>,
) -> Result<(), Diagnostic> {
    check_gateway(("kind", *kind), name, namespace, listener)
}

/// Refuses a gateway without a name, and its arguments where the `choice` argument has another kind.
pub fn check_gateway(
    (choice, kind): (&str, Kind),
    name: &Option<ObjectName>,
    namespace: &Option<DnsLabel>,
    listener: &Option<ObjectName>,
) -> Result<(), Diagnostic> {
    if kind == Kind::Gateway && name.is_none() {
        return Diagnostic::invalid(
            "gateway_name",
            format!("`{choice} = \"gateway\"` needs the name of the Gateway to attach to."),
        );
    }
    let set = [
        ("gateway_name", name.is_some()),
        ("gateway_namespace", namespace.is_some()),
        ("gateway_listener", listener.is_some()),
    ];
    only_for(Kind::Gateway, (choice, kind), &set)
}

/// Refuses a timeout that not every router can be given.
pub fn usable_timeout(timeout: &Span) -> Result<(), Diagnostic> {
    match timeout.seconds() {
        1..=86_400 if timeout.0.subsec_nanos() == 0 => Ok(()),
        _ => Diagnostic::invalid("timeout", "Give whole seconds, from \"1s\" to \"24h\"."),
    }
}

fn certificate_is_used(tls: &bool, secret: &Option<ObjectName>) -> Result<(), Diagnostic> {
    if !tls && secret.is_some() {
        Diagnostic::invalid("tls_secret", "With `tls = false` no certificate is used.")
    } else {
        Ok(())
    }
}

/// Refuses a Route whose generated host would not be a DNS name.
pub fn host_can_be_generated(
    name: &str,
    namespace: &str,
    expose: &Option<Expose>,
) -> Result<(), Diagnostic> {
    expose
        .iter()
        .try_for_each(|expose| host_fits(name, namespace, &expose.host))
}

/// The same, for a Route's own `host`.
pub fn host_fits(name: &str, namespace: &str, host: &Option<Host>) -> Result<(), Diagnostic> {
    let label = format!("{name}-{namespace}");
    if label.len() <= 63 || host.is_some() {
        return Ok(());
    }
    let detail = format!(
        "The router's host would start with {label:?}, which is over 63 characters. Set `host`."
    );
    Err(Diagnostic::error("The name is too long for a generated host", detail).at("name"))
}

/// For import: a field of the `spec` that the server fills in where we leave it out, or null if it did.
pub fn chosen<'a>(object: &'a Json, field: &str) -> &'a Json {
    let applied = harmony_kubernetes::fields::applied(object);
    let defaulted = !applied.is_null() && applied["f:spec"].get(format!("f:{field}")).is_none();
    if defaulted {
        &Json::Null
    } else {
        &object["spec"][field]
    }
}

impl Kind {
    /// Every kind.
    pub const ALL: [Self; 3] = [Self::Route, Self::Ingress, Self::Gateway];

    /// The object of this kind for the Service at `address`.
    pub fn object(self, address: &Address) -> ObjectRef {
        let kind = match self {
            Self::Route => kinds::ROUTE,
            Self::Ingress => kinds::INGRESS,
            Self::Gateway => kinds::HTTP_ROUTE,
        };
        kind.named(&address.namespace, &address.name)
    }

    fn implied_annotations(self, timeout: Span) -> Json {
        match self {
            Self::Route => json!({HAPROXY_TIMEOUT: timeout.to_string()}),
            // OKD turns an Ingress into a Route, annotations included.
            Self::Ingress => json!({
                HAPROXY_TIMEOUT: timeout.to_string(),
                "nginx.ingress.kubernetes.io/proxy-read-timeout": timeout.seconds().to_string(),
                "nginx.ingress.kubernetes.io/proxy-body-size": "64m",
            }),
            Self::Gateway => Json::Null,
        }
    }
}

impl Expose {
    /// The object that publishes `path` of the Service at `address`, whose `port` is named `http`.
    pub fn render(&self, address: &Address, port: u16, path: &str, on_okd: bool) -> Desired {
        self.render_for(&Vec::from_iter(&self.host), address, port, path, on_okd)
    }

    /// The same under further hosts. A Route has only one, so each alias gets its own.
    pub fn render_with_aliases(
        &self,
        aliases: &[Host],
        address: &Address,
        port: u16,
        on_okd: bool,
    ) -> Vec<Desired> {
        let aliases = BTreeSet::from_iter(aliases);
        if self.kind != Kind::Route {
            let hosts: Vec<_> = self.host.iter().chain(aliases).collect();
            return vec![self.render_for(&hosts, address, port, "/", on_okd)];
        }
        let for_alias = |alias: &Host| {
            let Desired { body, .. } = self.render_for(&[alias], address, port, "/", on_okd);
            let name = format!("{:.52}-{}", address.name, short_digest(&json!(alias)));
            Desired::new(
                kinds::ROUTE.named(&address.namespace, name),
                "aliases",
                body,
            )
        };
        let own = self.render(address, port, "/", on_okd);
        let all = [own].into_iter().chain(aliases.into_iter().map(for_alias));
        all.collect()
    }

    fn render_for(
        &self,
        hosts: &[&Host],
        address: &Address,
        port: u16,
        path: &str,
        on_okd: bool,
    ) -> Desired {
        let service = &address.name;
        let spec = match self.kind {
            Kind::Route => {
                let tls = self.tls.then(
                    || json!({"termination": "edge", "insecureEdgeTerminationPolicy": "Redirect"}),
                );
                let mut spec = json!({"path": path, "to": {"kind": "Service", "name": service}, "port": {"targetPort": "http"}, "tls": tls});
                put(&mut spec, "host", hosts.first());
                spec
            }
            Kind::Ingress => {
                let backend = json!({"service": {"name": service, "port": {"number": port}}});
                let paths = json!([{"path": path, "pathType": "Prefix", "backend": backend}]);
                let rule = |host| json!({"host": host, "http": {"paths": paths}});
                let rules: Json = hosts.iter().map(rule).collect();
                // OKD makes no Route for a host that is listed without a Secret; an empty entry gets its default certificate.
                let hosts =
                    (self.tls_secret.is_some() || !self.is_for_okd_router(on_okd)).then_some(hosts);
                let tls = self
                    .tls
                    .then(|| json!([{"hosts": hosts, "secretName": self.tls_secret}]));
                let mut spec = json!({"rules": rules, "tls": tls, "defaultBackend": null});
                put(&mut spec, "ingressClassName", &self.ingress_class);
                spec
            }
            Kind::Gateway => json!({
                "parentRefs": [{"name": self.gateway_name, "namespace": self.gateway_namespace, "sectionName": self.gateway_listener}],
                "hostnames": hosts,
                "rules": [{
                    "matches": [{"path": {"type": "PathPrefix", "value": path}}],
                    "backendRefs": [{"name": service, "port": port}],
                    // Zero turns the limit off. Without the field, Envoy ends every answer after 15 seconds.
                    "timeouts": {"request": "0s"},
                }],
            }),
        };
        let mut annotations = self.kind.implied_annotations(self.timeout);
        for (key, value) in &self.annotations {
            annotations[&***key] = value.as_str().into();
        }
        let mut metadata = json!({});
        put(&mut metadata, "annotations", annotations);
        Desired::new(
            self.kind.object(address),
            "expose",
            json!({"metadata": metadata, "spec": spec}),
        )
    }

    /// Whether OKD's router serves it: a Route, or an Ingress that OKD turns into one.
    pub fn is_for_okd_router(&self, on_okd: bool) -> bool {
        on_okd
            && self.kind != Kind::Gateway
            && self
                .ingress_class
                .as_ref()
                .is_none_or(|class| class.starts_with("openshift-"))
    }

    /// What to do when the object is refused or its API is missing.
    pub fn advice(&self) -> Vec<Advice> {
        let not_served = match self.kind {
            Kind::Route => {
                "Routes are OKD's. Elsewhere, set `kind = \"ingress\"` or `\"gateway\"` and a `host` in `expose`."
            }
            _ => "Every cluster has `kind = \"ingress\"`.",
        };
        let (argument, refused) = match self.kind {
            Kind::Gateway => (
                "expose.gateway_name",
                "Check `gateway_name`, `gateway_namespace`, `gateway_listener` and `host` against the Gateway's listeners.",
            ),
            _ => (
                "expose.host",
                "Change `host` in `expose`, or remove what holds it.",
            ),
        };
        let mut advice = Vec::from(certificate_advice("expose.tls_secret"));
        advice.extend([
            Advice::new(Cause::NotServed, "expose.kind", not_served),
            Advice::new(Cause::RouteRefused, argument, refused),
            Advice::new(Cause::NoIngressClass, "expose.ingress_class", NO_CLASS),
        ]);
        advice
    }

    /// Whether the object exists, and has been admitted where that is reported.
    pub fn is_ready(&self, address: &Address, live: &Live) -> bool {
        live.is_admitted(&self.kind.object(address))
    }

    /// The scheme and host; `None` until a router has picked the host.
    pub fn origin(&self, address: &Address, live: &Live) -> Option<String> {
        let route = live.get(&self.kind.object(address));
        let status: RouteStatus = route.status();
        let hosts = [
            self.host.as_ref().map_or("", |host| host),
            route.text("/spec/host"),
            status.host(),
        ];
        let host = hosts.into_iter().find(|host| !host.is_empty())?;
        Some(format!(
            "{}://{host}",
            if self.tls { "https" } else { "http" }
        ))
    }

    /// The objects of every kind that could publish the Service, for an import to read.
    pub fn parts(address: &Address) -> [ObjectRef; 3] {
        Kind::ALL.map(|kind| kind.object(address))
    }

    /// The hosts of the live objects of one `kind`, with that of the main object first.
    pub fn live_hosts<'a>(kind: Kind, address: &Address, live: &'a Live) -> Vec<&'a str> {
        let own = live.get(&kind.object(address));
        let hosts: Vec<_> = match kind {
            Kind::Route => {
                let aliases = live.of(kinds::ROUTE).filter(|it| it.name() != address.name);
                let all = [own].into_iter().chain(aliases);
                all.map(|route| route.at("/spec/host")).collect()
            }
            Kind::Ingress => Vec::from_iter(own.items("/spec/rules").iter().map(|it| &it["host"])),
            Kind::Gateway => own.items("/spec/hostnames").iter().collect(),
        };
        hosts.into_iter().filter_map(Json::as_str).collect()
    }

    /// The `expose` block for whichever object publishes the Service, or null.
    pub fn import(address: &Address, live: &Live) -> Json {
        let backends = [
            "/spec/to/name",
            "/spec/rules/0/http/paths/0/backend/service/name",
            "/spec/rules/0/backendRefs/0/name",
        ];
        let mut candidates = Kind::ALL
            .into_iter()
            .zip(backends)
            .map(|(kind, at)| (kind, live.get(&kind.object(address)), at));
        let Some((kind, object, _)) =
            candidates.find(|(_, object, at)| object.text(at) == address.name)
        else {
            return Json::Null;
        };
        let chosen = |field| chosen(object, field);
        let (spec, parent) = (&object["spec"], object.at("/spec/parentRefs/0"));
        let mut block = match kind {
            Kind::Route => json!({"host": chosen("host"), "tls": !spec["tls"].is_null()}),
            Kind::Ingress => json!({
                "host": spec.at("/rules/0/host"), "tls": !spec["tls"].is_null(),
                "tls_secret": spec.at("/tls/0/secretName"), "ingress_class": chosen("ingressClassName"),
            }),
            Kind::Gateway => json!({
                "host": spec.at("/hostnames/0"), "gateway_name": parent["name"],
                "gateway_namespace": parent["namespace"], "gateway_listener": parent["sectionName"],
            }),
        };
        block["kind"] = kind.as_str().into();
        let timeout = humantime::parse_duration(object.annotation(HAPROXY_TIMEOUT))
            .ok()
            .map(Span);
        block["timeout"] = timeout.map(|span| span.to_string()).into();
        let mut annotations: Annotations = own_metadata(
            object,
            "/metadata/annotations",
            &timeout
                .map(|t| kind.implied_annotations(t))
                .unwrap_or_default(),
        );
        // Those that the Service has too are the resource's own `annotations`.
        let service = live.get(&kinds::SERVICE.named(&address.namespace, &address.name));
        annotations.retain(|key, value| service.at("/metadata/annotations")[&***key] != **value);
        block["annotations"] = json!(annotations);
        block
    }
}
