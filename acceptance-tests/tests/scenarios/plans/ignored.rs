//! `ignore_changes`.

use acceptance_tests::sandbox::Pods;

use super::*;

pub fn all() -> Vec<Scenario> {
    scenarios![
        scaled_workloads_plan_nothing_and_stay_scaled: both,
        any_argument_can_be_ignored_and_a_free_form_value_stays_masked: both,
        a_value_that_changes_after_the_plan_is_left_alone,
        a_change_that_conflicts_with_an_ignored_value_is_refused_at_plan: both,
        ignored_values_survive_a_failed_and_a_killed_update,
        a_database_keeps_its_ignored_instances_and_size,
    ]
}

fn ignoring(arguments: &str) -> String {
    format!("lifecycle {{;ignore_changes = {arguments};}}")
}

fn a_change_that_conflicts_with_an_ignored_value_is_refused_at_plan(cx: &Context) -> Result<()> {
    let (ws, _) = on_west(cx)?;
    let write = |request: &str, limit: &str, ignored: &str| {
        let resources =
            format!("resources {{;memory_request = {request:?};memory_limit = {limit:?};}}");
        let ignored = ignoring(ignored);
        ws.write(shop(
            cx,
            &format!(r#"image = "example.test/app:1";expose = false;{resources};{ignored}"#),
        ))
    };
    write("1Gi", "1Gi", "[resources.memory_limit]")?.apply()?;
    write("2Gi", "2Gi", "[resources.memory_limit]")?
        .fails(&["plan"])?
        .complains(&["memory_limit", "ignore_changes"])?;
    write("512Mi", "2Gi", "[resources.memory_limit]")?
        .apply()?
        .says(&["1 changed"])?;
    write("2Gi", "2Gi", "[]")?
        .apply()?
        .says(&["1 changed"])
        .map(drop)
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
    let write = |other: &str| {
        let ignored = ignoring(r#"[replicas, env["TOKEN"]]"#);
        let env = format!(r#"env = {{ OTHER = "{other}", TOKEN = "ours" }}"#);
        ws.write(shop(
            cx,
            &format!(r#"expose = false;image = "example.test/app:1";{env};{ignored}"#),
        ))
    };
    let edit = |replicas, token: &str| {
        scale(kubectl, ns, "shop", replicas)?;
        kubectl.patch(
            kind::DEPLOYMENT,
            ns,
            "shop",
            &set(&format!("{CONTAINER}/env/1/value"), token),
        )
    };
    write("1")?.apply()?;
    edit(2, "before the plan")?;
    write("2")?.plan()?;
    edit(4, "after the plan")?;
    ws.run(&["apply", Plan::FILE])?;
    let deployment = kubectl.get(kind::DEPLOYMENT, ns, "shop")?;
    assert_eq!(deployment["spec"]["replicas"], 4);
    let env =
        json!([{ "name": "OTHER", "value": "2" }, { "name": "TOKEN", "value": "after the plan" }]);
    assert_eq!(at(&deployment, CONTAINER)["env"], env);
    ws.expect_no_changes().map(drop)
}

fn ignored_values_survive_a_failed_and_a_killed_update(cx: &Context) -> Result<()> {
    let ((ws, kubectl), ns) = (on_west(cx)?, &*cx.namespace);
    let write = |other: u32| {
        let ignored = ignoring(r#"[replicas, image, env["TOKEN"]]"#);
        let env = format!(r#"env = {{ OTHER = "{other}", TOKEN = "ours" }}"#);
        let config = shop(
            cx,
            &format!(r#"expose = false;image = "example.test/app:1";{env};{ignored}"#),
        );
        ws.write(config.replace("wait = false", ""))
    };
    let live = || {
        let deployment = kubectl.get(kind::DEPLOYMENT, ns, "shop")?;
        let (container, replicas) = (at(&deployment, CONTAINER), &deployment["spec"]["replicas"]);
        anyhow::Ok(json!([
            replicas,
            container["image"],
            container["env"][1]["value"],
            container["env"][0]["value"]
        ]))
    };
    write(1)?.apply()?;
    for (round, is_killed) in [(2, false), (3, true)] {
        let (image, token) = (
            format!("example.test/app:{round}"),
            format!("by-hand-{round}"),
        );
        scale(kubectl, ns, "shop", round)?;
        for (field, value) in [("image", &image), ("env/1/value", &token)] {
            kubectl.patch(
                kind::DEPLOYMENT,
                ns,
                "shop",
                &set(&format!("{CONTAINER}/{field}"), value.as_str()),
            )?;
        }
        let written = |other: u32| json!([round, image, token, other.to_string()]);
        if is_killed {
            cx.west()?.set_pods(ns, Pods::NeverReady)?;
            let mut apply = write(0)?.spawn(&["apply"])?;
            apply.until("the write", || Ok((live()? == written(0)).then_some(())))?;
            apply.kill()?;
        } else {
            cx.west()?.set_pods(ns, Pods::Crash)?;
            write(0)?.fails(&["apply"])?;
        }
        cx.west()?.set_pods(ns, Pods::Ready)?;
        write(round)?.apply()?;
        assert_eq!(live()?, written(round));
        ws.expect_no_changes()?;
    }
    Ok(())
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
