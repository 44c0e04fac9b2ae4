//! A resource's items on one firewall, and their texts in `objects`.

use super::Live;
use crate::compare::View;
use crate::filter::{ALIAS, PORT_FORWARD, RULE};
use crate::haproxy::shared;
use crate::owners::WHOLE_RESOURCE;
use crate::record::ItemRecord;
use crate::{DesiredState, Service, unkey};
use harmony_engine::backend::{self, Claim, DesiredObject, Findings, Header, Review, Written};
use harmony_engine::objects::{self, Texts};
use harmony_engine::{ObjectInfo, Record};
use serde_json::json;
use std::collections::BTreeMap;
use tfplugin::Diagnostic;

/// The key in `objects` for the state of the services themselves.
const SERVICE: &str = "service";

/// The note in the private state for a change that did not reach the peer of a pair.
pub(super) const UNSYNCED: &str = "unsynced";

/// A resource's desired items, with what it remembers of them.
#[derive(Clone, Debug)]
pub struct Layout {
    pub(crate) header: Header,
    pub(crate) desired: DesiredState,
    pub(crate) record: ItemRecord,
}

/// `pending` says why an apply has work to do on the services.
fn texts(views: BTreeMap<String, View>, pending: Option<String>) -> Texts {
    let service = objects::text(json!({"applied": pending.is_none()}), pending.as_deref());
    let items = views
        .into_iter()
        .map(|(key, view)| (key, json!(view).to_string()));
    items.chain([(SERVICE.to_owned(), service)]).collect()
}

/// Why an apply must start a service or change its settings; `None` if it need not.
fn why_down(service: &'static dyn Service, desired: &DesiredState, live: &Live) -> Option<String> {
    let (title, items) = (service.info().title, Vec::from_iter(&desired.items));
    let settings = service.required_settings(&items, &live.snapshot);
    match (live.snapshot.is_enabled(service), settings.keys().next()) {
        (true, _) if live.stopped.contains(&service) => Some(format!("{title} is not running.")),
        (false, Some(setting)) if setting.ends_with("enabled") => {
            Some(format!("{title} is turned off."))
        }
        (_, Some(setting)) => Some(format!("The setting {setting} of {title} must change.")),
        (_, None) => None,
    }
}

/// Whether a plan changes anything of the packet filter. `review.stored` is empty for a create.
fn changes_filter(review: &Review<'_, Layout>) -> bool {
    let kinds = [&ALIAS, &RULE, &PORT_FORWARD];
    let of_filter = |texts: &Texts| {
        let mut texts = texts.clone();
        texts.retain(|key, _| {
            kinds
                .iter()
                .any(|kind| key.split('/').next() == Some(kind.name))
        });
        texts
    };
    let planned = review
        .after
        .map(|after| backend::Layout::planned(after, &[]));
    !review.is_replacement && of_filter(review.stored) != of_filter(&planned.unwrap_or_default())
}

impl backend::Layout for Layout {
    type Live = Live;

    fn list(&self) -> Vec<DesiredObject> {
        let keys = [WHOLE_RESOURCE].into_iter().chain(self.desired.keys());
        keys.map(|key| DesiredObject {
            key: key.to_owned(),
            ..DesiredObject::default()
        })
        .collect()
    }

    fn planned(&self, _: &[u8]) -> Texts {
        texts(self.record.planned(&self.desired), None)
    }

    /// Work that is pending but changes no item shows under `service`.
    fn compare(&self, live: &Live, written: &Written, mask_key: &[u8]) -> Texts {
        if live.is_applied {
            return self.planned(mask_key);
        }
        let owned_items = live.owned_items(self);
        let why = if owned_items.is_pending() {
            Some("An apply saved its edits and did not finish.".to_owned())
        } else if live.syncs_peer && written.contains_key(UNSYNCED) {
            Some("The last change was not synced to the peer.".to_owned())
        } else {
            let mut services = self.desired.used_services().into_iter();
            let down = services.find_map(|service| why_down(service, &self.desired, live));
            down.or_else(|| shared::fault(&owned_items))
        };
        texts(owned_items.observed(), why)
    }

    /// Items do not tell who has changed them, so none counts while a transaction of ours is pending.
    fn edited(&self, live: &Live, _: &Written, _: &[u8], _: bool) -> Option<Live> {
        if live.is_applied {
            return None;
        }
        let items = live.owned_items(self);
        // The arguments are read from all items that have the resource's name.
        let are_all_ours = items.clones.is_empty() && items.foreign.is_empty();
        let is_edited = || items.observed() != self.record.planned(&self.desired);
        (are_all_ours && !items.is_pending() && is_edited()).then(|| Live {
            snapshot: live.snapshot.clone(),
            ..Live::default()
        })
    }

    fn review(review: Review<'_, Self>) -> Result<Findings, Diagnostic> {
        let dropped: Vec<_> = review
            .after
            .iter()
            .flat_map(|after| after.record.dropped(&after.desired))
            .collect();
        let mut findings = Findings::default();
        if !dropped.is_empty() {
            let detail = format!(
                "These go, with whatever was set on them by hand, such as TLS, a weight or being \
                 disabled: {}. An item under a new name starts from the arguments alone.",
                dropped.join(", ")
            );
            let warning = Diagnostic::warning("Hand-made items are removed", detail);
            findings.warnings.push(warning);
        }
        if changes_filter(&review) {
            findings.warnings.push(Diagnostic::warning(
                "This change reloads the packet filter",
                "A reload activates every filter rule and NAT rule that is saved on the firewall, also those that \
                 someone else has saved and not applied. The API cannot tell whether there are any.",
            ));
        }
        Ok(findings)
    }

    fn claims(&self) -> Vec<Claim> {
        let mut claims = Vec::new();
        for desired_item in &self.desired.items {
            let mut claim = |what: String, field: &str, is_shared| {
                let path = desired_item.argument(field).cloned().unwrap_or_default();
                let advice = "Give each its own. Two clusters can share a public address if both have `public_hosts`, with \
                              no host in common.";
                claims.push(Claim {
                    what,
                    is_shared,
                    path,
                    advice,
                });
            };
            for bind in desired_item.get("bind").split_terminator(',') {
                claim(bind.to_owned(), &format!("bind={bind}"), false);
            }
            if let Some(bind) = shared::bind_of(&desired_item.key) {
                let host = unkey(&desired_item.key).pop().unwrap_or_default();
                claim(bind.to_string(), "", true);
                claim(format!("{host} on {bind}"), "", false);
            }
        }
        claims
    }

    fn prune_record(&self, live: &Live, _: &[ObjectInfo], record: &mut Record) {
        let pruned = self.record.pruned(&live.owned_items(self));
        record.imported = pruned.imported;
        record.facts = pruned.kept;
    }
}
