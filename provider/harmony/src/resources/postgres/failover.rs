//! `harmony_postgres_failover`: one database at several sites, in CloudNativePG's distributed topology.
//!
//! Its steps depend on live state, so it is no blueprint. `decide` says what to do next and `drive` does it, with the
//! lifecycle's own writing, ownership and comparison for each site.

mod create;
mod decide;
mod drive;
#[cfg(test)]
mod exhaustive;
mod existing;
mod import;
mod plan;
mod refusal;
mod render;
mod replication;
mod report;
pub(super) mod role;
mod secrets;
mod sites;
mod spec;
mod survey;
mod watch;

use super::database::Database;
use crate::Harmony;
use crate::lifecycle::Address;
use spec::{Outputs, Topology};
use tfplugin::{Context, Diagnostic, Failed, Plan, Resource, State, async_trait};

const NAME: &str = "harmony_postgres_failover";

type Args = (Topology, Database);

fn id((topology, database): &Args) -> String {
    let mut sites: Vec<_> = topology.site.iter().collect();
    sites.sort_by_key(|site| &site.name);
    database.address().id(Some(
        &sites
            .iter()
            .map(|site| site.cluster())
            .collect::<Vec<_>>()
            .join(","),
    ))
}

/// The clusters and the address in the id of either resource.
pub fn parse_id(id: &str) -> Result<(Vec<String>, Address), Diagnostic> {
    let (clusters, address) = Address::parse(id, true)?;
    Ok((
        clusters
            .iter()
            .flat_map(|clusters| clusters.split(','))
            .map(Into::into)
            .collect(),
        address,
    ))
}

pub struct PostgresFailover;

/// A failed create returns no state, and a failed update the prior one: the sites themselves say how far it came.
#[async_trait]
impl Resource for PostgresFailover {
    const NAME: &'static str = NAME;
    const MANUAL: &'static str = include_str!("failover/manual.md");
    type Provider = Harmony;
    type Args = Args;
    type Outputs = Outputs;

    async fn plan(cx: &Context<Harmony>, plan: &mut Plan<'_, Self>) -> Result<(), Diagnostic> {
        plan::plan(cx, plan).await
    }

    async fn plan_destroy(_: &Context<Harmony>, prior: &State<Self>) -> Result<(), Diagnostic> {
        plan::refuse_loss(prior, "Destroying the resource")
    }

    async fn create(
        cx: &Context<Harmony>,
        args: &Args,
        _: &mut Vec<u8>,
    ) -> Result<Outputs, Failed<Outputs>> {
        Ok(create::create(cx, args).await?)
    }

    async fn read(
        cx: &Context<Harmony>,
        state: State<Self>,
    ) -> Result<Option<State<Self>>, Diagnostic> {
        existing::read(cx, state).await
    }

    async fn update(
        cx: &Context<Harmony>,
        prior: &State<Self>,
        args: &Args,
    ) -> Result<Outputs, Failed<Outputs>> {
        Ok(existing::update(cx, prior, args).await?)
    }

    async fn delete(cx: &Context<Harmony>, prior: &State<Self>) -> Result<(), Diagnostic> {
        // The plan has not asked if the instance is tainted or replaced with -replace.
        Self::plan_destroy(cx, prior).await?;
        existing::delete(cx, prior).await
    }

    async fn import(cx: &Context<Harmony>, id: &str) -> Result<State<Self>, Diagnostic> {
        import::import(cx, id).await
    }
}
