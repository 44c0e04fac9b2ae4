//! Addresses, ports and alias names, as rules spell them.

use harmony_opnsense::filter::{PortRange, port_range};
use harmony_opnsense::names::is_dns_name;
use ipnet::IpNet;
use std::fmt;
use std::str::FromStr;

pub const ANY: &str = "any";

/// Text that is not the value asked for.
#[derive(Debug, thiserror::Error)]
pub enum BadValue {
    #[error(
        "{0:?} is not valid: give an address, a prefix such as \"192.0.2.0/24\", an alias, an interface's network such as \
         \"lan\", its address such as \"wanip\", \"(self)\" or \"any\". A host name goes into an alias."
    )]
    Address(String),
    #[error(
        "{0:?} is not valid: give an address, a prefix, a host name with its domain, or another alias."
    )]
    AliasEntry(String),
    #[error("{0} is not the start of its network. Write {network} for the network, or {address} for one machine.", network = .0.trunc(), address = .0.addr())]
    HostBits(IpNet),
    #[error(
        "{0:?} is not valid: give one port from 1 to 65535, a range such as \"6000-6010\", a port alias or \"any\"."
    )]
    Port(String),
    #[error("{0:?} is not valid: use up to 31 letters, digits and '_', and start with a letter.")]
    AliasName(String),
    #[error(
        "In a rule, {0:?} means an interface, its address or any address. Choose another name."
    )]
    ReservedName(String),
}

fn is_name(text: &str) -> bool {
    let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    is_plain && text.len() <= 31 && text.starts_with(|c: char| !c.is_ascii_digit())
}

/// An address or a prefix, in the one spelling that we save. `None` for other text.
fn literal(text: &str) -> Option<Result<(IpNet, String), BadValue>> {
    let network = harmony_opnsense::network(text)?;
    Some(match network.prefix_len() == network.max_prefix_len() {
        true => Ok((network, network.addr().to_string())),
        false if network == network.trunc() => Ok((network, network.to_string())),
        false => Err(BadValue::HostBits(network)),
    })
}

/// One source or destination of a rule.
#[derive(Clone, PartialEq)]
pub struct Address {
    /// Without the `!`.
    pub text: String,
    pub is_negated: bool,
    /// `None` for a name.
    pub network: Option<IpNet>,
}

impl FromStr for Address {
    type Err = BadValue;
    fn from_str(whole: &str) -> Result<Self, BadValue> {
        let text = whole.strip_prefix('!').unwrap_or(whole);
        let (network, text) = match literal(text).transpose()? {
            Some((network, text)) => (Some(network), text),
            None if (is_name(text) || text == "(self)") && whole != "!any" => {
                (None, text.to_owned())
            }
            None => return Err(BadValue::Address(whole.to_owned())),
        };
        Ok(Self {
            is_negated: whole.starts_with('!'),
            text,
            network,
        })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", if self.is_negated { "!" } else { "" }, self.text)
    }
}

/// One entry of an alias of addresses.
pub struct AliasEntry {
    text: String,
    pub is_prefix: bool,
    pub is_host_name: bool,
}

impl FromStr for AliasEntry {
    type Err = BadValue;
    fn from_str(text: &str) -> Result<Self, BadValue> {
        let is_host_name = text.contains('.') && is_dns_name(text);
        let text = match literal(text).transpose()? {
            Some((_, text)) => text,
            None if is_host_name || is_name(text) && text != ANY => text.to_owned(),
            None => return Err(BadValue::AliasEntry(text.to_owned())),
        };
        Ok(Self {
            is_prefix: text.contains('/'),
            is_host_name,
            text,
        })
    }
}

impl fmt::Display for AliasEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// The ports of one entry.
#[derive(Clone, PartialEq)]
pub enum Port {
    Any,
    Range(PortRange),
    /// A port alias, or a service such as `https`.
    Name(String),
}

impl Port {
    /// As a rule's field takes it.
    pub fn in_rule(&self) -> String {
        match self {
            Self::Any => String::new(),
            _ => self.to_string(),
        }
    }

    /// As an alias takes it.
    pub fn in_alias(&self) -> String {
        self.to_string().replace('-', ":")
    }
}

impl FromStr for Port {
    type Err = BadValue;
    fn from_str(text: &str) -> Result<Self, BadValue> {
        match port_range(text) {
            _ if text == ANY => Ok(Self::Any),
            _ if is_name(text) => Ok(Self::Name(text.to_owned())),
            Some(range) if *range.start() > 0 && !range.is_empty() => Ok(Self::Range(range)),
            _ => Err(BadValue::Port(text.to_owned())),
        }
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Any => f.write_str(ANY),
            Self::Range(range) if range.start() == range.end() => range.start().fmt(f),
            Self::Range(range) => write!(f, "{}-{}", range.start(), range.end()),
            Self::Name(name) => f.write_str(name),
        }
    }
}

/// The name of an alias.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct AliasName(pub String);

impl FromStr for AliasName {
    type Err = BadValue;
    fn from_str(text: &str) -> Result<Self, BadValue> {
        let interface = text.strip_suffix("ip").unwrap_or(text);
        let is_optional = interface
            .strip_prefix("opt")
            .is_some_and(|it| it.parse::<u16>().is_ok());
        if matches!(interface, "lan" | "wan") || is_optional || text == ANY {
            return Err(BadValue::ReservedName(text.to_owned()));
        }
        match is_name(text) {
            true => Ok(Self(text.to_owned())),
            false => Err(BadValue::AliasName(text.to_owned())),
        }
    }
}

impl fmt::Display for AliasName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
