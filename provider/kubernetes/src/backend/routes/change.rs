//! Finding the routes that an apply changes while they serve, and what must be written in step with them.

use super::{is_route, parts};
use crate::backend::{Desired, Error, Writer};
use crate::wait::Router;
use crate::{Object, ObjectRef, SCC_GROUP, fields, kinds};
use serde_json::Value as Json;
use std::collections::BTreeMap;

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
    /// The route itself, and those that it replaces.
    pub(super) serving: Vec<ServingRoute>,
    pub(super) on_okd: bool,
}

/// All that an apply does to routes that serve.
#[derive(Default)]
pub struct RouteChanges<'a> {
    pub(super) changes: Vec<RouteChange<'a>>,
    /// Existing Certificates of the changed routes. cert-manager overwrites their Secrets, so they are written just before
    /// the routes.
    pub(super) certificates: Vec<&'a Desired>,
    /// Workloads that lose a variable from a Secret, such as an API key. They are written once the old routes have gone.
    pub(super) unprotected: Vec<&'a Desired>,
    /// New network policies, which might shut out the old routes' router. They are written last too.
    pub(super) new_policies: Vec<&'a Desired>,
    /// Whether a host goes away, and its route can go on serving until the Deployments have rolled out.
    pub(super) awaits_rollout: bool,
    /// The Roles and network policies that are to get other rules, each with its live rules added. A router keeps its
    /// right to the old Secret, and its way to the pods, until the route has left it.
    widened: BTreeMap<ObjectRef, Desired>,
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

    pub(super) fn in_place(&self) -> Option<&ServingRoute> {
        self.serving
            .iter()
            .find(|old| old.reference == self.route.reference)
    }

    /// The other routes, which are deleted once the router has answered for this one.
    pub(super) fn predecessors(&self) -> impl Iterator<Item = &ObjectRef> {
        let all = self.serving.iter().map(|old| &old.reference);
        all.filter(|old| **old != self.route.reference)
    }

    fn gives_up_a_host(&self) -> bool {
        let wanted = parts::hosts(&self.route.body);
        let is_left = |old: &ServingRoute| !parts::hosts(&old.object).is_subset(&wanted);
        !wanted.is_empty() && self.serving.iter().any(is_left)
    }
}

impl RouteChanges<'_> {
    /// Whether the object is written by [`Writer::change_routes`], after the others.
    pub fn defers(&self, reference: &ObjectRef) -> bool {
        let routes = self.changes.iter().map(|it| &it.route);
        let all = routes.chain(&self.certificates).chain(&self.unprotected);
        all.chain(&self.new_policies)
            .any(|it| it.reference == *reference)
    }

    /// Whether the object is a route that serves until its successor does.
    pub fn replaces(&self, reference: &ObjectRef) -> bool {
        let mut serving = self.changes.iter().flat_map(|it| &it.serving);
        serving.any(|old| old.reference == *reference)
    }

    /// What to write for a Role or a network policy until the routes are changed.
    pub fn widened(&self, reference: &ObjectRef) -> Option<&Desired> {
        self.widened.get(reference)
    }
}

