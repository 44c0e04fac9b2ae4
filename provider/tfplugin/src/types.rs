//! The CLI's type system and its JSON notation.

use serde_json::{Value as Json, json};
use std::collections::BTreeMap;
use std::fmt;

/// The type of a [`Value`](crate::Value).
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the variants are HCL's own type names")]
pub enum Type {
    String,
    Number,
    Bool,
    List(Box<Type>),
    Set(Box<Type>),
    Map(Box<Type>),
    Object(BTreeMap<String, Type>),
    Tuple(Vec<Type>),
    /// Any type: the value carries its own.
    Dynamic,
}

impl Type {
    /// The notation used in schemas and in dynamic values.
    pub fn to_json(&self) -> Json {
        match self {
            Self::String => json!("string"),
            Self::Number => json!("number"),
            Self::Bool => json!("bool"),
            Self::Dynamic => json!("dynamic"),
            Self::List(element) => json!(["list", element.to_json()]),
            Self::Set(element) => json!(["set", element.to_json()]),
            Self::Map(element) => json!(["map", element.to_json()]),
            Self::Tuple(elements) => json!([
                "tuple",
                elements.iter().map(Self::to_json).collect::<Json>()
            ]),
            Self::Object(fields) => json!([
                "object",
                fields
                    .iter()
                    .map(|(k, t)| (k, t.to_json()))
                    .collect::<Json>()
            ]),
        }
    }

    /// The inverse of [`Type::to_json`].
    pub fn from_json(json: &Json) -> Option<Self> {
        if let Some(name) = json.as_str() {
            return [Self::String, Self::Number, Self::Bool, Self::Dynamic]
                .into_iter()
                .find(|t| t.to_json() == name);
        }
        let inner = json.get(1)?;
        let element = || Self::from_json(inner).map(Box::new);
        Some(match json.get(0)?.as_str()? {
            "list" => Self::List(element()?),
            "set" => Self::Set(element()?),
            "map" => Self::Map(element()?),
            "tuple" => Self::Tuple(
                inner
                    .as_array()?
                    .iter()
                    .map(Self::from_json)
                    .collect::<Option<_>>()?,
            ),
            "object" => Self::Object(
                inner
                    .as_object()?
                    .iter()
                    .map(|(k, t)| Some((k.clone(), Self::from_json(t)?)))
                    .collect::<Option<_>>()?,
            ),
            _ => return None,
        })
    }

    /// The type of a sequence's element at `index`.
    pub(crate) fn element(&self, index: usize) -> Option<&Self> {
        match self {
            Self::List(element) | Self::Set(element) => Some(element),
            Self::Tuple(elements) => elements.get(index),
            _ => None,
        }
    }

    /// The type of a map's or an object's member.
    pub(crate) fn member(&self, key: &str) -> Option<&Self> {
        match self {
            Self::Map(element) => Some(element),
            Self::Object(fields) => fields.get(key),
            _ => None,
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::String => f.write_str("string"),
            Self::Number => f.write_str("number"),
            Self::Bool => f.write_str("bool"),
            Self::Dynamic => f.write_str("any"),
            Self::List(element) => write!(f, "list({element})"),
            Self::Set(element) => write!(f, "set({element})"),
            Self::Map(element) => write!(f, "map({element})"),
            Self::Object(_) => f.write_str("object"),
            Self::Tuple(_) => f.write_str("tuple"),
        }
    }
}
