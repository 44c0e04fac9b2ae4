//! The lifecycle of every resource, decided once: who owns an object, whether it may be deleted,
//! whether this is the right target, what `objects` shows and what a failure returns.
//!
//! A resource implements [`Definition`], and a cluster or firewall [`Backend`]. [`Managed`] joins
//! the two into what the CLI sees. `docs/guides/architecture.md` is the map.

mod adoption;
pub mod backend;
mod claims;
mod connections;
mod definition;
pub mod deletion;
mod identity;
mod imported;
mod list;
mod live_arguments;
mod lost;
mod moves;
mod object;
pub mod objects;
mod operations;
mod ownership;
mod placement;
mod plan;
mod private;
pub mod protection;
mod record;
mod reservation;
mod resource;
mod run;
mod search;
mod site;
mod state_move;
mod step;
#[cfg(test)]
mod tests;
pub mod types;

pub use adoption::HEARTBEAT_INTERVAL;
pub use backend::Backend;
pub use connections::{ConnectionBlock, Connections, Policy};
pub use definition::{
    Args, BackendOf, Definition, Identity, Inputs, Outputs, Rendered, Report, ResourceType,
};
pub use imported::imported;
pub use object::ObjectInfo;
pub use operations::{Import, ImportSite};
pub use ownership::Ownership;
pub use placement::{Placement, SiteChoice, Timeouts};
pub use plan::Change;
pub use record::{Record, Target, Tracking, random_bytes};
pub use resource::{Advisor, Managed, Prior};
pub use run::{Goal, Phase, Run};
pub use search::{Found, NamePart, Search, SearchQuery, Searchable};
pub use site::{SITE_TIMEOUT, Site};
pub use state_move::{Match, Mover, SourceObject};
pub use step::{Action, Step};

/// No panic leaves what these guard half changed.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}
