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

    /// Why OLM cannot run the catalog, or cannot reach it.
    pub fn failure(&self) -> Option<String> {
        match &*self.connection_state.last_observed_state {
            _ if !self.reason.is_empty() => Some(explanation(&self.reason, &self.message)),
            state @ "TRANSIENT_FAILURE" => Some(format!("Its connection is in the state {state}.")),
            _ => None,
        }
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
    /// `UpgradePending` while the current CSV does not exist.
    pub state: String,
}

impl SubscriptionStatus {
    pub fn of(subscription: &Json) -> Self {
        subscription.status()
    }

    /// The CSV that is installed. By OLM's own rule that is the current one as soon as it `exists`, but a busy OLM can take
    /// minutes to say so.
    pub fn installed(&self, exists: impl Fn(&str) -> bool) -> &str {
        if exists(&self.current_csv) {
            &self.current_csv
        } else {
            &self.installed_csv
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Reference {
    pub kind: String,
    pub name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CsvStatus {
    pub phase: String,
    pub reason: String,
    pub message: String,
    requirement_status: Vec<Requirement>,
}

/// Something that a CSV needs, such as a CRD, a service account or a version of Kubernetes.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Requirement {
    pub kind: String,
    name: String,
    status: String,
    message: String,
}

impl CsvStatus {
    pub fn of(csv: &Json) -> Self {
        csv.status()
    }

    /// Its reason and message, with a line for each requirement that holds it up.
    pub fn explanation(&self) -> String {
        let lines = self
            .unmet()
            .map(|it| format!("\n{} {}: {}", it.kind, it.name, it.message));
        explanation(&self.reason, &self.message) + &lines.collect::<String>()
    }

    pub fn unmet(&self) -> impl Iterator<Item = &Requirement> {
        let all = self.requirement_status.iter();
        all.filter(|it| self.reason == "RequirementsNotMet" && it.status != "Present")
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct InstallPlanStatus {
    pub phase: String,
    /// Why a step has failed, which OLM repeats for a minute before it fails the plan.
    pub message: String,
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
