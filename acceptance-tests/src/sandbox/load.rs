//! How busy the models of a namespace are said to be. KEDA's stand-in scales by it, and the real Prometheus scrapes it.

use crate::kubectl::Watched;
use crate::text;

/// On a namespace: the requests, running and waiting, that each of its models has over all its replicas.
pub(super) const ANNOTATION: &str = "sandbox.harmony.test/requests";

pub(super) fn of(namespaces: &Watched, name: &str) -> u64 {
    let namespace = namespaces.get("", name).unwrap_or_default();
    text(&namespace["metadata"]["annotations"][ANNOTATION])
        .parse()
        .unwrap_or(0)
}
