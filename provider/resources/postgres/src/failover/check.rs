//! Checking a plan, from the arguments and from how the last refresh found the sites.

use super::refusal::{Refusal, refuse};
use super::spec::{Site, SiteRole, Topology};
use super::{PostgresFailover, Spec, render, report};
use crate::synchronous::Synchronous;
use crate::{Names, upgrade};
use harmony_engine::objects;
use std::collections::BTreeSet;
use tfplugin::{Diagnostic, Value};

type Prior<'a> = harmony_engine::Prior<'a, PostgresFailover>;
type Change<'a, 'plan> = harmony_engine::Change<'a, 'plan, PostgresFailover>;

fn site_role(prior: &Prior<'_>, site: &str) -> Option<SiteRole> {
    prior.outputs.sites.get(site).map(|status| status.role)
}

/// Whether every site answered, and none has a Cluster.
pub fn has_no_database(prior: &Prior<'_>) -> bool {
    prior
        .outputs
        .sites
        .values()
        .all(|status| status.role == SiteRole::Absent)
}

/// A `generation` that was stored but not carried out would discard the data at some later apply, with no warning.
pub fn out_of_reach(topology: &Topology, site: &str) -> Result<(), Diagnostic> {
    let detail = format!(
        "Site {site:?} cannot be reached, so it cannot be cloned again. Raise this once it is back."
    );
    Diagnostic::invalid(topology.path(site, "generation"), detail)
}

fn is_rebuilt(prior: &Prior<'_>, site: &Site) -> bool {
    prior
        .args
        .placement
        .site(&site.name)
        .is_some_and(|old| site.generation > old.generation)
}

/// What the hosts in the connection Secrets follow from.
fn endpoints(topology: &Topology) -> BTreeSet<(&str, Option<&str>, u16)> {
    let listed = topology.site.iter().filter(|site| !site.lost);
    listed
        .map(|it| (&**it.name, it.host.as_ref().map(|host| &***host), it.port))
        .collect()
}

fn plan_outputs(topology: &Topology, change: &mut Change<'_, '_>) {
    if let Some(site) = topology.site(&topology.primary) {
        change.derive(&["site", "primary"], "primary_port", &site.port);
        if let Some(host) = &site.host {
            change.derive(&["site", "primary"], "primary_host", host);
        }
    }
    // `harmony_postgres_credentials` waits for an unknown `id`. It must, unless a site takes writes now.
    let takes_writes = |site: &Site| {
        let role = change.prior.and_then(|prior| site_role(prior, &site.name));
        role == Some(SiteRole::Primary) && !site.lost
    };
    let is_moving = change.changes("site") || change.changes("primary");
    if is_moving && !(change.knows("site") && topology.site.iter().any(takes_writes)) {
        change.defer("id");
    }
}

pub(super) fn check(spec: Spec<'_>, change: &mut Change<'_, '_>) -> Result<(), Diagnostic> {
    plan_outputs(spec.topology, change);
    spec.database.review(
        change,
        change.prior.is_some_and(|prior| !has_no_database(prior)),
    )?;
    let Some(prior) = change.prior else {
        return Ok(());
    };
    let (topology, address) = (spec.topology, prior.args.resource.database.address());
    let old_endpoints = endpoints(&prior.args.placement);
    if !change.knows("site") || endpoints(topology) != old_endpoints {
        spec.database.defer_secret_names(change);
    }
    if change.knows("site") && change.knows("primary") {
        check_sites(change, prior, topology)?;
        if change.knows("image") {
            check_major(change, prior, spec)?;
        }
        check_primary(change, prior, spec)?;
        warn_of_other_sites(change, prior, spec);
    } else {
        warn_of_possible_discards(change, prior);
    }
    if prior.outputs.switching_over && spec.database.backup.is_some() {
        // A site that cannot archive during its demotion begins a new folder.
        change.defer("backup_source");
    }
    let authority = Names::at(&address).authority.key();
    if !prior
        .tracking
        .objects
        .keys()
        .any(|key| key.ends_with(&authority))
    {
        let detail = "It is missing at every site, so a new one is made. Clients need the new `ca_certificate`.";
        change.warn(Diagnostic::warning(
            format!("The CA of {address} is replaced"),
            detail,
        ));
        change.defer("ca_certificate");
    }
    // Only the apply sees which of two primaries is fenced.
    let writers = prior
        .outputs
        .sites
        .values()
        .filter(|status| status.role == SiteRole::Primary)
        .count();
    let has_facts = topology
        .site
        .iter()
        .all(|site| change.all_facts.contains_key(&**site.name));
    if !change.is_known || !has_facts || writers >= 2 && !topology.site.iter().any(|site| site.lost)
    {
        change.defer_objects();
        return Ok(());
    }
    if let Some(host) = render::hosts(spec, change.all_facts)?.get(&**topology.primary) {
        change.set("primary_host", host);
    }
    let is_changed =
        change.changes_other_than(&["deletion_protection", "restore", "timeouts", "wait"]);
    for site in &topology.site {
        let role = site_role(prior, &site.name);
        let stays_fenced = role == Some(SiteRole::Fenced)
            && !is_rebuilt(prior, site)
            && site.name != topology.primary;
        if role == Some(SiteRole::Unreachable) && !is_changed {
            change.set_site_texts(
                &site.name,
                objects::of_site(&site.name, &prior.tracking.objects),
            );
        } else if site.lost || stays_fenced {
            change.set_site_texts(&site.name, report::left_alone());
        }
    }
    change.set("switching_over", &false);
    Ok(())
}

