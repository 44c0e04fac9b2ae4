//! The engine's [`backend`] for Kubernetes, and the client beneath it: connect, observe, apply, wait
//! and delete.
//!
//! [`connect`] turns settings into a [`Cluster`]. Each operation then opens a [`Session`] on it, which retries
//! transient faults until its deadline and ends at once on Ctrl-C. Objects are JSON, read through [`Object`].
//! Statuses are read into types.

pub mod backend;
mod bulk;
pub mod connect;
mod discovery;
mod error;
pub mod fields;
mod listing;
pub mod names;
pub mod node;
mod object;
mod quantity;
mod session;
mod status;
mod tls_secret;
pub mod types;
mod verbs;
pub mod wait;

pub use discovery::SCC_GROUP;
pub use error::{Error, ErrorKind};
use object::pod_template_mut;
pub use object::{BadKey, Kind, Object, ObjectRef, image_tag, kinds, pod_template, used_by_pod};
pub use quantity::{BadQuantity, Quantity};
use session::PARALLEL_REQUESTS;
pub use session::{Cluster, Session};
pub use status::{StatusCondition, explanation, read_status};
use verbs::{CONFLICT_ATTEMPTS, Deletion};
