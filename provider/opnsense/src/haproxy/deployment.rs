//! Testing the staging `haproxy.conf`, and comparing it with the live one.

use super::sections::{self, Section};
use super::{BACKEND, FRONTEND, HAPROXY, INFO, certificates, shared};
use crate::certificate::CERTIFICATES;
use crate::mark::resource_digest;
use crate::service::{Progress, TestFailure};
use crate::{ErrorKind, Item, Mark, OwnedItems, Session, Snapshot};
use std::collections::BTreeSet;

/// Renders the saved settings into the staging file, and gives HAProxy's fatal complaints about it.
async fn alerts(session: &Session) -> Result<Vec<String>, ErrorKind> {
    let output = session
        .text("haproxy/service/configtest", None, "result")
        .await?;
    let alerts = output.lines().filter(|line| line.contains("[ALERT]"));
    Ok(alerts.map(|line| line.trim().to_owned()).collect())
}

/// The sections in which the staging file differs from the live one.
async fn undeployed(session: &Session) -> Result<Vec<Section>, ErrorKind> {
    let diff = session
        .text("haproxy/export/diff", None, "response")
        .await?;
    let staging = if sections::needs_staging(&diff) {
        session
            .text("haproxy/export/config", None, "response")
            .await?
    } else {
        String::new()
    };
    Ok(sections::changed(&diff, &staging))
}

/// The titles that our sections have or had.
fn own_titles(progress: &Progress<'_>) -> BTreeSet<String> {
    let mut titles = BTreeSet::new();
    for owned in progress.owned_before.iter().chain(&progress.owned_now) {
        let obsolete = owned.obsolete.iter().map(|keyed| &*keyed.key);
        let binds = owned
            .desired
            .keys()
            .chain(obsolete)
            .filter_map(shared::bind_of);
        let shared = binds.filter_map(|bind| {
            shared::frontend(progress.now, &bind).or(shared::frontend(progress.before, &bind))
        });
        let saved = owned
            .all()
            .chain(shared)
            .map(|item| (item.kind.name, item.get("name")));
        let names = saved.chain(owned.record.imported_names());
        titles.extend(names.map(|(kind, name)| format!("{kind} {name}")));
    }
    titles
}

/// The hand-made HAProxy items of a snapshot that the transaction does not manage.
fn hand_made<'a>(progress: &Progress<'_>, snapshot: &'a Snapshot) -> Vec<&'a Item> {
    let ours = progress.owned_before.iter().flat_map(OwnedItems::all);
    let ours: BTreeSet<_> = ours.map(|item| &item.uuid).collect();
    let items = snapshot
        .items
        .iter()
        .filter(|item| item.kind.service == HAPROXY);
    items
        .filter(|item| !ours.contains(&item.uuid) && Mark::on(item).is_none())
        .collect()
}

pub async fn refuse_pending_edits(progress: &Progress<'_>) -> Result<(), ErrorKind> {
    let Progress {
        session, before, ..
    } = progress;
    if session.firewall.allow_pending_changes {
        return Ok(());
    }
    let alerts = alerts(session).await?;
    // The edits of a killed run of harmony's were meant to go live. Stopping for them could deadlock two resources.
    let markers = before
        .items
        .iter()
        .filter_map(Mark::on)
        .filter(Mark::is_marker);
    let ours = progress
        .owned_before
        .iter()
        .map(|owned| resource_digest(owned.desired.scope.mark_type, &owned.desired.name));
    let has_markers = markers.clone().next().is_some();
    let resources: BTreeSet<_> = markers.map(|mark| mark.resource).chain(ours).collect();
    let (titles, is_enabled) = (own_titles(progress), before.is_enabled(HAPROXY));
    let is_excused = |mark: &Mark| {
        resources.contains(&mark.resource) || has_markers && shared::is_shared_mark(mark)
    };
    let may_go_live = |section: &Section| {
        section.is_removed && !is_enabled
            || titles.contains(&section.title)
            || section.mark.as_ref().is_some_and(is_excused)
    };
    let undeployed = undeployed(session).await?.into_iter();
    let mut sections: BTreeSet<_> = undeployed
        .filter(|section| !may_go_live(section))
        .map(|section| section.title)
        .collect();
    for difference in certificates::unserved(session, before).await? {
        let title = format!("frontend {}", difference.frontend_name);
        let frontend = before
            .of(&FRONTEND)
            .find(|it| it.get("name") == difference.frontend_name);
        let is_ours = titles.contains(&title)
            || frontend
                .and_then(Mark::on)
                .is_some_and(|it| is_excused(&it));
        if !is_ours && !sections.contains(&title) && difference.has_other_changes(progress) {
            sections.insert(format!("the certificates of {title}"));
        }
    }
    if !is_enabled {
        // Turning the service on starts the enabled frontends, although their file was deployed long ago.
        let frontends = hand_made(progress, before)
            .into_iter()
            .filter(|item| item.kind == &FRONTEND && item.get("enabled") == "1");
        sections.extend(frontends.map(|item| format!("frontend {}", item.get("name"))));
    }
    if sections.is_empty() {
        return Ok(());
    }
    Err(ErrorKind::PendingEdits {
        service: INFO.title,
        sections: Vec::from_iter(sections),
        alerts,
    })
}

pub async fn test(progress: &Progress<'_>) -> Result<Option<TestFailure>, ErrorKind> {
    let alerts = alerts(progress.session).await?;
    if alerts.is_empty() {
        if hand_made(progress, progress.before) != hand_made(progress, progress.now) {
            refuse_pending_edits(progress).await?;
        }
        return Ok(None);
    }
    let words: BTreeSet<_> = alerts
        .iter()
        .flat_map(|alert| alert.split(['\'', '/']))
        .collect();
    let items = progress
        .owned_now
        .iter()
        .flat_map(|owned| owned.current.values());
    let named =
        items.filter(|item| item.kind.service == HAPROXY && words.contains(item.get("name")));
    // Of the names that an alert holds, a server's is the longest and says the most.
    let item = named.max_by_key(|item| {
        (
            item.kind != &FRONTEND && item.kind != &BACKEND,
            item.get("name").len(),
        )
    });
    let uuid = item.map(|item| item.uuid.clone());
    Ok(Some(TestFailure { alerts, uuid }))
}

/// Fails if one of our sections or certificates is still not live.
pub async fn confirm(progress: &Progress<'_>) -> Result<(), ErrorKind> {
    let ours = own_titles(progress);
    let titles = undeployed(progress.session)
        .await?
        .into_iter()
        .map(|section| section.title);
    let sections: Vec<_> = titles.filter(|title| ours.contains(title)).collect();
    if !sections.is_empty() {
        let file = "the live haproxy.conf";
        return Err(ErrorKind::NotDeployed { file, sections });
    }
    let mut owned = progress.owned_now.iter();
    if !owned.any(|owned| owned.desired.uses(CERTIFICATES)) {
        return Ok(());
    }
    let unserved = certificates::unserved(progress.session, progress.now).await?;
    let stale = unserved.iter().filter(|it| it.has_our_renewal(progress));
    let sections: Vec<_> = stale
        .map(|it| format!("frontend {}", it.frontend_name))
        .collect();
    if sections.is_empty() {
        return Ok(());
    }
    let file = "the certificate";
    Err(ErrorKind::NotDeployed { file, sections })
}
