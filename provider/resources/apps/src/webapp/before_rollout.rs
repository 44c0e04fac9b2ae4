//! `before_rollout`.
//!
//! The Job has one name, and a digest of its pod template as an annotation. The Deployment gets the same digest once
//! the Job has succeeded, so that says whether the Job has run also after the Job is gone.

use super::render::Names;
use harmony_engine::types::Span;
use harmony_engine::{Definition, Run, Step};
use harmony_kubernetes::backend::actions::{always_wait, remake};
use harmony_kubernetes::backend::{Desired, Live, OnCluster};
use harmony_kubernetes::wait::{Condition, Progress, RelatedObjects};
use harmony_kubernetes::{Object, ObjectRef};
use harmony_workload::pod::literal;
use harmony_workload::settings::PodSettings;
use harmony_workload::short_digest;
use serde_json::{Value as Json, json};
use tfplugin::{Diagnostic, Model};

/// Annotation on the Job, and on the Deployment after it.
const DIGEST: &str = "harmony/job-digest";
/// Annotation on the Deployment: the block as JSON, for an import.
const BLOCK: &str = "harmony/before-rollout";

/// A [Job](../guides/applications.md#migrations), such as a migration, that must succeed before new pods start. It has
/// their image, variables and files, and runs once for each change to those.
#[derive(Model)]
#[tf(rule = runs_something(command, args), rule = usable_timeout(timeout))]
pub struct BeforeRollout {
    /// Default: the application's `command`, or else the image's entrypoint. No shell sees it.
    pub command: Vec<String>,
    /// In place of the application's `args`.
    pub args: Vec<String>,
    /// After this long it is stopped, and counts as failed. That includes pulling the image.
    #[tf(default = "30m")]
    pub timeout: Span,
}

fn runs_something(command: &[String], args: &[String]) -> Result<(), Diagnostic> {
    if command.is_empty() && args.is_empty() {
        let detail = "Set `args` or `command`. Without them the Job would start the application, and never end.";
        return Diagnostic::invalid("args", detail);
    }
    Ok(())
}

fn usable_timeout(timeout: &Span) -> Result<(), Diagnostic> {
    match timeout.seconds() {
        0 => Diagnostic::invalid("timeout", "Give at least \"1s\"."),
        _ => Ok(()),
    }
}

fn remove(object: &mut Json, pointer: &str, fields: &[&str]) {
    if let Some(Json::Object(members)) = object.pointer_mut(pointer) {
        members.retain(|name, _| !fields.contains(&&**name));
    }
}

fn retain(object: &mut Json, pointer: &str, is_kept: impl Fn(&Json) -> bool) {
    if let Some(Json::Array(elements)) = object.pointer_mut(pointer) {
        elements.retain(is_kept);
    }
}

impl BeforeRollout {
    /// `template` is that of the application's pods.
    pub fn render(&self, job: ObjectRef, mut template: Json, settings: &PodSettings) -> Desired {
        // The Service must not send it requests.
        template["metadata"]["labels"]["app.kubernetes.io/component"] = "before-rollout".into();
        let pod = &mut template["spec"];
        pod["restartPolicy"] = "Never".into();
        // A sidecar would never end, and the old pods hold their nodes and any single-node volume.
        pod["containers"] = json!([pod.at("/containers/0")]);
        remove(pod, "", &["topologySpreadConstraints", "readinessGates"]);
        remove(pod, "/affinity", &["podAntiAffinity"]);
        for volume in settings.volume.iter().filter(|it| it.is_single_node()) {
            let is_another = |it: &Json| it["name"] != volume.name_in_pod();
            let init = 0..pod.items("/initContainers").len();
            let mounts = init.map(|index| format!("/initContainers/{index}/volumeMounts"));
            for list in mounts.chain(["/containers/0/volumeMounts", "/volumes"].map(Into::into)) {
                retain(pod, &list, is_another);
            }
        }
        let container = &mut pod["containers"][0];
        let probes = ["startupProbe", "readinessProbe", "livenessProbe"];
        remove(container, "", &probes);
        remove(container, "", &["ports", "lifecycle", "args"]);
        for (field, words) in [("command", &self.command), ("args", &self.args)] {
            if !words.is_empty() {
                container[field] = words.iter().map(|word| literal(word)).collect();
            }
        }
        let metadata = json!({"annotations": {DIGEST: short_digest(&template)}});
        let spec = json!({"backoffLimit": 0, "activeDeadlineSeconds": self.timeout.seconds(), "template": template});
        let body = json!({"metadata": metadata, "spec": spec});
        Desired::new(job, "before_rollout", body)
    }

