//! What a kubelet reports about its node.

use crate::{Object, Quantity, read_status};
use k8s_openapi::api::core::v1::NodeAddress;
use serde_json::Value as Json;
use std::collections::{BTreeMap, BTreeSet};

/// What pods can use of each of the node's resources, including what they use already.
pub fn allocatable(node: &Json) -> BTreeMap<String, Quantity> {
    let amounts: BTreeMap<String, String> = read_status(node.at("/status/allocatable"));
    amounts
        .into_iter()
        .filter_map(|(resource, amount)| Some((resource, amount.parse().ok()?)))
        .collect()
}

/// The node's IP addresses and host names.
pub fn addresses(node: &Json) -> BTreeSet<String> {
    let entries: Vec<NodeAddress> = read_status(node.at("/status/addresses"));
    entries.into_iter().map(|entry| entry.address).collect()
}
