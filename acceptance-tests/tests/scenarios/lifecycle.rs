//! The parts of the shared lifecycle that a vLLM deployment does not use, shown with the provider `probe`.

use std::fs;

use acceptance_tests::kubectl::{Kubectl, uid_of};
use acceptance_tests::stamps::{UNFINISHED, annotate};
use acceptance_tests::{Context, Scenario, Workspace, scenarios};
use anyhow::Result;
use serde_json::{Value, json};

pub fn all() -> Vec<Scenario> {
    scenarios![
        protection_blocks_every_way_of_deleting: both,
        data_is_adopted_only_when_unfinished_or_asked_and_compatible,
        old_state_is_upgraded_and_newer_state_refused: both,
        a_failed_create_without_a_volume_keeps_its_state,
        on_a_shared_object_only_our_fields_come_and_go,
    ]
}

const CONFIG_MAP: &str = "v1/ConfigMap";
const VAULT: &str = "probe_vault.it";
const NOTE: &str = "probe_note.it";

fn probe(cx: &Context) -> Result<(Workspace, &Kubectl)> {
    let cluster = cx.west()?;
    let ws = cx.workspace_on(&cluster.admin)?;
    ws.require(&["probe"])?;
    Ok((ws, &cluster.kubectl))
}

fn resource(cx: &Context, kind: &str, name: &str, arguments: &str) -> String {
    format!(
        "resource \"probe_{kind}\" \"it\" {{\nname = \"{name}\"\nnamespace = \"{}\"\n{arguments}\n}}\n",
        cx.namespace
    )
}

fn protection_blocks_every_way_of_deleting(cx: &Context) -> Result<()> {
    let (ws, kubectl) = probe(cx)?;
    let vault = |name, arguments| ws.write(resource(cx, "vault", name, arguments));
    let protected = |args: &[&str]| {
        ws.fails(args)?
            .says(&["protected from deletion", "deletion_protection = false"])
            .map(drop)
    };
    vault("db", "copy = true")?.apply()?;
    let original = kubectl.get(CONFIG_MAP, &cx.namespace, "db")?;

    protected(&["plan", "-destroy"])?;
    protected(&["apply", "-replace", VAULT])?;
    vault("renamed", "copy = true\ndeletion_protection = false")?;
    protected(&["plan"])?;
    vault("db", "deletion_protection = false")?;
    protected(&["plan"])?;
    vault("db", "copy = true")?.run(&["taint", VAULT])?;
    protected(&["apply"])?;
    ws.run(&["untaint", VAULT])?;
    assert_eq!(kubectl.get(CONFIG_MAP, &cx.namespace, "db")?, original);

    vault("db", "copy = true\ndeletion_protection = false")?.apply()?;
    ws.destroy()?;
    assert_eq!(kubectl.find(CONFIG_MAP, &cx.namespace, "db-copy")?, None);
    Ok(())
}

fn data_is_adopted_only_when_unfinished_or_asked_and_compatible(cx: &Context) -> Result<()> {
    let ((first, kubectl), (second, _)) = (probe(cx)?, probe(cx)?);
    let vault = |arguments: &str| resource(cx, "vault", "db", arguments);
    first.write(vault("size = 5"))?.apply()?;
    let original = kubectl.get(CONFIG_MAP, &cx.namespace, "db")?;
    first
        .write(vault("size = 4"))?
        .fails(&["plan"])?
        .says(&["A vault cannot shrink"])?;

    second
        .write(vault("size = 5"))?
        .fails(&["apply"])?
        .says(&["already exists", "import {"])?;
    second
        .write(vault("size = 4"))?
        .adopting(&["apply"])?
        .failed()?
        .says(&["A vault cannot shrink", "may hold data"])?;

    let unfinished = annotate(UNFINISHED, Some("true"));
    kubectl.patch(CONFIG_MAP, &cx.namespace, "db", &unfinished)?;
    second
        .write(vault("size = 4"))?
        .fails(&["apply"])?
        .says(&["A vault cannot shrink", "may hold data"])?;
    second
        .write(vault("size = 6"))?
        .apply()?
        .says(&["Adopting"])?;
    let adopted = kubectl.get(CONFIG_MAP, &cx.namespace, "db")?;
    assert_eq!(
        (uid_of(&adopted), &adopted["data"]["size"]),
        (uid_of(&original), &json!("6"))
    );
    second.expect_no_changes().map(drop)
}

