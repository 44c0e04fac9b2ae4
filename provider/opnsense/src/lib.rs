//! OPNsense as a [`backend`] of the engine, and a reader for its `config.xml`.
//!
//! A resource describes its items as a [`DesiredState`]. They may belong to several [`Service`]s. The engine decides
//! whose they are, and each change is one transaction.

pub mod backend;
pub mod certificate;
mod compare;
pub mod config_xml;
mod desired;
pub mod dnsmasq;
mod error;
pub mod filter;
mod firewall;
pub mod haproxy;
mod interfaces;
mod mark;
mod model;
pub mod names;
mod owned_items;
mod owners;
mod pair;
mod record;
mod service;
mod session;
mod settings;
mod shared_reads;
mod tls;
mod transaction;
pub mod unbound;
pub mod virtual_ip;

pub use desired::{DesiredItem, DesiredState, Scope};
pub use error::{Error, ErrorKind, FieldRef, RollbackOutcome};
pub use firewall::Firewall;
pub use interfaces::network;
pub use mark::{Mark, as_in_key, digest, key, unkey};
pub use model::{Fields, Item, Kind, Snapshot};
pub use owned_items::KeyedItem;
pub use service::{Service, ServiceInfo, Services, WhenDisabled};
pub use session::Session;
pub use settings::{SettingError, Settings};

use owned_items::OwnedItems;

/// Every service that this crate knows, in the order of saving and reloading: an address comes up before it is bound,
/// and the packet filter opens last.
const SERVICES: Services = &[
    virtual_ip::VIRTUAL_IPS,
    certificate::CERTIFICATES,
    dnsmasq::DNSMASQ,
    unbound::UNBOUND,
    haproxy::HAPROXY,
    filter::ALIASES,
    filter::FILTER,
    filter::PORT_FORWARDS,
];

/// The SHA-256 of `data`, in hexadecimal.
fn sha256(data: impl AsRef<[u8]>) -> String {
    hex::encode(aws_lc_rs::digest::digest(
        &aws_lc_rs::digest::SHA256,
        data.as_ref(),
    ))
}

/// Locks a mutex and ignores poisoning, since no panic leaves the guarded values half changed.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}
