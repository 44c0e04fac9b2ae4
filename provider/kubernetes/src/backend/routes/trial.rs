//! Asking the router whether it would take a new host or Gateway, while the old route still serves.
//!
//! A dry run cannot ask that, since a router answers only for objects that exist. So a trial route is made and deleted
//! again. It has a path that nobody asks for, and so takes no requests from any other.

use super::change::RouteChange;
use super::parts;
use crate::backend::{Error, Live, Writer, stamps};
use crate::wait::{Admission, Cause, Ending, Report, RouteStatus, Router, WaitError};
use crate::{Object, ObjectRef, kinds};
use serde_json::{Value as Json, json};
use std::collections::BTreeSet;

const PATH: &str = "/.harmony-trial";

impl Writer<'_> {
    /// Refuses a change that the router would refuse, or that would take a host from another Route.
    pub(super) async fn try_out(&self, change: &RouteChange<'_>) -> Result<(), Error> {
        let (reference, body) = (&change.route.reference, &change.route.body);
        if let Router::Gateway(gateway) = &change.router {
            let backends = parts::services(&reference.namespace, body);
            let mut needed = backends.iter().chain([gateway]);
            // What the resource has yet to write cannot be tried.
            let comes_later = self.layout.keeps(gateway)
                || needed.any(|it| self.layout.keeps(it) && !self.live.has(it));
            let moves = ["/spec/parentRefs", "/spec/hostnames"]
                .iter()
                .any(|part| self.changes(change.route, part));
            if !moves || comes_later {
                return Ok(());
            }
            let mut spec = body["spec"].clone();
            if reference.is(kinds::HTTP_ROUTE) {
                spec["rules"] = json!([{"matches": [{"path": {"type": "Exact", "value": PATH}}]}]);
            }
            return self.try_route(change, reference.clone(), spec).await;
        }
        if !change.router.is_okd() {
            return Ok(());
        }
        let held: Vec<_> = change.okd_locations().collect();
        let changes_policy = change
            .serving
            .iter()
            .all(|old| parts::is_wildcard(&old.object) != parts::is_wildcard(body));
        let mut wanted = parts::locations(body);
        wanted.retain(|location| changes_policy || !held.contains(location));
        self.refuse_taken_locations(change, &wanted).await?;
        wanted.dedup_by_key(|(host, _)| *host);
        for (host, _) in wanted {
            if changes_policy || held.iter().all(|(ours, _)| *ours != host) {
                let to = json!({"kind": "Service", "name": "harmony-trial"});
                // A policy may demand TLS of every Route.
                let tls = (!body.at("/spec/tls").is_null()).then(|| json!({"termination": "edge"}));
                let spec = json!({"host": host, "path": PATH, "to": to, "tls": tls, "wildcardPolicy": body["spec"]["wildcardPolicy"]});
                self.try_route(change, kinds::ROUTE.all(&reference.namespace), spec)
                    .await?;
            }
        }
        Ok(())
    }

    /// Within a namespace and a router, Routes may share a host and only the path decides. The older Route wins, which may be ours.
    async fn refuse_taken_locations(
        &self,
        change: &RouteChange<'_>,
        wanted: &[parts::Location<'_>],
    ) -> Result<(), Error> {
        let reference = &change.route.reference;
        if wanted.is_empty() {
            return Ok(());
        }
        let routes = self
            .session
            .list_related(vec![kinds::ROUTE.all(&reference.namespace).into()])
            .await?;
        let is_ours = |route: &Json| {
            let mut ours = self.live.objects.values();
            ours.any(|it| it.uid() == route.uid() || route.is_owned_by(it))
        };
        let (ours, others): (Vec<_>, Vec<_>) = routes.of(kinds::ROUTE).partition(|it| is_ours(it));
        let routers = |route: &Json| route.status::<RouteStatus>().admitting_routers();
        let our_routers: BTreeSet<_> = ours.into_iter().flat_map(routers).collect();
        for other in others
            .into_iter()
            .filter(|it| !it.is_terminating() && !routers(it).is_disjoint(&our_routers))
        {
            if let Some((host, path)) = parts::locations(other)
                .into_iter()
                .find(|it| wanted.contains(it))
            {
                let detail = format!(
                    "HostAlreadyClaimed: Route {} already exposes {host}{path}.",
                    other.name()
                );
                return Err(self.unservable(reference, Report::new(Cause::RouteRefused, detail)));
            }
        }
        Ok(())
    }

    /// `like` gives the trial's kind and namespace.
    async fn try_route(
        &self,
        change: &RouteChange<'_>,
        like: ObjectRef,
        spec: Json,
    ) -> Result<(), Error> {
        let route = &change.route.reference;
        // The name is the same in each run, so a retry removes what a killed run has left.
        let name = format!("harmony-trial-{:.10}", stamps::digest(&[], &route.key()));
        let trial = ObjectRef { name, ..like };
        let mut body = trial.skeleton();
        body["spec"] = spec;
        // A router may select by labels.
        body["metadata"]["labels"] = change.route.body.at("/metadata/labels").clone();
        let owner = |old: &super::change::ServingRoute| json!({"apiVersion": old.reference.api_version, "kind": old.reference.kind, "name": old.reference.name, "uid": old.object.uid()});
        body["metadata"]["ownerReferences"] = change.serving.iter().take(1).map(owner).collect();

        let refused = |error| Error::Refused(change.route.argument, error);
        self.session.await_kind(route).await.map_err(refused)?;
        let made = match self.make_trial(&trial, &body).await {
            // A quota, a role or a policy that allows no such route says nothing about the change.
            Err(Error::Request(error)) if error.is_forbidden() || error.is_invalid() => {
                return Ok(());
            }
            Err(Error::Request(error)) => return Err(refused(error)),
            made => made?,
        };
        let outcome = self
            .session
            .wait(vec![Box::new(Admission::new(trial.clone(), &body, false))])
            .await;
        let made = Live::from_iter([(trial.clone(), made)]);
        match outcome {
            Ok(()) => self.delete_dependents(made, false).await,
            Err(WaitError::Request(error)) if error.is_forbidden() => {
                self.delete_dependents(made, false).await
            }
            Err(WaitError::Unmet {
                ending: Ending::Stuck,
                mut report,
                ..
            }) => {
                report.detail = report.detail.replace(&trial.name, &route.name);
                self.delete_dependents(made, false).await?;
                Err(self.unservable(route, *report))
            }
            Err(error) => {
                // The first error says more, and the next run removes the trial if this cannot.
                let _ = self
                    .delete_dependents_in(&self.session.after_interrupt(), made, false)
                    .await;
                Err(error.into())
            }
        }
    }

    async fn make_trial(&self, trial: &ObjectRef, body: &Json) -> Result<Json, Error> {
        let left = Live::fetch(self.session, vec![trial.clone()]).await?;
        self.delete_dependents(left, true).await?;
        Ok(self.session.create_under_free_name(trial, body).await?)
    }
}
