//! Where a query finds each resource.

use crate::Vllm;
use harmony_kubernetes::backend::Scope;
use harmony_kubernetes::kinds;
use harmony_engine::Searchable;

impl Searchable for Vllm {
    fn scope() -> Scope {
        Scope::Kind(kinds::SERVICE)
    }
}
