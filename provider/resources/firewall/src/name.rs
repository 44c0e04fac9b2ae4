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

/// The identifier of one interface, or of a group of them.
pub type Interface = Parsed<InterfaceName>;

/// See [`Interface`].
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct InterfaceName(String);

/// Text that is not an [`Interface`].
#[derive(Debug, thiserror::Error)]
#[error(
    "{0:?} is not valid: give one identifier from Interfaces > Assignments, such as \"wan\" or \"opt1\", and not the \
     interface's description or device."
)]
pub struct BadInterface(String);

impl FromStr for InterfaceName {
    type Err = BadInterface;
    fn from_str(text: &str) -> Result<Self, BadInterface> {
        let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        // A group's name may have capitals.
        let is_description = matches!(text, "LAN" | "WAN") || text.starts_with("OPT");
        match is_plain && !text.is_empty() && !is_description {
            true => Ok(Self(text.to_owned())),
            false => Err(BadInterface(text.to_owned())),
        }
    }
}

impl Deref for InterfaceName {
    type Target = str;
    fn deref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for InterfaceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// The user's words after the mark in an item's description.
pub type Note = Parsed<NoteText>;

/// See [`Note`].
#[derive(Clone)]
pub struct NoteText(String);

/// Text that is not a [`Note`].
#[derive(Debug, thiserror::Error)]
#[error("Give one line of 1 to 120 characters, with no space at either end.")]
pub struct BadNote;

impl FromStr for NoteText {
    type Err = BadNote;
    fn from_str(text: &str) -> Result<Self, BadNote> {
        let is_line = text.trim() == text && !text.contains(char::is_control);
        match is_line && (1..=120).contains(&text.chars().count()) {
            true => Ok(Self(text.to_owned())),
            false => Err(BadNote),
        }
    }
}

impl fmt::Display for NoteText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// An item's note, if it is one that an argument could give.
pub fn note_of(item: &harmony_opnsense::Item) -> Option<&str> {
    harmony_opnsense::Mark::on(item)?;
    Some(item.note()).filter(|note| note.parse::<NoteText>().is_ok())
}
