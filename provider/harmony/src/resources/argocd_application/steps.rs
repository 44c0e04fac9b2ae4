//! Finding the instance, syncing, and choosing what a delete takes with it.

use super::decide::{self, REFRESH, Step};
use super::{APPLICATION, Application, FINALIZER, HOME, application, removes_workloads};
use crate::argocd;
use crate::lifecycle::{Error, Facts, Live, Run, Steps};
use crate::types::OnDestroy;
use harmony_kubernetes::{Object, Session};
use serde_json::{Value as Json, json};
use tfplugin::{Diagnostic, async_trait};

pub const NO_ARGO: &str =
    "Install Argo CD, for example with harmony_olm_operator, and depend on that.";

impl Application {
    async fn edit(
        &self,
        run: &Run<'_>,
        change: impl Fn(&mut Json) + Send + Sync,
    ) -> Result<(), Error> {
        let reference = APPLICATION.named(
            application(run.live).text("/metadata/namespace"),
            self.name.to_string(),
        );
        run.session
            .amend(&reference, change)
            .await
            .map_err(Error::from)
    }

    /// It is no part of our fields, since Argo CD keeps finalizers of its own in the same list.
    fn set_finalizer(&self, application: &mut Json) {
        let wanted = self.on_destroy == OnDestroy::Remove;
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

    fn start_sync(&self, application: &mut Json) {
        if application["operation"].is_null() {
            let sync = json!({"prune": self.sync.prune, "syncOptions": self.sync_options(), "syncStrategy": {"hook": {}}});
            application["operation"] = json!({"initiatedBy": {"username": "harmony"}, "sync": sync, "retry": {"limit": self.sync.retries}});
            application["status"]["operationState"] = Json::Null;
        }
    }
}

#[async_trait]
impl Steps for Application {
    async fn survey(&self, session: &Session, facts: &mut Facts) -> Result<(), Error> {
        session
            .await_kind(&APPLICATION.all(""))
            .await
            .map_err(|error| Error::Refused("name", error))?;
        let named = self.namespace.as_ref().map(ToString::to_string);
        let found = argocd::find(session, named.as_deref()).await?;
        let refusal = |summary: &str, detail: String| {
            Error::from(Diagnostic::error(summary, detail).at("namespace"))
        };
        let home = match (named, &found.instances[..]) {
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
        facts.insert(HOME.to_owned(), home);
        Ok(())
    }

    fn drift(&self, all: &Live) -> Vec<String> {
        let removes = removes_workloads(application(all));
        let note = format!(
            "Deleting it would {} its workloads.",
            if removes { "remove" } else { "keep" }
        );
        (removes != (self.on_destroy == OnDestroy::Remove))
            .then_some(note)
            .into_iter()
            .collect()
    }

    async fn after_write(&self, run: &mut Run<'_>) -> Result<(), Error> {
        let written = application(run.live);
        let (reference, mut earlier) = (
            APPLICATION.named(written.text("/metadata/namespace"), written.name()),
            decide::finished_sync(written),
        );
        self.edit(run, |application| {
            self.set_finalizer(application);
            application["metadata"]["annotations"][REFRESH] = "normal".into();
        })
        .await?;
        if !run.wait {
            return if self.sync.automated {
                Ok(())
            } else {
                self.edit(run, |application| self.start_sync(application))
                    .await
            };
        }
        for asked in [false, true] {
            let earlier = earlier.take();
            let decide = move |application: &Json, _: &_| {
                decide::next_step(application, earlier.as_deref(), asked)
            };
            if run
                .session
                .decision(reference.clone(), Vec::new(), decide)
                .await?
                != Some(Step::Sync)
            {
                break;
            }
            self.edit(run, |application| self.start_sync(application))
                .await?;
        }
        Ok(())
    }

    async fn before_delete(&self, run: &mut Run<'_>) -> Result<(), Error> {
        let namespace = application(run.live).text("/metadata/namespace");
        if namespace.is_empty() {
            return Ok(());
        }
        if self.on_destroy == OnDestroy::Remove && !application(run.live).is_terminating() {
            // A change to `keep` whose apply failed has taken the finalizer off, and has not reached the state.
            if !removes_workloads(application(run.live)) {
                let detail = "The state says `remove`, and the Application is set to keep its workloads. Apply the value that you \
                              want first, with `wait = false` if it is not healthy.";
                return Err(Diagnostic::error(
                    "It is unclear whether the workloads should go",
                    detail,
                )
                .at("on_destroy")
                .into());
            }
            let found = argocd::find(run.session, Some(namespace)).await?;
            if found.forbidden.is_none()
                && !found.instances.iter().any(|instance| instance.is_ready)
            {
                let detail = "Only Argo CD can remove the workloads, and the Application would wait for that for ever. Start it, or \
                              first apply `on_destroy = \"keep\"` with `wait = false`.";
                return Err(Diagnostic::error("Argo CD is not running", detail)
                    .at("on_destroy")
                    .into());
            }
        }
        self.edit(run, |application| self.set_finalizer(application))
            .await
    }
}