/// For a plan that knows too little for [`check_sites`].
fn warn_of_possible_discards(change: &mut Change<'_, '_>, prior: &Prior<'_>) {
    let sites = &change.value("site").clone();
    let blocks = match sites {
        Value::List(blocks) => &blocks[..],
        unknown => std::slice::from_ref(unknown),
    };
    for old in &prior.args.placement.site {
        let may_be_raised = |block: &Value| {
            let may_be_it =
                !block.get("name").is_known() || *block.get("name") == Value::from(&**old.name);
            may_be_it
                && !matches!(block.get("generation"), Value::Number(new) if new.to_f64() <= old.generation.into())
        };
        if blocks.iter().any(may_be_raised) {
            let detail = "Its `generation` is raised, or known only after apply. If it rises, the site's volumes are deleted, with any transactions that only it has, and it is cloned from the primary.";
            change.warn(Diagnostic::warning(
                format!("The data of site \"{}\" may be discarded", old.name),
                detail,
            ));
        }
    }
}

/// Refuses an image that the primary's data cannot run on, or that would leave another site behind.
fn check_major(
    change: &mut Change<'_, '_>,
    prior: &Prior<'_>,
    spec: Spec<'_>,
) -> Result<(), Diagnostic> {
    let Spec { topology, database } = spec;
    let major_at = |site: &str| {
        let status = prior
            .outputs
            .sites
            .get(site)
            .filter(|status| status.role != SiteRole::Absent)?;
        Some(
            status
                .major_version
                .unwrap_or(prior.args.resource.database.image.major),
        )
    };
    let Some(data_major) = major_at(&topology.primary) else {
        return Ok(());
    };
    let is_upgrade = data_major < database.image.major;
    if is_upgrade && topology.primary != prior.args.placement.primary {
        return Err(refuse(&Refusal::UpgradeAndSwitchover));
    }
    upgrade::review(
        change,
        database,
        data_major,
        prior.outputs.exports.last_backup.as_deref(),
    )?;
    let is_left_behind = |site: &&Site| {
        let is_out_of_service = site.lost || site_role(prior, &site.name) == Some(SiteRole::Fenced);
        site.name != topology.primary
            && !is_rebuilt(prior, site)
            && (is_upgrade || !is_out_of_service)
            && major_at(&site.name).is_some_and(|major| major != database.image.major)
    };
    match topology.site.iter().find(is_left_behind) {
        Some(site) => Err(refuse(&Refusal::OtherMajor(site.name.to_string()))
            .at(topology.path(&site.name, "generation"))),
        None => Ok(()),
    }
}

/// Warns of what a change in the sites in service means for clients and for commits.
fn warn_of_other_sites(
    change: &mut Change<'_, '_>,
    prior: &Prior<'_>,
    Spec { topology, database }: Spec<'_>,
) {
    let listed = |topology: &Topology| {
        let sites = topology.site.iter().filter(|site| !site.lost);
        BTreeSet::from_iter(sites.map(|site| (site.name.to_string(), site.host.clone(), site.port)))
    };
    let (old, new) = (listed(&prior.args.placement), listed(topology));
    if old != new {
        let detail = "The connection Secrets and `uri` get a new list of hosts. A running client keeps the old list until it \
                      restarts. Until then it knows no new site, and may write to a lost one that comes back. A harmony_webapp \
                      with a `postgres` block restarts by itself.";
        change.warn(Diagnostic::warning(
            format!("Clients of {} must restart", database.address()),
            detail,
        ));
    }
    if database.synchronous != Synchronous::Sites {
        return;
    }
    let was_listed = |site: &Site| old.iter().any(|(name, ..)| *name == **site.name);
    for site in topology.site.iter().filter(|site| was_listed(site)) {
        let (argument, until) = match site {
            Site { lost: true, .. } => ("lost", "it is back and streams"),
            _ if is_rebuilt(prior, site) => ("generation", "it is cloned and streams"),
            _ => continue,
        };
        let summary = format!("Commits will not wait for site \"{}\"", site.name);
        let detail =
            format!("Any that hang are released. Until {until}, rows are acknowledged without it.");
        change.warn(Diagnostic::warning(summary, detail).at(topology.path(&site.name, argument)));
    }
}

