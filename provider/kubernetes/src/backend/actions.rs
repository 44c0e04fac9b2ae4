//! The steps that a resource can take on its cluster beside its commit. Each has a name, by which
//! [`Run::first_pending`] takes it once in a run.

use super::{Desired, Error, Kubernetes, Layout, Live, Removal, Writer};
use crate::ObjectRef;
use crate::wait::Condition;
use async_trait::async_trait;
use harmony_engine::backend::{Backend, ChangeSet, Commit};
use harmony_engine::{Action, Definition, Placement, Run, Step};
use serde_json::Value as Json;
use tfplugin::Diagnostic;

/// A resource that lives on clusters.
pub trait OnKubernetes: Definition<Placement: Placement<Backend = Kubernetes>> {}

impl<D: Definition<Placement: Placement<Backend = Kubernetes>>> OnKubernetes for D {}

type Edit = Box<dyn Fn(&mut Json) -> Result<(), Diagnostic> + Send + Sync>;

enum ClusterAction {
    Edit {
        reference: ObjectRef,
        change: Edit,
    },
    Wait {
        condition: Box<dyn Condition>,
        is_skippable: bool,
    },
    DeleteDependents {
        objects: Live,
        wait: bool,
    },
    Remake(ObjectRef),
    Rewrite(Box<Desired>),
    CheckRoutes {
        site: usize,
    },
}

/// Edits an object of someone else's, as [`Writer::edit`] does.
pub fn edit<D: OnKubernetes>(
    name: impl Into<String>,
    reference: ObjectRef,
    change: impl Fn(&mut Json) -> Result<(), Diagnostic> + Send + Sync + 'static,
) -> Step<D> {
    Step::act(
        name,
        ClusterAction::Edit {
            reference,
            change: Box::new(change),
        },
    )
}

/// As [`edit`], for a change that cannot fail and leaves a missing object missing.
pub fn amend<D: OnKubernetes>(
    name: impl Into<String>,
    reference: ObjectRef,
    change: impl Fn(&mut Json) + Send + Sync + 'static,
) -> Step<D> {
    edit(name, reference, move |object| {
        if !object.is_null() {
            change(object);
        }
        Ok(())
    })
}

/// Waits, unless `wait = false`.
pub fn wait<D: OnKubernetes>(
    name: impl Into<String>,
    condition: impl Condition + 'static,
) -> Step<D> {
    Step::act(
        name,
        ClusterAction::Wait {
            condition: Box::new(condition),
            is_skippable: true,
        },
    )
}

/// Waits, also with `wait = false`.
pub fn always_wait<D: OnKubernetes>(
    name: impl Into<String>,
    condition: impl Condition + 'static,
) -> Step<D> {
    Step::act(
        name,
        ClusterAction::Wait {
            condition: Box::new(condition),
            is_skippable: false,
        },
    )
}

/// Deletes objects that exist only because of the resource, and carry no owner id.
pub fn delete_dependents<D: OnKubernetes>(
    name: impl Into<String>,
    objects: Live,
    wait: bool,
) -> Step<D> {
    Step::act(name, ClusterAction::DeleteDependents { objects, wait })
}

/// Deletes one of the resource's objects, so that the commit makes it anew.
pub fn remake<D: OnKubernetes>(name: impl Into<String>, reference: ObjectRef) -> Step<D> {
    Step::act(name, ClusterAction::Remake(reference))
}

/// Gives one of the resource's objects other fields than the rendered ones.
pub fn rewrite<D: OnKubernetes>(name: impl Into<String>, object: Desired) -> Step<D> {
    Step::act(name, ClusterAction::Rewrite(object.into()))
}

/// Refuses a change to a site's routes that its commit would refuse, before any other site comes to depend on it.
pub fn check_routes<D: OnKubernetes>(name: impl Into<String>, site: usize) -> Step<D> {
    Step::act(name, ClusterAction::CheckRoutes { site })
}

/// The writer for one site of a run, for a resource's own action. `warn` is [`Run::warner`].
pub fn writer<'a, D: OnKubernetes>(
    run: &'a mut Run<'_, D>,
    site: usize,
    warn: &'a (dyn Fn(Diagnostic) + Sync),
) -> Result<Writer<'a>, Diagnostic> {
    let wait = run.wait();
    let (backend, set) = run.sites[site].change_set(wait, warn)?;
    Ok(Writer::new(backend, set))
}

/// Commits `layout` at one site in place of the rendered one, for objects with values that only a run can know.
/// `before` stands for what was applied last, if the rendered one will not do for that either.
pub async fn commit_layout<D: OnKubernetes>(
    run: &mut Run<'_, D>,
    site: usize,
    mut layout: Layout,
    before: Option<Layout>,
    wait: bool,
) -> Result<(), Diagnostic> {
    let warn = run.warner();
    let (backend, set) = run.sites[site].change_set(wait, &warn)?;
    let set = ChangeSet {
        layout: &mut layout,
        before: before.as_ref().or(set.before),
        ..set
    };
    backend.commit(Commit::Apply, set).await
}

#[async_trait]
impl<D: OnKubernetes> Action<D> for ClusterAction {
    async fn perform(self: Box<Self>, run: &mut Run<'_, D>) -> Result<(), Diagnostic> {
        let warn = run.warner();
        let site = match *self {
            Self::CheckRoutes { site } => site,
            _ => 0,
        };
        let mut writer = writer(run, site, &warn)?;
        let outcome = match *self {
            Self::Edit { reference, change } => {
                writer.edit(&reference, |object| Ok(change(object)?)).await
            }
            Self::Wait {
                is_skippable: true, ..
            } if !writer.wait => Ok(()),
            Self::Wait { condition, .. } => writer
                .session
                .wait(vec![condition])
                .await
                .map_err(Error::from),
            Self::DeleteDependents { objects, wait } => {
                writer.delete_dependents(objects, wait).await
            }
            Self::Remake(reference) => writer.delete(Removal::Remake, &[reference]).await,
            Self::Rewrite(object) => writer.rewrite(&object).await,
            Self::CheckRoutes { .. } => writer.check_routes().await.map(drop),
        };
        outcome.map_err(|error| writer.layout.explain(error))
    }
}
