//! What is certainly wrong with an object, on any cluster. All else is for the API server to judge.

use super::normal::SERVERS_OWN;
use harmony_kubernetes::{Object, ObjectRef, kinds};
use serde_json::Value as Json;

/// Where the built-in kinds have the `spec` of a pod.
const PODS: [&str; 3] = [
    "/spec/template/spec",
    "/spec/jobTemplate/spec/template/spec",
    "/template/spec",
];

/// One thing that the API server would refuse.
#[derive(Debug)]
pub struct Mistake {
    /// Where in the object, as a JSON pointer.
    pub pointer: String,
    /// What, and the cure. It follows the object's name.
    pub sentence: String,
}

/// The first mistake in `object`.
pub fn find(reference: &ObjectRef, object: &Json) -> Result<(), Mistake> {
    if reference.is(kinds::SECRET) {
        secret(object)?;
    }
    let mut maps = vec!["/metadata/labels", "/metadata/annotations"];
    if reference.is(kinds::SECRET) || reference.is(kinds::CONFIG_MAP) {
        maps.extend(["/data", "/stringData", "/binaryData"]);
    }
    maps.into_iter()
        .try_for_each(|map| only_text(object, map))?;
    each_once(object, "/metadata/finalizers", &[])?;
    if !reference.is_built_in() {
        return Ok(());
    }
    match &*reference.kind {
        "Pod" => pod(object, "/spec"),
        "Service" => each_once(object, "/spec/ports", &["port", "protocol"]),
        "ServiceAccount" => each_once(object, "/secrets", &["name"]),
        "MutatingWebhookConfiguration" | "ValidatingWebhookConfiguration" => {
            each_once(object, "/webhooks", &["name"])
        }
        _ => PODS.into_iter().try_for_each(|at| pod(object, at)),
    }
}

/// A plan would show a value that has slipped out of `data`, before the server could refuse it.
fn secret(object: &Json) -> Result<(), Mistake> {
    const FIELDS: [&str; 8] = [
        "apiVersion",
        "kind",
        "metadata",
        "data",
        "stringData",
        "type",
        "immutable",
        "status",
    ];
    let mut metadata = vec![
        "name",
        "namespace",
        "generateName",
        "labels",
        "annotations",
        "finalizers",
        "ownerReferences",
    ];
    metadata.extend(SERVERS_OWN);
    for (at, known) in [("", &FIELDS[..]), ("/metadata", &metadata)] {
        let mut members = object.at(at).as_object().into_iter().flatten();
        if let Some((name, _)) =
            members.find(|(name, it)| !it.is_null() && !known.contains(&name.as_str()))
        {
            return Err(Mistake {
                pointer: format!("{at}/{name}"),
                sentence: "has a field that a Secret does not have. Its values go under `data` or `stringData`, which stand beside `metadata`.".to_owned(),
            });
        }
    }
    Ok(())
}

fn pod(object: &Json, at: &str) -> Result<(), Mistake> {
    for list in [
        "containers",
        "initContainers",
        "volumes",
        "imagePullSecrets",
        "resourceClaims",
        "schedulingGates",
    ] {
        each_once(object, &format!("{at}/{list}"), &["name"])?;
    }
    each_once(object, &format!("{at}/hostAliases"), &["ip"])?;
    each_once(
        object,
        &format!("{at}/topologySpreadConstraints"),
        &["topologyKey", "whenUnsatisfiable"],
    )?;
    for map in [
        "nodeSelector",
        "../metadata/labels",
        "../metadata/annotations",
    ] {
        let pointer = format!("{at}/{map}").replace("/spec/..", "");
        only_text(object, &pointer)?;
    }
    for list in ["containers", "initContainers"].map(|list| format!("{at}/{list}")) {
        (0..object.items(&list).len())
            .try_for_each(|i| container(object, &format!("{list}/{i}")))?;
    }
    Ok(())
}

fn container(object: &Json, at: &str) -> Result<(), Mistake> {
    each_once(object, &format!("{at}/env"), &["name"])?;
    each_once(
        object,
        &format!("{at}/ports"),
        &["containerPort", "protocol"],
    )?;
    each_once(object, &format!("{at}/volumeMounts"), &["mountPath"])?;
    each_once(object, &format!("{at}/volumeDevices"), &["devicePath"])?;
    for (i, variable) in object.items(&format!("{at}/env")).iter().enumerate() {
        if variable["value"].is_number() || variable["value"].is_boolean() {
            return Err(not_text(
                format!("{at}/env/{i}/value"),
                &format!("env.{}", variable.text("/name")),
            ));
        }
    }
    Ok(())
}

fn not_text(pointer: String, name: &str) -> Mistake {
    Mistake {
        pointer,
        sentence: format!("has a `{name}` that is not text. Put it in quotes."),
    }
}

fn only_text(object: &Json, map: &str) -> Result<(), Mistake> {
    let name = map[1..].replace('/', ".");
    match object.at(map) {
        Json::Null => Ok(()),
        Json::Object(members) => match members
            .iter()
            .find(|(_, it)| !it.is_string() && !it.is_null())
        {
            Some((key, _)) => {
                let step = key.replace('~', "~0").replace('/', "~1");
                Err(not_text(format!("{map}/{step}"), &format!("{name}.{key}")))
            }
            None => Ok(()),
        },
        _ => Err(Mistake {
            pointer: map.to_owned(),
            sentence: format!("has a `{name}` that is not a map of names to text."),
        }),
    }
}

/// Server-side apply tells the elements of a list apart by their `keys`, or without any by their value.
/// Plain `kubectl apply` takes some repeats.
fn each_once(object: &Json, list: &str, keys: &[&str]) -> Result<(), Mistake> {
    let identity = |element: &Json| {
        let part = |key: &&str| match &element[key] {
            value if *key == "protocol" && value.text("").is_empty() => {
                "protocol \"TCP\"".to_owned()
            }
            value => format!("{key} {value}"),
        };
        match keys {
            [] => element.to_string(),
            _ => Vec::from_iter(keys.iter().map(part)).join(" and "),
        }
    };
    let identities: Vec<_> = object.items(list).iter().map(identity).collect();
    let Some(i) = (1..identities.len()).find(|i| identities[..*i].contains(&identities[*i])) else {
        return Ok(());
    };
    let name = list.rsplit('/').next().unwrap_or_default();
    let cure = match name {
        "env" => "Keep only the last, which is the one that a container gets.",
        "hostAliases" => "Put their host names in one entry.",
        "ports" => "Keep one of them, and refer to that.",
        _ => "Keep one of them.",
    };
    Err(Mistake {
        pointer: format!("{list}/{i}"),
        sentence: format!(
            "has a second entry with {} in `{name}`, which server-side apply refuses. {cure}",
            identities[i]
        ),
    })
}
