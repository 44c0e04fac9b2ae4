//! Rust types that an attribute can have.

use crate::schema::Block;
use crate::{Decoder, Number, Step, Type, Value};
use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::ops::Deref;
use std::str::FromStr;

/// The type of an attribute.
pub trait Field: Sized {
    /// Whether null is one of its values.
    const OPTIONAL: bool = false;
    /// Whether the CLI should hide it.
    const SENSITIVE: bool = false;

    /// Its type in the schema.
    fn ty() -> Type;

    /// Reads a value. `None` means that it is unknown, or wrong and reported to `decoder`.
    fn decode(value: &Value, decoder: &mut Decoder) -> Option<Self>;

    /// Writes the value.
    fn encode(&self) -> Value;

    /// A sentence for the reference page about what it accepts.
    fn hint() -> Option<String> {
        None
    }

    /// The attributes of the objects in it, for the reference page.
    fn members() -> Option<Block> {
        None
    }
}

impl Field for String {
    fn ty() -> Type {
        Type::String
    }
    fn decode(value: &Value, decoder: &mut Decoder) -> Option<Self> {
        match value {
            Value::String(text) => Some(text.clone()),
            other => decoder.unexpected(other, "a string"),
        }
    }
    fn encode(&self) -> Value {
        self.as_str().into()
    }
}

impl Field for bool {
    fn ty() -> Type {
        Type::Bool
    }
    fn decode(value: &Value, decoder: &mut Decoder) -> Option<Self> {
        match value {
            Value::Bool(value) => Some(*value),
            other => decoder.unexpected(other, "true or false"),
        }
    }
    fn encode(&self) -> Value {
        Value::Bool(*self)
    }
}

impl Field for f64 {
    fn ty() -> Type {
        Type::Number
    }
    fn decode(value: &Value, decoder: &mut Decoder) -> Option<Self> {
        match value {
            Value::Number(number) if number.to_f64().is_finite() => Some(number.to_f64()),
            other => decoder.unexpected(other, "a finite number"),
        }
    }
    fn encode(&self) -> Value {
        (*self).into()
    }
}

macro_rules! whole_numbers {
    ($($ty:ty),*) => {$(
        impl Field for $ty {
            fn ty() -> Type {
                Type::Number
            }
            fn decode(value: &Value, decoder: &mut Decoder) -> Option<Self> {
                let expected = || format!("a whole number from {} to {}", Self::MIN, Self::MAX);
                match value {
                    Value::Number(number) if number.to_f64().fract() != 0.0 => {
                        decoder.reject(format!("Expected a whole number, not {number}."))
                    }
                    Value::Number(number) => number.to_string().parse().ok().or_else(|| {
                        decoder.reject(format!("Expected {}, not {number}.", expected()))
                    }),
                    other => decoder.unexpected(other, &expected()),
                }
            }
            fn encode(&self) -> Value {
                Number::parse(&self.to_string()).map_or(Value::Null, Value::Number)
            }
        }
    )*};
}
whole_numbers!(u16, u32, u64, i64);

impl<T: Field> Field for Option<T> {
    const OPTIONAL: bool = true;
    const SENSITIVE: bool = T::SENSITIVE;
    fn ty() -> Type {
        T::ty()
    }
    fn decode(value: &Value, decoder: &mut Decoder) -> Option<Self> {
        if value.is_null() {
            Some(None)
        } else {
            T::decode(value, decoder).map(Some)
        }
    }
    fn encode(&self) -> Value {
        self.as_ref().map_or(Value::Null, T::encode)
    }
    fn hint() -> Option<String> {
        T::hint()
    }
    fn members() -> Option<Block> {
        T::members()
    }
}

/// Null reads as empty.
impl<T: Field> Field for Vec<T> {
    const OPTIONAL: bool = true;
    const SENSITIVE: bool = T::SENSITIVE;
    fn ty() -> Type {
        Type::List(Box::new(T::ty()))
    }
    fn decode(value: &Value, decoder: &mut Decoder) -> Option<Self> {
        decoder.list(value, T::decode)
    }
    fn encode(&self) -> Value {
        Value::List(self.iter().map(T::encode).collect())
    }
    fn hint() -> Option<String> {
        T::hint()
    }
    fn members() -> Option<Block> {
        T::members()
    }
}

/// Null reads as empty, and a null member as absent. Keys are checked even where values are unknown.
impl<K: FromStr<Err: Display> + Display + Ord, T: Field> Field for BTreeMap<K, T> {
    const OPTIONAL: bool = true;
    const SENSITIVE: bool = T::SENSITIVE;
    fn ty() -> Type {
        Type::Map(Box::new(T::ty()))
    }
    fn decode(value: &Value, decoder: &mut Decoder) -> Option<Self> {
        let members = match value {
            Value::Null => return Some(Self::new()),
            Value::Map(members) => members.iter().filter(|(_, member)| !member.is_null()),
            other => return decoder.unexpected(other, "a map"),
        };
        let decode = |(key, member): (&String, &Value)| {
            decoder.within(Step::Key(key.clone()), |decoder| {
                decoder.parse(key).zip(T::decode(member, decoder))
            })
        };
        members
            .map(decode)
            .collect::<Vec<_>>()
            .into_iter()
            .collect()
    }
    fn encode(&self) -> Value {
        Value::Map(
            self.iter()
                .map(|(key, member)| (key.to_string(), member.encode()))
                .collect(),
        )
    }
    fn members() -> Option<Block> {
        T::members()
    }
}

/// A string attribute that `T` checks. `T` should display as it was spelled.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Parsed<T>(pub T);

impl<T: FromStr<Err: Display> + Display> Field for Parsed<T> {
    fn ty() -> Type {
        Type::String
    }
    fn decode(value: &Value, decoder: &mut Decoder) -> Option<Self> {
        let text = String::decode(value, decoder)?;
        decoder.parse(&text).map(Self)
    }
    fn encode(&self) -> Value {
        self.to_string().encode()
    }
}

impl<T> Deref for Parsed<T> {
    type Target = T;
    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: FromStr> FromStr for Parsed<T> {
    type Err = T::Err;
    fn from_str(text: &str) -> Result<Self, T::Err> {
        text.parse().map(Self)
    }
}

impl<T: Display> Display for Parsed<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl<T: Display> serde::Serialize for Parsed<T> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0)
    }
}
