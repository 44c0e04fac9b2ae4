//! Markers that are words at the end of another item's description. See [`MarkerPlace::Description`].
//!
//! [`MarkerPlace::Description`]: crate::service::MarkerPlace::Description

use super::{Fields, Item, Kind};
use crate::Mark;

/// The field in which a snapshot keeps an item's markers, apart from its description.
pub(crate) const MARKERS: &str = "#markers";

/// Moves the markers out of an item's description, and gives each as an item of the kind `marker_kind`.
pub(super) fn split_off(item: &mut Item, marker_kind: &'static Kind) -> Vec<Item> {
    let as_item = |word: &str| Item {
        kind: marker_kind,
        uuid: format!("{}#{word}", item.uuid),
        fields: Fields::from([(marker_kind.mark.to_owned(), word.to_owned())]),
    };
    let is_marker = |word: &&str| Mark::on(&as_item(word)).is_some_and(|mark| mark.is_marker());
    let (markers, rest): (Vec<_>, Vec<_>) =
        item.get(item.kind.mark).split(' ').partition(is_marker);
    let items = markers.iter().copied().map(as_item).collect();
    let fields = [
        (MARKERS, markers.join(" ")),
        (item.kind.mark, rest.join(" ")),
    ];
    item.fields
        .extend(fields.map(|(field, value)| (field.to_owned(), value)));
    items
}

/// Puts the markers back at the end of the description, in `fields` that will be laid over `saved`.
pub(crate) fn join(kind: &Kind, fields: &mut Fields, saved: Option<&Item>) {
    let markers = fields.remove(MARKERS);
    if markers.is_none() && !fields.contains_key(kind.mark) {
        return;
    }
    let saved = |field| saved.map_or("", |item| item.get(field));
    let markers = markers.as_deref().unwrap_or(saved(MARKERS));
    let description = fields
        .get(kind.mark)
        .map_or(saved(kind.mark), String::as_str);
    let joined = match markers {
        "" => description.to_owned(),
        _ => format!("{description} {markers}"),
    };
    fields.insert(kind.mark.to_owned(), joined);
}

/// For the UUID of such a marker: the UUID of the item that carries it, and its word.
pub(crate) fn carrier(uuid: &str) -> Option<(&str, &str)> {
    uuid.split_once('#')
}
