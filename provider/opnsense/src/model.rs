//! A service's saved settings, as the API's whole-model `get` gives them.

use crate::{Error, Session, Trouble};
use serde::de::{Deserialize, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::Value as Json;
use serde_json::value::RawValue;
use std::collections::{BTreeMap, BTreeSet};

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
        self.get(field).split(',').filter(|element| !element.is_empty())
    }

    pub(crate) fn linked(&self) -> impl Iterator<Item = &str> {
        self.kind.links.iter().flat_map(|field| self.list(field))
    }
}

impl std::fmt::Display for Item {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let name = self.kind.identity.iter().map(|field| self.get(field)).find(|value| !value.is_empty());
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

/// A JSON object's members in their order. PHP writes an empty one as `[]`.
struct Members(Vec<(String, Box<RawValue>)>);

impl<'de> Deserialize<'de> for Members {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Members(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Members {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self, A::Error> {
        while list.next_element::<IgnoredAny>()?.is_some() {}
        Ok(self)
    }
}

impl Members {
    fn enter(&self, name: &str) -> Option<Self> {
        serde_json::from_str(self.0.iter().find(|(key, _)| key == name)?.1.get()).ok()
    }
}

/// Adds a field in the form that `set` takes: `get` shows a choice or a list as all options, with some selected.
/// Their order is kept, since that of a pool's rules is the order in which they apply.
fn flatten(name: String, raw: &RawValue, fields: &mut Fields) {
    let value = serde_json::from_str(raw.get()).unwrap_or_default();
    let members = || serde_json::from_str::<Members>(raw.get()).into_iter().flat_map(|members| members.0);
    let text = match &value {
        Json::Object(options) if options.values().any(|option| option.get("selected").is_none()) => {
            return members().for_each(|(key, member)| flatten(format!("{name}.{key}"), &member, fields));
        }
        Json::Object(_) => {
            let selected = members().map(|(key, _)| key).filter(|key| !key.is_empty() && is_selected(&value[key]));
            selected.collect::<Vec<_>>().join(",")
        }
        // Options whose keys count from 0.
        Json::Array(options) => {
            let selected = options.iter().enumerate().filter(|(_, option)| is_selected(option));
            selected.map(|(key, _)| key.to_string()).collect::<Vec<_>>().join(",")
        }
        Json::String(text) => text.clone(),
        Json::Number(number) => number.to_string(),
        Json::Bool(value) => u8::from(*value).to_string(),
        Json::Null => String::new(),
    };
    if !name.starts_with('%') {
        fields.insert(name, text);
    }
}

fn is_selected(option: &Json) -> bool {
    option["selected"] == 1 || option["selected"] == true || option["selected"] == "1"
}

fn fields_of<'a>(members: impl Iterator<Item = &'a (String, Box<RawValue>)>) -> Fields {
    let mut fields = Fields::new();
    for (name, raw) in members {
        flatten(name.clone(), raw, &mut fields);
    }
    fields
}

impl Snapshot {
    pub(crate) fn parse(service: &'static Service, answer: &[u8]) -> Result<Self, Trouble> {
        let model = serde_json::from_slice::<Members>(answer).ok().and_then(|answer| answer.enter(service.module));
        let model = model.ok_or_else(|| Trouble::NotTheApi(format!("/api/{}/settings/get", service.module)))?;
        let lacks = |what: &str| Trouble::TooOld(format!("{}.{what}", service.module));
        let mut items = Vec::new();
        for kind in service.kinds {
            let collection =
                kind.path[1..].iter().fold(model.enter(kind.path[0]), |members, name| members?.enter(name));
            for (uuid, item) in collection.ok_or_else(|| lacks(&kind.path.join(".")))?.0 {
                let members: Members = serde_json::from_str(item.get()).map_err(|_| lacks(kind.name))?;
                items.push(Item { kind, uuid, fields: fields_of(members.0.iter()) });
            }
        }
        let settings = fields_of(model.0.iter().filter(|(name, raw)| name == "general" || raw.get().starts_with('"')));
        if !settings.contains_key(service.switch) {
            return Err(lacks(service.switch));
        }
        let rules = fields_of(model.0.iter().filter(|(name, _)| service.rules.contains(&&**name)));
        let values: BTreeSet<_> = rules.values().flat_map(|value| value.split(',')).collect();
        let in_rules = items.iter().map(|item| item.uuid.clone()).filter(|uuid| values.contains(&**uuid)).collect();
        Ok(Self { service, settings, in_rules, items })
    }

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
        self.items.iter().filter(move |item| item.kind.name == kind.name)
    }
}

impl Session {
    pub(crate) async fn load(&self, service: &'static Service) -> Result<Snapshot, Trouble> {
        Snapshot::parse(service, &self.send(&format!("{}/settings/get", service.module), None).await?)
    }

    pub(crate) async fn status(&self, service: &Service) -> Result<String, Trouble> {
        self.text(&format!("{}/service/status", service.module), None, "status").await
    }

    /// What a service has saved, and whether it runs. It takes two requests, however many items there are.
    pub async fn observe(&self, service: &'static Service) -> Result<(Snapshot, bool), Error> {
        let both = async { Ok((self.load(service).await?, self.status(service).await? == "running")) };
        both.await.map_err(|trouble| self.firewall.error(trouble))
    }
}
