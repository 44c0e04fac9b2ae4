//! Ownership in a configuration with resources of several kinds, on a cluster and a firewall.

use acceptance_tests::firewall::Firewall;
use acceptance_tests::kubectl::kind;
use acceptance_tests::proxy::Proxy;
use acceptance_tests::{Context, Scenario, Workspace, block, quoted, scenarios};
use anyhow::Result;

pub fn all() -> Vec<Scenario> {
    scenarios![
        test_deletes_production_is_refused: both,
        renamed_resources_converge_in_one_apply_without_a_moved_block: both,
        a_plan_warns_of_data_that_was_deleted_by_hand: both,
        a_plan_warns_of_a_replacement_under_a_taken_name: both,
    ]
}

fn workspace(cx: &Context, proxy: &Proxy, firewall: &Firewall) -> Result<Workspace> {
    let ws = cx.workspace_on(&proxy.access)?;
    ws.sign_in(&firewall.client());
    Ok(ws)
}

fn balancer(label: &str, firewall: &Firewall) -> String {
    let (address, node) = (firewall.address(1), firewall.address(21));
    block(
        &format!("harmony_okd_loadbalancer.{label}"),
        &format!(
            r#"name = "prod";private_address = "{address}";control_plane = {{ cp0 = "{node}" }}"#
        ),
    )
}

fn test_deletes_production_is_refused(cx: &Context) -> Result<()> {
    let (proxy, firewall) = (Proxy::start(&cx.east()?.admin)?, Firewall::start()?);
    let (first, second) = (
        workspace(cx, &proxy, &firewall)?,
        workspace(cx, &proxy, &firewall)?,
    );
    let model = format!(
        r#"name = "chat";namespace = "{}";model = "example/chat";expose {{}}"#,
        cx.namespace
    );
    let config = block("harmony_vllm_deployment.chat", &model) + &balancer("prod", &firewall);
    first.write(&config)?.apply()?;
    proxy.take();
    firewall.reset_counts();

    let test = first.with_test("", || first.fails(&["test"]))?;
    for run in [test, second.write(&config)?.fails(&["apply"])?] {
        run.complains(&[
            "already exists",
            "to = harmony_vllm_deployment.",
            "to = harmony_okd_loadbalancer.",
            "HARMONY_ADOPT_EXISTING",
        ])?;
    }
    second.destroy()?.says(&["0 destroyed"])?;
    proxy.expect_no_writes()?;
    assert_eq!((firewall.counts().saves, firewall.counts().reloads), (0, 0));
    first.expect_no_changes().map(drop)
}

fn renamed_resources_converge_in_one_apply_without_a_moved_block(cx: &Context) -> Result<()> {
    let (east, ns) = (cx.east()?, cx.namespace.as_str());
    let (proxy, firewall) = (Proxy::start(&east.admin)?, Firewall::start()?);
    let ws = workspace(cx, &proxy, &firewall)?;
    let config = |label: &str| {
        let app = format!(r#"name = "shop";namespace = "{ns}";image = "example.test/shop:1""#);
        let database = format!(
            r#"name = "orders";namespace = "{ns}";storage_size = "1Gi";deletion_protection = false"#
        );
        block(&format!("harmony_webapp.{label}"), &app)
            + &block(&format!("harmony_postgres_cluster.{label}"), &database)
            + &balancer(label, &firewall)
    };
    ws.write(config("old"))?.apply()?;
    let uid = east.kubectl.live_uid(kind::DEPLOYMENT, ns, "shop")?;
    ws.write(config("new"))?
        .apply()?
        .says(&["3 added, 0 changed, 3 destroyed"])?;
    assert_ne!(east.kubectl.live_uid(kind::DEPLOYMENT, ns, "shop")?, uid);
    ws.expect_no_changes().map(drop)
}

fn a_plan_warns_of_data_that_was_deleted_by_hand(cx: &Context) -> Result<()> {
    let (east, ns) = (cx.east()?, cx.namespace.as_str());
    let ws = cx.workspace_on(&east.admin)?;
    let content = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: settings}\n---\n\
                   apiVersion: v1\nkind: PersistentVolumeClaim\nmetadata: {name: uploads}\n\
                   spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}";
    let database = format!(r#"name = "orders";namespace = "{ns}";storage_size = "1Gi""#);
    let manifest = format!(r#"namespace = "{ns}";content = {}"#, quoted(content));
    ws.write(
        block("harmony_postgres_cluster.orders", &database)
            + &block("harmony_manifest.files", &manifest),
    )?
    .apply()?;
    const DELETED: &str = "was deleted outside this configuration";
    east.kubectl.delete(kind::CONFIG_MAP, ns, "settings")?;
    ws.run(&["plan"])?.omits(&[DELETED])?;

    for (kind, name) in [(kind::CLAIM, "uploads"), (kind::POSTGRES, "orders")] {
        east.kubectl.delete(kind, ns, name)?;
        east.kubectl.await_gone(kind, ns, name)?;
    }
    ws.run(&["plan", "-json"])?
        .warns(&[
            &format!("{ns}/uploads {DELETED}"),
            "does not bring its data back",
        ])?
        .warns(&[&format!("Cluster {ns}/orders {DELETED}")])?;
    ws.apply()?;
    ws.expect_no_changes()?.omits(&[DELETED]).map(drop)
}

fn a_plan_warns_of_a_replacement_under_a_taken_name(cx: &Context) -> Result<()> {
    const TAKEN: &str = "would be refused";
    let (proxy, firewall) = (Proxy::start(&cx.east()?.admin)?, Firewall::start()?);
    let (ours, theirs) = (
        workspace(cx, &proxy, &firewall)?,
        workspace(cx, &proxy, &firewall)?,
    );
    let ns = &cx.namespace;
    let config = |name: &str, host: u8| {
        let app = format!(r#"name = "{name}";namespace = "{ns}";image = "example.test/shop:1""#);
        let (address, node) = (firewall.address(host), firewall.address(21));
        let balancer = format!(
            r#"name = "{name}";private_address = "{address}";control_plane = {{ cp0 = "{node}" }}"#
        );
        block("harmony_webapp.it", &app) + &block("harmony_okd_loadbalancer.it", &balancer)
    };
    ours.write(config("shop", 1))?.apply()?;
    theirs.write(config("blog", 2))?.apply()?;
    proxy.take();
    firewall.reset_counts();

    ours.write(config("blog", 1))?
        .run(&["plan", "-json"])?
        .warns(&[
            &format!("replacement of {ns}/shop {TAKEN}"),
            "blog already exists",
        ])?
        .warns(&[&format!("replacement of shop {TAKEN}")])?;
    let bind = format!("{}:", firewall.address(2));
    ours.write(config("wiki", 2))?
        .run(&["plan", "-json"])?
        .warns(&[&format!("replacement of shop {TAKEN}"), &bind, "blog"])?;
    ours.write(config("wiki", 1))?
        .run(&["plan"])?
        .says(&["2 to add, 0 to change, 2 to destroy"])?
        .omits(&[TAKEN])?;
    assert_eq!(firewall.counts().saves, 0);
    proxy.expect_no_writes()
}
