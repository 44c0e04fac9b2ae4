//! Reading what controllers report into types.

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value as Json;

/// Reads a status, or a part of one. What is missing or null gets its default.
///
/// A report of another shape counts as none, which never means that an object is ready.
pub fn read_status<T: DeserializeOwned + Default>(report: &Json) -> T {
    if report.is_null() {
        return T::default();
    }
    serde_json::from_value(without_nulls(report)).unwrap_or_else(|error| {
        tracing::warn!("cannot read a {}: {error}", std::any::type_name::<T>());
        T::default()
    })
}

/// A controller written in Go can send null for an empty list, map or time.
fn without_nulls(value: &Json) -> Json {
    match value {
        Json::Object(members) => members
            .iter()
            .filter(|(_, member)| !member.is_null())
            .map(|(key, member)| (key.clone(), without_nulls(member)))
            .collect(),
        Json::Array(elements) => elements.iter().map(without_nulls).collect(),
        other => other.clone(),
    }
}

/// One entry of a list of `conditions`. The default stands for a missing one, and is neither true nor false.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StatusCondition {
    /// Its type, such as `Ready`.
    #[serde(rename = "type")]
    pub kind: String,
    /// `True`, `False` or `Unknown`.
    pub status: String,
    /// One word for the cause.
    pub reason: String,
    /// The cause, for people.
    pub message: String,
    /// The generation that it is about, if its controller says so.
    pub observed_generation: Option<i64>,
}

impl StatusCondition {
    /// The one of this type among `conditions`.
    pub fn find(conditions: &[Self], kind: &str) -> Self {
        let found = conditions.iter().find(|condition| condition.kind == kind);
        found.cloned().unwrap_or_default()
    }

    /// Whether its status is `True`.
    pub fn is_true(&self) -> bool {
        self.status == "True"
    }

    /// Whether its status is `False`.
    pub fn is_false(&self) -> bool {
        self.status == "False"
    }

    /// Its reason and message, as far as it has them.
    pub fn explanation(&self) -> String {
        explanation(&self.reason, &self.message)
    }
}

/// A reason and a message, without whichever is empty.
pub fn explanation(reason: &str, message: &str) -> String {
    let mut parts = vec![reason, message.trim()];
    parts.retain(|part| !part.is_empty());
    parts.join(": ")
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[derive(Debug, Default, PartialEq, Deserialize)]
    #[serde(default)]
    struct Status {
        phase: String,
        conditions: Vec<StatusCondition>,
    }

    #[test]
    fn null_at_any_depth_reads_as_the_default() {
        let status: Status = read_status(&json!({"phase": "Up", "conditions": null}));
        assert_eq!((&*status.phase, status.conditions.len()), ("Up", 0));
        let ready = json!({"type": "Ready", "status": "True", "reason": null, "other": 1});
        let status: Status = read_status(&json!({"conditions": [ready]}));
        assert!(StatusCondition::find(&status.conditions, "Ready").is_true());
    }

    #[test]
    fn a_missing_or_misshapen_condition_is_neither_true_nor_false() {
        for report in [Json::Null, json!("True"), json!({"status": true})] {
            let condition: StatusCondition = read_status(&report);
            assert!(!condition.is_true() && !condition.is_false(), "{report}");
        }
    }
}
