//! Reads a kubeconfig as a JSON value whose text fields keep their spelling. A plain `Value` would
//! turn an unquoted name such as `1.30` or `0x1F` into a number.

use std::fmt;

use serde::de::{Deserialize, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

/// A whole kubeconfig.
#[derive(Default)]
pub(super) struct Document(pub Value);

impl<'de> Deserialize<'de> for Document {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Shape::File.deserialize(deserializer).map(Self)
    }
}

/// What the format has at one place of the file. Null is allowed everywhere.
#[derive(Clone, Copy)]
enum Shape {
    File,
    /// An item of `clusters`, `users` or `contexts`.
    Entry,
    /// A map within an entry.
    Settings,
    MapOf(&'static Shape),
    ListOf(&'static Shape),
    Text,
    Any,
}

impl Shape {
    fn field(self, name: &str) -> Self {
        match (self, name) {
            (Self::MapOf(value), _) => *value,
            (Self::File, "clusters" | "users" | "contexts") => Self::ListOf(&Self::Entry),
            (Self::Entry, "cluster" | "user" | "context")
            | (Self::Settings, "exec" | "auth-provider") => Self::Settings,
            (Self::Settings, "env") => Self::ListOf(&Self::Settings),
            (Self::Settings, "args" | "as-groups") => Self::ListOf(&Self::Text),
            (Self::Settings, "config") => Self::MapOf(&Self::Text),
            (Self::Settings, "as-user-extra") => Self::MapOf(&Self::ListOf(&Self::Text)),
            (Self::File, "current-context") | (Self::Entry, "name") => Self::Text,
            (Self::Settings, _) if TEXT_SETTINGS.split(' ').any(|text| text == name) => Self::Text,
            _ => Self::Any,
        }
    }
}

const TEXT_SETTINGS: &str = "name value cluster user server tls-server-name proxy-url \
    certificate-authority client-certificate client-key token tokenFile username password as as-uid \
    command installHint";

impl<'de> DeserializeSeed<'de> for Shape {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_option(self)
    }
}

impl<'de> Visitor<'de> for Shape {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a part of a kubeconfig")
    }

    fn visit_none<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_some<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        match self {
            Self::Text => String::deserialize(deserializer).map(Value::String),
            Self::Any => Value::deserialize(deserializer),
            Self::ListOf(item) => deserializer.deserialize_seq(*item),
            _ => deserializer.deserialize_map(self),
        }
    }

    /// Here `self` is the shape of each item.
    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| list.next_element_seed(self).transpose()).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Value, A::Error> {
        let mut fields = Map::new();
        while let Some(name) = map.next_key::<String>()? {
            let value = map.next_value_seed(self.field(&name))?;
            fields.insert(name, value);
        }
        Ok(Value::Object(fields))
    }
}
