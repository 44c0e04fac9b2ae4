//! Whose items a run may touch, and on which firewall.

use std::fs;

use super::interruptions::kill_at_the_fault;
use super::*;

pub const ADOPT_EXISTING: &str = "HARMONY_ADOPT_EXISTING";

pub fn all() -> Vec<Scenario> {
    scenarios![
        a_killed_create_is_adopted_without_what_the_retry_does_not_name,
        a_running_create_is_not_adopted,
        a_run_whose_items_are_taken_over_fails_and_leaves_them,
        a_create_that_cannot_remove_its_marker_fails,
        a_finished_resource_is_adopted_only_on_request_and_the_first_owner_is_told,
        adopting_a_finished_resource_leaves_what_it_does_not_name,
        create_before_destroy_under_the_same_name_is_refused: both,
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

fn a_finished_resource_is_adopted_only_on_request_and_the_first_owner_is_told(
    cx: &Context,
) -> Result<()> {
    let site = Site::new(cx)?;
    let config = |number: u8| site.shop(&[number], "") + &lab(&host("a", number, ""));
    site.apply(&config(21))?;
    let (second, before) = (site.colleague()?, site.saved());
    site.fw.reset_counts();
    for number in [21, 22] {
        let run = second.write(config(number))?.fails(&["apply"])?;
        run.complains(&[
            "already exists",
            ADOPT_EXISTING,
            "import {",
            &format!("to = {HAPROXY}."),
            "shop\"",
            &format!("to = {HOSTS}."),
            "lab\"",
        ])?;
    }
    site.expect_no_writes()?;

    second.set_env(ADOPT_EXISTING, "true");
    let said = warnings(&second.write(config(21))?.run(&["apply", "-json"])?);
    assert!(said.contains("Adopting"), "{said}");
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

fn create_before_destroy_under_the_same_name_is_refused(cx: &Context) -> Result<()> {
    let site = Site::new(cx)?;
    let _node = site.nodes([21], &[8000])?;
    let early = "lifecycle {;create_before_destroy = true;};";
    let shop = resource(
        HAPROXY,
        "shop",
        &(site.service("web", 8080, &[21], "") + early),
    );
    site.apply(&(shop + &boot(&format!(r#"bios_file = "a.kpxe";{early}"#))))?;
    let before = site.saved();
    site.fw.reset_counts();
    site.ws
        .fails(&[
            "apply",
            "-replace",
            SHOP,
            "-replace",
            &format!("{PXE}.boot"),
        ])?
        .complains(&["already exists", "create_before_destroy"])?;
    site.expect_no_writes()?;
    assert_eq!(site.saved(), before);
    site.serves(8080, &[21])?;
    site.deployed(&["a.kpxe"])?;
    site.ws.expect_no_changes().map(drop)
}

/// The saved items in which some field holds `text`.
fn items_with(site: &Site, text: &str) -> BTreeMap<String, BTreeMap<String, String>> {
    let mut saved = site.saved();
    saved.retain(|_, fields| fields.values().any(|value| value.contains(text)));
    saved
}

/// Starts an apply, and returns once its first reload hangs.
fn apply_until_the_reload(site: &Site, hcl: &str) -> Result<acceptance_tests::Running> {
    site.fw.fault_on("reconfigure", 1, Fault::HangAfter);
    let mut apply = site.ws.write(hcl)?.spawn(&["apply"])?;
    apply.until("the reload", || {
        Ok((site.fw.faults_fired() > 0).then_some(()))
    })?;
    Ok(apply)
}

fn a_killed_create_is_adopted_without_what_the_retry_does_not_name(cx: &Context) -> Result<()> {
    let site = Site::new(cx)?;
    let _nodes = site.nodes([21, 22], &[8000])?;
    let shop = |hosts: &[u8], more: &str| {
        resource(
            HAPROXY,
            "shop",
            &(site.service("web", 8080, hosts, "") + more),
        )
    };
    let old = site.service("old", 8081, &[21], "");
    site.ws.write(shop(&[21], &old))?;
    site.fw.fault_on("reconfigure", 1, Fault::HangAfter);
    ensure!(kill_at_the_fault(&site)?, "there was no reload");
    let unnamed = items_with(&site, "shop/old");
    assert!(unnamed.len() >= 3, "{unnamed:?}");

    site.refuses(&shop(&[21], &site.service("new", 8081, &[21], "")))?
        .complains(&["conflict", ":8081", "shop_old", "never deletes"])?;
    let said = warnings(&site.ws.write(shop(&[21], ""))?.run(&["apply", "-json"])?);
    assert!(
        said.contains("Adopting") && said.contains("frontend \"shop_old\""),
        "{said}"
    );
    assert!(!site.ws.resource(SHOP)?.to_string().contains("/old"));
    site.ws.expect_no_changes()?;
    site.apply(&shop(&[21, 22], ""))?;
    site.serves(8080, &[21, 22])?;
    site.refuses(&shop(&[21, 22], &old))?
        .complains(&["conflict", "shop_old"])?
        .omits(&["another owner"])?;
    site.ws.destroy()?;
    assert_eq!(site.saved(), unnamed);
    site.serves(8081, &[21])
}

fn adopting_a_finished_resource_leaves_what_it_does_not_name(cx: &Context) -> Result<()> {
    let site = Site::new(cx)?;
    site.apply(&lab(&(host("a", 21, "") + &host("unnamed", 22, ""))))?;
    let unnamed = items_with(&site, "unnamed");
    let second = site.colleague()?.env(ADOPT_EXISTING, "true");
    let said = warnings(
        &second
            .write(lab(&host("a", 23, "")))?
            .run(&["apply", "-json"])?,
    );
    assert!(
        said.contains("Adopting") && said.contains("host \"unnamed\""),
        "{said}"
    );
    second.set_env(ADOPT_EXISTING, "");
    second.expect_no_changes()?;
    site.ws.fails(&["plan"])?.complains(&["another owner"])?;
    second.write(lab(&host("c", 24, "")))?.apply()?;
    // The host that was left still gets its domain through the tag that was adopted.
    second
        .fails(&["destroy"])?
        .complains(&["host \"unnamed\"", "Unlink"])?;
    assert_eq!(
        (&items_with(&site, "unnamed"), unnamed.len()),
        (&unnamed, 1)
    );
    let uuid = unnamed.keys().next().context("no host")?;
    site.fw
        .set(Service::Dnsmasq, "host", uuid, json!({ "set_tag": "" }))?;
    second.destroy()?;
    assert!(site.saved().keys().eq(unnamed.keys()));
    Ok(())
}

/// Each workspace has a temporary folder of its own, so the two share no lock file.
fn a_running_create_is_not_adopted(cx: &Context) -> Result<()> {
    let cli = cx.cli;
    each(&[HAPROXY, HOSTS], |&kind| {
        let site = Site::with(cli, Options::default())?;
        let hcl = match kind {
            HAPROXY => site.shop(&[21], ""),
            _ => lab(&host("a", 21, "")),
        };
        let second = site.colleague()?.env(ADOPT_EXISTING, "true");
        second.write(&hcl)?;
        let first = apply_until_the_reload(&site, &hcl)?;
        second
            .fails(&["apply"])?
            .complains(&["is being created by another run"])?;
        site.fw.clear_faults();
        first.wait()?.succeeded()?;
        assert_eq!(items_with(&site, "unfinished"), BTreeMap::new());
        site.ws.expect_no_changes().map(drop)
    })
}

fn a_run_whose_items_are_taken_over_fails_and_leaves_them(cx: &Context) -> Result<()> {
    let site = Site::new(cx)?;
    site.apply(&lab(&host("a", 21, "")))?;
    let update = apply_until_the_reload(&site, &lab(&host("a", 22, "")))?;
    let second = site.colleague()?.env(ADOPT_EXISTING, "true");
    second.write(lab(&host("a", 23, "")))?.apply()?;
    let adopted = site.saved();
    site.fw.clear_faults();
    update.wait()?.failed()?.complains(&["another owner"])?;
    assert_eq!(site.saved(), adopted);
    second.expect_no_changes().map(drop)
}

fn a_create_that_cannot_remove_its_marker_fails(cx: &Context) -> Result<()> {
    let site = Site::new(cx)?;
    site.fw.fault_on("settings/del", 1, Fault::Status(403));
    site.refuses(&lab(&host("a", 21, "")))?
        .complains(&["marker"])?;
    assert!(site.ws.instances(&format!("{HOSTS}.lab"))?.is_empty());
    site.ws.apply()?;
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
    let second = site.colleague()?.env(ADOPT_EXISTING, "true");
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
