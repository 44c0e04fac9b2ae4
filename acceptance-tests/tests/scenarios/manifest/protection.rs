//! What a manifest's `deletion_protection` covers, and what its plan warns of.

use super::*;

pub fn all() -> Vec<Scenario> {
    scenarios![
        a_database_is_protected_and_its_deletion_announced: both,
        a_namespace_or_crd_stays_while_it_holds_another_resources_objects: both,
        imported_hand_made_data_is_unprotected_only_with_the_variable,
    ]
}

fn a_database_is_protected_and_its_deletion_announced(cx: &Context) -> Result<()> {
    let (ws, proxy) = proxied(cx)?;
    let fewer = config_map("settings") + &database("orders");
    let all = fewer.clone() + &database("stock") + &database("ledger") + &config_map("plain");
    ws.write(config(cx, &all, ""))?.apply()?;
    proxy.take();
    ws.fails(&["destroy"])?
        .complains(&["protected from deletion", "Cluster"])?;
    // The protection has to go in an apply of its own.
    for more in ["", UNPROTECTED] {
        ws.write(config(cx, &fewer, more))?
            .fails(&["plan"])?
            .complains(&["protected from deletion"])?;
    }
    proxy.expect_no_writes()?;

    ws.write(config(cx, &all, UNPROTECTED))?
        .apply()?
        .omits(&["will be deleted"])?;
    let update =
        ws.write(config(cx, &fewer, UNPROTECTED))?
            .run(&["plan", "-json", "-out", Plan::FILE])?;
    update
        .warns(&["will be deleted", "stock"])?
        .warns(&["will be deleted", "ledger"])?;
    for unaffected in ["orders", "/plain"] {
        assert!(
            update.warns(&["will be deleted", unaffected]).is_err(),
            "{update}"
        );
    }
    ws.run(&["apply", Plan::FILE])?;
    assert_eq!(
        cx.west()?
            .kubectl
            .find(kind::POSTGRES, &cx.namespace, "stock")?,
        None
    );
    ws.run(&["plan", "-destroy", "-json"])?
        .warns(&["will be deleted", "orders"])?;
    ws.destroy().map(drop)
}

fn imported_hand_made_data_is_unprotected_only_with_the_variable(cx: &Context) -> Result<()> {
    let (kubectl, ns) = (&cx.west()?.kubectl, cx.namespace.as_str());
    let (ws, proxy) = proxied(cx)?;
    let content = claim("data")
        .replace("name: data", &format!("name: data, namespace: {ns}"))
        .replace("accessModes", "storageClassName: standard, accessModes");
    kubectl.namespace(ns)?;
    kubectl.apply_yaml(&content)?;
    ws.file(
        "import.tf",
        format!("import {{\nto = {ADDRESS}\nid = \"v1/PersistentVolumeClaim/{ns}/data\"\n}}\n"),
    )?;
    ws.write(config(cx, &content, UNPROTECTED))?
        .fails(&["apply"])?
        .complains(&["would lower the deletion protection"])?;
    proxy.expect_no_writes()?;

    ws.write(config(cx, &content, r#"labels = { team = "shop" }"#))?
        .apply()?
        .says(&["1 imported"])?;
    // The update has made the claim its own, as the first run of a test would.
    ws.write(config(cx, &content, UNPROTECTED))?
        .fails(&["apply"])?
        .complains(&["would lower the deletion protection"])?;
    ws.adopting(&["apply"])?.succeeded()?;
    ws.destroy()?;
    assert_eq!(kubectl.find(kind::CLAIM, ns, "data")?, None);
    Ok(())
}

fn a_namespace_or_crd_stays_while_it_holds_another_resources_objects(cx: &Context) -> Result<()> {
    let (west, ns) = (cx.west()?, cx.namespace.as_str());
    let group = format!("{ns}.example.test");
    let crd = json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": { "name": format!("gadgets.{group}") },
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": { "kind": "Gadget", "plural": "gadgets" },
            "versions": [{
                "name": "v1", "served": true, "storage": true,
                "schema": { "openAPIV3Schema": { "type": "object" } },
            }],
        },
    });
    let namespace = json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": ns } });
    let gadget = format!("{{apiVersion: {group}/v1, kind: Gadget, metadata: {{name: orders}}}}");
    for (container, content) in [(namespace, database("orders")), (crd, gadget)] {
        let (outer, inner) = (cx.workspace_on(&west.admin)?, cx.workspace_on(&west.admin)?);
        let original = config(cx, &container.to_string(), UNPROTECTED);
        outer.write(&original)?.apply()?;
        inner.write(config(cx, &content, ""))?.apply()?;

        let refusal = ["in use by another resource", "orders", "harmony_manifest"];
        outer.fails(&["destroy"])?.complains(&refusal)?;
        let elsewhere =
            json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": "other" } });
        outer
            .write(config(cx, &elsewhere.to_string(), UNPROTECTED))?
            .fails(&["apply"])?
            .complains(&refusal)?;
        inner.expect_no_changes()?;

        inner.write(config(cx, &content, UNPROTECTED))?.apply()?;
        inner.destroy()?;
        outer.write(&original)?.destroy()?;
    }
    Ok(())
}
