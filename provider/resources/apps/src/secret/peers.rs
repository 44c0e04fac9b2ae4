//! Reading the Secrets of the same name on the clusters in `peer_clusters`.

use super::KubernetesSecret;
use super::stored::Stored;
use futures::future::join_all;
use harmony_engine::{Run, SITE_TIMEOUT};
use serde_json::Value as Json;
use tfplugin::Diagnostic;
use tokio::sync::{Mutex, MutexGuard};

/// The CLI applies peers at the same time. Only the first to hold this generates a value, and the others copy that.
static GENERATING: Mutex<()> = Mutex::const_new(());

/// The Secret there, or null. `None` if the cluster is marked lost.
async fn read(run: &Run<'_, KubernetesSecret>, cluster: &str) -> Result<Option<Json>, Diagnostic> {
    let Some(backend) = run.read_from(cluster).await? else {
        return Ok(None);
    };
    let found = backend.session.get(&run.args.resource.reference()).await?;
    Ok(Some(found.unwrap_or_default()))
}

/// The peers' Secrets, and a guard to hold until ours is written.
pub async fn read_in_turn(
    run: &Run<'_, KubernetesSecret>,
) -> Result<(Vec<Json>, Option<MutexGuard<'static, ()>>), Diagnostic> {
    let (turn, mut secrets) = (GENERATING.lock().await, Vec::new());
    for cluster in &run.args.resource.peer_clusters {
        let advice = "That cluster may have the generated values, so nothing was written. If it is down, set \
                      `lost = true` in its `kubernetes` block.";
        match read(run, cluster).await {
            Ok(Some(secret)) => secrets.push(secret),
            Ok(None) => run.warner()(Diagnostic::warning(
                format!("Cluster {cluster:?} was not asked for generated values"),
                "It is marked lost. If it comes back with other values, a plan says so.",
            )),
            Err(error) if error.path == "cluster".into() => {
                let detail = "Give the names of the provider's `kubernetes` blocks.";
                return Err(Diagnostic::error(error.summary, detail).at("peer_clusters"));
            }
            Err(error) => return Err(error.note(advice)),
        }
    }
    Ok((secrets, Some(turn)))
}

/// A warning for each peer that has another value in the same generation. One that does not answer is passed over.
pub async fn disagreements(run: &Run<'_, KubernetesSecret>) -> Vec<Diagnostic> {
    let secret = &run.args.resource;
    let ours = Stored(run.live().get(&secret.reference()));
    let ask = |cluster: &'_ String| {
        let cluster = cluster.clone();
        async move {
            let found = tokio::time::timeout(SITE_TIMEOUT, read(run, &cluster)).await;
            let found = found.ok()?.ok()??;
            let theirs = Stored(&found);
            let differs =
                |key: &str| (ours.value(key).zip(theirs.value(key))).is_some_and(|(a, b)| a != b);
            let key = secret.generate.iter().find(|key| differs(key))?;
            (ours.generation() == theirs.generation()).then(|| {
                Diagnostic::warning(
                    format!("{} has another {key} on cluster {cluster:?}", secret.reference()),
                    "To keep one of the values, delete that key from the Secrets on the other clusters, and apply. For a \
                     new value everywhere, raise `generation`.",
                )
            })
        }
    };
    let own = run.args.placement.cluster.as_ref();
    let others = secret.peer_clusters.iter().filter(|it| Some(*it) != own);
    let answers = join_all(others.map(ask)).await;
    answers.into_iter().flatten().collect()
}
