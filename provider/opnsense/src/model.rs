//! A service's saved settings, as the API's whole-model `get` gives them.

mod parse;

use crate::{Error, ErrorKind, Session};
use std::collections::BTreeMap;

/// Fields as `set` takes them: all text, with lists joined by commas.
pub type Fields = BTreeMap<String, String>;

/// A service of the firewall.
#[derive(Debug, PartialEq)]
pub struct Service {
    /// Its name in URLs and bodies.
    pub(crate) module: &'static str,
    /// Its name for people.
    pub title: &'static str,
    /// Each before those that link to it.
    pub(crate) kinds: &'static [&'static Kind],
    /// A kind whose items do nothing on their own, and so can mark a transaction.
    pub(crate) marker: &'static Kind,
    /// The parts of the model whose items we never hold, but which can link to ours.
    pub(crate) rules: &'static [&'static str],
    /// The setting that turns it on.
    pub(crate) switch: &'static str,
}

/// A kind of item.
#[derive(Debug, PartialEq)]
pub struct Kind {
    /// Its name in keys and bodies.
    pub name: &'static str,
    /// Its name in URLs.
    pub(crate) route: &'static str,
    /// Where the model keeps its items.
    pub(crate) path: &'static [&'static str],
    /// The field for our mark.
    pub(crate) mark: &'static str,
    /// The fields that name an item.
    pub(crate) identity: &'static [&'static str],
    /// The fields that hold the UUIDs of other items.
    pub(crate) links: &'static [&'static str],
    /// Fields that mean something only together.
    pub(crate) groups: &'static [&'static [&'static str]],
    /// Whether `enabled` can keep an item out of the service while it is incomplete or on its way out.
    pub(crate) can_idle: bool,
    /// Whether an item must be deleted before a successor can take its values or its place.
    pub(crate) makes_room: bool,
}

impl Kind {
    pub(crate) const PLAIN: Self = Self {
        name: "",
        route: "",
        path: &[],
        mark: "description",
        identity: &["name"],
        links: &[],
        groups: &[],
        can_idle: false,
        makes_room: false,
    };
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

/// All that a service has saved.
#[derive(Clone, Debug)]
pub struct Snapshot {
    pub(crate) service: &'static Service,
    /// What is not an item, by dotted path.
    settings: Fields,
    /// The UUIDs of the items that a rule links to.
    pub(crate) in_rules: Vec<String>,
    /// In the order of `config.xml`, within each kind.
    pub items: Vec<Item>,
}

impl Snapshot {
    /// A setting by its dotted path; `None` if this firewall has no such setting.
    pub fn setting(&self, path: &str) -> Option<&str> {
        self.settings.get(path).map(String::as_str)
    }

    /// Whether the service is turned on.
    pub fn is_enabled(&self) -> bool {
        self.setting(self.service.switch) == Some("1")
    }

    /// The item with this UUID.
    pub fn find(&self, uuid: &str) -> Option<&Item> {
        self.items.iter().find(|item| item.uuid == uuid)
    }

    /// The items of one kind.
    pub fn of(&self, kind: &'static Kind) -> impl Iterator<Item = &Item> {
        self.items
            .iter()
            .filter(move |item| item.kind.name == kind.name)
    }
}

impl Session {
    pub(crate) async fn load(&self, service: &'static Service) -> Result<Snapshot, ErrorKind> {
        Snapshot::parse(
            service,
            &self
                .send(&format!("{}/settings/get", service.module), None)
                .await?,
        )
    }

    pub(crate) async fn status(&self, service: &Service) -> Result<String, ErrorKind> {
        self.text(
            &format!("{}/service/status", service.module),
            None,
            "status",
        )
        .await
    }

    /// What a service has saved, and whether it runs. It takes two requests, however many items there are.
    pub async fn observe(&self, service: &'static Service) -> Result<(Snapshot, bool), Error> {
        let both = async {
            Ok((
                self.load(service).await?,
                self.status(service).await? == "running",
            ))
        };
        both.await.map_err(|kind| self.firewall.error(kind))
    }
}
