//! Plays the CloudNativePG operator as far as a client of the API can tell. No PostgreSQL runs, and no pod exists.

mod companions;
mod objects;
mod site;

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::json;

use self::site::{Site, Step};
use super::Cluster;
use super::crds::{self, Crd};
use super::stand_in::StandIn;
use crate::kubectl::{Kubectl, kind, name_of, namespace_of, uid_of};
use crate::{lock, text};

/// The time between two steps. Until the first, a Cluster's status is about its previous spec.
const PACE: Duration = Duration::from_millis(300);

const ANNOTATION: &str = "sandbox.harmony.test/operator";
const FENCE: &str = "cnpg.io/fencedInstances";

pub(super) const CRD: Crd = Crd {
    group: "postgresql.cnpg.io",
    kind: "Cluster",
    plural: "clusters",
    scope: "Namespaced",
};

/// How the operator treats one Cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    /// As it should.
    Working,
    /// It does nothing, so the status stays as it is.
    Paused,
    /// It shows a demotion token for a moment and then erases it, as releases before 1.29.2 could.
    ErasesToken,
    /// It demotes, and never shows a token.
    WithholdsToken,
    /// Its archive fails, and it stays healthy.
    ArchiveFails,
    /// Its archive fails from its next demotion on, which so gives no token while the Cluster has the plugin.
    ArchiveFailsInDemotion,
    /// It reports a full disk until the Cluster's size changes. It resizes no claim.
    DiskFull,
}

impl Operator {
    fn name(self) -> &'static str {
        match self {
            Self::Working => "working",
            Self::Paused => "paused",
            Self::ErasesToken => "erases-token",
            Self::WithholdsToken => "withholds-token",
            Self::ArchiveFails => "archive-fails",
            Self::ArchiveFailsInDemotion => "archive-fails-in-demotion",
            Self::DiskFull => "disk-full",
        }
    }

    fn named(name: &str) -> Self {
        let faulty = [
            Self::Paused,
            Self::ErasesToken,
            Self::WithholdsToken,
            Self::ArchiveFails,
            Self::ArchiveFailsInDemotion,
            Self::DiskFull,
        ];
        faulty
            .into_iter()
            .find(|operator| operator.name() == name)
            .unwrap_or(Self::Working)
    }
}

impl Cluster {
    /// Makes the cluster serve the kinds of the Barman Cloud plugin and of Prometheus, unless it does already.
    pub fn add_backups_and_monitoring(&self) -> Result<()> {
        static INSTALLING: Mutex<()> = Mutex::new(());
        let _alone = lock(&INSTALLING);
        let kinds = [
            Crd::namespaced("barmancloud.cnpg.io", "ObjectStore", "objectstores"),
            Crd::namespaced("monitoring.coreos.com", "PodMonitor", "podmonitors"),
            Crd::namespaced("monitoring.coreos.com", "PrometheusRule", "prometheusrules"),
        ];
        match kinds[0].is_installed(&self.kubectl)? {
            true => Ok(()),
            false => crds::install(&self.kubectl, &kinds),
        }
    }

    /// Says how the operator treats an existing CloudNativePG Cluster from now on.
    pub fn set_operator(&self, namespace: &str, name: &str, operator: Operator) -> Result<()> {
        let patch = json!({ "metadata": { "annotations": { ANNOTATION: operator.name() } } });
        self.kubectl
            .patch(kind::POSTGRES, namespace, name, &patch)
            .map(drop)
    }
}

pub(super) fn start(kubectl: &Kubectl) -> Result<StandIn> {
    kubectl.apply_yaml(include_str!("postgres/webhook.yaml"))?;
    crds::install(kubectl, &[CRD])?;
    let companions = companions::start(kubectl)?;
    let kubectl = kubectl.clone();
    let mut sites: HashMap<String, (Site, Instant)> = HashMap::new();
    Ok(StandIn::start(
        kubectl.watch(kind::POSTGRES),
        move |cluster, _, _| {
            // They stop with this stand-in.
            let _ = &companions;
            let operator = Operator::named(text(&cluster["metadata"]["annotations"][ANNOTATION]));
            if operator == Operator::Paused || !cluster["metadata"]["deletionTimestamp"].is_null() {
                return Ok(());
            }
            let (site, last) = sites
                .entry(uid_of(cluster).to_owned())
                .or_insert_with(|| (Site::default(), Instant::now()));
            if site.steps.is_empty() {
                if site.is_running() || objects::provide(&kubectl, cluster)? {
                    site.notice(cluster, operator)?;
                    objects::apply_roles(&kubectl, cluster)?;
                }
                *last = Instant::now();
            }
            let Some(steps) = site.steps.front().filter(|_| last.elapsed() >= PACE) else {
                return Ok(());
            };
            for step in steps {
                match step {
                    Step::Status(status) => kubectl.set_status(cluster, status)?,
                    Step::Fence(on) => {
                        let patch = json!({ "metadata": { "annotations": { FENCE: on.then_some(r#"["*"]"#) } } });
                        kubectl.patch(
                            kind::POSTGRES,
                            namespace_of(cluster),
                            name_of(cluster),
                            &patch,
                        )?
                    }
                };
            }
            site.steps.pop_front();
            *last = Instant::now();
            Ok(())
        },
    ))
}
