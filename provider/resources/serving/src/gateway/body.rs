//! What HAProxy reads from a request's JSON body, as its sample expressions.
//!
//! These are regular expressions because its `json_query` gives up on valid JSON: on `\/`, which PHP writes in every
//! model's id, on `\u` beyond Latin-1, and on more than 20 levels of nesting.

use serde_json::json;
use std::collections::BTreeSet;

/// Names for a JSON string, and for an object or array with all that is in it.
const DEFINITIONS: &str = r#"(?(DEFINE)(?<string>"[^"\\]*+(?:\\.[^"\\]*+)*+")(?<nested>[{\[](?>[^"{}\[\]]++|(?&string)|(?&nested))*+[}\]]))"#;
/// One character of a string, or an escape. A line break is none, so it cannot reach the log.
const CHARACTER: &str = r#"(?:[^"\\\x00-\x1f]|\\[^\x00-\x1f])"#;
/// The key `model` as libraries write it, and in any spelling that JSON allows.
const MODEL_KEY: &str = r#""model"\s*:\s*"#;
const ANY_MODEL_KEY: &str =
    r#""(?:m|\\u006[dD])(?:o|\\u006[fF])(?:d|\\u0064)(?:e|\\u0065)(?:l|\\u006[cC])"\s*:"#;
/// The start of the body. A key must follow the brace: Python would take a NUL there for UTF-16, and find other keys.
const OPENING: &str = r#"\s*+\{(?=\s*")"#;

/// Passes over an object's members, up to its end or to a member that starts with `stop`.
fn members_until(stop: &str) -> String {
    format!(r#"(?>(?!{stop})(?:[^"{{}}\[\]]++|(?&string)|(?&nested)))*+"#)
}

/// The body with the first match replaced. The file's parser takes the outer quotes, and the converter's the inner.
fn replaced(pattern: &str, replacement: &str) -> String {
    format!("req.body,regsub(\\''{pattern}'\\','{replacement}')")
}

/// The top-level `model` as the client has [spelled](spellings) it; empty if there is none.
pub fn model() -> String {
    let others = members_until(&format!("{MODEL_KEY}\""));
    let pattern =
        format!(r#"(?s)^(?:{OPENING}{others}{MODEL_KEY}"({CHARACTER}*+)")?.*{DEFINITIONS}"#);
    replaced(&pattern, r"\1") + ",bytes(0,8192)"
}

/// The first 256 characters of the first text in the prompt.
pub fn prompt_start() -> String {
    let key = r#""(?:content|prompt|instructions|input)"\s*:\s*"#;
    let into_list = r#"(?:\[\s*|\[.*?"text"\s*:\s*)?"#;
    replaced(
        &format!(r#"(?s)^.*?{key}{into_list}"({CHARACTER}{{0,256}}+).*"#),
        r"\1",
    ) + ",bytes(0,2048)"
}

/// A condition: the body is a whole object that has `model` just once at its top level.
pub fn has_one_model() -> String {
    let others = members_until(ANY_MODEL_KEY);
    format!(r"req.body -m reg '(?s)^{OPENING}{others}{MODEL_KEY}{others}\}}\s*\z{DEFINITIONS}'")
}

/// The ways in which JSON libraries write a name: with or without escaping `/`, and all that is not ASCII.
pub fn spellings(name: &str) -> BTreeSet<String> {
    let quoted = json!(name).to_string();
    let plain = quoted[1..quoted.len() - 1].to_owned();
    let escape = |unit: u16| match u8::try_from(unit) {
        Ok(byte) if byte.is_ascii() => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    let ascii: String = plain.encode_utf16().map(escape).collect();
    [plain, ascii]
        .into_iter()
        .flat_map(|it| [it.replace('/', r"\/"), it])
        .collect()
}
