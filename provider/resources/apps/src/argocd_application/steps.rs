//! Finding the instance, syncing, and choosing what a delete takes with it.

use super::decide::{self, REFRESH};
use super::pods::{self, Pods};
use super::status::ApplicationStatus;
use super::{APPLICATION, Application, FINALIZER, application, removes_workloads};
use crate::argocd;
use harmony_engine::types::OnDestroy;
use harmony_engine::{Action, Phase, Run, Step};
use harmony_kubernetes::backend::{Error, actions};
use harmony_kubernetes::{Object, ObjectRef, Session};
use serde_json::{Value as Json, json};
use tfplugin::{Diagnostic, async_trait};

pub const NO_ARGO: &str =
    "Install Argo CD, for example with harmony_olm_operator, and depend on that.";

/// Argo CD adds these, each also with a suffix, if the source has delete hooks. It then runs the hooks at any deletion.
const HOOK_FINALIZERS: [&str; 2] = [
    "pre-delete-finalizer.argocd.argoproj.io",
    "post-delete-finalizer.argocd.argoproj.io",
];

/// What a run has read beside the Application.
#[derive(Default)]
pub struct Status {
    /// The sync that had ended before the write, which says nothing about the new source.
    pub earlier_sync: Option<String>,
    /// Before a destroy that removes the workloads: whether Argo CD is known not to run.
    pub is_argo_down: bool,
}

/// The finalizer is no part of our fields, since Argo CD keeps its own in the same list.
fn set_finalizer(application: &mut Json, wanted: bool) {
    if wanted != removes_workloads(application) && !(wanted && application.is_terminating()) {
        let others = application
            .items("/metadata/finalizers")
            .iter()
            .filter(|it| !it.text("").starts_with(FINALIZER))
            .cloned();
        application["metadata"]["finalizers"] =
            others.chain(wanted.then(|| FINALIZER.into())).collect();
    }
}

fn is_for_hooks(finalizer: &Json) -> bool {
    HOOK_FINALIZERS
        .iter()
        .any(|name| finalizer.text("").starts_with(name))
}

fn drop_hook_finalizers(application: &mut Json) {
    if let Some(Json::Array(finalizers)) = application.pointer_mut("/metadata/finalizers") {
        finalizers.retain(|it| !is_for_hooks(it));
    }
}

fn suspension_warning(application: &Json) -> Option<Diagnostic> {
    let detail = "It is synced, and one of its objects is paused or suspended on purpose, such as a Deployment or a \
                  CronJob. `ready` is false until that is resumed.";
    let is_suspended = ApplicationStatus::of(application).health.status == decide::SUSPENDED;
    is_suspended.then(|| {
        Diagnostic::warning(
            format!("Application {} is Suspended", application.name()),
            detail,
        )
    })
}

fn start_sync(application: &mut Json, operation: &Json) {
    if application["operation"].is_null() {
        application["operation"] = operation.clone();
        application["status"]["operationState"] = Json::Null;
    }
}

impl Application {
    /// The namespace in which Argo CD will act on the Application.
    pub(super) async fn find_namespace(&self, session: &Session) -> Result<String, Error> {
        session
            .await_kind(&APPLICATION.all(""))
            .await
            .map_err(|error| Error::Refused("name", error))?;
        let named = self.namespace.as_ref().map(ToString::to_string);
        let found = argocd::find(session, named.as_deref()).await?;
        let refusal = |summary: &str, detail: String| {
            Error::from(Diagnostic::error(summary, detail).at("namespace"))
        };
        let namespace = match (named, &found.instances[..]) {
            (Some(named), _) if found.forbidden.is_some() => named,
            (None, []) if found.forbidden.is_some() => {
                return Err(refusal(
                    "Cannot find Argo CD",
                    "These credentials may not look for it. Set `namespace`.".to_owned(),
                ));
            }
            (_, []) => {
                return Err(refusal(
                    "The cluster runs no Argo CD",
                    format!("It has only its CRDs. {NO_ARGO}"),
                ));
            }
            (None, [only]) => only.namespace.clone(),
            (None, several) => {
                let namespaces: Vec<_> =
                    several.iter().map(|instance| &instance.namespace).collect();
                return Err(refusal(
                    "The cluster runs several Argo CDs",
                    format!("Set `namespace` to one of {namespaces:?}."),
                ));
            }
            (Some(named), _) => match found.serving(session, &named, &self.project).await? {
                Ok(_) => named,
                Err(why) => {
                    return Err(refusal(
                        "No Argo CD serves that namespace",
                        format!(
                            "{}\n\nChange that, or leave `namespace` out.",
                            why.join("\n")
                        ),
                    ));
                }
            },
        };
        Ok(namespace)
    }

