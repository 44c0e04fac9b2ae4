//! `data harmony_cluster`.

use harmony_kubernetes::backend::{Clusters, Error};
use harmony_kubernetes::node::allocatable;
use harmony_kubernetes::{self as kubernetes, Kind, Object, kinds};
use harmony_workload::exposure::{INGRESS_CONFIG, apps_domain};
use serde_json::Value as Json;
use std::collections::{BTreeMap, BTreeSet};
use tfplugin::{Choice, Context, DataSource, Diagnostic, Model, async_trait};

const CLUSTER_VERSION: Kind = Kind {
    api_version: "config.openshift.io/v1",
    name: "ClusterVersion",
};

/// What a cluster is and what it offers.
///
/// With a tenant's permissions it gives what it can: the rest is null, and named in `unreadable`.
#[derive(Model)]
pub struct ClusterFacts {
    /// The name of one of the provider's `kubernetes` blocks.
    cluster: Option<String>,
}

#[derive(Model)]
pub struct Outputs {
    /// OKD counts as `openshift`.
    distribution: Distribution,
    /// The Kubernetes version, such as `v1.34.3`.
    version: String,
    /// The OKD or OpenShift version that was last installed completely.
    openshift_version: Option<String>,
    /// The API server's URL.
    server: String,
    /// The API groups that it serves, such as `route.openshift.io`, sorted. The core group is left out.
    api_groups: Vec<String>,
    /// The groups with their versions, such as `apps/v1`, sorted.
    api_versions: Vec<String>,
    /// The domain of the hosts that OKD's router generates. It usually starts with `apps.` already.
    apps_domain: Option<String>,
    /// The provider's `public_domain` for this cluster, or else `apps_domain`.
    public_domain: Option<String>,
    /// The nodes that have GPUs, by name.
    gpus: Option<BTreeMap<String, Gpus>>,
    /// The attributes that are null because the credentials may not read them.
    unreadable: Vec<String>,
}

#[derive(Choice, Debug, PartialEq)]
enum Distribution {
    Openshift,
    Microshift,
    K3s,
    Other,
}

#[derive(Model)]
struct Gpus {
    /// How many the node offers, including those in use.
    count: u64,
    /// The resource under which it offers them, such as `nvidia.com/gpu`.
    resource: String,
    /// The model, if NVIDIA's GPU Feature Discovery has labelled the node.
    product: Option<String>,
    /// The memory of each, from the same labels.
    memory_mib: Option<u64>,
}

/// By API groups, which every user may list. MicroShift has OKD's Routes and SCCs, but not its configuration API.
fn distribution(groups: &BTreeSet<&str>, version: &str) -> Distribution {
    if groups.contains("config.openshift.io") && groups.contains("route.openshift.io") {
        Distribution::Openshift
    } else if groups.contains("route.openshift.io") && groups.contains("security.openshift.io") {
        Distribution::Microshift
    } else if version.contains("k3s") {
        Distribution::K3s
    } else {
        Distribution::Other
    }
}

fn gpus(node: &Json) -> Option<(String, Gpus)> {
    let is_gpu =
        |resource: &str| resource.ends_with("/gpu") || resource.starts_with("gpu.intel.com/");
    let (resource, count) = allocatable(node)
        .into_iter()
        .map(|(resource, amount)| (resource, amount.units()))
        .find(|(resource, count)| is_gpu(resource) && *count > 0)?;
    let (product, memory_mib) = (
        some(node.label("nvidia.com/gpu.product")),
        node.label("nvidia.com/gpu.memory").parse().ok(),
    );
    Some((
        node.name().to_owned(),
        Gpus {
            count,
            resource,
            product,
            memory_mib,
        },
    ))
}

fn some(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text.to_owned())
}

/// `None`, with a note in `unreadable`, where the credentials may not know.
fn if_allowed<T>(
    answer: Result<T, kubernetes::Error>,
    attribute: &str,
    unreadable: &mut Vec<String>,
) -> Result<Option<T>, Error> {
    match answer {
        Err(error) if error.is_forbidden() => {
            unreadable.push(attribute.to_owned());
            Ok(None)
        }
        answer => Ok(Some(answer?)),
    }
}

#[async_trait]
impl DataSource for ClusterFacts {
    const NAME: &'static str = "harmony_cluster";
    type Provider = Clusters;
    type Args = Self;
    type Outputs = Outputs;

    async fn read(cx: &Context<Clusters>, Self { cluster }: Self) -> Result<Outputs, Diagnostic> {
        let clusters = &cx.provider;
        let session = clusters
            .require(cluster.as_deref())
            .await?
            .reading(&cx.stop);
        let (version, mut api_versions) =
            tokio::try_join!(session.version(), session.api_versions())?;
        api_versions.sort();
        let groups: BTreeSet<_> = api_versions
            .iter()
            .filter_map(|version| Some(version.split_once('/')?.0))
            .collect();

        let configured = groups.contains("config.openshift.io");
        let config = async |kind: Kind, name: &str| {
            if configured {
                session.get(&kind.named("", name)).await
            } else {
                Ok(None)
            }
        };
        let all_nodes = kinds::NODE.all("");
        let (release, ingress, nodes) = tokio::join!(
            config(CLUSTER_VERSION, "version"),
            config(INGRESS_CONFIG, "cluster"),
            session.list(&all_nodes)
        );
        let mut unreadable = Vec::new();
        let ingress = if_allowed(ingress, "apps_domain", &mut unreadable)?
            .flatten()
            .unwrap_or_default();
        let nodes = if_allowed(nodes, "gpus", &mut unreadable)?;
        let release = if_allowed(release, "openshift_version", &mut unreadable)?
            .flatten()
            .unwrap_or_default();

        let apps_domain = apps_domain(&ingress);
        let public_domain = clusters
            .select(cluster.as_deref())?
            .and_then(|entry| entry.block.as_ref()?.public_domain.as_ref());
        let installed = release
            .item("/status/history", "state", "Completed")
            .text("/version");
        Ok(Outputs {
            distribution: distribution(&groups, &version),
            openshift_version: some(installed)
                .or_else(|| some(release.text("/status/desired/version"))),
            server: session.cluster.connection.server.clone(),
            api_groups: groups.iter().map(|group| (*group).to_owned()).collect(),
            public_domain: public_domain
                .map(ToString::to_string)
                .or_else(|| apps_domain.clone()),
            gpus: nodes.map(|nodes| nodes.iter().filter_map(gpus).collect()),
            version,
            api_versions,
            apps_domain,
            unreadable,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn distributions_are_told_apart_by_their_apis() {
        let of =
            |groups: &[&str], version| distribution(&groups.iter().copied().collect(), version);
        let (config, route, security) = (
            "config.openshift.io",
            "route.openshift.io",
            "security.openshift.io",
        );
        assert_eq!(
            of(&[config, route, security], "v1.34.3"),
            Distribution::Openshift
        );
        assert_eq!(of(&[route, security], "v1.34.3"), Distribution::Microshift);
        assert_eq!(of(&[route], "v1.34.3+k3s1"), Distribution::K3s);
        assert_eq!(of(&[route], "v1.34.3"), Distribution::Other);
    }
}
