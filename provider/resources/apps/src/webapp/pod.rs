//! The pod template.

use super::postgres;
use super::render::{Site, selector};
use super::spec::App;
use harmony_workload::pod::{http_probe, literal, place, variable};
use harmony_workload::{pause, put, settings};
use serde_json::{Value as Json, json};

pub const CONTAINER: &str = "app";
pub const USER: u32 = 65532;
const PAUSE_SECONDS: u64 = 5;
const STARTUP_PERIOD: u64 = 2;

pub fn pause_before_stop() -> Json {
    pause::hook(PAUSE_SECONDS)
}

/// `host` is sent in place of the pod's address, which many frameworks refuse.
fn probe(path: &Option<String>, host: Option<&str>, period: u64, failures: u64) -> Json {
    let mut probe = http_probe(path.as_deref().unwrap_or_default(), period, failures);
    if path.is_none() {
        (probe["httpGet"], probe["tcpSocket"]) = (Json::Null, json!({"port": "http"}));
    } else if let Some(host) = host {
        probe["httpGet"]["httpHeaders"] = json!([{"name": "Host", "value": host}]);
    }
    probe
}

/// A variable that an argument sets wins over the database's.
fn variables(app: &App) -> Json {
    let own = app.env.keys().map(|name| &***name);
    let own: Vec<_> = own
        .chain(app.pod.variable_names().map(|(name, _)| name))
        .collect();
    let database = app.postgres.iter();
    let database = database
        .flat_map(|it| postgres::variables(&it.secret))
        .filter(|variable| own.iter().all(|name| variable["name"] != *name));
    let plain = app.env.iter().map(|(name, value)| variable(name, value));
    plain.chain(database).collect()
}

fn container(app: &App, site: &Site<'_>, user: Option<u32>, has_defaults: bool) -> Json {
    let words = |words: &[String]| {
        (!words.is_empty()).then(|| words.iter().map(|word| literal(word)).collect::<Json>())
    };
    let host = site.host.as_ref().filter(|_| has_defaults).map(|it| &***it);
    let startup_failures = app.startup_timeout.seconds().div_ceil(STARTUP_PERIOD);
    let mut container = json!({
        "name": CONTAINER, "image": app.image, "command": words(&app.command), "args": words(&app.args),
        "ports": [{"name": "http", "containerPort": app.port}],
        "startupProbe": probe(&app.health_path, host, STARTUP_PERIOD, startup_failures),
        "readinessProbe": probe(&app.health_path, host, 5, 3),
        "livenessProbe": app.liveness_path.is_some().then(|| probe(&app.liveness_path, host, 10, 6)),
        "securityContext": {"allowPrivilegeEscalation": false, "capabilities": (user != Some(0)).then(|| json!({"drop": ["ALL"]}))},
        "terminationMessagePolicy": "FallbackToLogsOnError",
    });
    put(&mut container, "env", variables(app));
    put(&mut container, "resources", app.resources.render("", 0));
    if has_defaults && site.has_sleep_hook {
        container["lifecycle"] = json!({"preStop": pause_before_stop()});
    }
    container
}

/// See [`settings::PodDefaults`] for `has_defaults`.
pub fn template(app: &App, site: &Site<'_>, has_defaults: bool) -> Json {
    let labels = selector(&app.name);
    let user = app.run_as_user.or((!site.assigns_user).then_some(USER));
    // The SCC `anyuid`, which root needs, refuses any seccomp profile.
    let seccomp = (!site.on_okd || user != Some(0)).then(|| json!({"type": "RuntimeDefault"}));
    let mut security = json!({"runAsNonRoot": user != Some(0), "seccompProfile": seccomp});
    put(&mut security, "runAsUser", user);
    // A new volume belongs to root.
    if app.pod.volume.iter().any(|it| it.secret.is_none()) {
        put(&mut security, "fsGroup", user.filter(|user| *user != 0));
        security["fsGroupChangePolicy"] = "OnRootMismatch".into();
    }
    let mut pod = json!({
        "enableServiceLinks": false, "automountServiceAccountToken": app.service_account_name.is_some(),
        "securityContext": security, "containers": [container(app, site, user, has_defaults)],
    });
    place(
        &mut pod,
        &app.node_selector,
        &app.toleration,
        &app.service_account_name,
        &app.image_pull_secrets,
    );
    if let Some(postgres) = &app.postgres {
        postgres.mount(&mut pod);
    }
    if has_defaults {
        settings::spread(&mut pod, &labels);
    }
    let template = json!({"metadata": {"labels": labels}, "spec": pod});
    let mut template = app.pod.complete(template, site.address, &app.restart_on);
    pause::drop_if_out_of_time(&mut template, PAUSE_SECONDS);
    template
}
