//! What the generic code needs to know of a service. Each service implements [`Service`] in a module of its own.

mod info;
mod progress;

pub(crate) use info::{Daemon, MarkerPlace, PeerSync, at_path};
pub use info::{ServiceInfo, WhenDisabled};
pub(crate) use progress::{Progress, ProjectedItem};

use crate::transaction::Failure;
use crate::{
    DesiredItem, DesiredState, ErrorKind, Fields, Firewall, Item, OwnedItems, Session, Snapshot,
};
use async_trait::async_trait;

/// One model of the firewall's API, and what puts it into effect. The defaults suit a service that has no configuration
/// test and needs no global settings.
#[async_trait]
pub trait Service: Sync + std::fmt::Debug {
    /// Its constant facts.
    fn info(&self) -> &'static ServiceInfo;

    /// The firewall-wide settings that must change for the resources that use this service, which have these items in
    /// all of their services. Any such setting plans an update.
    fn required_settings(&self, _items: &[&DesiredItem], _snapshot: &Snapshot) -> Fields {
        Fields::new()
    }

    /// The firewall-wide settings that must change for a reload to do no harm.
    fn reload_settings(&self, _snapshot: &Snapshot) -> Fields {
        Fields::new()
    }

    /// Tells the user why these firewall-wide settings were changed.
    fn explain_settings(&self, _settings: &Fields) -> String {
        String::new()
    }

    /// Fields that a new item gets beside the desired ones, and that are left to others afterwards.
    fn initial_fields(&self, _item: &DesiredItem, _of: &DesiredState, _: &Snapshot) -> Fields {
        Fields::new()
    }

    /// What about the firewall itself keeps an item from working.
    fn firewall_conflict(
        &self,
        _wanted: &DesiredItem,
        _snapshot: &Snapshot,
        _firewall: &Firewall,
    ) -> Option<Conflict> {
        None
    }

    /// The values of an item that another item of the service holds, where the API would save both.
    fn item_conflicts(&self, _pair: &ItemPair<'_>) -> Vec<Conflict> {
        Vec::new()
    }

    /// The id by which a hand-made item can be imported, if it can.
    fn import_id<'a>(&self, _item: &'a Item) -> Option<&'a str> {
        None
    }

    /// Another service that must be reloaded when these items change.
    fn dependent(&self, _items: &OwnedItems<'_>) -> Option<&'static dyn Service> {
        None
    }

    /// Splits items of one kind into those that one request may delete, in the order of deletion.
    fn deletion_groups<'a>(&self, items: Vec<&'a Item>) -> Vec<Vec<&'a Item>> {
        vec![items]
    }

    /// Fails if the transaction would do harm. It runs before the first save, if the service's items change.
    async fn refuse_harm(&self, _progress: &Progress<'_>) -> Result<(), Failure> {
        Ok(())
    }

    /// Fails if a reload would activate someone else's saved edits. It runs before the first save.
    async fn refuse_pending_edits(&self, _progress: &Progress<'_>) -> Result<(), ErrorKind> {
        Ok(())
    }

    /// Tests the saved configuration. It runs before obsolete items are deleted, and before any service is reloaded.
    async fn test(&self, _progress: &Progress<'_>) -> Result<Option<TestFailure>, ErrorKind> {
        Ok(None)
    }

    /// Whether a reload that is taking long will never end by itself.
    async fn is_reload_stuck(&self, _session: &Session) -> bool {
        false
    }

    /// Fails if the reload that just ended has not deployed our items.
    async fn confirm_reload(&self, _progress: &Progress<'_>) -> Result<(), ErrorKind> {
        Ok(())
    }

    /// Whether the service has so little to do that it may decline to run.
    fn may_stay_stopped(&self, _snapshot: &Snapshot) -> bool {
        false
    }

    /// Advice for when the service's daemon does not come back after a reload.
    fn why_stopped(&self, _progress: &Progress<'_>) -> String {
        String::new()
    }
}

impl PartialEq for dyn Service {
    fn eq(&self, other: &Self) -> bool {
        self.info().module == other.info().module
    }
}

/// Some services.
pub type Services = &'static [&'static dyn Service];

/// The services for which `is_wanted` holds, in the order in which they are saved and reloaded.
pub(crate) fn select(
    is_wanted: impl Fn(&'static dyn Service) -> bool,
) -> Vec<&'static dyn Service> {
    let all = crate::SERVICES.iter().copied();
    all.filter(|service| is_wanted(*service)).collect()
}

/// Whether `service` is saved and reloaded before `other`.
pub(crate) fn comes_before(service: &'static dyn Service, other: &'static dyn Service) -> bool {
    let mut earlier = crate::SERVICES.iter().take_while(|it| **it != other);
    earlier.any(|it| *it == service)
}

/// A reason why an item cannot be saved as it is desired.
pub struct Conflict {
    /// The field that causes it, as in [`FieldRef::field`](crate::FieldRef::field).
    pub(crate) field: String,
    /// The value that another item holds or, for a conflict with the firewall, the whole explanation.
    pub(crate) description: String,
}

impl Conflict {
    pub(crate) fn new(field: impl Into<String>, description: impl Into<String>) -> Self {
        Self {
            field: field.into(),
            description: description.into(),
        }
    }
}

/// A desired item, and an item of the same service that is not the same resource's.
pub struct ItemPair<'a> {
    pub(crate) desired_item: &'a DesiredItem,
    /// All that its resource desires.
    pub(crate) desired: &'a DesiredState,
    /// Whether the desired item does not exist yet.
    pub(crate) is_new: bool,
    pub(crate) other: &'a Item,
    /// Whether the other item has the mark of another resource.
    pub(crate) is_another_resources: bool,
}

impl ItemPair<'_> {
    /// Whether both items are of this kind.
    pub(crate) fn is_of(&self, kind: &crate::Kind) -> bool {
        self.desired_item.kind == kind && self.other.kind == kind
    }
}

/// A configuration test that failed.
pub struct TestFailure {
    /// The service's own complaints.
    pub(crate) alerts: Vec<String>,
    /// The UUID of our item that they are about, if they name one.
    pub(crate) uuid: Option<String>,
}
