//! Parts for any resource that runs pods: their arguments, the JSON that they become, and the way back.

pub mod allow_list;
pub mod certificate;
pub mod exposure;
pub mod job;
pub mod pause;
pub mod pod;
pub mod rbac;
pub mod settings;

pub use harmony_kubernetes::SCC_GROUP;
pub use harmony_transport::x509::{BadCertificates, Certificate, Certificates, Weakness};

use serde_json::Value as Json;
use tfplugin::Diagnostic;

/// Whether the cluster assigns the UID of a pod in this namespace, and so refuses one that we pick.
pub fn assigns_user(on_okd: bool, namespace: &str) -> bool {
    let exempt = [
        "default",
        "kube-system",
        "kube-public",
        "openshift",
        "openshift-infra",
        "openshift-node",
    ];
    on_okd && !exempt.contains(&namespace)
}

/// Sets a field of a desired object, unless the value is null or empty: the field is then left to others.
pub fn put(object: &mut Json, field: &str, value: impl serde::Serialize) {
    match serde_json::to_value(value).unwrap_or_default() {
        Json::Null => {}
        Json::Array(elements) if elements.is_empty() => {}
        Json::Object(members) if members.is_empty() => {}
        value => object[field] = value,
    }
}

/// Removes these fields from the map at `pointer`.
pub fn remove(object: &mut Json, pointer: &str, fields: &[&str]) {
    if let Some(Json::Object(members)) = object.pointer_mut(pointer) {
        members.retain(|name, _| !fields.contains(&&**name));
    }
}

/// Refuses an `autoscale` block whose `max` is below its `min`.
pub fn bounds_in_order(min: &u32, max: &u32) -> Result<(), Diagnostic> {
    match min <= max {
        true => Ok(()),
        false => Diagnostic::invalid("max", format!("It is {max}, and so below `min`, {min}.")),
    }
}

/// Ten hexadecimal digits that follow from a value, for a name that must change with it.
pub fn short_digest(value: &Json) -> String {
    use aws_lc_rs::digest::{SHA256, digest};
    hex::encode(&digest(&SHA256, value.to_string().as_bytes()).as_ref()[..5])
}
