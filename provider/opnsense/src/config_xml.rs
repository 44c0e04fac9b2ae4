//! Reads a `config.xml`.
//!
//! Bytes become text (`encoding`), the text is checked for form and limits (`check`), yaserde reads the sections of
//! interest as they are stored (`stored`), and those become a [`Config`] (`interpret`). No field of these holds a
//! password, key or certificate, and no [`Error`] quotes the input.

mod check;
mod encoding;
mod error;
mod facts;
mod interpret;
mod stored;

pub use error::{Error, Position, Problem};
pub use facts::{
    Bridge, Config, DhcpServer, Endpoint, Frontend, Interface, NatRule, Server, StaticMapping, Vlan,
};

/// The largest input, in bytes. A backup that includes its RRD graphs has several MiB.
pub const MAX_BYTES: usize = 64 << 20;

/// The deepest nesting of elements, counting the root. OPNsense's own models stay below 10.
pub const MAX_DEPTH: usize = 64;

impl Config {
    /// Reads a file as it was saved: in UTF-8, UTF-16 or the encoding that it declares.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        within_size(bytes)?;
        Self::read(&encoding::decode(bytes)?)
    }

    /// Reads text that is decoded already, so whatever encoding it declares no longer applies.
    pub fn from_text(text: &str) -> Result<Self, Error> {
        within_size(text.as_bytes())?;
        Self::read(text)
    }

    fn read(text: &str) -> Result<Self, Error> {
        if text.trim_start_matches('\u{feff}').trim().is_empty() {
            return Err(Error::Empty);
        }
        let text = encoding::normalize(text);
        check::document(&text)?;
        // yaserde's messages can quote the input, and the check has already found all that a user could mend.
        let stored = stored::read(&text).map_err(|_| Error::Unreadable)?;
        Ok(interpret::config(&stored))
    }
}

fn within_size(bytes: &[u8]) -> Result<(), Error> {
    if bytes.len() > MAX_BYTES {
        Err(Error::TooLarge)
    } else {
        Ok(())
    }
}
