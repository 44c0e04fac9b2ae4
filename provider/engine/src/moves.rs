//! Finds, within one plan, an object that one resource would delete while another names it.
//!
//! The CLI runs the two resources in any order, so the object cannot be handed over. It plans them
//! in one process, and the later of the two plans is refused.

use std::collections::HashMap;
use std::sync::Mutex;
use tfplugin::Diagnostic;

/// One resource's part in a plan.
#[derive(Clone, Debug)]
pub struct Planned {
    /// The name of the provider's block for its cluster or firewall.
    pub target: String,
    /// Its type and name, if it is created or destroyed as a whole and its name is its own. To
    /// destroy and create such a resource under one name is a replacement, which the plan shows.
    pub whole_resource: Option<String>,
}

#[derive(Default)]
struct Uses {
    named_by: Vec<Option<String>>,
    /// With the object's title.
    deleted_by: Vec<(Option<String>, String)>,
}

/// What the resources that were planned so far do with each object.
#[derive(Default)]
pub struct PlannedObjects(Mutex<HashMap<(String, String), Uses>>);

impl PlannedObjects {
    /// Notes that a resource names the object that its backend calls `name`.
    pub fn name(&self, by: &Planned, name: String) -> Result<(), Diagnostic> {
        self.note(by, name, |uses| {
            uses.named_by.push(by.whole_resource.clone())
        })
    }

    /// Notes that a resource would delete that object.
    pub fn delete(&self, by: &Planned, name: String, title: String) -> Result<(), Diagnostic> {
        self.note(by, name, |uses| {
            uses.deleted_by.push((by.whole_resource.clone(), title))
        })
    }

    fn note(
        &self,
        by: &Planned,
        name: String,
        add: impl FnOnce(&mut Uses),
    ) -> Result<(), Diagnostic> {
        let mut all = crate::lock(&self.0);
        let uses = all.entry((by.target.clone(), name)).or_default();
        add(uses);
        for (deleter, title) in &uses.deleted_by {
            if uses
                .named_by
                .iter()
                .any(|namer| namer.is_none() || namer != deleter)
            {
                return Err(moved(title));
            }
        }
        Ok(())
    }
}

fn moved(title: &str) -> Diagnostic {
    let detail = "One resource would delete it, and another names it. Nothing was changed.\n\nIf a \
                  whole resource has a new address or index, add a `moved` block. If the object may \
                  be deleted and made anew, take it out in one apply and add it in the next. To \
                  move it without deleting it, remove its label terraform-provider-harmony/owner \
                  by hand, and import it into the resource that is to have it.";
    Diagnostic::error(format!("{title} moves between two resources"), detail)
}
