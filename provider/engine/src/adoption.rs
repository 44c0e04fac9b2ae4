//! Whether a create may take over what exists under its names.

use crate::ObjectInfo;
use crate::object::titles;
use crate::ownership::Adopted;
use std::collections::BTreeSet;
use std::time::Duration;
use tfplugin::{CancellationToken, Diagnostic};
use tokio::time::sleep;

/// The environment variable that lets a create adopt a finished resource.
pub const ADOPT_EXISTING: &str = "HARMONY_ADOPT_EXISTING";

/// How often a running create changes its heartbeat.
pub const HEARTBEAT_INTERVAL: Duration = POLL_INTERVAL.saturating_mul(4);

/// A create whose heartbeat stays the same for this many polls was killed.
const POLLS: u32 = 15;
const POLL_INTERVAL: Duration = Duration::from_millis(if cfg!(test) { 1 } else { 1000 });

/// Whether [`ADOPT_EXISTING`] is set to `true`.
pub fn is_allowed_by_environment() -> Result<bool, Diagnostic> {
    match std::env::var(ADOPT_EXISTING).unwrap_or_default().as_str() {
        "true" => Ok(true),
        "" | "false" => Ok(false),
        other => Err(Diagnostic::error(
            format!("Invalid {ADOPT_EXISTING}"),
            format!("Expected \"true\" or \"false\", not {other:?}."),
        )),
    }
}

/// A create, as far as adoption needs to know it.
pub struct Create<'a> {
    /// The resource's type in HCL.
    pub type_name: &'a str,
    /// Its import id.
    pub id: &'a str,
    /// Its type and name, as [`ObjectInfo::resource`] spells them.
    pub resource: &'a str,
    /// Whether its name is that of one of its objects, and so can change when a create is retried.
    pub is_named_after_objects: bool,
    /// The value of [`ADOPT_EXISTING`].
    pub adopts_finished: bool,
}

/// What a create found at its sites.
#[derive(Default)]
pub struct Found {
    /// The objects that its configuration names.
    pub named: Vec<ObjectInfo>,
    /// The other objects of the resources that those belong to.
    pub unnamed: Vec<ObjectInfo>,
}

/// What a create takes over.
#[derive(Debug, Default)]
pub struct Adoption {
    /// The owners of the objects. Empty if it found nothing.
    pub owner_ids: BTreeSet<String>,
    /// Whether the objects belong to a finished resource. They are then never marked as unfinished,
    /// which would let any other create adopt them.
    pub is_finished: bool,
    /// What to tell the user.
    pub warnings: Vec<Diagnostic>,
}

impl Adoption {
    /// The adoption at a site where the configuration names these keys.
    pub fn at_site(&self, keys: BTreeSet<String>) -> Adopted {
        Adopted {
            owner_ids: self.owner_ids.clone(),
            keys,
        }
    }
}

/// Why a create may not go on.
#[derive(Debug)]
pub struct Refusal {
    /// The error.
    pub error: Diagnostic,
    /// Whether a finished resource of the same type and name is the cause.
    pub is_same_resource: bool,
}

impl From<Diagnostic> for Refusal {
    fn from(error: Diagnostic) -> Self {
        Self {
            error,
            is_same_resource: false,
        }
    }
}

impl Found {
    fn all(&self) -> impl Iterator<Item = &ObjectInfo> {
        self.named.iter().chain(&self.unnamed)
    }

    /// The objects of an owner that the configuration does not name.
    fn unnamed_of<'a>(&'a self, owner_id: &'a str) -> impl Iterator<Item = &'a ObjectInfo> {
        self.unnamed
            .iter()
            .filter(move |object| object.owner_id == owner_id)
    }

    fn is_unfinished(&self, owner_id: &str) -> bool {
        self.all()
            .any(|object| object.unfinished_creates.contains(owner_id))
    }

    /// The heartbeats on the objects that it names.
    pub fn heartbeats(&self) -> BTreeSet<String> {
        self.named
            .iter()
            .filter_map(|object| object.heartbeat.clone())
            .collect()
    }
}

