//! The volume for weights and compiled kernels.
//!
//! The class and access mode of a bound claim cannot change. For other ones the resource makes a claim with another name,
//! moves the pods to it, and then deletes the old one.

use super::Facts;
use harmony_kubernetes::backend::{Address, Desired};
use harmony_kubernetes::types::{ObjectName, Quantity};
use harmony_kubernetes::{ObjectRef, kinds};
use harmony_workload::pod::{plausible_bytes, volume};
use harmony_workload::settings::AccessMode;
use harmony_workload::{put, short_digest};
use serde_json::{Value as Json, json};
use tfplugin::{Diagnostic, Model};

/// The volume that keeps the weights and compiled kernels between restarts. It is deleted with the resource. Changing its
/// class or access mode makes a new one, into which the pods download the model again.
#[derive(Model)]
#[tf(rule = usable_size(size), rule = one_volume(storage_class, access_mode, claim_name, ephemeral))]
pub struct Cache {
    /// It can grow if its storage class allows, and never shrink.
    #[tf(default = "50Gi")]
    pub size: Quantity,
    /// Default: the cluster's, or the one that the volume has.
    pub storage_class: Option<ObjectName>,
    /// Several replicas or nodes need `ReadWriteMany`.
    #[tf(default = "ReadWriteOnce")]
    pub access_mode: AccessMode,
    /// An existing claim to use instead. It is neither changed nor deleted, and must suit `replicas`.
    pub claim_name: Option<ObjectName>,
    /// Uses up to `size` of the node's disk instead of a volume. Each new pod downloads the model again.
    #[tf(default = false)]
    pub ephemeral: bool,
}

fn usable_size(size: &Quantity) -> Result<(), Diagnostic> {
    plausible_bytes("size", size)
}

fn one_volume(
    class: &Option<ObjectName>,
    mode: &AccessMode,
    claim: &Option<ObjectName>,
    ephemeral: &bool,
) -> Result<(), Diagnostic> {
    let describes_claim = class.is_some() || *mode != AccessMode::ReadWriteOnce;
    match (claim.is_some(), *ephemeral) {
        (true, true) => Diagnostic::invalid("ephemeral", "Set either `claim_name` or `ephemeral`."),
        (true, false) | (false, true) if describes_claim => Diagnostic::invalid(
            if class.is_some() {
                "storage_class"
            } else {
                "access_mode"
            },
            "It describes the claim that harmony makes, and with `claim_name` or `ephemeral` there is none.",
        ),
        _ => Ok(()),
    }
}

/// The name of a resource's first claim. Those of later ones start with it.
pub fn first_claim(address: &Address) -> ObjectRef {
    kinds::CLAIM.named(&address.namespace, format!("{}-cache", address.name))
}

impl Cache {
    pub fn has_own_claim(&self) -> bool {
        self.claim_name.is_none() && !self.ephemeral
    }

    /// Whether it is known that only the pods on one node can mount it.
    pub fn is_single_node(&self) -> bool {
        self.has_own_claim() && self.access_mode != AccessMode::ReadWriteMany
    }

    /// Refuses a cache that so many `pods` cannot share. `argument` is the one that asks for them.
    pub fn check_pod_count(&self, pods: u32, argument: &str) -> Result<(), Diagnostic> {
        if pods <= 1 || !self.is_single_node() {
            return Ok(());
        }
        let detail = format!(
            "The cache is ReadWriteOnce, so it attaches to one node, and any of the {pods} pods that lands on \
             another would hang.\n\nIn `cache`, set `access_mode = \"ReadWriteMany\"` or `ephemeral = true`."
        );
        Diagnostic::invalid(argument, detail)
    }

    /// Whether the bound claim that the facts describe cannot become this one.
    pub fn needs_new_claim(&self, facts: &Facts) -> bool {
        let Some(bound_mode) = &facts.cache_access_mode else {
            return false;
        };
        let class = self.storage_class.as_ref().map(|it| it.to_string());
        let has_other_class = class.is_some() && class != facts.storage_class;
        self.has_own_claim() && (has_other_class || bound_mode != self.access_mode.as_str())
    }

    pub fn own_claim(&self, address: &Address, facts: &Facts) -> ObjectRef {
        let first = first_claim(address);
        let name = if self.needs_new_claim(facts) {
            let digest = short_digest(&json!([self.access_mode.as_str(), self.storage_class]));
            format!("{}-{digest}", first.name)
        } else {
            facts.cache_claim.clone().unwrap_or(first.name)
        };
        kinds::CLAIM.named(&address.namespace, name)
    }

    pub fn render_claim(&self, address: &Address, facts: &Facts) -> Option<Desired> {
        let mut spec = json!({"accessModes": [self.access_mode.as_str()], "resources": {"requests": {"storage": self.size}}});
        if !self.needs_new_claim(facts) {
            put(&mut spec, "storageClassName", &facts.applied_storage_class);
        }
        put(&mut spec, "storageClassName", &self.storage_class);
        let claim = Desired::new(
            self.own_claim(address, facts),
            "cache.size",
            json!({"spec": spec}),
        );
        self.has_own_claim().then_some(claim)
    }

    pub fn volume(&self, name: &str, address: &Address, facts: &Facts) -> Json {
        if self.ephemeral {
            return volume(name, "emptyDir", json!({"sizeLimit": self.size}));
        }
        let existing = self.claim_name.as_ref().map(|it| it.to_string());
        let claim = existing.unwrap_or_else(|| self.own_claim(address, facts).name);
        volume(name, "persistentVolumeClaim", json!({"claimName": claim}))
    }
}
