//! PostgreSQL on CloudNativePG: one Cluster, or several sites of one database.
//!
//! `database` has the arguments of both resources, and `render` the objects of one site. Each feature that both have
//! is one module, with its arguments, objects, waits and steps.

mod advice;
mod authority;
mod backup;
mod check_job;
mod cluster;
mod connection;
mod credentials;
mod database;
mod databases;
mod destroy;
mod failover;
mod health;
mod logs;
mod monitoring;
mod names;
mod password;
mod plugin;
mod pooler;
mod primary;
mod render;
mod roles;
mod scheduling;
mod search;
mod startup;
mod status;
mod steps;
mod storage;
mod synchronous;
mod upgrade;

pub use backup::BackupNow;
pub use cluster::PostgresCluster;
pub use credentials::PostgresCredentials;
pub use failover::PostgresFailover;
pub use plugin::BackupPlugin;

use harmony_engine::Goal;
use harmony_kubernetes::backend::actions::OnKubernetes;
use harmony_kubernetes::backend::{Error, Kubernetes, Operator};
use names::{CLUSTER, Names};
use serde::{Deserialize, Serialize};
use tfplugin::Diagnostic;

const PORT: u16 = 5432;

/// 1.26.1 is the first that can clone through a Route.
const OPERATOR: Operator = Operator {
    title: "CloudNativePG",
    selector: "app.kubernetes.io/name=cloudnative-pg",
    least: [1, 26, 1],
    install: "Install or upgrade the CloudNativePG operator, from OperatorHub or from its release manifest.",
};

/// Either resource that runs a database.
pub trait Postgres: OnKubernetes {
    /// The arguments that both have.
    fn database(&self) -> &database::Database;

    /// The name of the site that is to take writes.
    fn primary(placement: &Self::Placement) -> &str;
}

/// What rendering needs to know beyond the arguments, at one site.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Facts {
    /// The `public_domain` of the cluster's block.
    public_domain: Option<String>,
    /// Set, and empty, if a hand-made Cluster was bootstrapped in a way that ours would contradict.
    own_bootstrap: Option<String>,
    /// Set, and empty, if the Cluster was made by hand and imported. It then keeps its own `enablePDB`.
    hand_made: Option<String>,
    /// Set, and empty, until a create has restored its data. The restore's objects are then among those that it adopts.
    restoring: Option<String>,
}

impl Facts {
    /// A domain that leaves the provider block stays in the facts, so that no host changes by accident.
    fn learn_domain(&mut self, cluster: &Kubernetes) {
        if cluster.public_domain.is_some() {
            self.public_domain = cluster.public_domain.clone();
        }
    }

    /// Also refuses a cluster that lacks a new enough operator, unless this is an import.
    async fn discover(
        &mut self,
        database: &database::Database,
        cluster: &Kubernetes,
        goal: Goal,
    ) -> Result<(), Diagnostic> {
        self.learn_domain(cluster);
        self.restoring = (goal == Goal::Create && database.restore.is_some()).then(String::new);
        match goal {
            Goal::Import => Ok(()),
            _ => require_operator(cluster, "name").await,
        }
    }
}

async fn require_operator(cluster: &Kubernetes, argument: &'static str) -> Result<(), Diagnostic> {
    let served = cluster.session.await_kind(&CLUSTER.all("")).await;
    served.map_err(|error| {
        Error::Refused(argument, error).advised(&[advice::install_operator(argument)])
    })?;
    Ok(OPERATOR.check(&cluster.session).await?)
}
