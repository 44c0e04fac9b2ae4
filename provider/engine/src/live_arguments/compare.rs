//! Comparing the objects as they were written, as they are seen, and as other arguments would render them.

use crate::objects::{self, Texts};
use serde_json::Value as Json;

/// How many of the fields in which `seen` differs from `written` are as in `trial`.
pub(super) fn accounted_for(seen: &Json, written: &Json, trial: &Json) -> usize {
    match (seen, trial) {
        _ if seen == written => 0,
        (Json::Object(_), Json::Object(_)) => {
            let keys = [seen, written].map(|it| it.as_object().into_iter().flatten());
            let keys = keys.into_iter().flatten().map(|(key, _)| key);
            keys.map(|key| accounted_for(&seen[key], &written[key], &trial[key]))
                .sum()
        }
        (Json::Array(elements), Json::Array(tried)) if elements.len() == tried.len() => (0
            ..elements.len())
            .map(|i| accounted_for(&seen[i], &written[i], &trial[i]))
            .sum(),
        _ => usize::from(seen == trial),
    }
}

/// The keys of the objects that `trial` adds or drops although they have not drifted in that way.
pub(super) fn stray_objects<'a>(
    seen: &'a Json,
    written: &'a Json,
    trial: &'a Json,
) -> impl Iterator<Item = &'a String> {
    let objects = [seen, trial].map(|it| it.as_object().into_iter().flatten());
    let keys = objects.into_iter().flatten().map(|(key, _)| key);
    keys.filter(move |key| {
        let has = |objects: &Json| objects.get(key).is_some();
        has(trial) != has(seen) && has(trial) != has(written)
    })
}

/// Whether each field of `seen` is as in one of the two renders.
fn is_mix_of(seen: &Json, one: &Json, other: &Json) -> bool {
    match seen {
        _ if seen == one || seen == other => true,
        Json::Object(_) => {
            let keys = [seen, one, other].map(|it| it.as_object().into_iter().flatten());
            let mut keys = keys.into_iter().flatten().map(|(key, _)| key);
            keys.all(|key| is_mix_of(&seen[key], &one[key], &other[key]))
        }
        Json::Array(elements) => {
            let has_length = |it: &Json| it.as_array().map(Vec::len) == Some(elements.len());
            has_length(one)
                && has_length(other)
                && (0..elements.len()).all(|i| is_mix_of(&seen[i], &one[i], &other[i]))
        }
        _ => false,
    }
}

pub(super) fn as_json(texts: &Texts) -> Json {
    let parsed = texts.iter().map(|(key, text)| (key, objects::parse(text)));
    parsed.collect()
}

/// Whether the `stored` texts differ from the `planned` ones only by what follows from an ignored value,
/// as a model's strategy follows from its replicas. That alone is no reason for an update.
pub(crate) fn only_follows(stored: &Texts, written: &Texts, planned: &Texts) -> bool {
    is_mix_of(&as_json(stored), &as_json(written), &as_json(planned))
}
