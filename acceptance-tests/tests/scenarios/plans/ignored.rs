//! `ignore_changes`.

use super::*;

pub fn all() -> Vec<Scenario> {
    scenarios![
        scaled_workloads_plan_nothing_and_stay_scaled: both,
        any_argument_can_be_ignored_and_a_free_form_value_stays_masked: both,
        a_value_that_changes_after_the_plan_is_left_alone,
        a_database_keeps_its_ignored_instances_and_size,
    ]
}

fn ignoring(arguments: &str) -> String {
    format!("lifecycle {{;ignore_changes = {arguments};}}")
}

fn scaled_workloads_plan_nothing_and_stay_scaled(cx: &Context) -> Result<()> {
    let ((ws, kubectl), ns) = (on_west(cx)?, &*cx.namespace);
    let write = |tag: &str, ignored: &str| {
        let common = format!(r#"image = "example.test/app:{tag}";{}"#, ignoring(ignored));
        ws.write(shop(cx, &format!("expose = false;{common}")) + &chat(cx, &common))
    };
    let expect = |replicas: u32, tag: &str| -> Result<()> {
        for name in ["shop", "chat"] {
            let deployment = kubectl.get(kind::DEPLOYMENT, ns, name)?;
            assert_eq!(deployment["spec"]["replicas"], replicas, "{name}");
            assert_eq!(
                at(&deployment, CONTAINER)["image"],
                format!("example.test/app:{tag}"),
                "{name}"
            );
        }
        Ok(())
    };
    let scale_both = |replicas| {
        ["shop", "chat"]
            .iter()
            .try_for_each(|name| scale(kubectl, ns, name, replicas))
    };
    write("1", "[replicas]")?.apply()?;
    scale_both(3)?;
    ws.expect_no_changes()?;
    ws.apply()?.says(&["0 changed"])?;
    write("1", "all")?.expect_no_changes()?;

    write("2", "[replicas]")?.apply()?.says(&["2 changed"])?;
    expect(3, "2")?;
    scale_both(0)?;
    ws.expect_no_changes()?;

    write("2", "[]")?.apply()?;
    expect(1, "2")?;
    ws.expect_no_changes().map(drop)
}

fn any_argument_can_be_ignored_and_a_free_form_value_stays_masked(cx: &Context) -> Result<()> {
    let ((ws, kubectl), ns) = (on_west(cx)?, &*cx.namespace);
    ws.trace(true);
    let write = |other: &str| {
        let ignored = ignoring(
            r#"[image, env["TOKEN"], labels, node_selector, resources.memory_limit, dns]"#,
        );
        let arguments = format!(
            r#"image = "example.test/app:1";dns = "a.example.test";labels = {{ team = "a" }}
               env = {{ TOKEN = "ours", OTHER = "{other}" }};node_selector = {{ disk = "ssd" }}
               resources {{;memory_limit = "1024Mi";cpu_request = "{other}000m";}};{ignored}"#
        );
        ws.write(shop(cx, &arguments))
    };
    write("1")?.apply()?;
    let edits = [
        (
            format!("{CONTAINER}/image"),
            json!("example.test/app:latest"),
        ),
        (
            format!("{CONTAINER}/env/1/value"),
            json!("marker-$$-by-hand"),
        ),
        (format!("{CONTAINER}/resources/limits/memory"), json!("3Gi")),
        (
            "/spec/template/spec/nodeSelector".to_owned(),
            json!({ "zone": "b" }),
        ),
        ("/metadata/labels/team".to_owned(), json!("b")),
    ];
    for (path, value) in &edits {
        kubectl.patch(kind::DEPLOYMENT, ns, "shop", &set(path, value.clone()))?;
    }
    kubectl.patch(
        kind::INGRESS,
        ns,
        "shop",
        &set("/spec/rules/0/host", "b.example.test"),
    )?;
    ws.expect_no_changes()?;

    write("2")?.plan()?.expect(SHOP, &["update"])?;
    ws.run(&["apply", Plan::FILE])?;
    let deployment = kubectl.get(kind::DEPLOYMENT, ns, "shop")?;
    for (path, value) in &edits {
        assert_eq!(at(&deployment, path), value, "{path}");
    }
    assert_eq!(at(&deployment, CONTAINER)["env"][0]["value"], "2");
    assert_eq!(ws.resource(SHOP)?["url"], "https://b.example.test");
    ws.expect_no_changes()?;
    for (place, record) in ws.records()? {
        ensure!(
            !record.contains("-by-hand"),
            "{place} has a value that was set by hand"
        );
    }
    Ok(())
}

fn a_value_that_changes_after_the_plan_is_left_alone(cx: &Context) -> Result<()> {
    let ((ws, kubectl), ns) = (on_west(cx)?, &*cx.namespace);
    let write = |tag: &str| {
        ws.write(shop(
            cx,
            &format!(
                r#"expose = false;image = "example.test/app:{tag}";{}"#,
                ignoring("[replicas]")
            ),
        ))
    };
    write("1")?.apply()?;
    scale(kubectl, ns, "shop", 2)?;
    write("2")?.plan()?;
    scale(kubectl, ns, "shop", 4)?;
    ws.run(&["apply", Plan::FILE])?;
    let deployment = kubectl.get(kind::DEPLOYMENT, ns, "shop")?;
    assert_eq!(deployment["spec"]["replicas"], 4);
    assert_eq!(at(&deployment, CONTAINER)["image"], "example.test/app:2");
    ws.expect_no_changes().map(drop)
}

fn a_database_keeps_its_ignored_instances_and_size(cx: &Context) -> Result<()> {
    let ((ws, kubectl), ns) = (on_west(cx)?, &*cx.namespace);
    let write = |memory: &str| {
        let arguments = format!(
            r#"name = "orders";namespace = "{ns}";storage_size = "1Gi";wait = false
               parameters = {{ work_mem = "{memory}" }};{}"#,
            ignoring("[instances, storage_size]")
        );
        ws.write(block("harmony_postgres_cluster.orders", &arguments))
    };
    write("4MB")?.apply()?;
    kubectl.patch(
        kind::POSTGRES,
        ns,
        "orders",
        &json!({ "spec": { "instances": 3, "storage": { "size": "2Gi" } } }),
    )?;
    ws.expect_no_changes()?;
    write("8MB")?.apply()?;
    let spec = kubectl.get(kind::POSTGRES, ns, "orders")?["spec"].take();
    let found = json!([
        spec["instances"],
        spec["storage"]["size"],
        spec["postgresql"]["parameters"]["work_mem"]
    ]);
    assert_eq!(found, json!([3, "2Gi", "8MB"]));
    Ok(())
}
