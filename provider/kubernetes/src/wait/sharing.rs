//! Keeping the watches of a wait few, however many conditions it has.

use super::{Condition, RelatedWatch};
use crate::ObjectRef;
use kube::api::DynamicObject;
use kube::runtime::watcher::Event;
use std::collections::{BTreeMap, BTreeSet};

/// Up to this many sources get a watch each, which the server filters. More share one watch for each
/// kind and namespace, and those beyond this many are waited for afterwards.
const MOST_WATCHES: usize = 16;

/// One watch on the server.
pub(super) struct SharedWatch {
    pub source: RelatedWatch,
    /// The positions of the sources that it serves.
    pub readers: Vec<usize>,
}

/// What a condition watches: its subject, and then the related objects.
pub(super) fn sources(condition: &dyn Condition) -> Vec<RelatedWatch> {
    let subject = RelatedWatch::from(condition.subject().clone());
    [subject].into_iter().chain(condition.related()).collect()
}

/// The labels that a selector asks for; `None` if it asks for anything but equality.
fn required_labels(selector: &str) -> Option<Vec<(&str, &str)>> {
    let terms = selector.split_terminator(',');
    let is_plain = |(key, value): &(&str, &str)| !key.ends_with('!') && !value.starts_with('=');
    terms
        .map(|term| term.split_once('=').filter(is_plain))
        .collect()
}

/// The widest watch from which we can pick what `source` asks for.
fn widened(source: &RelatedWatch) -> (ObjectRef, String) {
    let collection = ObjectRef {
        name: String::new(),
        ..source.objects.clone()
    };
    match required_labels(&source.labels) {
        Some(_) => (collection, String::new()),
        None => (collection, source.labels.clone()),
    }
}

/// The conditions, in groups that are waited for in turn.
pub(super) fn rounds(mut conditions: Vec<Box<dyn Condition>>) -> Vec<Vec<Box<dyn Condition>>> {
    conditions.sort_by(|a, b| a.subject().namespace.cmp(&b.subject().namespace));
    let (mut rounds, mut round, mut watched) = (Vec::new(), Vec::new(), BTreeSet::new());
    for condition in conditions {
        let own: BTreeSet<_> = sources(&*condition).iter().map(widened).collect();
        if watched.union(&own).count() > MOST_WATCHES && !round.is_empty() {
            rounds.push(std::mem::take(&mut round));
            watched.clear();
        }
        watched.extend(own);
        round.push(condition);
    }
    rounds.push(round);
    rounds
}

/// The watches that serve these sources.
pub(super) fn share<'a>(
    sources: impl ExactSizeIterator<Item = &'a RelatedWatch>,
) -> Vec<SharedWatch> {
    let (are_many, mut watches) = (sources.len() > MOST_WATCHES, BTreeMap::new());
    for (position, source) in sources.enumerate() {
        let (objects, labels) = match are_many {
            true => widened(source),
            false => (source.objects.clone(), source.labels.clone()),
        };
        let watch = watches
            .entry((objects.clone(), labels.clone()))
            .or_insert(SharedWatch {
                source: RelatedWatch::labelled(objects, labels),
                readers: Vec::new(),
            });
        watch.source.is_required |= source.is_required;
        watch.readers.push(position);
    }
    watches.into_values().collect()
}

/// An event of the watch of `shared`, as a watch of `wanted` alone would have had it.
pub(super) fn narrowed(
    event: &Event<DynamicObject>,
    shared: &RelatedWatch,
    wanted: &RelatedWatch,
) -> Option<Event<DynamicObject>> {
    let (Event::Apply(object) | Event::InitApply(object) | Event::Delete(object)) = event else {
        return Some(event.clone());
    };
    let (metadata, name) = (&object.metadata, &wanted.objects.name);
    if !name.is_empty() && metadata.name.as_ref() != Some(name) {
        return None;
    }
    let has = |(key, value): &(&str, &str)| {
        let label = metadata.labels.as_ref().and_then(|labels| labels.get(*key));
        label.is_some_and(|label| label == value)
    };
    let is_selected = shared.labels == wanted.labels
        || required_labels(&wanted.labels).is_some_and(|labels| labels.iter().all(has));
    match event {
        _ if is_selected => Some(event.clone()),
        Event::InitApply(_) => None,
        // It may just have lost a label.
        _ => Some(Event::Delete(DynamicObject {
            types: None,
            metadata: metadata.clone(),
            data: Default::default(),
        })),
    }
}
