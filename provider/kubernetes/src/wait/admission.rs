//! Waiting for a router or gateway to take a route. Creating one says nothing about that.

use super::related_events::{last_seen, quote};
use super::{ARRIVAL_GRACE, Cause, Condition, Progress, RelatedObjects, RelatedWatch, Report};
use crate::{Object, ObjectRef, StatusCondition, kinds, tls_secret};
use serde::Deserialize;
use serde_json::Value as Json;
use std::collections::BTreeSet;
use std::time::Duration;

/// Lets other routers answer too, and a host's previous holder be seen to leave.
const REFUSAL_GRACE: Duration = Duration::from_secs(3);

/// The status of an OKD Route.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct RouteStatus {
    ingress: Vec<RouterAnswer>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RouterAnswer {
    router_name: String,
    host: String,
    conditions: Vec<StatusCondition>,
}

impl RouteStatus {
    /// The host under which the first router has it; empty until one has answered.
    pub fn host(&self) -> &str {
        self.ingress.first().map_or("", |router| &router.host)
    }

    /// The names of the routers that have admitted it.
    pub(crate) fn admitting_routers(self) -> BTreeSet<String> {
        let admits =
            |it: &RouterAnswer| StatusCondition::find(&it.conditions, "Admitted").is_true();
        self.ingress
            .into_iter()
            .filter(admits)
            .map(|it| it.router_name)
            .collect()
    }
}

