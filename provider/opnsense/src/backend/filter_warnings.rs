//! The warnings about a resource's rules and forwards that take more than its own services to find.

use super::Opnsense;
use crate::filter::{self, FILTER, PORT_FORWARDS, RULE};
use crate::haproxy::HAPROXY;
use crate::interfaces::Interfaces;
use crate::{DesiredState, OwnedItems, Snapshot};
use std::sync::Arc;
use tfplugin::Diagnostic;

/// What those warnings need to know. A part is empty if it is not needed, or could not be read.
#[derive(Default)]
pub(super) struct FilterFacts {
    interfaces: Interfaces,
    haproxy: Arc<Snapshot>,
}

impl FilterFacts {
    pub fn warnings(&self, owned_items: &OwnedItems<'_>) -> Vec<Diagnostic> {
        let mut warnings = filter::shadowed(owned_items, &self.interfaces);
        warnings.extend(filter::forwarded_binds(
            owned_items,
            &self.haproxy,
            &self.interfaces,
        ));
        warnings
    }
}

impl Opnsense {
    pub(super) async fn filter_facts(
        &self,
        desired: &DesiredState,
        snapshot: &Snapshot,
    ) -> FilterFacts {
        // A change that is already live must not wait out its whole timeout for a warning.
        let session = self.firewall.reading(&self.stop);
        let mut facts = FilterFacts::default();
        let mut rules = snapshot.of(&RULE);
        let blocks = rules.any(|rule| rule.get("enabled") == "1" && rule.get("action") != "pass");
        let forwards = desired.uses(PORT_FORWARDS);
        if forwards || blocks && desired.uses(FILTER) {
            facts.interfaces = session.known_interfaces().await;
        }
        if forwards && let Ok(state) = self.read_state(&session, &[HAPROXY]).await {
            facts.haproxy = state.snapshot;
        }
        facts
    }
}
