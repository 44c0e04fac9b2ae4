//! Checks across arguments. Each runs as soon as its own arguments are known.

use super::autoscale::Autoscale;
use super::{pod, postgres};
use harmony_engine::types::Span;
use harmony_kubernetes::types::{DnsLabel, Environment, Host, ObjectName};
use harmony_workload::exposure::{self, Kind};
use harmony_workload::pod::Resources;
use harmony_workload::settings::{PodSettings, Reserved};
use std::collections::BTreeSet;
use tfplugin::{Diagnostic, Path};

const RESERVED: Reserved<'static> = Reserved {
    container: pod::CONTAINER,
    labels: &["app.kubernetes.io/name", "app.kubernetes.io/component"],
    paths: &[postgres::FOLDER],
    claims: &[],
};

pub fn usable_paths(health: &Option<String>, liveness: &Option<String>) -> Result<(), Diagnostic> {
    [("health_path", health), ("liveness_path", liveness)]
        .into_iter()
        .try_for_each(|(argument, path)| match path {
            Some(path) if !path.starts_with('/') || path.contains(char::is_whitespace) => {
                Diagnostic::invalid(
                    argument,
                    "Give a path such as \"/healthz\", with no host or spaces.",
                )
            }
            _ => Ok(()),
        })
}

pub fn usable_startup(timeout: &Span) -> Result<(), Diagnostic> {
    if timeout.seconds() < 2 {
        Diagnostic::invalid("startup_timeout", "Give at least \"2s\".")
    } else {
        Ok(())
    }
}

pub fn fits_the_pod(port: &u16, pod: &PodSettings) -> Result<(), Diagnostic> {
    pod.check(&RESERVED, *port)
}

/// The database's variables count also without `postgres`, whose Secret is often unknown in a plan.
pub fn usable_variables(env: &Environment, pod: &PodSettings) -> Result<(), Diagnostic> {
    pod.check_variables(env, &Vec::from_iter(postgres::variable_names()))
}

pub fn volumes_fit(
    replicas: &u32,
    autoscale: &Option<Autoscale>,
    pod: &PodSettings,
) -> Result<(), Diagnostic> {
    match autoscale {
        Some(autoscale) => pod.check_pod_count(autoscale.max, "autoscale.max"),
        None => pod.check_pod_count(*replicas, "replicas"),
    }
}

pub fn can_scale(
    replicas: &u32,
    autoscale: &Option<Autoscale>,
    resources: &Resources,
) -> Result<(), Diagnostic> {
    // A limit is also the default of its request.
    let has_request = resources.cpu_request.is_some() || resources.cpu_limit.is_some();
    match autoscale {
        Some(_) if *replicas != 1 => Diagnostic::invalid(
            "replicas",
            "`autoscale` chooses the number of pods. Remove `replicas`, and set `min` there.",
        ),
        Some(_) if !has_request => Diagnostic::invalid(
            "autoscale.cpu",
            "It is a share of the pods' CPU request, and they have none. Set `cpu_request` in `resources`.",
        ),
        _ => Ok(()),
    }
}

pub fn distinct_hosts(dns: &Option<Host>, aliases: &[Host]) -> Result<(), Diagnostic> {
    let mut hosts = BTreeSet::from_iter(dns);
    match aliases.iter().position(|alias| !hosts.insert(alias)) {
        Some(index) => Diagnostic::invalid(
            Path::from("aliases").index(index),
            format!(
                "{} is listed twice, or is the application's own host.",
                aliases[index]
            ),
        ),
        None => Ok(()),
    }
}

type Named = Option<ObjectName>;

pub fn one_certificate(
    expose: &bool,
    tls: &bool,
    secret: &Named,
    issuer: &Named,
    cluster_issuer: &Named,
) -> Result<(), Diagnostic> {
    let sources = [
        ("tls_secret", secret),
        ("tls_issuer", issuer),
        ("tls_cluster_issuer", cluster_issuer),
    ];
    match sources
        .into_iter()
        .filter(|(_, source)| source.is_some())
        .map(|(argument, _)| argument)
        .collect::<Vec<_>>()[..]
    {
        [first, second, ..] => Diagnostic::invalid(
            second,
            format!("The certificate already comes from `{first}`."),
        ),
        [only] if !(*expose && *tls) => {
            Diagnostic::invalid(only, "With `expose` or `tls` off, no certificate is used.")
        }
        _ => Ok(()),
    }
}

pub fn exposed(
    expose: &bool,
    kind: &Kind,
    dns: &Option<Host>,
    aliases: &[Host],
    class: &Named,
) -> Result<(), Diagnostic> {
    let arguments = [
        ("expose_kind", *kind != Kind::Ingress),
        ("dns", dns.is_some()),
        ("aliases", !aliases.is_empty()),
        ("ingress_class", class.is_some()),
    ];
    match arguments.into_iter().find(|(_, is_set)| *is_set && !expose) {
        Some((argument, _)) => Diagnostic::invalid(
            argument,
            "With `expose = false` there is no Ingress or other route.",
        ),
        None => Ok(()),
    }
}

pub fn ingress_only(
    kind: &Kind,
    class: &Named,
    secret: &Named,
    issuer: &Named,
    cluster_issuer: &Named,
) -> Result<(), Diagnostic> {
    let arguments = [
        ("ingress_class", class.is_some()),
        ("tls_secret", secret.is_some()),
        ("tls_issuer", issuer.is_some()),
        ("tls_cluster_issuer", cluster_issuer.is_some()),
    ];
    exposure::only_for(Kind::Ingress, ("expose_kind", *kind), &arguments)
}

pub fn gateway_only(
    kind: &Kind,
    name: &Named,
    namespace: &Option<DnsLabel>,
    listener: &Named,
) -> Result<(), Diagnostic> {
    exposure::check_gateway(("expose_kind", *kind), name, namespace, listener)
}
