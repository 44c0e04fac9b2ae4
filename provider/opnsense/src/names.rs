//! Hardware addresses and DNS names.

use std::fmt;
use std::str::FromStr;

/// A hardware address. It displays in lower case with colons, the only spelling that OPNsense passes on to dnsmasq.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct MacAddress([u8; 6]);

/// Text that is not a [`MacAddress`].
#[derive(Debug, thiserror::Error)]
#[error(
    "{0:?} is not the MAC address of a machine. Write it as 52:54:00:12:34:56, 52-54-00-12-34-56, 5254.0012.3456 or 525400123456."
)]
pub struct BadMac(String);

impl FromStr for MacAddress {
    type Err = BadMac;
    fn from_str(text: &str) -> Result<Self, BadMac> {
        let groups: Vec<_> = text.trim().split([':', '-', '.', ' ']).collect();
        let digits = match groups.len() {
            // BSD's and macOS's tools drop leading zeros.
            6 if groups.iter().all(|group| matches!(group.len(), 1 | 2)) => {
                groups.iter().map(|group| format!("{group:0>2}")).collect()
            }
            1..=3 if groups.iter().all(|group| group.len() * groups.len() == 12) => groups.concat(),
            _ => String::new(),
        };
        let bytes = hex::decode(digits)
            .ok()
            .and_then(|bytes| <[u8; 6]>::try_from(bytes).ok());
        bytes
            .filter(|bytes| *bytes != [0; 6] && *bytes != [0xff; 6])
            .map(Self)
            .ok_or_else(|| BadMac(text.to_owned()))
    }
}

impl fmt::Display for MacAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.map(|byte| format!("{byte:02x}")).join(":"))
    }
}

/// A DNS name in lower case, or with `*.` before it every name below that.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct HostPattern {
    /// For a wildcard, the domain after `*.`.
    pub name: String,
    /// Whether it starts with `*.`.
    pub is_wildcard: bool,
}

/// Text that is not a [`HostPattern`].
#[derive(Debug, thiserror::Error)]
#[error(
    "{0:?} is not a host name such as \"shop.example.com\", or a wildcard such as \"*.apps.example.com\". Leave out any \
     scheme, port or path."
)]
pub struct BadHostPattern(String);

impl HostPattern {
    /// Sorts the pattern that should win first: a name before any wildcard, and a longer wildcard before a shorter.
    pub fn precedence(&self) -> (bool, std::cmp::Reverse<usize>, String) {
        let labels = if self.is_wildcard {
            self.name.split('.').count()
        } else {
            0
        };
        (
            self.is_wildcard,
            std::cmp::Reverse(labels),
            self.name.clone(),
        )
    }
}

impl FromStr for HostPattern {
    type Err = BadHostPattern;
    fn from_str(text: &str) -> Result<Self, BadHostPattern> {
        let below = text.strip_prefix("*.");
        let name = below.unwrap_or(text);
        let name = name.strip_suffix('.').unwrap_or(name);
        if !is_dns_name(name) {
            return Err(BadHostPattern(text.to_owned()));
        }
        Ok(Self {
            name: name.to_lowercase(),
            is_wildcard: below.is_some(),
        })
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let star = if self.is_wildcard { "*." } else { "" };
        write!(f, "{star}{}", self.name)
    }
}

/// Whether `name` lies below `domain`, at any depth.
pub fn is_below(name: &str, domain: &str) -> bool {
    name.strip_suffix(domain)
        .is_some_and(|rest| rest.ends_with('.'))
}

/// Whether text is one label of a DNS name.
fn is_dns_label(text: &str) -> bool {
    let is_legal = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
    (1..=63).contains(&text.len())
        && text.chars().all(is_legal)
        && !text.starts_with('-')
        && !text.ends_with('-')
}

/// Whether text is a DNS name, and cannot be taken for an address.
pub fn is_dns_name(text: &str) -> bool {
    let is_number = |label: &str| label.chars().all(|c| c.is_ascii_digit());
    text.len() <= 253
        && text.split('.').all(is_dns_label)
        && !text.rsplit('.').next().is_some_and(is_number)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn macs_are_read_in_every_usual_spelling() {
        for text in [
            "52:54:00:0A:BC:de",
            "52-54-00-0a-bc-de",
            "5254.000a.bcde",
            "5254000ABCDE",
            "52:54:0:a:bc:de",
            "525400-0abcde",
            " 52 54 00 0a bc de\n",
        ] {
            assert_eq!(
                text.parse::<MacAddress>().unwrap().to_string(),
                "52:54:00:0a:bc:de",
                "{text}"
            );
        }
        for text in [
            "",
            "52:54:00:0a:bc",
            "52:54:00:0a:bc:de:01",
            "52:54:00:0a:bc:dg",
            "5254.a.bcde",
            "00:00:00:00:00:00",
            "52:54:00:0a:bc:é",
        ] {
            assert!(text.parse::<MacAddress>().is_err(), "{text}");
        }
    }
}
