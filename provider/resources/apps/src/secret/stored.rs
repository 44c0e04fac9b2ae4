//! The Secret's annotations, and what they and `managedFields` say about its keys.

use super::KubernetesSecret;
use super::spec::default_type;
use harmony_kubernetes::{Object, fields};
use serde_json::{Value as Json, json};

/// The arguments that are not secret, as JSON.
const ARGUMENTS: &str = "harmony/arguments";
/// The keys of the write-only values, with spaces between them.
pub const GIVEN_KEYS: &str = "harmony/given-keys";
pub const REVISION: &str = "harmony/revision";
/// The revision of an imported Secret, until harmony changes a value.
const IMPORTED: &str = "imported";

/// The Secret without its data. It has no annotation if the arguments are those of an imported one.
pub fn body(secret: &KubernetesSecret) -> Json {
    let mut arguments = json!({"data_wo_version": secret.data_wo_version});
    harmony_workload::put(&mut arguments, "generate", &secret.generate);
    harmony_workload::put(&mut arguments, "peer_clusters", &secret.peer_clusters);
    harmony_workload::put(&mut arguments, "registry", secret.logins());
    arguments["generation"] = (secret.generation != 1).then_some(secret.generation).into();
    let arguments = fields::stated(&arguments);
    let mut body = json!({"type": secret.effective_type()});
    if arguments != json!({}) {
        body["metadata"]["annotations"][ARGUMENTS] = arguments.to_string().into();
    }
    body
}

/// Removes what only a commit knows.
pub fn hide(secret: &mut Json) {
    secret.as_object_mut().map(|it| it.remove("data"));
    if let Some(Json::Object(metadata)) = secret.get_mut("metadata") {
        if let Some(Json::Object(annotations)) = metadata.get_mut("annotations") {
            annotations.retain(|key, _| key != GIVEN_KEYS && key != REVISION);
        }
        metadata.retain(|_, field| *field != json!({}));
    }
}

/// A live Secret, or null.
#[derive(Clone, Copy)]
pub struct Stored<'a>(pub &'a Json);

impl<'a> Stored<'a> {
    fn written_arguments(self) -> Json {
        let arguments = serde_json::from_str(self.0.annotation(ARGUMENTS)).ok();
        arguments.filter(Json::is_object).unwrap_or(json!({}))
    }

    /// The arguments for an import.
    pub fn arguments(self) -> Json {
        let mut arguments = self.written_arguments();
        let default = default_type(!arguments.items("/registry").is_empty());
        arguments["type"] = json!(self.0["type"].as_str().filter(|it| *it != default));
        arguments["name"] = self.0.name().into();
        arguments["namespace"] = self.0.text("/metadata/namespace").into();
        arguments
    }

    pub fn revision(self) -> &'a str {
        match self.0.annotation(REVISION) {
            "" => IMPORTED,
            revision => revision,
        }
    }

    pub fn generation(self) -> u64 {
        self.written_arguments()["generation"].as_u64().unwrap_or(1)
    }

    /// In base64.
    pub fn value(self, key: &str) -> Option<&'a str> {
        self.0["data"][key].as_str()
    }

    /// The keys whose values harmony has written, and nobody has changed since.
    pub fn intact_keys(self) -> impl Iterator<Item = &'a str> {
        let ours = fields::applied(self.0)["f:data"].as_object();
        let keys = ours.into_iter().flatten();
        keys.filter_map(|(key, _)| key.strip_prefix("f:"))
    }

    pub fn is_intact(self, key: &str) -> bool {
        self.intact_keys().any(|it| it == key)
    }

    pub fn generated_keys(self) -> Vec<String> {
        serde_json::from_value(self.written_arguments()["generate"].take()).unwrap_or_default()
    }

    /// Those that someone has deleted, and those that someone has changed.
    pub fn damaged_generated_keys(self) -> (Vec<String>, Vec<String>) {
        let keys = self.generated_keys().into_iter();
        keys.filter(|key| !self.is_intact(key))
            .partition(|key| self.value(key).is_none())
    }

    /// The given keys that someone has changed or deleted.
    pub fn damaged_given_keys(self) -> Vec<String> {
        let keys = self.0.annotation(GIVEN_KEYS).split_whitespace();
        let damaged = keys.filter(|key| !self.is_intact(key));
        damaged.map(Into::into).collect()
    }

    /// Whether its given values are those of `secret`, as far as the arguments that are not secret can tell.
    pub fn has_version_of(self, secret: &KubernetesSecret) -> bool {
        let written = self.written_arguments();
        written["data_wo_version"] == json!(secret.data_wo_version)
            && written.items("/registry") == secret.logins().items("")
    }

    /// Whether it was last written with these arguments.
    pub fn is_of(self, secret: &KubernetesSecret) -> bool {
        self.0.annotation(ARGUMENTS) == body(secret).annotation(ARGUMENTS)
    }
}
