//! Where a query finds each resource.

use harmony_engine::Searchable;
use harmony_opnsense::Scope;

impl Searchable for crate::DhcpHosts {
    fn scope() -> &'static Scope {
        &crate::dhcp_hosts::SCOPE
    }
}

impl Searchable for crate::Dns {
    fn scope() -> &'static Scope {
        &crate::dns::SCOPE
    }
}

impl Searchable for crate::Haproxy {
    fn scope() -> &'static Scope {
        &crate::haproxy::SCOPE
    }
}

impl Searchable for crate::OkdLoadBalancer {
    fn scope() -> &'static Scope {
        &crate::okd_loadbalancer::SCOPE
    }
}

impl Searchable for crate::OpnsenseCertificate {
    fn scope() -> &'static Scope {
        &crate::certificate::SCOPE
    }
}

impl Searchable for crate::Pxe {
    fn scope() -> &'static Scope {
        &crate::pxe::SCOPE
    }
}

impl Searchable for crate::Rules {
    fn scope() -> &'static Scope {
        &crate::rules::SCOPE
    }
}

impl Searchable for crate::VirtualIp {
    fn scope() -> &'static Scope {
        &crate::virtual_ip::SCOPE
    }
}
