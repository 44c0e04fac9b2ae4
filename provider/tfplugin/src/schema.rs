//! The shape of a block. `derive(Model)` builds these; planning and the reference pages read them.

use crate::{Field, Path, Type, Value};

/// A resource's body, or a block within it.
#[derive(Clone, Debug, Default)]
pub struct Block {
    /// Markdown.
    pub description: String,
    /// In the order of declaration.
    pub attributes: Vec<Attribute>,
    /// In the order of declaration.
    pub blocks: Vec<NestedBlock>,
}

/// A block within another.
#[derive(Clone, Debug)]
pub struct NestedBlock {
    /// Its name in HCL.
    pub name: &'static str,
    /// Whether it may be repeated. Plan and state keep the configured order.
    pub repeated: bool,
    /// Its body.
    pub block: Block,
}

/// An argument or an output.
#[derive(Clone, Debug)]
pub struct Attribute {
    /// Its name in HCL.
    pub name: &'static str,
    /// Markdown.
    pub description: String,
    /// Its type.
    pub ty: Type,
    /// The attributes of the objects in it, if any.
    pub members: Option<Block>,
    /// Whether the user must set it.
    pub required: bool,
    /// Whether the provider sets it, and the user cannot.
    pub output: bool,
    /// What null stands for.
    pub default: Option<Value>,
    /// Whether the CLI hides it.
    pub sensitive: bool,
    /// Whether it stays out of plan and state.
    pub write_only: bool,
    /// Whether changing it replaces the resource.
    pub replace: bool,
    /// For an output: the only arguments whose change can change it. `None` means any.
    pub follows: Option<&'static [&'static str]>,
}

impl Attribute {
    /// An argument of type `T`, with nothing special about it.
    pub fn of<T: Field>(name: &'static str, description: &str) -> Self {
        let attribute = Self {
            name,
            description: description.to_owned(),
            ty: T::ty(),
            members: T::members(),
            required: !T::OPTIONAL,
            output: false,
            default: None,
            sensitive: T::SENSITIVE,
            write_only: false,
            replace: false,
            follows: None,
        };
        T::hint()
            .into_iter()
            .fold(attribute, |attribute, hint| attribute.noting(&hint))
    }

    /// Adds a sentence to the description.
    pub fn noting(self, sentence: &str) -> Self {
        Self {
            description: format!("{} {sentence}", self.description),
            ..self
        }
    }

    /// Makes it optional, with a default.
    pub fn defaulting(self, default: Value) -> Self {
        let shown = match &default {
            Value::String(text) => format!("{text:?}"),
            Value::Number(number) => number.to_string(),
            Value::Bool(value) => value.to_string(),
            other => format!("{other:?}"),
        };
        Self {
            required: false,
            default: Some(default),
            ..self
        }
        .noting(&format!("Default: `{shown}`."))
    }
}

impl Block {
    /// The type of this block's values.
    pub fn ty(&self) -> Type {
        let attributes = self
            .attributes
            .iter()
            .map(|a| (a.name.to_owned(), a.ty.clone()));
        let blocks = self.blocks.iter().map(|nested| {
            let body = nested.block.ty();
            (
                nested.name.to_owned(),
                if nested.repeated {
                    Type::List(Box::new(body))
                } else {
                    body
                },
            )
        });
        Type::Object(attributes.chain(blocks).collect())
    }

    /// Takes in the attributes and blocks of `other`, and its description if this block has none.
    pub fn flatten(&mut self, other: Self) {
        if self.description.is_empty() {
            self.description = other.description;
        }
        self.attributes.extend(other.attributes);
        self.blocks.extend(other.blocks);
    }

    /// These arguments, with the attributes of `outputs` as outputs.
    pub(crate) fn with_outputs(mut self, outputs: Self) -> Self {
        self.attributes
            .extend(outputs.attributes.into_iter().map(|a| Attribute {
                output: true,
                required: false,
                ..a
            }));
        self
    }

    pub(crate) fn outputs(&self) -> impl Iterator<Item = &Attribute> {
        self.attributes.iter().filter(|attribute| attribute.output)
    }

    /// Calls `visit` on each attribute of `value`, in nested blocks too.
    pub(crate) fn walk(
        &self,
        value: &mut Value,
        visit: &mut impl FnMut(&Attribute, &mut Value, Path),
    ) {
        self.walk_from(&Path::default(), value, visit);
    }

    fn walk_from(
        &self,
        at: &Path,
        value: &mut Value,
        visit: &mut impl FnMut(&Attribute, &mut Value, Path),
    ) {
        for attribute in &self.attributes {
            if let Some(member) = value.get_mut(attribute.name) {
                visit(attribute, member, at.clone().attribute(attribute.name));
            }
        }
        for nested in &self.blocks {
            let at = at.clone().attribute(nested.name);
            match value.get_mut(nested.name) {
                Some(Value::List(repeats)) => {
                    for (index, repeat) in repeats.iter_mut().enumerate() {
                        nested
                            .block
                            .walk_from(&at.clone().index(index), repeat, visit);
                    }
                }
                Some(single) => nested.block.walk_from(&at, single, visit),
                None => {}
            }
        }
    }

    /// Puts `value` in the form that state has: defaults filled in, write-only values gone, and no null
    /// where a repeated block belongs.
    pub(crate) fn settle(&self, value: &mut Value) {
        for attribute in &self.attributes {
            match (value.get_mut(attribute.name), &attribute.default) {
                (Some(member), _) if attribute.write_only => *member = Value::Null,
                (Some(member @ Value::Null), Some(default)) => *member = default.clone(),
                _ => {}
            }
        }
        for nested in &self.blocks {
            match value.get_mut(nested.name) {
                Some(Value::List(repeats)) => repeats
                    .iter_mut()
                    .for_each(|repeat| nested.block.settle(repeat)),
                Some(absent @ Value::Null) if nested.repeated => *absent = Value::List(Vec::new()),
                Some(single) => nested.block.settle(single),
                None => {}
            }
        }
    }

    /// Puts an encoded model in the form that the state of its shortest configuration has. That has null
    /// for a collection that it leaves out.
    pub fn spell_as_configured(&self, value: &mut Value) {
        self.walk(value, &mut |attribute, value, _| {
            if !attribute.output && !attribute.required && is_empty(value) {
                *value = Value::Null;
            }
        });
        self.settle(value);
    }

    /// Whether `value` says nothing that leaving the block out would not.
    pub(crate) fn is_blank(&self, value: &Value) -> bool {
        let unset = |attribute: &Attribute| {
            let member = value.get(attribute.name);
            is_empty(member) || attribute.default.as_ref() == Some(member)
        };
        self.attributes.iter().all(unset)
            && self
                .blocks
                .iter()
                .all(|nested| is_empty(value.get(nested.name)))
    }
}

/// Whether this is null or an empty collection.
pub(crate) fn is_empty(value: &Value) -> bool {
    match value {
        Value::List(elements) => elements.is_empty(),
        Value::Map(members) => members.is_empty(),
        other => other.is_null(),
    }
}
