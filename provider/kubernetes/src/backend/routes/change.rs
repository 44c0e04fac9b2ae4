//! Changing a route that serves, so that it goes on serving if the change is refused.
//!
//! Before anything is written, what the new route depends on is checked and its host is tried. The resource's other objects
//! are written next, and the route last. A route that it replaces is deleted only once the router has answered.

use super::{is_route, parts};
use crate::backend::{Desired, Error, Writer};
use crate::wait::{
    Admission, Cause, Condition, Ending, Progress, RelatedObjects, Router, WaitError,
};
use crate::{Object, ObjectRef, SCC_GROUP, fields, kinds};
use serde_json::Value as Json;
use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

/// A Route stays `Admitted` after a change, and only a refusal shows that the router has looked. It is given this long.
const SETTLING: Duration = Duration::from_secs(3);

/// One of the resource's routes that served when the apply began.
#[derive(Clone)]
pub struct ServingRoute {
    pub(super) reference: ObjectRef,
    pub(super) object: Json,
    router: Router,
}

/// A desired route that changes one that serves, or takes the place of some.
pub struct RouteChange<'a> {
    pub(super) route: &'a Desired,
    pub(super) router: Router,
    /// The route itself, or else those that it replaces.
    pub(super) serving: Vec<ServingRoute>,
    /// Whether it names other parents or hosts than the Gateway API route that serves, or none does.
    pub(super) moves_gateway: bool,
    on_okd: bool,
}

/// All that an apply does to routes that serve.
#[derive(Default)]
pub struct RouteChanges<'a> {
    changes: Vec<RouteChange<'a>>,
    /// The Roles that are to get other rules, each with its live rules added. A router keeps its right to the old Secret
    /// until the route has left that.
    widened_roles: BTreeMap<ObjectRef, Desired>,
}

impl RouteChange<'_> {
    /// The Secrets that the route does not serve with yet, each with its host.
    pub(super) fn new_secrets(&self) -> Vec<(ObjectRef, &str)> {
        let namespace = &self.route.reference.namespace;
        let mut secrets = parts::tls_secrets(namespace, &self.route.body);
        for (_, host) in secrets.iter_mut().filter(|(_, host)| host.is_empty()) {
            *host = self
                .in_place()
                .map_or("", |old| old.object.text("/spec/host"));
        }
        for old in self
            .serving
            .iter()
            .filter(|old| old.router.is_okd() == self.router.is_okd())
        {
            let in_use = parts::tls_secrets(namespace, &old.object);
            secrets.retain(|secret| !in_use.contains(secret));
        }
        secrets
    }

    /// What OKD's router serves for the old routes.
    pub(super) fn okd_locations(&self) -> impl Iterator<Item = parts::Location<'_>> {
        let old = self.serving.iter().filter(|old| old.router.is_okd());
        old.flat_map(|old| parts::locations(&old.object))
    }

    fn in_place(&self) -> Option<&ServingRoute> {
        self.serving
            .iter()
            .find(|old| old.reference == self.route.reference)
    }
}

impl RouteChanges<'_> {
    /// Whether the object is a route that is written after the others.
    pub fn defers(&self, reference: &ObjectRef) -> bool {
        self.changes
            .iter()
            .any(|it| it.route.reference == *reference)
    }

    /// Whether the object is a route that serves until its successor does.
    pub fn replaces(&self, reference: &ObjectRef) -> bool {
        let mut serving = self.changes.iter().flat_map(|it| &it.serving);
        serving.any(|old| old.reference == *reference)
    }

    /// What to write for a Role until the routes are changed.
    pub fn widened(&self, role: &ObjectRef) -> Option<&Desired> {
        self.widened_roles.get(role)
    }
}

