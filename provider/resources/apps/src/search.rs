//! Where a query finds each resource.

use crate::argocd_application::APPLICATION;
use crate::{Application, KubernetesSecret, Manifest, NatsPki, Webapp};
use harmony_engine::Searchable;
use harmony_kubernetes::backend::Scope;
use harmony_kubernetes::kinds;
use harmony_kubernetes::kinds::ISSUER;

impl Searchable for Application {
    fn scope() -> Scope {
        Scope::Kind(APPLICATION)
    }
}

impl Searchable for KubernetesSecret {
    fn scope() -> Scope {
        Scope::Kind(kinds::SECRET)
    }
}

impl Searchable for Manifest {
    fn scope() -> Scope {
        Scope::AnyKind
    }
}

impl Searchable for NatsPki {
    fn scope() -> Scope {
        Scope::Kind(ISSUER)
    }
}

impl Searchable for Webapp {
    fn scope() -> Scope {
        Scope::Kind(kinds::SERVICE)
    }
}
