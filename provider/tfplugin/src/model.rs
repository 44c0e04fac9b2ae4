//! Structs as blocks, and the decoder that checks them.

use crate::schema::Block;
use crate::{Diagnostic, Path, Severity, Step, Value};
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;

/// A struct that stands for a block. Derive it: see [`derive@crate::Model`].
pub trait Model: Sized + Send + Sync + 'static {
    /// Its schema.
    fn block() -> Block;

    /// Reads and checks a value. `None` means that a part is unknown, or wrong and reported to `decoder`.
    fn decode(value: &Value, decoder: &mut Decoder) -> Option<Self>;

    /// Writes the value.
    fn encode(&self) -> Value;

    /// Reads what was stored or found, without the rules for new configuration: those may have become
    /// stricter since, and must not lock anyone out of their state.
    fn from_stored(value: &Value) -> Result<Self, Diagnostic> {
        Decoder::read(value, Origin::Stored)
    }

    /// Reads planned arguments, also without those rules. The CLI has had the configuration validated,
    /// and has since put live values in place of the arguments in `ignore_changes`.
    fn from_planned(value: &Value) -> Result<Self, Diagnostic> {
        Decoder::read(value, Origin::Planned)
    }
}

/// Where a value comes from.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Origin {
    #[default]
    Configured,
    Planned,
    Stored,
}

/// Collects everything that is wrong with a value, each on its own argument.
#[derive(Debug, Default)]
pub struct Decoder {
    path: Vec<Step>,
    origin: Origin,
    allows_typos: bool,
    diagnostics: Vec<Diagnostic>,
}

impl Decoder {
    /// Checks configuration. The model is there only if all of it is known and right.
    pub fn check<M: Model>(value: &Value) -> (Option<M>, Vec<Diagnostic>) {
        let mut decoder = Self::default();
        let model = M::decode(value, &mut decoder);
        let is_valid = decoder
            .diagnostics
            .iter()
            .all(|diagnostic| diagnostic.severity != Severity::Error);
        (if is_valid { model } else { None }, decoder.diagnostics)
    }

    /// The errors of arguments among which `ignore_changes` may have put values from the state.
    pub(crate) fn errors_with_ignored_values<M: Model>(value: &Value) -> Vec<Diagnostic> {
        let mut decoder = Self {
            allows_typos: true,
            ..Self::default()
        };
        M::decode(value, &mut decoder);
        decoder
            .diagnostics
            .retain(|it| it.severity == Severity::Error);
        decoder.diagnostics
    }

    fn read<M: Model>(value: &Value, origin: Origin) -> Result<M, Diagnostic> {
        let mut decoder = Self {
            origin,
            ..Self::default()
        };
        M::decode(value, &mut decoder).ok_or_else(|| {
            let unknown = || Diagnostic::bug("A value is unknown where all must be known.");
            decoder.diagnostics.pop().unwrap_or_else(unknown)
        })
    }

    /// Whether the value is from the past, so that what it names, such as a file, may be gone.
    pub fn is_stored(&self) -> bool {
        self.origin == Origin::Stored
    }

    /// Runs `decode` one step further in.
    pub fn within<T>(&mut self, step: Step, decode: impl FnOnce(&mut Self) -> T) -> T {
        self.path.push(step);
        let decoded = decode(self);
        self.path.pop();
        decoded
    }

    /// Reports that the current value is wrong.
    pub fn reject<T>(&mut self, why: impl Display) -> Option<T> {
        let path = Path(self.path.clone());
        self.diagnostics
            .push(Diagnostic::error(format!("Invalid {path}"), why.to_string()).at(path));
        None
    }

    /// Reports that `value` is not what was `expected`, unless it is merely unknown.
    pub fn unexpected<T>(&mut self, value: &Value, expected: &str) -> Option<T> {
        match value {
            Value::Unknown => None,
            Value::Null => self.reject(format!("Expected {expected}, not null.")),
            _ => self.reject(format!("Expected {expected}.")),
        }
    }

    /// Parses text, reporting the parser's own error.
    pub fn parse<T: FromStr<Err: Display>>(&mut self, text: &str) -> Option<T> {
        text.parse().map_or_else(|why| self.reject(why), Some)
    }

