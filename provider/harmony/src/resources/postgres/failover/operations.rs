//! Create, read, update, delete and import across the sites.

use super::decide::Goal;
use super::drive::Drive;
use super::render::{self, Hosts, Shared};
use super::role::Role;
use super::spec::{Outputs, Site};
use super::survey::{self, Outpost, PATIENCE};
use super::{Args, NAME, PostgresFailover, import, plan, report};
use crate::Harmony;
use crate::lifecycle::adoption::{self, Found};
use crate::lifecycle::converge::Run;
use crate::lifecycle::layout::Layout;
use crate::lifecycle::record::{Record, Target};
use crate::lifecycle::{Error, Facts, stamps};
use crate::resources::postgres::OPERATOR;
use crate::resources::postgres::database::advise;
use futures::future::join_all;
use harmony_kubernetes::{ObjectRef, Session};
use std::collections::BTreeMap;
use std::time::Duration;
use tfplugin::{Context, Diagnostic, State};

const TIMEOUT: Duration = Duration::from_secs(3600);

type Records = BTreeMap<String, Record>;

/// With a `timeout` the sessions are for changing. A site whose connection cannot even be set up is unreachable too.
async fn open(cx: &Context<Harmony>, sites: &[&Site], records: &Records, timeout: Option<Duration>) -> Vec<Outpost> {
    let clusters = &cx.provider.clusters;
    let open = async |site: &&Site| {
        let server = records.get(&**site.name).map_or("", |record| &record.target.server);
        let cluster = clusters
            .reopen(Some(site.cluster()), server)
            .await
            .and_then(|cluster| cluster.ok_or_else(|| clusters.not_known_yet()));
        let session = cluster.map(|cluster| {
            timeout.map_or_else(|| cluster.reading(&cx.stop), |timeout| cluster.changing(&cx.stop, timeout))
        });
        Outpost::new(&site.name, session)
    };
    join_all(sites.iter().map(open)).await
}

pub async fn new_record(cx: &Context<Harmony>, session: &Session, owner_id: &str) -> Result<Record, Error> {
    let mut facts = Facts::new();
    cx.provider.clusters.note_domain(session, &mut facts);
    Ok(Record { owner_id: owner_id.to_owned(), ..Record::new(Target::of(session).await?, facts) })
}

/// Makes a record for each site that has none, once it is seen to have what a site needs.
async fn enrol(
    cx: &Context<Harmony>,
    args: &Args,
    outposts: &[Outpost],
    records: &mut Records,
    owner_id: &str,
) -> Result<(), Diagnostic> {
    for outpost in outposts.iter().filter(|outpost| args.0.site(&outpost.name).is_some()) {
        if records.contains_key(&outpost.name) {
            continue;
        }
        let session = outpost.session()?;
        let record = new_record(cx, session, owner_id).await?;
        if let Some((other, _)) = records.iter().find(|(_, other)| other.target.is(&record.target)) {
            let detail = format!(
                "Sites {other:?} and {:?} both lead to {}. Each needs a cluster of its own.",
                outpost.name, record.target
            );
            return Err(
                Diagnostic::error("Two sites are on one cluster", detail).at(args.0.path(&outpost.name, "name"))
            );
        }
        for part in survey::parts(&args.1.address()).iter().rev() {
            session.await_kind(part).await.map_err(|error| Error::Refused("name", error).advised(advise))?;
        }
        OPERATOR.check(session).await?;
        records.insert(outpost.name.clone(), record);
    }
    Ok(())
}

/// Gives the owner id of what a create may take over, and whether that is unfinished.
fn adopt(
    args: &Args,
    hosts: &Hosts,
    outposts: &mut [Outpost],
    timeout: Duration,
) -> Result<Option<(String, bool)>, Diagnostic> {
    let mut adopted: Option<(String, bool)> = None;
    let youngest_only = outposts.iter().any(|outpost| !outpost.cluster().is_null()).then_some(timeout);
    for (outpost, site) in outposts.iter_mut().zip(&args.0.site) {
        outpost.is_itself()?;
        let cluster = outpost.cluster().clone();
        let layout = render::layout(args, hosts, site, (&Role::of(&cluster), &cluster), &Shared::default());
        if let Found::Adoptable { owner_id, unfinished } = adoption::judge(&layout, &mut outpost.live, youngest_only)? {
            adopted = Some((owner_id, unfinished && adopted.is_none_or(|(_, all)| all)));
        }
        if !cluster.is_null() {
            let existing =
                crate::lifecycle::imported(&crate::resources::postgres::database::Database::import(&cluster))?;
            plan::check_database(&existing, &args.1)
                .map_err(|refusal| refusal.note("That is left from an earlier apply, and may hold data."))?;
        }
    }
    Ok(adopted)
}

