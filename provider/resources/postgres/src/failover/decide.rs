//! What to do next, from what is wanted and what is seen. Pure, and without memory: a run that was killed resumes by
//! asking again.
//!
//! Two rules hold throughout. No site is made to take writes while another may, unless the user has declared that one
//! lost. No site's data is deleted unless another site is a sound primary.

use super::refusal::Refusal;
use super::role::Role;
use super::standbys;
use std::collections::BTreeSet;

/// What is wanted.
#[derive(Clone, Debug)]
pub struct Goal<'a> {
    pub primary: &'a str,
    /// The `primary` of the last apply that succeeded.
    pub previous: &'a str,
    /// Whether the plan was to make the database: no apply has succeeded yet, or no site had it any more.
    pub creating: bool,
    /// Whether to wait for health where no step depends on it.
    pub wait: bool,
    /// Whether commits are to wait for the other sites.
    pub synchronous: bool,
    /// Whether a check has found the object store down while no site takes writes.
    pub store_is_down: bool,
}

/// One site: what is wanted of it, and what is seen.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Site {
    pub name: String,
    pub lost: bool,
    /// Whether it has left the configuration.
    pub removed: bool,
    pub generation: u32,
    /// Whether this apply raises its generation.
    pub raised: bool,
    /// Whether we have waited long enough for it to stream.
    pub given_up: bool,
    pub seen: Seen,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Seen {
    Unreachable,
    Absent,
    Present(Box<SiteCopy>),
}

/// A site's copy of the database.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct SiteCopy {
    pub role: Role,
    /// Whether its objects are as the arguments say, but for its role.
    pub configured: bool,
    pub healthy: bool,
    /// Whether its first instance has ever run.
    pub has_data: bool,
    pub leaving: bool,
    pub demoting: bool,
    pub demotion_token: Option<String>,
    pub promotion: Promotion,
    /// What its instance says; `None` if it cannot be asked.
    pub writable: Option<bool>,
    pub streaming: Option<bool>,
    /// Whether it has an archive, and its last attempt to write there has failed.
    pub archive_fails: bool,
    /// Whether its data is of another major version than the image.
    pub other_major: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Promotion {
    /// None is under way.
    #[default]
    Settled,
    Waiting,
    /// The token did not fit, so it is still a standby.
    Failed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Initialising,
    Cloning,
    Configuring,
    Repointing,
    Demoting,
    Promoting,
    Forcing,
    Fencing,
    Unfencing,
    Finishing,
    Upgrading,
    /// Its commits stop waiting for a site.
    Releasing,
    /// Its commits begin to wait for a site.
    Synchronising,
    SuspendingArchive,
    ResumingArchive,
}

/// What a site is awaited for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Awaited {
    Health,
    /// To be fit for a switchover, which is refused if that takes long.
    Fitness,
    /// To stream, which an update can do without.
    Streaming,
    Token,
    /// To finish what the operator is doing.
    Operator,
}

#[derive(Debug, PartialEq)]
pub enum Step {
    Write(usize, Action, Role),
    /// Delete its Cluster, to clone it again.
    Discard(usize),
    /// Delete all its objects.
    Remove(usize),
    Await(usize, Awaited),
    Done,
}

impl Site {
    pub fn copy(&self) -> Option<&SiteCopy> {
        match &self.seen {
            Seen::Present(copy) => Some(copy),
            _ => None,
        }
    }

    fn claims(&self) -> bool {
        self.copy()
            .is_some_and(|copy| copy.role.primary == self.name)
    }

    pub fn writes(&self) -> bool {
        self.copy().is_some_and(|copy| copy.role.writes(&self.name))
    }

    pub fn is_outdated(&self) -> bool {
        self.copy()
            .is_some_and(|copy| self.generation > copy.role.generation)
    }
}

impl SiteCopy {
    fn is_sound_primary(&self) -> bool {
        self.healthy
            && !self.leaving
            && self.promotion == Promotion::Settled
            && self.writable != Some(false)
    }

    pub fn is_sound_replica(&self) -> bool {
        self.healthy
            && !self.leaving
            && !self.demoting
            && self.writable != Some(true)
            && self.streaming != Some(false)
    }
}

type Next = Result<Step, Refusal>;

struct Situation<'a> {
    goal: &'a Goal<'a>,
    sites: &'a [Site],
    /// The position of the wanted primary.
    target: usize,
}

