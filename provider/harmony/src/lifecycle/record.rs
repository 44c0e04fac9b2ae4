//! Which objects are ours, and on which cluster.

use super::{Error, Facts, stamps};
use harmony_kubernetes::{Object, ObjectRef, Session};
use serde_json::Value as Json;
use std::collections::BTreeMap;
use tfplugin::Model;

#[derive(Clone, Model)]
pub struct Record {
    /// Drawn at create or import. Objects carry it in the label `terraform-provider-harmony/owner`.
    pub owner_id: String,
    /// The cluster on which it lives.
    pub target: Target,
    /// Imported objects that do not carry the owner id yet.
    pub imported: BTreeMap<String, String>,
    /// What was found at create or import, and affects its objects.
    pub facts: Facts,
    /// Whether its arguments were stored while its cluster was lost, and have not been applied.
    pub deferred: Option<bool>,
}

#[derive(Clone, Debug, Model)]
pub struct Target {
    /// The name of the provider's block.
    pub name: String,
    /// The API server's URL.
    pub server: String,
    /// The UID of the namespace `kube-system`, if the credentials may read it.
    pub uid: Option<String>,
    /// The SHA-256 of the trusted CA.
    pub authority: Option<String>,
}

impl Target {
    pub(crate) async fn of(session: &Session) -> Result<Self, Error> {
        let connection = &session.cluster.connection;
        Ok(Self {
            name: connection.name.clone(),
            server: connection.server.clone(),
            uid: session.cluster_uid().await?,
            authority: connection.authority_sha256.clone(),
        })
    }

    /// The UID decides, since a cluster can move and an address can be reused. A tenant cannot see it.
    pub fn is(&self, other: &Self) -> bool {
        match (&self.uid, &other.uid) {
            (Some(ours), Some(theirs)) => ours == theirs,
            _ => {
                self.server == other.server
                    && self
                        .authority
                        .iter()
                        .zip(&other.authority)
                        .all(|(a, b)| a == b)
            }
        }
    }
}

impl std::fmt::Display for Target {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:?} ({}", self.name, self.server)?;
        self.authority
            .iter()
            .try_for_each(|digest| write!(f, ", CA {digest:.16}"))?;
        self.uid
            .iter()
            .try_for_each(|uid| write!(f, ", cluster UID {uid}"))?;
        f.write_str(")")
    }
}

/// What an import records of an object. With the owner, it stops matching once someone else adopts the object.
pub fn fingerprint(object: &Json) -> String {
    format!("{}/{}", object.uid(), stamps::owner(object))
}

impl Record {
    pub fn new(target: Target, facts: Facts) -> Self {
        Self {
            owner_id: hex::encode(stamps::random()),
            target,
            imported: BTreeMap::new(),
            facts,
            deferred: None,
        }
    }

    /// What a run on this record may touch.
    pub fn ownership(&self, is_protected: bool) -> harmony_engine::Ownership {
        harmony_engine::Ownership {
            owner_id: self.owner_id.clone(),
            imported: self.imported.clone(),
            adopted: Default::default(),
            is_protected,
        }
    }

    /// Whether we may change and delete this object.
    pub fn owns(&self, reference: &ObjectRef, object: &Json) -> bool {
        self.ownership(true)
            .owns(&stamps::info(reference, object, false))
    }

    /// Forgets the imported objects that have changed owner or are gone.
    pub fn prune_imported(&mut self, live: &super::Live) {
        self.imported.retain(|key, recorded| {
            key.parse()
                .is_ok_and(|reference| fingerprint(live.get(&reference)) == *recorded)
        });
    }
}

/// The [`fingerprint`] of each, by key.
pub fn fingerprints<'a>(
    objects: impl IntoIterator<Item = (&'a ObjectRef, &'a Json)>,
) -> BTreeMap<String, String> {
    objects
        .into_iter()
        .map(|(reference, object)| (reference.key(), fingerprint(object)))
        .collect()
}
