//! The ways in which one firewall differs from another.

use std::time::Duration;

/// A release of OPNsense, with the HAProxy plugin that it ships.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Release {
    /// Too old: it has no dnsmasq API, and a search gives only summary columns.
    V25_1,
    /// The oldest that the provider supports.
    V25_7,
    /// The newest.
    #[default]
    V26_7,
}

impl Release {
    pub(super) fn version(self) -> &'static str {
        match self {
            Self::V25_1 => "25.1.1",
            Self::V25_7 => "25.7.11",
            Self::V26_7 => "26.7.2",
        }
    }
}

/// What is fixed when a firewall starts.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Its release.
    pub release: Release,
    /// A leaf for `fw.test` and `127.0.0.1`, in place of a self-signed CA:TRUE certificate for `fw.test` alone.
    pub ca_signed: bool,
}

/// Which of `addServer` and `add_server` is routed.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Spelling {
    /// Either.
    #[default]
    Both,
    /// Only `addServer`.
    CamelCase,
    /// Only `add_server`.
    SnakeCase,
}

/// Troubles that a test can turn on and off.
#[derive(Clone, Debug, Default)]
pub struct Quirks {
    /// Everything under `haproxy/` is 404.
    pub plugin_missing: bool,
    /// Everything is redirected to the login page.
    pub login_redirect: bool,
    /// The web GUI holds 80 and 443, so HAProxy does not start with a frontend there.
    pub web_gui: bool,
    /// R18: a reconfigure within two seconds of the last leaves the service stopped.
    pub fragile_reload: bool,
    /// R19: a write reads the whole configuration, waits this long and saves it, losing the writes in between.
    pub slow_writes: Option<Duration>,
    /// R20: the other spelling is 404.
    pub spelling: Spelling,
    /// R20: every `get` has unknown fields and sections.
    pub extra_fields: bool,
    /// R20: these are absent from answers and ignored in writes; `backend.tuning_timeoutCheck` or `general.hardStopAfter`.
    pub missing_fields: Vec<String>,
    /// A reconfigure stops dnsmasq, and it does not start again.
    pub dnsmasq_stays_down: bool,
}

impl Quirks {
    pub(super) fn lacks(&self, kind: &str, field: &str) -> bool {
        self.missing_fields
            .iter()
            .any(|missing| missing == field || missing.split_once('.') == Some((kind, field)))
    }
}

/// What a key may do.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Privilege {
    /// `page-services-haproxy`.
    Haproxy,
    /// `page-services-dnsforwarder`.
    Dnsmasq,
    /// `page-diagnostics-configurationhistory`.
    Backup,
    /// `page-system-firmware-manualupdate`.
    Firmware,
    /// `user-config-readonly`, which takes saving away.
    ReadOnly,
}

/// A service that the stand-in runs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Service {
    /// The load balancer.
    Haproxy,
    /// DHCP and DNS.
    Dnsmasq,
}

impl Service {
    /// Its module in the API, which is also the key that wraps its model.
    pub fn name(self) -> &'static str {
        match self {
            Self::Haproxy => "haproxy",
            Self::Dnsmasq => "dnsmasq",
        }
    }
}
