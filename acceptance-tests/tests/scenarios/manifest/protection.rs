//! What a manifest's `deletion_protection` covers, and what its plan warns of.

use super::*;

pub fn all() -> Vec<Scenario> {
    scenarios![
        a_database_is_protected_and_its_deletion_announced: both,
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
