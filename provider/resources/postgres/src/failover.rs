//! `harmony_postgres_failover`: one database at several sites, in CloudNativePG's distributed topology.
//!
//! It never takes the engine's plain commit, since what a site is given depends on what all sites show.
//! `observe` asks the instances, `decide` picks the next step, and `perform` takes it.

mod check;
mod decide;
#[cfg(test)]
mod exhaustive;
mod import;
mod observe;
mod perform;
mod placement;
mod refusal;
mod render;
mod replication;
mod report;
pub(super) mod role;
mod spec;
mod standbys;
mod steps;
mod store;
mod values;
mod watch;

pub use placement::parse_id;

use super::database::Database;
use super::{Facts, Postgres};
use harmony_engine::{
    Args, Change, Definition, Goal, Identity, Import, Inputs, Rendered, Report, ResourceType, Run,
    Step, imported,
};
use harmony_kubernetes::backend::{Kubernetes, Live};
use observe::Status;
use spec::{Outputs, Topology};
use std::time::Duration;
use tfplugin::{Diagnostic, Model, async_trait};

/// One PostgreSQL database at two or more sites, of which one takes writes and the others stream from it.
///
/// Changing `primary` is a switchover that loses nothing. [The runbook](../guides/postgres-runbook.md) covers that,
/// a disaster and the return from one.
#[derive(Model)]
#[tf(rule = can_replicate(database))]
pub struct PostgresFailover {
    #[tf(flatten)]
    database: Database,
}

fn can_replicate(database: &Database) -> Result<(), Diagnostic> {
    database
        .image
        .check_exposable("The sites replicate through Routes, which need")
}

impl Postgres for PostgresFailover {
    fn database(&self) -> &Database {
        &self.database
    }

    fn primary(topology: &Topology) -> &str {
        &topology.primary
    }
}

type FailoverRun<'a> = Run<'a, PostgresFailover>;

/// All arguments of the resource.
#[derive(Clone, Copy)]
struct Spec<'a> {
    topology: &'a Topology,
    database: &'a Database,
}

impl<'a> Spec<'a> {
    fn of(args: &'a Args<PostgresFailover>) -> Self {
        Self {
            topology: &args.placement,
            database: &args.resource.database,
        }
    }

    /// The arguments that were applied last; for a create, the new ones.
    fn before(run: &FailoverRun<'a>) -> Self {
        Self::of(run.prior.map_or(run.args, |prior| prior.args))
    }
}

#[async_trait]
impl Definition for PostgresFailover {
    const TYPE: ResourceType = ResourceType {
        upgraders: &[render::hide_stored_primaries],
        ..ResourceType::new(
            "harmony_postgres_failover",
            include_str!("failover/manual.md"),
        )
        .never_tainted()
    };
    type Placement = Topology;
    type Facts = Facts;
    type Status = Status;
    type Outputs = Outputs;

    fn identity(&self, _: &Facts) -> Identity {
        Identity::new(self.database.address()).within(Duration::from_secs(3600))
    }

    async fn discover(
        &self,
        cluster: &Kubernetes,
        facts: &mut Facts,
        goal: Goal,
    ) -> Result<(), Diagnostic> {
        facts.discover(&self.database, cluster, goal).await
    }

    async fn observe(&self, run: &mut FailoverRun<'_>) -> Result<(), Diagnostic> {
        observe::observe(run).await
    }

    fn check(&self, change: &mut Change<'_, '_, Self>) -> Result<(), Diagnostic> {
        check::check(
            Spec {
                topology: change.placement,
                database: &self.database,
            },
            change,
        )
    }

    /// A site as it is once the configured primary is in place.
    fn render(&self, inputs: &Inputs<'_, Self>) -> Rendered<Kubernetes> {
        let spec = Spec {
            topology: inputs.placement,
            database: &self.database,
        };
        let hosts = render::hosts(spec, inputs.all_facts).unwrap_or_default();
        let objects = render::settled(spec, &hosts, inputs.site, inputs.facts);
        Rendered {
            is_protected: self.database.deletion_protection,
            ..objects.into()
        }
    }

    fn next_step(&self, run: &FailoverRun<'_>) -> Result<Step<Self>, Diagnostic> {
        steps::next_step(run)
    }

    fn outputs(&self, run: &FailoverRun<'_>) -> Report<Outputs> {
        report::report(run)
    }

    fn arguments_of(&self, edited: &Live) -> Option<Self> {
        let mut database: Database =
            imported(&Database::import(&self.database.address(), edited)).ok()?;
        database.keep_fixed(&self.database);
        // The resource sets some parameters itself.
        let configured = &self.database.parameters;
        database
            .parameters
            .retain(|name, _| configured.contains_key(name));
        Some(Self { database })
    }

    async fn import(import: &mut Import<Self>) -> Result<Args<Self>, Diagnostic> {
        import::import(import).await
    }
}
