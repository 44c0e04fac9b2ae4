//! PostgreSQL on CloudNativePG: one Cluster, or several sites of one database.

mod cluster;
mod credentials;
mod database;
mod failover;
mod health;
mod render;

pub use cluster::PostgresCluster;
pub use credentials::PostgresCredentials;
pub use failover::PostgresFailover;

use crate::lifecycle::{Address, Operator};
use harmony_kubernetes::{Kind, ObjectRef, kinds};

const CLUSTER: Kind = Kind {
    api_version: "postgresql.cnpg.io/v1",
    name: "Cluster",
};
const PORT: u16 = 5432;

/// 1.26.1 is the first that can clone through a Route.
const OPERATOR: Operator = Operator {
    title: "CloudNativePG",
    selector: "app.kubernetes.io/name=cloudnative-pg",
    least: [1, 26, 1],
    install: "Install or upgrade the CloudNativePG operator, from OperatorHub or from its release manifest.",
};

/// The objects of one Cluster, under the names that the operator uses.
struct Names {
    cluster: ObjectRef,
    authority: ObjectRef,
    application: ObjectRef,
}

impl Names {
    fn at(Address { namespace, name }: &Address) -> Self {
        Self {
            cluster: CLUSTER.named(namespace, name),
            authority: kinds::SECRET.named(namespace, format!("{name}-ca")),
            application: kinds::SECRET.named(namespace, format!("{name}-app")),
        }
    }
}

/// The host of the Service `rw` or `ro`.
fn service_host(Address { namespace, name }: &Address, service: &str) -> String {
    format!("{name}-{service}.{namespace}.svc")
}

fn ca_certificate(secret: &serde_json::Value) -> Option<String> {
    harmony_kubernetes::Object::secret_text(secret, "ca.crt")
}
