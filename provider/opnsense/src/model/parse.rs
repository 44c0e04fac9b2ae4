//! Reading the JSON that PHP writes for a whole model.

use super::{Fields, Item, Snapshot};
use crate::{ErrorKind, ServiceInfo};
use serde::de::{Deserialize, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::Value as Json;
use serde_json::value::RawValue;
use std::collections::BTreeSet;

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
    let members = || {
        serde_json::from_str::<Members>(raw.get())
            .into_iter()
            .flat_map(|members| members.0)
    };
    let text = match &value {
        Json::Object(options)
            if options
                .values()
                .any(|option| option.get("selected").is_none()) =>
        {
            return members()
                .for_each(|(key, member)| flatten(format!("{name}.{key}"), &member, fields));
        }
        Json::Object(_) => {
            let selected = members()
                .map(|(key, _)| key)
                .filter(|key| !key.is_empty() && is_selected(&value[key]));
            selected.collect::<Vec<_>>().join(",")
        }
        // Options whose keys count from 0.
        Json::Array(options) => {
            let selected = options
                .iter()
                .enumerate()
                .filter(|(_, option)| is_selected(option));
            selected
                .map(|(key, _)| key.to_string())
                .collect::<Vec<_>>()
                .join(",")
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
    /// Adds a service's answer to a whole-model `get`.
    pub(super) fn add(&mut self, service: &ServiceInfo, answer: &[u8]) -> Result<(), ErrorKind> {
        let model = serde_json::from_slice::<Members>(answer)
            .ok()
            .and_then(|answer| answer.enter(service.module));
        let model = model
            .ok_or_else(|| ErrorKind::NotTheApi(format!("/api/{}/settings/get", service.module)))?;
        let lacks = |what: &str| ErrorKind::TooOld(format!("{}.{what}", service.module));
        let mut items = Vec::new();
        for kind in service.kinds {
            let collection = kind.path[1..]
                .iter()
                .fold(model.enter(kind.path[0]), |members, name| {
                    members?.enter(name)
                });
            for (uuid, item) in collection.ok_or_else(|| lacks(&kind.path.join(".")))?.0 {
                let members: Members =
                    serde_json::from_str(item.get()).map_err(|_| lacks(kind.name))?;
                items.push(Item {
                    kind,
                    uuid,
                    fields: fields_of(members.0.iter()),
                });
            }
        }
        let settings = fields_of(
            model
                .0
                .iter()
                .filter(|(name, raw)| name == "general" || raw.get().starts_with('"')),
        );
        if !settings.contains_key(service.enable_setting) {
            return Err(lacks(service.enable_setting));
        }
        let rules = fields_of(
            model
                .0
                .iter()
                .filter(|(name, _)| service.rules.contains(&&**name)),
        );
        let values: BTreeSet<_> = rules.values().flat_map(|value| value.split(',')).collect();
        let uuids = items.iter().map(|item| item.uuid.clone());
        self.in_rules
            .extend(uuids.filter(|uuid| values.contains(&**uuid)));
        self.items.append(&mut items);
        self.settings.insert(service.module, settings);
        Ok(())
    }
}
