//! Functions.

use super::{Typed, known};
use crate::schema::{Attribute, Block};
use crate::{Diagnostic, Field, Function, Value};

pub(crate) trait FunctionHandler: Send + Sync {
    /// Its attributes are the parameters.
    fn block(&self) -> &Block;
    fn result(&self) -> Attribute;
    fn call(&self, arguments: &Value) -> Result<Value, Diagnostic>;
}

impl<F: Function> FunctionHandler for Typed<F> {
    fn block(&self) -> &Block {
        self.block_of::<F::Args, ()>()
    }

    fn result(&self) -> Attribute {
        Attribute {
            output: true,
            required: false,
            ..Attribute::of::<F::Output>("result", "The result.")
        }
    }

    fn call(&self, arguments: &Value) -> Result<Value, Diagnostic> {
        Ok(F::call(known(arguments)?)?.encode())
    }
}
