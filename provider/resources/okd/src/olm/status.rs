//! What OLM reports of its objects. None of it has a generation.

use harmony_kubernetes::{Object, explanation};
use serde::Deserialize;
use serde_json::Value as Json;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CatalogStatus {
    /// Set only while OLM cannot run the catalog.
    pub reason: String,
    pub message: String,
    pub connection_state: ConnectionState,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ConnectionState {
    /// A gRPC state, such as `READY` or `TRANSIENT_FAILURE`.
    pub last_observed_state: String,
}

impl CatalogStatus {
    pub fn of(catalog: &Json) -> Self {
        catalog.status()
    }

    pub fn is_connected(&self) -> bool {
        self.connection_state.last_observed_state == "READY"
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SubscriptionStatus {
    #[serde(rename = "installedCSV")]
    pub installed_csv: String,
    /// The CSV that OLM works towards. It equals the installed one when no upgrade is pending.
    #[serde(rename = "currentCSV")]
    pub current_csv: String,
    pub install_plan_ref: Reference,
}

impl SubscriptionStatus {
    pub fn of(subscription: &Json) -> Self {
        subscription.status()
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Reference {
    pub kind: String,
    pub name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct CsvStatus {
    pub phase: String,
    pub reason: String,
    pub message: String,
}

impl CsvStatus {
    pub fn of(csv: &Json) -> Self {
        csv.status()
    }

    pub fn explanation(&self) -> String {
        explanation(&self.reason, &self.message)
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct InstallPlanStatus {
    pub phase: String,
    #[serde(rename = "plan")]
    pub steps: Vec<InstallStep>,
}

/// One object that an InstallPlan makes.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct InstallStep {
    /// The CSV that needs it.
    pub resolving: String,
    pub resource: Reference,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct OperatorGroupStatus {
    /// Those that its selector matches. An empty name stands for all.
    pub namespaces: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PackageStatus {
    pub default_channel: String,
    pub channels: Vec<PackageChannel>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct PackageChannel {
    pub name: String,
    #[serde(rename = "currentCSV")]
    pub head_csv: String,
    #[serde(rename = "currentCSVDesc")]
    pub head: CsvDescription,
    pub entries: Vec<ChannelEntry>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CsvDescription {
    pub version: String,
    pub install_modes: Vec<InstallMode>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct InstallMode {
    #[serde(rename = "type")]
    pub name: String,
    pub supported: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ChannelEntry {
    /// Of its CSV.
    pub name: String,
    pub version: String,
}
