//! Whose items a run may touch, and on which firewall.

use std::fs;

use super::*;

pub fn all() -> Vec<Scenario> {
    scenarios![
        the_same_arguments_adopt_others_do_not_and_the_first_owner_is_told,
        create_before_destroy_keeps_what_it_adopted: both,
        a_resource_missing_from_another_firewall_is_an_error,
        a_hand_made_frontend_imports_clean_and_its_shared_server_is_spared: both,
        a_hand_made_frontend_keeps_a_server_that_it_borrowed,
        an_imported_pool_that_a_rule_uses_is_spared,
        a_clone_of_our_item_belongs_to_whoever_made_it,
        importing_what_is_not_there_fails,
        any_name_works_and_similar_names_stay_apart,
    ]
}

fn import(address: &str, id: &str) -> String {
    format!("import {{\nto = {address}\nid = {}\n}}\n", quoted(id))
}

fn the_same_arguments_adopt_others_do_not_and_the_first_owner_is_told(cx: &Context) -> Result<()> {
    let site = Site::new(cx)?;
    let config = |number: u8| site.shop(&[number], "") + &lab(&host("a", number, ""));
    site.apply(&config(21))?;
    let (second, before) = (site.colleague()?, site.saved());
    site.fw.reset_counts();
    let run = second.write(config(22))?.fails(&["apply"])?;
    run.complains(&[
        "import {",
        &format!("to = {HAPROXY}."),
        "shop\"",
        &format!("to = {HOSTS}."),
        "lab\"",
    ])?;
    site.expect_no_writes()?;

    let said = warnings(&second.write(config(21))?.run(&["apply", "-json"])?);
    assert!(said.to_lowercase().contains("adopt"), "{said}");
    let adopted = site.saved();
    assert!(
        adopted.keys().eq(before.keys()) && adopted != before,
        "{before:?} became {adopted:?}"
    );

    site.ws
        .fails(&["plan"])?
        .complains(&["owner", "shop", "lab"])?;
    site.ws
        .write(config(23))?
        .fails(&["apply", "-refresh=false"])?;
    site.ws.attempt(&["destroy", "-refresh=false"])?;
    assert_eq!(site.saved(), adopted);
    second.expect_no_changes().map(drop)
}

