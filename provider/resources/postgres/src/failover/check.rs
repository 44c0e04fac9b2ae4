//! Checking a plan, from the arguments and from how the last refresh found the sites.

use super::refusal::{Refusal, refuse};
use super::spec::{Site, SiteRole, Topology};
use super::{PostgresFailover, Spec, render, report};
use crate::Names;
use crate::database::Database;
use harmony_engine::objects;
use tfplugin::{Diagnostic, Value};

type Prior<'a> = harmony_engine::Prior<'a, PostgresFailover>;
type Change<'a, 'plan> = harmony_engine::Change<'a, 'plan, PostgresFailover>;

/// The arguments that every site's objects depend on.
const RENDERED: [&str; 11] = [
    "primary",
    "site",
    "instances",
    "storage_size",
    "image",
    "parameters",
    "resources",
    "wal_keep_size",
    "allow",
    "labels",
    "annotations",
];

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
    let Some(prior) = change.prior else {
        return Ok(());
    };
    let (Spec { topology, database }, address) = (spec, prior.args.resource.database.address());
    check_database(&prior.args.resource.database, database)?;
    if change.knows("site") && change.knows("primary") {
        check_sites(change, prior, topology)?;
        check_primary(change, prior, topology)?;
    } else {
        warn_of_possible_discards(change, prior);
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
    let is_changed = RENDERED.iter().any(|argument| change.changes(argument));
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

pub fn check_database(old: &Database, new: &Database) -> Result<(), Diagnostic> {
    old.check_update(new)?;
    if new.image.major != old.image.major {
        let detail = "Sites of different major versions cannot replicate. Make a new database and copy the data over.";
        return Err(
            Diagnostic::error("A major upgrade is not supported across sites", detail).at("image"),
        );
    }
    Ok(())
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
    topology: &Topology,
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
        _ if has_no_database(prior) => warn(
            format!("An empty database will be made at {wanted:?}"),
            "No site has a Cluster any more. If they were deleted by mistake, restore one before you apply.",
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
            "Nothing is lost. Writes pause for some seconds, open connections are closed, and clients must then \
             connect to the new `primary_host`.",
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
            "It is promoted without the lost site. Transactions that had not reached it are lost. Make sure first that no \
             client can still write to the lost site. Nothing there is deleted, although its objects leave `objects`.",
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
