//! From what an import has found to arguments.

use serde_json::Value as Json;
use tfplugin::{Diagnostic, Model, Number, Value};

pub(crate) fn from_json(json: &Json) -> Value {
    match json {
        Json::Null => Value::Null,
        Json::Bool(value) => Value::Bool(*value),
        Json::Number(number) => {
            Number::parse(&number.to_string()).map_or(Value::Null, Value::Number)
        }
        Json::String(text) => Value::String(text.clone()),
        Json::Array(elements) => Value::List(elements.iter().map(from_json).collect()),
        Json::Object(members) => Value::Map(
            members
                .iter()
                .map(|(key, member)| (key.clone(), from_json(member)))
                .collect(),
        ),
    }
}

/// The inverse of [`from_json`], for a known value.
pub(crate) fn to_json(value: &Value) -> Json {
    match value {
        Value::Null | Value::Unknown => Json::Null,
        Value::Bool(value) => Json::Bool(*value),
        Value::Number(number) => number.to_string().parse().map_or(Json::Null, Json::Number),
        Value::String(text) => text.as_str().into(),
        Value::List(elements) => elements.iter().map(to_json).collect(),
        Value::Map(members) => members.iter().map(|(key, it)| (key, to_json(it))).collect(),
        Value::Dynamic(_, inner) => to_json(inner),
    }
}

/// The arguments that an import has found, given as JSON in the shape of their HCL. What is null takes its default.
pub fn imported<M: Model>(arguments: &Json) -> Result<M, Diagnostic> {
    M::from_stored(&from_json(arguments)).map_err(|error| {
        Diagnostic::error(
            "Cannot import these objects",
            format!("They do not fit `{}`: {}", error.path, error.detail),
        )
    })
}
