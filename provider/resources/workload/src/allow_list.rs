//! The networks that may connect through an OKD Route.

use harmony_engine::types::Network;
use harmony_kubernetes::Object;
use serde_json::{Value as Json, json};
use tfplugin::Parsed;

/// The annotation that routers read from OKD 4.18 on. Where a Route has both, this one counts.
pub const CURRENT_NAME: &str = "haproxy.router.openshift.io/ip_allowlist";
/// The annotation that all routers read. Without it, an older router would let everyone in.
pub const OLD_NAME: &str = "haproxy.router.openshift.io/ip_whitelist";

/// A Route's annotations for these networks. There are none if it allows everyone.
pub fn annotations(networks: &[Parsed<Network>]) -> Json {
    let networks: Vec<_> = networks.iter().map(ToString::to_string).collect();
    match networks.join(" ") {
        list if list.is_empty() => json!({}),
        list => json!({CURRENT_NAME: list, OLD_NAME: list}),
    }
}

/// The inverse of [`annotations`].
pub fn allowed_by(route: &Json) -> Vec<&str> {
    let list = match route.annotation(CURRENT_NAME) {
        "" => route.annotation(OLD_NAME),
        list => list,
    };
    list.split_whitespace().collect()
}
