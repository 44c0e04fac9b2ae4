//! Why input is no `config.xml`. Even an element's name may be part of a password with a stray `<`, so these carry
//! positions and nothing of the input.

use super::{MAX_BYTES, MAX_DEPTH};
use std::fmt;

/// Input that cannot be read.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// Nothing but white space.
    #[error("It is empty.")]
    Empty,
    /// More than [`MAX_BYTES`].
    #[error("It is larger than the limit of {} MiB. Export it again without RRD data.", MAX_BYTES >> 20)]
    TooLarge,
    /// A fault with a place.
    #[error("At {0}: {1}")]
    At(Position, Problem),
    /// yaserde refused a document that passed the check.
    #[error("It is well-formed, but its sections could not be read. Please report this as a bug.")]
    Unreadable,
}

/// What is wrong at a [`Position`].
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "each message describes its variant")]
pub enum Problem {
    #[error("this is not XML. A config.xml starts with <?xml or <opnsense>.")]
    NotXml,
    #[error(
        "this is an encrypted backup. Export it again without encryption, or read the firewall itself."
    )]
    Encrypted,
    #[error("this is an HTML page, such as a login page that was saved in place of the download.")]
    Html,
    #[error("this is a pfSense configuration. Only OPNsense's is supported.")]
    PfSense,
    #[error("the root element is not <opnsense>, so this is some other XML document.")]
    OtherRoot,
    #[error(
        "the DOCTYPE has declarations, such as entities. OPNsense writes none, and they are not expanded."
    )]
    Declarations,
    #[error(
        "an element is in a default XML namespace. OPNsense writes none: remove the xmlns attribute."
    )]
    Namespace,
    #[error("elements are nested deeper than the limit of {MAX_DEPTH} levels.")]
    TooDeep,
    #[error("the declared encoding is unknown. Save the file as UTF-8, and declare that.")]
    UnknownEncoding,
    #[error(
        "the bytes are not valid {0}. Save the file as UTF-8, or name its encoding in the XML declaration."
    )]
    Encoding(&'static str),
    #[error("the document ends before its root element starts. It may have been cut off.")]
    NoRoot,
    #[error("the document ends inside the element that starts at {0}. It may have been cut off.")]
    Truncated(Position),
    #[error("this closing tag does not match the element that starts at {0}.")]
    Mismatched(Position),
    #[error("an & starts no entity that XML knows. Write a literal one as &amp;.")]
    Entity,
    #[error("there is more after </opnsense>.")]
    Trailing,
    #[error(
        "the XML is malformed. In text, write < as &lt; and & as &amp;, and leave out control characters."
    )]
    Malformed,
}

/// A place in the text, counted in characters from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    /// The line.
    pub line: u64,
    /// The column.
    pub column: u64,
}

impl Position {
    /// The place of whatever follows `text`.
    pub(super) fn after(text: &str) -> Self {
        let last_line = text.rsplit('\n').next().unwrap_or_default();
        Self {
            line: text.matches('\n').count() as u64 + 1,
            column: last_line.chars().count() as u64 + 1,
        }
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "line {}, column {}", self.line, self.column)
    }
}
