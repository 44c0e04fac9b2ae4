//! Read, update and delete: the operations that start from state.

use super::decide::Goal;
use super::drive::Drive;
use super::sites::{TIMEOUT, enrol, open};
use super::spec::Outputs;
use super::survey::{self, SITE_TIMEOUT, SiteConnection};
use super::{Args, NAME, PostgresFailover, plan, render, report};
use crate::Harmony;
use crate::lifecycle::Removal;
use crate::lifecycle::record::Target;
use futures::future::join_all;
use tfplugin::{Context, Diagnostic, State};

pub async fn read(
    cx: &Context<Harmony>,
    mut state: State<PostgresFailover>,
) -> Result<Option<State<PostgresFailover>>, Diagnostic> {
    let (args, mut records, address) = (
        &state.args,
        state.outputs.record.clone(),
        state.args.1.address(),
    );
    let mut connections = open(cx, &Vec::from_iter(&args.0.site), &records, None).await;
    join_all(
        connections
            .iter_mut()
            .map(|connection| connection.look(&address, Some(SITE_TIMEOUT))),
    )
    .await;
    for (connection, site) in connections.iter_mut().zip(&args.0.site) {
        let Some(record) = records.get_mut(&connection.name) else {
            continue;
        };
        let displaced = connection
            .confirm(record, cx.provider.clusters.allow_target_change, site.lost)
            .await?;
        displaced.into_iter().for_each(|error| {
            cx.warn(
                error
                    .into_warning()
                    .note(format!("It is at site {:?}.", connection.name)),
            )
        });
        let Ok(session) = &connection.session else {
            continue;
        };
        if cx.provider.clusters.allow_target_change
            && connection.live.is_elsewhere(session, record).await?
        {
            cx.warn(cx.provider.clusters.left_behind(
                format!("Site {:?} of {address}", connection.name),
                &record.target,
            ));
        }
        record.prune_imported(&connection.live);
        cx.provider.clusters.note_domain(session, &mut record.facts);
        if record.target.server != session.cluster.connection.server || connection.live.0.is_empty()
        {
            record.target = Target::of(session).await?;
        }
    }
    // A Route or a Secret keeps it in the state, so that a destroy that was cut short can go on.
    if connections
        .iter()
        .all(|connection| connection.session.is_ok() && connection.live.0.is_empty())
    {
        return Ok(None);
    }
    survey::probe(&mut connections).await;
    report::warn(cx, args, &connections);
    state.outputs = report::outputs(
        args,
        &render::hosts(args, &records)?,
        &connections,
        records,
        Some(&state.outputs),
    );
    Ok(Some(state))
}

pub async fn update(
    cx: &Context<Harmony>,
    prior: &State<PostgresFailover>,
    args: &Args,
) -> Result<Outputs, Diagnostic> {
    let (topology, before) = (&args.0, &prior.args);
    let sites: Vec<_> = topology
        .site
        .iter()
        .chain(
            before
                .0
                .site
                .iter()
                .filter(|site| topology.site(&site.name).is_none()),
        )
        .collect();
    let mut records = prior.outputs.record.clone();
    let connections = open(
        cx,
        &sites,
        &records,
        Some(topology.timeouts.update.map_or(TIMEOUT, |span| span.0)),
    )
    .await;
    let owner_id = records
        .values()
        .next()
        .map(|record| record.owner_id.clone())
        .unwrap_or_default();
    enrol(cx, args, &connections, &mut records, &owner_id).await?;
    let mut hosts = render::hosts(before, &records)?;
    hosts.extend(render::hosts(args, &records)?);
    let creating = plan::has_no_database(prior);
    let goal = Goal {
        primary: &topology.primary,
        previous: &before.0.primary,
        creating,
        wait: topology.wait,
    };
    let mut drive = Drive {
        cx,
        args,
        before,
        goal,
        hosts,
        records,
        connections,
        creating: Default::default(),
        memory: Default::default(),
    };
    if !args.1.deletion_protection {
        drive.look().await?;
        let is_allowed = harmony_engine::adoption::is_allowed_by_environment()?;
        for (connection, site) in drive.connections.iter().zip(&topology.site) {
            let unprotected =
                report::layout(args, &drive.hosts, site).unprotected(&connection.live);
            harmony_engine::protection::refuse_lowering_after_import(
                &drive.rights(&site.name)?.0,
                unprotected.iter(),
                is_allowed,
            )?;
        }
    }
    drive.run().await?;
    drive.finish().await?;
    for connection in drive
        .connections
        .iter()
        .filter(|connection| connection.session.is_err())
    {
        topology
            .site(&connection.name)
            .filter(|site| plan::is_rebuilt(prior, site))
            .map_or(Ok(()), |site| plan::out_of_reach(topology, site))?;
    }

    for index in topology.site.len()..drive.connections.len() {
        match drive.connections[index].session {
            Ok(_) => {
                drive
                    .delete_objects(
                        index,
                        &survey::parts(&args.1.address()),
                        Removal::Unwanted,
                        topology.wait,
                    )
                    .await?
            }
            Err(_) => cx.warn(forgotten(&drive.connections[index])),
        }
    }
    drive
        .records
        .retain(|name, _| topology.site(name).is_some());
    report::warn(cx, args, &drive.connections);
    Ok(report::outputs(
        args,
        &drive.hosts,
        &drive.connections,
        drive.records,
        Some(&prior.outputs),
    ))
}

