//! The arguments and outputs that every firewall resource has.

use crate::lifecycle::Timeouts;
use harmony_opnsense::{
    DesiredState, Firewall, Identity, LiveState, OwnedItems, OwnershipRecord, Service, View,
    WhenDisabled,
};
use std::collections::BTreeMap;
use tfplugin::Model;

/// The key in `objects` for the state of the services themselves.
const SERVICE: &str = "service";
const HEALTHY: &str = "applied: true\n";

#[derive(Model)]
pub struct Common {
    /// The name of one of the provider's `opnsense` blocks. Choosing another firewall replaces the resource.
    pub firewall: Option<String>,
    /// How long an operation may take, as `"90s"` or `"10m"`. Transient faults are retried until then. Default: `"10m"`.
    #[tf(block)]
    pub timeouts: Timeouts,
}

#[derive(Model)]
pub struct Outputs {
    /// Its import id.
    #[tf(follows(firewall))]
    pub id: String,
    /// The YAML of the fields that it manages, for each item on the firewall.
    pub objects: BTreeMap<String, String>,
    /// The provider's own notes, which say whose items these are and where.
    #[tf(follows())]
    pub record: Record,
}

#[derive(Model)]
pub struct Record {
    /// Drawn at create or import. Items carry it in their description.
    pub owner_id: String,
    /// The URL of the firewall on which it lives.
    pub url: String,
    /// The SHA-256 of that firewall's certificate.
    pub certificate: String,
    /// Imported items that do not carry the owner id.
    pub imported: BTreeMap<String, String>,
    /// Fields of imported items that no argument expresses, and that are left alone.
    pub kept: BTreeMap<String, String>,
}

impl Record {
    pub fn new(
        OwnershipRecord {
            owner_id,
            imported,
            kept,
        }: OwnershipRecord,
        firewall: &Firewall,
    ) -> Self {
        let Identity { url, certificate } = firewall.identity();
        Self {
            owner_id,
            url,
            certificate,
            imported,
            kept,
        }
    }

    pub fn ownership(&self) -> OwnershipRecord {
        OwnershipRecord {
            owner_id: self.owner_id.clone(),
            imported: self.imported.clone(),
            kept: self.kept.clone(),
        }
    }

    pub fn identity(&self) -> Identity {
        Identity {
            url: self.url.clone(),
            certificate: self.certificate.clone(),
        }
    }
}

fn texts(views: BTreeMap<String, View>, service: String) -> BTreeMap<String, String> {
    let text = |(key, view)| (key, crate::lifecycle::yaml(&serde_json::json!(view)));
    views
        .into_iter()
        .map(text)
        .chain([(SERVICE.to_owned(), service)])
        .collect()
}

pub fn planned(desired: &DesiredState, ownership: &OwnershipRecord) -> BTreeMap<String, String> {
    texts(ownership.planned(desired), HEALTHY.to_owned())
}

/// Why an apply must start a service; `None` if it need not.
fn why_down(service: &'static dyn Service, live: &LiveState) -> Option<String> {
    let info = service.info();
    if live.snapshot.is_enabled(service) {
        (!live.running.contains(&service)).then(|| format!("{} is not running.", info.title))
    } else {
        (info.when_disabled == WhenDisabled::Enable)
            .then(|| format!("{} is turned off.", info.title))
    }
}

/// The texts for `objects` as the firewall has them. Work that is pending but changes no item shows under `service`.
pub fn observed(
    desired: &DesiredState,
    owned_items: &OwnedItems<'_>,
    live: &LiveState,
) -> BTreeMap<String, String> {
    let why = if owned_items.is_pending() {
        Some("An apply saved its edits and did not finish.".to_owned())
    } else {
        let mut services = desired
            .services
            .iter()
            .filter(|service| desired.uses(**service));
        services.find_map(|service| why_down(*service, live))
    };
    let service = why.map_or(HEALTHY.to_owned(), |why| {
        format!("applied: false # {why}\n")
    });
    texts(owned_items.observed(), service)
}
