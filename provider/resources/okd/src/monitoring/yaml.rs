//! Changing one key of a YAML mapping and leaving the rest of its text alone.

use harmony_engine::objects::yaml;
use serde_json::{Value as Json, json};

/// Keys are `name` or `section.name`.
pub struct Document {
    pub text: String,
    value: Json,
}

#[derive(Debug, thiserror::Error)]
pub enum Unreadable {
    #[error("It is not YAML: {0}")]
    Syntax(#[from] serde_saphyr::Error),
    #[error("It is not a mapping.")]
    Shape,
}

impl Document {
    pub fn parse(text: &str) -> Result<Self, Unreadable> {
        // The text can hold credentials, so an error must not quote it.
        let documents = serde_saphyr::from_multiple_with_options(
            text,
            serde_saphyr::options! { with_snippet: false },
        )?;
        let value = match <[Json; 1]>::try_from(documents) {
            Ok([value]) if value.is_object() => value,
            Err(documents) if documents.is_empty() => json!({}),
            _ => return Err(Unreadable::Shape),
        };
        Ok(Self {
            text: text.to_owned(),
            value,
        })
    }

    pub fn has(&self, name: &str) -> bool {
        self.value.get(name).is_some()
    }

    pub fn get(&self, key: &str) -> &Json {
        key.split('.').fold(&self.value, |value, name| &value[name])
    }

    /// Null removes the key. A text in which that is no edit of single lines is written anew, without its comments.
    pub fn set(&mut self, key: &str, value: &Json) {
        let (section, name) = key
            .split_once('.')
            .map_or((None, key), |(section, name)| (Some(section), name));
        let mut next = self.value.clone();
        let mut members = section
            .map_or(&next, |section| &next[section])
            .as_object()
            .cloned()
            .unwrap_or_default();
        let before = if value.is_null() {
            members.remove(name)
        } else {
            members.insert(name.to_owned(), value.clone())
        };
        if before.as_ref() == Some(value).filter(|value| !value.is_null()) {
            return;
        }
        match section {
            Some(section) => {
                next[section] = if members.is_empty() {
                    Json::Null
                } else {
                    members.into()
                }
            }
            None => next = members.into(),
        }
        let edited = Self::parse(&edit(&self.text, section, name, value))
            .ok()
            .filter(|edited| edited.value == next);
        *self = edited.unwrap_or_else(|| Self {
            text: yaml(&next),
            value: next,
        });
    }
}

fn edit(text: &str, section: Option<&str>, name: &str, value: &Json) -> String {
    let end = if text.contains("\r\n") { "\r\n" } else { "\n" };
    let mut lines: Vec<_> = text.lines().map(String::from).collect();
    let is_content =
        |line: &&String| !line.trim().is_empty() && !line.trim_start().starts_with('#');
    let (mut from, mut to, mut indent) = (0, lines.len(), String::new());
    if let Some(section) = section {
        let header = format!("{section}:");
        from = 1 + lines
            .iter()
            .position(|line| line.starts_with(&header))
            .unwrap_or(lines.len());
        lines.extend((from > lines.len()).then_some(header));
        let body = &lines[from..];
        to = from
            + body
                .iter()
                .position(|line| is_content(&line) && !line.starts_with(' '))
                .unwrap_or(body.len());
        indent = " ".repeat(
            lines[from..to]
                .iter()
                .find(is_content)
                .map_or(2, |line| line.len() - line.trim_start().len()),
        );
    }
    let start = format!("{indent}{name}:");
    match (from..to).find(|index| lines[*index].starts_with(&start)) {
        Some(index) if value.is_null() => drop(lines.remove(index)),
        Some(index) => {
            let comment = lines[index].find(" #").map_or("", |at| &lines[index][at..]);
            lines[index] = format!("{start} {value}{comment}");
        }
        None => lines.insert(
            if section.is_some() { from } else { to },
            format!("{start} {value}"),
        ),
    }
    lines.into_iter().map(|line| line + end).collect()
}
