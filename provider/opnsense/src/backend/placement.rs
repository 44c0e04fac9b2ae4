//! The arguments and outputs that every firewall resource has.

use super::{Layout, Opnsense};
use crate::DesiredState;
use crate::record::ItemRecord;
use harmony_engine::backend::Header;
use harmony_engine::{Placement, ResourceType, SiteChoice, Target, Timeouts};
use std::collections::BTreeMap;
use tfplugin::{Diagnostic, Model};

/// The arguments that every firewall resource has.
#[derive(Model, Default)]
pub struct OnFirewall {
    /// The name of one of the provider's `opnsense` blocks. Choosing another firewall replaces the resource.
    pub firewall: Option<String>,
    /// How long an operation may take, as `"90s"` or `"10m"`. Transient faults are retried until then. Default: `"10m"`.
    #[tf(block)]
    pub timeouts: Timeouts,
}

impl Placement for OnFirewall {
    type Backend = Opnsense;
    type Tracking = Tracking;
    const ARGUMENT: &'static str = "firewall";
    const OWNER_ID_DIGITS: usize = crate::mark::OWNER_DIGITS;

    fn sites(&self) -> Vec<SiteChoice> {
        vec![SiteChoice {
            block: self.firewall.clone(),
            ..SiteChoice::default()
        }]
    }

    fn timeouts(&self) -> &Timeouts {
        &self.timeouts
    }

    fn wait(&self) -> bool {
        true
    }

    /// A name may itself hold a slash. Its id then starts with one, or with the firewall.
    fn id(&self, _: &ResourceType, name: &str) -> String {
        match &self.firewall {
            Some(firewall) => format!("{firewall}/{name}"),
            None if name.contains('/') => format!("/{name}"),
            None => name.to_owned(),
        }
    }

    fn parse_id(_: &ResourceType, id: &str) -> Result<(Vec<Option<String>>, String), Diagnostic> {
        let (firewall, name) = id.split_once('/').unwrap_or(("", id));
        let firewall = (!firewall.is_empty()).then(|| firewall.to_owned());
        Ok((vec![firewall], name.to_owned()))
    }

    fn layout(
        &self,
        desired: DesiredState,
        header: &Header,
        record: &harmony_engine::Record,
    ) -> Layout {
        Layout {
            header: header.clone(),
            desired,
            record: ItemRecord {
                owner_id: record.owner_id.clone(),
                imported: record.imported.clone(),
                kept: record.facts.clone(),
            },
        }
    }
}

/// The outputs that every firewall resource has.
#[derive(Clone, Model)]
pub struct Tracking {
    /// Its import id.
    #[tf(follows(firewall))]
    pub id: String,
    /// The JSON of the fields that it manages, for each item on the firewall.
    pub objects: BTreeMap<String, String>,
    /// The provider's own notes, which say whose items these are and where.
    #[tf(follows())]
    pub record: Record,
}

#[derive(Clone, Model)]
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

/// The firewall at `url`. `certificate` is empty if none is known.
pub(super) fn target(url: String, certificate: String) -> Target {
    Target {
        server: url,
        authority: (!certificate.is_empty()).then_some(certificate),
        ..Target::default()
    }
}

impl From<harmony_engine::Tracking> for Tracking {
    fn from(tracking: harmony_engine::Tracking) -> Self {
        let record = tracking.records.into_values().next().unwrap_or_default();
        Self {
            id: tracking.id,
            objects: tracking.objects,
            record: Record {
                owner_id: record.owner_id,
                url: record.target.server,
                certificate: record.target.authority.unwrap_or_default(),
                imported: record.imported,
                kept: record.facts,
            },
        }
    }
}

impl From<Tracking> for harmony_engine::Tracking {
    fn from(
        Tracking {
            id,
            objects,
            record,
        }: Tracking,
    ) -> Self {
        let record = harmony_engine::Record {
            owner_id: record.owner_id,
            target: target(record.url, record.certificate),
            imported: record.imported,
            facts: record.kept,
            deferred: None,
            imported_data: None,
        };
        Self {
            id,
            objects,
            records: [(String::new(), record)].into(),
        }
    }
}
