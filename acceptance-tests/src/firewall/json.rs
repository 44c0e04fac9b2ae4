//! JSON that keeps the order of an object's keys, as PHP does. The order of items has meaning on a firewall.

use std::fmt;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

/// A JSON value.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Json {
    /// An object.
    Map(
        #[serde(serialize_with = "write_pairs", deserialize_with = "read_pairs")]
        Vec<(String, Json)>,
    ),
    /// An array.
    List(Vec<Json>),
    /// Anything that is read and is neither. In an answer, also a part whose order does not matter.
    Plain(Value),
}

impl Json {
    /// An associative array as PHP encodes it: an array if its keys count from 0, or if it is empty.
    pub fn php(pairs: Vec<(String, Json)>) -> Self {
        if pairs
            .iter()
            .enumerate()
            .all(|(index, pair)| pair.0 == index.to_string())
        {
            Self::List(pairs.into_iter().map(|pair| pair.1).collect())
        } else {
            Self::Map(pairs)
        }
    }

    /// An object's members, or an array's elements under empty keys.
    pub fn entries(&self) -> Vec<(&str, &Json)> {
        match self {
            Self::Map(pairs) => pairs
                .iter()
                .map(|(key, value)| (key.as_str(), value))
                .collect(),
            Self::List(values) => values.iter().map(|value| ("", value)).collect(),
            Self::Plain(_) => Vec::new(),
        }
    }

    /// The member at a dotted path.
    pub fn at(&self, path: &str) -> Option<&Json> {
        path.split('.').try_fold(self, |node, key| match node {
            Self::Map(pairs) => pairs.iter().find(|pair| pair.0 == key).map(|pair| &pair.1),
            _ => None,
        })
    }

    /// Adds a member at a dotted path.
    pub(super) fn put(&mut self, path: &str, value: Json) {
        let Self::Map(pairs) = self else { return };
        let Some((key, rest)) = path.split_once('.') else {
            return pairs.push((path.to_owned(), value));
        };
        let index = pairs
            .iter()
            .position(|pair| pair.0 == key)
            .unwrap_or_else(|| {
                pairs.push((key.to_owned(), Self::Map(Vec::new())));
                pairs.len() - 1
            });
        pairs[index].1.put(rest, value);
    }

    /// Removes a member.
    pub(super) fn take(&mut self, key: &str) -> Option<Json> {
        let Self::Map(pairs) = self else { return None };
        Some(pairs.remove(pairs.iter().position(|pair| pair.0 == key)?).1)
    }

    /// A scalar as PHP casts it to a string; nothing for null, an array or an object.
    pub fn text(&self) -> Option<String> {
        match self {
            Self::Plain(Value::String(text)) => Some(text.clone()),
            Self::Plain(Value::Bool(flag)) => Some(if *flag { "1" } else { "" }.to_owned()),
            Self::Plain(Value::Number(number)) => Some(number.to_string()),
            _ => None,
        }
    }
}

impl<T: Into<Value>> From<T> for Json {
    fn from(value: T) -> Self {
        Self::Plain(value.into())
    }
}

fn write_pairs<S: Serializer>(pairs: &[(String, Json)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(pairs.iter().map(|(key, value)| (key, value)))
}

fn read_pairs<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<(String, Json)>, D::Error> {
    struct Pairs;

    impl<'de> Visitor<'de> for Pairs {
        type Value = Vec<(String, Json)>;

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("an object")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
            std::iter::from_fn(|| map.next_entry().transpose()).collect()
        }
    }

    deserializer.deserialize_map(Pairs)
}
