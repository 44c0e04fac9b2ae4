//! What rendering a web application needs to know beyond its arguments.

use harmony_kubernetes::backend::{Kubernetes, Served};
use harmony_workload::SCC_GROUP;
use harmony_workload::exposure::discover_apps_domain;
use harmony_workload::pause::version_without_sleep_hook;
use harmony_workload::settings::PodDefaults;
use serde::{Deserialize, Serialize};
use tfplugin::Diagnostic;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Facts {
    /// Whether the cluster has OKD's security context constraints.
    #[serde(rename = "security.openshift.io")]
    pub okd: Option<Served>,
    /// The `public_domain` of the cluster's block.
    pub public_domain: Option<String>,
    /// The domain of OKD's router.
    pub apps_domain: Option<String>,
    /// The cluster's version when the pods got their defaults, if that is too old for a `sleep` hook.
    pub version_without_sleep_hook: Option<String>,
    /// See [`harmony_workload::job::done_and_gone`].
    pub job_done_and_gone: Option<String>,
    #[serde(flatten)]
    pub pod_defaults: PodDefaults,
}

impl Facts {
    pub async fn discover(cluster: &Kubernetes) -> Result<Self, Diagnostic> {
        Ok(Self {
            okd: cluster.served(SCC_GROUP).await?,
            public_domain: cluster.public_domain.clone(),
            apps_domain: discover_apps_domain(&cluster.session).await?,
            version_without_sleep_hook: version_without_sleep_hook(cluster).await?,
            ..Self::default()
        })
    }
}
