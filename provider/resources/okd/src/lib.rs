//! An OKD cluster's own set-up: routes, operators, networking and monitoring.

mod cluster;
mod full_cluster;
mod ingress_certificate;
mod ingress_controller;
mod monitoring;
mod nmstate;
mod node_health;
mod olm;
mod route;
mod router;
mod search;

pub use cluster::ClusterFacts;
pub use ingress_certificate::IngressCertificate;
pub use monitoring::UserWorkloadMonitoring;
pub use nmstate::{Bond, Nmstate};
pub use node_health::{CHECK as NODE_HEALTH_CHECK, NodeHealth};
pub use olm::{CatalogSource, Operator};
pub use route::Route;
pub use router::Router;