fn check_sites(
    change: &mut Change<'_, '_>,
    prior: &Prior<'_>,
    topology: &Topology,
) -> Result<(), Diagnostic> {
    for old in &prior.args.placement.site {
        let name = &**old.name;
        let new = topology.site(name);
        let is_primary = match site_role(prior, name) {
            Some(SiteRole::Primary) => !new.unwrap_or(old).lost,
            role => {
                role == Some(SiteRole::Unreachable)
                    && old.name == prior.args.placement.primary
                    && !new.unwrap_or(old).lost
            }
        };
        let Some(new) = new else {
            if is_primary {
                return Err(refuse(&Refusal::IsPrimary(name.to_owned())));
            }
            if let Some(successor) = topology
                .site
                .iter()
                .find(|site| site.cluster() == old.cluster())
            {
                let detail = format!(
                    "Site {name:?} still has that cluster. Remove it in one apply, and add this one in the next."
                );
                return Diagnostic::invalid(topology.path(&successor.name, "name"), detail);
            }
            continue;
        };
        let at = |argument| topology.path(name, argument);
        if new.generation < old.generation {
            return Diagnostic::invalid(
                at("generation"),
                format!("It is {}, and can only be raised.", old.generation),
            );
        }
        if new.generation > old.generation {
            if is_primary {
                return Err(refuse(&Refusal::IsPrimary(name.to_owned())).at(at("generation")));
            }
            if site_role(prior, name) == Some(SiteRole::Unreachable) {
                return out_of_reach(topology, name);
            }
            let detail = "Its volumes are deleted, with any transactions that only it has, and it is cloned from the primary.";
            change.warn(
                Diagnostic::warning(
                    format!("The data of site {name:?} will be discarded"),
                    detail,
                )
                .at(at("generation")),
            );
        }
    }
    Ok(())
}

fn check_primary(
    change: &mut Change<'_, '_>,
    prior: &Prior<'_>,
    Spec { topology, database }: Spec<'_>,
) -> Result<(), Diagnostic> {
    let (wanted, previous) = (&**topology.primary, &**prior.args.placement.primary);
    let is_lost = |name: &str| topology.site(name).is_some_and(|site| site.lost);
    let writer = prior
        .outputs
        .sites
        .iter()
        .find(|(name, status)| status.role == SiteRole::Primary && !is_lost(name))
        .map(|(name, _)| &**name);
    let is_sound = |name: &str| {
        prior
            .outputs
            .sites
            .get(name)
            .is_some_and(|status| status.healthy && status.streaming != Some(false))
    };
    let was_awaited = prior
        .args
        .placement
        .site(wanted)
        .is_some_and(|site| !site.lost);
    let loss = match prior.args.resource.database.synchronous {
        Synchronous::Sites if was_awaited => {
            "It has every row that was acknowledged while commits waited for it."
        }
        _ => "Transactions that had not reached it are lost.",
    };
    let mut warn = |summary: String, detail: &str| {
        change.warn(Diagnostic::warning(summary, detail).at("primary"))
    };
    match (site_role(prior, wanted), writer) {
        (Some(SiteRole::Primary), _) => {}
        // If that apply were killed, the state would not know the site that may have been promoted.
        (None, _) => {
            return Diagnostic::invalid(
                "primary",
                format!("Add site {wanted:?} in one apply, and switch over in the next."),
            );
        }
        _ if has_no_database(prior) && database.restore.is_some() => warn(
            format!("The database will be restored at {wanted:?}"),
            "No site has a Cluster any more, so it gets the data of `restore`.",
        ),
        _ if has_no_database(prior) => warn(
            format!("An empty database will be made at {wanted:?}"),
            "No site has a Cluster any more. If they were deleted by mistake, add a `restore` block before you apply.",
        ),
        (Some(SiteRole::Unreachable), _) if wanted == previous => {}
        (_, Some(actual)) if wanted == previous && !prior.outputs.switching_over => {
            return Err(refuse(&Refusal::Stale {
                actual: actual.to_owned(),
                wanted: wanted.to_owned(),
            }));
        }
        (Some(SiteRole::Unreachable), _) => {
            return Err(refuse(&Refusal::Unreachable(wanted.to_owned())));
        }
        (_, Some(actual)) => warn(
            format!("Switchover from {actual:?} to {wanted:?}"),
            "Nothing is lost. Writes pause for some seconds, and open connections are closed. Clients that do not use a \
             connection Secret must then connect to the new `primary_host`.",
        ),
        (Some(SiteRole::Replica), None)
            if is_sound(wanted)
                && is_sound(previous)
                && site_role(prior, previous) == Some(SiteRole::Primary) =>
        {
            return Err(
                refuse(&Refusal::NotLost(previous.to_owned())).at(topology.path(previous, "lost"))
            );
        }
        (Some(SiteRole::Absent), None) if wanted == previous => {
            return Err(refuse(&Refusal::MissingPrimary(wanted.to_owned())));
        }
        _ if topology.site.iter().any(|site| site.lost) => warn(
            format!("Forced failover to {wanted:?}"),
            &format!(
                "It is promoted without the lost site. {loss} Make sure first that no client can still write to the lost \
                 site. Nothing there is deleted, although its objects leave `objects`."
            ),
        ),
        _ if site_role(prior, previous) == Some(SiteRole::Unreachable) => {
            return Err(refuse(&Refusal::Unreachable(previous.to_owned())));
        }
        _ => warn(
            format!("Site {wanted:?} will be promoted"),
            "No site is writable now. This ends the switchover that was begun.",
        ),
    }
    Ok(())
}
