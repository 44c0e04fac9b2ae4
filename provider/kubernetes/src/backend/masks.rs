//! Free-form values, such as a container's variables. Any of them may be secret, so a plan shows a digest
//! in its place. The key of that is in private state, so a plan in a CI log allows no guessing.

use super::{Desired, Layout, stamps};
use serde_json::Value as Json;
use tfplugin::Diagnostic;

pub fn is_mask(value: &Json) -> bool {
    let digest = value
        .as_str()
        .and_then(|it| it.strip_prefix("(masked ")?.strip_suffix(')'));
    digest.is_some_and(|it| it.len() == 8 && it.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

/// What stands for a value. A mask stands for itself.
pub fn mask_of(value: &Json, key: &[u8]) -> Json {
    match is_mask(value) {
        true => value.clone(),
        false => format!("(masked {:.8})", stamps::digest(key, &value.to_string())).into(),
    }
}

fn free_form_values(layout: &Layout, object: &Json) -> Vec<Json> {
    let mut values = Vec::new();
    (layout.mask)(&mut object.clone(), &mut |value| values.push(value.clone()));
    values
}

/// Masks those free-form values of `edited` that are not ours, since they go on into the arguments.
pub fn mask_edits(layout: &Layout, desired: &Desired, mut edited: Json, key: &[u8]) -> Json {
    let ours = free_form_values(layout, &desired.body);
    (layout.mask)(&mut edited, &mut |value| {
        if !ours.contains(value) {
            *value = mask_of(value, key);
        }
    });
    edited
}

/// Puts the live values in place of the masks that `ignore_changes` has kept in the arguments.
pub fn unmask(
    layout: &Layout,
    desired: &Desired,
    body: &mut Json,
    live: &Json,
    key: &[u8],
) -> Result<(), Diagnostic> {
    let mut is_complete = true;
    (layout.mask)(body, &mut |value| {
        if is_mask(value) {
            let mut candidates = free_form_values(layout, live).into_iter();
            match candidates.find(|it| mask_of(it, key) == *value) {
                Some(found) => *value = found,
                None => is_complete = false,
            }
        }
    });
    if is_complete {
        return Ok(());
    }
    let detail = "An argument has \"(masked …)\" for a value that was set by hand, and the object no longer has \
                  that value.\n\nPlan again. If the error stays, take the argument out of `ignore_changes` for \
                  one apply.";
    Err(Diagnostic::error(
        format!("An ignored value of {} is gone", desired.reference),
        detail,
    ))
}
