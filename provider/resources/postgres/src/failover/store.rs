//! Whether the object store is there for a change of primary.

use super::observe::views;
use super::{FailoverRun, Spec};
use crate::backup::check;
use crate::backup::folder::archives;
use futures::future::try_join_all;
use std::time::Duration;
use tfplugin::Diagnostic;

/// A demotion that archives its WAL usually takes half of this.
const SLOW_DEMOTION: Duration = Duration::from_secs(10);

pub fn needs_store_check(run: &FailoverRun<'_>, index: usize) -> bool {
    archives(views(run)[index].cluster) && !run.status.memory.has_checked_store
}

pub async fn reaches_store(run: &FailoverRun<'_>, index: usize) -> bool {
    let Ok(backend) = run.sites[index].backend() else {
        return true;
    };
    check::reach(
        &backend.session,
        &run.args.resource.database,
        None,
        &run.warner(),
    )
    .await
    .is_ok()
}

/// Ends only if a demotion takes long, and the object store turns out to be down. The site itself would say so only
/// after minutes.
pub async fn store_fails_in_demotion(run: &FailoverRun<'_>, index: usize) {
    if archives(views(run)[index].cluster) && !run.status.memory.store_is_down {
        tokio::time::sleep(SLOW_DEMOTION).await;
        if !reaches_store(run, index).await {
            return;
        }
    }
    std::future::pending().await
}

/// A demotion archives its last WAL, and a promotion reads the archive. The sites' own reports may be five minutes old.
pub async fn check_store(run: &FailoverRun<'_>, primary: usize) -> Result<(), Diagnostic> {
    let (Spec { topology, database }, warn) = (Spec::of(run.args), run.warner());
    let sites = run.sites.iter().enumerate();
    let both = sites.filter(|(index, site)| *index == primary || site.name == **topology.primary);
    let sessions = both
        .map(|(_, site)| Ok(&site.backend()?.session))
        .collect::<Result<Vec<_>, Diagnostic>>()?;
    let checks: Vec<_> = sessions
        .into_iter()
        .map(|session| check::reach(session, database, None, &warn))
        .collect();
    try_join_all(checks).await.map(drop).map_err(|error| {
        let note = "A switchover needs the object store. The primary has not moved. If the store stays down and the \
                    switchover cannot wait, remove the `backup` block in the same apply.";
        error.note(note).at("primary")
    })
}
