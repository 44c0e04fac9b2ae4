//! What a plan prints, and what it knows.

use super::*;

pub fn all() -> Vec<Scenario> {
    scenarios![
        a_one_line_change_prints_at_most_70_lines: both,
        a_switchover_with_two_apps_prints_at_most_150_lines: both,
        a_test_can_assert_on_a_plan_without_a_cluster: both,
        id_and_record_stay_known_beside_an_unknown_argument,
        the_downtime_warning_fits_the_object,
    ]
}

/// Also fails unless `id` and `record` stay as they are.
fn expect_short_update(ws: &Workspace, address: &str, most_lines: usize) -> Result<Plan> {
    let plan = ws.plan()?;
    // What comes before is the CLI's warning about the provider's development override.
    let printed = plan
        .run
        .stdout
        .lines()
        .skip_while(|line| !line.contains("Refreshing state"));
    let lines = printed.count() + plan.run.stderr.lines().count();
    ensure!(lines > 0, "no refresh: {}", plan.run);
    ensure!(lines <= most_lines, "{lines} lines: {}", plan.run);
    println!("{address}: {lines} lines");
    let change = plan.expect(address, &["update"])?.change(address);
    for output in ["id", "record"] {
        assert_eq!(
            change["after"][output], change["before"][output],
            "{output}"
        );
    }
    Ok(plan)
}

fn a_one_line_change_prints_at_most_70_lines(cx: &Context) -> Result<()> {
    let (ws, _) = on_west(cx)?;
    let service = "---\n{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {ports: [{port: 80}]}}\n";
    let expose = r#"expose {;kind = "ingress";host = "chat.example.test";}"#;
    let mut config = [
        chat(
            cx,
            &format!(r#"image = "example.test/vllm:1";max_model_len = 4096;{expose}"#),
        ),
        shop(
            cx,
            r#"image = "example.test/shop:1";dns = "shop.example.test";env = { A = "1" }"#,
        ),
        manifest(cx, &(web("replicas: 0", "") + service)),
    ]
    .concat();
    ws.write(&config)?.apply()?;
    for (address, old, new) in [
        (CHAT, "vllm:1", "vllm:2"),
        (CHAT, "4096", "8192"),
        (SHOP, "shop:1", "shop:2"),
        (SHOP, r#"A = "1""#, r#"A = "2""#),
        (MANIFEST, "web:1", "web:2"),
        (
            MANIFEST,
            "80}]}}",
            "80}]}}\\n---\\n{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: new}}",
        ),
    ] {
        config = config.replace(old, new);
        expect_short_update(ws.write(&config)?, address, 70)?;
        ws.run(&["apply", Plan::FILE])?;
    }
    Ok(())
}

fn a_switchover_with_two_apps_prints_at_most_150_lines(cx: &Context) -> Result<()> {
    const ORDERS: &str = "harmony_postgres_failover.orders";
    let (ws, ns) = (cx.workspace()?, &cx.namespace);
    ws.connect(&[&cx.east()?.admin, &cx.second_site()?.admin])?;
    let write = |primary: &str| {
        let sites = r#"site {;name = "east";};site {;name = "west";}"#;
        let database = format!(
            r#"name = "orders";namespace = "{ns}";storage_size = "1Gi";primary = "{primary}";{sites}"#
        );
        let app = format!(
            r#"for_each = toset(["east", "west"]);cluster = each.key;image = "example.test/shop:1"
               env = {{ PGHOST = {ORDERS}.primary_host }}"#
        );
        ws.write(block(ORDERS, &database) + &shop(cx, &app))
    };
    write("east")?.apply()?;
    let plan = expect_short_update(write("west")?, ORDERS, 150)?;
    plan.run
        .says(&["3 to change", &format!("orders.{ns}.west.example.test")])?;
    ws.run(&["apply", Plan::FILE])?;
    ws.expect_no_changes()?;

    let edit = json!({ "spec": { "replica": { "primary": "east" } } });
    cx.east()?
        .kubectl
        .patch(kind::POSTGRES, ns, "orders", &edit)?;
    let plan = ws.plan()?;
    plan.expect(ORDERS, &["update"])?;
    plan.run
        .says(&["At site east, the primary is east."])
        .map(drop)
}

fn a_test_can_assert_on_a_plan_without_a_cluster(cx: &Context) -> Result<()> {
    const ORDERS: &str = "harmony_postgres_cluster.orders";
    const ROUTE: &str = "harmony_okd_route.shop";
    let (ws, ns) = (cx.workspace()?, &cx.namespace);
    let named = |name: &str, more: &str| format!(r#"name = "{name}";namespace = "{ns}";{more}"#);
    let config = [
        chat(cx, r#"expose {;host = "chat.example.test";}"#),
        shop(
            cx,
            r#"image = "example.test/shop:1";dns = "shop.example.test""#,
        ),
        block(
            ORDERS,
            &named(
                "orders",
                r#"storage_size = "1Gi";expose {;host = "orders.example.test";}"#,
            ),
        ),
        block(
            ROUTE,
            &named("shop", r#"service = "shop";host = "www.example.test""#),
        ),
    ];
    let expected = [
        (CHAT, "url", json!("https://chat.example.test/v1")),
        (
            CHAT,
            "internal_url",
            json!(format!("http://chat.{ns}.svc:8000/v1")),
        ),
        (SHOP, "id", json!(format!("{ns}/shop"))),
        (SHOP, "url", json!("https://shop.example.test")),
        (SHOP, "internal_url", json!(format!("http://shop.{ns}.svc"))),
        (ORDERS, "host", json!(format!("orders-rw.{ns}.svc"))),
        (ORDERS, "port", json!(5432)),
        (ORDERS, "external_host", json!("orders.example.test")),
        (ROUTE, "url", json!("https://www.example.test")),
    ];
    let asserts = expected.map(|(address, output, value)| {
        format!("assert {{\ncondition = {address}.{output} == {value}\nerror_message = \"{output}\"\n}}\n")
    });
    ws.file(
        "plan.tftest.hcl",
        format!("run \"plan\" {{\ncommand = plan\n{}}}\n", asserts.concat()),
    )?;
    ws.write(config.concat())?
        .run(&["test"])?
        .says(&["1 passed"])
        .map(drop)
}

fn id_and_record_stay_known_beside_an_unknown_argument(cx: &Context) -> Result<()> {
    let (ws, _) = on_west(cx)?;
    let write = |tag: &str| {
        let image = block(
            "terraform_data.image",
            &format!(r#"input = "example.test/app:{tag}""#),
        );
        let argument = "image = terraform_data.image.output";
        ws.write(image + &shop(cx, &format!("expose = false;{argument}")) + &chat(cx, argument))
    };
    write("1")?.apply()?;
    for address in [SHOP, CHAT] {
        expect_short_update(write("2")?, address, usize::MAX)?;
    }
    ws.run(&["apply", Plan::FILE])?;
    ws.expect_no_changes().map(drop)
}

fn the_downtime_warning_fits_the_object(cx: &Context) -> Result<()> {
    let (ws, _) = on_west(cx)?;
    let content = web("replicas: 3\n  strategy: {type: Recreate}", "");
    ws.write(manifest(cx, &content))?.apply()?;
    let plan = ws
        .write(manifest(cx, &content.replace("web:1", "web:2")))?
        .run(&["plan"])?;
    plan.says(&["causes downtime", "all of its 3 pods"])?
        .omits(&["GPU", "only pod"])
        .map(drop)
}
