//! What the engine knows of a live object, whatever the backend.

use std::collections::BTreeSet;
use std::fmt;

/// The identity of a live object, and the bookkeeping that harmony keeps on it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ObjectInfo {
    /// Its key in the attribute `objects`.
    pub key: String,
    /// Its name in messages, such as `Deployment llm/qwen`.
    pub title: String,
    /// Tells it from an earlier or later object of the same name.
    pub uid: String,
    /// The owner id on it; empty if it has none.
    pub owner_id: String,
    /// The type and name of the resource that made it, as `type/name`; empty if harmony did not.
    pub resource: String,
    /// The owner ids of the creates that worked on its resource and did not finish. Only one object
    /// of a resource needs to carry them.
    pub unfinished_creates: BTreeSet<String>,
    /// A value that a running create keeps changing: its owner id, a colon and anything.
    pub heartbeat: Option<String>,
    /// Whether deleting it loses data.
    pub holds_data: bool,
    /// The `deletion_protection` that is stored on it. Release 0.1.0 stored none.
    pub stored_protection: Option<bool>,
    /// Data whose deletion has begun, and is held up only while this object exists.
    pub keeps_alive: Vec<ObjectInfo>,
    /// Objects of resources that the target deletes together with this one.
    pub contents: Vec<ObjectInfo>,
}

impl ObjectInfo {
    /// What an import records of it. This stops matching once the object gets another owner.
    pub fn fingerprint(&self) -> String {
        format!("{}/{}", self.uid, self.owner_id)
    }

    /// Whether an import recorded this object. A backend may add its own notes after a slash.
    pub fn matches(&self, recorded: &str) -> bool {
        recorded
            .strip_prefix(&self.fingerprint())
            .is_some_and(|notes| notes.is_empty() || notes.starts_with('/'))
    }
}

impl fmt::Display for ObjectInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.title)
    }
}

/// The titles of these objects, with commas.
pub fn titles<'a>(objects: impl IntoIterator<Item = &'a ObjectInfo>) -> String {
    let titles: Vec<_> = objects.into_iter().map(|object| &*object.title).collect();
    titles.join(", ")
}
