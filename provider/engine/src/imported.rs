//! From what an import has found to arguments.

use serde_json::Value as Json;
use tfplugin::{Diagnostic, Model, Number, Value};

/// The arguments that an import has found, given as JSON in the shape of their HCL. What is null takes its default.
pub fn imported<M: Model>(arguments: &Json) -> Result<M, Diagnostic> {
    fn convert(json: &Json) -> Value {
        match json {
            Json::Null => Value::Null,
            Json::Bool(value) => Value::Bool(*value),
            Json::Number(number) => {
                Number::parse(&number.to_string()).map_or(Value::Null, Value::Number)
            }
            Json::String(text) => Value::String(text.clone()),
            Json::Array(elements) => Value::List(elements.iter().map(convert).collect()),
            Json::Object(members) => Value::Map(
                members
                    .iter()
                    .map(|(key, member)| (key.clone(), convert(member)))
                    .collect(),
            ),
        }
    }
    M::from_stored(&convert(arguments)).map_err(|error| {
        Diagnostic::error(
            "Cannot import these objects",
            format!("They do not fit `{}`: {}", error.path, error.detail),
        )
    })
}
