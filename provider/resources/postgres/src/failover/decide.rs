//! What to do next, from what is wanted and what is seen. Pure, and without memory: a run that was killed resumes by
//! asking again.
//!
//! Two rules hold throughout. No site is made to take writes while another may, unless the user has declared that one
//! lost. No site's data is deleted unless another site is a sound primary.

mod archives;
mod maintain;
mod no_primary;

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
