//! Writing the changed routes, once the resource's other objects are written. A route that one replaces is deleted only
//! when the router has answered.

use super::change::{RouteChange, RouteChanges};
use super::parts;
use crate::backend::{Desired, Error, Writer};
use crate::wait::{
    Admission, Cause, Condition, Ending, Progress, RelatedObjects, Router, WaitError,
};
use crate::{ObjectRef, kinds};
use serde_json::Value as Json;
use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

/// A Route stays `Admitted` after a change, and only a refusal shows that the router has looked. It is given this long.
const SETTLING: Duration = Duration::from_secs(3);
/// Traefik accepts a route up to two seconds before it serves that, and loads the removal of another kind separately.
const LOADING: Duration = Duration::from_secs(3);

/// The stage of the layout that is being written.
pub struct StageWrite<'s> {
    pub objects: &'s [Desired],
    /// What to write for each.
    pub bodies: &'s BTreeMap<&'s ObjectRef, Json>,
    /// What the anchor is to list.
    pub members: &'s BTreeSet<ObjectRef>,
}

impl StageWrite<'_> {
    fn has(&self, object: &Desired) -> bool {
        self.objects
            .iter()
            .any(|it| it.reference == object.reference)
    }
}

impl Writer<'_> {
    /// Writes the deferred objects of a stage, and narrows its Roles and policies. It takes from `conditions` those that it has waited for.
    pub(in crate::backend) async fn change_routes(
        &mut self,
        all: &RouteChanges<'_>,
        stage: &StageWrite<'_>,
        conditions: &mut Vec<Box<dyn Condition>>,
    ) -> Result<(), Error> {
        let changes: Vec<_> = all
            .changes
            .iter()
            .filter(|it| stage.has(it.route))
            .collect();
        if all.awaits_rollout && !changes.is_empty() {
            let rollouts = conditions.extract_if(.., |it| it.subject().is(kinds::DEPLOYMENT));
            self.session.wait(rollouts.collect()).await?;
        }
        let certificates = self.snapshot(all.certificates.iter().map(|it| &it.reference));
        let prepared = async {
            self.write_some(stage, all.certificates.clone()).await?;
            for change in &changes {
                self.check_after_writing(change).await?;
            }
            Ok(())
        };
        if let Err(error) = prepared.await {
            return Err(self.undo(error, &[], certificates).await);
        }

        let serving = changes.iter().flat_map(|it| &it.serving);
        let routes = self.snapshot(serving.map(|old| &old.reference));
        match self.switch(&changes, stage).await {
            Err(error @ (Error::Unservable { .. } | Error::Refused(..))) => {
                let successors = changes.iter().filter(|it| it.in_place().is_none());
                let successors: Vec<_> = successors.map(|it| it.route.reference.clone()).collect();
                let before = routes.into_iter().chain(certificates).collect();
                return Err(self.undo(error, &successors, before).await);
            }
            switched => switched?,
        }
        let narrowed = stage
            .objects
            .iter()
            .filter(|it| all.widened(&it.reference).is_some());
        let last = all.new_policies.iter().chain(&all.unprotected).copied();
        self.write_some(stage, narrowed.chain(last).collect()).await
    }

    /// Writes those of `objects` that belong to the stage.
    async fn write_some(
        &mut self,
        stage: &StageWrite<'_>,
        objects: Vec<&Desired>,
    ) -> Result<(), Error> {
        let objects = objects.into_iter().filter(|it| stage.has(it));
        let writes: Vec<_> = objects
            .map(|it| (it, &stage.bodies[&it.reference]))
            .collect();
        self.write_all(&writes, stage.members).await
    }

    async fn switch(
        &mut self,
        changes: &[&RouteChange<'_>],
        stage: &StageWrite<'_>,
    ) -> Result<(), Error> {
        // All are written before any answer counts, since two of them may exchange their hosts.
        self.write_some(stage, changes.iter().map(|it| it.route).collect())
            .await?;
        let written_at = Instant::now();
        for change in changes {
            let may_be_stale = change.router.is_okd() && change.in_place().is_some();
            let settled_at = written_at
                + if may_be_stale {
                    SETTLING
                } else {
                    Duration::ZERO
                };
            self.await_answer(change, settled_at, change.predecessors().next().is_some())
                .await?;
        }
        let successors: Vec<_> = changes
            .iter()
            .filter(|it| it.predecessors().next().is_some())
            .collect();
        if successors.iter().any(|it| !it.router.is_okd()) {
            let loaded = self.session.bounded(tokio::time::sleep(LOADING)).await;
            loaded.map_err(|kind| {
                self.session
                    .error("wait for the new route to be loaded", kind)
            })?;
        }
        let replaced = successors.iter().flat_map(|it| it.predecessors());
        let replaced: Vec<_> = replaced.cloned().collect();
        self.remove(&replaced).await?;
        for change in successors {
            self.await_answer(change, written_at, false).await?;
        }
        Ok(())
    }

    /// Waits also with `wait = false`: until the router has answered, the old route may have to stay or come back.
    ///
    /// OKD's router refuses a successor at the same location while `predecessors_exist`, and takes it at once afterwards.
    async fn await_answer(
        &self,
        change: &RouteChange<'_>,
        settled_at: Instant,
        predecessors_exist: bool,
    ) -> Result<(), Error> {
        let (reference, body) = (&change.route.reference, &change.route.body);
        if change.router == Router::Other {
            return Ok(());
        }
        let admission = Admission::new(reference.clone(), body, change.on_okd);
        let wanted = parts::locations(self.live.get(reference));
        let is_held_back =
            predecessors_exist && change.okd_locations().any(|it| wanted.contains(&it));
        let related = admission.related();
        let decide =
            move |route: &Json, related: &RelatedObjects| match admission.verdict(route, related) {
                Progress::Ready if Instant::now() < settled_at => Err(Progress::pending(
                    "The router may not have seen the change yet.",
                )),
                Progress::Ready => Ok(()),
                Progress::Stuck(report, _)
                    if is_held_back && report.detail.contains("HostAlreadyClaimed") =>
                {
                    Ok(())
                }
                progress => Err(progress),
            };
        match self
            .session
            .decision(reference.clone(), related, decide)
            .await
        {
            Err(WaitError::Unmet { report, .. }) if report.cause == Cause::Unseen => Ok(()),
            Err(WaitError::Unmet {
                ending: Ending::Stuck,
                report,
                ..
            }) => Err(self.unservable(reference, *report)),
            Err(WaitError::Request(error)) if error.is_forbidden() => Ok(()),
            answer => Ok(answer.map(drop)?),
        }
    }
}
