//! PostgreSQL's image.

use std::fmt;
use std::str::FromStr;
use tfplugin::Diagnostic;

/// The oldest that the operator runs.
const OLDEST_MAJOR: u32 = 13;
/// The first whose clients can open a connection with TLS, which a Route needs.
const OLDEST_EXPOSED_MAJOR: u32 = 17;

/// An image reference, and the major version in its tag.
pub struct Image {
    text: String,
    pub major: u32,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "{0:?} is not valid: its tag must start with the PostgreSQL version, {OLDEST_MAJOR} or newer, as in \"postgresql:17.10\". \
     The operator refuses `latest`, and a digest without a tag."
)]
pub struct BadImage(String);

impl FromStr for Image {
    type Err = BadImage;
    fn from_str(text: &str) -> Result<Self, BadImage> {
        let tag = harmony_kubernetes::image_tag(text).unwrap_or_default();
        let major = tag
            .split(|c: char| !c.is_ascii_digit())
            .next()
            .and_then(|digits| digits.parse().ok());
        let major = major.filter(|major| {
            (OLDEST_MAJOR..100).contains(major) && !text.contains(char::is_whitespace)
        });
        major
            .map(|major| Self {
                text: text.to_owned(),
                major,
            })
            .ok_or_else(|| BadImage(text.to_owned()))
    }
}

impl fmt::Display for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl Image {
    /// Refuses a version that cannot be reached through a Route or TLSRoute. `why` says what needs that.
    pub fn check_exposable(&self, why: &str) -> Result<(), Diagnostic> {
        if self.major >= OLDEST_EXPOSED_MAJOR {
            return Ok(());
        }
        let detail = format!(
            "{why} PostgreSQL {OLDEST_EXPOSED_MAJOR} or newer, the first whose connections can pass a router. This is {}.",
            self.major
        );
        Diagnostic::invalid("image", detail)
    }
}
