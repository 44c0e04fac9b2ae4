//! Create, which is also how a failed or killed create is resumed.

use super::decide::Goal;
use super::drive::Drive;
use super::sites::{Records, TIMEOUT, enrol, open};
use super::spec::Outputs;
use super::survey::{self, SiteConnection};
use super::{Args, NAME, plan, render, report};
use crate::Harmony;
use crate::lifecycle::layout::Layout;
use crate::lifecycle::{Live, adoption, imported, progress, stamps};
use crate::resources::postgres::database::Database;
use futures::future::{join_all, select_all, try_join_all};
use harmony_engine::adoption::{Adoption, Refusal};
use std::collections::BTreeMap;
use tfplugin::{Context, Diagnostic};

/// Looks at the sites, and judges what they have.
async fn adopt(
    cx: &Context<Harmony>,
    args: &Args,
    layouts: &[Layout],
    connections: &mut [SiteConnection],
) -> Result<Adoption, Refusal> {
    let (address, create) = (args.1.address(), adoption::create(&layouts[0], false)?);
    let mut has_waited = false;
    loop {
        join_all(
            connections
                .iter_mut()
                .map(|connection| connection.look(&address, None)),
        )
        .await;
        for connection in connections.iter() {
            connection.session()?;
            connection.is_itself()?;
        }
        let sites: Vec<_> = layouts
            .iter()
            .zip(connections.iter().map(|it| &it.live))
            .collect();
        let adopted = adoption::judge(&create, &sites)?;
        let found = async || {
            let fetch = async |connection: &SiteConnection| {
                Ok::<_, Diagnostic>(
                    Live::fetch(connection.session()?, survey::parts(&address)).await?,
                )
            };
            let lives = try_join_all(connections.iter().map(fetch)).await?;
            Ok(adoption::found(layouts.iter().zip(&lives)))
        };
        if !has_waited
            && create
                .refuse_running(&adoption::found(sites), &cx.stop, found)
                .await?
        {
            has_waited = true;
            continue;
        }
        for cluster in connections
            .iter()
            .map(SiteConnection::cluster)
            .filter(|it| !it.is_null())
        {
            plan::check_database(&imported(&Database::import(cluster))?, &args.1).map_err(
                |refusal| refusal.note("That is left from an earlier apply, and may hold data."),
            )?;
        }
        return Ok(adopted);
    }
}

pub async fn create(cx: &Context<Harmony>, args: &Args) -> Result<Outputs, Diagnostic> {
    let ((topology, database), address) = (args, args.1.address());
    let timeout = topology.timeouts.create.map_or(TIMEOUT, |span| span.0);
    let mut connections = open(
        cx,
        &Vec::from_iter(&topology.site),
        &Records::new(),
        Some(timeout),
    )
    .await;
    let home = connections
        .iter()
        .min_by_key(|connection| &connection.name)
        .ok_or_else(|| Diagnostic::bug("There is no site."))?;
    let reservation = cx
        .provider
        .clusters
        .reserve_new(&home.session()?.cluster, NAME, &address)
        .await?;
    let (owner_id, mut records) = (hex::encode(stamps::random()), Records::new());
    enrol(cx, args, &connections, &mut records, &owner_id).await?;
    let hosts = render::hosts(args, &records)?;
    let layouts: Vec<_> = topology
        .site
        .iter()
        .map(|site| report::layout(args, &hosts, site))
        .collect();
    let (_reservation, adopted) = match adopt(cx, args, &layouts, &mut connections).await {
        Err(refusal) if refusal.is_same_resource => {
            let reservation = reservation.after_destroy().await.ok_or(refusal.error)?;
            (
                reservation,
                adopt(cx, args, &layouts, &mut connections).await,
            )
        }
        adopted => (reservation, adopted),
    };
    let adopted = adopted.map_err(|refusal| refusal.error)?;
    adopted
        .warnings
        .iter()
        .for_each(|warning| cx.warn(warning.clone()));
    let (mut creating, mut heartbeats) = (BTreeMap::new(), Vec::new());
    for (connection, layout) in connections.iter_mut().zip(&layouts) {
        let (ownership, stamps) =
            adoption::begin(&adopted, &owner_id, layout, &mut connection.live);
        let session = connection.session.as_ref().map_err(Clone::clone)?;
        progress::claim(session, layout, &mut connection.live, &stamps).await?;
        heartbeats.push(Box::pin(progress::heartbeat(
            session.afterwards(),
            layout.anchor().cloned(),
            &owner_id,
        )));
        creating.insert(connection.name.clone(), (ownership, stamps));
    }

    let goal = Goal {
        primary: &topology.primary,
        previous: &topology.primary,
        creating: true,
        wait: topology.wait,
    };

    let mut drive = Drive {
        cx,
        args,
        before: args,
        goal,
        hosts,
        records,
        connections,
        creating,
        memory: Default::default(),
    };
    let finished = async {
        drive.run().await?;
        drive.finish().await
    };
    let finished = tokio::select! {
        finished = finished => finished,
        (never, ..) = select_all(heartbeats) => match never {},
    };
    if let Err(error) = finished {
        let sessions = drive
            .connections
            .iter()
            .zip(&layouts)
            .filter_map(|(it, layout)| Some((it.session().ok()?, layout)));
        join_all(sessions.map(|(session, layout)| progress::give_up(session, layout, &owner_id)))
            .await;
        let left: Vec<_> = drive
            .connections
            .iter()
            .filter(|connection| !connection.live.0.is_empty())
            .map(|connection| format!("{:?}", connection.name))
            .collect();
        let note = format!(
            "Left in place, and not in the state: {} and its objects at {}. The next apply adopts them and goes on.",
            database.name,
            left.join(" and ")
        );
        return Err(if left.is_empty() {
            error
        } else {
            error.note(note)
        });
    }

    Ok(report::outputs(
        args,
        &drive.hosts,
        &drive.connections,
        drive.records,
        None,
    ))
}
