//! What a kubelet reports about its node.

use crate::{Object, Quantity};
use k8s_openapi::api::core::v1::NodeStatus;
use serde_json::Value as Json;
use std::collections::{BTreeMap, BTreeSet};

/// What pods can use of each of the node's resources, including what they use already.
pub fn allocatable(node: &Json) -> BTreeMap<String, Quantity> {
    let amounts = node.status::<NodeStatus>().allocatable.unwrap_or_default();
    amounts
        .into_iter()
        .filter_map(|(resource, amount)| Some((resource, amount.0.parse().ok()?)))
        .collect()
}

/// The node's IP addresses and host names.
pub fn addresses(node: &Json) -> BTreeSet<String> {
    let entries = node.status::<NodeStatus>().addresses.unwrap_or_default();
    entries.into_iter().map(|entry| entry.address).collect()
}
