//! The next step while no site claims to be the primary.

use super::{Action, Awaited, Next, Seen, Site, SiteCopy, Situation, Step};
use crate::failover::refusal::Refusal;
use crate::failover::role::Role;
use crate::failover::standbys;
use std::collections::BTreeSet;

impl Situation<'_> {
    pub(super) fn without_primary(&self) -> Next {
        let site = &self.sites[self.target];
        let Some(copy) = site.copy() else {
            if !self.goal.creating || self.sites.iter().any(|site| site.seen != Seen::Absent) {
                return Err(Refusal::MissingPrimary(site.name.clone()));
            }
            let role = Role {
                primary: site.name.clone(),
                source: self.source_for(self.target, ""),
                generation: site.generation,
                ..Role::default()
            };
            return Ok(Step::Write(self.target, Action::Initialising, role));
        };
        if site.claims() {
            // Fenced for a failover that never came: all the others still follow it.
            let follows = |other: &Site| {
                other.copy().is_some_and(|theirs| {
                    theirs.role.primary == site.name && theirs.role.epoch <= copy.role.epoch
                })
            };
            return match self.sites.iter().all(follows) {
                true => Ok(Step::Write(
                    self.target,
                    Action::Unfencing,
                    Role {
                        fenced: false,
                        ..copy.role.clone()
                    },
                )),
                false => Err(Refusal::Fenced(site.name.clone())),
            };
        }
        if !copy.has_data || copy.leaving {
            return Err(Refusal::NoData(site.name.clone()));
        }
        if copy.other_major {
            return Err(Refusal::OtherMajor(site.name.clone()));
        }

        let latest = self.copies().max_by_key(|(_, _, copy)| copy.role.epoch);
        let demoted = latest.filter(|(_, site, copy)| copy.role.switching_over && !site.claims());
        if let Some(step) = self.suspend_archives(demoted.map(|(index, ..)| index)) {
            return Ok(step);
        }
        let gone = |site: &Site| site.lost && (site.copy().is_none() || site.claims());
        let (action, source, token) = match demoted {
            Some((
                index,
                _,
                SiteCopy {
                    demoting: false,
                    demotion_token: Some(token),
                    role,
                    ..
                },
            )) => {
                let successors = self.sites.iter().filter(|successor| {
                    successor.name == role.primary || role.passed_over.contains(&successor.name)
                });
                let passed_over: BTreeSet<_> = successors
                    .filter(|successor| gone(successor))
                    .map(|successor| successor.name.clone())
                    .collect();
                let is_missing = |name: &&String| {
                    self.sites.iter().all(|successor| {
                        successor.name != **name
                            || successor.seen == Seen::Absent && !successor.lost
                    })
                };
                if let Some(successor) = role
                    .passed_over
                    .iter()
                    .chain([&role.primary])
                    .find(is_missing)
                {
                    return Err(Refusal::MissingPrimary(successor.clone()));
                } else if index != self.target && role.primary != site.name {
                    // So the demoted site always names each site that may have been promoted after it.
                    let role = Role {
                        primary: site.name.clone(),
                        source: site.name.clone(),
                        passed_over,
                        ..role.clone()
                    };
                    return Ok(Step::Write(index, Action::Repointing, role));
                } else if !passed_over.is_empty() {
                    // A lost promotion target may have taken writes, and then the token no longer fits.
                    (Action::Forcing, self.name(index), None)
                } else {
                    (Action::Promoting, self.name(index), Some(token.clone()))
                }
            }
            // It may still be taking writes.
            Some((index, site, theirs))
                if !site.lost || theirs.demoting || theirs.writable != Some(false) =>
            {
                return Ok(Step::Await(index, Awaited::Token));
            }
            _ if copy.demoting => return Ok(Step::Await(self.target, Awaited::Operator)),
            Some((index, ..)) => (Action::Forcing, self.name(index), None),
            None if self.sites.iter().any(gone) => {
                (Action::Forcing, copy.role.source.clone(), None)
            }
            None => return Err(Refusal::NoPrimary(site.name.clone())),
        };
        let role = Role {
            primary: site.name.clone(),
            source: self.source_for(self.target, &source),
            token,
            epoch: self.next_epoch(),
            supersedes: self
                .sites
                .iter()
                .filter(|site| site.lost)
                .map(|site| site.name.clone())
                .collect(),
            // After a forced failover, no site is known to be able to follow.
            synchronous: match action {
                Action::Forcing => BTreeSet::new(),
                _ => standbys::kept(self.goal, self.sites, &copy.role),
            },
            ..copy.role.clone()
        };
        Ok(Step::Write(self.target, action, role))
    }
}
