//! What is saved for one service, and the shapes in which the API shows it.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use serde_json::json;

use super::json::Json;
use super::schema::{Field, Kind, Rule, Schema};
use super::{Quirks, Release, Service};
use crate::random_hex;

/// A saved item, with its values as `config.xml` holds them.
#[derive(Clone, Debug, PartialEq)]
pub struct Item {
    /// Its key.
    pub uuid: String,
    /// Its values.
    pub fields: BTreeMap<String, String>,
}

impl Item {
    /// A value; empty if there is no such field.
    pub fn get(&self, field: &str) -> &str {
        self.fields.get(field).map_or("", String::as_str)
    }

    /// The elements of a list.
    pub fn list(&self, field: &str) -> impl Iterator<Item = &str> + use<'_> {
        self.get(field)
            .split(',')
            .filter(|element| !element.is_empty())
    }

    pub(super) fn on(&self, field: &str) -> bool {
        self.get(field) == "1"
    }

    /// The first of these fields that has a value.
    pub(super) fn first(&self, fields: &[&str]) -> &str {
        fields
            .iter()
            .map(|field| self.get(field))
            .find(|value| !value.is_empty())
            .unwrap_or_default()
    }

    pub(super) fn label(&self) -> &str {
        self.first(&["name", "tag"])
    }

    pub(super) fn with_defaults(fields: &[Field]) -> Result<Self> {
        let hex = random_hex(16)?;
        let uuid = format!(
            "{}-{}-4{}-a{}-{}",
            &hex[..8],
            &hex[8..12],
            &hex[13..16],
            &hex[17..20],
            &hex[20..]
        );
        let id = format!(
            "{}.{:08}",
            random_hex(7)?,
            u32::from_str_radix(&random_hex(3)?, 16)?
        );
        let value = |field: &Field| {
            if matches!(field.rule, Rule::Id) {
                id.clone()
            } else {
                field.default.to_owned()
            }
        };
        Ok(Self {
            uuid,
            fields: fields
                .iter()
                .map(|field| (field.name.clone(), value(field)))
                .collect(),
        })
    }
}

#[derive(Clone)]
pub struct Model {
    pub service: Service,
    pub release: Release,
    pub schema: Arc<Schema>,
    pub settings: Item,
    items: BTreeMap<&'static str, Vec<Item>>,
}

impl Model {
    /// The factory configuration.
    pub fn new(service: Service, release: Release) -> Result<Self> {
        let schema = Arc::new(Schema::load(service, release)?);
        let settings = Item::with_defaults(&schema.settings)?;
        let mut model = Self {
            service,
            release,
            schema: schema.clone(),
            settings,
            items: BTreeMap::new(),
        };
        if let Some(kind) = schema.kind("range") {
            let ranges = [
                ["192.168.1.100", "192.168.1.199", "", ""],
                ["::1000", "::2000", "lan", "slaac"],
            ];
            for values in ranges.into_iter().take(if model.modern() { 2 } else { 1 }) {
                let mut range = Item::with_defaults(&kind.fields)?;
                let values = ["start_addr", "end_addr", "constructor", "ra_mode"]
                    .into_iter()
                    .zip(values);
                let values = values.chain([("interface", "lan")]);
                range
                    .fields
                    .extend(values.map(|(field, value)| (field.to_owned(), value.to_owned())));
                model.items_mut(kind).push(range);
            }
        }
        Ok(model)
    }

    pub fn modern(&self) -> bool {
        self.release == Release::V26_7
    }

    pub fn enabled(&self) -> bool {
        self.settings.on("general.enabled") || self.settings.on("enable")
    }

    pub fn items(&self, kind: &str) -> &[Item] {
        self.items.get(kind).map_or(&[], Vec::as_slice)
    }

    pub fn items_mut(&mut self, kind: &Kind) -> &mut Vec<Item> {
        self.items.entry(kind.name).or_default()
    }

    pub fn find(&self, kind: &str, uuid: &str) -> Option<&Item> {
        self.items(kind).iter().find(|item| item.uuid == uuid)
    }

    /// The name of its section in `config.xml`.
    pub fn section(&self) -> &'static str {
        if self.service == Service::Haproxy {
            "HAProxy"
        } else {
            "dnsmasq"
        }
    }

    /// The whole model, as `get` answers.
    pub fn view(&self, quirks: &Quirks) -> Json {
        let mut view = self.item_view("", &self.schema.settings, &self.settings, quirks);
        for kind in &self.schema.kinds {
            let items = self.items(kind.name).iter();
            let items = items.map(|item| {
                (
                    item.uuid.clone(),
                    self.item_view(kind.name, &kind.fields, item, quirks),
                )
            });
            view.put(kind.path, Json::php(items.collect()));
        }
        view
    }

    pub fn item_view(&self, kind: &str, fields: &[Field], item: &Item, quirks: &Quirks) -> Json {
        let mut view = Json::Map(Vec::new());
        for field in fields
            .iter()
            .filter(|field| !quirks.lacks(kind, &field.name))
        {
            view.put(&field.name, self.field_view(field, item.get(&field.name)));
        }
        if quirks.extra_fields {
            view.put("futureText", "x".into());
            view.put("futureNumber", 7.into());
            view.put(
                "futureOption",
                json!({ "a": { "value": "A", "selected": 1 } }).into(),
            );
            view.put("futureItems.item", json!([{ "nested": null }]).into());
        }
        view
    }

    fn field_view(&self, field: &Field, value: &str) -> Json {
        let mut options: Vec<(&str, String)> = match &field.rule {
            // Labels differ from keys, so that a client which reads the wrong one fails.
            Rule::Options(keys) => keys
                .iter()
                .map(|key| (key.as_str(), format!("The {key} option")))
                .collect(),
            Rule::Link(kind) => {
                let mut items: Vec<_> = self.items(kind).iter().collect();
                items.sort_by_cached_key(|item| natural(item.label()));
                items
                    .into_iter()
                    .map(|item| (item.uuid.as_str(), item.label().to_owned()))
                    .collect()
            }
            _ if field.many => value
                .split(',')
                .map(|element| (element, element.to_owned()))
                .collect(),
            _ => return value.into(),
        };
        if !field.many && !field.required {
            options.insert(0, ("", "None".to_owned()));
        }
        let chosen: Vec<_> = value.split(',').collect();
        let option = |(key, label): (&str, String)| {
            let selected = u8::from(chosen.contains(&key));
            (
                key.to_owned(),
                Json::Map(vec![
                    ("value".into(), label.into()),
                    ("selected".into(), selected.into()),
                ]),
            )
        };
        Json::php(options.into_iter().map(option).collect())
    }
}

/// A key that sorts as PHP's natural order does: without case, and with runs of digits as numbers.
pub fn natural(text: &str) -> Vec<u8> {
    let text = text.to_ascii_lowercase();
    let runs = text
        .as_bytes()
        .chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    let padding = |run: &[u8]| {
        if run[0].is_ascii_digit() {
            20_usize.saturating_sub(run.len())
        } else {
            0
        }
    };
    runs.flat_map(|run| std::iter::repeat_n(b'0', padding(run)).chain(run.iter().copied()))
        .collect()
}
