//! One item as it should be.

use crate::mark;
use crate::{Fields, Kind};
use harmony_engine::types::Secret;
use std::collections::{BTreeMap, BTreeSet};
use tfplugin::Path;

/// The desired field for the text that follows the mark in an item's description.
pub(crate) const NOTE: &str = "note";

/// An item as it should be.
#[derive(Clone, Debug)]
pub struct DesiredItem {
    /// Its kind.
    pub kind: &'static Kind,
    /// The key that tells it from the resource's other items, such as `server/https/web1`.
    pub key: String,
    /// The fields that we set. The rest are left to others.
    pub fields: Fields,
    /// By field, the keys of the items that it links to.
    pub links: BTreeMap<&'static str, Vec<String>>,
    /// The name that it gets when we create it, for a kind that has one.
    pub name: Option<String>,
    /// The keys of the resource's items that must come before it in the firewall's list.
    pub(crate) after: Vec<String>,
    pub(crate) secret: Option<DesiredSecret>,
    /// The argument behind each field, by [`FieldRef::field`](crate::FieldRef::field).
    pub(crate) arguments: BTreeMap<String, Path>,
}

/// The value for the [`Kind::secret_field`]. It is known only during an apply, and is in no view of the item.
#[derive(Clone, Debug)]
pub(crate) struct DesiredSecret {
    pub value: Option<Secret>,
    version: Option<u32>,
    /// Whether a value that is saved already stays, because the version is the one that was applied last.
    pub keeps_saved: bool,
}

impl DesiredItem {
    /// An item with no fields yet.
    pub fn new(kind: &'static Kind, path: &[&str]) -> Self {
        Self {
            kind,
            key: mark::key(kind, path),
            fields: Fields::new(),
            links: BTreeMap::new(),
            name: None,
            after: Vec::new(),
            secret: None,
            arguments: BTreeMap::new(),
        }
    }

    /// Sets a field.
    pub fn with(mut self, field: &str, value: impl ToString) -> Self {
        self.fields.insert(field.to_owned(), value.to_string());
        self
    }

    /// Sets a field, or clears it.
    pub fn with_some(self, field: &str, value: Option<impl ToString>) -> Self {
        self.with(
            field,
            value.map(|value| value.to_string()).unwrap_or_default(),
        )
    }

    /// Sets a boolean field.
    pub fn with_flag(self, field: &str, value: bool) -> Self {
        self.with(field, u8::from(value))
    }

    /// Sets a list whose order means nothing.
    pub fn with_list(self, field: &str, values: impl IntoIterator<Item = impl ToString>) -> Self {
        let sorted: BTreeSet<_> = values.into_iter().map(|value| value.to_string()).collect();
        self.with(field, Vec::from_iter(sorted).join(","))
    }

    /// Sets the text that follows the mark in its description. Without one, that text is left to others.
    pub fn with_note(self, note: Option<impl ToString>) -> Self {
        note.into_iter()
            .fold(self, |desired_item, note| desired_item.with(NOTE, note))
    }

    /// Sets its secret field. With a `version`, an update writes it only when that changes.
    pub fn with_secret(self, value: Option<Secret>, version: Option<u32>) -> Self {
        let secret = DesiredSecret {
            value,
            version,
            keeps_saved: false,
        };
        Self {
            secret: Some(secret),
            ..self
        }
    }

    /// Links it to other items of the resource. Their order is kept only in a list of rules.
    pub fn linking<'a>(
        mut self,
        field: &'static str,
        targets: impl IntoIterator<Item = &'a Self>,
    ) -> Self {
        let mut keys: Vec<_> = targets
            .into_iter()
            .map(|target| target.key.clone())
            .collect();
        if self.kind.rule_list != Some(field) {
            keys.sort();
        }
        self.links.insert(field, keys);
        self
    }

    /// Keeps it after these items in the firewall's list. They must also come before it among the desired items.
    pub fn after<'a>(self, earlier: impl IntoIterator<Item = &'a Self>) -> Self {
        Self {
            after: earlier.into_iter().map(|item| item.key.clone()).collect(),
            ..self
        }
    }

    /// Notes the argument behind each field that is set so far, so that a refusal can point at it.
    ///
    /// `argument` gets the kind's name and the path in the item's key, and a field. That field is empty for the item
    /// as a whole, and `bind=<address>` for one bind.
    pub fn with_arguments(mut self, argument: impl Fn(&[String], &str) -> Path) -> Self {
        let key = mark::unkey(&self.key);
        let binds = self.get("bind").split_terminator(',');
        let fields = self
            .fields
            .keys()
            .cloned()
            .chain([String::new(), "name".to_owned()])
            .chain(binds.map(|bind| format!("bind={bind}")));
        self.arguments = fields
            .map(|field| {
                let path = argument(&key, &field);
                (field, path)
            })
            .collect();
        self
    }

    /// Notes one argument behind all of its fields.
    pub fn from_argument(self, argument: impl Into<Path>) -> Self {
        Self {
            arguments: [(String::new(), argument.into())].into(),
            ..self
        }
    }

    /// Takes into account what was applied last under the same key.
    pub(super) fn succeed(&mut self, earlier: &Self) {
        for (field, value) in self.kind.reset_fields.iter().chain([&(NOTE, "")]) {
            let sets =
                |item: &Self| item.fields.contains_key(*field) || item.links.contains_key(field);
            if sets(earlier) && !sets(self) {
                self.fields.insert((*field).to_owned(), (*value).to_owned());
            }
        }
        if let (Some(secret), Some(earlier)) = (&mut self.secret, &earlier.secret) {
            secret.keeps_saved = secret.version.is_some() && secret.version == earlier.version;
        }
    }

    /// The argument behind a field or, failing that, behind the item.
    pub(crate) fn argument(&self, field: &str) -> Option<&Path> {
        self.arguments.get(field).or(self.arguments.get(""))
    }

    /// A field's value; empty if it has none.
    pub fn get(&self, field: &str) -> &str {
        self.fields.get(field).map_or("", String::as_str)
    }

    /// The values of a field and of those that go with it.
    pub(crate) fn signature(&self, field: &str) -> String {
        let alone = [field];
        let group = self
            .kind
            .groups
            .iter()
            .copied()
            .find(|group| group.contains(&field))
            .unwrap_or(&alone);
        group
            .iter()
            .map(|field| self.get(field))
            .collect::<Vec<_>>()
            .join(" ")
    }
}
