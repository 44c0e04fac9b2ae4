//! A Job that must succeed before a workload's new pods start.
//!
//! The Job has one name, and a digest of its pod template as an annotation. The workload gets the same digest once
//! the Job has succeeded, so that says whether the Job has run also after the Job is gone.

use crate::pod::mask_annotation;
use crate::settings::PodSettings;
use crate::{remove, short_digest};
use harmony_kubernetes::backend::Desired;
use harmony_kubernetes::{Object, ObjectRef};
use serde_json::{Value as Json, json};

/// Annotation on the Job, and on the workload after it.
const DIGEST: &str = "harmony/job-digest";

/// Removes a volume and its mounts from a pod.
pub fn remove_volume(pod: &mut Json, name: &str) {
    let init = 0..pod.items("/initContainers").len();
    let mounts = init.map(|index| format!("/initContainers/{index}/volumeMounts"));
    for list in mounts.chain(["/containers/0/volumeMounts", "/volumes"].map(Into::into)) {
        if let Some(Json::Array(elements)) = pod.pointer_mut(&list) {
            elements.retain(|it| it["name"] != name);
        }
    }
}

/// The workload's pod template, without its arguments and without all that only a server needs.
pub fn template_from(mut template: Json, settings: &PodSettings) -> Json {
    let pod = &mut template["spec"];
    pod["restartPolicy"] = "Never".into();
    // A sidecar would never end, and the old pods hold their nodes and any single-node volume.
    pod["containers"] = json!([pod.at("/containers/0")]);
    remove(pod, "", &["topologySpreadConstraints", "readinessGates"]);
    remove(pod, "/affinity", &["podAntiAffinity"]);
    for volume in settings.volume.iter().filter(|it| it.is_single_node()) {
        remove_volume(pod, &volume.name_in_pod());
    }
    let probes = ["startupProbe", "readinessProbe", "livenessProbe"];
    remove(pod, "/containers/0", &probes);
    remove(pod, "/containers/0", &["ports", "lifecycle", "args"]);
    template
}

/// A Job that runs `template` once, for at most `seconds`.
pub fn render(job: ObjectRef, argument: &'static str, template: Json, seconds: u64) -> Desired {
    let metadata = json!({"annotations": {DIGEST: short_digest(&template)}});
    let spec = json!({"backoffLimit": 0, "activeDeadlineSeconds": seconds, "template": template});
    Desired::new(job, argument, json!({"metadata": metadata, "spec": spec}))
}

/// Notes on the workload which Job comes before it.
pub fn note_on(workload: &mut Desired, job: &Desired) {
    workload.body["metadata"]["annotations"][DIGEST] = digest(&job.body).into();
}

/// The digest on a Job, or on the workload after it.
pub fn digest(object: &Json) -> &str {
    object.annotation(DIGEST)
}

/// The digest of the Job that has run for the live workload, if that Job no longer exists: someone has deleted it, or a
/// later one has failed in its place.
pub fn done_and_gone(workload: &Json, job: &Json) -> Option<String> {
    let finished = digest(workload);
    (!finished.is_empty() && finished != digest(job)).then(|| finished.to_owned())
}

/// A Job that is [`done_and_gone`] is left out, so that it does not run again.
pub fn has_to_run(job: &Desired, done_and_gone: &Option<String>) -> bool {
    done_and_gone.as_deref() != Some(digest(&job.body))
}

/// Whether the `live` Job must be deleted first. Its template cannot change, and one that has failed does not run again.
pub fn is_in_the_way(live: &Json, wanted: &Json) -> bool {
    let has_failed = live.count("/status/failed") > 0 || live.condition("Failed").is_true();
    !live.is_null() && (has_failed || digest(live) != digest(wanted))
}

/// Masks the digest, which follows from free-form values.
pub fn mask(object: &mut Json, mask: &mut dyn FnMut(&mut Json)) {
    mask_annotation(object, DIGEST, mask);
}
