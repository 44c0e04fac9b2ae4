//! Where a query finds each resource.

use crate::{BackupPlugin, CLUSTER, PostgresCluster, PostgresFailover, plugin};
use harmony_engine::Searchable;
use harmony_kubernetes::backend::Scope;

impl Searchable for PostgresCluster {
    fn scope() -> Scope {
        Scope::Kind(CLUSTER)
    }
}

impl Searchable for PostgresFailover {
    fn scope() -> Scope {
        Scope::Kind(CLUSTER)
    }
}

impl Searchable for BackupPlugin {
    fn scope() -> Scope {
        Scope::Object(plugin::anchor())
    }
}
