//! The harmony provider: its block, and the catalogue of all that it offers.
//! `docs/guides/architecture.md` is the map of the crates.

mod provider;

pub use provider::Harmony;
