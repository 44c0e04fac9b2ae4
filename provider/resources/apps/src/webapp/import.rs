//! From objects back to arguments.

use super::autoscale::{self, Autoscale};
use super::before_rollout::BeforeRollout;
use super::render::{Names, selector};
use super::spec::PULL_ALLOWANCE;
use super::{Webapp, pod, postgres};
use harmony_engine::imported;
use harmony_engine::types::Span;
use harmony_kubernetes::backend::{Address, Live};
use harmony_kubernetes::{Object, ObjectRef, fields, kinds};
use harmony_workload::exposure::{Expose, Kind};
use harmony_workload::pod::{Resources, Toleration, from_literal, import_pull_secrets};
use harmony_workload::settings::{
    PodSettings, companion, plain_variables, without_patched_elements,
};
use serde_json::{Value as Json, json};
use std::time::Duration;
use tfplugin::Diagnostic;

pub fn parts(address: &Address) -> Vec<ObjectRef> {
    let Names {
        service,
        deployment,
        certificate,
        ..
    } = Names::at(address);
    let own = [
        deployment,
        service,
        certificate,
        autoscale::reference(address),
    ];
    own.into_iter().chain(Expose::parts(address)).collect()
}

/// The container without the variables that `postgres` gives it.
fn without_database(container: &Json, secret: Option<&str>) -> Json {
    let given = secret.into_iter().flat_map(postgres::variables);
    let given: Vec<_> = given.map(|it| fields::stated(&it)).collect();
    let mut container = container.clone();
    if let Some(Json::Array(variables)) = container.get_mut("env") {
        variables.retain(|variable| !given.contains(variable));
    }
    container
}

/// Sets the arguments for its routes and its certificate.
fn publishing(address: &Address, live: &Live, arguments: &mut Json) {
    // A harmony_okd_route, say, may have the application's name.
    let mut own = live.clone();
    for kind in [kinds::ROUTE, kinds::HTTP_ROUTE] {
        if companion(kind, address, live).is_null() {
            own.objects
                .remove(&kind.named(&address.namespace, &address.name));
        }
    }
    let expose = Expose::import(address, &own);
    let issuer = live
        .get(&Names::at(address).certificate)
        .at("/spec/issuerRef");
    let issuer_of = |kind: &str| json!((issuer["kind"] == kind).then(|| &issuer["name"]));
    let kind = Kind::ALL
        .into_iter()
        .find(|it| expose["kind"] == it.as_str());
    let hosts = kind.map_or_else(Vec::new, |kind| Expose::live_hosts(kind, address, live));
    let mut aliases: Vec<_> = hosts.into_iter().skip(1).collect();
    aliases.sort_unstable();

    arguments["expose"] = kind.is_some().into();
    arguments["expose_kind"] = expose["kind"].clone();
    arguments["dns"] = expose["host"].clone();
    arguments["aliases"] = aliases.into();
    for name in [
        "ingress_class",
        "timeout",
        "tls",
        "gateway_name",
        "gateway_namespace",
        "gateway_listener",
    ] {
        arguments[name] = expose[name].clone();
    }
    arguments["tls_secret"] = json!(issuer.is_null().then_some(&expose["tls_secret"]));
    arguments["tls_issuer"] = issuer_of("Issuer");
    arguments["tls_cluster_issuer"] = issuer_of("ClusterIssuer");
}

pub fn arguments(address: &Address, live: &Live) -> Result<Webapp, Diagnostic> {
    let names = Names::at(address);
    let deployment = &without_patched_elements(live.needed(&names.deployment)?);
    let pod = deployment.at("/spec/template/spec");
    let app = pod.item("/containers", "name", pod::CONTAINER);
    if app.is_null() || *deployment.at("/spec/selector/matchLabels") != selector(&address.name) {
        let detail = "It has another selector or container than harmony gives a web application, and a selector cannot change. \
                      Import it as harmony_manifest.";
        return Err(Diagnostic::error(
            format!("Cannot import {}", names.deployment),
            detail,
        ));
    }
    let database = postgres::secret_of(pod);
    let app = &without_database(app, database);
    let words = |field| app.items(field).iter().map(from_literal).collect::<Json>();
    let deadline = Duration::from_secs(
        deployment
            .count("/spec/progressDeadlineSeconds")
            .unsigned_abs(),
    );
    let autoscaler = companion(kinds::AUTOSCALER, address, live);
    let mut arguments = json!({
        "name": address.name, "namespace": address.namespace, "image": app["image"], "image_pull_secrets": import_pull_secrets(pod),
        "port": app.at("/ports/0/containerPort"), "replicas": autoscaler.is_null().then(|| deployment.at("/spec/replicas")),
        "autoscale": (!autoscaler.is_null()).then(|| Autoscale::import(autoscaler)),
        "command": words("/command"), "args": words("/args"),
        "env": plain_variables(app).collect::<Json>(),
        "postgres": database.map(|secret| json!({"secret": secret})), "before_rollout": BeforeRollout::import(deployment),
        "health_path": app.at("/readinessProbe/httpGet/path"), "liveness_path": app.at("/livenessProbe/httpGet/path"),
        "startup_timeout": deadline.checked_sub(PULL_ALLOWANCE).filter(|left| !left.is_zero()).map(|left| Span(left).to_string()),
        "run_as_user": pod.at("/securityContext/runAsUser"), "service_account_name": pod["serviceAccountName"],
        "node_selector": pod["nodeSelector"], "toleration": Toleration::import(pod), "resources": Resources::import(app),
    });
    publishing(address, live, &mut arguments);
    PodSettings::import(deployment, app, address, live, &mut arguments);
    imported(&arguments)
}
