//! Values on the wire. Neither encoding describes itself, so both are read with the schema's type.

pub mod json;
pub mod msgpack;

use crate::{Diagnostic, Type, Value};
use std::collections::BTreeMap;

/// How deep a value may nest, which bounds our recursion.
const MAX_DEPTH: usize = 100;

/// Why bytes are not a value of the expected type. It never quotes them, since they may be secret.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// They are not the encoding at all, or nest too deep.
    #[error("the value is not well-formed {0}")]
    Malformed(&'static str),
    /// They hold something else.
    #[error("expected a value of type {0}")]
    Mismatch(Type),
}

impl From<Error> for Diagnostic {
    fn from(error: Error) -> Self {
        Self::error(
            "Cannot decode a value from the CLI",
            format!("It does not fit the schema: {error}."),
        )
    }
}

fn sequence<T>(
    ty: &Type,
    items: Vec<T>,
    read: impl Fn(T, &Type) -> Result<Value, Error>,
) -> Result<Value, Error> {
    let mismatch = || Error::Mismatch(ty.clone());
    if matches!(ty, Type::Tuple(elements) if elements.len() != items.len()) {
        return Err(mismatch());
    }
    let elements = items
        .into_iter()
        .enumerate()
        .map(|(i, item)| read(item, ty.element(i).ok_or_else(mismatch)?));
    elements.collect::<Result<_, _>>().map(Value::List)
}

/// An object gets exactly its type's attributes: missing ones are null and removed ones are dropped,
/// which is all that state from another release of the same format needs.
fn mapping<T>(
    ty: &Type,
    items: impl IntoIterator<Item = (String, T)>,
    read: impl Fn(T, &Type) -> Result<Value, Error>,
) -> Result<Value, Error> {
    let mut members = match ty {
        Type::Object(fields) => fields
            .keys()
            .map(|name| (name.clone(), Value::Null))
            .collect(),
        _ => BTreeMap::new(),
    };
    for (key, item) in items {
        if let Some(member) = ty.member(&key) {
            members.insert(key, read(item, member)?);
        }
    }
    Ok(Value::Map(members))
}
