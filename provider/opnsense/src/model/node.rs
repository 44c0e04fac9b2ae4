//! The JSON that PHP writes for a whole model, read in one pass.
//!
//! Each link field lists every item that it could link to, so the answer grows with the square of
//! the model. Those options are nearly all of it, and only their key and one flag are kept.

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use std::borrow::Cow;

/// A part of the model.
pub(super) enum Node<'a> {
    /// A string, or a number, a boolean or null as `set` would take it.
    Text(Cow<'a, str>),
    /// One option of a choice or a list.
    Option { is_selected: bool },
    /// An object's members in their order.
    Object(Vec<Member<'a>>),
    /// PHP writes an object as an array if it is empty, or if its keys count from 0.
    Array(Vec<Node<'a>>),
}

pub(super) type Member<'a> = (Cow<'a, str>, Node<'a>);

impl<'a> Node<'a> {
    /// `None` for what is no collection.
    pub fn members(&self) -> Option<&[Member<'a>]> {
        match self {
            Self::Object(members) => Some(members),
            Self::Array(_) => Some(&[]),
            Self::Text(_) | Self::Option { .. } => None,
        }
    }

    pub fn get(&self, name: &str) -> Option<&Self> {
        let (_, member) = self.members()?.iter().find(|(key, _)| key == name)?;
        Some(member)
    }

    pub fn is_option(&self) -> bool {
        matches!(self, Self::Option { .. })
    }

    pub fn is_selected(&self) -> bool {
        matches!(self, Self::Option { is_selected: true })
    }
}

/// Serde borrows a `Cow` only as a field.
#[derive(serde::Deserialize)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'de> Deserialize<'de> for Node<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(NodeVisitor)
    }
}

struct NodeVisitor;

impl<'de> Visitor<'de> for NodeVisitor {
    type Value = Node<'de>;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Node<'de>, E> {
        Ok(Node::Text("".into()))
    }

    fn visit_bool<E>(self, value: bool) -> Result<Node<'de>, E> {
        Ok(Node::Text(if value { "1" } else { "0" }.into()))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Node<'de>, E> {
        // Every option has a 0 or a 1, which should not cost an allocation.
        Ok(Node::Text(match number {
            0 => "0".into(),
            1 => "1".into(),
            _ => number.to_string().into(),
        }))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Node<'de>, E> {
        Ok(Node::Text(number.to_string().into()))
    }

    fn visit_f64<E>(self, number: f64) -> Result<Node<'de>, E> {
        let number = serde_json::Value::from(number);
        Ok(Node::Text(number.to_string().into()))
    }

    fn visit_borrowed_str<E>(self, text: &'de str) -> Result<Node<'de>, E> {
        Ok(Node::Text(text.into()))
    }

    fn visit_str<E>(self, text: &str) -> Result<Node<'de>, E> {
        Ok(Node::Text(text.to_owned().into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Node<'de>, A::Error> {
        let mut elements = Vec::new();
        while let Some(element) = list.next_element()? {
            elements.push(element);
        }
        Ok(Node::Array(elements))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Node<'de>, A::Error> {
        let (mut members, mut selected) = (Vec::new(), None);
        while let Some((Key(key), member)) = map.next_entry()? {
            if key == "selected" {
                selected = Some(matches!(member, Node::Text(flag) if flag == "1"));
            } else {
                members.push((key, member));
            }
        }
        Ok(match selected {
            Some(is_selected) => Node::Option { is_selected },
            None => Node::Object(members),
        })
    }
}
