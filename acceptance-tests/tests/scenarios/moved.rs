//! `moved` from hashicorp/kubernetes into `harmony_manifest`.

use std::collections::BTreeMap;

use acceptance_tests::kubectl::{kind, name_of, namespace_of, uid_of};
use acceptance_tests::providers::{Providers, peer_mirror};
use acceptance_tests::{Context, Plan, Scenario, Workspace, items, scenarios, text};
use anyhow::{Context as _, Result};
use serde_json::{Value, json};

pub fn all() -> Vec<Scenario> {
    scenarios![objects_move_unchanged_and_only_on_their_own_cluster: both]
}

/// Moves each old resource to an instance of `harmony_manifest.it` on `cluster`.
fn configure(ws: &Workspace, objects: &BTreeMap<String, Value>, cluster: &str) -> Result<()> {
    ws.file("objects.json", json!(objects).to_string())?;
    let moves = objects.keys().map(|name| {
        format!("moved {{\nfrom = kubernetes_{name}.it\nto = harmony_manifest.it[{name:?}]\n}}\n")
    });
    // No Job ends in the sandbox.
    let resource = format!(
        "resource \"harmony_manifest\" \"it\" {{\nfor_each = jsondecode(file(\"objects.json\"))\n\
         cluster = {cluster:?}\ncontent = yamlencode(each.value)\nwait = false\n}}\n"
    );
    ws.write(resource + &String::from_iter(moves)).map(drop)
}

fn objects_move_unchanged_and_only_on_their_own_cluster(cx: &Context) -> Result<()> {
    let (east, west, ns) = (cx.east()?, cx.west()?, cx.namespace.as_str());
    let ws = cx
        .workspace_on(&east.admin)?
        .with_mirrors(&[Providers::shared()?.mirror.clone(), peer_mirror()?])?;
    let mut objects: BTreeMap<String, Value> =
        serde_saphyr::from_str(&include_str!("moved/after.yaml").replace("shop", ns))?;
    ws.file("versions.tf", include_str!("migration/versions.tf"))?;
    ws.write(include_str!("moved/before.tf").replace("shop", ns))?
        .run(&["init"])?;
    ws.run(&["apply", "-parallelism=20"])?;
    let get = |object: &Value| {
        let kind = format!("{}/{}", text(&object["apiVersion"]), text(&object["kind"]));
        east.kubectl
            .get(&kind, namespace_of(object), name_of(object))
    };
    // The UID, and all that a user or the old provider can have set outside the metadata.
    let essence = |object: &Value| -> Result<Value> {
        let mut live = get(object)?;
        (live["metadata"], live["status"]) = (uid_of(&live).into(), Value::Null);
        Ok(live)
    };
    let before: Vec<_> = objects.values().map(essence).collect::<Result<_>>()?;

    // West has objects of the same names, and one of them is not told apart by a UID.
    west.kubectl.namespace(ns)?;
    for name in ["config_map_v1", "manifest"] {
        west.kubectl.create(&objects[name])?;
    }
    configure(&ws, &objects, "west")?;
    ws.connect(&[&west.admin])?;
    ws.fails(&["plan"])?.complains(&[
        &format!("Cannot find the moved ConfigMap {ns}/web"),
        &format!("Cannot find the moved ConfigMap {ns}/plain"),
    ])?;
    ws.connect(&[&west.admin, &east.admin])?;
    ws.fails(&["plan"])?
        .complains(&["choosing another would delete it there"])?;
    configure(&ws, &objects, "east")?;
    ws.fails(&["plan", "-refresh=false"])?
        .complains(&["has not been read since it was moved"])?;

    let plan = ws.plan()?;
    plan.run.says(&[&format!(
        "0 to add, {} to change, 0 to destroy",
        objects.len()
    )])?;
    for change in items(&plan.json["resource_changes"]) {
        let (name, prior) = (
            text(&change["index"]),
            text(&change["change"]["before"]["content"]),
        );
        let mut expected = objects[name].clone();
        if name == "secret_v1" {
            expected["stringData"]["password"] = "(masked)".into();
        }
        let prior: Value = serde_saphyr::from_str(prior)?;
        assert_eq!(prior, expected, "the prior content of {name}");
    }
    ws.run(&["apply", Plan::FILE])?;
    for (object, before) in objects.values().zip(&before) {
        assert_eq!(essence(object)?, *before);
        assert!(get(object)?["metadata"]["labels"]["terraform-provider-harmony/owner"].is_string());
    }
    ws.expect_no_changes()?;

    const PROBE: &str = "/spec/template/spec/containers/0/livenessProbe";
    let removals = [
        ("deployment_v1", PROBE),
        ("config_map_v1", "/data/MODE"),
        ("manifest", "/data/a"),
    ];
    for (name, pointer) in removals {
        let (parent, field) = pointer.rsplit_once('/').context("no parent")?;
        let parent = objects
            .get_mut(name)
            .and_then(|object| object.pointer_mut(parent)?.as_object_mut());
        parent.context("no such place")?.remove(field);
    }
    configure(&ws, &objects, "east")?;
    ws.apply()?.says(&["0 added, 3 changed, 0 destroyed"])?;
    for (name, pointer) in removals {
        assert_eq!(get(&objects[name])?.pointer(pointer), None, "{name}");
    }
    ws.fails(&[
        "plan",
        "-destroy",
        "-target=harmony_manifest.it[\"persistent_volume_claim_v1\"]",
    ])?
    .complains(&["is protected from deletion"])?;
    east.kubectl.delete(kind::VOLUME, "", ns)
}