impl<'a> Writer<'a> {
    /// Finds the changes, and refuses those that are known not to work. It leaves all as it was.
    pub(in crate::backend) async fn check_routes(&mut self) -> Result<RouteChanges<'a>, Error> {
        let layout = self.layout;
        let mut routes = layout
            .owned()
            .map(|it| &it.reference)
            .chain(self.live.objects.keys());
        let on_okd =
            routes.any(|it| it.is(kinds::INGRESS)) && self.session.serves_group(SCC_GROUP).await?;
        if layout.has_any_kinds {
            let is_touched =
                |it: &&ObjectRef| layout.get(it).is_none_or(|it| self.changes(it, "/spec"));
            let routes = self.live.objects.keys().filter(|it| is_route(it));
            let touched: Vec<_> = routes.filter(is_touched).cloned().collect();
            self.live
                .read_routers(self.session, |it| touched.contains(it))
                .await?;
        }
        let mut changes = Vec::new();
        for route in layout.owned().filter(|it| is_route(&it.reference)) {
            let change = RouteChange {
                route,
                router: self.router_for(route, on_okd),
                serving: self.serving_for(route, on_okd),
                on_okd,
            };
            let is_changed = self.changes(route, "/spec");
            if change.serving.is_empty() {
                if is_changed && !layout.has_any_kinds {
                    self.check_new_route(route, &change.router).await?;
                }
            } else if is_changed || change.in_place().is_none() {
                changes.push(change);
            }
        }
        let checked = async {
            for change in &changes {
                self.check_before_writing(change).await?;
            }
            for change in &changes {
                self.try_out(change).await?;
            }
            Ok(())
        };
        checked.await.map_err(Error::with_route_kept)?;
        Ok(self.with_companions(changes))
    }

    fn with_companions(&self, changes: Vec<RouteChange<'a>>) -> RouteChanges<'a> {
        if changes.is_empty() {
            return RouteChanges::default();
        }
        let layout = self.layout;
        let secrets: Vec<_> = changes.iter().flat_map(RouteChange::new_secrets).collect();
        let is_reissued = |it: &&Desired| {
            self.live.has(&it.reference)
                && secrets.iter().any(|(secret, _)| parts::fills(it, secret))
        };
        let unprotected: Vec<_> = layout
            .owned()
            .filter(|it| self.loses_secret_variable(it))
            .collect();
        let changes_service = layout
            .owned()
            .any(|it| it.reference.is(kinds::SERVICE) && self.changes(it, "/spec"));
        let widened = layout.owned().filter_map(|it| self.widen(it));
        let is_new_policy = |it: &&Desired| self.is_own_policy(it) && !self.live.has(&it.reference);
        RouteChanges {
            certificates: layout.owned().filter(is_reissued).collect(),
            awaits_rollout: changes.iter().any(RouteChange::gives_up_a_host)
                && !changes_service
                && unprotected.is_empty(),
            unprotected,
            new_policies: layout.owned().filter(is_new_policy).collect(),
            widened: widened.map(|it| (it.reference.clone(), it)).collect(),
            changes,
        }
    }

    /// Whether writing the object would change this part of it.
    pub(super) fn changes(&self, object: &Desired, part: &str) -> bool {
        let (reference, body) = (&object.reference, &object.body);
        let live = fields::project(
            body,
            self.live.get(reference),
            self.baseline(reference).as_ref(),
        );
        self.before.body(reference).at(part) != body.at(part)
            || live.at(part) != fields::stated(body).at(part)
    }

    /// An Ingress keeps the default class that it got when it was created.
    fn router_for(
        &self,
        Desired {
            reference, body, ..
        }: &Desired,
        on_okd: bool,
    ) -> Router {
        let (before, live) = (self.before.body(reference), self.live.get(reference));
        let has_no_class = |it: &Json| it.at("/spec/ingressClassName").is_null();
        let keeps_class = reference.is(kinds::INGRESS)
            && has_no_class(body)
            && has_no_class(&before)
            && !has_no_class(live);
        Router::of(
            reference,
            body,
            on_okd && (!keeps_class || Router::of(reference, live, true).is_okd()),
        )
    }

    /// The route itself if it serves, and the unwanted routes that serve in its place or under one of its hosts.
    fn serving_for(
        &self,
        Desired {
            reference: route,
            body,
            ..
        }: &Desired,
        on_okd: bool,
    ) -> Vec<ServingRoute> {
        let serves =
            |it: &ObjectRef| self.live.is_admitted(it) && !self.live.get(it).is_terminating();
        // A manifest may publish several sites.
        let is_same_site = |old: &Json| {
            let services = |it| parts::services(&route.namespace, it);
            !self.layout.has_any_kinds
                || !parts::hosts(old).is_disjoint(&parts::hosts(body))
                || !services(old).is_disjoint(&services(body))
        };
        let own_serves = serves(route);
        let is_succeeded = |old: &Json| match own_serves {
            true => !parts::hosts(old).is_disjoint(&parts::hosts(body)),
            false => is_same_site(old),
        };
        let live = self.live.objects.iter();
        live.filter(|(it, object)| {
            let is_unwanted =
                is_route(it) && it.namespace == route.namespace && !self.layout.keeps(it);
            (*it == route || is_unwanted && is_succeeded(object)) && serves(it)
        })
        .map(|(reference, object)| ServingRoute {
            reference: reference.clone(),
            object: object.clone(),
            router: Router::of(reference, object, on_okd),
        })
        .collect()
    }

    fn loses_secret_variable(&self, workload: &Desired) -> bool {
        fn variables(workload: &Json) -> impl Iterator<Item = &Json> {
            let containers = workload.items("/spec/template/spec/containers");
            containers.iter().flat_map(|it| it.items("/env"))
        }
        variables(self.live.get(&workload.reference)).any(|old| {
            !old.at("/valueFrom/secretKeyRef").is_null()
                && variables(&workload.body).all(|new| new["name"] != old["name"])
        })
    }

    /// A manifest's policies are written as they are, since they may have nothing to do with its routes.
    fn is_own_policy(&self, object: &Desired) -> bool {
        object.reference.is(kinds::NETWORK_POLICY) && !self.layout.has_any_kinds
    }

    fn widen(&self, object: &Desired) -> Option<Desired> {
        let rules = if object.reference.is(kinds::ROLE) {
            "/rules"
        } else if self.is_own_policy(object) {
            "/spec/ingress"
        } else {
            return None;
        };
        let (wanted, live) = (
            object.body.items(rules),
            self.live.get(&object.reference).items(rules),
        );
        let leaving: Vec<_> = live.iter().filter(|rule| !wanted.contains(rule)).collect();
        if leaving.is_empty() {
            return None;
        }
        let mut widened = object.clone();
        *widened.body.pointer_mut(rules)? = wanted.iter().chain(leaving).cloned().collect();
        Some(widened)
    }
}
