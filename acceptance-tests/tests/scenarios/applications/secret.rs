//! `harmony_secret`.

use acceptance_tests::lifecycle::Lifecycle;
use acceptance_tests::proxy::{Fault, Proxy};
use acceptance_tests::{Plan, quoted};

use super::*;

pub fn all() -> Vec<Scenario> {
    scenarios![
        shared_lifecycle: both,
        the_revision_follows_the_values_and_restarts_pods_in_the_same_apply: both,
        edits_by_hand_show_and_lose_no_generated_value,
        any_type_and_registry_logins_are_written,
        peers_share_a_generated_value_through_rotation_and_loss,
        an_imported_secret_keeps_its_keys,
    ]
}

const ADDRESS: &str = "harmony_secret.keys";

fn config(cx: &Context, arguments: &str) -> String {
    let place = format!(r#"name = "keys";namespace = "{}""#, cx.namespace);
    block(ADDRESS, &format!("{place};{arguments}"))
}

fn set_by_hand(kubectl: &Kubectl, ns: &str, patch: Value) -> Result<()> {
    kubectl.patch(kind::SECRET, ns, "keys", &patch).map(drop)
}

fn shared_lifecycle(cx: &Context) -> Result<()> {
    let ns = cx.namespace.as_str();
    let has = |kubectl: &Kubectl, token: &str| {
        assert_eq!(kubectl.secret(ns, "keys", "token")?, token);
        assert_eq!(kubectl.secret(ns, "keys", "session-key")?.len(), 64);
        Ok(())
    };
    let given = |version: u32, token: &str| {
        let arguments = format!(
            r#"data_wo = {{ token = "{token}" }};data_wo_version = {version};generate = ["session-key"]"#
        );
        config(cx, &arguments)
    };
    Lifecycle {
        address: ADDRESS,
        created: given(1, "the-first-token"),
        updated: given(2, "the-second-token"),
        drift: &|kubectl| set_by_hand(kubectl, ns, json!({ "stringData": { "token": "x" } })),
        check_created: &|kubectl| has(kubectl, "the-first-token"),
        check_updated: &|kubectl| has(kubectl, "the-second-token"),
    }
    .run(cx)
}

fn the_revision_follows_the_values_and_restarts_pods_in_the_same_apply(cx: &Context) -> Result<()> {
    let shop = Shop::webapp(cx)?;
    let ws = shop.write(
        1,
        &format!("env_from_secrets = [{ADDRESS}.name];restart_on = [{ADDRESS}.revision]"),
    )?;
    // The whole map is unknown in each plan that changes it.
    let apply = |value: &str, more: &str| -> Result<[Value; 2]> {
        let source = block(
            "terraform_data.keys",
            &format!("input = {{ a = {value:?} }}"),
        );
        let arguments = format!("data_wo = terraform_data.keys.output;{more}");
        ws.file("secret.tf", source + &config(cx, &arguments))?;
        ws.apply()?;
        ws.expect_no_changes()?;
        Ok([ws.resource(ADDRESS)?["revision"].take(), shop.template()?])
    };
    let first = apply("one", "data_wo_version = 1")?;
    let relabelled = apply("unannounced", r#"data_wo_version = 1;labels = { a = "b" }"#)?;
    assert_eq!(relabelled, first);
    assert_eq!(shop.kubectl.secret(shop.ns, "keys", "a")?, "one");
    assert_eq!(apply("one", "data_wo_version = 2")?, first);

    let second = apply("two", "data_wo_version = 3")?;
    assert!(second[0] != first[0] && second[1] != first[1]);
    assert_ne!(
        apply("one", "data_wo_version = 4")?[0],
        first[0],
        "it is no digest"
    );
    Ok(())
}

fn edits_by_hand_show_and_lose_no_generated_value(cx: &Context) -> Result<()> {
    let (kubectl, ns) = (&cx.east()?.kubectl, cx.namespace.as_str());
    let ws = cx.workspace_on(&cx.east()?.admin)?;
    let without_values = config(cx, r#"data_wo_version = 1;generate = ["k"]"#);
    let with_values = without_values.replace("generate", "data_wo = { a = \"1\" }\ngenerate");
    let value = |key: &str| kubectl.secret(ns, "keys", key);
    ws.write(&with_values)?.apply()?;
    let (generated, revision) = (value("k")?, ws.resource(ADDRESS)?["revision"].take());

    set_by_hand(kubectl, ns, json!({ "stringData": { "theirs": "t" } }))?;
    ws.write(&without_values)?.expect_no_changes()?;
    set_by_hand(kubectl, ns, json!({ "data": { "a": null } }))?;
    ws.fails(&["plan"])?.complains(&["Missing data_wo"])?;
    ws.write(&with_values)?.apply()?;
    assert_eq!(
        [value("a")?, value("k")?, value("theirs")?],
        ["1", &generated, "t"]
    );
    assert_ne!(ws.resource(ADDRESS)?["revision"], revision);

    set_by_hand(
        kubectl,
        ns,
        json!({ "stringData": { "k": "restored-value" } }),
    )?;
    ws.apply()?
        .says(&["1 changed"])?
        .omits(&["restored-value"])?;
    assert_eq!(value("k")?, "restored-value");
    ws.expect_no_changes()?;

    set_by_hand(kubectl, ns, json!({ "data": { "k": null } }))?;
    ws.run(&["apply", "-json"])?
        .warns(&["loses a generated value"])?;
    assert_eq!(value("k")?.len(), 64);
    ws.write(with_values.replace(ns, "typo"))?
        .run(&["plan", "-json"])?
        .warns(&["generated values are lost"])?;
    ws.write(&with_values)?;
    ws.expect_no_changes().map(drop)
}

fn any_type_and_registry_logins_are_written(cx: &Context) -> Result<()> {
    let (kubectl, ns) = (&cx.east()?.kubectl, cx.namespace.as_str());
    let ws = cx.workspace_on(&cx.east()?.admin)?;
    let stored = || kubectl.get(kind::SECRET, ns, "keys");
    let tls = r#"type = "kubernetes.io/tls";data_wo_version = 1;data_wo = { "tls.crt" = "c" }"#;
    ws.write(config(cx, tls))?
        .fails(&["apply"])?
        .complains(&["needs the key tls.key"])?;
    ws.write(config(
        cx,
        &format!(r#"{tls};data_base64_wo = {{ "tls.key" = "/wA=" }}"#),
    ))?
    .apply()?;
    assert_eq!(
        stored()?["data"],
        json!({ "tls.crt": "Yw==", "tls.key": "/wA=" })
    );

    let password = r#"a"b\c: ${d}"#;
    let login = |user: &str| {
        let arguments = format!(
            r#"data_wo_version = 1;registry {{;host = "r.test:5000";username = "{user}";password_wo = {};}}"#,
            quoted(password)
        );
        config(cx, &arguments)
    };
    ws.write(login("first"))?.apply()?;
    ws.write(login("ci"))?.apply()?.says(&["1 changed"])?;
    let logins: Value = serde_json::from_str(&kubectl.secret(ns, "keys", ".dockerconfigjson")?)?;
    assert_eq!(
        logins["auths"]["r.test:5000"],
        json!({ "username": "ci", "password": password, "auth": "Y2k6YSJiXGM6ICR7ZH0=" })
    );
    assert_eq!(stored()?["type"], "kubernetes.io/dockerconfigjson");
    let second = cx.workspace_on(&cx.east()?.admin)?;
    second.file("provider.tf", "provider \"harmony\" {}\n")?;
    second.expect_clean_import(ADDRESS, &format!("{ns}/keys"))?;

    ws.write(config(cx, ""))?
        .plan()?
        .expect(ADDRESS, &["delete", "create"])?;
    ws.run(&["apply", Plan::FILE])?;
    assert_eq!(stored()?["type"], "Opaque");
    ws.write(config(cx, r#"type = "Opaque""#))?
        .plan()?
        .expect(ADDRESS, &["update"])?;
    Ok(())
}

fn peers_share_a_generated_value_through_rotation_and_loss(cx: &Context) -> Result<()> {
    let (east, west, ns) = (cx.east()?, cx.west()?, cx.namespace.as_str());
    let (ws, way_east) = (cx.workspace()?, Proxy::start(&east.admin)?);
    let clusters = [&way_east.access, &west.admin];
    ws.connect(&clusters)?;
    let write = |generation: u32| {
        let arguments = format!(
            r#"for_each = toset(["east", "west"]);cluster = each.key;generate = ["k"];generation = {generation}
               peer_clusters = ["east", "west"]"#
        );
        ws.write(config(cx, &arguments))
    };
    let shared = || -> Result<String> {
        let value = west.kubectl.secret(ns, "keys", "k")?;
        assert_eq!(east.kubectl.secret(ns, "keys", "k")?, value);
        ws.expect_no_changes()?.omits(&["has another"])?;
        Ok(value)
    };
    write(1)?.apply()?;
    let first = shared()?;
    east.kubectl.delete(kind::SECRET, ns, "keys")?;
    ws.apply()?.says(&["1 added"])?;
    assert_eq!(shared()?, first);

    set_by_hand(&west.kubectl, ns, json!({ "stringData": { "k": "x" } }))?;
    ws.run(&["apply", "-json"])?.warns(&["has another k"])?;
    assert_eq!(shared()?, first);
    write(2)?.apply()?;
    let second = shared()?;
    assert_ne!(second, first);

    way_east.inject(|_| Some(Fault::Reset));
    ws.connect_with_lost(&clusters, &["east"])?;
    write(3)?
        .run(&["apply", "-json"])?
        .warns(&["was not asked"])?;
    way_east.heal();
    ws.connect(&clusters)?;
    ws.apply()?;
    assert_ne!(shared()?, second);
    Ok(())
}

fn an_imported_secret_keeps_its_keys(cx: &Context) -> Result<()> {
    let (kubectl, ns) = (&cx.east()?.kubectl, cx.namespace.as_str());
    kubectl.namespace(ns)?;
    kubectl.apply_yaml(&format!(
        "{{apiVersion: v1, kind: Secret, metadata: {{namespace: {ns}, name: keys}}, stringData: {{k: old-value, other: o}}}}"
    ))?;
    let ws = cx.workspace_on(&cx.east()?.admin)?;
    let import = format!("import {{\nto = {ADDRESS}\nid = \"{ns}/keys\"\n}}\n");
    ws.write(import + &config(cx, ""))?
        .apply()?
        .says(&["1 imported, 0 added, 0 changed"])?;
    let revision = ws.resource(ADDRESS)?["revision"].take();
    ws.write(config(cx, r#"generate = ["k"]"#))?.apply()?;
    assert_eq!(kubectl.secret(ns, "keys", "k")?, "old-value");
    assert_eq!(kubectl.secret(ns, "keys", "other")?, "o");
    assert_eq!(ws.resource(ADDRESS)?["revision"], revision);
    ws.expect_no_changes().map(drop)
}
