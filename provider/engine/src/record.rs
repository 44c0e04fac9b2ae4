//! What state keeps about a resource beside its arguments and outputs.

use crate::objects::Texts;
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::collections::BTreeMap;
use std::fmt;
use tfplugin::{Diagnostic, Model};

/// The outputs that every resource has. Each [`Placement`](crate::Placement) stores them in a shape of its own.
#[derive(Clone, Default)]
pub struct Tracking {
    /// The import id.
    pub id: String,
    /// The attribute `objects`.
    pub objects: Texts,
    /// By the name of the site.
    pub records: BTreeMap<String, Record>,
}

/// Which objects at one site are the resource's, and where that is.
#[derive(Clone, Debug, Default, Model)]
pub struct Record {
    /// Drawn at create or import. Objects carry it in the label `terraform-provider-harmony/owner`.
    pub owner_id: String,
    /// The cluster on which it lives.
    pub target: Target,
    /// Imported objects that do not carry the owner id yet.
    pub imported: BTreeMap<String, String>,
    /// What was found at create or import, and affects its objects.
    pub facts: BTreeMap<String, String>,
    /// Whether its arguments were stored while its cluster was lost, and have not been applied.
    pub deferred: Option<bool>,
    /// Whether an import brought in protected data, whose protection has not been turned off since.
    pub imported_data: Option<bool>,
}

/// What tells one cluster or firewall from another.
#[derive(Clone, Debug, Default, PartialEq, Model)]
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
    /// Whether both are one target. The UID decides where both have one, since a target can move
    /// and an address can be reused.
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

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.name.is_empty() {
            write!(f, "{:?} ", self.name)?;
        }
        write!(f, "({}", self.server)?;
        self.authority
            .iter()
            .try_for_each(|digest| write!(f, ", certificate {digest:.16}"))?;
        self.uid
            .iter()
            .try_for_each(|uid| write!(f, ", UID {uid}"))?;
        f.write_str(")")
    }
}

/// 128 bits from the system's generator.
pub fn random_bytes() -> Vec<u8> {
    rand::random::<[u8; 16]>().into()
}

/// Typed facts as state keeps them: each field that is set, as text.
fn as_stored(facts: &impl Serialize) -> BTreeMap<String, String> {
    let serde_json::Value::Object(fields) = serde_json::to_value(facts).unwrap_or_default() else {
        return BTreeMap::new();
    };
    fields
        .into_iter()
        .filter_map(|(name, value)| Some((name, value.as_str()?.to_owned())))
        .collect()
}

impl Record {
    /// Its facts, as the resource's type for them. `()` reads none.
    pub(crate) fn typed_facts<F: DeserializeOwned + Default>(&self) -> Result<F, Diagnostic> {
        if self.facts.is_empty() || size_of::<F>() == 0 {
            return Ok(F::default());
        }
        serde_json::from_value(serde_json::json!(self.facts)).map_err(|error| {
            Diagnostic::error(
                "The state's `record.facts` cannot be read",
                error.to_string(),
            )
        })
    }

    /// Stores `facts`, and tells whether that changed any. Facts that the type lacks stay.
    pub(crate) fn store_facts<F: Serialize + DeserializeOwned + Default>(
        &mut self,
        facts: &F,
    ) -> Result<bool, Diagnostic> {
        let (old, new) = (as_stored(&self.typed_facts::<F>()?), as_stored(facts));
        let has_changed = old != new;
        self.facts.retain(|name, _| !old.contains_key(name));
        self.facts.extend(new);
        Ok(has_changed)
    }
}
