//! What models and gateways share in how they are labelled and published.

use harmony_engine::{Change, Definition};
use harmony_kubernetes::backend::{Address, Desired, Live};
use harmony_workload::exposure::{Expose, Kind};
use serde_json::Value as Json;

/// The port of the OpenAI API.
pub const PORT: u16 = 8000;

/// OKD's router would pick a pod at random and keep a client on it, which loads pods unevenly when answers are long.
const BALANCING: [(&str, &str); 2] = [
    ("haproxy.router.openshift.io/balance", "leastconn"),
    ("haproxy.router.openshift.io/disable_cookies", "true"),
];

pub fn internal_url(address: &Address) -> String {
    format!(
        "http://{}.{}.svc:{PORT}/v1",
        address.name, address.namespace
    )
}

/// `None` while a router has yet to pick the host.
pub fn url(address: &Address, expose: Option<&Expose>, live: &Live) -> Option<String> {
    match expose {
        Some(expose) => expose.origin(address, live).map(|origin| origin + "/v1"),
        None => Some(internal_url(address)),
    }
}

/// Plans the outputs `internal_url` and `url`, as far as the arguments give them.
pub fn plan_urls<D: Definition>(
    address: &Address,
    expose: Option<&Expose>,
    change: &mut Change<'_, '_, D>,
) {
    change.derive(
        &["name", "namespace"],
        "internal_url",
        &internal_url(address),
    );
    if let Some(url) = url(address, expose, &Live::default()) {
        change.derive(&["name", "namespace", "expose"], "url", &url);
    }
}

/// Has a Route or Ingress balance by least connections, unless its `annotations` say otherwise.
pub fn balance(route: &mut Desired, expose: &Expose) {
    if expose.kind == Kind::Gateway {
        return;
    }
    for (key, value) in BALANCING {
        let annotation = &mut route.body["metadata"]["annotations"][key];
        if annotation.is_null() {
            *annotation = value.into();
        }
    }
}

/// The inverse of [`balance`], for an import.
pub fn drop_balancing(expose: &mut Option<Expose>) {
    if let Some(expose) = expose {
        let annotations = &mut expose.annotations;
        annotations.retain(|key, value| !BALANCING.contains(&(&***key, &**value)));
    }
}

/// Gives each object the labels in `selector`, and our name as its manager. An object's own labels win.
pub fn label<'a>(objects: impl IntoIterator<Item = &'a mut Desired>, selector: &Json) {
    for object in objects {
        let mut labels = selector.clone();
        labels["app.kubernetes.io/managed-by"] = "harmony".into();
        let own = &mut object.body["metadata"]["labels"];
        for (key, value) in own.as_object().into_iter().flatten() {
            labels[key] = value.clone();
        }
        *own = labels;
    }
}
