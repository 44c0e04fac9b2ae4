//! How busy the models of a namespace are said to be. KEDA's stand-in scales by it, and the real Prometheus scrapes it.

use serde_json::Value;

use crate::text;

/// On a namespace: the requests, running and waiting, that each of its models has over all its replicas.
pub(super) const ANNOTATION: &str = "sandbox.harmony.test/requests";

pub(super) fn of(namespace: &Value) -> u64 {
    text(&namespace["metadata"]["annotations"][ANNOTATION])
        .parse()
        .unwrap_or(0)
}
