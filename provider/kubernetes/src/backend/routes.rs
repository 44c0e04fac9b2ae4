//! The quirks of the kinds that publish a Service.

mod change;
mod checks;
mod parts;
mod status;
mod switch;
mod trial;
mod undo;

pub(super) use status::warnings;
pub(super) use switch::StageWrite;

use super::Desired;
use crate::{Object, ObjectRef, fields, kinds};
use serde_json::Value as Json;

/// Whether it publishes a Service outside the cluster.
pub fn is_route(reference: &ObjectRef) -> bool {
    [
        kinds::ROUTE,
        kinds::INGRESS,
        kinds::HTTP_ROUTE,
        kinds::TLS_ROUTE,
    ]
    .into_iter()
    .any(|kind| reference.is(kind))
}

/// The Services and the TLS Secrets of a route; none for any other object.
pub fn used_by(
    Desired {
        reference, body, ..
    }: &Desired,
) -> Vec<ObjectRef> {
    if !is_route(reference) {
        return Vec::new();
    }
    let secrets = parts::tls_secrets(&reference.namespace, body).into_iter();
    let secrets = secrets.map(|(secret, _)| secret);
    secrets
        .chain(parts::services(&reference.namespace, body))
        .collect()
}

/// Whether writing `desired` changes the host of a live Route. OKD lets a tenant choose that host but
/// not change it.
pub fn changes_live_host(desired: &Desired, before: &Json, live: &Json) -> bool {
    let was_ours = || {
        !before.at("/spec/host").is_null() || !fields::applied(live).at("/f:spec/f:host").is_null()
    };
    let changes = || match desired.body.at("/spec/host") {
        Json::Null => was_ours(),
        host => host != live.at("/spec/host"),
    };
    desired.reference.is(kinds::ROUTE) && !live.is_null() && changes()
}

/// Whether a live Route cannot become `desired` in place. OKD ignores the removal of a host, and refuses another
/// wildcard policy.
pub fn must_remake(desired: &Desired, before: &Json, live: &Json) -> bool {
    let loses_host =
        changes_live_host(desired, before, live) && desired.body.at("/spec/host").is_null();
    let changes_policy = desired.reference.is(kinds::ROUTE)
        && !live.is_null()
        && !desired.body.at("/spec/wildcardPolicy").is_null()
        && parts::is_wildcard(&desired.body) != parts::is_wildcard(live);
    loses_host || changes_policy
}

/// Whether a route of any kind will get another host than it has in the state.
pub fn changes_stored_host(desired: &Desired, stored: &Json) -> bool {
    ["/spec/host", "/spec/rules/0/host", "/spec/hostnames/0"]
        .iter()
        .any(|at| desired.body.at(at) != stored.at(at))
}

/// The private key in a Route, which is as secret as the data of a Secret.
pub fn private_key<'a>(reference: &ObjectRef, object: &'a mut Json) -> Option<&'a mut Json> {
    if reference.is(kinds::ROUTE) {
        object.pointer_mut("/spec/tls/key")
    } else {
        None
    }
}
