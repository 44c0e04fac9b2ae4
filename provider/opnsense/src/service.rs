//! What the generic code needs to know of a service. Each service implements [`Service`] in a module of its own.

use crate::{DesiredItem, ErrorKind, Fields, Firewall, Item, Kind, OwnedItems, Session, Snapshot};
use async_trait::async_trait;
use std::time::Duration;

/// The constant facts about a service.
#[derive(Debug)]
pub struct ServiceInfo {
    /// Its name in URLs and bodies.
    pub(crate) module: &'static str,
    /// Its name for people.
    pub title: &'static str,
    /// Its kinds, each before those that link to it. No two services have a kind of the same name.
    pub(crate) kinds: &'static [&'static Kind],
    /// A kind whose items do nothing on their own, and so can mark a transaction.
    pub(crate) marker: &'static Kind,
    /// The parts of the model whose items we never hold, but which can link to ours.
    pub(crate) rules: &'static [&'static str],
    /// The setting that turns it on.
    pub(crate) enable_setting: &'static str,
    /// What a change does while the service is turned off.
    pub when_disabled: WhenDisabled,
    /// The privilege that an API key needs for it.
    pub(crate) privilege: &'static str,
    /// Whether it comes from a plugin, and not with OPNsense.
    pub(crate) is_plugin: bool,
    /// What to do when the firewall lacks its API.
    pub(crate) missing_advice: &'static str,
    /// How long a reload may take before it counts as stuck.
    pub(crate) reload_limit: Duration,
    /// The settings that a rollback puts back only after its reload, because that reload needs them.
    pub(crate) reload_settings: &'static [&'static str],
}

/// What a change does to a service that is turned off.
#[derive(Debug, PartialEq)]
pub enum WhenDisabled {
    /// The change turns the service on, and a disabled service is drift.
    Enable,
    /// The change only saves its items, and the user gets this warning.
    Warn(&'static str),
}

/// A service of the firewall. The defaults suit one that has no configuration test and needs no global settings.
#[async_trait]
pub trait Service: Sync + std::fmt::Debug {
    /// Its constant facts.
    fn info(&self) -> &'static ServiceInfo;

    /// The firewall-wide settings that must change for the service to run our items.
    fn needed_settings(&self, _snapshot: &Snapshot) -> Fields {
        Fields::new()
    }

    /// Tells the user why these of its [`Service::needed_settings`] were changed.
    fn explain_settings(&self, _settings: &Fields) -> String {
        String::new()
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

    /// The values of an item that another item of its kind holds, where the API would save both.
    fn item_conflicts(&self, pair: &ItemPair<'_>) -> Vec<Conflict>;

    /// The id by which a hand-made item can be imported, if it can.
    fn import_id<'a>(&self, _item: &'a Item) -> Option<&'a str> {
        None
    }

    /// Fails if a reload would activate someone else's saved edits. It runs before the first save.
    async fn refuse_pending_edits(&self, _progress: &Progress<'_>) -> Result<(), ErrorKind> {
        Ok(())
    }

    /// Tests the saved configuration. It runs before obsolete items are deleted, and before any service is reloaded.
    async fn test(&self, _progress: &Progress<'_>) -> Result<Option<TestFailure>, ErrorKind> {
        Ok(None)
    }

    /// Fails if the reload that just ended has not deployed our items.
    async fn confirm_reload(&self, _progress: &Progress<'_>) -> Result<(), ErrorKind> {
        Ok(())
    }

    /// Whether the service has so little to do that it may decline to run.
    fn may_stay_stopped(&self, _snapshot: &Snapshot) -> bool {
        false
    }

    /// Advice for when the service does not come back after a reload.
    fn why_stopped(&self, progress: &Progress<'_>) -> String;
}

impl PartialEq for dyn Service {
    fn eq(&self, other: &Self) -> bool {
        self.info().module == other.info().module
    }
}

/// Some services, in the order in which they are saved and reloaded.
pub type Services = &'static [&'static dyn Service];

/// The service that a request's path leads to, with or without `/api/`.
pub(crate) fn at_path(path: &str) -> Option<&'static ServiceInfo> {
    let module = path.trim_start_matches("/api/").split('/').next()?;
    let mut services = crate::SERVICES.iter().map(|service| service.info());
    services.find(|service| service.module == module)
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

/// A desired item, and an item of the same kind that is not the same resource's.
pub struct ItemPair<'a> {
    pub(crate) desired_item: &'a DesiredItem,
    /// Whether the desired item does not exist yet.
    pub(crate) is_new: bool,
    pub(crate) other: &'a Item,
    /// Whether the other item has the mark of another resource.
    pub(crate) is_another_resources: bool,
}

/// A transaction so far, as a service may see it.
pub struct Progress<'a> {
    pub(crate) session: &'a Session,
    /// The snapshot from before the first save.
    pub(crate) before: &'a Snapshot,
    /// The latest snapshot.
    pub(crate) now: &'a Snapshot,
    /// Each resource's items in `before`.
    pub(crate) owned_before: Vec<OwnedItems<'a>>,
    /// Each resource's items in `now`.
    pub(crate) owned_now: Vec<OwnedItems<'a>>,
}

/// A configuration test that failed.
pub struct TestFailure {
    /// The service's own complaints.
    pub(crate) alerts: Vec<String>,
    /// The UUID of our item that they are about, if they name one.
    pub(crate) uuid: Option<String>,
}
