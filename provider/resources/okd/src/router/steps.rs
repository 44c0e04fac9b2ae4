//! Changing the protocol, and the way back.

use super::ready::{self, Admitted};
use super::{Router, checks, protocol};
use crate::ingress_controller::running_routers;
use harmony_engine::{Phase, Step};
use harmony_kubernetes::backend::{Live, actions};
use harmony_kubernetes::wait::Condition;
use harmony_kubernetes::{Kind, ObjectRef, Session};
use serde_json::Value as Json;
use tfplugin::Diagnostic;

const INFRASTRUCTURE: Kind = Kind {
    api_version: "config.openshift.io/v1",
    name: "Infrastructure",
};

/// The objects of the cluster's own that a run has read. Each is null if it is missing.
#[derive(Default)]
pub struct Status {
    pub(super) controller: Json,
    /// It is read only before a write, and if the credentials may.
    infrastructure: Json,
    /// The routers' pods. Only a refresh reads them.
    routers: Vec<Json>,
}

impl Status {
    pub(super) async fn read(
        session: &Session,
        controller: &ObjectRef,
        phase: Phase,
    ) -> Result<Self, Diagnostic> {
        let mut status = Self {
            controller: session.get(controller).await?.unwrap_or_default(),
            ..Self::default()
        };
        if phase == Phase::BeforeWrite {
            let reference = INFRASTRUCTURE.named("", "cluster");
            let live = Live::fetch_if_allowed(session, vec![reference.clone()]).await?;
            status.infrastructure = live.get(&reference).clone();
        }
        if phase == Phase::Reading {
            status.routers = running_routers(session, &controller.name).await?;
        }
        Ok(status)
    }

    /// A failure keeps the CLI from changing a load balancer that depends on the resource.
    pub(super) fn failure_note(&self, phase: Phase, expect_proxy: bool) -> Option<&'static str> {
        let is_set = protocol::expects_proxy(&self.controller) == Some(expect_proxy);
        (phase == Phase::AfterWrite && is_set).then_some(
            "The IngressController has the new protocol. Routers that have restarted with it serve nobody until their \
             load balancer changes too. To go on to the balancer now, apply with `wait = false`.",
        )
    }
}

impl Router {
    /// An unfinished rollout counts, so that the retry of a failed apply waits again before the balancer changes.
    pub(super) fn drift(&self, status: &Status, wait: bool) -> Option<String> {
        let is_outdated = |pod| ready::expects_proxy(pod) != self.proxy_protocol;
        if status.controller.is_null() {
            Some(format!("There is no {}.", self.controller()))
        } else if wait && status.routers.iter().any(is_outdated) {
            Some("Some routers still run with the other protocol.".to_owned())
        } else {
            None
        }
    }

    pub(super) fn steps(
        &self,
        status: &Status,
        phase: Phase,
    ) -> Result<Vec<Step<Self>>, Diagnostic> {
        match phase {
            Phase::BeforeWrite => self.preparation(status),
            Phase::AfterWrite => Ok(self.change_to(self.proxy_protocol)),
            Phase::BeforeDelete => Ok(self.restoration(&status.controller)),
            Phase::Reading | Phase::AfterDelete => Ok(Vec::new()),
        }
    }

    fn preparation(&self, status: &Status) -> Result<Vec<Step<Self>>, Diagnostic> {
        let (reference, controller) = (self.controller(), &status.controller);
        checks::exists(&reference, controller)?;
        // One that the same apply has made has no strategy yet.
        let mut admitted = Admitted(reference.clone());
        if !protocol::effective_type(controller).is_empty() {
            checks::has_protocol(&reference, controller)?;
        }
        if self.proxy_protocol && protocol::expects_proxy(controller) != Some(true) {
            checks::has_no_ingress_vip(&reference, &status.infrastructure)?;
        }
        Ok(match admitted.holds(controller) {
            true => Vec::new(),
            false => vec![actions::always_wait("wait for admission", admitted)],
        })
    }

    fn change_to(&self, expect_proxy: bool) -> Vec<Step<Self>> {
        vec![
            actions::amend("set the protocol", self.controller(), move |controller| {
                protocol::set(controller, expect_proxy);
            }),
            actions::wait("wait for the operator", Admitted(self.controller())),
            actions::wait(
                "wait for the routers",
                ready::routers(&self.name(), expect_proxy),
            ),
        ]
    }

    /// The earlier protocol is first spelled out: without a strategy in the spec, the operator goes back to TCP only if
    /// the type is the platform's default. The note goes last, so a destroy that is interrupted waits again.
    fn restoration(&self, controller: &Json) -> Vec<Step<Self>> {
        let Some(expected_proxy) = protocol::earlier(controller) else {
            return Vec::new();
        };
        let reference = self.controller();
        let can_change = checks::exists(&reference, controller).is_ok()
            && checks::has_protocol(&reference, controller).is_ok();
        let mut steps = match can_change {
            true => self.change_to(expected_proxy),
            false => Vec::new(),
        };
        steps.push(actions::amend(
            "restore the spec",
            reference,
            protocol::restore,
        ));
        steps
    }
}
