//! From the `id` of either resource to the site that takes writes.

use crate::Names;
use crate::failover::{parse_id, role::Role};
use futures::stream::{FuturesUnordered, StreamExt};
use harmony_kubernetes::backend::{Address, Clusters};
use harmony_kubernetes::{Cluster, Object};
use serde_json::Value as Json;
use std::sync::Arc;
use std::time::Duration;
use tfplugin::{Context, Diagnostic};

/// A lost site that has returned says that it is the primary too, so the others get this long to name a later one.
const OTHER_SITES_WAIT: Duration = Duration::from_secs(3);

/// A site that has answered.
pub struct FoundSite {
    pub address: Address,
    pub connection: Arc<Cluster>,
    /// Its Cluster.
    pub cluster: Json,
    pub is_standby: bool,
}

impl FoundSite {
    /// Its epoch, if it takes writes.
    fn epoch(&self) -> Option<u32> {
        (!self.is_standby).then(|| Role::of(&self.cluster).epoch)
    }
}

async fn read(
    cx: &Context<Clusters>,
    block: Option<&str>,
    address: &Address,
) -> Result<FoundSite, Diagnostic> {
    let (connection, reference) = (
        cx.provider.require(block).await?,
        Names::at(address).cluster,
    );
    let session = connection.reading(&cx.stop);
    let cluster = session.get(&reference).await?.ok_or_else(|| {
        let summary = format!(
            "No database {address} on cluster {:?}",
            session.cluster_name()
        );
        Diagnostic::error(summary, format!("{reference} does not exist yet.")).at("id")
    })?;
    let is_primary = cluster.at("/spec/replica").is_null()
        || Role::of(&cluster).writes(cluster.text("/spec/replica/self"));
    Ok(FoundSite {
        address: address.clone(),
        connection,
        cluster,
        is_standby: !is_primary,
    })
}

/// The primary or, if that does not answer, any site that does.
pub async fn find(cx: &Context<Clusters>, id: &str) -> Result<FoundSite, Diagnostic> {
    let (clusters, address) = &parse_id(id).map_err(|error| error.at("id"))?;
    let blocks: Vec<_> = match clusters.is_empty() {
        true => vec![None],
        false => clusters.iter().map(|name| Some(&**name)).collect(),
    };
    let mut answers: FuturesUnordered<_> = blocks
        .into_iter()
        .map(|block| read(cx, block, address))
        .collect();
    let mut best: Result<FoundSite, _> = Err(Diagnostic::bug("An id names at least one cluster."));
    loop {
        let has_primary = best.as_ref().is_ok_and(|site| !site.is_standby);
        let time_limit = if has_primary {
            OTHER_SITES_WAIT
        } else {
            Duration::MAX
        };
        let Ok(Some(answer)) = tokio::time::timeout(time_limit, answers.next()).await else {
            return best;
        };
        let is_better = |best: &FoundSite| {
            answer
                .as_ref()
                .is_ok_and(|other| other.epoch() > best.epoch())
        };
        if best.as_ref().ok().is_none_or(is_better) {
            best = answer;
        }
    }
}
