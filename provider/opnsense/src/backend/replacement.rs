//! Checking the create of a replacement at plan. The CLI destroys the old resource first, and no rollback undoes that.

use super::Layout;
use crate::haproxy::{FRONTEND, shared};
use crate::{DesiredState, ErrorKind, Item, Mark, Session, Snapshot, filter, transaction};
use harmony_engine::ObjectInfo;
use tfplugin::Diagnostic;

/// As [`Backend::check_replacement`](harmony_engine::backend::Backend::check_replacement).
pub(super) async fn check(
    session: &Session,
    layout: &Layout,
    snapshot: &Snapshot,
    replaced: impl Fn(&ObjectInfo) -> bool,
) -> Result<Option<String>, Diagnostic> {
    let desired = &layout.desired;
    refuse_unknown_interface(desired, snapshot)?;
    let remaining = &after_destroy(layout, snapshot, replaced);
    let why = match transaction::check_create(session, layout, remaining).await {
        Err(kind @ (ErrorKind::Conflict(_) | ErrorKind::Lockout(_) | ErrorKind::TooOld(_))) => {
            Some(kind.to_string())
        }
        _ => filter::why_name_is_unknown(desired, remaining)
            .or_else(|| why_certificate_is_unknown(desired, remaining)),
    };
    // The paragraphs after the first are advice for an apply that has failed.
    let cause = why.as_deref().and_then(|why| why.split("\n\n").next());
    Ok(cause.map(|cause| cause.trim_end_matches('.').to_owned()))
}

/// No resource adds an interface, so this is more than a warning.
fn refuse_unknown_interface(desired: &DesiredState, snapshot: &Snapshot) -> Result<(), Diagnostic> {
    for item in &desired.items {
        if let Some(why) = snapshot.why_no_choice(item.kind, "interface", item.get("interface")) {
            let detail = format!(
                "{why} So this resource is not destroyed, since its replacement could not be created.\n\nCorrect the \
                 name, or add that interface or group before this plan."
            );
            let path = item.argument("interface").cloned().unwrap_or_default();
            return Err(Diagnostic::error("Unknown interface", detail).at(path));
        }
    }
    Ok(())
}

fn why_certificate_is_unknown(desired: &DesiredState, snapshot: &Snapshot) -> Option<String> {
    let (mut items, field) = (desired.items.iter(), "ssl_certificates");
    items.find_map(|item| snapshot.why_no_choice(item.kind, field, item.get(field)))
}

/// The snapshot without the old resource's items, and without the shared frontends that only it uses.
fn after_destroy(
    layout: &Layout,
    snapshot: &Snapshot,
    replaced: impl Fn(&ObjectInfo) -> bool,
) -> Snapshot {
    let is_replaced = |item: &Item| {
        let owner_id = Mark::on(item).map(|mark| mark.owner).unwrap_or_default();
        replaced(&layout.info(item, "", &owner_id))
    };
    let is_abandoned = |item: &Item| {
        let mut linked = item.linked().filter_map(|uuid| snapshot.find(uuid));
        item.kind == &FRONTEND
            && shared::is_shared(item)
            && linked.all(|it| is_replaced(it) || shared::is_shared(it))
    };
    snapshot.without(|item| is_replaced(item) || is_abandoned(item))
}
