//! Changing a policy that NMState is busy with, and taking a bond apart: deleting its policy undoes nothing.

use super::enacted::{self, Settled};
use super::{Bond, Connectivity, ENACTMENT, NODE_STATE, POLICY, state};
use harmony_engine::types::OnDestroy;
use harmony_engine::{Phase, Run, Step};
use harmony_kubernetes::backend::{Live, actions};
use harmony_kubernetes::{Object, kinds};
use serde_json::Value as Json;
use tfplugin::Diagnostic;

const REMOVE: &str = "make the bond absent";

/// What a run has read beside the policy.
#[derive(Default)]
pub struct Status {
    /// What each node has made of the policy.
    pub enactments: Live,
    /// If a destroy removes the bond: the selected nodes, and their network states.
    pub network: Live,
    /// Before the policy is first written: the selected nodes.
    nodes: Vec<Json>,
    /// Before the policy is first written: all policies.
    policies: Vec<Json>,
}

impl Status {
    pub async fn read(bond: &Bond, run: &Run<'_, Bond>) -> Result<Self, Diagnostic> {
        let (session, mut status) = (&run.site().backend()?.session, Self::default());
        let (nodes, selector) = (kinds::NODE.all(""), bond.enacted().nodes);
        status
            .enactments
            .add_all(
                session,
                ENACTMENT.all(""),
                &enacted::labels(&bond.reference()),
            )
            .await?;
        if bond.on_destroy == OnDestroy::Remove {
            status
                .network
                .add_all(session, nodes.clone(), &selector)
                .await?;
            let states = status
                .network
                .of(kinds::NODE)
                .map(|node| NODE_STATE.named("", node.name()));
            let states = Live::fetch(session, states.collect()).await?;
            status.network.extend(states);
        }
        if run.phase() == Phase::BeforeWrite && !run.live().has(&bond.reference()) {
            status.nodes = session.select(&nodes, &selector).await?;
            status.policies = session.list(&POLICY.all("")).await?;
        }
        Ok(status)
    }
}

impl Bond {
    /// NMState refuses a change to a policy that it is busy with.
    fn await_idle(&self, policy: &Json, next_spec: &Json) -> Option<Step<Self>> {
        let is_busy =
            !policy.is_null() && *next_spec != policy["spec"] && !enacted::is_settled(policy);
        is_busy.then(|| {
            actions::always_wait(
                "wait until the policy is settled",
                Settled(self.reference()),
            )
        })
    }

    /// Two policies for one interface of one node undo each other at every reboot.
    fn refuse_conflicting_policy(
        &self,
        Status {
            nodes, policies, ..
        }: &Status,
    ) -> Result<(), Diagnostic> {
        for other in policies
            .iter()
            .filter(|other| other.name() != &**self.name && !other.is_terminating())
        {
            let selects = |node: &&Json| {
                other
                    .at("/spec/nodeSelector")
                    .as_object()
                    .into_iter()
                    .flatten()
                    .all(|(key, value)| node["metadata"]["labels"][key] == *value)
            };
            let theirs = other.item(
                "/spec/desiredState/interfaces",
                "name",
                &self.interface.to_string(),
            );
            if theirs["type"] == "bond"
                && let Some(node) = nodes.iter().find(selects)
            {
                let summary = format!(
                    "Policy {} already configures {} on node {}",
                    other.name(),
                    self.interface,
                    node.name()
                );
                return Err(Diagnostic::error(
                    summary,
                    "Import that policy or delete it, or choose another `interface`.",
                )
                .at("interface"));
            }
        }
        Ok(())
    }

    pub(super) fn steps_before_write(
        &self,
        run: &Run<'_, Self>,
    ) -> Result<Vec<Step<Self>>, Diagnostic> {
        let (existing, next) = (
            run.live().get(&self.reference()),
            self.policy(state::present(self)).body["spec"].take(),
        );
        let [old, new] = [&existing["spec"], &next]
            .map(|spec| spec.at("/desiredState/interfaces/0/link-aggregation"));
        let dropped: Vec<_> = old["options"]
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(name, _)| new["options"][name].is_null())
            .collect();
        let mut steps = Vec::new();
        if old["mode"] == new["mode"]
            && let Some((name, value)) = dropped.first()
        {
            let detail = format!(
                "NMState keeps an option that leaves the policy. To change it from {value}, give its new value."
            );
            steps.push(Step::Warn(
                Diagnostic::warning(format!("The nodes keep their {name}"), detail).at("options"),
            ));
        }
        if existing.is_null() && run.status.nodes.is_empty() && run.wait() {
            let argument = if self.node.is_some() {
                "node"
            } else {
                "node_selector"
            };
            let detail = "`node` is the value of a node's label kubernetes.io/hostname. For nodes that \
                          have yet to join, set `wait = false`.";
            return Err(Diagnostic::error(
                format!("{} {}", enacted::NO_NODE, self.enacted().nodes),
                detail,
            )
            .at(argument));
        }
        self.refuse_conflicting_policy(&run.status)?;
        steps.extend(self.await_idle(existing, &next));
        Ok(steps)
    }

    pub(super) fn steps_before_delete(
        &self,
        run: &Run<'_, Self>,
    ) -> Result<Vec<Step<Self>>, Diagnostic> {
        let (policy, network) = (run.live().get(&self.reference()), &run.status.network);
        if policy.is_null() || network.of(kinds::NODE).next().is_none() {
            return Ok(Vec::new());
        }
        if !run.has_taken(REMOVE) {
            Connectivity::of(self, network).check(self)?;
        }
        let absent = self.policy(state::absent(self));
        let idle = if run.has_taken(REMOVE) {
            None
        } else {
            self.await_idle(policy, &absent.body["spec"])
        };
        // Also with `wait = false`: a node that has not seen the change when the policy goes keeps its bond.
        let removal = [
            actions::rewrite(REMOVE, absent),
            actions::always_wait("wait until the nodes have removed the bond", self.enacted()),
        ];
        Ok(idle.into_iter().chain(removal).collect())
    }
}
