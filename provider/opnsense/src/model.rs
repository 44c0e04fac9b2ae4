//! The services' saved settings, as the API gives them.

mod choices;
pub(crate) mod description_markers;
mod index;
mod kind;
mod load;
mod node;
mod parse;

pub use kind::Kind;
pub(crate) use kind::Switch;

use crate::{ErrorKind, KeyedItem, Mark, Service};
use index::Index;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

/// Fields as `set` takes them: all text, with lists joined by commas.
pub type Fields = BTreeMap<String, String>;

/// A saved item.
#[derive(Clone, PartialEq)]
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

    /// What follows the mark in its description.
    pub fn note(&self) -> &str {
        let parts = self.get(self.kind.mark).split_once(' ');
        parts.map_or("", |(_, note)| note)
    }

    pub(crate) fn linked(&self) -> impl Iterator<Item = &str> {
        self.kind.links.iter().flat_map(|field| self.list(field))
    }

    pub(crate) fn is_marker(&self) -> bool {
        Mark::on(self).is_some_and(|mark| mark.is_marker())
    }
}

impl fmt::Display for Item {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self
            .kind
            .identity
            .iter()
            .map(|field| self.get(field))
            .find(|value| !value.is_empty());
        let kind = self.kind.name.replace('_', " ");
        write!(f, "{kind} {:?}", name.unwrap_or(&self.uuid))
    }
}

/// Without the fields, since one may be a private key or a password.
impl fmt::Debug for Item {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// All that some services have saved.
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    /// The settings that are not items, by the service's module and then by dotted path.
    settings: BTreeMap<&'static str, Fields>,
    /// What some fields may be, by the names of the kind and the field.
    choices: BTreeMap<(&'static str, &'static str), Vec<String>>,
    /// The services that it covers.
    pub(crate) services: Vec<&'static dyn Service>,
    /// Those that were asked for and that the firewall lacks or the key may not read, with the reason.
    pub(crate) unread: Vec<(&'static dyn Service, ErrorKind)>,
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

    /// Whether a service is turned on. One without a daemon always is.
    pub fn is_enabled(&self, service: &dyn Service) -> bool {
        let daemon = service.info().daemon.as_ref();
        daemon.is_none_or(|daemon| self.setting(service, daemon.enable_setting) == Some("1"))
    }

    /// A copy without some items.
    pub(crate) fn without(&self, is_gone: impl Fn(&Item) -> bool) -> Self {
        let mut copy = Self {
            items: Vec::new(),
            index: Index::default(),
            ..self.clone()
        };
        let kept = self.items.iter().filter(|item| !is_gone(item));
        kept.for_each(|item| copy.push(item.clone()));
        copy
    }

    /// Fails if the firewall has this service, and the key may not read it.
    pub(crate) fn require(&self, service: &'static dyn Service) -> Result<(), ErrorKind> {
        let mut unread = self.unread.iter();
        match unread.find(|(other, _)| *other == service) {
            Some((_, kind @ ErrorKind::Forbidden { .. })) => Err(kind.clone()),
            _ => Ok(()),
        }
    }

    /// Adds what another snapshot has of other services.
    pub(crate) fn extend(&mut self, other: &Self) {
        self.settings.extend(other.settings.clone());
        self.choices.extend(other.choices.clone());
        self.services.extend(&other.services);
        other.items.iter().cloned().for_each(|item| self.push(item));
    }

    /// The items that carry the mark of the resource with this type and name, whoever the owner. Markers are left out.
    pub fn marked(&self, r#type: &str, name: &str) -> Vec<KeyedItem<'_>> {
        let mut keys = BTreeSet::new();
        let mut marked = self.all_marked(r#type, name);
        // A later item with the same mark is a copy made by hand.
        marked.retain(|marked| !marked.mark.is_marker() && keys.insert(marked.mark.key.clone()));
        marked.into_iter().map(Into::into).collect()
    }

    /// The items of one kind.
    pub fn of(&self, kind: &'static Kind) -> impl Iterator<Item = &Item> {
        self.items
            .iter()
            .filter(move |item| item.kind.name == kind.name)
    }
}