pub async fn create(cx: &Context<Harmony>, args: &Args) -> Result<Outputs, Diagnostic> {
    let ((topology, database), address) = (args, args.1.address());
    let timeout = topology.timeouts.create.map_or(TIMEOUT, |span| span.0);
    let mut outposts = open(cx, &Vec::from_iter(&topology.site), &Records::new(), Some(timeout)).await;
    let home =
        outposts.iter().min_by_key(|outpost| &outpost.name).ok_or_else(|| Diagnostic::bug("There is no site."))?;
    let _turn = cx.provider.clusters.reserve_new(&home.session()?.cluster, NAME, &address).await?;
    let (owner_id, mut records) = (hex::encode(stamps::random()), Records::new());
    enrol(cx, args, &outposts, &mut records, &owner_id).await?;
    let hosts = render::hosts(args, &records)?;
    join_all(outposts.iter_mut().map(|outpost| outpost.look(&address, None))).await;
    outposts.iter().try_for_each(|outpost| outpost.session().map(drop))?;

    let adopted = adopt(args, &hosts, &mut outposts, timeout)?;
    if adopted.is_some() {
        let detail = "They come from an apply that did not finish, or from one with the same arguments. This resource takes them over.";
        cx.warn(Diagnostic::warning(format!("Adopting the existing objects of {address}"), detail));
        // Until the end they keep the owner that they have, which after a killed adoption differs from object to object.
        for (outpost, record) in outposts
            .iter()
            .filter_map(|outpost| Some((outpost, records.get(&outpost.name)?.clone())))
            .collect::<Vec<_>>()
        {
            let owner_id = outpost
                .live
                .0
                .values()
                .next()
                .map_or(record.owner_id.clone(), |object| stamps::owner(object).to_owned());
            records.insert(
                outpost.name.clone(),
                Record { owner_id, imported: import::fingerprints(&outpost.live), ..record },
            );
        }
    }
    let goal = Goal { primary: &topology.primary, previous: &topology.primary, creating: true, wait: topology.wait };
    let unfinished = adopted.is_none_or(|(_, unfinished)| unfinished);
    let mut drive =
        Drive { cx, args, before: args, goal, hosts, records, outposts, unfinished, memory: Default::default() };
    let finished = async {
        drive.run().await?;
        for index in 0..drive.outposts.len() {
            let role = Role::of(drive.outposts[index].cluster());
            drive.write(index, &role, Some(&owner_id)).await?;
        }
        Ok::<_, Diagnostic>(())
    };
    if let Err(error) = finished.await {
        let left: Vec<_> = drive
            .outposts
            .iter()
            .filter(|outpost| !outpost.live.0.is_empty())
            .map(|outpost| format!("{:?}", outpost.name))
            .collect();
        let note = format!(
            "Left in place, and not in the state: {} and its objects at {}. The next apply adopts them and goes on.",
            database.name,
            left.join(" and ")
        );
        return Err(if left.is_empty() { error } else { error.note(note) });
    }
    for record in drive.records.values_mut() {
        (record.owner_id, record.imported) = (owner_id.clone(), BTreeMap::new());
    }
    Ok(report::outputs(args, &drive.hosts, &drive.outposts, drive.records, None))
}

pub async fn read(
    cx: &Context<Harmony>,
    mut state: State<PostgresFailover>,
) -> Result<Option<State<PostgresFailover>>, Diagnostic> {
    let (args, mut records, address) = (&state.args, state.outputs.record.clone(), state.args.1.address());
    let mut outposts = open(cx, &Vec::from_iter(&args.0.site), &records, None).await;
    join_all(outposts.iter_mut().map(|outpost| outpost.look(&address, Some(PATIENCE)))).await;
    for (outpost, site) in outposts.iter_mut().zip(&args.0.site) {
        let Some(record) = records.get_mut(&outpost.name) else { continue };
        let displaced = outpost.confirm(record, cx.provider.clusters.allow_target_change, site.lost).await?;
        displaced.into_iter().for_each(|error| cx.warn(error.into_warning().note(format!("It is at site {:?}.", outpost.name))));
        let Ok(session) = &outpost.session else { continue };
        cx.provider.clusters.note_domain(session, &mut record.facts);
        if record.target.server != session.cluster.connection.server || outpost.live.0.is_empty() {
            record.target = Target::of(session).await?;
        }
    }
    // A Route or a Secret keeps it in the state, so that a destroy that was cut short can go on.
    if outposts.iter().all(|outpost| outpost.session.is_ok() && outpost.live.0.is_empty()) {
        return Ok(None);
    }
    survey::probe(&mut outposts).await;
    report::warn(cx, args, &outposts);
    state.outputs = report::outputs(args, &render::hosts(args, &records)?, &outposts, records, Some(&state.outputs));
    Ok(Some(state))
}