    /// Reads each element of a list. Null is empty.
    pub fn list<T>(
        &mut self,
        value: &Value,
        decode: impl Fn(&Value, &mut Self) -> Option<T>,
    ) -> Option<Vec<T>> {
        match value {
            Value::Null => Some(Vec::new()),
            Value::List(elements) => {
                let each = elements
                    .iter()
                    .enumerate()
                    .map(|(i, e)| self.within(Step::Index(i), |d| decode(e, d)));
                each.collect::<Vec<_>>().into_iter().collect()
            }
            other => self.unexpected(other, "a list"),
        }
    }

    /// Refuses a number outside `range`.
    pub fn range<N: Into<f64> + Copy + Display>(
        &mut self,
        value: &Value,
        range: RangeInclusive<N>,
    ) -> Option<()> {
        let (least, most) = range.into_inner();
        match value {
            Value::Number(number)
                if self.origin == Origin::Configured
                    && !(least.into()..=most.into()).contains(&number.to_f64()) =>
            {
                self.reject(format!(
                    "Expected a number from {least} to {most}, not {number}."
                ))
            }
            _ => Some(()),
        }
    }

    /// Runs a rule about several arguments. The path of what it finds is relative to the current block.
    pub fn rule(&mut self, rule: impl FnOnce() -> Result<(), Diagnostic>) {
        if let Some(Err(mut diagnostic)) = (self.origin == Origin::Configured).then(rule) {
            let names_argument = diagnostic.summary == format!("Invalid {}", diagnostic.path);
            diagnostic.path.0.splice(0..0, self.path.iter().cloned());
            if names_argument {
                diagnostic.summary = format!("Invalid {}", diagnostic.path);
            }
            self.diagnostics.push(diagnostic);
        }
    }

    /// Runs a rule that only catches a name which has no effect. An ignored value may break it.
    pub fn typo_rule(&mut self, rule: impl FnOnce() -> Result<(), Diagnostic>) {
        if !self.allows_typos {
            self.rule(rule);
        }
    }
}

impl Model for () {
    fn block() -> Block {
        Block::default()
    }
    fn decode(_: &Value, _: &mut Decoder) -> Option<Self> {
        Some(())
    }
    fn encode(&self) -> Value {
        Value::Map(Default::default())
    }
}

/// A block that may be unknown without making its parent so.
#[derive(Clone, Debug)]
pub enum Known<M> {
    /// All of it is known.
    Yes(M),
    /// Some of it is not.
    NotYet(Value),
}

impl<M: Model> Model for Known<M> {
    fn block() -> Block {
        M::block()
    }
    fn decode(value: &Value, decoder: &mut Decoder) -> Option<Self> {
        M::decode(value, decoder)
            .map(Self::Yes)
            .or_else(|| (!value.is_known()).then(|| Self::NotYet(value.clone())))
    }
    fn encode(&self) -> Value {
        match self {
            Self::Yes(model) => model.encode(),
            Self::NotYet(value) => value.clone(),
        }
    }
}

/// How a field holds a nested block: `Vec<M>` repeats it, `Option<M>` tells whether it is there, and a
/// plain `M` reads an absent block as its defaults.
pub trait Nested: Sized {
    /// The block's model.
    type Body: Model;
    /// Whether the block may be repeated.
    const REPEATED: bool = false;
    /// As [`Model::decode`].
    fn decode(value: &Value, decoder: &mut Decoder) -> Option<Self>;
    /// As [`Model::encode`].
    fn encode(&self) -> Value;
}

impl<M: Model> Nested for M {
    type Body = M;
    fn decode(value: &Value, decoder: &mut Decoder) -> Option<Self> {
        <M as Model>::decode(value, decoder)
    }
    fn encode(&self) -> Value {
        Some(Model::encode(self))
            .filter(|value| !M::block().is_blank(value))
            .unwrap_or_default()
    }
}

impl<M: Model> Nested for Option<M> {
    type Body = M;
    fn decode(value: &Value, decoder: &mut Decoder) -> Option<Self> {
        if value.is_null() {
            Some(None)
        } else {
            <M as Model>::decode(value, decoder).map(Some)
        }
    }
    fn encode(&self) -> Value {
        self.as_ref().map_or(Value::Null, Model::encode)
    }
}

impl<M: Model> Nested for Vec<M> {
    type Body = M;
    const REPEATED: bool = true;
    fn decode(value: &Value, decoder: &mut Decoder) -> Option<Self> {
        decoder.list(value, <M as Model>::decode)
    }
    fn encode(&self) -> Value {
        Value::List(self.iter().map(Model::encode).collect())
    }
}
