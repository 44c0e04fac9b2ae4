//! Argument types that check their own rules, for resources on any backend.

mod ip;
mod network;
mod secret;
mod span;
mod word;

pub use ip::Ip;
pub use network::Network;
pub use secret::{Secret, Token};
pub use span::Span;
pub use word::{BadWord, Word, WordText};

/// What a destroy does with what a resource has brought about.
#[derive(tfplugin::Choice, PartialEq)]
pub enum OnDestroy {
    /// Leaves it.
    Keep,
    /// Removes it.
    Remove,
}
