//! Planning, from the arguments and from how Read found the sites.

use super::refusal::{Refusal, refuse};
use super::report::{self, Texts};
use super::spec::{Site, SiteRole, Topology};
use super::{Args, PostgresFailover, render};
use crate::Harmony;
use crate::resources::postgres::Names;
use crate::resources::postgres::database::Database;
use tfplugin::{Context, Diagnostic, Plan, State, Value};

type Prior = State<PostgresFailover>;

pub fn refuse_loss(prior: &Prior, change: &str) -> Result<(), Diagnostic> {
    let is_stored = prior
        .outputs
        .objects
        .values()
        .any(|text| text.contains(crate::lifecycle::text::STILL_PROTECTED));
    if !prior.args.1.deletion_protection && !is_stored {
        return Ok(());
    }
    let detail = format!(
        "{change} would delete data.\n\nIf that is meant, first apply `deletion_protection = false` on its own."
    );
    Err(Diagnostic::error(
        format!("{} is protected from deletion", prior.args.1.address()),
        detail,
    ))
}

fn site_role(prior: &Prior, site: &str) -> Option<SiteRole> {
    prior.outputs.sites.get(site).map(|status| status.role)
}

/// Whether every site answered, and none has a Cluster.
pub fn has_no_database(prior: &Prior) -> bool {
    prior
        .outputs
        .sites
        .values()
        .all(|status| status.role == SiteRole::Absent)
}

/// A `generation` that was stored but not carried out would discard the data at some later apply, with no warning.
pub fn out_of_reach(topology: &Topology, site: &Site) -> Result<(), Diagnostic> {
    let detail = format!(
        "Site \"{}\" cannot be reached, so it cannot be cloned again. Raise this once it is back.",
        site.name
    );
    Diagnostic::invalid(topology.path(&site.name, "generation"), detail)
}

pub fn is_rebuilt(prior: &Prior, site: &Site) -> bool {
    prior
        .args
        .0
        .site(&site.name)
        .is_some_and(|old| site.generation > old.generation)
}

pub async fn plan(
    cx: &Context<Harmony>,
    plan: &mut Plan<'_, PostgresFailover>,
) -> Result<(), Diagnostic> {
    let sites = plan
        .assumed
        .filter(|_| plan.knows("site"))
        .map(|(topology, _)| topology);
    for (topology, site) in sites
        .iter()
        .flat_map(|topology| topology.site.iter().map(move |site| (topology, site)))
    {
        cx.provider
            .clusters
            .select(Some(site.cluster()))
            .map_err(|error| error.at(topology.path(&site.name, "name")))?;
        let Err(lost) = cx.provider.clusters.refuse_lost(Some(site.cluster())) else {
            continue;
        };
        if plan
            .prior
            .is_none_or(|prior| prior.args.0.site(&site.name).is_none())
            || !plan.replacing().is_empty()
        {
            return Err(lost.at(topology.path(&site.name, "name")));
        }
        if !site.lost && plan.changes_arguments() {
            let advice = "The database changes only at all of its sites or without a lost one. If the site is down and cannot take writes, set `lost = true` on it too.";
            return Err(lost.note(advice).at(topology.path(&site.name, "lost")));
        }
    }
    let Some(prior) = plan.prior else {
        return Ok(());
    };
    if let Some(argument) = plan.replacing().first() {
        return refuse_loss(
            prior,
            &format!("Changing `{argument}` replaces the resource, which"),
        )
        .map_err(|error| error.at(argument.clone()));
    }
    if !plan.knows("site") || !plan.knows("primary") || plan.assumed.is_none() {
        warn_of_possible_discards(cx, prior, plan.value("site"));
    }
    if let Some(args) = plan.assumed {
        check_database(&prior.args.1, &args.1)?;
        let is_imported = prior
            .outputs
            .record
            .values()
            .any(|record| !record.imported.is_empty());
        if is_imported
            && prior.args.1.deletion_protection
            && !args.1.deletion_protection
            && !harmony_engine::adoption::is_allowed_by_environment()?
        {
            return Err(harmony_engine::protection::lowering_after_import(
                args.1.address(),
            ));
        }
        if sites.is_some() && plan.knows("primary") {
            check_sites(cx, prior, args).await?;
            check_primary(cx, prior, args)?;
        }
    }

    let has_records = |args: &&Args| {
        args.0
            .site
            .iter()
            .all(|site| prior.outputs.record.contains_key(&**site.name))
    };
    let authority = Names::at(&prior.args.1.address()).authority.key();
    if !prior
        .outputs
        .objects
        .keys()
        .any(|key| key.ends_with(&authority))
    {
        let detail = "It is missing at every site, so a new one is made. Clients need the new `ca_certificate`.";
        cx.warn(Diagnostic::warning(
            format!("The CA of {} is replaced", prior.args.1.address()),
            detail,
        ));
        plan.defer("ca_certificate");
    }
    // Only the apply sees which of two primaries is fenced.
    let writers = prior
        .outputs
        .sites
        .values()
        .filter(|status| status.role == SiteRole::Primary)
        .count();
    let Some(args) = plan.args.filter(|args| {
        has_records(args) && (writers < 2 || args.0.site.iter().any(|site| site.lost))
    }) else {
        plan.defer("objects");
        return Ok(());
    };
    let hosts = render::hosts(args, &prior.outputs.record)?;
    if hosts.get(&**args.0.primary) != Some(&prior.outputs.primary_host) {
        plan.defer("primary_host");
    }
    let is_changed = [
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
    ]
    .iter()
    .any(|argument| plan.changes(argument));
    let mut objects = Texts::new();
    for site in &args.0.site {
        let is_fenced = site_role(prior, &site.name) == Some(SiteRole::Fenced)
            && !is_rebuilt(prior, site)
            && site.name != args.0.primary;
        match site_role(prior, &site.name) {
            Some(SiteRole::Unreachable) if !is_changed => {
                objects.extend(report::stored_for(site, &prior.outputs.objects))
            }
            _ => objects.extend(report::planned(args, &hosts, site, site.lost || is_fenced)),
        }
    }
    plan.set("objects", &objects);
    if prior.outputs.switching_over {
        plan.set("switching_over", &false);
    }
    Ok(())
}

