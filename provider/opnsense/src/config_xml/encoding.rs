//! From a file as it was saved to plain text, with every character at the line and column that an editor shows.

use super::{Error, Position, Problem};
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use std::ops::Range;

/// A byte order mark outranks the declaration, which editors leave as it was when they convert a file.
pub(super) fn decode(bytes: &[u8]) -> Result<String, Error> {
    let unmarked = match bytes {
        [1..=127, 0, ..] => UTF_16LE,
        [0, 1..=127, ..] => UTF_16BE,
        _ => declared(bytes)?,
    };
    let (text, encoding, is_malformed) = unmarked.decode(bytes);
    // Input that is not XML at all is left for the check, which says so.
    if is_malformed && text.trim_start().starts_with('<') {
        let valid = text.split('\u{fffd}').next().unwrap_or_default();
        let position = Position::after(&normalize(valid));
        return Err(Error::At(position, Problem::Encoding(encoding.name())));
    }
    Ok(text.into_owned())
}

/// The XML reader decodes too, but it does not know windows-1252 and most other encodings.
fn declared(bytes: &[u8]) -> Result<&'static Encoding, Error> {
    let head = bytes.split_inclusive(|byte| *byte == b'>').next();
    let head = String::from_utf8_lossy(head.unwrap_or_default());
    let Some((before, rest)) = declaration(&head).and(head.split_once("encoding")) else {
        return Ok(UTF_8);
    };
    let label = rest.split(['"', '\'']).nth(1).unwrap_or_default();
    let named = |label: &str| Encoding::for_label_no_replacement(label.as_bytes());
    let unknown = Error::At(
        Position::after(&normalize(before)),
        Problem::UnknownEncoding,
    );
    let encoding = named(label).or_else(|| named(&label.replace(['-', '_'], "")));
    // A declaration that is legible byte by byte is not in UTF-16, whatever it says.
    encoding.map(Encoding::output_encoding).ok_or(unknown)
}

fn declaration(text: &str) -> Option<Range<usize>> {
    let rest = text.trim_start();
    let start = text.len() - rest.len();
    let length = rest.find('>')? + 1;
    (rest.strip_prefix("<?xml")?.starts_with(char::is_whitespace) && rest[..length].ends_with("?>"))
        .then_some(start..start + length)
}

/// Drops a byte order mark, ends lines with LF, and blanks the declaration. The XML reader would apply its encoding
/// a second time, and refuse the blank lines that a heredoc or a paste puts before it.
pub(super) fn normalize(text: &str) -> String {
    let mut text = text
        .trim_start_matches('\u{feff}')
        .replace("\r\n", "\n")
        .replace('\r', "\n");
    if let Some(range) = declaration(&text) {
        let blank: String = text[range.clone()]
            .chars()
            .map(|c| if c == '\n' { c } else { ' ' })
            .collect();
        text.replace_range(range, &blank);
    }
    text
}
