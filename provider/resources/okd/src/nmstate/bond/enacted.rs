//! Waiting for the nodes. The policy's own conditions can be stale, and call a selector that matches nothing a success.

use super::ENACTMENT;
use harmony_kubernetes::wait::{Condition, Progress, RelatedObjects, RelatedWatch};
use harmony_kubernetes::{Object, ObjectRef, StatusCondition, kinds};
use serde::Deserialize;
use serde_json::Value as Json;
use std::time::Duration;

pub const NO_NODE: &str = "No node matches";
/// For a handler that is only just starting.
const HANDLER_GRACE: Duration = Duration::from_secs(60);
/// The enactments of a deleted policy of the same name stay for a moment.
const LEFTOVER_GRACE: Duration = Duration::from_secs(3);
/// The end of a node's error is the whole state of its network.
const SHOWN: usize = 1500;

/// Every matching node has applied the policy's current generation.
pub struct Enacted {
    policy: ObjectRef,
    pub nodes: String,
}

pub fn labels(policy: &ObjectRef) -> String {
    format!("nmstate.io/policy={}", policy.name)
}

pub fn node_of<'a>(enactment: &'a Json, policy: &Json) -> &'a str {
    enactment
        .name()
        .strip_suffix(policy.name())
        .unwrap_or_default()
        .trim_end_matches('.')
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct EnactmentStatus {
    policy_generation: i64,
    conditions: Vec<StatusCondition>,
}

/// A condition of the enactment, or the default one if that is about another generation of the policy.
fn current(enactment: &Json, policy: &Json, kind: &str) -> StatusCondition {
    let status: EnactmentStatus = enactment.status();
    if status.policy_generation != policy.count("/metadata/generation") {
        return StatusCondition::default();
    }
    StatusCondition::find(&status.conditions, kind)
}

pub fn has_succeeded(enactment: &Json, policy: &Json) -> bool {
    current(enactment, policy, "Available").is_true()
}

/// Between two tries a node is both failing and progressing.
pub fn failure(enactment: &Json, policy: &Json) -> Option<String> {
    let failing = current(enactment, policy, "Failing");
    let has_failed = failing.is_true() && !current(enactment, policy, "Progressing").is_true();
    has_failed.then(|| {
        format!(
            "Node {}: {:.SHOWN$}",
            node_of(enactment, policy),
            failing.explanation()
        )
    })
}

/// NMState refuses a change until then.
pub fn is_settled(policy: &Json) -> bool {
    !matches!(
        &*policy.condition("Available").reason,
        "" | "ConfigurationProgressing"
    )
}

impl Enacted {
    pub fn new(policy: ObjectRef, selector: &Json) -> Self {
        let labels = selector
            .as_object()
            .into_iter()
            .flatten()
            .map(|(key, value)| format!("{key}={}", value.text("")));
        Self {
            policy,
            nodes: labels.collect::<Vec<_>>().join(","),
        }
    }
}

impl Condition for Enacted {
    fn subject(&self) -> &ObjectRef {
        &self.policy
    }

    fn related(&self) -> Vec<RelatedWatch> {
        let nodes = RelatedWatch::labelled(kinds::NODE.all(""), &self.nodes);
        vec![
            nodes,
            RelatedWatch::labelled(ENACTMENT.all(""), labels(&self.policy)).required(),
        ]
    }

    fn assess(&mut self, policy: Option<&Json>, related: &RelatedObjects) -> Progress {
        let Some(policy) = policy else {
            return Progress::failed("Someone deleted it.", Duration::ZERO);
        };
        if related.has_none(kinds::NODE) {
            return Progress::failed(format!("{NO_NODE} {}.", self.nodes), Duration::ZERO);
        }
        let failures: Vec<_> = related
            .of(ENACTMENT)
            .filter_map(|enactment| failure(enactment, policy))
            .collect();
        if !failures.is_empty() {
            return Progress::failed(failures.join("\n\n"), LEFTOVER_GRACE);
        }
        let (done, pending): (Vec<_>, Vec<_>) = related
            .of(ENACTMENT)
            .partition(|enactment| has_succeeded(enactment, policy));
        let is_done = |node: &&str| {
            done.iter()
                .any(|enactment| node_of(enactment, policy) == *node)
        };
        let mut waiting: Vec<_> = related
            .of(kinds::NODE)
            .map(Object::name)
            .filter(|node| !is_done(node))
            .collect();
        waiting.extend(pending.iter().map(|enactment| node_of(enactment, policy)));
        waiting.sort_unstable();
        waiting.dedup();
        match (is_settled(policy), waiting.is_empty() && !done.is_empty()) {
            (true, true) => Progress::Ready,
            (true, false) => {
                let detail = format!(
                    "NMState has finished without these nodes, which are down or run no handler: {waiting:?}."
                );
                Progress::failed(
                    format!("{detail} {}", policy.condition("Available").explanation()),
                    HANDLER_GRACE,
                )
            }
            (false, _) if related.has_none(ENACTMENT) => Progress::unanswered(format!(
                "No node has taken it up. Do NMState's handlers run on {waiting:?}?"
            )),
            (false, _) => Progress::pending(format!(
                "{} nodes are done. Waiting for: {waiting:?}.",
                done.len()
            )),
        }
    }
}

/// NMState would accept a change of the policy.
pub struct Settled(pub ObjectRef);

impl Condition for Settled {
    fn subject(&self) -> &ObjectRef {
        &self.0
    }

    fn assess(&mut self, policy: Option<&Json>, _: &RelatedObjects) -> Progress {
        match policy
            .filter(|policy| !is_settled(policy))
            .map(|policy| policy.condition("Available"))
        {
            None => Progress::Ready,
            Some(available) if available.reason.is_empty() => Progress::unanswered(
                "No node has taken up its last change. Do NMState's handlers run?",
            ),
            Some(available) => Progress::pending(format!(
                "Its last change is still in progress. {}",
                available.explanation()
            )),
        }
    }
}
