//! The resources that run an OKD cluster, against upstream's CRDs and stand-ins for its operators.

mod bond;
mod certificate;
mod example;
mod monitoring;
mod node_health;
mod olm;
mod route;
mod router;

use std::sync::Mutex;

use acceptance_tests::kubectl::{Kubectl, kind, name_of};
use acceptance_tests::lifecycle::Lifecycle;
use acceptance_tests::proxy::{Fault, Proxy};
use acceptance_tests::sandbox::{APPS_DOMAIN, Flavour, Pods};
use acceptance_tests::{Context, Scenario, block, items, lock, quoted, scenarios, text};
use anyhow::Result;
use serde_json::{Value, json};

pub fn all() -> Vec<Scenario> {
    let parts = [
        example::all(),
        router::all(),
        olm::all(),
        bond::all(),
        certificate::all(),
        monitoring::all(),
        node_health::all(),
        route::all(),
    ];
    parts.into_iter().flatten().collect()
}
