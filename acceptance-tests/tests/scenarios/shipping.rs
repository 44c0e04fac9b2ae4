//! Argo CD, web applications and NATS certificates.

mod argocd;
mod chart;
mod nats;
mod nats_server;
mod webapp;

use acceptance_tests::kubectl::{Kubectl, kind, name_of};
use acceptance_tests::lifecycle::Lifecycle;
use acceptance_tests::proxy::{Fault, Proxy};
use acceptance_tests::sandbox::{APPS_DOMAIN, Flavour, Pods};
use acceptance_tests::{Context, Scenario, block, eventually, items, quoted, scenarios, text};
use anyhow::Result;
use serde_json::{Value, json};

pub fn all() -> Vec<Scenario> {
    [argocd::all(), webapp::all(), chart::all(), nats::all()]
        .into_iter()
        .flatten()
        .collect()
}
