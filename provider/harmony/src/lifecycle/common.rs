//! The arguments and outputs that every Kubernetes resource has.

use super::record::Record;
use crate::types::{Annotations, Key, Labels, Span};
use harmony_kubernetes::Object;
use harmony_kubernetes::fields::{STAMP_PREFIX, applied};
use serde_json::Value as Json;
use std::collections::BTreeMap;
use std::str::FromStr;
use std::time::Duration;
use tfplugin::{Diagnostic, Model, Path};

const DELETE_TIMEOUT: Duration = Duration::from_secs(10 * 60);
/// The API server's limit for all the annotations of an object, less room for ours.
const ANNOTATION_BYTES: usize = 250 << 10;

/// The arguments that every Kubernetes resource has.
#[derive(Model)]
#[tf(rule = unreserved_labels(labels), rule = storable_annotations(annotations))]
pub struct Common {
    /// The name of one of the provider's `kubernetes` blocks. Choosing another cluster replaces the resource.
    pub cluster: Option<String>,
    /// Labels for each of its objects.
    pub labels: Labels,
    /// Annotations for each of its objects.
    pub annotations: Annotations,
    /// Whether apply waits until it is ready, and destroy until it is gone.
    #[tf(default = true)]
    pub wait: bool,
    /// How long an operation may take, as `"90s"` or `"1h30m"`. Transient faults are retried until then. The lifecycle
    /// guide has the defaults.
    #[tf(block)]
    pub timeouts: Timeouts,
}

#[derive(Model, Default)]
pub struct Timeouts {
    /// For creating it.
    pub create: Option<Span>,
    /// For changing it.
    pub update: Option<Span>,
    /// For destroying it. Default: `"10m"`.
    pub delete: Option<Span>,
}

impl Timeouts {
    pub(crate) fn delete(&self) -> Duration {
        self.delete.map_or(DELETE_TIMEOUT, |span| span.0)
    }
}

/// Whether harmony gives this label or annotation a meaning of its own.
fn is_reserved(key: &str) -> bool {
    key.starts_with(STAMP_PREFIX) || key.starts_with("harmony/")
}

fn unreserved<T>(argument: &str, entries: &BTreeMap<Key, T>) -> Result<(), Diagnostic> {
    entries
        .keys()
        .find(|key| is_reserved(key))
        .map_or(Ok(()), |key| {
            let detail = format!(
                "harmony keeps its own records under the prefix of \"{key}\". Choose another key."
            );
            Err(Diagnostic::error(format!("Invalid {argument}"), detail)
                .at(Path::from(argument).key(key)))
        })
}

pub(crate) fn unreserved_labels(labels: &Labels) -> Result<(), Diagnostic> {
    unreserved("labels", labels)
}

pub(crate) fn storable_annotations(annotations: &Annotations) -> Result<(), Diagnostic> {
    if annotations
        .iter()
        .map(|(key, value)| key.len() + value.len())
        .sum::<usize>()
        > ANNOTATION_BYTES
    {
        return Err(Diagnostic::error(
            "Invalid annotations",
            "Together they can hold at most 250 KiB.",
        )
        .at("annotations"));
    }
    unreserved("annotations", annotations)
}

/// For an import: the labels or annotations at `pointer` that harmony applied and that are not `implied`.
pub(crate) fn own_metadata<T: FromStr>(
    live: &Json,
    pointer: &str,
    implied: &Json,
) -> BTreeMap<Key, T> {
    let ours = applied(live).at(&pointer.replace('/', "/f:"));
    let entries = live.at(pointer).as_object().into_iter().flatten();
    entries
        .filter(|(key, value)| {
            !is_reserved(key) && ours.get(format!("f:{key}")).is_some() && implied[key] != **value
        })
        .filter_map(|(key, value)| Some((key.parse().ok()?, value.as_str()?.parse().ok()?)))
        .collect()
}

/// The outputs that every Kubernetes resource has.
#[derive(Model)]
pub struct Tracking {
    /// Its import id.
    #[tf(follows(cluster))]
    pub id: String,
    /// The YAML of the fields that it manages, for each object. Secret data and free-form values are masked.
    pub objects: BTreeMap<String, String>,
    /// The provider's own notes, which say whose objects these are and where.
    #[tf(follows())]
    pub record: Record,
}
