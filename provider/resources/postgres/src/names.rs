//! The kinds and names of a database's objects at one site.

use crate::database::SqlName;
use harmony_kubernetes::backend::Address;
use harmony_kubernetes::{Kind, ObjectRef, kinds};

const fn operators(name: &'static str) -> Kind {
    Kind {
        api_version: "postgresql.cnpg.io/v1",
        name,
    }
}

const fn prometheus(name: &'static str) -> Kind {
    Kind {
        api_version: "monitoring.coreos.com/v1",
        name,
    }
}

pub const CLUSTER: Kind = kinds::CNPG_CLUSTER;
pub const BACKUP: Kind = operators("Backup");
pub const DATABASE: Kind = operators("Database");
pub const OBJECT_STORE: Kind = Kind {
    api_version: "barmancloud.cnpg.io/v1",
    name: "ObjectStore",
};

/// The operator's label on the pods, claims and Backups of a Cluster. Its value is the Cluster's name.
pub const CLUSTER_LABEL: &str = "cnpg.io/cluster";
/// The label that has the operator act on changes to a Secret.
pub const RELOAD_LABEL: &str = "cnpg.io/reload";

/// The first three have the names that the operator uses.
pub struct Names {
    pub cluster: ObjectRef,
    pub authority: ObjectRef,
    pub application: ObjectRef,
    pub connection: ObjectRef,
    pub main_database: ObjectRef,
    pub pooler: ObjectRef,
    pub backup: StoreNames,
    pub restore: StoreNames,
    pub schedule: ObjectRef,
    pub pod_monitor: ObjectRef,
    pub alerts: ObjectRef,
}

/// An ObjectStore, and the Secret with its private CA.
pub struct StoreNames {
    pub store: ObjectRef,
    pub authority: ObjectRef,
}

impl Names {
    pub fn at(Address { namespace, name }: &Address) -> Self {
        let named = |kind: Kind, suffix: &str| kind.named(namespace, format!("{name}-{suffix}"));
        let store = |purpose: &str| StoreNames {
            store: named(OBJECT_STORE, purpose),
            authority: named(kinds::SECRET, &format!("{purpose}-store-ca")),
        };
        Self {
            cluster: CLUSTER.named(namespace, name),
            authority: named(kinds::SECRET, "ca"),
            application: named(kinds::SECRET, "app"),
            connection: named(kinds::SECRET, "connection"),
            main_database: named(DATABASE, "database"),
            pooler: named(operators("Pooler"), "pooler"),
            backup: store("backup"),
            restore: store("restore"),
            schedule: operators("ScheduledBackup").named(namespace, name),
            // The operator deletes a PodMonitor that has the Cluster's own name.
            pod_monitor: named(prometheus("PodMonitor"), "postgres"),
            alerts: named(prometheus("PrometheusRule"), "postgres"),
        }
    }

    pub fn role(&self, role: &SqlName) -> ObjectRef {
        let ObjectRef {
            namespace, name, ..
        } = &self.cluster;
        kinds::SECRET.named(namespace, format!("{name}-role-{}", role.in_object_names()))
    }

    pub fn extra_database(&self, database: &SqlName) -> ObjectRef {
        let ObjectRef {
            namespace, name, ..
        } = &self.main_database;
        DATABASE.named(namespace, format!("{name}-{}", database.in_object_names()))
    }
}

/// The host of the Service `rw`, `ro` or `pooler`.
pub fn service_host(Address { namespace, name }: &Address, service: &str) -> String {
    format!("{name}-{service}.{namespace}.svc")
}

/// The label selector for the pods, claims and Backups of the Cluster with this name.
pub fn selector(cluster: &str) -> String {
    format!("{CLUSTER_LABEL}={cluster}")
}
