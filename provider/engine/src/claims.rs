//! Finds, within one plan, two resources that need the same thing at one target.
//!
//! The apply would make whichever comes first and then fail. The CLI plans both in one process, and
//! the later of the two plans is refused.

use crate::backend::Claim;
use std::collections::HashMap;
use std::sync::Mutex;
use tfplugin::Diagnostic;

struct Claimant {
    /// Its type and name.
    resource: String,
    is_shared: bool,
}

/// The first resource that has claimed each thing, by the target's name and the thing.
#[derive(Default)]
pub struct Claims(Mutex<HashMap<(String, String), Claimant>>);

impl Claims {
    /// Notes a resource's claim, and fails if another resource's is in its way.
    pub fn note(&self, target: &str, resource: &str, claim: Claim) -> Result<(), Diagnostic> {
        let mut all = crate::lock(&self.0);
        let first = all.entry((target.to_owned(), claim.what.clone()));
        let first = first.or_insert_with(|| Claimant {
            resource: resource.to_owned(),
            is_shared: claim.is_shared,
        });
        if first.resource == resource || first.is_shared && claim.is_shared {
            return Ok(());
        }
        let [first, second] = [&*first.resource, resource].map(|it| it.replacen('/', " ", 1));
        let detail = format!("Both {first} and {second} ask for it. {}", claim.advice);
        let summary = format!("Two resources conflict over {}", claim.what);
        Err(Diagnostic::error(summary, detail).at(claim.path))
    }
}
