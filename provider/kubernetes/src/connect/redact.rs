//! Keeps credentials out of text that others wrote and that an error has to quote.

use std::path::Path;

const MASK: &str = "***";

/// Whether a value that should be a path is a file's content instead.
pub(super) fn is_content(path: &str) -> bool {
    path.contains('\n')
        || path.contains("PRIVATE KEY")
        || path.trim_start().starts_with('{')
        || path.len() > 1024
}

/// A path as an error may show it. A key pasted into a field that takes a path is a common slip.
pub(super) fn path(path: &Path) -> String {
    let text = path.to_string_lossy();
    if is_content(&text) || text.len() > 255 {
        "a path that looks like a file's content".to_owned()
    } else {
        text.into_owned()
    }
}

/// Whether a variable's or a flag's name suggests that its value is a credential.
pub(super) fn is_secret_name(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    ["secret", "token", "pass", "key", "credential"]
        .iter()
        .any(|word| name.contains(word))
}

/// The last lines of a program's messages, without `secrets`, anything shaped like a token, or control characters.
pub(super) fn messages(text: &str, secrets: &[String]) -> String {
    let mut secrets: Vec<&str> = secrets
        .iter()
        .flat_map(|secret| secret.lines())
        .map(str::trim)
        .collect();
    secrets.retain(|secret| secret.len() >= 4);
    secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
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
