//! What others have added to an object, which an import must leave to them.

use super::place::{Place, Shape};
use serde_json::Value as Json;

/// `live` without the elements that others have added to our lists, and to the lists within our elements.
pub fn without_added_elements(live: &Json) -> Json {
    fn strip(value: &mut Json, place: &Place<'_>, is_in_our_element: bool) {
        match (place.shape(value), value) {
            (Shape::Map, Json::Object(members)) => {
                for (name, member) in members {
                    strip(member, &place.field(name), is_in_our_element);
                }
            }
            (Shape::Keyed, Json::Array(elements)) if place.is_ours() || is_in_our_element => {
                elements.retain_mut(|element| {
                    let place = place.element(&place.identity(element));
                    strip(element, &place, true);
                    place.is_ours()
                });
            }
            _ => {}
        }
    }
    let mut stripped = live.clone();
    if let Some(spec) = stripped.get_mut("spec") {
        strip(spec, &Place::root(live, None).field("spec"), false);
    }
    stripped
}
