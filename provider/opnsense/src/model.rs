//! The services' saved settings, as the API's whole-model `get` gives them.

mod index;
mod node;
mod parse;

use crate::{ErrorKind, KeyedItem, Service, Services, Session};
use index::Index;
use std::collections::{BTreeMap, BTreeSet};

/// Fields as `set` takes them: all text, with lists joined by commas.
pub type Fields = BTreeMap<String, String>;

/// A kind of item.
#[derive(Debug)]
pub struct Kind {
    /// The service that has it.
    pub service: &'static dyn Service,
    /// Its name in keys and bodies.
    pub name: &'static str,
    /// Its name in URLs.
    pub(crate) route: &'static str,
    /// Where the model keeps its items.
    pub(crate) path: &'static [&'static str],
    /// The field for our mark.
    pub(crate) mark: &'static str,
    /// Whether that field is the item's name, of only letters and digits, and not a free description.
    pub(crate) mark_is_name: bool,
    /// The fields that name an item.
    pub(crate) identity: &'static [&'static str],
    /// The fields that hold the UUIDs of other items.
    pub(crate) links: &'static [&'static str],
    /// Fields that mean something only together.
    pub(crate) groups: &'static [&'static [&'static str]],
    /// Fields that an older firewall lacks, and works well enough without.
    pub(crate) optional_fields: &'static [&'static str],
    /// List fields in which neither order nor case means anything.
    pub(crate) unordered_fields: &'static [&'static str],
    /// Whether `enabled` can keep an item out of the service while it is incomplete or about to be deleted.
    pub(crate) can_disable: bool,
    /// Whether an item must be deleted before a successor can take its values or its place.
    pub(crate) delete_first: bool,
}

impl Kind {
    /// The defaults for a kind of this service.
    pub(crate) const fn of(service: &'static dyn Service) -> Self {
        Self {
            service,
            name: "",
            route: "",
            path: &[],
            mark: "description",
            mark_is_name: false,
            identity: &["name"],
            links: &[],
            groups: &[],
            optional_fields: &[],
            unordered_fields: &[],
            can_disable: false,
            delete_first: false,
        }
    }
}

impl PartialEq for Kind {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

/// A saved item.
#[derive(Clone, Debug, PartialEq)]
pub struct Item {
    /// Its kind.
    pub kind: &'static Kind,
    /// Its UUID.
    pub uuid: String,
    pub(crate) fields: Fields,
}

impl Item {
    /// A field's value; empty if it has none.
    pub fn get(&self, field: &str) -> &str {
        self.fields.get(field).map_or("", String::as_str)
    }

    /// A list field's elements.
    pub fn list(&self, field: &str) -> impl Iterator<Item = &str> + use<'_> {
        self.get(field)
            .split(',')
            .filter(|element| !element.is_empty())
    }

    pub(crate) fn linked(&self) -> impl Iterator<Item = &str> {
        self.kind.links.iter().flat_map(|field| self.list(field))
    }
}

impl std::fmt::Display for Item {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let name = self
            .kind
            .identity
            .iter()
            .map(|field| self.get(field))
            .find(|value| !value.is_empty());
        write!(f, "{} {:?}", self.kind.name, name.unwrap_or(&self.uuid))
    }
}

/// All that some services have saved.
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    /// The settings that are not items, by the service's module and then by dotted path.
    settings: BTreeMap<&'static str, Fields>,
    /// The UUIDs of the items that a rule links to.
    pub(crate) in_rules: BTreeSet<String>,
    /// The items, in the order of `config.xml`, within each kind.
    pub items: Vec<Item>,
    index: Index,
}

impl Snapshot {
    /// A setting by its dotted path; `None` if this firewall has no such setting.
    pub fn setting(&self, service: &dyn Service, path: &str) -> Option<&str> {
        let settings = self.settings.get(service.info().module)?;
        settings.get(path).map(String::as_str)
    }

    /// Whether a service is turned on.
    pub fn is_enabled(&self, service: &dyn Service) -> bool {
        self.setting(service, service.info().enable_setting) == Some("1")
    }

    /// The items that carry the mark of the resource with this type and name, whoever the owner.
    pub fn marked(&self, r#type: &str, name: &str) -> Vec<KeyedItem<'_>> {
        let mut keys = BTreeSet::new();
        let mut marked = self.all_marked(r#type, name);
        // A later item with the same mark is a copy made by hand.
        marked.retain(|marked| keys.insert(marked.mark.key.clone()));
        marked.into_iter().map(Into::into).collect()
    }

    /// The items of one kind.
    pub fn of(&self, kind: &'static Kind) -> impl Iterator<Item = &Item> {
        self.items
            .iter()
            .filter(move |item| item.kind.name == kind.name)
    }
}

impl Session {
    pub(crate) async fn load(&self, services: Services) -> Result<Snapshot, ErrorKind> {
        let mut snapshot = Snapshot::default();
        for service in services {
            let path = format!("{}/settings/get", service.info().module);
            snapshot.add(service.info(), &self.send(&path, None).await?)?;
        }
        Ok(snapshot)
    }

    pub(crate) async fn status(&self, service: &dyn Service) -> Result<String, ErrorKind> {
        let path = format!("{}/service/status", service.info().module);
        self.text(&path, None, "status").await
    }
}
