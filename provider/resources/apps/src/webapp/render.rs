//! The objects that the arguments become.

use super::spec::App;
use harmony_kubernetes::backend::{Address, Desired};
use harmony_kubernetes::types::Host;
use harmony_kubernetes::{ObjectRef, kinds};
use harmony_workload::exposure::{Expose, Kind};
use harmony_workload::pod::{http_probe, literal, place, secret_variable, variable};
use harmony_workload::put;
use serde_json::{Value as Json, json};

pub const USER: u32 = 65532;
const SERVICE_PORT: u16 = 80;
const STARTUP_PERIOD: u64 = 2;

/// Where it runs.
pub struct Site<'a> {
    pub address: &'a Address,
    /// `None` if it is not exposed.
    pub host: Option<Host>,
    pub on_okd: bool,
    pub assigns_user: bool,
}

pub struct Names {
    pub service: ObjectRef,
    pub deployment: ObjectRef,
    pub certificate: ObjectRef,
    pub ingress: ObjectRef,
}

impl Names {
    pub fn at(Address { namespace, name }: &Address) -> Self {
        let [service, deployment, certificate, ingress] = [
            kinds::SERVICE,
            kinds::DEPLOYMENT,
            kinds::CERTIFICATE,
            kinds::INGRESS,
        ]
        .map(|kind| kind.named(namespace, name));
        Self {
            service,
            deployment,
            certificate,
            ingress,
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

fn exposure(app: &App, site: &Site<'_>) -> Option<Expose> {
    let issued = issuer(app, site.address).and_then(|_| format!("{}-tls", app.name).parse().ok());
    Some(Expose {
        kind: Kind::Ingress,
        host: Some(site.host.clone()?),
        timeout: app.timeout,
        tls: app.tls,
        tls_secret: app.tls_secret.clone().or(issued),
        ingress_class: app.ingress_class.clone(),
        gateway_name: None,
        gateway_namespace: None,
        gateway_listener: None,
        annotations: Default::default(),
    })
}

pub fn objects(app: &App, site: &Site<'_>) -> Vec<Desired> {
    let (names, labels) = (Names::at(site.address), selector(&app.name));
    let ports = json!([{"name": "http", "port": SERVICE_PORT, "targetPort": "http"}]);
    let spec = json!({
        "replicas": app.replicas,
        "selector": {"matchLabels": labels},
        "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}},
        "progressDeadlineSeconds": app.progress_deadline().as_secs(),
        "template": {"metadata": {"labels": labels}, "spec": pod(app, site)},
    });
    let mut objects = vec![
        Desired::new(
            names.service,
            "name",
            json!({"spec": {"selector": labels, "ports": ports}}),
        ),
        Desired::new(names.deployment, "image", json!({"spec": spec})),
    ];
    if let Some(expose) = exposure(app, site) {
        if let Some(issuer) = issuer(app, site.address) {
            let spec = json!({"secretName": expose.tls_secret, "dnsNames": [site.host], "issuerRef": {"kind": issuer.kind, "name": issuer.name}});
            objects.push(Desired::new(
                names.certificate,
                "dns",
                json!({"spec": spec}),
            ));
        }
        let mut ingress = expose.render(site.address, SERVICE_PORT, "/", site.on_okd);
        ingress.argument = "dns";
        objects.push(ingress);
    }
    objects
        .iter_mut()
        .for_each(|object| object.body["metadata"]["labels"] = labels.clone());
    objects
}

fn probe(path: &Option<String>, period: u64, failures: u64) -> Json {
    let mut probe = http_probe(path.as_deref().unwrap_or_default(), period, failures);
    if path.is_none() {
        (probe["httpGet"], probe["tcpSocket"]) = (Json::Null, json!({"port": "http"}));
    }
    probe
}

fn pod(app: &App, site: &Site<'_>) -> Json {
    let words = |words: &[String]| {
        (!words.is_empty()).then(|| words.iter().map(|word| literal(word)).collect::<Json>())
    };
    let mut secrets: Vec<_> = app.secret_env.iter().collect();
    secrets.sort_by_key(|variable| &variable.name);
    let variables = app.env.iter().map(|(name, value)| variable(name, value));
    let variables = variables.chain(
        secrets
            .iter()
            .map(|it| secret_variable(&it.name, &it.secret, &it.key)),
    );
    let user = app.run_as_user.or((!site.assigns_user).then_some(USER));
    let mut container = json!({
        "name": "app", "image": app.image, "command": words(&app.command), "args": words(&app.args),
        "ports": [{"name": "http", "containerPort": app.port}],
        "startupProbe": probe(&app.health_path, STARTUP_PERIOD, app.startup_timeout.seconds().div_ceil(STARTUP_PERIOD)),
        "readinessProbe": probe(&app.health_path, 5, 3),
        "livenessProbe": app.liveness_path.is_some().then(|| probe(&app.liveness_path, 10, 6)),
        "securityContext": {"allowPrivilegeEscalation": false, "capabilities": (user != Some(0)).then(|| json!({"drop": ["ALL"]}))},
        "terminationMessagePolicy": "FallbackToLogsOnError",
    });
    put(&mut container, "env", variables.collect::<Json>());
    put(
        &mut container,
        "envFrom",
        app.env_from_secrets
            .iter()
            .map(|name| json!({"secretRef": {"name": name}}))
            .collect::<Json>(),
    );
    put(&mut container, "resources", app.resources.render("", 0));
    // The SCC `anyuid`, which root needs, refuses any seccomp profile.
    let seccomp = (!site.on_okd || user != Some(0)).then(|| json!({"type": "RuntimeDefault"}));
    let mut security = json!({"runAsNonRoot": user != Some(0), "seccompProfile": seccomp});
    put(&mut security, "runAsUser", user);
    let mut pod = json!({
        "enableServiceLinks": false, "automountServiceAccountToken": app.service_account_name.is_some(),
        "securityContext": security, "containers": [container],
    });
    place(
        &mut pod,
        &app.node_selector,
        &app.toleration,
        &app.service_account_name,
        &app.image_pull_secrets,
    );
    pod
}