fn old_state_is_upgraded_and_newer_state_refused(cx: &Context) -> Result<()> {
    let (ws, _) = probe(cx)?;
    ws.write(resource(cx, "vault", "db", "size = 5"))?.apply()?;
    let store = |version: u32| -> Result<()> {
        let mut state = ws.state()?;
        let instance = &mut state["resources"][0]["instances"][0];
        instance["schema_version"] = version.into();
        if let Value::Object(attributes) = &mut instance["attributes"] {
            // `copy` stands for an argument that was added since.
            attributes.retain(|name, _| name != "size" && name != "copy");
            attributes.insert("capacity".into(), 5.into());
        }
        Ok(fs::write(
            ws.dir().join("terraform.tfstate"),
            state.to_string(),
        )?)
    };
    store(0)?;
    ws.expect_no_changes()?;
    ws.apply()?;
    assert_eq!(
        (
            &ws.instances(VAULT)?[0]["schema_version"],
            &ws.resource(VAULT)?["size"]
        ),
        (&json!(1), &json!(5))
    );
    store(2)?;
    ws.fails(&["plan"])?.says(&["newer"]).map(drop)
}

fn a_failed_create_without_a_volume_keeps_its_state(cx: &Context) -> Result<()> {
    let (ws, kubectl) = probe(cx)?;
    ws.write(resource(
        cx,
        "note",
        "memo",
        "text = \"hello\"\nboard = \"board\"\ntimeouts { create = \"4s\" }",
    ))?;
    ws.fails(&["apply"])?
        .says(&["Timed out waiting for ConfigMap", "Nobody has signed it"])?;
    assert_eq!(ws.instances(NOTE)?[0]["status"], "tainted");
    assert_eq!(
        kubectl.find(CONFIG_MAP, &cx.namespace, "board")?,
        None,
        "the second stage must not begin"
    );
    ws.destroy()?;
    assert_eq!(kubectl.find(CONFIG_MAP, &cx.namespace, "memo")?, None);
    Ok(())
}

fn on_a_shared_object_only_our_fields_come_and_go(cx: &Context) -> Result<()> {
    let (ws, kubectl) = probe(cx)?;
    let ns = &cx.namespace;
    kubectl.namespace(ns)?;
    let metadata = json!({"name": "board", "namespace": ns});
    kubectl.create(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"theirs": "1"}}))?;
    ws.write(resource(
        cx,
        "note",
        "memo",
        "text = \"hello\"\nboard = \"board\"\nlifecycle { create_before_destroy = true }",
    ))?;
    let mut apply = ws.spawn(&["apply"])?;
    apply.until("the note exists", || kubectl.find(CONFIG_MAP, ns, "memo"))?;
    kubectl.patch(
        CONFIG_MAP,
        ns,
        "memo",
        &json!({"metadata": {"annotations": {"signed": "yes"}}}),
    )?;
    apply.wait()?.succeeded()?;

    kubectl.patch(
        CONFIG_MAP,
        ns,
        "board",
        &json!({"data": {"memo": "edited", "more": "2"}}),
    )?;
    ws.plan()?.expect(NOTE, &["update"])?.run.omits(&["more"])?;
    ws.apply()?;
    // The old instance's destroy comes last, and must leave the fields that the new one has adopted.
    ws.adopting(&["apply", "-replace", NOTE])?.succeeded()?;
    let board = kubectl.get(CONFIG_MAP, ns, "board")?;
    assert_eq!(
        board["data"],
        json!({"theirs": "1", "more": "2", "memo": "hello"})
    );
    assert_eq!(board["metadata"]["labels"], Value::Null);

    ws.destroy()?;
    assert_eq!(
        kubectl.get(CONFIG_MAP, ns, "board")?["data"],
        json!({"theirs": "1", "more": "2"})
    );
    Ok(())
}
