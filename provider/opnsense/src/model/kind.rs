//! What the generic code needs to know of a kind of item.

use super::Fields;
use crate::Service;

/// A kind of item.
#[derive(Debug)]
pub struct Kind {
    /// The service that has it.
    pub service: &'static dyn Service,
    /// Its name in keys and messages.
    pub name: &'static str,
    /// Its name in the URL of an action on one item.
    pub(crate) route: &'static str,
    /// The key that wraps one item in a body, if that is not its name.
    pub(crate) wrapper: Option<&'static str>,
    /// Where the model keeps its items.
    pub(crate) path: &'static [&'static str],
    /// The field for our mark.
    pub(crate) mark: &'static str,
    /// Whether that field is the item's name, of only letters and digits, and not a free description.
    pub(crate) mark_is_name: bool,
    /// The fields that name an item.
    pub(crate) identity: &'static [&'static str],
    /// The fields that hold the UUIDs of other items.
    pub(crate) links: &'static [&'static str],
    /// The one among them whose order matters, and to which others may add their own items.
    pub(crate) rule_list: Option<&'static str>,
    /// Fields that mean something only together.
    pub(crate) groups: &'static [&'static [&'static str]],
    /// Fields that an older firewall lacks, and works well enough without.
    pub(crate) optional_fields: &'static [&'static str],
    /// List fields in which neither order nor case means anything.
    pub(crate) unordered_fields: &'static [&'static str],
    /// Fields that only some arguments set, each with the value that it gets when those arguments are taken away.
    pub(crate) reset_fields: &'static [(&'static str, &'static str)],
    /// The field that must reach no state, log or message.
    pub(crate) secret_field: Option<&'static str>,
    /// Turns the fields that the API shows into those that we compare and could save again.
    pub(crate) after_read: fn(&mut Fields),
    /// Turns our fields into those that the API takes.
    pub(crate) before_write: fn(&mut Fields),
    /// Whether `enabled` can keep an item out of the service while its links are incomplete, or before it is deleted.
    pub(crate) can_disable: bool,
    /// The switch of a kind whose items are saved off, and turned on only once they have been read back as desired.
    pub(crate) switch: Option<Switch>,
    /// Whether an item must be deleted before a successor can take its values or its place.
    pub(crate) delete_first: bool,
}

/// A field that turns an item on and off.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Switch {
    pub field: &'static str,
    pub on: &'static str,
    pub off: &'static str,
}

impl Switch {
    pub const ENABLED: Self = Self {
        field: "enabled",
        on: "1",
        off: "0",
    };
}

impl Kind {
    /// The defaults for a kind of this service.
    pub(crate) const fn of(service: &'static dyn Service) -> Self {
        Self {
            service,
            name: "",
            route: "",
            wrapper: None,
            path: &[],
            mark: "description",
            mark_is_name: false,
            identity: &["name"],
            links: &[],
            rule_list: None,
            groups: &[],
            optional_fields: &[],
            unordered_fields: &[],
            reset_fields: &[],
            secret_field: None,
            after_read: |_| {},
            before_write: |_| {},
            can_disable: false,
            switch: None,
            delete_first: false,
        }
    }

    /// The kind under which a snapshot shows the markers in this service's descriptions.
    pub(crate) const fn marker_in_description(
        service: &'static dyn Service,
        name: &'static str,
    ) -> Self {
        Self {
            name,
            mark: "marker",
            mark_is_name: true,
            identity: &["marker"],
            ..Self::of(service)
        }
    }
}

impl PartialEq for Kind {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}
