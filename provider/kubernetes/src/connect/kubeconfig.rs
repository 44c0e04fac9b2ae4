//! The kubeconfig format, read as leniently as kubectl reads it: null is the same as absent, absent the same as
//! empty, and unknown fields are ignored.
//!
//! `kube::config::Kubeconfig` cannot stand in for these types. It refuses a whole file for a
//! repeated key, a null list entry, an extension without a value, or data written as a list of
//! bytes. Its `merge` also forgets which file defined an entry, which errors name and OIDC writes to.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    ops::Deref,
};

use serde::{Deserialize, Deserializer, de};

use super::text;

/// No variant quotes the file. The YAML parser's own messages do, so only its position is kept.
#[derive(Debug, thiserror::Error)]
pub(super) enum ParseError {
    #[error("is not a valid kubeconfig: the YAML or JSON is malformed, still encoded in base64, or has a value of the wrong type{}",
        .0.map(|at| format!(", at line {}, column {}", at.line(), at.column())).unwrap_or_default())]
    Syntax(Option<serde_saphyr::Location>),
    #[error("is not a kubeconfig: its `kind` is not Config, or its `apiVersion` is not v1")]
    Kind,
    #[error("defines the {0} {1:?} twice")]
    Duplicate(&'static str, String),
}

/// A value for which null means the default.
#[derive(Clone, Default)]
pub(super) struct Lax<T>(pub T);

impl<'de, T: Deserialize<'de> + Default> Deserialize<'de> for Lax<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(Option::deserialize(deserializer)?.unwrap_or_default()))
    }
}

impl<T> Deref for Lax<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

pub(super) type Text = Lax<String>;
type List<T> = Lax<Vec<Lax<T>>>;

impl Text {
    pub fn given(&self) -> Option<&str> {
        Some(self.as_str()).filter(|text| !text.is_empty())
    }
}

/// A `*-data` field. Bad base64 is an error only in the entry that is used.
#[derive(Clone, Default)]
pub(super) enum Data {
    #[default]
    Absent,
    Bytes(Vec<u8>),
    NotBase64,
}

impl Data {
    pub fn from_base64(encoded: &str) -> Self {
        text::from_base64(encoded).map_or(Self::NotBase64, Self::from_bytes)
    }

    fn from_bytes(bytes: Vec<u8>) -> Self {
        if bytes.is_empty() {
            Self::Absent
        } else {
            Self::Bytes(bytes)
        }
    }
}

impl<'de> Deserialize<'de> for Data {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;
        impl<'de> de::Visitor<'de> for Visitor {
            type Value = Data;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("base64 or a list of bytes")
            }

            fn visit_str<E>(self, encoded: &str) -> Result<Data, E> {
                Ok(Data::from_base64(encoded))
            }

            // Some of Go's YAML encoders write a byte slice as a list of numbers.
            fn visit_seq<A: de::SeqAccess<'de>>(self, bytes: A) -> Result<Data, A::Error> {
                Vec::deserialize(de::value::SeqAccessDeserializer::new(bytes)).map(Data::from_bytes)
            }
        }
        deserializer.deserialize_any(Visitor)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(super) struct File {
    #[serde(rename = "apiVersion")]
    api_version: Text,
    kind: Text,
    pub current_context: Text,
    pub clusters: List<NamedCluster>,
    pub users: List<NamedUser>,
    pub contexts: List<NamedContext>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct NamedCluster {
    pub name: Text,
    pub cluster: Lax<Cluster>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct NamedUser {
    pub name: Text,
    pub user: Lax<User>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct NamedContext {
    pub name: Text,
    pub context: Lax<Context>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Context {
    pub cluster: Text,
    pub user: Text,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(super) struct Cluster {
    pub server: Text,
    pub tls_server_name: Text,
    pub insecure_skip_tls_verify: Lax<bool>,
    pub certificate_authority: Text,
    pub certificate_authority_data: Lax<Data>,
    pub proxy_url: Text,
    pub extensions: List<Extension>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(super) struct Extension {
    pub name: Text,
    pub extension: serde_json::Value,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(super) struct User {
    pub client_certificate: Text,
    pub client_certificate_data: Lax<Data>,
    pub client_key: Text,
    pub client_key_data: Lax<Data>,
    pub token: Text,
    #[serde(rename = "tokenFile")]
    pub token_file: Text,
    pub username: Text,
    pub password: Text,
    #[serde(rename = "as")]
    pub as_user: Text,
    pub as_uid: Text,
    pub as_groups: List<String>,
    pub as_user_extra: Lax<BTreeMap<String, List<String>>>,
    pub auth_provider: Option<AuthProvider>,
    pub exec: Option<Exec>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(super) struct AuthProvider {
    pub name: Text,
    config: Lax<BTreeMap<String, Text>>,
}

impl AuthProvider {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.config.get(key)?.given()
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Exec {
    pub api_version: Text,
    pub command: Text,
    pub args: List<String>,
    pub env: List<Variable>,
    pub install_hint: Text,
    pub provide_cluster_info: Lax<bool>,
    pub interactive_mode: Text,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(super) struct Variable {
    pub name: Text,
    pub value: Text,
}

impl File {
    /// Reads the first YAML or JSON document of `bytes`.
    pub fn parse(bytes: &[u8]) -> Result<Self, ParseError> {
        let file = Self::first_document(&text::decode(bytes))?;
        if !matches!(file.kind.as_str(), "" | "Config")
            || !matches!(file.api_version.as_str(), "" | "v1")
        {
            return Err(ParseError::Kind);
        }
        distinct("cluster", file.clusters.iter().map(|entry| &entry.name))?;
        distinct("user", file.users.iter().map(|entry| &entry.name))?;
        distinct("context", file.contexts.iter().map(|entry| &entry.name))?;
        Ok(file)
    }

    fn first_document(text: &str) -> Result<Self, ParseError> {
        let options = serde_saphyr::options! {
            duplicate_keys: serde_saphyr::DuplicateKeyPolicy::LastWins,
            with_snippet: false,
            // The default budget refuses one anchor that many entries share. Alias expansion has its own limits.
            budget: serde_saphyr::budget! { enforce_alias_anchor_ratio: false },
        };
        let mut bytes = text.as_bytes();
        let first = serde_saphyr::read_with_options(&mut bytes, options).next();
        first
            .unwrap_or_else(|| Ok(Self::default()))
            .map_err(|error| ParseError::Syntax(error.location()))
    }

    pub fn user(&self, name: &str) -> Option<&User> {
        self.users
            .iter()
            .find(|entry| *entry.name == name)
            .map(|entry| &*entry.user)
    }

    pub fn cluster(&self, name: &str) -> Option<&Cluster> {
        self.clusters
            .iter()
            .find(|entry| *entry.name == name)
            .map(|entry| &*entry.cluster)
    }

    pub fn context(&self, name: &str) -> Option<&Context> {
        self.contexts
            .iter()
            .find(|entry| *entry.name == name)
            .map(|entry| &*entry.context)
    }
}

fn distinct<'a>(
    kind: &'static str,
    mut names: impl Iterator<Item = &'a Text>,
) -> Result<(), ParseError> {
    let mut seen = BTreeSet::new();
    names
        .find(|name| !seen.insert(name.as_str()))
        .map_or(Ok(()), |name| {
            Err(ParseError::Duplicate(kind, name.0.clone()))
        })
}
