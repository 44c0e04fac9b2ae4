//! The resources on an OPNsense firewall, and the data source for its `config.xml`.

mod dhcp_hosts;
mod haproxy;
mod name;
mod okd_loadbalancer;
mod opnsense_config;
mod pxe;
mod search;
#[cfg(test)]
mod tests;

pub use dhcp_hosts::DhcpHosts;
pub use haproxy::Haproxy;
pub use okd_loadbalancer::{NODE_HEALTH_CHECK, OkdLoadBalancer};
pub use opnsense_config::OpnsenseConfig;
pub use pxe::Pxe;
