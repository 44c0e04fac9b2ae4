//! Arguments of programs.

use std::fmt;
use std::str::FromStr;
use tfplugin::Parsed;

/// Text that is safe as one argument of a program.
pub type Word = Parsed<WordText>;

/// See [`Word`].
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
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
