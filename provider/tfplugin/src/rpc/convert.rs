//! Our types as the wire's messages.

use super::wire;
use crate::codec::{json, msgpack};
use crate::handler::FunctionHandler;
use crate::schema::{Attribute, Block};
use crate::{Diagnostic, Path, Severity, Step, Type, Value};

const MARKDOWN: i32 = wire::Markup::Markdown as i32;

pub(super) fn decode(encoded: Option<&wire::Encoded>, ty: &Type) -> Result<Value, Diagnostic> {
    Ok(match encoded {
        Some(encoded) if !encoded.msgpack.is_empty() => msgpack::decode(&encoded.msgpack, ty)?,
        Some(encoded) if !encoded.json.is_empty() => json::decode(&encoded.json, ty)?,
        _ => Value::Null,
    })
}

impl From<&Value> for wire::Encoded {
    fn from(value: &Value) -> Self {
        Self {
            msgpack: msgpack::encode(value),
            json: Vec::new(),
        }
    }
}

impl From<Path> for wire::Path {
    fn from(path: Path) -> Self {
        use wire::path::step::Selector;
        let selector = |step| match step {
            Step::Attribute(name) => Selector::Attribute(name),
            Step::Key(key) => Selector::Key(key),
            Step::Index(index) => Selector::Index(index as i64),
        };
        Self {
            steps: path
                .0
                .into_iter()
                .map(|step| wire::path::Step {
                    selector: Some(selector(step)),
                })
                .collect(),
        }
    }
}

impl From<Diagnostic> for wire::Diagnostic {
    fn from(
        Diagnostic {
            severity,
            summary,
            detail,
            path,
        }: Diagnostic,
    ) -> Self {
        let severity = match severity {
            Severity::Error => wire::diagnostic::Severity::Error,
            Severity::Warning => wire::diagnostic::Severity::Warning,
        };
        Self {
            severity: severity.into(),
            summary,
            detail,
            path: (!path.0.is_empty()).then(|| path.into()),
        }
    }
}

fn notation(ty: &Type) -> Vec<u8> {
    ty.to_json().to_string().into()
}

impl From<&Attribute> for wire::Attribute {
    fn from(attribute: &Attribute) -> Self {
        Self {
            name: attribute.name.to_owned(),
            r#type: notation(&attribute.ty),
            description: attribute.description.clone(),
            markup: MARKDOWN,
            required: attribute.required,
            optional: !attribute.required && !attribute.output,
            computed: attribute.output || attribute.default.is_some(),
            sensitive: attribute.sensitive,
            write_only: attribute.write_only,
        }
    }
}

impl From<&Block> for wire::Block {
    fn from(block: &Block) -> Self {
        use wire::nested_block::Nesting;
        let blocks = block.blocks.iter().map(|nested| wire::NestedBlock {
            name: nested.name.to_owned(),
            block: Some((&nested.block).into()),
            nesting: if nested.repeated {
                Nesting::List
            } else {
                Nesting::Single
            }
            .into(),
        });
        Self {
            attributes: block.attributes.iter().map(Into::into).collect(),
            blocks: blocks.collect(),
            description: block.description.clone(),
            markup: MARKDOWN,
        }
    }
}

pub(super) fn schema(version: i64, block: &Block) -> wire::Schema {
    wire::Schema {
        version,
        block: Some(block.into()),
    }
}

/// No identity has changed its attributes yet.
pub(super) const IDENTITY_VERSION: i64 = 0;

pub(super) fn identity_schema(block: &Block) -> wire::IdentitySchema {
    let attribute = |attribute: &Attribute| wire::identity_schema::Attribute {
        name: attribute.name.to_owned(),
        r#type: notation(&attribute.ty),
        required_for_import: attribute.required,
        optional_for_import: !attribute.required,
        description: attribute.description.clone(),
    };
    wire::IdentitySchema {
        version: IDENTITY_VERSION,
        attributes: block.attributes.iter().map(attribute).collect(),
    }
}

impl From<&Value> for wire::Identity {
    fn from(value: &Value) -> Self {
        Self {
            data: Some(value.into()),
        }
    }
}

pub(super) fn function(handler: &dyn FunctionHandler) -> wire::Function {
    let block = handler.block();
    let parameters = block
        .attributes
        .iter()
        .map(|parameter| wire::function::Parameter {
            name: parameter.name.to_owned(),
            r#type: notation(&parameter.ty),
            nullable: !parameter.required,
            description: parameter.description.clone(),
            markup: MARKDOWN,
        });
    wire::Function {
        parameters: parameters.collect(),
        result: Some(wire::function::Result {
            r#type: notation(&handler.result().ty),
        }),
        summary: block
            .description
            .lines()
            .next()
            .unwrap_or_default()
            .to_owned(),
        description: block.description.clone(),
        markup: MARKDOWN,
    }
}
