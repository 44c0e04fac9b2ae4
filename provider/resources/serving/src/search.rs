//! Where a query finds each resource.

use crate::{Gateway, Vllm};
use harmony_engine::Searchable;
use harmony_kubernetes::backend::Scope;
use harmony_kubernetes::kinds;

impl Searchable for Vllm {
    fn scope() -> Scope {
        Scope::Kind(kinds::SERVICE)
    }
}

impl Searchable for Gateway {
    fn scope() -> Scope {
        Scope::Kind(kinds::SERVICE)
    }
}
