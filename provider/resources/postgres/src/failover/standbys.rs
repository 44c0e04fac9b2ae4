//! Which sites a primary's commits wait for, under `synchronous = "sites"`.
//!
//! A site joins once it streams, since commits would hang until then. It leaves only when it can no longer confirm them by
//! the user's own doing, and never because it is merely silent: that would give up the promise without a word.

use super::decide::{Goal, Site};
use super::role::Role;
use std::collections::BTreeSet;

/// Whether the site has a copy that is meant to stay and to follow the primary.
pub fn is_eligible(site: &Site) -> bool {
    let is_usable = site
        .copy()
        .is_some_and(|copy| !copy.leaving && !copy.role.fenced && !copy.other_major);
    is_usable && !site.lost && !site.removed && !site.is_outdated()
}

fn eligible<'a>(goal: &Goal<'_>, sites: &'a [Site]) -> impl Iterator<Item = &'a Site> {
    let is_on = goal.synchronous;
    sites.iter().filter(move |site| is_on && is_eligible(site))
}

/// Those that a site in this role waits for, and is to go on waiting for.
pub fn kept(goal: &Goal<'_>, sites: &[Site], role: &Role) -> BTreeSet<String> {
    let names = eligible(goal, sites).map(|site| site.name.clone());
    names
        .filter(|name| role.synchronous.contains(name))
        .collect()
}

/// Those that are [`kept`], and the replicas that stream by now.
pub fn wanted(goal: &Goal<'_>, sites: &[Site], primary: &Role) -> BTreeSet<String> {
    let streams = |site: &&Site| {
        site.name != primary.primary && site.copy().is_some_and(|copy| copy.is_sound_replica())
    };
    let streaming = eligible(goal, sites)
        .filter(streams)
        .map(|site| site.name.clone());
    kept(goal, sites, primary)
        .into_iter()
        .chain(streaming)
        .collect()
}

/// Those that a replica is to wait for after a switchover: the primary in place of itself. It has them in advance, so that
/// its very first commit waits.
pub fn of_replica(goal: &Goal<'_>, replica: &Site, primary: &Role) -> BTreeSet<String> {
    let all = primary.synchronous.iter().chain([&primary.primary]);
    all.filter(|name| goal.synchronous && **name != replica.name)
        .cloned()
        .collect()
}
