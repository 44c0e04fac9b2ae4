//! The next step that brings the sites in line with the arguments, while the primary stays where it is.

use super::{Action, Awaited, Next, Seen, Site, SiteCopy, Situation, Step};
use crate::failover::refusal::Refusal;
use crate::failover::role::Role;
use crate::failover::standbys;
use std::collections::BTreeSet;

impl Situation<'_> {
    /// Brings the other sites in line with the primary at `primary`, replicas first.
    pub(super) fn maintain(
        &self,
        primary: usize,
        leader: &SiteCopy,
    ) -> Result<Option<Step>, Refusal> {
        let site = &self.sites[primary];
        if site.is_outdated() || site.removed {
            return Err(Refusal::IsPrimary(site.name.clone()));
        }
        if leader.leaving {
            return Err(Refusal::MissingPrimary(site.name.clone()));
        }
        if leader.other_major {
            return self.upgrade(primary, leader).map(Some);
        }
        // Commits hang until this is written, so it comes before all that can wait.
        let synchronous = standbys::kept(self.goal, self.sites, &leader.role);
        if synchronous != leader.role.synchronous {
            let role = Role {
                source: self.source_for(primary, &leader.role.source),
                synchronous,
                ..leader.role.clone()
            };
            return Ok(Some(Step::Write(primary, Action::Releasing, role)));
        }
        let configure_primary = || {
            let role = Role {
                source: self.source_for(primary, &leader.role.source),
                ..leader.role.clone()
            };
            Step::Write(primary, Action::Configuring, role)
        };
        let when_sound = |step| {
            Ok(Some(if leader.is_sound_primary() {
                step
            } else if !leader.configured {
                // Its new arguments may be what it needs, such as the old image after a failed upgrade.
                configure_primary()
            } else {
                Step::Await(primary, Awaited::Health)
            }))
        };
        let others = || {
            self.copies()
                .filter(|(index, other, _)| *index != primary && !other.removed)
        };
        let is_silent = |name: &str| {
            self.sites
                .iter()
                .any(|site| site.name == name && site.seen == Seen::Unreachable)
        };
        let is_ahead = |copy: &SiteCopy| {
            copy.role.followed_epoch > leader.role.epoch && is_silent(&copy.role.primary)
        };
        if let Some((_, other, _)) = others().find(|(_, _, copy)| is_ahead(copy)) {
            return Err(Refusal::Ahead {
                replica: other.name.clone(),
                primary: site.name.clone(),
            });
        }
        let follow = |replica: &Site, role: Role| Role {
            primary: site.name.clone(),
            source: site.name.clone(),
            followed_epoch: leader.role.epoch,
            synchronous: match replica.lost {
                true => role.synchronous.clone(),
                false => standbys::of_replica(self.goal, replica, &leader.role),
            },
            ..role
        };
        for (index, other, copy) in others() {
            let following = follow(other, copy.role.clone());
            if copy.leaving {
                return Ok(Some(Step::Await(index, Awaited::Operator)));
            }
            if other.is_outdated() {
                return when_sound(Step::Discard(index));
            }
            if copy.other_major {
                // With the primary's image, the operator would try to upgrade a standby.
                match other.lost || other.claims() {
                    true => continue,
                    false => return Err(Refusal::OtherMajor(other.name.clone())),
                }
            }
            let is_in_place = following == copy.role && (copy.configured || other.lost);
            // Making a claimant a replica would lift its fence, and it could never catch up.
            if other.claims() || is_in_place {
                continue;
            }
            return Ok(Some(if copy.demoting {
                Step::Await(index, Awaited::Operator)
            } else if following != copy.role
                && (copy.configured || other.lost || copy.role.primary != site.name)
            {
                Step::Write(index, Action::Repointing, following)
            } else {
                Step::Write(index, Action::Configuring, following)
            }));
        }
        if !leader.configured {
            let unwell = others().find(|(_, other, copy)| {
                self.goal.wait && !other.lost && !other.claims() && !copy.healthy
            });
            return Ok(Some(
                unwell.map_or_else(configure_primary, |(index, ..)| {
                    Step::Await(index, Awaited::Fitness)
                }),
            ));
        }
        let is_wanted = |other: &Site| {
            other.seen == Seen::Absent && !other.removed && (!other.lost || other.raised)
        };
        let Some(index) = self.sites.iter().position(is_wanted) else {
            return Ok(None);
        };
        let new = Role {
            generation: self.sites[index].generation,
            ..Role::default()
        };
        let role = follow(&self.sites[index], new);
        let step = Step::Write(index, Action::Cloning, role);
        if self.goal.wait {
            when_sound(step)
        } else {
            Ok(Some(step))
        }
    }

    /// Upgrades the primary first, so that the other sites keep their data until that has succeeded.
    fn upgrade(&self, primary: usize, leader: &SiteCopy) -> Next {
        let is_in_the_way = |(index, site): &(usize, &Site)| {
            let will_be_cloned = site.seen == Seen::Absent || site.is_outdated();
            *index != primary && !site.removed && !will_be_cloned
        };
        if let Some((_, site)) = self.sites.iter().enumerate().find(is_in_the_way) {
            return Err(Refusal::OtherMajor(site.name.clone()));
        }
        if primary != self.target {
            return Err(Refusal::UpgradeAndSwitchover);
        }
        let role = Role {
            source: self.source_for(primary, &leader.role.source),
            synchronous: BTreeSet::new(),
            ..leader.role.clone()
        };
        Ok(Step::Write(primary, Action::Upgrading, role))
    }
}
