//! Keeps credentials out of text that others wrote and that an error has to quote.

use crate::lock;
use base64::prelude::{BASE64_STANDARD, Engine};
use std::cmp::Reverse;
use std::path::Path;
use std::sync::{Arc, Mutex};

const MASK: &str = "***";
/// Masking a shorter secret would garble ordinary words, and thereby give the secret away.
const MIN_SECRET_BYTES: usize = 4;

/// The secrets that one operation has handled, and that a server may echo. Clones share them.
#[derive(Clone, Default)]
pub struct Secrets {
    /// The longest come first, so that a secret that contains another is masked whole.
    known: Arc<Mutex<Vec<String>>>,
}

impl Secrets {
    /// Adds `secret`, as it is and in base64.
    pub fn add(&self, secret: &str) {
        let mut known = lock(&self.known);
        if secret.len() >= MIN_SECRET_BYTES && !known.iter().any(|other| other == secret) {
            known.extend([secret.to_owned(), BASE64_STANDARD.encode(secret)]);
            known.sort_by_key(|secret| Reverse(secret.len()));
        }
    }

    /// Returns `text` with each secret masked.
    pub fn mask(&self, text: &str) -> String {
        lock(&self.known)
            .iter()
            .fold(text.to_owned(), |text, secret| {
                text.replace(secret, "(masked)")
            })
    }
}

/// Whether a value that should be a path is a file's content instead.
pub fn is_content(path: &str) -> bool {
    path.contains('\n')
        || path.contains("PRIVATE KEY")
        || path.trim_start().starts_with('{')
        || path.len() > 1024
}

/// A path as an error may show it. A key pasted into a field that takes a path is a common slip.
pub fn path(path: &Path) -> String {
    let text = path.to_string_lossy();
    if is_content(&text) || text.len() > 255 {
        "a path that looks like a file's content".to_owned()
    } else {
        text.into_owned()
    }
}

/// Whether a variable's or a flag's name suggests that its value is a credential.
pub fn is_secret_name(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    ["secret", "token", "pass", "key", "credential"]
        .iter()
        .any(|word| name.contains(word))
}

/// The last lines of a program's messages, without `secrets`, anything shaped like a token, or control characters.
pub fn messages(text: &str, secrets: &[String]) -> String {
    let mut secrets: Vec<&str> = secrets
        .iter()
        .flat_map(|secret| secret.lines())
        .map(str::trim)
        .collect();
    secrets.retain(|secret| secret.len() >= MIN_SECRET_BYTES);
    secrets.sort_by_key(|secret| Reverse(secret.len()));
    let text = secrets
        .iter()
        .fold(text.to_owned(), |text, secret| text.replace(secret, MASK));

    let lines: Vec<&str> = text
        .lines()
        .map(str::trim)
        .filter(|line| !line.is_empty())
        .collect();
    let last = lines[lines.len().saturating_sub(5)..].iter();
    last.map(|line| mask_words(line).chars().take(300).collect::<String>())
        .collect::<Vec<_>>()
        .join(" | ")
}

/// Masks words that look random, and words that follow `Bearer` or the name of a secret.
fn mask_words(line: &str) -> String {
    let ends_word = |c: char| !(c.is_ascii_alphanumeric() || "+/_-.~".contains(c));
    let mut masked = String::new();
    let mut is_value = false;
    for piece in line.split_inclusive(ends_word) {
        let word = piece.trim_end_matches(ends_word);
        let end = &piece[word.len()..];
        if !word.is_empty() {
            let random = word.len() >= 20
                && word.contains(|c: char| c.is_ascii_digit())
                && !word.starts_with('/');
            masked.push_str(if is_value || random || word.len() >= 60 {
                MASK
            } else {
                word
            });
            is_value = word.eq_ignore_ascii_case("bearer")
                || (is_secret_name(word) && matches!(end, "=" | "\""));
        }
        masked.extend(end.chars().map(|c| if c.is_control() { ' ' } else { c }));
    }
    masked
}
