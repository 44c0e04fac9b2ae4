//! OPNsense for a declarative tool. It knows no Terraform.
//!
//! A resource describes its items as a [`Stack`]. [`OwnedItems`] compares that with a [`Snapshot`] of the service, and
//! [`Firewall::apply`] makes the difference in one transaction.

pub mod config_xml;
pub mod dnsmasq;
mod error;
mod firewall;
pub mod haproxy;
mod mark;
mod model;
pub mod names;
mod owned_items;
mod owners;
mod ownership;
mod session;
mod settings;
mod stack;
mod tls;
mod transaction;

pub use error::{Error, ErrorKind, FieldRef, RollbackOutcome};
pub use firewall::{Firewall, Identity};
pub use mark::{Mark, as_in_key, key, unkey};
pub use model::{Fields, Item, Kind, Service, Snapshot};
pub use owned_items::{OwnedItems, View};
pub use owners::{Observation, Owner};
pub use ownership::OwnershipRecord;
pub use session::Session;
pub use settings::{SettingError, Settings};
pub use stack::{Stack, Wanted};
pub use transaction::{Applied, Change, Operation};

/// In hexadecimal.
fn sha256(data: impl AsRef<[u8]>) -> String {
    hex::encode(aws_lc_rs::digest::digest(
        &aws_lc_rs::digest::SHA256,
        data.as_ref(),
    ))
}

/// No panic leaves what these guard half changed.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}
