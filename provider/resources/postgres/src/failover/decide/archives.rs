//! When sites do without an object store that is down, and when they use it again.

use super::{Action, SiteCopy, Situation, Step};
use crate::failover::role::Role;

impl Situation<'_> {
    /// A demotion gives its token only once its last WAL is archived, and a promotion reads the archive several times. So
    /// if the store is down, both sites do without it. The target has that WAL by streaming, and archives it later.
    pub(super) fn suspend_archives(&self, demoted: Option<usize>) -> Option<Step> {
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

    pub(super) fn resume_archives(&self) -> Option<Step> {
        let is_suspended =
            |copy: &SiteCopy| copy.role.archive_suspended && !copy.role.fenced && !copy.other_major;
        let (index, _, copy) = self.copies().find(|(_, _, copy)| is_suspended(copy))?;
        let role = Role {
            archive_suspended: false,
            ..copy.role.clone()
        };
        Some(Step::Write(index, Action::ResumingArchive, role))
    }
}
