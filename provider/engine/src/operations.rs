//! The operations that use a connection.

mod create;
mod destroy;
mod import;
mod outdated;
mod refresh;
mod update;

pub(crate) use create::{create, replacement_refusal};
pub(crate) use destroy::destroy;
pub use import::{Import, ImportSite};
pub(crate) use import::{import, observe_imported};
pub(crate) use outdated::{has_outdated_facts, outdated};
pub(crate) use refresh::refresh;
pub(crate) use update::update;
