//! Carries values between the wire's tree and the typed traits of [`crate::provider`].

mod action;
mod function;
mod list;
mod lookup;
mod resource;

pub(crate) use action::ActionHandler;
pub(crate) use function::FunctionHandler;
pub(crate) use list::ListHandler;
pub(crate) use lookup::LookupHandler;
pub(crate) use resource::{Instance, ResourceHandler};

use crate::schema::Block;
use crate::{Decoder, Diagnostic, Model, Severity, Value};
use std::marker::PhantomData;
use std::sync::OnceLock;

/// The handler for `T`. Its schema is built on first use, since most processes touch few types.
pub(crate) struct Typed<T> {
    block: OnceLock<Block>,
    handled: PhantomData<T>,
}

impl<T> Default for Typed<T> {
    fn default() -> Self {
        Self {
            block: OnceLock::new(),
            handled: PhantomData,
        }
    }
}

impl<T> Typed<T> {
    fn block_of<Args: Model, Outputs: Model>(&self) -> &Block {
        self.block
            .get_or_init(|| Args::block().with_outputs(Outputs::block()))
    }
}

/// Checks configuration and gives its model, if all is known. Warnings are dropped, and all errors but the
/// first: validation has shown them.
pub(crate) fn checked<M: Model>(config: &Value) -> Result<Option<M>, Diagnostic> {
    let (model, diagnostics) = Decoder::check(config);
    diagnostics
        .into_iter()
        .find(|diagnostic| diagnostic.severity == Severity::Error)
        .map_or(Ok(model), Err)
}

/// As [`checked`], where the CLI has promised known values.
fn known<M: Model>(config: &Value) -> Result<M, Diagnostic> {
    checked(config)?
        .ok_or_else(|| Diagnostic::bug("The CLI sent an unknown argument where all must be known."))
}

/// `value`, with its outputs set to `outputs`.
fn with_outputs(mut value: Value, outputs: &impl Model) -> Value {
    if let (Value::Map(members), Value::Map(outputs)) = (&mut value, outputs.encode()) {
        members.extend(outputs);
    }
    value
}
