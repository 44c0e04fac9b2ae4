//! A client for OCI registries, and the provider's logins to them.
//!
//! This is no backend of the engine. What a registry holds is named by its content, has no owner, and is never deleted.

mod block;
mod client;
mod credentials;
mod error;
mod repository;

pub use block::{Registries, RegistryBlock};
pub use client::{Client, Manifest, digest_of};
pub use repository::{Repository, Tag};
