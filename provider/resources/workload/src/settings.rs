//! The pod arguments that web applications and models share.
//!
//! A resource renders its own pod template, with one container. [`PodSettings::complete`] adds these arguments to it.

mod defaults;
mod files;
mod import;
mod mount_path;
mod network;
mod patch;
mod variables;
mod volumes;

pub use defaults::{PodDefaults, disruption_budget, has_defaults, mark_defaults, spread};
pub use import::{companion, prepare_import, without_patched_elements};
pub use mount_path::MountPath;
pub use network::{Access, AllowFrom};
pub use patch::PodPatch;
pub use variables::{SecretVariable, plain_variables};
pub use volumes::{AccessMode, Volume};

use crate::pod::{TEMPLATES, mask_annotation};
use crate::put;
use harmony_kubernetes::backend::{Address, Advice, Desired};
use harmony_kubernetes::types::{Annotations, Environment, Labels, ObjectName};
use harmony_kubernetes::wait::Cause;
use harmony_kubernetes::{Object, kinds};
use serde_json::{Value as Json, json};
use std::collections::BTreeMap;
use tfplugin::{Diagnostic, Model, Parsed};

/// Annotation on the pod template: `restart_on`, as JSON.
const RESTART_ON: &str = "harmony/restart-on";
/// Annotation on the Deployment: `pod_patch`, for an import.
const POD_PATCH: &str = "harmony/pod-patch";

#[derive(Model)]
#[tf(rule = files::fit_a_config_map(config_files), rule = volumes::have_distinct_names(volume))]
#[allow(
    missing_docs,
    reason = "a doc comment would replace the description of a resource or a block"
)]
pub struct PodSettings {
    /// Existing Secrets, each of whose keys becomes a variable.
    pub env_from_secrets: Vec<ObjectName>,
    /// Variables that are built from others: `$(NAME)` becomes the value of that variable when a pod starts, and `$$`
    /// becomes `$`. Everywhere else, `$(NAME)` stays text.
    pub derived_env: Environment,
    /// Labels for the pods. Changing them restarts the pods.
    pub pod_labels: Labels,
    /// Annotations for the pods. Changing them restarts the pods.
    pub pod_annotations: Annotations,
    /// Read-only files, as text by absolute path. Changing one restarts the pods. They are not secret: mount a Secret
    /// with `volume`.
    pub config_files: BTreeMap<MountPath, String>,
    /// A [strategic merge patch](../guides/applications.md#anything-else-pod_patch) for the pod template, as YAML or
    /// JSON, for whatever has no argument.
    pub pod_patch: Option<Parsed<PodPatch>>,
    /// Whether several replicas get a PodDisruptionBudget, so that a drain evicts one at a time.
    #[tf(default = true)]
    pub disruption_budget: bool,
    /// Whether to refuse to delete the claim of a `volume` with a `size`. Set it to `false` and apply before a destroy.
    #[tf(default = true)]
    pub deletion_protection: bool,

    #[tf(block)]
    pub secret_env: Vec<SecretVariable>,
    #[tf(block)]
    pub volume: Vec<Volume>,
    #[tf(block)]
    pub allow_from: Option<AllowFrom>,
}

/// What a resource has in its pods whatever the arguments, and so what the settings must leave alone.
pub struct Reserved<'a> {
    /// The name of its container.
    pub container: &'a str,
    /// The keys of the labels by which its Deployment and Service find the pods.
    pub labels: &'a [&'a str],
    /// The paths that it mounts.
    pub paths: &'a [&'a str],
    /// The endings of the names of its own claims.
    pub claims: &'a [&'a str],
}

impl PodSettings {
    /// Refuses settings that conflict with each other or with the resource's own. `port` is the container's.
    pub fn check(&self, reserved: &Reserved<'_>, port: u16) -> Result<(), Diagnostic> {
        let mut labels = self.pod_labels.keys();
        if let Some(key) = labels.find(|key| reserved.labels.contains(&&****key)) {
            let detail =
                format!("harmony sets \"{key}\" itself, and the Service finds the pods by it.");
            return Diagnostic::invalid("pod_labels", detail);
        }
        mount_path::are_distinct(self, reserved)?;
        volumes::leave_claims_alone(&self.volume, reserved)?;
        let mut patch = self.pod_patch.iter();
        patch.try_for_each(|patch| patch.check(reserved, port))
    }

