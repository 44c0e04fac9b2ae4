//! What pods get without being asked, and when the pods of an earlier release get it.
//!
//! Upgrading the provider must restart nothing. So a Deployment that lacks the defaults gets them with the next change
//! to its pod template, and its disruption budget then or with the next change to its replicas.

use crate::short_digest;
use harmony_kubernetes::backend::{Address, Desired, Live};
use harmony_kubernetes::{Object, fields, kinds};
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

/// Annotation on a Deployment whose pods have the defaults. Its value is their version.
const MARK: &str = "harmony/pod-defaults";
const VERSION: &str = "1";

/// The facts that decide whether a Deployment gets the defaults. A refresh sets either the first, or the other two. A
/// released state has none until its first refresh, and gets no default.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct PodDefaults {
    /// The version of the defaults that it has.
    pod_defaults: Option<String>,
    /// The digests of its pod template as it was written, and as it is after any edit that `ignore_changes` may keep.
    template_without_defaults: Option<String>,
    /// Its replicas, unless it has a disruption budget.
    replicas_without_budget: Option<String>,
}

impl PodDefaults {
    /// For a new Deployment.
    pub fn current() -> Self {
        Self {
            pod_defaults: Some(VERSION.to_owned()),
            ..Self::default()
        }
    }

    /// Whether the Deployment was last seen with the defaults.
    pub fn are_current(&self) -> bool {
        self.pod_defaults.is_some()
    }

    /// Notes what the Deployment at `address` has. `template` and `replicas` are what its arguments render without the
    /// defaults. Once it has had them it keeps them, but to a resource that `is_new` only what is live counts.
    pub fn learn(
        &mut self,
        is_new: bool,
        address: &Address,
        live: &Live,
        template: impl FnOnce() -> Json,
        replicas: u32,
    ) {
        let [deployment, budget] = [kinds::DEPLOYMENT, kinds::DISRUPTION_BUDGET]
            .map(|kind| live.get(&kind.named(&address.namespace, &address.name)));
        let has_had_them = self.are_current() && !is_new;
        *self = if has_had_them || deployment.is_null() || has_defaults(deployment) {
            Self::current()
        } else {
            let written = json!({"spec": {"template": template()}});
            let edited = fields::project(&written, deployment, None);
            let digests = [written, edited].map(|it| digest(it.at("/spec/template")));
            Self {
                pod_defaults: None,
                template_without_defaults: Some(digests.join(" ")),
                replicas_without_budget: budget.is_null().then(|| replicas.to_string()),
            }
        };
    }

    /// Whether the pods get the defaults, given their `template` without them.
    pub fn are_due(&self, template: impl FnOnce() -> Json) -> bool {
        let earlier = self.template_without_defaults.as_ref();
        self.are_current() || earlier.is_some_and(|it| !it.contains(&digest(&template())))
    }

    /// Whether so many replicas get a disruption budget. `has_defaults` is the answer of [`PodDefaults::are_due`].
    pub fn need_budget(&self, has_defaults: bool, replicas: u32) -> bool {
        let is_rescaled = self.template_without_defaults.is_some()
            && self.replicas_without_budget != Some(replicas.to_string());
        replicas > 1 && (has_defaults || is_rescaled)
    }
}

fn digest(template: &Json) -> String {
    short_digest(&fields::stated(template))
}

/// [`PodDefaults::current`], as state keeps facts.
pub(super) fn current_facts() -> [(String, String); 1] {
    [("pod_defaults".to_owned(), VERSION.to_owned())]
}

/// Whether a live Deployment has the defaults, as each has that got one of the shared settings from harmony.
pub fn has_defaults(deployment: &Json) -> bool {
    !deployment.annotation(MARK).is_empty()
}

/// Notes on a Deployment that its pods have the defaults.
pub fn mark_defaults(deployment: &mut Desired) {
    deployment.body["metadata"]["annotations"][MARK] = VERSION.into();
}

/// Has the scheduler prefer a node with fewer of the pods. A single replica has this too, so that scaling restarts nothing.
pub fn spread(pod: &mut Json, selector: &Json) {
    pod["topologySpreadConstraints"] = json!([{
        "topologyKey": "kubernetes.io/hostname", "maxSkew": 1, "whenUnsatisfiable": "ScheduleAnyway",
        // The pods that a rollout is about to stop must not count.
        "labelSelector": {"matchLabels": selector}, "matchLabelKeys": ["pod-template-hash"],
    }]);
}

/// Lets a drain evict one pod at a time. A pod that is not ready serves nobody, and so may always go.
pub fn disruption_budget(address: &Address, selector: &Json) -> Desired {
    let spec = json!({"maxUnavailable": 1, "unhealthyPodEvictionPolicy": "AlwaysAllow", "selector": {"matchLabels": selector}});
    let reference = kinds::DISRUPTION_BUDGET.named(&address.namespace, &address.name);
    Desired::new(reference, "disruption_budget", json!({"spec": spec}))
}