fn forgotten(connection: &SiteConnection) -> Diagnostic {
    let detail = "It is lost and does not answer, so nothing was deleted there. If it comes back, it may take writes: delete its Cluster by hand.";
    Diagnostic::warning(
        format!("Site {:?} was only forgotten", connection.name),
        detail,
    )
}

pub async fn delete(
    cx: &Context<Harmony>,
    prior: &State<PostgresFailover>,
) -> Result<(), Diagnostic> {
    let (args, records, address) = (&prior.args, &prior.outputs.record, prior.args.1.address());
    let mut connections = open(
        cx,
        &Vec::from_iter(&args.0.site),
        records,
        Some(args.0.timeouts.delete()),
    )
    .await;
    let is_lost = |site: &super::spec::Site| {
        site.lost
            || cx
                .provider
                .clusters
                .refuse_lost(Some(site.cluster()))
                .is_err()
    };
    let home = connections
        .iter()
        .min_by_key(|connection| &connection.name)
        .and_then(|connection| connection.session.as_ref().ok());
    let _reservation = futures::future::OptionFuture::from(
        home.map(|home| cx.provider.clusters.reserve(&home.cluster, NAME, &address)),
    )
    .await;
    join_all(
        connections
            .iter_mut()
            .zip(&args.0.site)
            .map(|(connection, site)| {
                connection.look(&address, is_lost(site).then_some(SITE_TIMEOUT))
            }),
    )
    .await;
    // Nothing is deleted until every site is accounted for.
    for (connection, site) in connections.iter_mut().zip(&args.0.site) {
        connection.is_itself()?;
        match (&connection.session, records.get(&connection.name)) {
            (Ok(session), Some(record)) => {
                let confirmed = connection
                    .live
                    .confirm_target(session, record, cx.provider.clusters.allow_target_change)
                    .await;
                confirmed.or_else(|error| if site.lost { Ok(()) } else { Err(error) })?;
                connection
                    .live
                    .0
                    .retain(|reference, object| record.owns(reference, object));
            }
            (Err(error), _) if !is_lost(site) => {
                return Err(error
                    .clone()
                    .note("If this site is gone for good, apply `lost = true` on it first."));
            }
            _ => cx.warn(forgotten(connection)),
        }
    }
    let hosts = render::hosts(args, records)?;
    let mut sites = Vec::new();
    for (connection, site) in connections.iter_mut().zip(&args.0.site) {
        let Some(record) = records
            .get(&connection.name)
            .filter(|_| !connection.live.0.is_empty())
        else {
            continue;
        };
        let (layout, ownership) = (
            report::layout(args, &hosts, site),
            record.ownership(args.1.deletion_protection),
        );
        let objects: Vec<_> = connection
            .live
            .0
            .iter()
            .map(|(reference, object)| layout.info(reference, object))
            .collect();
        harmony_engine::deletion::refuse_loss(&objects, &ownership)?;
        sites.push((connection, layout, ownership));
    }
    sites.sort_by_key(|(connection, ..)| connection.writes());
    let doomed: Vec<_> = survey::parts(&address).into_iter().rev().collect();
    for (connection, layout, ownership) in sites {
        connection
            .delete(&doomed, &layout, &ownership, Removal::Unwanted, args.0.wait)
            .await?;
    }
    Ok(())
}
