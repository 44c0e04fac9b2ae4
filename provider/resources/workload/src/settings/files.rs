//! `config_files`.
//!
//! The ConfigMap is named after its content. A change therefore restarts the pods, and until the rollout has succeeded the old
//! pods keep the old files, also if they restart.

use super::{MountPath, add_volume};
use crate::{pod, short_digest};
use harmony_kubernetes::backend::{Address, Desired, Live};
use harmony_kubernetes::{Object, ObjectRef, kinds};
use serde_json::{Value as Json, json};
use std::collections::BTreeMap;
use tfplugin::Diagnostic;

const VOLUME: &str = "config-files";
const MOST_BYTES: usize = 1 << 20;

type Files = BTreeMap<MountPath, String>;

pub fn fit_a_config_map(files: &Files) -> Result<(), Diagnostic> {
    match files.values().map(String::len).sum() {
        0..=MOST_BYTES => Ok(()),
        bytes => Diagnostic::invalid(
            "config_files",
            format!(
                "Together they have {bytes} bytes, and a ConfigMap holds 1 MiB. Put large files in the image."
            ),
        ),
    }
}

fn name(files: &Files, address: &Address) -> String {
    format!("{}-files-{}", address.name, short_digest(&json!(files)))
}

fn key(path: &MountPath) -> String {
    format!("{:.200}.{}", path.slug(), short_digest(&json!(path)))
}

pub fn config_map(files: &Files, address: &Address) -> Option<Desired> {
    (!files.is_empty()).then(|| {
        let data: Json = files.iter().map(|(path, it)| (key(path), &**it)).collect();
        let reference = kinds::CONFIG_MAP.named(&address.namespace, name(files, address));
        Desired::new(reference, "config_files", json!({"data": data}))
    })
}

pub fn mount(files: &Files, address: &Address, pod: &mut Json) {
    if !files.is_empty() {
        let volume = pod::volume(VOLUME, "configMap", json!({"name": name(files, address)}));
        let mount = |path| json!({"mountPath": path, "subPath": key(path), "readOnly": true});
        add_volume(pod, volume, files.keys().map(mount));
    }
}

/// The ConfigMap that a live pod takes its files from.
pub fn mounted_by(pod: &Json, address: &Address) -> Option<ObjectRef> {
    let name = pod.item("/volumes", "name", VOLUME).at("/configMap/name");
    Some(kinds::CONFIG_MAP.named(&address.namespace, name.as_str()?))
}

/// The inverse of [`mount`] and [`config_map`].
pub fn import(pod: &Json, container: &Json, address: &Address, live: &Live) -> Json {
    let data = mounted_by(pod, address).map_or(&Json::Null, |it| &live.get(&it)["data"]);
    let mounts = container.items("/volumeMounts").iter();
    mounts
        .filter(|mount| mount["name"] == VOLUME)
        .map(|it| (it.text("/mountPath"), data[it.text("/subPath")].clone()))
        .collect()
}
