//! The JSON encoding, in which state is stored.

use super::{Error, MAX_DEPTH, mapping, sequence};
use crate::{Number, Type, Value};
use serde::Deserialize;
use serde_json::value::RawValue;
use std::collections::BTreeMap;

const MALFORMED: Error = Error::Malformed("JSON");

/// Reads a value of type `ty`. Numbers keep all their digits.
pub fn decode(bytes: &[u8], ty: &Type) -> Result<Value, Error> {
    read(serde_json::from_slice(bytes).map_err(|_| MALFORMED)?, ty, 0)
}

#[derive(Deserialize)]
struct Typed<'a> {
    r#type: serde_json::Value,
    #[serde(borrow)]
    value: &'a RawValue,
}

fn parse<'a, T: Deserialize<'a>>(raw: &'a RawValue, ty: &Type) -> Result<T, Error> {
    serde_json::from_str(raw.get()).map_err(|_| Error::Mismatch(ty.clone()))
}

fn read(raw: &RawValue, ty: &Type, depth: usize) -> Result<Value, Error> {
    let mismatch = || Error::Mismatch(ty.clone());
    let inner = |raw, ty: &Type| read(raw, ty, depth + 1);
    match ty {
        _ if depth > MAX_DEPTH => Err(MALFORMED),
        _ if raw.get() == "null" => Ok(Value::Null),
        Type::Bool => parse(raw, ty).map(Value::Bool),
        Type::String => parse(raw, ty).map(Value::String),
        Type::Number => Number::parse(raw.get().trim_matches('"'))
            .map(Value::Number)
            .ok_or_else(mismatch),
        Type::List(_) | Type::Set(_) | Type::Tuple(_) => sequence(ty, parse(raw, ty)?, inner),
        Type::Map(_) | Type::Object(_) => {
            mapping(ty, parse::<BTreeMap<String, &RawValue>>(raw, ty)?, inner)
        }
        Type::Dynamic => {
            let typed: Typed<'_> = parse(raw, ty)?;
            let actual = Type::from_json(&typed.r#type).ok_or_else(mismatch)?;
            let value = inner(typed.value, &actual)?;
            Ok(Value::Dynamic(actual, Box::new(value)))
        }
    }
}
