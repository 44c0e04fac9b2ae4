//! The edits that write a transaction's marker. Nothing here does I/O.

use super::admit::AdmittedChange;
use super::edits::Edit;
use crate::model::description_markers::{MARKERS, carrier};
use crate::service::{self, MarkerPlace};
use crate::{Fields, Item, Kind, OwnedItems, Snapshot, mark};

/// An item's markers without those that are `removed`, and with one that is `added`.
fn rewritten(item: Option<&Item>, removed: &[&str], added: Option<&str>) -> String {
    let words = item
        .into_iter()
        .flat_map(|it| it.get(MARKERS).split_whitespace());
    let kept = words.filter(|word| !removed.contains(word));
    Vec::from_iter(kept.chain(added)).join(" ")
}

/// The edit that takes some markers out of their item's description, and may put in another.
pub(super) fn replace_in_description(
    snapshot: &Snapshot,
    markers: &[&Item],
    added: Option<&str>,
) -> Option<Edit> {
    let places: Vec<_> = markers.iter().filter_map(|it| carrier(&it.uuid)).collect();
    let item = snapshot.find(places.first()?.0)?;
    let removed: Vec<_> = places.iter().map(|(_, word)| *word).collect();
    let words = rewritten(Some(item), &removed, added);
    Some(Edit::of_field(item, "", MARKERS, words))
}

impl AdmittedChange<'_> {
    fn marker_place(&self) -> Option<&'static MarkerPlace> {
        let service = self.change.layout.desired.first_service();
        service.info().marker.as_ref()
    }

    /// The text of its marker's mark after this many heartbeats.
    fn marker_text(&self, kind: &Kind, heartbeats: u32) -> String {
        let key = format!("{}/{}", kind.name, self.marker.path(heartbeats));
        let desired = &self.change.layout.desired;
        desired.mark(kind, &self.change.ownership.owner_id, &key)
    }

    /// Adds its marker to the `edits` of this round, unless it has nothing to change or the right marker exists.
    pub fn add_marker(&self, owned_items: &OwnedItems<'_>, edits: &mut Vec<Edit>) {
        let mut markers = owned_items.markers.iter();
        if self.services.is_empty()
            || markers.any(|item| !self.change.is_create() || self.has_marked(item))
        {
            return;
        }
        match self.marker_place() {
            Some(MarkerPlace::Item { kind, fields }) => {
                let fields = fields
                    .iter()
                    .map(|(k, v)| ((*k).to_owned(), (*v).to_owned()));
                let mut fields = Fields::from_iter(fields);
                fields.insert(kind.mark.to_owned(), self.marker_text(kind, 0));
                if kind.identity == ["name"] {
                    let name = mark::item_name(&["harmony", "applying", &owned_items.desired.name]);
                    fields.insert("name".to_owned(), name);
                }
                let edit = Edit {
                    kind,
                    uuid: None,
                    key: String::new(),
                    fields,
                };
                // Services are saved in a fixed order, and nothing may be saved before the marker.
                let is_earlier = |it: &Edit| service::comes_before(it.kind.service, kind.service);
                if edits.iter().any(is_earlier) {
                    edits.clear();
                }
                edits.insert(0, edit);
            }
            Some(MarkerPlace::Description(kind)) => {
                // A destroy needs none: the marker would go with the item.
                let Some(key) = owned_items.desired.keys().next() else {
                    return;
                };
                let item = owned_items.current.get(key).copied();
                let words = rewritten(item, &[], Some(&self.marker_text(kind, 0)));
                match edits.iter_mut().find(|edit| edit.key == key) {
                    Some(edit) => drop(edit.fields.insert(MARKERS.to_owned(), words)),
                    None => edits.extend(item.map(|it| Edit::of_field(it, key, MARKERS, words))),
                }
            }
            None => {}
        }
    }

    /// The edit that writes the number of `heartbeats` into one of its markers.
    pub fn heartbeat_edit(
        &self,
        snapshot: &Snapshot,
        marker: &Item,
        heartbeats: u32,
    ) -> Option<Edit> {
        let text = self.marker_text(marker.kind, heartbeats);
        match self.marker_place()? {
            MarkerPlace::Description(_) => replace_in_description(snapshot, &[marker], Some(&text)),
            // With all its fields, since the save makes a new item if someone has just deleted this one.
            MarkerPlace::Item { kind, fields } => {
                let mut edit = Edit::of_field(marker, "", kind.mark, text);
                let name = (kind.identity == ["name"]).then(|| ("name", marker.get("name")));
                let fields = fields.iter().copied().chain(name);
                edit.fields
                    .extend(fields.map(|(k, v)| (k.to_owned(), v.to_owned())));
                Some(edit)
            }
        }
    }
}
