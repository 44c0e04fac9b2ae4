//! `pod_patch`.

mod merge;
#[cfg(test)]
mod tests;

use super::Reserved;
use harmony_kubernetes::Object;
use serde_json::{Value as Json, json};
use std::fmt;
use std::str::FromStr;
use tfplugin::Diagnostic;

const PROBES: [&str; 3] = ["startupProbe", "readinessProbe", "livenessProbe"];

/// A strategic merge patch for a pod template.
pub struct PodPatch {
    text: String,
    patch: Json,
}

/// Text that is no patch for a pod template. No variant quotes a value, which may be secret.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each variant's message says what it is")]
pub enum BadPatch {
    #[error("It is not YAML or JSON: {0}")]
    Syntax(Box<serde_saphyr::Error>),
    #[error("It must be a map with `metadata` or `spec`, as a pod template is.")]
    NoTemplate,
    #[error("It patches the pod template and not the Deployment. Give what is below `template`.")]
    Deployment,
    #[error("`{0}` must be a map.")]
    NoMap(&'static str),
    #[error("`{0}` must be a list of maps, each with the `{1}` by which it is merged.")]
    NoMergeKey(String, &'static str),
    #[error(
        "{0} is not supported. Use `$patch: delete`, `$patch: replace`, or null to remove a field."
    )]
    Directive(String),
}

impl FromStr for PodPatch {
    type Err = BadPatch;

    fn from_str(text: &str) -> Result<Self, BadPatch> {
        // As kubectl reads `defaultMode: 0644`.
        let options = serde_saphyr::options! { with_snippet: false, legacy_octal_numbers: true };
        let mut patch: Json = serde_saphyr::from_str_with_options(text, options)
            .map_err(|error| BadPatch::Syntax(error.into()))?;
        let fields = patch.as_object().ok_or(BadPatch::NoTemplate)?;
        let is_template_field = |name: &String| name == "metadata" || name == "spec";
        if patch["spec"].get("template").is_some() || fields.contains_key("template") {
            return Err(BadPatch::Deployment);
        } else if !fields.keys().any(is_template_field) {
            patch = json!({"spec": patch});
        } else if !fields.keys().all(is_template_field) {
            return Err(BadPatch::NoTemplate);
        }
        for field in [
            "metadata",
            "metadata.labels",
            "metadata.annotations",
            "spec",
        ] {
            let value = patch.pointer(&format!("/{}", field.replace('.', "/")));
            if value.is_some_and(|it| !it.is_object()) {
                return Err(BadPatch::NoMap(field));
            }
        }
        merge::validate(&patch)?;
        Ok(Self {
            text: text.to_owned(),
            patch,
        })
    }
}

impl fmt::Display for PodPatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl PodPatch {
    pub(super) fn applied_to(&self, mut template: Json) -> Json {
        merge::merge(&mut template, &self.patch);
        template
    }

    pub(super) fn remove_elements_from(&self, template: &mut Json) {
        merge::remove_elements(template, &self.patch);
    }

    /// Refuses a patch after which the Deployment, the Service or the probes would not find the pods or their port.
    pub(super) fn check(&self, reserved: &Reserved<'_>, port: u16) -> Result<(), Diagnostic> {
        match self.objection(reserved, port) {
            Some(detail) => Diagnostic::invalid("pod_patch", detail),
            None => Ok(()),
        }
    }

    fn objection(&self, reserved: &Reserved<'_>, port: u16) -> Option<String> {
        // No label can have this value, so any patch of one shows.
        const UNTOUCHED: &str = "(untouched)";
        let name = reserved.container;
        let labels: Json = reserved.labels.iter().map(|it| (*it, UNTOUCHED)).collect();
        let container = json!({"name": name, "image": UNTOUCHED, "ports": [{"name": "http", "containerPort": port}]});
        let patched = self.applied_to(
            json!({"metadata": {"labels": labels}, "spec": {"containers": [container]}}),
        );

        let mut labels = reserved.labels.iter();
        if let Some(key) = labels.find(|key| patched.label(key) != UNTOUCHED) {
            return Some(format!(
                "It changes the label \"{key}\", which is in the selector by which the pods are found."
            ));
        }
        let containers = patched.items("/spec/containers");
        let own = patched.at("/spec/containers/0");
        if own["name"] != name {
            return Some(format!(
                "It removes the container {name:?}, or puts another before it."
            ));
        }
        if let Some(other) = containers.iter().find(|it| it["image"].is_null()) {
            return Some(format!(
                "It leaves the container {} without an `image`. The resource's own container is called {name:?}.",
                other["name"]
            ));
        }
        let all_ports = containers.iter().flat_map(|it| it.items("/ports"));
        if own.item("/ports", "name", "http")["containerPort"] != port
            || all_ports.filter(|it| it["name"] == "http").count() > 1
        {
            return Some(format!(
                "It changes the port called \"http\", which is {port} and which the probes and the Service use."
            ));
        }
        PROBES.iter().find_map(|probe| {
            let target = undeclared_port(&patched, &own[probe])?;
            Some(format!(
                "It points the {probe} at port {target}, which is not among the container's `ports`. Use \"http\", or \
                 add that port."
            ))
        })
    }
}

/// The port that a probe of the first container asks, if no container declares that. A name counts only in its own.
fn undeclared_port<'a>(template: &Json, probe: &'a Json) -> Option<&'a Json> {
    let handlers = ["httpGet", "tcpSocket", "grpc"];
    let target = handlers.iter().find_map(|it| probe[it].get("port"))?;
    let containers = template.items("/spec/containers").iter();
    let mut all = containers.flat_map(|it| it.items("/ports"));
    let mut own = template.items("/spec/containers/0/ports").iter();
    let is_declared = all.any(|it| it["containerPort"] == *target)
        || own.any(|it| target.is_string() && it["name"] == *target);
    (!is_declared).then_some(target)
}