    /// Adds the settings to a pod template, and lastly patches it.
    pub fn complete(&self, mut template: Json, address: &Address, restart_on: &[String]) -> Json {
        let metadata = &mut template["metadata"];
        for (key, value) in &self.pod_labels {
            if metadata["labels"][&***key].is_null() {
                metadata["labels"][&***key] = json!(value);
            }
        }
        put(metadata, "annotations", &self.pod_annotations);
        if !restart_on.is_empty() {
            metadata["annotations"][RESTART_ON] = json!(restart_on).to_string().into();
        }
        let pod = &mut template["spec"];
        variables::add(self, &mut pod["containers"][0]);
        files::mount(&self.config_files, address, pod);
        volumes::mount(&self.volume, address, pod);
        match &self.pod_patch {
            Some(patch) => patch.applied_to(template),
            None => template,
        }
    }

    /// Notes on a Deployment what an import could not tell from its pod template.
    pub fn annotate(&self, deployment: &mut Desired) {
        if let Some(patch) = &self.pod_patch {
            deployment.body["metadata"]["annotations"][POD_PATCH] = patch.to_string().into();
            deployment.argument = "pod_patch";
        }
    }

    /// The ConfigMap and the claims, which must exist before a pod can start.
    pub fn mounted_objects(&self, address: &Address) -> Vec<Desired> {
        let claims = self.volume.iter().filter_map(|it| it.claim(address));
        let files = files::config_map(&self.config_files, address);
        claims.chain(files).collect()
    }

    /// Whether it makes a claim, and guards that.
    pub fn is_protected(&self) -> bool {
        self.deletion_protection && self.volume.iter().any(|it| it.size.is_some())
    }

    /// What to do about a pod that these settings keep from starting.
    pub fn advice(&self) -> Vec<Advice> {
        let mut advice = Vec::new();
        let mut missing_secret = |cause, argument, name: &ObjectName| {
            let text =
                format!("Create that Secret and key in the namespace, or correct `{argument}`.");
            advice.push(Advice::new(cause, argument, text).if_it_mentions(name.to_string()));
        };
        for variable in &self.secret_env {
            missing_secret(Cause::Configuration, "secret_env", &variable.secret);
        }
        for name in &self.env_from_secrets {
            missing_secret(Cause::Configuration, "env_from_secrets", name);
        }
        for name in self.volume.iter().flat_map(|it| &it.secret) {
            missing_secret(Cause::Volume, "volume", name);
        }
        advice
    }
}

/// Adds `volume` to a pod, and `mounts` of it to the pod's first container.
pub fn add_volume(pod: &mut Json, volume: Json, mounts: impl IntoIterator<Item = Json>) {
    let name = volume["name"].clone();
    append(pod, "volumes", [volume]);
    let named = mounts.into_iter().map(|mut mount| {
        mount["name"] = name.clone();
        mount
    });
    append(&mut pod["containers"][0], "volumeMounts", named);
}

fn append(object: &mut Json, field: &str, elements: impl IntoIterator<Item = Json>) {
    let earlier = object.items(&format!("/{field}")).to_vec();
    put(
        object,
        field,
        Json::from_iter(earlier.into_iter().chain(elements)),
    );
}

/// Masks the files, the patch and `restart_on` in any of the objects.
pub fn mask(object: &mut Json, mask: &mut dyn FnMut(&mut Json)) {
    if object["kind"] == kinds::CONFIG_MAP.name
        && let Some(Json::Object(files)) = object.get_mut("data")
    {
        files.values_mut().for_each(&mut *mask);
    }
    mask_annotation(object, POD_PATCH, mask);
    for pointer in TEMPLATES {
        if let Some(template) = object.pointer_mut(pointer) {
            mask_annotation(template, RESTART_ON, mask);
        }
    }
}

/// The `restart_on` of a pod template, as JSON.
pub fn restart_on(template: &Json) -> &str {
    template.annotation(RESTART_ON)
}