/// For a plan that knows too little for [`check_sites`]. `sites` is the planned value of the blocks.
fn warn_of_possible_discards(cx: &Context<Harmony>, prior: &Prior, sites: &Value) {
    let blocks = match sites {
        Value::List(blocks) => &blocks[..],
        unknown => std::slice::from_ref(unknown),
    };
    for old in &prior.args.0.site {
        let may_be_raised = |block: &Value| {
            let may_be_it =
                !block.get("name").is_known() || *block.get("name") == Value::from(&**old.name);
            may_be_it
                && !matches!(block.get("generation"), Value::Number(new) if new.to_f64() <= old.generation.into())
        };
        if blocks.iter().any(may_be_raised) {
            let detail = "Its `generation` is raised, or known only after apply. If it rises, the site's volumes are deleted, with any transactions that only it has, and it is cloned from the primary.";
            cx.warn(Diagnostic::warning(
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

async fn check_sites(
    cx: &Context<Harmony>,
    prior: &Prior,
    (topology, _): &Args,
) -> Result<(), Diagnostic> {
    for old in &prior.args.0.site {
        let name = &**old.name;
        let new = topology.site(name);
        let is_primary = match site_role(prior, name) {
            Some(SiteRole::Primary) => !new.unwrap_or(old).lost,
            role => {
                role == Some(SiteRole::Unreachable)
                    && old.name == prior.args.0.primary
                    && !new.unwrap_or(old).lost
            }
        };
        let Some(new) = new else {
            refuse_loss(prior, &format!("Removing or renaming site {name:?}"))?;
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
                return out_of_reach(topology, new);
            }
            let detail = "Its volumes are deleted, with any transactions that only it has, and it is cloned from the primary.";
            cx.warn(
                Diagnostic::warning(
                    format!("The data of site {name:?} will be discarded"),
                    detail,
                )
                .at(at("generation")),
            );
        }
        let server = prior
            .outputs
            .record
            .get(name)
            .map_or("", |record| &record.target.server);
        if new.cluster() != old.cluster()
            && cx
                .provider
                .clusters
                .moves(
                    Some((Some(old.cluster()), server)),
                    Some(Some(new.cluster())),
                )
                .await?
        {
            return Diagnostic::invalid(
                at("cluster"),
                "A site cannot move to another cluster. Add a new site there, and then remove this one.",
            );
        }
    }
    Ok(())
}

fn check_primary(
    cx: &Context<Harmony>,
    prior: &Prior,
    (topology, _): &Args,
) -> Result<(), Diagnostic> {
    let (wanted, previous) = (&**topology.primary, &**prior.args.0.primary);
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
    let warn =
        |summary: String, detail: &str| cx.warn(Diagnostic::warning(summary, detail).at("primary"));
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
            "The primary is stopped, and the other promoted once it has every transaction. Nothing is lost. Writes pause \
             for some seconds, open connections are closed, and clients must then connect to the new `primary_host`.",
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
