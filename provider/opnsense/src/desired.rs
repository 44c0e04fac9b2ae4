//! What one resource wants of a firewall. It is data: nothing here talks to a firewall.

use crate::mark::{self, Mark};
use crate::{Fields, Kind, Service, Services};
use std::collections::BTreeMap;
use tfplugin::Path;

/// One line of a field that holds free lines of configuration. The other lines of that field belong to others.
pub(crate) struct Line<'a> {
    /// The API's name of the field.
    pub field: &'a str,
    /// What the line starts with.
    pub keyword: &'a str,
}

impl<'a> Line<'a> {
    /// Reads the name of a desired field, which stands for a line if it is `<field>/<keyword>`.
    pub fn named(name: &'a str) -> Option<Self> {
        let (field, keyword) = name.split_once('/')?;
        Some(Self { field, keyword })
    }
}

/// What follows `keyword`, if this line starts with it.
pub(crate) fn value_on_line<'a>(line: &'a str, keyword: &str) -> Option<&'a str> {
    line.trim()
        .strip_prefix(keyword)?
        .strip_prefix([' ', '\t'])
        .map(str::trim)
}

/// The items of one resource.
#[derive(Clone, Debug)]
pub struct DesiredState {
    /// The services that the resource can have items in. All are read, and the kinds of the items that it has or
    /// desires say which are saved and reloaded.
    pub services: Services,
    /// The resource's type, as the mark spells it.
    pub r#type: &'static str,
    /// The resource's name.
    pub name: String,
    /// The items. New ones are saved in this order.
    pub items: Vec<DesiredItem>,
}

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
    /// Whether it must come after the resource's other items of its kind.
    pub(crate) last: bool,
    /// The argument behind each field, by [`FieldRef::field`](crate::FieldRef::field).
    pub(crate) arguments: BTreeMap<String, Path>,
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
            last: false,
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
        let sorted: std::collections::BTreeSet<_> =
            values.into_iter().map(|value| value.to_string()).collect();
        self.with(field, Vec::from_iter(sorted).join(","))
    }

    /// Links it to other items of the resource.
    pub fn linking<'a>(
        mut self,
        field: &'static str,
        targets: impl IntoIterator<Item = &'a Self>,
    ) -> Self {
        let mut keys: Vec<_> = targets
            .into_iter()
            .map(|target| target.key.clone())
            .collect();
        keys.sort();
        self.links.insert(field, keys);
        self
    }

    /// Keeps it after the resource's other items of its kind.
    pub fn last(self) -> Self {
        Self { last: true, ..self }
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

    /// The argument behind a field or, failing that, behind the item.
    pub(crate) fn argument(&self, field: &str) -> Option<&Path> {
        self.arguments.get(field).or(self.arguments.get(""))
    }

    pub(crate) fn get(&self, field: &str) -> &str {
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

impl DesiredState {
    /// Whether any of the items belongs to this service.
    pub fn uses(&self, service: &'static dyn Service) -> bool {
        self.items
            .iter()
            .any(|desired_item| desired_item.kind.service == service)
    }

    /// The services that it has items in.
    pub(crate) fn used_services(&self) -> impl Iterator<Item = &'static dyn Service> {
        let services = self.services.iter().copied();
        services.filter(|service| self.uses(*service))
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = &str> {
        self.items.iter().map(|desired_item| &*desired_item.key)
    }

    /// The text that marks the item with this key as this owner's.
    pub fn mark(&self, kind: &Kind, owner: &str, key: &str) -> String {
        Mark::text(kind, self.r#type, &self.name, owner, key)
    }

    pub(crate) fn get(&self, key: &str) -> Option<&DesiredItem> {
        self.items
            .iter()
            .find(|desired_item| desired_item.key == key)
    }
}