impl<'a> Writer<'a> {
    /// Finds the changes, and refuses those that are known not to work. It leaves all as it was.
    pub(in crate::backend) async fn check_routes(&self) -> Result<RouteChanges<'a>, Error> {
        let layout = self.layout;
        let mut routes = layout
            .owned()
            .map(|it| &it.reference)
            .chain(self.live.objects.keys());
        let on_okd =
            routes.any(|it| it.is(kinds::INGRESS)) && self.session.serves_group(SCC_GROUP).await?;
        let mut all = RouteChanges::default();
        for route in layout.owned().filter(|it| is_route(&it.reference)) {
            if !self.changes(route, "/spec") {
                continue;
            }
            let change = RouteChange {
                route,
                router: Router::of(&route.reference, &route.body, on_okd),
                serving: self.serving_for(&route.reference, on_okd),
                moves_gateway: self.changes(route, "/spec/parentRefs")
                    || self.changes(route, "/spec/hostnames"),
                on_okd,
            };
            if !change.serving.is_empty() {
                self.check_dependencies(&change).await?;
                all.changes.push(change);
            } else if !layout.has_any_kinds {
                self.check_new_route(route, &change.router).await?;
            }
        }
        for change in &all.changes {
            self.try_out(change).await?;
        }
        if !all.changes.is_empty() {
            let roles = layout.owned().filter_map(|it| self.widen(it));
            all.widened_roles = roles.map(|it| (it.reference.clone(), it)).collect();
        }
        Ok(all)
    }

    /// Whether writing the object would change this part of it.
    fn changes(&self, object: &Desired, part: &str) -> bool {
        let (reference, body) = (&object.reference, &object.body);
        let live = fields::project(
            body,
            self.live.get(reference),
            self.baseline(reference).as_ref(),
        );
        self.before.body(reference).at(part) != body.at(part)
            || live.at(part) != fields::stated(body).at(part)
    }

    /// The route itself if it exists, and otherwise the unwanted routes of its namespace; as far as they serve.
    fn serving_for(&self, route: &ObjectRef, on_okd: bool) -> Vec<ServingRoute> {
        let is_predecessor = |it: &ObjectRef| match self.live.has(route) {
            true => it == route,
            false => is_route(it) && it.namespace == route.namespace && !self.layout.keeps(it),
        };
        let live = self.live.objects.iter();
        live.filter(|(it, object)| {
            is_predecessor(it) && !object.is_terminating() && self.live.is_admitted(it)
        })
        .map(|(reference, object)| ServingRoute {
            reference: reference.clone(),
            object: object.clone(),
            router: Router::of(reference, object, on_okd),
        })
        .collect()
    }

    fn widen(&self, role: &Desired) -> Option<Desired> {
        let (wanted, live) = (
            role.body.items("/rules"),
            self.live.get(&role.reference).items("/rules"),
        );
        let leaving: Vec<_> = live.iter().filter(|rule| !wanted.contains(rule)).collect();
        (role.reference.is(kinds::ROLE) && !leaving.is_empty()).then(|| {
            let mut widened = role.clone();
            widened.body["rules"] = wanted.iter().chain(leaving).cloned().collect();
            widened
        })
    }

    /// Writes the deferred routes of a stage whose other objects are written, and then narrows its Roles.
    pub(in crate::backend) async fn change_routes(
        &mut self,
        all: &RouteChanges<'_>,
        stage: &[Desired],
        bodies: &BTreeMap<&ObjectRef, Json>,
        members: &BTreeSet<ObjectRef>,
    ) -> Result<(), Error> {
        let changes = all.changes.iter().filter(|it| {
            stage
                .iter()
                .any(|object| object.reference == it.route.reference)
        });
        let changes: Vec<_> = changes.collect();
        for change in &changes {
            self.await_own_secrets(change).await?;
        }
        // All are written before any answer counts, since two of them may exchange their hosts.
        let notes = self.written.clone();
        let writes: Vec<_> = changes
            .iter()
            .map(|it| (it.route, &bodies[&it.route.reference]))
            .collect();
        self.write_all(&writes, members).await?;
        let written_at = Instant::now();
        for change in &changes {
            match self.await_answer(change, written_at).await {
                Err(WaitError::Unmet {
                    ending: Ending::Stuck,
                    mut report,
                    ..
                }) => {
                    if let Some(old) = change.in_place() {
                        self.restore(old).await?;
                        let key = old.reference.key();
                        self.written.remove(&key);
                        self.written
                            .extend(notes.get(&key).map(|note| (key.clone(), note.clone())));
                        report.detail += "\nThe change was undone.";
                    }
                    return Err(self.unservable(&change.route.reference, *report));
                }
                answer => answer?,
            }
        }
        let replaced = changes
            .iter()
            .flat_map(|it| &it.serving)
            .map(|old| old.reference.clone());
        let replaced: Vec<_> = replaced.filter(|it| !self.layout.keeps(it)).collect();
        self.remove(&replaced).await?;
        let roles = stage
            .iter()
            .filter(|it| all.widened(&it.reference).is_some());
        let roles: Vec<_> = roles.map(|it| (it, &bodies[&it.reference])).collect();
        self.write_all(&roles, members).await
    }

    /// Waits also with `wait = false`: until the router has answered, the old route may have to stay or come back.
    async fn await_answer(
        &self,
        change: &RouteChange<'_>,
        written_at: Instant,
    ) -> Result<(), WaitError> {
        let (reference, body) = (&change.route.reference, &change.route.body);
        if change.router == Router::Other {
            return Ok(());
        }
        let admission = Admission::new(reference.clone(), body, change.on_okd);
        let may_be_stale = change.router.is_okd() && change.in_place().is_some();
        // The router refuses a successor at the same location until its predecessor is gone, and then takes it at once.
        let held = change
            .okd_locations()
            .filter(|_| change.in_place().is_none());
        let held: Vec<_> = held.map(|(host, path)| format!("{host}{path}")).collect();
        let inherits_location = move |route: &Json| {
            let mut locations = parts::locations(route).into_iter();
            locations.any(|(host, path)| held.contains(&format!("{host}{path}")))
        };
        let related = admission.related();
        let decide =
            move |route: &Json, related: &RelatedObjects| match admission.verdict(route, related) {
                Progress::Ready if may_be_stale && written_at.elapsed() < SETTLING => Err(
                    Progress::pending("The router may not have seen the change yet."),
                ),
                Progress::Ready => Ok(()),
                Progress::Stuck(report, _)
                    if inherits_location(route) && report.detail.contains("HostAlreadyClaimed") =>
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
            Err(WaitError::Request(error)) if error.is_forbidden() => Ok(()),
            answer => answer.map(drop),
        }
    }

    /// Gives a route the spec that it served with, for a refusal that no check could foresee.
    async fn restore(&mut self, old: &ServingRoute) -> Result<(), Error> {
        let put_back = |route: &mut Json| route["spec"] = old.object["spec"].clone();
        self.session.amend(&old.reference, put_back).await?;
        let now = self.session.get(&old.reference).await?;
        self.live
            .objects
            .extend(now.map(|it| (old.reference.clone(), it)));
        Ok(())
    }
}