/// The status of a Gateway API route.
#[derive(Default, Deserialize)]
#[serde(default)]
struct GatewayRouteStatus {
    parents: Vec<GatewayAnswer>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct GatewayAnswer {
    parent_ref: ParentRef,
    conditions: Vec<StatusCondition>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ParentRef {
    name: String,
}

/// What serves a route.
#[derive(Clone, Debug, PartialEq)]
pub enum Router {
    /// OKD's router, for a Route.
    Okd,
    /// OKD's router, through the Route that OKD makes of an Ingress, with the Secret that the Ingress names.
    OkdForIngress(Option<ObjectRef>),
    /// This Gateway, which is the first that the route names.
    Gateway(ObjectRef),
    /// Another ingress controller. Many never report on an Ingress, so none is waited for.
    Other,
}

impl Router {
    /// For a Route, an Ingress or a Gateway API route, as it is desired or as it is live.
    pub fn of(reference: &ObjectRef, route: &Json, on_okd: bool) -> Self {
        let namespace = &reference.namespace;
        let class = match route.annotation("kubernetes.io/ingress.class") {
            "" => route.text("/spec/ingressClassName"),
            class => class,
        };
        let parent = route.at("/spec/parentRefs/0");
        if reference.is(kinds::ROUTE) {
            Self::Okd
        } else if reference.is(kinds::INGRESS)
            && on_okd
            && (class.is_empty() || class.starts_with("openshift-"))
        {
            let secret = route.at("/spec/tls/0/secretName").as_str();
            Self::OkdForIngress(secret.map(|name| kinds::SECRET.named(namespace, name)))
        } else if !parent.is_null() && matches!(parent.text("/kind"), "" | "Gateway") {
            let namespace = parent["namespace"].as_str().unwrap_or(namespace);
            Self::Gateway(kinds::GATEWAY.named(namespace, parent.text("/name")))
        } else {
            Self::Other
        }
    }

    /// Whether it is OKD's router.
    pub fn is_okd(&self) -> bool {
        matches!(self, Self::Okd | Self::OkdForIngress(_))
    }
}

/// The router has taken the route as it is now, as far as its status can tell.
#[derive(Clone)]
pub struct Admission {
    route: ObjectRef,
    pub(crate) router: Router,
}

impl Admission {
    /// `body` is the route as it is desired or as it is live. `on_okd` matters only for an Ingress.
    pub fn new(route: ObjectRef, body: &Json, on_okd: bool) -> Self {
        Self {
            router: Router::of(&route, body, on_okd),
            route,
        }
    }

    /// For an OKD Route.
    pub fn of_route(route: ObjectRef) -> Self {
        Self {
            route,
            router: Router::Okd,
        }
    }

    /// `None` if there is nothing to wait for.
    pub fn awaited(self) -> Option<Box<dyn Condition>> {
        (self.router != Router::Other).then(|| Box::new(self) as _)
    }

    /// As [`Condition::assess`]. It remembers nothing.
    pub(crate) fn verdict(&self, route: &Json, related: &RelatedObjects) -> Progress {
        match &self.router {
            _ if route.is_null() => Progress::failed("Someone deleted it.", Duration::ZERO),
            Router::Okd => admitted(route),
            // The API server may have given it another controller's class.
            Router::OkdForIngress(_) if !Router::of(&self.route, route, true).is_okd() => {
                Progress::Ready
            }
            Router::OkdForIngress(secret) => converted(route, secret.as_ref(), related),
            Router::Gateway(gateway) => accepted(route, gateway, related),
            Router::Other => Progress::Ready,
        }
    }
}

impl Condition for Admission {
    fn subject(&self) -> &ObjectRef {
        &self.route
    }

    fn related(&self) -> Vec<RelatedWatch> {
        let namespace = &self.route.namespace;
        match &self.router {
            Router::Okd | Router::Other => Vec::new(),
            Router::OkdForIngress(secret) => {
                let routes = RelatedWatch::from(kinds::ROUTE.all(namespace)).required();
                let others = secret.iter().cloned().chain([kinds::EVENT.all(namespace)]);
                others.map(Into::into).chain([routes]).collect()
            }
            Router::Gateway(gateway) => vec![gateway.clone().into()],
        }
    }

    fn assess(&mut self, route: Option<&Json>, related: &RelatedObjects) -> Progress {
        self.verdict(route.unwrap_or(&Json::Null), related)
    }
}

fn refusal(who: &str, condition: &StatusCondition) -> String {
    format!(
        "{who} refused it: {}.",
        condition.explanation().trim_end_matches('.')
    )
}

fn refused(detail: String, grace: Duration) -> Progress {
    Progress::Stuck(Report::new(Cause::RouteRefused, detail), grace)
}

/// A Route's status has no generation; only the host tells an answer to an earlier one.
fn admitted(route: &Json) -> Progress {
    let host = route.text("/spec/host");
    let mut refusals = Vec::new();
    let mut routers = route.status::<RouteStatus>().ingress;
    routers.retain(|router| host.is_empty() || router.host == host);
    for router in routers {
        let admitted = StatusCondition::find(&router.conditions, "Admitted");
        if admitted.is_true() {
            return Progress::Ready;
        }
        if admitted.is_false() {
            refusals.push(refusal(
                &format!("Router {:?}", router.router_name),
                &admitted,
            ));
        }
    }
    if refusals.is_empty() {
        Progress::unanswered(
            "No router has admitted or refused it. Is one running, and do its selectors take this Route and its namespace?",
        )
    } else {
        refused(refusals.join("\n"), REFUSAL_GRACE)
    }
}

/// The host and the path of each Route that OKD is to make of an Ingress. It leaves out rules without a host, and exact paths.
fn expected_routes(ingress: &Json) -> impl Iterator<Item = (String, &str)> {
    let rules = ingress.items("/spec/rules").iter();
    rules
        .filter(|rule| !rule.text("/host").is_empty())
        .flat_map(|rule| {
            let paths = rule.items("/http/paths").iter();
            paths
                .filter(|path| {
                    path["pathType"] != "Exact" && !path.at("/backend/service").is_null()
                })
                .map(|path| {
                    (
                        rule.text("/host").replace('*', "wildcard"),
                        path.text("/path"),
                    )
                })
        })
}

/// OKD makes no Route of a rule that it cannot convert, and says so only in an Event.
fn converted(ingress: &Json, secret: Option<&ObjectRef>, related: &RelatedObjects) -> Progress {
    // That Event has the Ingress's name, and not its UID.
    let events = related.of(kinds::EVENT).filter(|event| {
        event["reason"] == "IncompleteIngressToRouteRules"
            && event["involvedObject"]["name"] == ingress.name()
            && last_seen(event) >= ingress.text("/metadata/creationTimestamp")
    });
    let event = events.max_by_key(|event| last_seen(event));
    if let Some(secret) = secret.filter(|_| !related.cannot_read(kinds::SECRET))
        && let found = related.of(kinds::SECRET).next().unwrap_or(&Json::Null)
        && let Err(defect @ (tls_secret::Defect::Missing | tls_secret::Defect::Type(_))) =
            tls_secret::certificate(found, true)
    {
        let detail = format!("OKD makes no Route while {secret} {defect}{}", quote(event));
        return Progress::Stuck(Report::new(Cause::TlsSecret, detail), ARRIVAL_GRACE);
    }
    let route_at = |host: &str, path: &str| {
        related.of(kinds::ROUTE).find(|route| {
            route.is_owned_by(ingress)
                && route.text("/spec/host") == host
                && route.text("/spec/path") == path
        })
    };
    let verdicts = expected_routes(ingress).map(|(host, path)| match route_at(&host, path) {
        Some(route) => admitted(route),
        None if event.is_some() => refused(
            format!("OKD has made no Route for {host}{path}.{}", quote(event)),
            ARRIVAL_GRACE,
        ),
        None => Progress::unanswered("OKD has not made a Route of it. Does its class exist?"),
    });
    let soonest = |verdict: &Progress| match verdict {
        Progress::Stuck(_, grace) => *grace,
        _ => Duration::MAX,
    };
    verdicts.min_by_key(soonest).unwrap_or(Progress::Ready)
}

fn accepted(route: &Json, gateway: &ObjectRef, related: &RelatedObjects) -> Progress {
    // No controller takes its answer back when the Gateway goes.
    if related.has_none(kinds::GATEWAY) {
        return refused(format!("There is no {gateway}."), ARRIVAL_GRACE);
    }
    let (mut refusals, mut grace) = (Vec::new(), REFUSAL_GRACE);
    for GatewayAnswer {
        parent_ref,
        mut conditions,
    } in route.status::<GatewayRouteStatus>().parents
    {
        conditions.retain(|condition| !route.is_newer_than(condition.observed_generation));
        let accepted = StatusCondition::find(&conditions, "Accepted");
        let resolved = StatusCondition::find(&conditions, "ResolvedRefs");
        // Traefik calls a new Service missing until its endpoints are written.
        if accepted.is_true() {
            grace = ARRIVAL_GRACE;
        }
        match [&accepted, &resolved]
            .into_iter()
            .find(|condition| condition.is_false())
        {
            Some(condition) if condition.reason == "Pending" => {}
            Some(condition) => refusals.push(refusal(
                &format!("Gateway {:?}", parent_ref.name),
                condition,
            )),
            None if accepted.is_true() => return Progress::Ready,
            None => {}
        }
    }
    if !refusals.is_empty() {
        return refused(refusals.join("\n"), grace);
    }
    let own = related
        .of(kinds::GATEWAY)
        .next()
        .unwrap_or(&Json::Null)
        .condition("Accepted");
    if own.is_false() && own.reason != "Pending" {
        return refused(
            format!("{gateway} is itself refused. {}", own.explanation()),
            ARRIVAL_GRACE,
        );
    }
    Progress::unanswered(format!(
        "{gateway} has not accepted or refused it. Does a controller run for the Gateway's class? {}",
        if own.is_true() {
            String::new()
        } else {
            own.explanation()
        }
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn cause(reference: ObjectRef, route: &Json, related: Vec<Json>) -> Option<Cause> {
        match Admission::new(reference, route, true).verdict(route, &related.into_iter().collect())
        {
            Progress::Ready => None,
            Progress::Waiting(report) | Progress::Stuck(report, _) => Some(report.cause),
        }
    }

    #[test]
    fn a_routers_answer_about_an_earlier_host_counts_for_nothing() {
        let assess = |host: &str, status: &str| {
            let answer =
                json!({"host": host, "conditions": [{"type": "Admitted", "status": status}]});
            let route = json!({"spec": {"host": "new.test"}, "status": {"ingress": [answer]}});
            cause(kinds::ROUTE.named("a", "b"), &route, Vec::new())
        };
        assert_eq!(assess("old.test", "True"), Some(Cause::Unanswered));
        assert_eq!(assess("old.test", "False"), Some(Cause::Unanswered));
        assert_eq!(assess("new.test", "False"), Some(Cause::RouteRefused));
        assert_eq!(assess("new.test", "True"), None);
    }

    #[test]
    fn an_ingress_needs_a_route_for_each_rule_that_okd_converts() {
        let rule = |host: &str, path_type: &str| json!({"host": host, "http": {"paths": [{"path": "/", "pathType": path_type, "backend": {"service": {}}}]}});
        let route = |host: &str| {
            json!({
                "kind": "Route", "metadata": {"name": host, "ownerReferences": [{"uid": "i"}]}, "spec": {"host": host, "path": "/"},
                "status": {"ingress": [{"host": host, "conditions": [{"type": "Admitted", "status": "True"}]}]},
            })
        };
        let assess = |rules: &[Json], hosts: &[&str]| {
            let ingress = json!({"metadata": {"uid": "i"}, "spec": {"rules": rules}});
            cause(
                kinds::INGRESS.named("a", "b"),
                &ingress,
                hosts.iter().copied().map(route).collect(),
            )
        };
        let rules = [
            rule("", "Prefix"),
            rule("a.test", "Exact"),
            rule("b.test", "Prefix"),
            rule("*.c.test", "Prefix"),
        ];
        assert_eq!(assess(&rules[..2], &[]), None);
        assert_eq!(assess(&rules, &["b.test"]), Some(Cause::Unanswered));
        assert_eq!(assess(&rules, &["b.test", "wildcard.c.test"]), None);
    }

    #[test]
    fn a_gateways_answer_about_an_earlier_generation_counts_for_nothing() {
        let assess = |observed: i64, gateway_status: &str| {
            let accepted =
                json!({"type": "Accepted", "status": "True", "observedGeneration": observed});
            let route = json!({
                "metadata": {"generation": 2}, "spec": {"parentRefs": [{"name": "g"}]},
                "status": {"parents": [{"conditions": [accepted]}]},
            });
            let gateway = json!({"kind": "Gateway", "status": {"conditions": [{"type": "Accepted", "status": gateway_status}]}});
            cause(kinds::HTTP_ROUTE.named("a", "b"), &route, vec![gateway])
        };
        assert_eq!(assess(1, "True"), Some(Cause::Unanswered));
        assert_eq!(assess(1, "False"), Some(Cause::RouteRefused));
        assert_eq!(assess(2, "True"), None);
    }
}