    /// Whether a destroy has yet to hand the workloads to Argo CD for removal.
    pub(super) fn asks_argo_to_remove(&self, live: &Json) -> bool {
        self.on_destroy == OnDestroy::Remove && !live.is_null() && !live.is_terminating()
    }

    fn sync_operation(&self) -> Json {
        let sync = json!({"prune": self.sync.prune, "syncOptions": self.sync_options(), "syncStrategy": {"hook": {}}});
        json!({"initiatedBy": {"username": "harmony"}, "sync": sync, "retry": {"limit": self.sync.retries}})
    }

    pub(super) fn steps(&self, run: &Run<'_, Self>) -> Result<Vec<Step<Self>>, Diagnostic> {
        let (address, removes) = (
            self.address(&run.site().facts),
            self.on_destroy == OnDestroy::Remove,
        );
        let (reference, live) = (
            APPLICATION.named(&address.namespace, &address.name),
            application(run.live()),
        );
        let mut steps = Vec::new();
        match run.phase() {
            Phase::AfterWrite => {
                steps.push(actions::amend(
                    "ask for a refresh",
                    reference.clone(),
                    move |application| {
                        set_finalizer(application, removes);
                        application["metadata"]["annotations"][REFRESH] = "normal".into();
                    },
                ));
                let operation = self.sync_operation();
                if run.wait() {
                    steps.push(Step::act(
                        "sync and wait",
                        SyncAndWait {
                            reference,
                            operation,
                        },
                    ));
                    steps.extend(suspension_warning(live).map(Step::Warn));
                } else if !self.sync.automated {
                    steps.push(actions::amend(
                        "start a sync",
                        reference,
                        move |application| start_sync(application, &operation),
                    ));
                }
            }
            Phase::BeforeDelete if !live.is_null() => {
                if self.asks_argo_to_remove(live) {
                    refuse_removal(live, &run.status)?;
                }
                steps.push(actions::amend(
                    "choose what goes with it",
                    reference.clone(),
                    move |application| set_finalizer(application, removes),
                ));
                // Argo CD puts them back at each comparison, so the step is repeated until they are seen to be gone.
                if !removes && live.items("/metadata/finalizers").iter().any(is_for_hooks) {
                    let name = format!(
                        "turn off the delete hooks of version {}",
                        live.text("/metadata/resourceVersion")
                    );
                    steps.push(actions::amend(name, reference, drop_hook_finalizers));
                }
            }
            _ => {}
        }
        Ok(steps)
    }
}

/// Refuses to delete the workloads if that may not be meant, or could not finish.
fn refuse_removal(live: &Json, status: &Status) -> Result<(), Diagnostic> {
    // A change to `keep` whose apply failed has taken the finalizer off, and has not reached the state.
    if !removes_workloads(live) {
        let detail = "The state says `remove`, and the Application is set to keep its workloads. Apply \
                      the value that you want first, with `wait = false` if it is not healthy.";
        return Err(
            Diagnostic::error("It is unclear whether the workloads should go", detail)
                .at("on_destroy"),
        );
    }
    if status.is_argo_down {
        let detail = "Only Argo CD can remove the workloads, and the Application would wait for that \
                      for ever. Start it, or first apply `on_destroy = \"keep\"` with `wait = false`.";
        return Err(Diagnostic::error("Argo CD is not running", detail).at("on_destroy"));
    }
    Ok(())
}

/// Follows the Application until it is synced and healthy, and starts one sync if [`decide`] says so.
struct SyncAndWait {
    reference: ObjectRef,
    operation: Json,
}

#[async_trait]
impl Action<Application> for SyncAndWait {
    async fn perform(self: Box<Self>, run: &mut Run<'_, Application>) -> Result<(), Diagnostic> {
        let (site, mut earlier) = (run.site(), run.status.earlier_sync.clone());
        let session = &site.backend()?.session;
        for asked in [false, true] {
            let (earlier, mut pods) = (earlier.take(), Pods::new());
            let decide = move |application: &Json, related: &_| {
                decide::next_step(application, earlier.as_deref(), asked)
                    .map_err(|progress| pods.explain(progress, application, related))
            };
            let related = pods::watches(application(run.live()));
            let decision = session
                .decision(self.reference.clone(), related, decide)
                .await;
            if decision.map_err(|error| site.layout().explain(error.into()))?
                != Some(decide::Step::Sync)
            {
                break;
            }
            session
                .amend(&self.reference, |application| {
                    start_sync(application, &self.operation)
                })
                .await?;
        }
        Ok(())
    }
}
