//! PostgreSQL on CloudNativePG: one Cluster, or several sites of one database.

mod cluster;
mod credentials;
mod database;
mod failover;
mod health;
mod render;
mod search;
mod status;

pub use cluster::PostgresCluster;
pub use credentials::PostgresCredentials;
pub use failover::PostgresFailover;

use harmony_engine::Goal;
use harmony_kubernetes::backend::{Address, Error, Kubernetes, Operator};
use harmony_kubernetes::{Kind, ObjectRef, kinds};
use serde::{Deserialize, Serialize};
use tfplugin::Diagnostic;

const CLUSTER: Kind = kinds::CNPG_CLUSTER;
const PORT: u16 = 5432;

/// 1.26.1 is the first that can clone through a Route.
const OPERATOR: Operator = Operator {
    title: "CloudNativePG",
    selector: "app.kubernetes.io/name=cloudnative-pg",
    least: [1, 26, 1],
    install: "Install or upgrade the CloudNativePG operator, from OperatorHub or from its release manifest.",
};

/// What rendering needs to know beyond the arguments, at one site.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Facts {
    /// The `public_domain` of the cluster's block.
    public_domain: Option<String>,
    /// Set, and empty, if a hand-made Cluster was bootstrapped in a way that ours would contradict.
    own_bootstrap: Option<String>,
}

impl Facts {
    /// A domain that leaves the provider block stays in the facts, so that no host changes by accident.
    fn learn_domain(&mut self, cluster: &Kubernetes) {
        if cluster.public_domain.is_some() {
            self.public_domain = cluster.public_domain.clone();
        }
    }

    /// Also refuses a cluster that lacks a new enough operator, unless this is an import.
    async fn discover(&mut self, cluster: &Kubernetes, goal: Goal) -> Result<(), Diagnostic> {
        self.learn_domain(cluster);
        if goal == Goal::Import {
            return Ok(());
        }
        let served = cluster.session.await_kind(&CLUSTER.all("")).await;
        served.map_err(|error| Error::Refused("name", error).advised(&database::advice()))?;
        Ok(OPERATOR.check(&cluster.session).await?)
    }
}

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
