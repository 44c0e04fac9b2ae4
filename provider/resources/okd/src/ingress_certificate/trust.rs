//! Our edits to objects that are the cluster's. Each notes on the object itself, in the same write, how to undo it.

use harmony_kubernetes::Object;
use harmony_kubernetes::backend::stamps::PREVIOUS;
use harmony_workload::Certificate;
use serde_json::{Value as Json, json};

pub const BUNDLE: &str = "/data/ca-bundle.crt";
/// Annotation on a bundle: the text that we appended to it.
const ADDED: &str = "terraform-provider-harmony/added";

/// Points a field of the `spec`, such as `trustedCA`, at the object called `name`.
pub fn point(object: &mut Json, field: &str, name: &str) {
    if object["spec"][field]["name"] != name {
        object["metadata"]["annotations"][PREVIOUS] = object["spec"][field].to_string().into();
        object["spec"][field] = json!({"name": name});
    }
}

/// Undoes [`point`], unless someone has pointed it elsewhere since.
pub fn point_back(object: &mut Json, field: &str, name: &str) {
    let previous = object.annotation(PREVIOUS).to_owned();
    if object.at("/spec")[field]["name"] == name {
        object["spec"][field] = serde_json::from_str(&previous).unwrap_or_default();
    }
    if !previous.is_empty() {
        object["metadata"]["annotations"][PREVIOUS] = Json::Null;
    }
}

/// Appends the certificates that a bundle lacks.
pub fn add<'a>(map: &mut Json, wanted: impl Iterator<Item = &'a Certificate>) {
    let bundle = map.text(BUNDLE);
    let present = Certificate::all_in(bundle);
    let mut more: String = wanted
        .filter(|wanted| !present.contains(wanted))
        .map(Certificate::pem)
        .collect();
    if !more.is_empty() {
        more.insert_str(
            0,
            if bundle.is_empty() || bundle.ends_with('\n') {
                ""
            } else {
                "\n"
            },
        );
        let (bundle, added) = (
            format!("{bundle}{more}"),
            format!("{}{more}", map.annotation(ADDED)),
        );
        (
            map["data"]["ca-bundle.crt"],
            map["metadata"]["annotations"][ADDED],
        ) = (bundle.into(), added.into());
    }
}

/// Removes the certificates that we added, but for those to `keep`.
pub fn withdraw(map: &mut Json, keep: &[Certificate]) {
    let (mut bundle, mut added) = (
        map.text(BUNDLE).to_owned(),
        map.annotation(ADDED).to_owned(),
    );
    if added.is_empty() {
        return;
    }
    for ours in Certificate::all_in(&added)
        .iter()
        .filter(|ours| !keep.contains(ours))
    {
        (bundle, added) = (
            bundle.replace(&ours.pem(), ""),
            added.replace(&ours.pem(), ""),
        );
    }
    if added == "\n" {
        bundle.truncate(bundle.strip_suffix('\n').unwrap_or(&bundle).len());
    }
    map["data"]["ca-bundle.crt"] = bundle.into();
    map["metadata"]["annotations"][ADDED] = (!added.trim().is_empty()).then_some(added).into();
}

/// The certificates of a bundle that stay when ours go.
pub fn without_ours(map: &Json) -> Vec<Certificate> {
    let mut rest = map.clone();
    withdraw(&mut rest, &[]);
    Certificate::all_in(rest.text(BUNDLE))
}