pub async fn update(
    cx: &Context<Harmony>,
    prior: &State<PostgresFailover>,
    args: &Args,
) -> Result<Outputs, Diagnostic> {
    let (topology, before) = (&args.0, &prior.args);
    let sites: Vec<_> =
        topology.site.iter().chain(before.0.site.iter().filter(|site| topology.site(&site.name).is_none())).collect();
    let mut records = prior.outputs.record.clone();
    let outposts = open(cx, &sites, &records, Some(topology.timeouts.update.map_or(TIMEOUT, |span| span.0))).await;
    let owner_id = records.values().next().map(|record| record.owner_id.clone()).unwrap_or_default();
    enrol(cx, args, &outposts, &mut records, &owner_id).await?;
    let mut hosts = render::hosts(before, &records)?;
    hosts.extend(render::hosts(args, &records)?);
    let creating = plan::has_no_database(prior);
    let goal = Goal { primary: &topology.primary, previous: &before.0.primary, creating, wait: topology.wait };
    let mut drive =
        Drive { cx, args, before, goal, hosts, records, outposts, unfinished: false, memory: Default::default() };
    drive.run().await?;
    for outpost in drive.outposts.iter().filter(|outpost| outpost.session.is_err()) {
        topology
            .site(&outpost.name)
            .filter(|site| plan::is_rebuilt(prior, site))
            .map_or(Ok(()), |site| plan::out_of_reach(topology, site))?;
    }

    for outpost in drive.outposts.iter_mut().filter(|outpost| topology.site(&outpost.name).is_none()) {
        match outpost.session {
            Ok(_) => delete_objects(outpost, args, &survey::parts(&args.1.address()), topology.wait).await?,
            Err(_) => cx.warn(forgotten(outpost)),
        }
    }
    drive.records.retain(|name, _| topology.site(name).is_some());
    report::warn(cx, args, &drive.outposts);
    Ok(report::outputs(args, &drive.hosts, &drive.outposts, drive.records, Some(&prior.outputs)))
}

fn forgotten(outpost: &Outpost) -> Diagnostic {
    let detail = "It is lost and does not answer, so nothing was deleted there. If it comes back, it may take writes: delete its Cluster by hand.";
    Diagnostic::warning(format!("Site {:?} was only forgotten", outpost.name), detail)
}

/// Deletes those of `doomed` that the site has, one after another.
pub async fn delete_objects(
    outpost: &mut Outpost,
    args: &Args,
    doomed: &[ObjectRef],
    wait: bool,
) -> Result<(), Diagnostic> {
    let Outpost { session, live, .. } = outpost;
    let layout = Layout::new(
        (NAME, String::new()),
        &args.1.address(),
        Vec::new(),
        (&args.0.labels, &args.0.annotations),
        |_, _| {},
    )
    .0;
    let mut run = Run {
        session: session.as_ref().map_err(Clone::clone)?,
        layout: &layout,
        before: &layout,
        live,
        wait,
        steps: &(),
        warn: &drop,
    };
    for reference in doomed {
        run.delete(std::slice::from_ref(reference), wait).await?;
    }
    Ok(())
}

pub async fn delete(cx: &Context<Harmony>, prior: &State<PostgresFailover>) -> Result<(), Diagnostic> {
    let (args, records, address) = (&prior.args, &prior.outputs.record, prior.args.1.address());
    let mut outposts = open(cx, &Vec::from_iter(&args.0.site), records, Some(args.0.timeouts.delete())).await;
    let home = outposts.iter().min_by_key(|outpost| &outpost.name).and_then(|outpost| outpost.session.as_ref().ok());
    let _turn = futures::future::OptionFuture::from(
        home.map(|home| cx.provider.clusters.reserve(&home.cluster, NAME, &address)),
    )
    .await;
    join_all(
        outposts
            .iter_mut()
            .zip(&args.0.site)
            .map(|(outpost, site)| outpost.look(&address, site.lost.then_some(PATIENCE))),
    )
    .await;
    // Nothing is deleted until every site is accounted for.
    for (outpost, site) in outposts.iter_mut().zip(&args.0.site) {
        outpost.is_itself()?;
        match (&outpost.session, records.get(&outpost.name)) {
            (Ok(session), Some(record)) => {
                let confirmed =
                    outpost.live.confirm_target(session, record, cx.provider.clusters.allow_target_change).await;
                confirmed.or_else(|error| if site.lost { Ok(()) } else { Err(error) })?;
                outpost.live.0.retain(|reference, object| record.owns(reference, object));
            }
            (Err(error), _) if !site.lost => {
                return Err(error.clone().note("If this site is gone for good, apply `lost = true` on it first."));
            }
            _ => cx.warn(forgotten(outpost)),
        }
    }
    outposts.sort_by_key(Outpost::writes);
    let doomed: Vec<_> = survey::parts(&address).into_iter().rev().collect();
    for outpost in outposts.iter_mut().filter(|outpost| !outpost.live.0.is_empty()) {
        delete_objects(outpost, args, &doomed, args.0.wait).await?;
    }
    Ok(())
}
