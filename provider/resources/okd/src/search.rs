//! Where a query finds each resource.

use crate::{
    Bond, CatalogSource, IngressCertificate, Nmstate, NodeHealth, Operator, Route, Router,
    UserWorkloadMonitoring,
};
use crate::{ingress_certificate, monitoring, nmstate, olm};
use harmony_engine::Searchable;
use harmony_kubernetes::backend::Scope;
use harmony_kubernetes::kinds;

impl Searchable for Bond {
    fn scope() -> Scope {
        Scope::Kind(nmstate::POLICY)
    }
}

impl Searchable for CatalogSource {
    fn scope() -> Scope {
        Scope::Kind(olm::CATALOG)
    }
}

impl Searchable for IngressCertificate {
    fn scope() -> Scope {
        Scope::Object(ingress_certificate::secret())
    }
}

impl Searchable for Nmstate {
    fn scope() -> Scope {
        Scope::Kind(nmstate::NMSTATE)
    }
}

impl Searchable for NodeHealth {
    fn scope() -> Scope {
        Scope::Kind(kinds::DAEMON_SET)
    }
}

impl Searchable for Operator {
    fn scope() -> Scope {
        Scope::Kind(olm::SUBSCRIPTION)
    }
}

impl Searchable for Route {
    fn scope() -> Scope {
        Scope::Kind(kinds::ROUTE)
    }
}

impl Searchable for Router {
    fn scope() -> Scope {
        Scope::Kind(kinds::CONFIG_MAP)
    }
}

impl Searchable for UserWorkloadMonitoring {
    fn scope() -> Scope {
        Scope::Object(monitoring::anchor())
    }
}
