//! Argument types that check their own rules.

mod certificates;
mod ip;
mod name;
mod network;
mod secret;
mod span;

pub use certificates::{Certificate, Certificates};
pub use ip::Ip;
pub use name::{DnsName, Name};
pub use network::Network;
pub use secret::{Secret, Token};
pub use span::Span;

use harmony_kubernetes::names;
use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use tfplugin::Parsed;

/// A namespace's name.
pub type DnsLabel = Parsed<names::DnsLabel>;
/// A name that a Service can have.
pub type ServiceName = Parsed<names::ServiceName>;
/// The name of most other objects.
pub type ObjectName = Parsed<names::ObjectName>;
/// A DNS name.
pub type Host = Parsed<names::Host>;
/// The key of a label, annotation or taint.
pub type Key = Parsed<names::Key>;
/// The value of a label or taint.
pub type LabelValue = Parsed<names::LabelValue>;
/// A key in a Secret.
pub type DataKey = Parsed<names::DataKey>;
/// An amount such as `10Gi`.
pub type Quantity = Parsed<harmony_kubernetes::Quantity>;
/// Labels, or a selector.
pub type Labels = BTreeMap<Key, LabelValue>;
/// Annotations.
pub type Annotations = BTreeMap<Key, String>;
/// Environment variables.
pub type Environment = BTreeMap<Parsed<names::EnvName>, String>;

/// What a destroy does with what a resource has brought about.
#[derive(tfplugin::Choice, PartialEq)]
pub enum OnDestroy {
    /// Leaves it.
    Keep,
    /// Removes it.
    Remove,
}

/// Text that is safe as one argument of a program.
pub type Word = Parsed<WordText>;

/// See [`Word`].
#[derive(Clone, Debug, PartialEq)]
pub struct WordText(String);

/// Text that is not a [`Word`].
#[derive(Debug, thiserror::Error)]
#[error(
    "{0:?} is not valid: it cannot be empty, start with '-', have spaces at either end or hold a line break."
)]
pub struct BadWord(String);

impl FromStr for WordText {
    type Err = BadWord;
    fn from_str(text: &str) -> Result<Self, BadWord> {
        let bad = text.is_empty()
            || text.starts_with('-')
            || text.trim() != text
            || text.contains(char::is_control);
        if bad {
            Err(BadWord(text.to_owned()))
        } else {
            Ok(Self(text.to_owned()))
        }
    }
}

impl fmt::Display for WordText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
