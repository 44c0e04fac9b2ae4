//! What is saved for one service.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;

use super::schema::{Directive, Field, Kind, Rule, Schema};
use super::{Release, Service};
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

    pub(super) fn set(&mut self, field: &str, value: impl Into<String>) {
        self.fields.insert(field.to_owned(), value.into());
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

    fn with_defaults(fields: &[Field]) -> Result<Self> {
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
    /// Shown after the saved items, under their names.
    builtin: BTreeMap<&'static str, Vec<Item>>,
}

impl Model {
    /// The factory configuration.
    pub fn new(service: Service, release: Release) -> Result<Self> {
        let schema = Arc::new(Schema::load(service, release)?);
        let settings = Item::with_defaults(&schema.settings.fields)?;
        let mut model = Self {
            service,
            release,
            schema: schema.clone(),
            settings,
            items: BTreeMap::new(),
            builtin: BTreeMap::new(),
        };
        for kind in &schema.kinds {
            let item = |directive: &Directive| {
                let mut item = Item::with_defaults(&kind.fields)?;
                directive
                    .values()
                    .for_each(|(field, value)| item.set(field, value));
                anyhow::Ok(item)
            };
            for directive in kind.directives.all("factory") {
                model.store(kind, item(directive)?);
            }
            for directive in kind.directives.all("builtin") {
                let mut item = item(directive)?;
                item.uuid = item.label().to_owned();
                model.builtin.entry(kind.name).or_default().push(item);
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

    pub fn shown(&self, kind: &str) -> impl Iterator<Item = &Item> + use<'_> {
        self.items(kind)
            .iter()
            .chain(self.builtin.get(kind).into_iter().flatten())
    }

    pub fn items_mut(&mut self, kind: &'static str) -> &mut Vec<Item> {
        self.items.entry(kind).or_default()
    }

    /// A new item with the defaults, under a random uuid.
    pub fn blank(&self, kind: &Kind) -> Result<Item> {
        let mut blank = Item::with_defaults(&kind.fields)?;
        for field in &kind.fields {
            if let Rule::Sequence(floor) = field.rule {
                let taken = self
                    .items(kind.name)
                    .iter()
                    .filter_map(|item| item.get(&field.name).parse().ok());
                blank.set(&field.name, (taken.fold(floor, i64::max) + 100).to_string());
            }
        }
        Ok(blank)
    }

    /// Adds the item, or replaces the one with its uuid.
    pub fn store(&mut self, kind: &Kind, item: Item) {
        let items = self.items_mut(kind.name);
        match items.iter_mut().find(|saved| saved.uuid == item.uuid) {
            Some(saved) => *saved = item,
            None => items.push(item),
        }
    }

    pub fn find(&self, kind: &str, uuid: &str) -> Option<&Item> {
        self.items(kind).iter().find(|item| item.uuid == uuid)
    }

    /// The name of its section in `config.xml`.
    pub fn section(&self) -> &'static str {
        self.schema.directives.word("section")
    }
}

/// A key that sorts as PHP's natural order does: without case, and with runs of digits as numbers.
pub fn natural(text: &str) -> Vec<u8> {
    let text = text.to_ascii_uppercase();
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
