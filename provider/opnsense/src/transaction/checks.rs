//! The checks that need more than a snapshot, and come before the first save.

use super::admit::{self, AdmittedChange};
use super::{Change, Failure, Operation, Transaction, conflicts};
use crate::backend::Layout;
use crate::service::Progress;
use crate::{ErrorKind, Service, Session, Snapshot, filter};
use harmony_engine::Ownership;
use std::time::Duration;

pub(super) fn progress<'a>(
    session: &'a Session,
    batch: &'a [AdmittedChange<'a>],
    before: &'a Snapshot,
    now: &'a Snapshot,
) -> Progress<'a> {
    let owned = |snapshot| batch.iter().map(|it| it.owned_items(snapshot)).collect();
    Progress {
        session,
        before,
        now,
        owned_before: owned(before),
        owned_now: owned(now),
        interfaces: Default::default(),
    }
}

async fn refuse_harm(
    progress: &Progress<'_>,
    changed: &[&'static dyn Service],
) -> Result<(), Failure> {
    for service in changed {
        service.refuse_harm(progress).await?;
    }
    filter::refuse_lockout(progress).await
}

impl Transaction<'_> {
    pub async fn check(&self) -> Result<(), Failure> {
        let progress = &self.progress();
        refuse_harm(progress, &self.changed).await?;
        for service in self.to_reload() {
            service.refuse_pending_edits(progress).await?;
        }
        Ok(self.session.probe_peer().await?)
    }
}

/// Makes those checks of a create that are about its own items, on a firewall that has `snapshot`. It saves nothing.
pub(crate) async fn check_create(
    session: &Session,
    layout: &Layout,
    snapshot: &Snapshot,
) -> Result<(), ErrorKind> {
    let change = Change {
        layout: layout.clone(),
        ownership: Ownership {
            owner_id: layout.record.owner_id.clone(),
            ..Ownership::default()
        },
        services: layout.desired.used_services(),
        operation: Operation::Create { judged: Vec::new() },
        is_unsynced: false,
        timeout: Duration::ZERO,
    };
    let check = async {
        let batch = &admit::all(&[&change], snapshot)?;
        conflicts::refuse(batch, snapshot, &session.firewall)?;
        refuse_harm(
            &progress(session, batch, snapshot, snapshot),
            &change.services,
        )
        .await
    };
    check.await.map_err(|failure| failure.kind)
}
