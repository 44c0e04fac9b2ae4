//! The tree in which configuration, plans and state travel.

use crate::{Path, Step, Type};
use std::collections::BTreeMap;
use std::fmt;
use unicode_normalization::UnicodeNormalization;

/// A value of any [`Type`], possibly with unknown parts.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Value {
    /// Absent.
    #[default]
    Null,
    /// Known only after apply.
    Unknown,
    /// `true` or `false`.
    Bool(bool),
    /// A number.
    Number(Number),
    /// Text.
    String(String),
    /// A list, set or tuple.
    List(Vec<Value>),
    /// A map or object.
    Map(BTreeMap<String, Value>),
    /// A value in a place of type [`Type::Dynamic`], with its actual type.
    Dynamic(Type, Box<Value>),
}

static NULL: Value = Value::Null;

impl Value {
    /// The named member. It is unknown in an unknown value, and otherwise null where there is none.
    pub fn get(&self, name: &str) -> &Self {
        match self {
            Self::Map(members) => members.get(name).unwrap_or(&NULL),
            Self::Unknown => self,
            _ => &NULL,
        }
    }

    /// The element at `index`, with the conventions of [`Value::get`].
    pub fn at(&self, index: usize) -> &Self {
        match self {
            Self::List(elements) => elements.get(index).unwrap_or(&NULL),
            Self::Unknown => self,
            _ => &NULL,
        }
    }

    /// The part at `path`, with the conventions of [`Value::get`].
    pub fn find(&self, path: &Path) -> &Self {
        path.0.iter().fold(self, |value, step| match step {
            Step::Attribute(name) | Step::Key(name) => value.get(name),
            Step::Index(index) => value.at(*index),
        })
    }

    /// Sets a member of a map or object; does nothing to other values.
    pub fn set(&mut self, name: &str, value: Self) {
        if let Self::Map(members) = self {
            members.insert(name.to_owned(), value);
        }
    }

    /// Puts `value` in place of the part at `path`; does nothing if there is no such part.
    pub fn replace(&mut self, path: &Path, value: Self) {
        let part = path
            .0
            .iter()
            .try_fold(self, |part, step| match (step, part) {
                (Step::Attribute(name) | Step::Key(name), part) => part.get_mut(name),
                (Step::Index(index), Self::List(elements)) => elements.get_mut(*index),
                (Step::Index(_), _) => None,
            });
        if let Some(part) = part {
            *part = value;
        }
    }

    /// The members of these maps or objects, in one.
    pub fn merged(parts: impl IntoIterator<Item = Self>) -> Self {
        let members = |part| {
            if let Self::Map(members) = part {
                members
            } else {
                BTreeMap::new()
            }
        };
        Self::Map(parts.into_iter().flat_map(members).collect())
    }

    pub(crate) fn get_mut(&mut self, name: &str) -> Option<&mut Self> {
        match self {
            Self::Map(members) => members.get_mut(name),
            _ => None,
        }
    }

    /// Whether this is null.
    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    /// Whether no part of this is unknown.
    pub fn is_known(&self) -> bool {
        match self {
            Self::Unknown => false,
            Self::List(elements) => elements.iter().all(Self::is_known),
            Self::Map(members) => members.values().all(Self::is_known),
            Self::Dynamic(_, inner) => inner.is_known(),
            _ => true,
        }
    }

    /// This value, with each unknown part taken from the same place in `source`.
    pub(crate) fn filled_from(&self, source: &Self) -> Self {
        match self {
            Self::Unknown => source.clone(),
            Self::List(elements) => Self::List(
                elements
                    .iter()
                    .enumerate()
                    .map(|(i, e)| e.filled_from(source.at(i)))
                    .collect(),
            ),
            Self::Map(members) => Self::Map(
                members
                    .iter()
                    .map(|(k, v)| (k.clone(), v.filled_from(source.get(k))))
                    .collect(),
            ),
            Self::Dynamic(..) if !self.is_known() => source.clone(),
            _ => self.clone(),
        }
    }
}

/// Text is composed (NFC) as the CLI would, so that what we plan equals what it stores.
impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::String(if text.is_ascii() {
            text.to_owned()
        } else {
            text.nfc().collect()
        })
    }
}

impl From<bool> for Value {
    fn from(value: bool) -> Self {
        Self::Bool(value)
    }
}

impl From<i32> for Value {
    fn from(value: i32) -> Self {
        Self::Number(Number::Int(value.into()))
    }
}

impl From<f64> for Value {
    fn from(value: f64) -> Self {
        // As decimal text, 0.1 equals the 0.1 of a configuration; as a binary float it does not.
        Self::Number(Number::parse(&value.to_string()).unwrap_or(Number::Float(value)))
    }
}

/// A number in the form in which it arrived, since the CLI's have more precision than ours.
#[derive(Clone, Debug)]
pub enum Number {
    /// A whole number.
    Int(i64),
    /// A number that a binary float holds exactly.
    Float(f64),
    /// Any other, in decimal.
    Text(String),
}

impl Number {
    /// Reads decimal text.
    pub fn parse(text: &str) -> Option<Self> {
        if let Ok(whole) = text.parse() {
            return Some(Self::Int(whole));
        }
        let decimal = text
            .bytes()
            .all(|b| b.is_ascii_digit() || b"+-.eE".contains(&b));
        (decimal && text.parse::<f64>().is_ok()).then(|| Self::Text(text.to_owned()))
    }

    /// The nearest float.
    pub fn to_f64(&self) -> f64 {
        match self {
            Self::Int(whole) => *whole as f64,
            Self::Float(float) => *float,
            Self::Text(text) => text.parse().unwrap_or(f64::NAN),
        }
    }
}

impl PartialEq for Number {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Int(a), Self::Int(b)) => a == b,
            (Self::Float(_), _) | (_, Self::Float(_)) => self.to_f64() == other.to_f64(),
            (Self::Text(a), Self::Text(b)) => a == b,
            _ => false,
        }
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Int(whole) => whole.fmt(f),
            Self::Float(float) => float.fmt(f),
            Self::Text(text) => f.write_str(text),
        }
    }
}
