//! `before_rollout`.

use harmony_engine::types::Span;
use harmony_engine::{Definition, Run, Step};
use harmony_kubernetes::backend::actions::{always_wait, remake};
use harmony_kubernetes::backend::{Desired, Live, OnCluster};
use harmony_kubernetes::wait::{Condition, Progress, RelatedObjects};
use harmony_kubernetes::{Object, ObjectRef};
use harmony_workload::job;
use harmony_workload::pod::{literal, mask_annotation};
use harmony_workload::settings::PodSettings;
use serde_json::{Value as Json, json};
use tfplugin::{Diagnostic, Model};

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

impl BeforeRollout {
    /// `template` is that of the application's pods.
    pub fn render(&self, job: ObjectRef, template: Json, settings: &PodSettings) -> Desired {
        let mut template = job::template_from(template, settings);
        // The Service must not send it requests.
        template["metadata"]["labels"]["app.kubernetes.io/component"] = "before-rollout".into();
        let container = &mut template["spec"]["containers"][0];
        for (field, words) in [("command", &self.command), ("args", &self.args)] {
            if !words.is_empty() {
                container[field] = words.iter().map(|word| literal(word)).collect();
            }
        }
        job::render(job, "before_rollout", template, self.timeout.seconds())
    }

    /// Notes on the Deployment which Job comes before it.
    pub fn annotate(&self, deployment: &mut Desired, job: &Desired) {
        let block = json!({"command": self.command, "args": self.args, "timeout": self.timeout.to_string()});
        deployment.body["metadata"]["annotations"][BLOCK] = block.to_string().into();
        job::note_on(deployment, job);
    }

    /// The inverse of [`BeforeRollout::annotate`].
    pub fn import(deployment: &Json) -> Json {
        serde_json::from_str(deployment.annotation(BLOCK)).unwrap_or_default()
    }
}

/// Masks what follows from free-form values.
pub fn mask(object: &mut Json, mask: &mut dyn FnMut(&mut Json)) {
    job::mask(object, mask);
    mask_annotation(object, BLOCK, mask);
}

/// For a refresh, since an apply then waits.
pub fn still_running(job: &ObjectRef, live: &Live) -> Option<Diagnostic> {
    (live.get(job).count("/status/ready") > 0).then(|| {
        let detail = "An earlier apply has started it, and the next one waits for its end. To cut it off, delete it.";
        Diagnostic::warning(format!("{job} is still running"), detail)
    })
}

/// Clears the way for the rendered Job.
pub fn steps<D: Definition<Placement = OnCluster>>(
    job: &ObjectRef,
    run: &Run<'_, D>,
) -> Vec<Step<D>> {
    if !job::is_in_the_way(run.live().get(job), &run.site().layout().body(job)) {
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