    /// Notes on the Deployment which Job comes before it.
    pub fn annotate(&self, deployment: &mut Desired, job: &Desired) {
        let block = json!({"command": self.command, "args": self.args, "timeout": self.timeout.to_string()});
        let annotations = &mut deployment.body["metadata"]["annotations"];
        annotations[BLOCK] = block.to_string().into();
        annotations[DIGEST] = digest(&job.body).into();
    }

    /// The inverse of [`BeforeRollout::annotate`].
    pub fn import(deployment: &Json) -> Json {
        serde_json::from_str(deployment.annotation(BLOCK)).unwrap_or_default()
    }
}

pub fn digest(object: &Json) -> &str {
    object.annotation(DIGEST)
}

/// The digest of the Job that has run for the live Deployment, if that Job no longer exists: someone has deleted it, or a
/// later one has failed in its place. Such a Job is not rendered, so that it does not run again.
pub fn job_done_and_gone(names: &Names, live: &Live) -> Option<String> {
    let finished = digest(live.get(&names.deployment));
    (!finished.is_empty() && finished != digest(live.get(&names.job))).then(|| finished.to_owned())
}

/// Masks what follows from free-form values.
pub fn mask(object: &mut Json, mask: &mut dyn FnMut(&mut Json)) {
    for key in [DIGEST, BLOCK] {
        let annotations = object.pointer_mut("/metadata/annotations");
        let value = annotations.and_then(|it| it.get_mut(key));
        value.into_iter().for_each(&mut *mask);
    }
}

/// For a refresh, since an apply then waits.
pub fn still_running(job: &ObjectRef, live: &Live) -> Option<Diagnostic> {
    (live.get(job).count("/status/ready") > 0).then(|| {
        let detail = "An earlier apply has started it, and the next one waits for its end. To cut it off, delete it.";
        Diagnostic::warning(format!("{job} is still running"), detail)
    })
}

/// Clears the way for the rendered Job. A Job's template cannot change, and one that has failed does not run again.
pub fn steps<D: Definition<Placement = OnCluster>>(
    job: &ObjectRef,
    run: &Run<'_, D>,
) -> Vec<Step<D>> {
    let (live, wanted) = (run.live().get(job), run.site().layout().body(job));
    let has_failed = live.count("/status/failed") > 0 || live.condition("Failed").is_true();
    if live.is_null() || digest(live) == digest(&wanted) && !has_failed {
        return Vec::new();
    }
    vec![
        always_wait(format!("let the earlier {job} end"), Idle(job.clone())),
        remake(format!("delete the earlier {job}"), job.clone()),
    ]
}

/// No pod of a Job is running. An interrupted apply may have left one, and a migration must not be cut off.
struct Idle(ObjectRef);

impl Condition for Idle {
    fn subject(&self) -> &ObjectRef {
        &self.0
    }

    fn assess(&mut self, job: Option<&Json>, _: &RelatedObjects) -> Progress {
        match job.map_or(0, |job| job.count("/status/ready")) {
            0 => Progress::Ready,
            _ => Progress::pending(
                "It is still running for an earlier apply. To cut it off, delete it.",
            ),
        }
    }
}
