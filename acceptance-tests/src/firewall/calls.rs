//! A test's view of the calls that came over TLS, and the troubles that it plants.

use anyhow::Result;

use super::front::ScheduledFault;
use super::{Call, Fault, Firewall, Quirks, soon};
use crate::lock;

/// What the calls over TLS have cost.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Counts {
    /// Requests.
    pub calls: usize,
    /// Rewrites of `config.xml`.
    pub saves: usize,
    /// Requests to reconfigure a service or to apply rules.
    pub reloads: usize,
}

/// The calls over TLS, and their faults.
impl Firewall {
    /// Those that have been handled, in order.
    pub fn calls(&self) -> Vec<Call> {
        lock(&self.front.log).calls.clone()
    }

    /// What they have cost.
    pub fn counts(&self) -> Counts {
        let calls = &lock(&self.front.log).calls;
        let reloads = calls.iter().filter(|call| call.reloads()).count();
        Counts {
            calls: calls.len(),
            saves: calls.iter().filter(|call| call.saved).count(),
            reloads,
        }
    }

    /// Empties the log.
    pub fn reset_counts(&self) {
        lock(&self.front.log).calls.clear();
    }

    /// Spoils the `nth` call from now; 1 is the next.
    pub fn fault_at(&self, nth: usize, fault: Fault) {
        self.fault_on("", nth, fault);
    }

    /// Spoils the `nth` call from now whose path contains `path_part`.
    pub fn fault_on(&self, path_part: &str, nth: usize, fault: Fault) {
        lock(&self.front.log).scheduled.push(ScheduledFault {
            path_part: path_part.to_owned(),
            remaining: nth.max(1),
            fault,
        });
    }

    /// Has `injector` decide which calls fail, in place of any other faults.
    pub(crate) fn inject(&self, injector: Option<crate::faults::FaultInjector>) {
        self.clear_faults();
        lock(&self.front.log).injector = injector;
    }

    /// Waits until every call that has arrived has taken effect.
    pub(crate) fn settle(&self) -> Result<()> {
        soon("the calls to take effect", || {
            Ok((lock(&self.front.log).in_progress == 0).then_some(()))
        })
    }

    /// How many have fired since they were last cleared. A call that hangs counts once its work is done.
    pub fn faults_fired(&self) -> usize {
        lock(&self.front.log).fired
    }

    /// Removes those that have not fired, and closes the connections that hang.
    pub fn clear_faults(&self) {
        let mut log = lock(&self.front.log);
        (log.scheduled, log.fired) = (Vec::new(), 0);
        self.front.release.notify_waiters();
    }

    /// Changes the quirks.
    pub fn quirks(&self, change: impl FnOnce(&mut Quirks)) {
        change(&mut self.machine().quirks);
    }

    /// Replaces the answer of `core/backup/download/this`.
    pub fn serve_config_xml(&self, xml: &str) {
        self.machine().config_xml = Some(xml.to_owned());
    }
}
