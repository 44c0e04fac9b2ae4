//! One module for each resource.

pub mod argocd_application;
pub mod dhcp_hosts;
pub mod haproxy;
pub mod ingress_certificate;
pub mod manifest;
pub mod monitoring;
pub mod nats_pki;
pub mod nmstate;
pub mod node_health;
pub mod okd_loadbalancer;
pub mod olm;
pub mod postgres;
pub mod pxe;
pub mod route;
pub mod vllm;
pub mod webapp;
