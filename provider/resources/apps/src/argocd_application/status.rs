//! What Argo CD reports of an Application. None of it has a generation, and its parts are written at
//! different times.

use harmony_kubernetes::Object;
use serde::Deserialize;
use serde_json::Value as Json;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ApplicationStatus {
    pub sync: Comparison,
    pub health: Health,
    pub resources: Vec<DeployedObject>,
    /// When the comparison was made, in RFC 3339.
    pub reconciled_at: String,
    /// The running sync, or else the last.
    #[serde(rename = "operationState")]
    pub last_sync: Option<SyncRun>,
}

/// How the live objects compare with the source.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Comparison {
    /// `Synced`, `OutOfSync` or `Unknown`.
    pub status: String,
    pub revision: String,
    compared_to: ComparedTo,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ComparedTo {
    source: Json,
    destination: Json,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Health {
    /// Such as `Healthy`, `Progressing` or `Degraded`; empty for a kind without a health check.
    pub status: String,
    pub message: String,
}

/// An object in a comparison, or in the result of a sync.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DeployedObject {
    pub kind: String,
    pub namespace: String,
    pub name: String,
    pub status: String,
    pub health: Health,
    pub requires_pruning: bool,
    pub hook_phase: String,
    pub message: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SyncRun {
    phase: String,
    pub message: String,
    started_at: String,
    pub finished_at: String,
    operation: Operation,
    #[serde(rename = "syncResult")]
    pub result: SyncResult,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Operation {
    sync: SyncRequest,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct SyncRequest {
    source: Json,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct SyncResult {
    source: Json,
    pub revision: String,
    pub resources: Vec<DeployedObject>,
}

impl ApplicationStatus {
    pub fn of(application: &Json) -> Self {
        application.status()
    }

    /// Whether the sync and health status are about the application's current source and destination.
    pub fn is_about(&self, application: &Json) -> bool {
        let (spec, compared) = (&application["spec"], &self.sync.compared_to);
        // Older releases fill in whichever of the server and the name is missing.
        let mut destination = spec["destination"].as_object().into_iter().flatten();
        without_blanks(&compared.source) == without_blanks(&spec["source"])
            && destination.all(|(field, value)| compared.destination[field] == *value)
    }

    /// What tells the last sync from any other, if it has ended.
    pub fn finished_sync(&self) -> Option<String> {
        let sync = self.last_sync.as_ref().filter(|sync| sync.has_ended())?;
        Some(format!("{} {}", sync.started_at, sync.result.source))
    }
}

impl SyncRun {
    pub fn has_ended(&self) -> bool {
        self.phase == "Succeeded" || self.has_failed()
    }

    pub fn has_failed(&self) -> bool {
        is_failure(&self.phase)
    }

    /// Whether it used the application's current source, or does not say which.
    pub fn is_about(&self, application: &Json) -> bool {
        let mut sources = [&self.result.source, &self.operation.sync.source].into_iter();
        let source = sources.find(|source| !source.is_null());
        source.is_none_or(|source| {
            without_blanks(source) == without_blanks(application.at("/spec/source"))
        })
    }
}

impl DeployedObject {
    /// In the result of a sync: whether it could not be applied, or is a hook that failed.
    pub fn has_failed(&self) -> bool {
        self.status == "SyncFailed" || is_failure(&self.hook_phase)
    }

    pub fn is_out_of_sync(&self) -> bool {
        self.status == "OutOfSync"
    }
}

fn is_failure(phase: &str) -> bool {
    matches!(phase, "Failed" | "Error")
}

/// Without the empty and false fields, which Argo CD drops.
fn without_blanks(value: &Json) -> Json {
    let is_blank = |value: &Json| {
        value.is_null()
            || *value == false
            || *value == ""
            || value.as_array().is_some_and(Vec::is_empty)
    };
    match value {
        Json::Object(members) => {
            let kept: serde_json::Map<_, _> = members
                .iter()
                .map(|(key, it)| (key.clone(), without_blanks(it)))
                .filter(|(_, it)| !is_blank(it))
                .collect();
            if kept.is_empty() {
                Json::Null
            } else {
                kept.into()
            }
        }
        Json::Array(elements) => elements.iter().map(without_blanks).collect(),
        other => other.clone(),
    }
}
