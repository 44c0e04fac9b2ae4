//! Reads a kubeconfig into kube's types, as leniently as kubectl reads it.

use std::collections::BTreeSet;

use base64::{Engine, engine::general_purpose::STANDARD};
use kube::config::Kubeconfig;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use super::{spelling::Document, text};

/// No variant quotes the file. The YAML parser's own messages do, so only its position is kept.
#[derive(Debug, thiserror::Error)]
pub(super) enum ParseError {
    #[error("is not a valid kubeconfig: the YAML or JSON is malformed, still encoded in base64, or has a value of the wrong type{}",
        .0.map(|at| format!(", at line {}, column {}", at.line(), at.column())).unwrap_or_default())]
    Syntax(Option<serde_saphyr::Location>),
    #[error("is not a kubeconfig: its `kind` is not Config, or its `apiVersion` is not v1")]
    Kind,
    #[error("defines the {kind} {name:?} twice")]
    Duplicate { kind: &'static str, name: String },
}

/// A text field. To kubectl, an empty field is the same as an absent one.
pub(super) trait Given {
    fn given(&self) -> Option<&str>;
}

impl Given for Option<String> {
    fn given(&self) -> Option<&str> {
        self.as_deref().filter(|text| !text.is_empty())
    }
}

impl Given for Option<SecretString> {
    fn given(&self) -> Option<&str> {
        Some(self.as_ref()?.expose_secret()).filter(|text| !text.is_empty())
    }
}

/// Reads the first YAML or JSON document of `bytes`.
pub(super) fn parse(bytes: &[u8]) -> Result<Kubeconfig, ParseError> {
    let text = text::decode(bytes);
    // The typed read comes first, because only it locates a value of the wrong type.
    let config: Kubeconfig = first_document(&text, false).or_else(|error| {
        let Ok(Document(mut document)) = first_document(&text, true) else {
            return Err(error);
        };
        normalize("", &mut document);
        serde_json::from_value(document).map_err(|_| error)
    })?;
    if !matches!(config.kind.given(), None | Some("Config"))
        || !matches!(config.api_version.given(), None | Some("v1"))
    {
        return Err(ParseError::Kind);
    }
    distinct("cluster", config.clusters.iter().map(|entry| &entry.name))?;
    distinct("user", config.auth_infos.iter().map(|entry| &entry.name))?;
    distinct("context", config.contexts.iter().map(|entry| &entry.name))?;
    Ok(config)
}

/// With `strict_booleans`, `no` and `on` are text.
fn first_document<T: DeserializeOwned + Default>(
    text: &str,
    strict_booleans: bool,
) -> Result<T, ParseError> {
    let options = serde_saphyr::options! {
        duplicate_keys: serde_saphyr::DuplicateKeyPolicy::LastWins,
        with_snippet: false,
        leading_zero_numbers_as_strings: true,
        underscored_numbers_as_strings: true,
        strict_booleans: strict_booleans,
        // The default budget refuses one anchor that many entries share. Alias expansion has its own limits.
        budget: serde_saphyr::budget! { enforce_alias_anchor_ratio: false },
    };
    serde_saphyr::read_with_options(&mut text.as_bytes(), options)
        .next()
        .unwrap_or_else(|| Ok(T::default()))
        .map_err(|error| ParseError::Syntax(error.location()))
}

/// Rewrites what kube's types refuse in `value`, which is the field `key` or an item of that list.
fn normalize(key: &str, value: &mut Value) {
    match (key, &mut *value) {
        ("extension", _) => {}
        ("insecure-skip-tls-verify" | "provideClusterInfo", flag) => {
            if let Some(Ok(parsed)) = flag.as_str().map(serde_saphyr::from_str::<bool>) {
                *flag = parsed.into();
            }
        }
        (_, Value::Object(fields)) => {
            fields.retain(|name, field| match (key, name.as_str()) {
                ("" | "user" | "context", "preferences" | "extensions" | "namespace")
                | ("cluster", "disable-compression") => false,
                ("exec", "interactiveMode") => field == "Always",
                _ => !field.is_null(),
            });
            if let "clusters" | "users" | "contexts" | "extensions" | "auth-provider" = key {
                fields.entry("name").or_insert("".into());
            }
            if key == "context" {
                fields.entry("cluster").or_insert("".into());
            } else if key == "extensions" {
                fields.entry("extension").or_insert(Value::Null);
            }
            for (name, field) in fields {
                normalize(name, field);
            }
        }
        // Some of Go's YAML encoders write a byte slice as a list of numbers.
        ("certificate-authority-data" | "client-certificate-data" | "client-key-data", data) => {
            if let Ok(bytes) = Vec::<u8>::deserialize(&*data) {
                *data = STANDARD.encode(bytes).into();
            }
        }
        (_, Value::Array(items)) => {
            items.retain(|item| key == "args" || !item.is_null());
            items.iter_mut().for_each(|item| normalize(key, item));
        }
        (_, Value::Null) => *value = "".into(),
        _ => {}
    }
}

fn distinct<'a>(
    kind: &'static str,
    mut names: impl Iterator<Item = &'a String>,
) -> Result<(), ParseError> {
    let mut seen = BTreeSet::new();
    match names.find(|name| !seen.insert(*name)).cloned() {
        Some(name) => Err(ParseError::Duplicate { kind, name }),
        None => Ok(()),
    }
}
