//! What `objects` does not show.

use super::flags;
use super::pod::{ENGINE_TIMEOUT, base_environment};
use harmony_workload::{job, pod, settings};
use serde_json::Value as Json;

fn elements<'a>(
    parent: &'a mut Json,
    pointer: &str,
) -> impl Iterator<Item = &'a mut Json> + use<'a> {
    parent
        .pointer_mut(pointer)
        .and_then(Json::as_array_mut)
        .into_iter()
        .flatten()
}

/// Masks all of the command line and the environment that does not come from a typed argument.
pub fn mask(object: &mut Json, mask: &mut dyn FnMut(&mut Json)) {
    settings::mask(object, mask);
    job::mask(object, mask);
    let is_prefetch = object["kind"] == "Job";
    for pointer in pod::TEMPLATES {
        let Some(template) = object.pointer_mut(pointer) else {
            continue;
        };
        elements(template, "/spec/initContainers").for_each(|it| pod::mask(it, mask));
        for (index, container) in elements(template, "/spec/containers").enumerate() {
            if !is_prefetch {
                mask_commands(container, index == 0, mask);
            }
            mask_variables(container, mask);
        }
    }
}

fn mask_commands(container: &mut Json, is_server: bool, mask: &mut dyn FnMut(&mut Json)) {
    for field in [
        "startupProbe",
        "readinessProbe",
        "livenessProbe",
        "lifecycle",
    ] {
        if let Some(handler) = container.get_mut(field) {
            pod::mask(handler, mask);
        }
    }
    // In a sidecar, or after a command of someone else's, the first argument need not be the model.
    let model = usize::from(is_server && container["command"].is_null());
    elements(container, "/command").for_each(&mut *mask);
    let mut is_in_list = false;
    for word in elements(container, "/args").skip(model) {
        let text = word.as_str().unwrap_or_default();
        is_in_list = flags::LISTS.contains(&text) || is_in_list && !text.starts_with('-');
        if !is_in_list && !flags::is_typed(text) {
            mask(word);
        }
    }
}

fn mask_variables(container: &mut Json, mask: &mut dyn FnMut(&mut Json)) {
    let base = base_environment(0, true);
    for variable in elements(container, "/env") {
        let name = variable["name"].as_str().unwrap_or_default().to_owned();
        let is_ours = |value: &str| {
            base.get(&*name).is_some_and(|ours| ours == value)
                || name == ENGINE_TIMEOUT && value.parse::<u32>().is_ok()
        };
        variable
            .get_mut("value")
            .filter(|value| !value.is_null() && !value.as_str().is_some_and(is_ours))
            .into_iter()
            .for_each(&mut *mask);
    }
}
