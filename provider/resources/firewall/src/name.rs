//! Names on a firewall.

use harmony_opnsense::names::is_dns_name;
use std::fmt;
use std::ops::Deref;
use std::str::FromStr;
use tfplugin::Parsed;

/// Any text that is not empty. The names of the firewall's items are derived from it.
pub type Name = Parsed<Text<false>>;
/// A host name or domain.
pub type DnsName = Parsed<Text<true>>;

/// See [`Name`] and [`DnsName`].
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Text<const DNS: bool>(String);

/// Text that is not the name asked for.
#[derive(Debug, thiserror::Error)]
pub enum BadName {
    #[error("A name cannot be empty.")]
    Empty,
    #[error(
        "{0:?} is not a DNS name: use letters, digits, '-' and '_', with at most 63 of them between dots."
    )]
    Dns(String),
}

impl<const DNS: bool> FromStr for Text<DNS> {
    type Err = BadName;
    fn from_str(text: &str) -> Result<Self, BadName> {
        let name = if DNS {
            text.strip_suffix('.').unwrap_or(text)
        } else {
            text
        };
        match DNS {
            true if !is_dns_name(name) => Err(BadName::Dns(text.to_owned())),
            false if text.is_empty() => Err(BadName::Empty),
            _ => Ok(Self(name.to_owned())),
        }
    }
}

impl<const DNS: bool> Deref for Text<DNS> {
    type Target = str;
    fn deref(&self) -> &str {
        &self.0
    }
}

impl<const DNS: bool> fmt::Display for Text<DNS> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
