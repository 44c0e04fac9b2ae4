//! Create, which is also how a failed or killed create is resumed.

use super::decide::Goal;
use super::drive::Drive;
use super::render::{self, Hosts, Shared};
use super::role::Role;
use super::sites::{Records, TIMEOUT, enrol, open};
use super::spec::Outputs;
use super::survey::SiteConnection;
use super::{Args, NAME, plan, report};
use crate::Harmony;
use crate::lifecycle::adoption::{self, Found};
use crate::lifecycle::record::fingerprints;
use crate::lifecycle::{imported, stamps};
use crate::resources::postgres::database::Database;
use futures::future::join_all;
use std::collections::BTreeMap;
use std::time::Duration;
use tfplugin::{Context, Diagnostic};

/// Gives the owner id of what a create may take over, and whether that is unfinished.
fn adopt(
    args: &Args,
    hosts: &Hosts,
    connections: &mut [SiteConnection],
    timeout: Duration,
) -> Result<Option<(String, bool)>, Diagnostic> {
    let mut adopted: Option<(String, bool)> = None;
    let youngest_only = connections
        .iter()
        .any(|connection| !connection.cluster().is_null())
        .then_some(timeout);
    for (connection, site) in connections.iter_mut().zip(&args.0.site) {
        connection.is_itself()?;
        let cluster = connection.cluster().clone();
        let layout = render::layout(
            args,
            hosts,
            site,
            (&Role::of(&cluster), &cluster),
            &Shared::default(),
        );
        if let Found::Adoptable {
            owner_id,
            unfinished,
        } = adoption::judge(&layout, &mut connection.live, youngest_only)?
        {
            adopted = Some((owner_id, unfinished && adopted.is_none_or(|(_, all)| all)));
        }
        if !cluster.is_null() {
            let existing = imported(&Database::import(&cluster))?;
            plan::check_database(&existing, &args.1).map_err(|refusal| {
                refusal.note("That is left from an earlier apply, and may hold data.")
            })?;
        }
    }
    Ok(adopted)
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
    let _reservation = cx
        .provider
        .clusters
        .reserve_new(&home.session()?.cluster, NAME, &address)
        .await?;
    let (owner_id, mut records) = (hex::encode(stamps::random()), Records::new());
    enrol(cx, args, &connections, &mut records, &owner_id).await?;
    let hosts = render::hosts(args, &records)?;
    join_all(
        connections
            .iter_mut()
            .map(|connection| connection.look(&address, None)),
    )
    .await;
    connections
        .iter()
        .try_for_each(|connection| connection.session().map(drop))?;

    let adopted = adopt(args, &hosts, &mut connections, timeout)?;
    if adopted.is_some() {
        let detail = "They come from an apply that did not finish, or from one with the same arguments. This resource takes them over.";
        cx.warn(Diagnostic::warning(
            format!("Adopting the existing objects of {address}"),
            detail,
        ));
        // Until the end they keep the owner that they have, which after a killed adoption differs from object to object.
        for connection in &connections {
            let Some(record) = records.get_mut(&connection.name) else {
                continue;
            };
            record.imported = fingerprints(&connection.live.0);
            if let Some(object) = connection.live.0.values().next() {
                record.owner_id = stamps::owner(object).to_owned();
            }
        }
    }
    let goal = Goal {
        primary: &topology.primary,
        previous: &topology.primary,
        creating: true,
        wait: topology.wait,
    };
    let unfinished = adopted.is_none_or(|(_, unfinished)| unfinished);
    let mut drive = Drive {
        cx,
        args,
        before: args,
        goal,
        hosts,
        records,
        connections,
        unfinished,
        memory: Default::default(),
    };
    let finished = async {
        drive.run().await?;
        for index in 0..drive.connections.len() {
            let role = Role::of(drive.connections[index].cluster());
            drive.write(index, &role, Some(&owner_id)).await?;
        }
        Ok::<_, Diagnostic>(())
    };
    if let Err(error) = finished.await {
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
    for record in drive.records.values_mut() {
        (record.owner_id, record.imported) = (owner_id.clone(), BTreeMap::new());
    }
    Ok(report::outputs(
        args,
        &drive.hosts,
        &drive.connections,
        drive.records,
        None,
    ))
}
