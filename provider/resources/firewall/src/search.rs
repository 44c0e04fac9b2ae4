//! Where a query finds each resource.

use crate::{DhcpHosts, Haproxy, OkdLoadBalancer, Pxe, dhcp_hosts, haproxy, okd_loadbalancer, pxe};
use harmony_engine::Searchable;
use harmony_opnsense::backend::Scope;

impl Searchable for DhcpHosts {
    fn scope() -> Scope {
        Scope {
            services: dhcp_hosts::SERVICES,
            mark_type: dhcp_hosts::MARK_TYPE,
        }
    }
}

impl Searchable for Haproxy {
    fn scope() -> Scope {
        Scope {
            services: haproxy::SERVICES,
            mark_type: haproxy::MARK_TYPE,
        }
    }
}

impl Searchable for OkdLoadBalancer {
    fn scope() -> Scope {
        Scope {
            services: okd_loadbalancer::SERVICES,
            mark_type: okd_loadbalancer::MARK_TYPE,
        }
    }
}

impl Searchable for Pxe {
    fn scope() -> Scope {
        Scope {
            services: pxe::SERVICES,
            mark_type: pxe::MARK_TYPE,
        }
    }
}
