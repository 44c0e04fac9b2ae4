//! The objects that the arguments become.

use super::pod;
use super::spec::App;
use harmony_kubernetes::backend::{Address, Desired};
use harmony_kubernetes::types::Host;
use harmony_kubernetes::{ObjectRef, kinds};
use harmony_workload::exposure::Expose;
use harmony_workload::settings::{self, PodDefaults};
use harmony_workload::short_digest;
use serde_json::{Value as Json, json};

const SERVICE_PORT: u16 = 80;

/// Where it runs.
pub struct Site<'a> {
    pub address: &'a Address,
    /// `None` if it is not exposed.
    pub host: Option<Host>,
    pub on_okd: bool,
    pub assigns_user: bool,
    pub has_sleep_hook: bool,
    pub defaults: &'a PodDefaults,
}

/// The objects, in the order of writing.
pub struct Parts {
    /// The Service, and what the pods mount.
    pub prerequisites: Vec<Desired>,
    /// It must succeed before the rest is written.
    pub job: Option<Desired>,
    pub rest: Vec<Desired>,
}

pub struct Names {
    pub service: ObjectRef,
    pub deployment: ObjectRef,
    pub certificate: ObjectRef,
    pub job: ObjectRef,
}

impl Names {
    pub fn at(Address { namespace, name }: &Address) -> Self {
        let [service, deployment, certificate] =
            [kinds::SERVICE, kinds::DEPLOYMENT, kinds::CERTIFICATE]
                .map(|kind| kind.named(namespace, name));
        // A Job's name is a label of its pods, and so has at most 63 characters.
        let job = match name.len() {
            ..=48 => format!("{name}-before-rollout"),
            _ => format!("{name:.37}-{}-before-rollout", short_digest(&json!(name))),
        };
        Self {
            service,
            deployment,
            certificate,
            job: kinds::JOB.named(namespace, job),
        }
    }
}

pub fn selector(name: &str) -> Json {
    json!({"app.kubernetes.io/name": name, "app.kubernetes.io/component": "web"})
}

fn issuer(app: &App, address: &Address) -> Option<ObjectRef> {
    let own = app
        .tls_issuer
        .as_ref()
        .map(|name| kinds::ISSUER.named(&address.namespace, name.to_string()));
    own.or(app
        .tls_cluster_issuer
        .as_ref()
        .map(|name| kinds::CLUSTER_ISSUER.named("", name.to_string())))
}

pub fn exposure(app: &App, site: &Site<'_>) -> Option<Expose> {
    let issued = issuer(app, site.address).and_then(|_| format!("{}-tls", app.name).parse().ok());
    Some(Expose {
        kind: app.expose_kind,
        host: Some(site.host.clone()?),
        timeout: app.timeout,
        tls: app.tls,
        tls_secret: app.tls_secret.clone().or(issued),
        ingress_class: app.ingress_class.clone(),
        gateway_name: app.gateway_name.clone(),
        gateway_namespace: app.gateway_namespace.clone(),
        gateway_listener: app.gateway_listener.clone(),
        annotations: Default::default(),
    })
}

fn deployment(app: &App, site: &Site<'_>, template: Json) -> Desired {
    let strategy = match app.pod.is_single_node() {
        true => json!({"type": "Recreate", "rollingUpdate": null}),
        false => {
            json!({"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}})
        }
    };
    let spec = json!({
        "replicas": app.least_replicas(),
        "selector": {"matchLabels": selector(&app.name)},
        "strategy": strategy,
        "progressDeadlineSeconds": app.progress_deadline().as_secs(),
        "template": template,
    });
    let reference = Names::at(site.address).deployment;
    let database = app.postgres.as_ref();
    let mut deployment = Desired::new(reference, "image", json!({"spec": spec}))
        .following(database.map(|it| it.followed_secret(site.address)));
    app.pod.annotate(&mut deployment);
    match app.autoscale {
        Some(_) => deployment.autoscaled(),
        None => deployment,
    }
}

/// The certificate and the routes.
fn publishing(app: &App, site: &Site<'_>, expose: &Expose) -> Vec<Desired> {
    let certificate = issuer(app, site.address).map(|issuer| {
        let aliases = std::collections::BTreeSet::from_iter(&app.aliases);
        let hosts: Vec<_> = site.host.iter().chain(aliases).collect();
        let spec = json!({"secretName": expose.tls_secret, "dnsNames": hosts, "issuerRef": {"kind": issuer.kind, "name": issuer.name}});
        Desired::new(Names::at(site.address).certificate, "dns", json!({"spec": spec}))
    });
    let mut routes =
        expose.render_with_aliases(&app.aliases, site.address, SERVICE_PORT, site.on_okd);
    routes[0].argument = "dns";
    certificate.into_iter().chain(routes).collect()
}

pub fn parts(app: &App, site: &Site<'_>) -> Parts {
    let (address, labels) = (site.address, selector(&app.name));
    let (names, expose) = (Names::at(address), exposure(app, site));
    let ports = json!([{"name": "http", "port": SERVICE_PORT, "targetPort": "http"}]);
    let service = json!({"spec": {"selector": labels, "ports": ports}});
    let mut prerequisites = vec![Desired::new(names.service, "name", service)];
    prerequisites.extend(app.pod.mounted_objects(address));

    let has_defaults = site.defaults.are_due(|| pod::template(app, site, false));
    let template = pod::template(app, site, has_defaults);
    let mut deployment = deployment(app, site, template.clone());
    if has_defaults {
        settings::mark_defaults(&mut deployment);
    }
    let mut job = app.before_rollout.as_ref().map(|before_rollout| {
        let job = before_rollout.render(names.job, template, &app.pod);
        before_rollout.annotate(&mut deployment, &job);
        job
    });

    let mut rest = vec![deployment];
    rest.extend(app.autoscale.as_ref().map(|it| it.render(address)));
    if app.pod.disruption_budget && site.defaults.need_budget(has_defaults, app.most_replicas()) {
        rest.push(settings::disruption_budget(address, &labels));
    }
    if let Some(allow_from) = &app.pod.allow_from {
        let is_routed = expose.iter().any(|it| it.is_for_okd_router(site.on_okd));
        rest.push(allow_from.render(address, &labels, site.on_okd, is_routed));
    }
    rest.extend(expose.iter().flat_map(|it| publishing(app, site, it)));
    for object in prerequisites.iter_mut().chain(&mut job).chain(&mut rest) {
        object.body["metadata"]["labels"] = labels.clone();
    }
    Parts {
        prerequisites,
        job,
        rest,
    }
}
