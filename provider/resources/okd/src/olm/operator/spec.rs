//! The arguments.

use super::package::Pin;
use harmony_engine::types::Word;
use harmony_kubernetes::types::{DnsLabel, Environment, Labels, ObjectName};
use harmony_workload::pod::Toleration;
use std::collections::BTreeSet;
use tfplugin::{Diagnostic, Model, Parsed};

/// An operator from a catalog of the Operator Lifecycle Manager.
///
/// It makes the namespace and its OperatorGroup if they are missing, subscribes, and waits until the right version has
/// succeeded. Destroy removes the operator, and keeps its CRDs with all their objects.
#[derive(Model)]
#[tf(rule = one_scope(target_namespaces))]
pub struct Operator {
    /// The Subscription's name.
    #[tf(replace)]
    pub name: ObjectName,
    /// Where the operator runs. It is created if missing, and never deleted.
    #[tf(replace)]
    pub namespace: DnsLabel,
    /// The package in the catalog. Default: `name`.
    #[tf(replace)]
    pub package: Option<Word>,
    /// The catalog.
    pub source: DnsLabel,
    /// The catalog's namespace.
    #[tf(default = "openshift-marketplace")]
    pub source_namespace: DnsLabel,
    /// Default: the package's.
    pub channel: Option<Word>,
    /// The version to install and stay at, such as `"1.2.0"`. Raising it upgrades. Default: the channel's latest, upgraded
    /// by OLM as new ones appear.
    pub version: Option<Parsed<Pin>>,
    /// The namespaces that it watches, or `["*"]` for all. Default: those of an existing OperatorGroup; else all, or only
    /// its own if the package cannot watch all.
    pub target_namespaces: Vec<String>,
    /// Environment variables for the operator. They enter the state.
    pub env: Environment,
    /// Labels that the operator's node must have.
    pub node_selector: Labels,
    #[tf(block)]
    pub(crate) toleration: Vec<Toleration>,
}

#[derive(Model)]
pub struct Outputs {
    /// The name of the installed ClusterServiceVersion.
    pub installed_csv: Option<String>,
    /// Its version.
    pub installed_version: Option<String>,
    /// The next one, if OLM offers an upgrade.
    pub pending_csv: Option<String>,
    /// Whether the installed one had succeeded at the last refresh.
    pub ready: bool,
}

fn one_scope(targets: &[String]) -> Result<(), Diagnostic> {
    if targets == ["*"] {
        return Ok(());
    }
    match targets
        .iter()
        .find_map(|target| target.parse::<DnsLabel>().err())
    {
        Some(error) => Diagnostic::invalid(
            "target_namespaces",
            format!("{error} For all namespaces, give \"*\" alone."),
        ),
        None => Ok(()),
    }
}

impl Operator {
    pub(crate) fn package(&self) -> String {
        self.package
            .as_ref()
            .map_or_else(|| self.name.to_string(), ToString::to_string)
    }

    /// `None` if the choice is left to us.
    pub fn targets(&self) -> Option<BTreeSet<String>> {
        (!self.target_namespaces.is_empty())
            .then(|| self.target_namespaces.iter().cloned().collect())
    }
}
