//! The arguments and outputs that every Kubernetes resource has.

use super::{Address, Kubernetes, Layout, Live, Objects};
use crate::fields::{STAMP_PREFIX, applied};
use crate::types::{Annotations, Key, Labels};
use crate::{Object, ObjectRef};
use harmony_engine::backend::Header;
use harmony_engine::{Placement, Record, ResourceType, SiteChoice, Timeouts};
use serde_json::Value as Json;
use std::collections::BTreeMap;
use std::str::FromStr;

use tfplugin::{Diagnostic, Field, Model, Path, Value};

/// The API server's limit for all the annotations of an object, less room for ours.
const ANNOTATION_BYTES: usize = 250 << 10;

/// The arguments that every Kubernetes resource has.
#[derive(Model)]
#[tf(rule = unreserved_labels(labels), rule = storable_annotations(annotations))]
pub struct OnCluster {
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

impl OnCluster {
    /// On the cluster with this name, with all else at its default.
    pub fn named(cluster: Option<String>) -> Self {
        Self {
            cluster,
            labels: Labels::new(),
            annotations: Annotations::new(),
            wait: true,
            timeouts: Timeouts::default(),
        }
    }
}

impl Placement for OnCluster {
    type Backend = Kubernetes;
    type Tracking = Tracking;
    const ARGUMENT: &'static str = "cluster";

    fn sites(&self) -> Vec<SiteChoice> {
        vec![SiteChoice {
            block: self.cluster.clone(),
            ..SiteChoice::default()
        }]
    }

    fn timeouts(&self) -> &Timeouts {
        &self.timeouts
    }

    fn wait(&self) -> bool {
        self.wait
    }

    fn id(&self, kind: &ResourceType, name: &str) -> String {
        // The key of an object has a varying number of slashes.
        let separator = if kind.is_named_after_objects {
            ':'
        } else {
            '/'
        };
        self.cluster.as_ref().map_or_else(
            || name.to_owned(),
            |cluster| format!("{cluster}{separator}{name}"),
        )
    }

    fn parse_id(
        kind: &ResourceType,
        id: &str,
    ) -> Result<(Vec<Option<String>>, String), Diagnostic> {
        if !kind.is_named_after_objects {
            let (cluster, address) = Address::parse(id, kind.has_namespace)?;
            return Ok((vec![cluster], address.to_string()));
        }
        let (cluster, keys) = split_cluster(id);
        let cluster = cluster.map(str::to_owned);
        if split_keys(keys).is_none() {
            let detail = format!(
                "Expected [cluster:]apiVersion/Kind/[namespace/]name, or several of those with commas, not {id:?}."
            );
            return Err(Diagnostic::error("Invalid id", detail));
        }
        Ok((vec![cluster], keys.to_owned()))
    }

    fn layout(&self, objects: Objects, header: &Header, _: &Record) -> Layout {
        Layout::new(objects, header, &self.labels, &self.annotations)
    }

    fn arguments_of(&self, edited: &Live) -> Value {
        common_metadata(&self.labels, &self.annotations, edited)
    }

    fn import(&mut self, layout: &Layout, live: &Live) {
        if let Some(anchor) = layout.owned().next() {
            let object = live.get(&anchor.reference);
            self.labels = own_metadata(
                object,
                "/metadata/labels",
                anchor.body.at("/metadata/labels"),
            );
            self.annotations = own_metadata(
                object,
                "/metadata/annotations",
                anchor.body.at("/metadata/annotations"),
            );
        }
    }
}

/// Splits an id of the form `[cluster:]objects`. An object's name can have a colon too, but only after a slash.
pub fn split_cluster(id: &str) -> (Option<&str>, &str) {
    let colon = id.split('/').next().and_then(|start| start.rfind(':'));
    colon.map_or((None, id), |at| (Some(&id[..at]), &id[at + 1..]))
}

/// The objects of an id that joins their keys with commas; `None` if a key is malformed.
///
/// The name of a role or a binding can have a comma. It cannot have a slash, and every key has one.
/// It can also end with a space, so such a key is not trimmed if it stands alone, as in a resource's `id`.
pub fn split_keys(keys: &str) -> Option<Vec<ObjectRef>> {
    let mut whole: Vec<String> = Vec::new();
    for part in keys.split(',') {
        match whole.last_mut() {
            Some(key) if !part.contains('/') => key.extend([",", part]),
            _ => whole.push(part.to_owned()),
        }
    }
    let parse = |key: &String| match key.trim_start() {
        key if key.starts_with("rbac.authorization.k8s.io/") && whole.len() == 1 => {
            key.lines().next()?.parse().ok()
        }
        key => key.trim_end().parse().ok(),
    };
    whole.iter().map(parse).collect()
}

/// The arguments `labels` and `annotations`, with the value that someone has given a key on any object.
pub fn common_metadata(labels: &Labels, annotations: &Annotations, edited: &Live) -> Value {
    let live = |field: &str, configured: Value| {
        let Value::Map(entries) = configured else {
            return (field.to_owned(), configured);
        };
        let entry = |(key, value): (String, Value)| {
            let found = edited
                .objects
                .values()
                .map(|it| it["metadata"][field][&key].as_str());
            let mut found = found.map(|it| it.map(Value::from));
            let value = found
                .find(|it| it.as_ref() != Some(&value))
                .unwrap_or(Some(value))?;
            Some((key, value))
        };
        (
            field.to_owned(),
            Value::Map(entries.into_iter().filter_map(entry).collect()),
        )
    };
    Value::Map(
        [
            live("labels", labels.encode()),
            live("annotations", annotations.encode()),
        ]
        .into(),
    )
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

/// The rule for the argument `labels`.
pub fn unreserved_labels(labels: &Labels) -> Result<(), Diagnostic> {
    unreserved("labels", labels)
}

/// The rule for the argument `annotations`.
pub fn storable_annotations(annotations: &Annotations) -> Result<(), Diagnostic> {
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
pub fn own_metadata<T: FromStr>(live: &Json, pointer: &str, implied: &Json) -> BTreeMap<Key, T> {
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
#[derive(Clone, Model)]
pub struct Tracking {
    /// Its import id.
    #[tf(follows(cluster))]
    pub id: String,
    /// The JSON of the fields that it manages, for each object. Secret data and free-form values are masked.
    pub objects: BTreeMap<String, String>,
    /// The provider's own notes, which say whose objects these are and where.
    #[tf(follows())]
    pub record: Record,
}

impl From<harmony_engine::Tracking> for Tracking {
    fn from(tracking: harmony_engine::Tracking) -> Self {
        Self {
            id: tracking.id,
            objects: tracking.objects,
            record: tracking.records.into_values().next().unwrap_or_default(),
        }
    }
}

impl From<Tracking> for harmony_engine::Tracking {
    fn from(
        Tracking {
            id,
            objects,
            record,
        }: Tracking,
    ) -> Self {
        Self {
            id,
            objects,
            records: [(String::new(), record)].into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_split_only_at_a_comma_that_a_key_follows() {
        let role = "rbac.authorization.k8s.io/v1/Role/shop";
        let names = |keys: &str| {
            Some(Vec::from_iter(
                split_keys(keys)?.into_iter().map(|it| it.name),
            ))
        };
        assert_eq!(
            names(&format!("{role}/a,b , v1/Secret/shop/c\n")).unwrap(),
            ["a,b", "c"]
        );
        assert_eq!(names(&format!("{role}/a \n")).unwrap(), ["a "]);
        assert_eq!(names(" v1/Secret/shop/c ").unwrap(), ["c"]);
        assert_eq!(names("c,v1/Secret/shop/c"), None);
    }
}
