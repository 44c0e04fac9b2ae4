//! What one resource wants of a firewall. It is data: nothing here talks to a firewall.

mod item;

pub use item::DesiredItem;
pub(crate) use item::NOTE;

use crate::mark::Mark;
use crate::{Kind, Service, Services, service};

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

/// Where the items of a resource type are.
#[derive(Debug)]
pub struct Scope {
    /// The type, as their marks spell it. Changing it would disown them.
    pub mark_type: &'static str,
    /// The services that are always read. The first keeps the markers of the resource's transactions.
    pub services: Services,
    /// The services that only some arguments use. A key needs no privilege for them until then.
    pub optional_services: Services,
}

/// The items of one resource.
#[derive(Clone, Debug)]
pub struct DesiredState {
    /// The resource's type.
    pub scope: &'static Scope,
    /// The resource's name.
    pub name: String,
    /// The items. New ones are saved in this order.
    pub items: Vec<DesiredItem>,
    /// For an update or a destroy, the services in which the resource had items.
    earlier_services: Vec<&'static dyn Service>,
}

impl DesiredState {
    /// The items of the resource with this name.
    pub fn new(scope: &'static Scope, name: &str, items: Vec<DesiredItem>) -> Self {
        Self {
            scope,
            name: name.to_owned(),
            items,
            earlier_services: Vec::new(),
        }
    }

    /// These items as the successors of those that were applied last.
    pub(crate) fn after(mut self, before: &Self) -> Self {
        self.earlier_services = before.used_services();
        for desired_item in &mut self.items {
            if let Some(earlier) = before.get(&desired_item.key) {
                desired_item.succeed(earlier);
            }
        }
        self
    }

    /// What a destroy of this resource desires.
    pub(crate) fn emptied(&self) -> Self {
        Self::new(self.scope, &self.name, Vec::new()).after(self)
    }

    /// The service that keeps the markers of its transactions.
    pub(crate) fn first_service(&self) -> &'static dyn Service {
        self.scope.services[0]
    }

    /// Whether the resource has items in this service, or had them before this change.
    pub(crate) fn involves(&self, service: &'static dyn Service) -> bool {
        self.uses(service) || self.earlier_services.contains(&service)
    }

    /// The services that must be read to find its items.
    pub(crate) fn services(&self) -> Vec<&'static dyn Service> {
        service::select(|service| self.scope.services.contains(&service) || self.involves(service))
    }

    /// Its items in one service.
    pub(crate) fn items_in(
        &self,
        service: &'static dyn Service,
    ) -> impl Iterator<Item = &DesiredItem> {
        let items = self.items.iter();
        items.filter(move |desired_item| desired_item.kind.service == service)
    }

    /// Whether any of the items belongs to this service.
    pub fn uses(&self, service: &'static dyn Service) -> bool {
        self.items_in(service).next().is_some()
    }

    /// The services that it has items in.
    pub(crate) fn used_services(&self) -> Vec<&'static dyn Service> {
        service::select(|service| self.uses(service))
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = &str> {
        self.items.iter().map(|desired_item| &*desired_item.key)
    }

    /// The text that marks the item with this key as this owner's.
    pub fn mark(&self, kind: &Kind, owner: &str, key: &str) -> String {
        Mark::text(kind, self.scope.mark_type, &self.name, owner, key)
    }

    pub(crate) fn get(&self, key: &str) -> Option<&DesiredItem> {
        self.items
            .iter()
            .find(|desired_item| desired_item.key == key)
    }
}