fn create_before_destroy_keeps_what_it_adopted(cx: &Context) -> Result<()> {
    let site = Site::new(cx)?;
    let _node = site.nodes([21], &[8000])?;
    let early = "lifecycle {;create_before_destroy = true;};";
    let shop = resource(
        HAPROXY,
        "shop",
        &(site.service("web", 8080, &[21], "") + early),
    );
    site.apply(&(shop + &boot(&format!(r#"bios_file = "a.kpxe";{early}"#))))?;
    let count = site.saved().len();
    site.ws
        .run(&[
            "apply",
            "-replace",
            SHOP,
            "-replace",
            &format!("{PXE}.boot"),
        ])?
        .says(&["2 added, 0 changed, 2 destroyed"])?;
    assert_eq!(site.saved().len(), count);
    site.serves(8080, &[21])?;
    site.deployed(&["a.kpxe"])?;
    site.ws.expect_no_changes().map(drop)
}

fn a_resource_missing_from_another_firewall_is_an_error(cx: &Context) -> Result<()> {
    let (site, other) = (Site::new(cx)?, Firewall::start()?);
    site.apply(&site.shop(&[21], ""))?;
    // A new certificate alone does no harm while the items are there.
    site.fw.renew_certificate()?;
    site.provider(&site.fw.block(""))?
        .apply()?
        .says(&["0 added, 0 changed, 0 destroyed"])?;

    site.provider(&other.block(""))?
        .fails(&["plan"])?
        .complains(&[&site.fw.url(), &other.url(), "allow_target_change"])?;
    site.ws
        .fails(&["destroy", "-refresh=false"])?
        .complains(&["allow_target_change"])?;
    assert_eq!(
        (site.ws.instances(SHOP)?.len(), other.counts().saves),
        (1, 0)
    );
    site.provider(&format!("allow_target_change = true;{}", other.block("")))?
        .plan()?
        .expect(SHOP, &["create"])?;
    Ok(())
}

fn a_hand_made_frontend_imports_clean_and_its_shared_server_is_spared(cx: &Context) -> Result<()> {
    let site = Site::new(cx)?;
    let (fw, _nodes) = (&site.fw, site.nodes([90, 91, 92], &[8000])?);
    let shared = site.hand_made_server(90)?;
    site.hand_made_frontend("intranet", 9001, &[&shared])?;
    let theirs = site.saved();
    let frontend =
        site.hand_made_frontend("Old_Shop.v1", 9000, &[&shared, &site.hand_made_server(91)?])?;
    let check = fw.add(
        Service::Haproxy,
        "healthcheck",
        json!({ "name": "alive", "http_method": "get", "http_uri": "/up" }),
    )?;
    let pool = site.uuid(Service::Haproxy, "backend", "name", "Old_Shop.v1_pool")?;
    fw.set(
        Service::Haproxy,
        "backend",
        &pool,
        json!({ "healthCheck": check, "tuning_retries": "7" }),
    )?;
    site.deploy_by_hand()?;

    site.ws
        .write(import(SHOP, "Old_Shop.v1"))?
        .run(&["plan", "-generate-config-out=generated.tf"])?;
    site.ws
        .apply()?
        .says(&["1 imported, 0 added, 0 changed, 0 destroyed"])?;
    site.ws.expect_no_changes()?;
    site.expect_no_writes()?;

    let generated = fs::read_to_string(site.ws.dir().join("generated.tf"))?;
    site.ws.file(
        "generated.tf",
        generated.replace(&fw.address(90).to_string(), &fw.address(92).to_string()),
    )?;
    site.ws
        .apply()?
        .says(&["0 added, 1 changed, 0 destroyed"])?;
    site.serves(9000, &[91, 92])?;
    site.serves(9001, &[90])?;
    let saved = site.saved();
    assert_eq!(
        (&*saved[&frontend]["name"], &*saved[&pool]["tuning_retries"]),
        ("Old_Shop.v1", "7")
    );
    site.ws.expect_no_changes()?;

    site.ws.destroy()?;
    assert_eq!(site.saved(), theirs);
    site.serves(9001, &[90])
}

fn a_hand_made_frontend_keeps_a_server_that_it_borrowed(cx: &Context) -> Result<()> {
    let site = Site::new(cx)?;
    let _nodes = site.nodes([21, 22], &[8000])?;
    site.apply(&site.shop(&[21, 22], ""))?;
    let ours = site.uuid(
        Service::Haproxy,
        "server",
        "address",
        &site.fw.address(22).to_string(),
    )?;
    site.hand_made_frontend("borrower", 9000, &[&ours])?;
    site.deploy_by_hand()?;
    for without_it in [&site.shop(&[21], ""), ""] {
        site.refuses(without_it)?.complains(&["borrower_pool"])?;
    }
    site.serves(9000, &[22])
}

fn an_imported_pool_that_a_rule_uses_is_spared(cx: &Context) -> Result<()> {
    let site = Site::new(cx)?;
    let (fw, _nodes) = (&site.fw, (site.legacy()?, site.nodes([92], &[8000])?));
    let pool = site.uuid(Service::Haproxy, "backend", "name", "legacy_pool")?;
    let rule = fw.add(
        Service::Haproxy,
        "action",
        json!({ "name": "detour", "type": "use_backend", "use_backend": pool }),
    )?;
    let intranet = site.hand_made_frontend("intranet", 9001, &[])?;
    fw.set(
        Service::Haproxy,
        "frontend",
        &intranet,
        json!({ "linkedActions": rule }),
    )?;
    site.deploy_by_hand()?;
    let mut theirs = site.saved();
    theirs.remove(&site.uuid(Service::Haproxy, "frontend", "name", "legacy")?);

    site.ws
        .write(import(SHOP, "legacy"))?
        .run(&["plan", "-generate-config-out=generated.tf"])?;
    site.ws.apply()?;
    let generated = fs::read_to_string(site.ws.dir().join("generated.tf"))?;
    site.ws.file(
        "generated.tf",
        generated.replace(&fw.address(90).to_string(), &fw.address(92).to_string()),
    )?;
    site.ws.apply()?;
    site.serves(9000, &[92])?;
    site.ws.destroy()?;
    assert_eq!(site.saved(), theirs);
    Ok(())
}

/// The web GUI's clone button copies the description, and with it our mark.
fn a_clone_of_our_item_belongs_to_whoever_made_it(cx: &Context) -> Result<()> {
    let site = Site::new(cx)?;
    let _node = site.nodes([21, 22], &[8000])?;
    site.apply(&site.shop(&[21], ""))?;
    let mut fields = site.fw.items(Service::Haproxy, "server").remove(0).fields;
    fields.remove("id");
    fields.extend([
        ("name".into(), "a_copy".into()),
        ("port".into(), "8001".into()),
    ]);
    let clone = site.fw.add(Service::Haproxy, "server", json!(fields))?;
    let cloned = || site.saved().remove(&clone).context("the clone is gone");
    let mut before = cloned()?;

    site.ws.expect_no_changes()?;
    site.apply(&site.shop(&[21, 22], ""))?;
    site.serves(8080, &[21, 22])?;
    assert_eq!(cloned()?, before);
    let second = site.colleague()?;
    second.write(site.shop(&[21, 22], ""))?.apply()?;
    second.expect_no_changes()?;
    second.destroy()?;
    let mut after = cloned()?;
    assert_ne!(
        after.remove("description"),
        before.remove("description"),
        "the next create would take it for ours"
    );
    assert_eq!((after, site.saved().len()), (before, 1));
    Ok(())
}

fn importing_what_is_not_there_fails(cx: &Context) -> Result<()> {
    let site = Site::new(cx)?;
    site.ws.write(site.everything(1))?;
    for address in [
        SHOP,
        &format!("{OKD}.prod"),
        &format!("{HOSTS}.lab"),
        &format!("{PXE}.boot"),
    ] {
        site.ws
            .fails(&["import", address, "nothing"])?
            .complains(&["nothing"])?;
        assert!(site.ws.instances(address)?.is_empty());
    }
    site.expect_no_writes()
}

fn any_name_works_and_similar_names_stay_apart(cx: &Context) -> Result<()> {
    let site = Site::new(cx)?;
    let _nodes = site.nodes([21, 22, 23], &[8000])?;
    let (long, odd) = ("語".repeat(300), "Été: [eu], v2.0 #1 'a' \"b\" \\ %20 ${c}");
    let check = r#"health_check {;type = "http";path = "/a.b,c?d=[e]&f=%20%23";}"#;
    let names = [
        "a b",
        "a_b",
        "a/b",
        "A\nB",
        "日本",
        "中国",
        odd,
        &format!("{long}1"),
        &format!("{long}2"),
        "a-b",
    ];
    let services = names.iter().zip(8080..).map(|(name, port)| {
        let service = site.service(name, port, &[21, 22, 23], check);
        service
            .replace("n21", &quoted(name))
            .replace("n22", "\"w 1\"")
            .replace("n23", "\"w_1\"")
    });
    let shop = resource(HAPROXY, "shop", &services.collect::<String>())
        .replace("= \"shop\"", &format!("= {}", quoted(odd)));
    let twins = [("a_b", "c", 8100), ("a", "b_c", 8101)].map(|(name, service, port)| {
        resource(HAPROXY, name, &site.service(service, port, &[21], ""))
    });
    let files =
        boot(r#"bios_file = "a.kpxe""#).replace("= \"boot\"", &format!("= {}", quoted(odd)));
    site.apply(&(shop + &twins.concat() + &files))?;
    (8080..8090).try_for_each(|port| site.serves(port, &[21, 22, 23]))?;
    (8100..8102).try_for_each(|port| site.serves(port, &[21]))?;
    site.ws.expect_no_changes()?;

    let second = site.colleague()?;
    second.write(import(
        SHOP,
        acceptance_tests::text(&site.ws.resource(SHOP)?["id"]),
    ))?;
    second
        .run(&["plan", "-generate-config-out=generated.tf"])?
        .says(&["1 to import, 0 to add, 0 to change"])?;
    site.ws.destroy()?;
    assert_eq!(site.saved().len(), 0);
    Ok(())
}
