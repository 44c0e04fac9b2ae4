//! Waiting for a router or gateway to take a route. Creating one says nothing about that.

use super::{Cause, Condition, Progress, RelatedObjects, RelatedWatch, Report};
use crate::{Object, ObjectRef, StatusCondition, kinds};
use serde::Deserialize;
use serde_json::Value as Json;
use std::time::Duration;

/// Lets other routers answer too, and a host's previous holder be seen to leave.
const REFUSAL_GRACE: Duration = Duration::from_secs(3);

/// A Gateway or a Secret may be made by the same apply.
const ARRIVAL_GRACE: Duration = Duration::from_secs(15);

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

fn refusal(who: &str, condition: &StatusCondition) -> String {
    format!(
        "{who} refused it: {}: {}.",
        condition.reason,
        condition.message.trim_end_matches('.')
    )
}

fn refused(refusals: &[String]) -> Progress {
    Progress::Stuck(
        Report::new(Cause::RouteRefused, refusals.join("\n")),
        REFUSAL_GRACE,
    )
}

/// A router has admitted this Route with its current host.
pub struct Admitted(pub ObjectRef);

impl Condition for Admitted {
    fn subject(&self) -> &ObjectRef {
        &self.0
    }

    fn assess(&mut self, route: Option<&Json>, _: &RelatedObjects) -> Progress {
        let route = route.unwrap_or(&Json::Null);
        // A Route's status has no generation; the host is what tells an answer to an earlier one.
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
            Progress::pending("No router has admitted it yet.")
        } else {
            refused(&refusals)
        }
    }
}

/// OKD has made a Route of this Ingress, and a router has admitted that.
pub struct Converted {
    /// The Ingress.
    pub ingress: ObjectRef,
    /// Its TLS Secret, without which OKD makes no Route and says nothing.
    pub secret: Option<ObjectRef>,
}

impl Condition for Converted {
    fn subject(&self) -> &ObjectRef {
        &self.ingress
    }

    fn related(&self) -> Vec<RelatedWatch> {
        let routes = RelatedWatch::from(kinds::ROUTE.all(&self.ingress.namespace)).required();
        [routes]
            .into_iter()
            .chain(self.secret.clone().map(RelatedWatch::from))
            .collect()
    }

    fn assess(&mut self, ingress: Option<&Json>, related: &RelatedObjects) -> Progress {
        let ingress = ingress.unwrap_or(&Json::Null);
        let is_its = |route: &&Json| {
            route.is_owned_by(ingress) && route.at("/spec/host") == ingress.at("/spec/rules/0/host")
        };
        match (related.of(kinds::ROUTE).find(is_its), &self.secret) {
            (_, Some(secret)) if related.has_none(kinds::SECRET) => Progress::Stuck(
                Report::new(
                    Cause::RouteRefused,
                    format!("OKD makes no Route while {secret} is missing."),
                ),
                ARRIVAL_GRACE,
            ),
            (Some(route), _) => Admitted(self.ingress.clone()).assess(Some(route), related),
            (None, _) => Progress::pending("OKD has not made a Route of it yet."),
        }
    }
}

/// A gateway has accepted the current generation of this Gateway API route, and found its backend.
pub struct Accepted {
    /// The route.
    pub route: ObjectRef,
    /// Its parent.
    pub gateway: ObjectRef,
}

impl Condition for Accepted {
    fn subject(&self) -> &ObjectRef {
        &self.route
    }

    fn related(&self) -> Vec<RelatedWatch> {
        vec![self.gateway.clone().into()]
    }

    fn assess(&mut self, route: Option<&Json>, related: &RelatedObjects) -> Progress {
        let route = route.unwrap_or(&Json::Null);
        let mut refusals = Vec::new();
        for GatewayAnswer {
            parent_ref,
            mut conditions,
        } in route.status::<GatewayRouteStatus>().parents
        {
            conditions.retain(|condition| !route.is_newer_than(condition.observed_generation));
            let accepted = StatusCondition::find(&conditions, "Accepted");
            let resolved = StatusCondition::find(&conditions, "ResolvedRefs");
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
        match refusals[..] {
            [] if related.has_none(kinds::GATEWAY) => Progress::Stuck(
                Report::new(
                    Cause::RouteRefused,
                    format!("There is no {}.", self.gateway),
                ),
                ARRIVAL_GRACE,
            ),
            [] => Progress::pending(format!("{} has not accepted it yet.", self.gateway)),
            _ => refused(&refusals),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn a_routers_answer_about_an_earlier_host_counts_for_nothing() {
        let assess = |host: &str, status: &str| {
            let answer =
                json!({"host": host, "conditions": [{"type": "Admitted", "status": status}]});
            let route = json!({"spec": {"host": "new.test"}, "status": {"ingress": [answer]}});
            Admitted(kinds::ROUTE.named("a", "b")).assess(Some(&route), &RelatedObjects::default())
        };
        assert!(matches!(assess("old.test", "True"), Progress::Waiting(_)));
        assert!(matches!(assess("old.test", "False"), Progress::Waiting(_)));
        assert!(matches!(assess("new.test", "False"), Progress::Stuck(..)));
        assert_eq!(assess("new.test", "True"), Progress::Ready);
    }

    #[test]
    fn a_gateways_answer_about_an_earlier_generation_counts_for_nothing() {
        let assess = |observed: i64| {
            let accepted =
                json!({"type": "Accepted", "status": "True", "observedGeneration": observed});
            let route = json!({"metadata": {"generation": 2}, "status": {"parents": [{"conditions": [accepted]}]}});
            Accepted {
                route: kinds::HTTP_ROUTE.named("a", "b"),
                gateway: kinds::GATEWAY.named("a", "g"),
            }
            .assess(Some(&route), &RelatedObjects::default())
        };
        assert!(matches!(assess(1), Progress::Waiting(_)));
        assert_eq!(assess(2), Progress::Ready);
    }
}
