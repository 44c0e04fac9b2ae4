//! Plugin protocol 6 for OpenTofu and Terraform.
//!
//! A provider describes its arguments with [`derive@Model`], implements [`Resource`], [`DataSource`] or
//! [`Function`] on typed values, lists them in a [`Catalog`] and calls [`serve`]. Defaults, unknown values,
//! replacement and the CLI's consistency rules are handled here, on the [`Value`] tree.

mod catalog;
pub mod codec;
mod diagnostic;
pub mod docs;
mod field;
mod handler;
mod list;
mod model;
mod path;
mod plan;
mod process;
mod provider;
mod rpc;
pub mod schema;
mod types;
mod value;

pub use async_trait::async_trait;
pub use catalog::Catalog;
pub use diagnostic::{Diagnostic, Severity};
pub use field::{Field, Parsed};
pub use list::{ListResource, Listed};
pub use model::{Decoder, Known, Model, Nested};
pub use path::{Path, Step};
pub use plan::{Draft, Plan, UNKNOWN_SECRET};
pub use process::serve;
pub use provider::{
    Action, Context, DataSource, Failed, Function, Provider, Provides, Resource, ShowProgress,
    SourceState, State, Update,
};
pub use tfplugin_derive::{Choice, Model};
pub use tokio_util::sync::CancellationToken;
pub use types::Type;
pub use value::{Number, Value};

/// No panic leaves what these guard half changed.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}

// The derive names this crate, which its own tests use.
#[cfg(test)]
extern crate self as tfplugin;
