//! The resources on an OPNsense firewall, and the data source for its `config.xml`.

mod certificate;
mod dhcp_hosts;
mod dns;
mod haproxy;
mod name;
mod okd_loadbalancer;
mod opnsense_config;
mod pass_on;
mod pxe;
mod rules;
mod search;
#[cfg(test)]
mod tests;
mod virtual_ip;

pub use certificate::OpnsenseCertificate;
pub use dhcp_hosts::DhcpHosts;
pub use dns::Dns;
pub use haproxy::Haproxy;
pub use okd_loadbalancer::{NODE_HEALTH_CHECK, OkdLoadBalancer};
pub use opnsense_config::OpnsenseConfig;
pub use pxe::Pxe;
pub use rules::Rules;
pub use virtual_ip::VirtualIp;