pub fn next_step(goal: &Goal<'_>, sites: &[Site]) -> Next {
    let target = sites
        .iter()
        .position(|site| site.name == goal.primary)
        .ok_or_else(|| Refusal::NoPrimary(goal.primary.to_owned()))?;
    let situation = Situation {
        goal,
        sites,
        target,
    };
    if let Some(step) = situation.fence()? {
        return Ok(step);
    }
    if let Some(site) = sites
        .iter()
        .find(|site| site.seen == Seen::Unreachable && !site.lost)
    {
        return Err(Refusal::Unreachable(site.name.clone()));
    }
    let writers: Vec<_> = situation
        .copies()
        .filter(|(_, site, _)| site.writes())
        .collect();
    match writers[..] {
        [] => situation
            .without_primary()
            .map(|step| situation.once_all_have_stopped(step)),
        [(index, _, copy)] if index == target => situation.with_right_primary(copy),
        [(index, _, copy)] => situation.switch_over(index, copy),
        [(_, first, _), (_, second, _), ..] => Err(Refusal::TwoPrimaries(
            first.name.clone(),
            second.name.clone(),
        )),
    }
}

impl<'a> Situation<'a> {
    fn copies(&self) -> impl Iterator<Item = (usize, &'a Site, &'a SiteCopy)> + use<'a> {
        self.sites
            .iter()
            .enumerate()
            .filter_map(|(index, site)| Some((index, site, site.copy()?)))
    }

    fn name(&self, index: usize) -> String {
        self.sites[index].name.clone()
    }

    fn next_epoch(&self) -> u32 {
        self.copies()
            .map(|(_, _, copy)| copy.role.epoch.max(copy.role.followed_epoch))
            .max()
            .unwrap_or(0)
            + 1
    }

    /// A primary must name a source too.
    fn source_for(&self, index: usize, current: &str) -> String {
        let others = || {
            self.sites
                .iter()
                .enumerate()
                .filter(|(other, site)| *other != index && !site.removed)
                .map(|(_, site)| &site.name)
        };
        others()
            .find(|name| *name == current)
            .or(others().next())
            .cloned()
            .unwrap_or_default()
    }

    /// Stops a writer that is lost, or that the primary was promoted in place of. That comes before all else.
    fn fence(&self) -> Result<Option<Step>, Refusal> {
        let target = &self.sites[self.target];
        let superseded = |site: &Site| {
            let epoch = site.copy().map_or(0, |copy| copy.role.epoch);
            // Its successor is the primary, or is handing over to another.
            self.copies().any(|(index, other, theirs)| {
                let leads = (index == self.target && other.writes())
                    || (theirs.role.switching_over && theirs.role.epoch > epoch);
                leads && theirs.role.supersedes.contains(&site.name)
            })
        };
        let Some((index, site, copy)) = self
            .copies()
            .find(|(_, site, _)| site.writes() && (site.lost || superseded(site)))
        else {
            return Ok(None);
        };
        if !superseded(site) && !self.sites.iter().any(|other| other.writes() && !other.lost) {
            // It is the only primary. Stopping it is right only if the target can take over, and no switchover can.
            if target.claims() {
                return Err(Refusal::Fenced(target.name.clone()));
            }
            match target.copy() {
                Some(standby) if copy.is_sound_primary() && standby.is_sound_replica() => {
                    return Err(Refusal::NotLost(site.name.clone()));
                }
                Some(standby) if standby.other_major => {
                    return Err(Refusal::OtherMajor(target.name.clone()));
                }
                Some(standby) if standby.has_data => {}
                _ => return Err(Refusal::NoData(target.name.clone())),
            }
        }
        Ok(Some(Step::Write(
            index,
            Action::Fencing,
            Role {
                fenced: true,
                ..copy.role.clone()
            },
        )))
    }

    /// A fence or a demotion takes a moment, so what a site is told is not yet what it does.
    fn once_all_have_stopped(&self, step: Step) -> Step {
        let running = self
            .copies()
            .find(|(index, _, copy)| *index != self.target && copy.writable == Some(true));
        match (step, running) {
            (step @ Step::Write(_, Action::SuspendingArchive, _), _) => step,
            (Step::Write(..), Some((index, ..))) => Step::Await(index, Awaited::Operator),
            (step, _) => step,
        }
    }

    /// A demotion gives its token only once its last WAL is archived, and a promotion reads the archive several times. So
    /// if the store is down, both sites do without it. The target has that WAL by streaming, and archives it later.
    fn suspend_archives(&self, demoted: Option<usize>) -> Option<Step> {
        let without_token = |index: &usize| {
            self.sites[*index]
                .copy()
                .is_some_and(|copy| copy.demotion_token.is_none())
        };
        let demoting = demoted.filter(without_token);
        let cannot_archive = |index: usize| {
            self.sites[index]
                .copy()
                .is_some_and(|copy| copy.archive_fails || copy.role.archive_suspended)
        };
        if !self.goal.store_is_down && !demoting.is_some_and(cannot_archive) {
            return None;
        }
        demoting.into_iter().chain([self.target]).find_map(|index| {
            let copy = self.sites[index]
                .copy()
                .filter(|copy| !copy.role.archive_suspended)?;
            let role = Role {
                archive_suspended: true,
                ..copy.role.clone()
            };
            Some(Step::Write(index, Action::SuspendingArchive, role))
        })
    }

    fn resume_archives(&self) -> Option<Step> {
        let is_suspended =
            |copy: &SiteCopy| copy.role.archive_suspended && !copy.role.fenced && !copy.other_major;
        let (index, _, copy) = self.copies().find(|(_, _, copy)| is_suspended(copy))?;
        let role = Role {
            archive_suspended: false,
            ..copy.role.clone()
        };
        Some(Step::Write(index, Action::ResumingArchive, role))
    }

    fn without_primary(&self) -> Next {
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

    /// Brings the other sites in line with the primary at `primary`, replicas first.
    fn maintain(&self, primary: usize, leader: &SiteCopy) -> Result<Option<Step>, Refusal> {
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

    fn with_right_primary(&self, leader: &SiteCopy) -> Next {
        match leader.promotion {
            Promotion::Failed => return Err(Refusal::PromotionFailed(self.name(self.target))),
            Promotion::Waiting => return Ok(Step::Await(self.target, Awaited::Operator)),
            Promotion::Settled => {}
        }
        if let Some(step) = self.maintain(self.target, leader)? {
            return Ok(step);
        }
        let was_moved = self.copies().any(|(_, _, copy)| copy.role.switching_over)
            || self.goal.previous != self.goal.primary;
        let removed = self
            .sites
            .iter()
            .position(|site| site.removed && site.copy().is_some());
        if (self.goal.wait || was_moved || removed.is_some()) && !leader.is_sound_primary() {
            return Ok(Step::Await(self.target, Awaited::Health));
        }
        if let Some(index) = removed {
            return Ok(Step::Remove(index));
        }
        let mut replicas = self.copies().filter(|(_, site, _)| {
            self.goal.wait && !site.claims() && !site.lost && !site.given_up
        });
        if let Some((index, ..)) = replicas.find(|(_, _, copy)| !copy.is_sound_replica()) {
            return Ok(Step::Await(index, Awaited::Streaming));
        }
        let synchronous = standbys::wanted(self.goal, self.sites, &leader.role);
        if synchronous != leader.role.synchronous {
            let role = Role {
                synchronous,
                ..leader.role.clone()
            };
            return Ok(Step::Write(self.target, Action::Synchronising, role));
        }
        // Only now, since the restart that follows a promotion would wait for a silent store too.
        if let Some(step) = self.resume_archives() {
            return Ok(step);
        }
        let may_claim = |name: &String| {
            self.sites
                .iter()
                .any(|site| site.name == *name && (site.seen == Seen::Unreachable || site.claims()))
        };
        for (index, _, copy) in self
            .copies()
            .filter(|(_, _, copy)| !copy.role.fenced && !copy.other_major)
        {
            let supersedes = copy
                .role
                .supersedes
                .iter()
                .filter(|name| may_claim(name))
                .cloned()
                .collect();
            let tidy = Role {
                switching_over: false,
                passed_over: BTreeSet::new(),
                supersedes,
                ..copy.role.clone()
            };
            if tidy != copy.role {
                return Ok(Step::Write(index, Action::Finishing, tidy));
            }
        }
        Ok(Step::Done)
    }

    /// The site at `current` is the only primary, and not the wanted one.
    fn switch_over(&self, current: usize, leader: &SiteCopy) -> Next {
        let target = &self.sites[self.target];
        let is_ours = self.copies().any(|(_, _, copy)| copy.role.switching_over);
        if self.goal.previous == self.goal.primary && !is_ours {
            return Err(Refusal::Stale {
                actual: self.name(current),
                wanted: target.name.clone(),
            });
        }
        let demoted = Role {
            primary: target.name.clone(),
            source: target.name.clone(),
            token: None,
            passed_over: BTreeSet::new(),
            ..leader.role.clone()
        };
        match leader.promotion {
            // It never took a write, so the demotion before it is the latest again.
            Promotion::Failed => {
                return Ok(Step::Write(
                    current,
                    Action::Repointing,
                    Role {
                        epoch: 0,
                        switching_over: false,
                        ..demoted
                    },
                ));
            }
            Promotion::Waiting => return Ok(Step::Await(current, Awaited::Operator)),
            Promotion::Settled if target.claims() && !target.is_outdated() => {
                return Err(Refusal::Fenced(target.name.clone()));
            }
            Promotion::Settled => {}
        }
        if let Some(step) = self
            .maintain(current, leader)?
            .or_else(|| self.resume_archives())
        {
            return Ok(step);
        }
        // Once its old token is gone, the next one that we see is from this demotion.
        if !leader.is_sound_primary() || leader.demotion_token.is_some() || leader.archive_fails {
            return Ok(Step::Await(current, Awaited::Fitness));
        }
        if !target
            .copy()
            .is_some_and(|copy| copy.is_sound_replica() && !copy.archive_fails)
        {
            return Ok(Step::Await(self.target, Awaited::Fitness));
        }
        Ok(Step::Write(
            current,
            Action::Demoting,
            Role {
                epoch: self.next_epoch(),
                switching_over: true,
                ..demoted
            },
        ))
    }
}