impl Create<'_> {
    /// Decides by the ownership table of the ownership guide, and leaves only the heartbeat to [`Watch`].
    pub fn judge(&self, found: &Found) -> Result<Adoption, Refusal> {
        let mut adoption = Adoption::default();
        for object in &found.named {
            let is_unfinished = found.is_unfinished(&object.owner_id);
            if object.owner_id.is_empty() {
                return Err(self.made_by_hand(object, found).into());
            }
            if object.resource != self.resource && !self.is_retry_under_new_name(object, found) {
                return Err(other_resource(object, is_unfinished).into());
            }
            if !is_unfinished && !self.adopts_finished {
                let error = self.finished(object, found);
                return Err(Refusal {
                    error,
                    is_same_resource: true,
                });
            }
            adoption.is_finished |= !is_unfinished;
            adoption.owner_ids.insert(object.owner_id.clone());
        }
        adoption.warnings = self.warnings(&adoption, found);
        Ok(adoption)
    }

    /// An edit before a retry can give the resource another first object, and so another name. That
    /// is told from a second resource that shares an object: a retry names all that was left.
    fn is_retry_under_new_name(&self, object: &ObjectInfo, found: &Found) -> bool {
        self.is_named_after_objects
            && object.resource.split('/').next() == Some(self.type_name)
            && found.is_unfinished(&object.owner_id)
            && found.unnamed_of(&object.owner_id).next().is_none()
    }

    fn import_block(&self, id: &str) -> String {
        format!(
            "  import {{\n    to = {}.<name>\n    id = {id:?}\n  }}",
            self.type_name
        )
    }

    /// An id that lists objects must list those that exist, and the resource's first one may not.
    fn id_of_hand_made(&self, found: &Found) -> String {
        let name = self.resource.split_once('/').map_or("", |(_, name)| name);
        match self
            .id
            .strip_suffix(name)
            .filter(|_| self.is_named_after_objects)
        {
            Some(target) => {
                let hand_made = found.named.iter().filter(|it| it.owner_id.is_empty());
                target.to_owned() + &Vec::from_iter(hand_made.map(|it| &*it.key)).join(",")
            }
            None => self.id.to_string(),
        }
    }

    fn made_by_hand(&self, object: &ObjectInfo, found: &Found) -> Diagnostic {
        let detail = format!(
            "This resource did not make it, and has not changed it.\n\nChoose another name or, to \
             manage what exists with this resource, import it:\n\n{}",
            self.import_block(&self.id_of_hand_made(found))
        );
        Diagnostic::error(format!("{object} already exists"), detail)
    }

    fn finished(&self, object: &ObjectInfo, found: &Found) -> Diagnostic {
        let import_deletes = match found.unnamed_of(&object.owner_id).next() {
            Some(_) => {
                " It has objects that this configuration does not name, which the apply after an \
                 import would delete."
            }
            None => "",
        };
        let detail = format!(
            "It belongs to a finished {} of this name, which another workspace or resource may \
             manage. This create has changed nothing.{import_deletes}\n\nA test, a second workspace and a \
             replacement under `create_before_destroy` each need another name. For a replacement \
             under the same name, remove `create_before_destroy`. If you have only renamed the \
             resource in the configuration, add a `moved` block.\n\nIf nothing else manages it, \
             import it:\n\n{}\n\nIf a killed run has lost the state, you can instead set \
             {ADOPT_EXISTING}=true for one apply. That takes the objects from whichever workspace \
             has them, and a later destroy here deletes them, so never set it for a test.",
            self.type_name,
            self.import_block(self.id)
        );
        Diagnostic::error(format!("{object} already exists"), detail)
    }

    fn warnings(&self, adoption: &Adoption, found: &Found) -> Vec<Diagnostic> {
        if adoption.owner_ids.is_empty() {
            return Vec::new();
        }
        let origin = match adoption.is_finished {
            true => format!("a finished resource, and {ADOPT_EXISTING} is set"),
            false => "an apply that did not finish".to_owned(),
        };
        let mut warnings = vec![Diagnostic::warning(
            format!("Adopting the existing objects of {}", self.id),
            format!("They come from {origin}: {}.", titles(&found.named)),
        )];
        let left = titles(
            adoption
                .owner_ids
                .iter()
                .flat_map(|owner_id| found.unnamed_of(owner_id)),
        );
        if !left.is_empty() {
            warnings.push(Diagnostic::warning(
                format!("Some objects of {} are not adopted", self.id),
                format!(
                    "Left in place, and not in the state: {left}. The configuration does not name \
                     them, and adoption deletes nothing. Delete them by hand if nothing needs them."
                ),
            ));
        }
        warnings
    }
}

/// Gives no import block: an import would bring in all of the other resource's objects, and the next
/// apply would delete those that this configuration does not name.
fn other_resource(object: &ObjectInfo, is_unfinished: bool) -> Diagnostic {
    let (type_name, name) = object
        .resource
        .split_once('/')
        .unwrap_or(("resource", "unknown"));
    let retry = match is_unfinished {
        true => {
            " That create has not finished. If it was an earlier version of this resource, keep \
             all of its objects in the configuration for one apply, and remove them after that."
        }
        false => "",
    };
    let detail = format!(
        "It belongs to another resource, the {type_name} with the id {name:?}. This create has \
         changed nothing.\n\nAn object can be in only one resource. Give it another name here, or take it \
         out of this one.{retry}"
    );
    Diagnostic::error(format!("{object} already exists"), detail)
}

/// Tells a running create from a killed one. Only changes of the heartbeat count, since two machines'
/// clocks need not agree.
pub struct Watch {
    heartbeats: BTreeSet<String>,
    /// The title of an object with a heartbeat.
    object: String,
    polls_left: u32,
}

impl Watch {
    /// Starts from the heartbeats that a create has found.
    pub fn of(found: &Found) -> Self {
        let object = found.named.iter().find(|object| object.heartbeat.is_some());
        Self {
            heartbeats: found.heartbeats(),
            object: titles(object),
            polls_left: if object.is_some() { POLLS } else { 0 },
        }
    }

    /// Waits until the objects are to be read again. `false` once no other create can be running.
    pub async fn wait(&mut self, stop: &CancellationToken) -> Result<bool, Diagnostic> {
        match self.polls_left {
            0 => return Ok(false),
            POLLS => tracing::info!(
                "waiting to see whether another run is still creating {}",
                self.object
            ),
            _ => {}
        }
        self.polls_left -= 1;
        let slept = stop.run_until_cancelled(sleep(POLL_INTERVAL)).await;
        slept
            .map(|()| true)
            .ok_or_else(|| Diagnostic::error("Interrupted", "Nothing was changed."))
    }

    /// Fails if a heartbeat has changed.
    pub fn refuse_running(&self, found: &Found) -> Result<(), Diagnostic> {
        if found.heartbeats() == self.heartbeats {
            return Ok(());
        }
        let detail = "Nothing was changed.\n\nIf that run is this workspace's, wait until it has ended. \
                      A test or a second workspace needs another name.";
        Err(Diagnostic::error(
            format!("{} is being created by another run", self.object),
            detail,
        ))
    }
}
