//! From a file as it was saved to plain text, with every character at the line and column that an editor shows.

use super::{Error, Position, Problem};
use encoding_rs::{DecoderResult, Encoding, UTF_8, UTF_16BE, UTF_16LE};
use std::ops::Range;

/// A byte order mark outranks the declaration, which editors leave as it was when they convert a file.
pub(super) fn decode(bytes: &[u8]) -> Result<String, Error> {
    let (encoding, bytes) = match (Encoding::for_bom(bytes), bytes) {
        (Some((encoding, mark)), _) => (encoding, &bytes[mark..]),
        (None, [1..=127, 0, ..]) => (UTF_16LE, bytes),
        (None, [0, 1..=127, ..]) => (UTF_16BE, bytes),
        (None, _) => (declared(bytes)?, bytes),
    };
    let mut decoder = encoding.new_decoder_without_bom_handling();
    let room = decoder
        .max_utf8_buffer_length_without_replacement(bytes.len())
        .ok_or(Error::TooLarge)?;
    let mut text = String::with_capacity(room);
    match decoder
        .decode_to_string_without_replacement(bytes, &mut text, true)
        .0
    {
        DecoderResult::InputEmpty => Ok(text),
        _ if !text.trim_start().starts_with('<') => {
            Err(Error::At(Position::after(""), Problem::NotXml))
        }
        _ => Err(Error::At(
            Position::after(&normalize(&text)),
            Problem::Encoding(encoding.name()),
        )),
    }
}

fn declared(bytes: &[u8]) -> Result<&'static Encoding, Error> {
    let end = bytes
        .iter()
        .position(|byte| *byte == b'>')
        .map_or(0, |last| last + 1);
    let head = String::from_utf8_lossy(&bytes[..end]);
    let Some(range) = declaration(&head) else {
        return Ok(UTF_8);
    };
    let Some((before, rest)) = head[..range.end].split_once("encoding") else {
        return Ok(UTF_8);
    };
    let label = rest.split(['"', '\'']).nth(1).unwrap_or_default();
    let encoding = Encoding::for_label_no_replacement(label.as_bytes())
        .or_else(|| Encoding::for_label_no_replacement(label.replace(['-', '_'], "").as_bytes()))
        .ok_or_else(|| {
            Error::At(
                Position::after(&normalize(before)),
                Problem::UnknownEncoding,
            )
        })?;
    // A declaration that is legible byte by byte is not in UTF-16, whatever it says.
    Ok(encoding.output_encoding())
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
