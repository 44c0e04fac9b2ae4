//! A resource's items on one firewall, and their texts in `objects`.

use super::Live;
use crate::compare::View;
use crate::owners::WHOLE_RESOURCE;
use crate::record::ItemRecord;
use crate::service::ItemPair;
use crate::{DesiredState, Mark, Service, WhenDisabled};
use harmony_engine::backend::{self, DesiredObject, Findings, Header, Review, Written};
use harmony_engine::objects::{self, Texts};
use harmony_engine::{ObjectInfo, Record};
use serde_json::json;
use std::collections::BTreeMap;
use tfplugin::Diagnostic;

/// The key in `objects` for the state of the services themselves.
const SERVICE: &str = "service";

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

/// Why an apply must start a service; `None` if it need not.
fn why_down(service: &'static dyn Service, live: &Live) -> Option<String> {
    let info = service.info();
    if live.snapshot.is_enabled(service) {
        let is_stopped = live.stopped.contains(&service);
        is_stopped.then(|| format!("{} is not running.", info.title))
    } else {
        (info.when_disabled == WhenDisabled::Enable)
            .then(|| format!("{} is turned off.", info.title))
    }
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
    fn compare(&self, live: &Live, _: &Written, mask_key: &[u8]) -> Texts {
        if live.is_applied {
            return self.planned(mask_key);
        }
        let owned_items = live.owned_items(self);
        let why = if owned_items.is_pending() {
            Some("An apply saved its edits and did not finish.".to_owned())
        } else {
            let mut services = self.desired.used_services();
            services.find_map(|service| why_down(service, live))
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
        Ok(findings)
    }

    fn conflict(&self, live: &Live, replaced: &dyn Fn(&ObjectInfo) -> bool) -> Option<String> {
        for other in &live.snapshot.items {
            let mark = Mark::on(other);
            let owner_id = mark.as_ref().map_or("", |mark| &mark.owner);
            let is_of_this_name = mark
                .as_ref()
                .is_some_and(|mark| mark.is_of(self.desired.r#type, &self.desired.name));
            // Items under the resource's own name are the engine's to judge.
            if is_of_this_name || replaced(&self.info(other, "", owner_id)) {
                continue;
            }
            for desired_item in self.desired.items.iter().filter(|it| it.kind == other.kind) {
                let pair = ItemPair {
                    desired_item,
                    is_new: true,
                    other,
                    is_another_resources: mark.is_some(),
                };
                if let Some(conflict) = other.kind.service.item_conflicts(&pair).first() {
                    return Some(format!("{} is held by the {other}", conflict.description));
                }
            }
        }
        None
    }

    fn prune_record(&self, live: &Live, _: &[ObjectInfo], record: &mut Record) {
        let pruned = self.record.pruned(&live.owned_items(self));
        record.imported = pruned.imported;
        record.facts = pruned.kept;
    }
}
