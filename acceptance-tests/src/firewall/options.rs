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
    /// A word or a line of a table without its sign, unless that is for other releases.
    pub(super) fn keeps(self, text: &str) -> Option<&str> {
        let (ours, theirs) = if self == Self::V26_7 {
            ('+', '-')
        } else {
            ('-', '+')
        };
        (!text.starts_with(theirs)).then(|| text.trim_start_matches(ours))
    }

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
    /// The same for Unbound, but only while a saved override's name contains `fatal`.
    pub unbound_stays_down: bool,
    /// HAProxy's reconfigure takes this long, while the old process keeps answering.
    pub slow_reload: Option<Duration>,
    /// These are shown, but silently ignored in writes; `rule.destination_port`.
    pub dropped_fields: Vec<String>,
    /// The backup of an HA pair cannot be reached.
    pub peer_down: bool,
    /// It tells its version, and cannot be reached for a sync.
    pub peer_fails_after_probe: bool,
}

impl Quirks {
    pub(super) fn lacks(&self, kind: &str, field: &str) -> bool {
        lists(&self.missing_fields, kind, field)
    }

    pub(super) fn ignores(&self, kind: &str, field: &str) -> bool {
        self.lacks(kind, field) || lists(&self.dropped_fields, kind, field)
    }
}

fn lists(fields: &[String], kind: &str, field: &str) -> bool {
    fields
        .iter()
        .any(|listed| listed == field || listed.split_once('.') == Some((kind, field)))
}

/// What a key may do.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Privilege {
    /// `page-services-haproxy`.
    Haproxy,
    /// `page-services-dnsforwarder`.
    Dnsmasq,
    /// `page-services-unbound`.
    Unbound,
    /// `page-filter-api`.
    Filter,
    /// `page-firewall-alias-edit`.
    Alias,
    /// `page-firewall-nat-portforward-edit`.
    PortForward,
    /// `page-firewall-virtualipaddress-edit`.
    VirtualIp,
    /// `page-system-certmanager`.
    Certificate,
    /// `page-system-camanager`.
    Authority,
    /// `page-status-interfaces`.
    InterfaceStatus,
    /// `page-system-login-logout`.
    Dashboard,
    /// `page-system-hasync`.
    HaSettings,
    /// `page-status-habackup`.
    HaStatus,
    /// `page-diagnostics-configurationhistory`.
    Backup,
    /// `page-system-firmware-manualupdate`.
    Firmware,
    /// `user-config-readonly`, which takes saving away. Before 26.7 it is ignored beside another privilege.
    ReadOnly,
    /// The same through a group, which every release heeds.
    ReadOnlyGroup,
}

impl Privilege {
    /// Those that allow something.
    pub const GRANTS: [Self; 15] = [
        Self::Haproxy,
        Self::Dnsmasq,
        Self::Unbound,
        Self::Filter,
        Self::Alias,
        Self::PortForward,
        Self::VirtualIp,
        Self::Certificate,
        Self::Authority,
        Self::InterfaceStatus,
        Self::Dashboard,
        Self::HaSettings,
        Self::HaStatus,
        Self::Backup,
        Self::Firmware,
    ];

    /// Its name on the firewall.
    pub fn name(self) -> &'static str {
        match self {
            Self::Haproxy => "page-services-haproxy",
            Self::Dnsmasq => "page-services-dnsforwarder",
            Self::Unbound => "page-services-unbound",
            Self::Filter => "page-filter-api",
            Self::Alias => "page-firewall-alias-edit",
            Self::PortForward => "page-firewall-nat-portforward-edit",
            Self::VirtualIp => "page-firewall-virtualipaddress-edit",
            Self::Certificate => "page-system-certmanager",
            Self::Authority => "page-system-camanager",
            Self::InterfaceStatus => "page-status-interfaces",
            Self::Dashboard => "page-system-login-logout",
            Self::HaSettings => "page-system-hasync",
            Self::HaStatus => "page-status-habackup",
            Self::Backup => "page-diagnostics-configurationhistory",
            Self::Firmware => "page-system-firmware-manualupdate",
            Self::ReadOnly | Self::ReadOnlyGroup => "user-config-readonly",
        }
    }
}

/// A model of the API, with the service that it configures.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Service {
    /// The load balancer.
    Haproxy,
    /// DHCP and DNS.
    Dnsmasq,
    /// The LAN's resolver.
    Unbound,
    /// Filter rules.
    Filter,
    /// Named sets of addresses or ports.
    Alias,
    /// Destination NAT, which has an API from 26.1.
    PortForward,
    /// IP aliases and CARP.
    VirtualIp,
    /// The certificate store.
    Certificate,
    /// Its authorities.
    Authority,
    /// The settings of an HA pair.
    HaSync,
}

impl Service {
    pub(super) const ALL: [Self; 10] = [
        Self::Haproxy,
        Self::Dnsmasq,
        Self::Unbound,
        Self::Filter,
        Self::Alias,
        Self::PortForward,
        Self::VirtualIp,
        Self::Certificate,
        Self::Authority,
        Self::HaSync,
    ];

    /// Its key in a snapshot. For a daemon it is also the module in the API.
    pub fn name(self) -> &'static str {
        match self {
            Self::Haproxy => "haproxy",
            Self::Dnsmasq => "dnsmasq",
            Self::Unbound => "unbound",
            Self::Filter => "filter",
            Self::Alias => "alias",
            Self::PortForward => "port_forward",
            Self::VirtualIp => "virtual_ip",
            Self::Certificate => "certificate",
            Self::Authority => "authority",
            Self::HaSync => "hasync",
        }
    }
}
