//! The MessagePack encoding, the only one that can say "unknown".

use super::{Error, MAX_DEPTH, mapping, sequence};
use crate::{Number, Type, Value};
use rmpv::Value as Raw;

const MALFORMED: Error = Error::Malformed("MessagePack");

/// Reads a value of type `ty`.
pub fn decode(mut bytes: &[u8], ty: &Type) -> Result<Value, Error> {
    // The reader counts two levels for each container.
    let raw = rmpv::decode::read_value_with_max_depth(&mut bytes, 2 * MAX_DEPTH)
        .map_err(|_| MALFORMED)?;
    if bytes.is_empty() {
        read(raw, ty)
    } else {
        Err(MALFORMED)
    }
}

fn read(raw: Raw, ty: &Type) -> Result<Value, Error> {
    let mismatch = || Error::Mismatch(ty.clone());
    let number = |text: &str| Number::parse(text).map(Value::Number).ok_or_else(mismatch);
    match (raw, ty) {
        (Raw::Nil, _) => Ok(Value::Null),
        // Some extensions refine the unknown value; we may ignore how.
        (Raw::Ext(..), _) => Ok(Value::Unknown),
        (Raw::Boolean(value), Type::Bool) => Ok(Value::Bool(value)),
        (Raw::String(text), Type::String) => text.into_str().map(Value::String).ok_or(MALFORMED),
        (Raw::String(text), Type::Number) => number(text.as_str().ok_or(MALFORMED)?),
        (Raw::Integer(whole), Type::Number) => number(&whole.to_string()),
        (Raw::F32(float), Type::Number) if !float.is_nan() => {
            Ok(Value::Number(Number::Float(float.into())))
        }
        (Raw::F64(float), Type::Number) if !float.is_nan() => {
            Ok(Value::Number(Number::Float(float)))
        }
        (Raw::Array(items), Type::List(_) | Type::Set(_) | Type::Tuple(_)) => {
            sequence(ty, items, read)
        }
        (Raw::Map(items), Type::Map(_) | Type::Object(_)) => {
            let named = items
                .into_iter()
                .map(|(key, item)| Some((key.as_str()?.to_owned(), item)));
            mapping(
                ty,
                named.collect::<Option<Vec<_>>>().ok_or(MALFORMED)?,
                read,
            )
        }
        (Raw::Array(items), Type::Dynamic) => {
            let [notation, item] = <[Raw; 2]>::try_from(items).map_err(|_| mismatch())?;
            let notation = notation
                .as_slice()
                .and_then(|bytes| serde_json::from_slice(bytes).ok());
            let actual = notation
                .as_ref()
                .and_then(Type::from_json)
                .ok_or_else(mismatch)?;
            let inner = read(item, &actual)?;
            Ok(Value::Dynamic(actual, Box::new(inner)))
        }
        _ => Err(mismatch()),
    }
}

/// Writes a value.
pub fn encode(value: &Value) -> Vec<u8> {
    let mut bytes = Vec::new();
    // Writing to memory cannot fail.
    let _ = rmpv::encode::write_value(&mut bytes, &write(value));
    bytes
}

fn write(value: &Value) -> Raw {
    match value {
        Value::Null => Raw::Nil,
        Value::Unknown => Raw::Ext(0, vec![0]),
        Value::Bool(value) => Raw::from(*value),
        Value::Number(Number::Int(whole)) => Raw::from(*whole),
        Value::Number(Number::Float(float)) => Raw::from(*float),
        Value::Number(Number::Text(text)) | Value::String(text) => Raw::from(text.as_str()),
        Value::List(elements) => Raw::Array(elements.iter().map(write).collect()),
        Value::Map(members) => Raw::Map(
            members
                .iter()
                .map(|(k, v)| (Raw::from(k.as_str()), write(v)))
                .collect(),
        ),
        Value::Dynamic(ty, inner) => Raw::Array(vec![
            Raw::Binary(ty.to_json().to_string().into()),
            write(inner),
        ]),
    }
}
