//! What the engine keeps in the CLI's private state, which no plan shows.

use crate::backend::Written;
use crate::random_bytes;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;
use std::collections::BTreeMap;

/// The stored bytes are the mask key, and then the rest as JSON. State format 0 has only the key.
const MASK_KEY_BYTES: usize = 16;

/// One instance's private state.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Private {
    /// Keys the digests of masked values, so that a plan in a log allows no guessing.
    #[serde(skip)]
    pub mask_key: Vec<u8>,
    /// By site, what the target made of the last write of each object.
    pub written: BTreeMap<String, Written>,
    /// The arguments whose value in the state is not the one that was last written, with the latter.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub written_arguments: BTreeMap<String, Json>,
    /// Whether the last update failed or was deferred, so that the objects may be partly its work.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_update_unfinished: bool,
    /// Set from a `moved` block with a source of another type until the first update.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state_move: Option<crate::state_move::Move>,
    /// See [`crate::Run::notes`].
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub notes: BTreeMap<String, String>,
}

impl Private {
    /// For a new instance.
    pub fn new() -> Self {
        Self {
            mask_key: random_bytes(),
            ..Self::default()
        }
    }

    /// Without its notes an object is compared as an imported one is, so bytes that cannot be read are
    /// no error.
    pub fn read(bytes: &[u8]) -> Self {
        let (mask_key, rest) = bytes.split_at(bytes.len().min(MASK_KEY_BYTES));
        Self {
            mask_key: mask_key.to_vec(),
            ..serde_json::from_slice(rest).unwrap_or_default()
        }
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        if self.mask_key.len() != MASK_KEY_BYTES {
            return Vec::new();
        }
        let rest = serde_json::to_vec(self).unwrap_or_default();
        [&self.mask_key[..], &rest].concat()
    }
}
