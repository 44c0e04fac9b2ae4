//! From an object as people save it to what we apply.

use base64::Engine;
use harmony_kubernetes::fields::{NULL_VALUE, STAMP_PREFIX};
use harmony_kubernetes::{Object, ObjectRef, kinds};
use serde_json::{Map, Value as Json};

/// What `kubectl get` adds, and no write may send back.
pub const SERVERS_OWN: [&str; 8] = [
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
    "managedFields",
    "selfLink",
];
/// How the labels and annotations start that tools and controllers keep.
const RECORDS: [&str; 10] = [
    STAMP_PREFIX,
    "kubectl.kubernetes.io/last-applied-configuration",
    "deployment.kubernetes.io/revision",
    "deprecated.daemonset.template.generation",
    "pv.kubernetes.io/b",
    "volume.kubernetes.io/selected-node",
    "volume.kubernetes.io/storage-provisioner",
    "volume.beta.kubernetes.io/storage-provisioner",
    "batch.kubernetes.io/controller-uid",
    "controller-uid",
];
/// An empty or zero one of these asks the server or a controller to fill it in, so we leave it to them.
const FILLED_IN: [&str; 12] = [
    "clusterIP",
    "volumeName",
    "caBundle",
    "nodePort",
    "targetPort",
    "protocol",
    "imagePullPolicy",
    "timeoutSeconds",
    "periodSeconds",
    "successThreshold",
    "failureThreshold",
    "healthCheckNodePort",
];
const HANDLERS: [&str; 4] = ["exec", "grpc", "httpGet", "tcpSocket"];

fn remove(object: &mut Json, parent: &str, field: &str) {
    object
        .pointer_mut(parent)
        .and_then(Json::as_object_mut)
        .map(|members| members.remove(field));
}

/// Calls `visit` on each map within `value`, from the inside out.
fn each_map(value: &mut Json, visit: &impl Fn(&mut Map<String, Json>)) {
    match value {
        Json::Object(members) => {
            members.values_mut().for_each(|it| each_map(it, visit));
            visit(members);
        }
        Json::Array(elements) => elements.iter_mut().for_each(|it| each_map(it, visit)),
        _ => {}
    }
}

/// The object with those of its nulls spelled out that the server keeps: in a custom object's own fields,
/// and as empty text in the data of a ConfigMap or a Secret.
pub fn with_nulls(reference: &ObjectRef, object: &Json) -> Json {
    let mut body = object.clone();
    let has_data = reference.is(kinds::CONFIG_MAP) || reference.is(kinds::SECRET);
    let spelling = if has_data { "" } else { NULL_VALUE };
    let fields = body.as_object_mut().into_iter().flatten();
    for (_, value) in
        fields.filter(|(name, _)| *name != "metadata" && (has_data || !reference.is_built_in()))
    {
        each_map(value, &|members| {
            members
                .values_mut()
                .filter(|it| it.is_null())
                .for_each(|it| *it = spelling.into())
        });
    }
    body
}

/// Without its nulls, and without what the server or harmony put in an object that was exported from a cluster.
pub fn without_bookkeeping(object: &Json) -> Json {
    let mut body = object.clone();
    each_map(&mut body, &|members| members.retain(|_, it| !it.is_null()));
    remove(&mut body, "", "status");
    if !body.uid().is_empty() {
        // These name objects and addresses of the cluster that it came from.
        remove(&mut body, "/metadata", "ownerReferences");
        if body["kind"] == "Service" && body["spec"]["clusterIP"] != "None" {
            ["clusterIP", "clusterIPs"]
                .into_iter()
                .for_each(|field| remove(&mut body, "/spec", field));
        }
        if body["kind"] == "Job" && body["spec"]["manualSelector"] != true {
            remove(&mut body, "/spec", "selector");
        }
    }
    for at in ["/metadata", "/spec/template/metadata"] {
        let Some(metadata) = body.pointer_mut(at).and_then(Json::as_object_mut) else {
            continue;
        };
        for map in metadata.values_mut().filter_map(Json::as_object_mut) {
            map.retain(|key, _| !RECORDS.iter().any(|start| key.starts_with(start)));
        }
        metadata.retain(|field, value| {
            !SERVERS_OWN.contains(&field.as_str())
                && value.as_object().is_none_or(|map| !map.is_empty())
        });
    }
    // A controller fills these in.
    if body.get("aggregationRule").is_some() {
        remove(&mut body, "", "rules");
    }
    body
}

/// The server stores `2.0` as `2`.
fn whole_numbers(value: &mut Json) {
    match value {
        Json::Object(members) => members.values_mut().for_each(whole_numbers),
        Json::Array(elements) => elements.iter_mut().for_each(whole_numbers),
        Json::Number(number) if number.is_f64() => {
            let whole = number
                .as_f64()
                .and_then(|float| float.to_string().parse::<i64>().ok());
            if let Some(whole) = whole {
                *value = whole.into();
            }
        }
        _ => {}
    }
}

/// Where fields exclude each other, the others must go, even if they are a default or someone else's.
fn exclude(members: &mut Map<String, Json>, fields: &[&str]) {
    for field in fields {
        members.entry(*field).or_insert(Json::Null);
    }
}

fn built_in(field: &str, value: &mut Json) {
    match value {
        Json::Array(elements) => elements
            .iter_mut()
            .for_each(|element| built_in(field, element)),
        Json::Object(members) => {
            members.retain(|field, value| {
                !(FILLED_IN.contains(&field.as_str()) && (*value == "" || *value == 0))
            });
            members
                .iter_mut()
                .for_each(|(field, value)| built_in(field, value));
            match field {
                "roleRef" | "subjects" => {
                    members.retain(|field, value| field != "apiGroup" || *value != "")
                }
                "livenessProbe" | "readinessProbe" | "startupProbe" => exclude(members, &HANDLERS),
                "env" => exclude(members, &["value", "valueFrom"]),
                "strategy" | "updateStrategy"
                    if members
                        .get("type")
                        .is_some_and(|kind| kind != "RollingUpdate") =>
                {
                    exclude(members, &["rollingUpdate"])
                }
                _ => {}
            }
        }
        _ => {}
    }
}

pub fn as_stored(reference: &ObjectRef, body: &mut Json) {
    whole_numbers(body);
    // The keys of data and of a schema are the user's own.
    if reference.is_built_in()
        && ![kinds::CONFIG_MAP, kinds::SECRET, kinds::CRD]
            .into_iter()
            .any(|kind| reference.is(kind))
    {
        built_in("", body);
    }
    for (parent, field) in [
        ("/spec", "host"),
        ("/spec/conversion/webhook/clientConfig", "caBundle"),
    ] {
        if (reference.is(kinds::ROUTE) || reference.is(kinds::CRD)) && body.at(parent)[field] == ""
        {
            remove(body, parent, field);
        }
    }
}

/// The server keeps only `data`, and without line breaks.
pub fn fold_string_data(secret: &mut Json) -> Option<()> {
    let base64 = base64::engine::general_purpose::STANDARD;
    for value in secret
        .get_mut("data")
        .and_then(Json::as_object_mut)
        .into_iter()
        .flat_map(|data| data.values_mut())
    {
        *value = base64
            .encode(
                base64
                    .decode(value.text("").replace(['\r', '\n'], ""))
                    .ok()?,
            )
            .into();
    }
    let plain = secret
        .as_object_mut()?
        .remove("stringData")
        .unwrap_or_default();
    plain
        .as_object()
        .into_iter()
        .flatten()
        .for_each(|(key, value)| secret["data"][key] = base64.encode(value.text("")).into());
    Some(())
}
