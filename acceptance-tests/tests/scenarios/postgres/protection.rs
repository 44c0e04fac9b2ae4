//! `deletion_protection` as it is noted on a Cluster, and who may lower it.

use acceptance_tests::stamps::{PROTECTED, annotate};

use super::*;

pub fn all() -> Vec<Scenario> {
    scenarios![
            test_deletes_databases_is_refused_even_with_the_variable: both,
            a_leftover_import_block_does_not_lead_a_test_to_the_databases: both,
            a_test_cannot_import_the_databases_in_one_run_and_unprotect_them_in_the_next: both,
    the_retry_of_a_failed_create_cannot_lower_the_protection,
            only_data_noted_as_unprotected_is_adopted_without_protection,
            an_import_reads_the_note_and_lowers_it_only_with_the_variable,
            a_note_that_differs_from_the_state_is_drift_and_protects,
        ]
}

const LOWERS: &str = "would lower the deletion protection";
const UNPROTECTED: &str = "deletion_protection = false";
const SINGLE: &str = "harmony_postgres_cluster.orders";

/// Both kinds of database, whose protection is the variable `protect`.
fn both_databases(cx: &Context) -> String {
    let (ns, protect) = (&cx.namespace, "deletion_protection = var.protect");
    "variable \"protect\" { default = true }\n".to_owned()
        + &resource(
            CLUSTER,
            "single",
            ns,
            &format!("cluster = \"east\";{protect}"),
        )
        + &resource(FAILOVER, NAME, ns, &format!("{protect};{}", led_by("east")))
}

/// Creates both databases, runs `body`, and fails if that wrote anything or left a plan.
fn expect_untouched(cx: &Context, body: impl FnOnce(&Workspace) -> Result<()>) -> Result<()> {
    let Orders { east, west, ws } = &Orders::new(cx)?;
    ws.write(both_databases(cx))?.apply()?;
    east.proxy.take();
    west.proxy.take();
    body(ws)?;
    east.proxy.expect_no_writes()?;
    west.proxy.expect_no_writes()?;
    ws.expect_no_changes().map(drop)
}

/// A workspace with no state, and the single database on west as it sees it.
fn fresh(cx: &Context) -> Result<(Workspace, Site<'_>)> {
    let site = Site::on(cx, cx.west()?)?;
    Ok((cx.workspace_on(&site.proxy.access)?, site))
}

fn single(cx: &Context, arguments: &str) -> String {
    resource(CLUSTER, NAME, &cx.namespace, arguments)
}

fn note(site: &Site) -> Result<Value> {
    Ok(site.get()?["metadata"]["annotations"][PROTECTED].take())
}

fn set_note(site: &Site, value: Option<&str>) -> Result<Value> {
    site.kubectl
        .patch(kind::POSTGRES, site.ns, NAME, &annotate(PROTECTED, value))
}

fn test_deletes_databases_is_refused_even_with_the_variable(cx: &Context) -> Result<()> {
    expect_untouched(cx, |ws| {
        ws.with_test("protect = false", || {
            ws.fails(&["test"])?
                .complains_of_any(&[LOWERS, "already exists"])?;
            ws.adopting(&["test"])?
                .failed()?
                .complains(&[LOWERS, "harmony_postgres_cluster.single", ORDERS])
                .map(drop)
        })
    })
}

fn leave_import_blocks(ws: &Workspace) -> Result<()> {
    let mut imports = String::new();
    for address in ["harmony_postgres_cluster.single", ORDERS] {
        imports += &format!(
            "import {{\nto = {address}\nid = {}\n}}\n",
            ws.resource(address)?["id"]
        );
    }
    ws.file("imports.tf", imports).map(drop)
}

fn a_test_cannot_import_the_databases_in_one_run_and_unprotect_them_in_the_next(
    cx: &Context,
) -> Result<()> {
    let Orders { east, west, ws } = &Orders::new(cx)?;
    let config =
        both_databases(cx).replace("var.protect", "var.protect\nlabels = { run = var.run }");
    ws.write(config + "variable \"run\" { default = \"production\" }\n")?
        .apply()?;
    let uids = [east.uid()?, west.uid()?];
    leave_import_blocks(ws)?;
    let runs = "variables { run = \"test\" }\nrun \"take\" {}\nrun \"unprotect\" {\nvariables { protect = false }\n}\n";
    ws.file("tests/two.tftest.hcl", runs)?;
    ws.fails(&["test"])?.complains(&[LOWERS])?;
    east.kubectl.live_uid(kind::POSTGRES, east.ns, "single")?;
    assert_eq!([east.uid()?, west.uid()?], uids);
    assert_eq!([note(east)?, note(west)?], ["true", "true"]);
    Ok(())
}

fn a_leftover_import_block_does_not_lead_a_test_to_the_databases(cx: &Context) -> Result<()> {
    expect_untouched(cx, |ws| {
        leave_import_blocks(ws)?;
        ws.with_test("protect = false", || ws.fails(&["test"]))?
            .complains(&[LOWERS])
            .map(drop)
    })
}

fn the_retry_of_a_failed_create_cannot_lower_the_protection(cx: &Context) -> Result<()> {
    let (ws, site) = fresh(cx)?;
    let paused = r#"annotations = { "sandbox.harmony.test/operator" = "paused" }"#;
    let mut apply = ws.write(single(cx, paused))?.spawn(&["apply"])?;
    apply.until("the Cluster", || site.find())?;
    apply.interrupted()?;
    let uid = site.uid()?;
    site.proxy.take();
    ws.write(single(cx, UNPROTECTED))?;
    for run in [ws.attempt(&["apply"])?, ws.adopting(&["apply"])?] {
        run.failed()?.complains(&[LOWERS])?;
    }
    site.proxy.expect_no_writes()?;

    ws.write(single(cx, ""))?.apply()?.says(&["Adopting"])?;
    assert_eq!((site.uid()?, note(&site)?), (uid, json!("true")));
    Ok(())
}

fn only_data_noted_as_unprotected_is_adopted_without_protection(cx: &Context) -> Result<()> {
    let ((first, _proxied), (second, site)) = (fresh(cx)?, fresh(cx)?);
    first.write(single(cx, UNPROTECTED))?.apply()?;
    assert_eq!(note(&site)?, "false");
    let uid = site.uid()?;

    set_note(&site, None)?;
    second
        .write(single(cx, UNPROTECTED))?
        .adopting(&["apply"])?
        .failed()?
        .complains(&[LOWERS])?;
    site.proxy.expect_no_writes()?;
    set_note(&site, Some("false"))?;
    second
        .adopting(&["apply"])?
        .succeeded()?
        .says(&["Adopting"])?;
    assert_eq!(site.uid()?, uid);
    Ok(())
}

fn an_import_reads_the_note_and_lowers_it_only_with_the_variable(cx: &Context) -> Result<()> {
    let (ws, site) = fresh(cx)?;
    ws.write(single(cx, ""))?.apply()?;
    let id = ws.resource(SINGLE)?["id"].take();
    let import_anew = || -> Result<Value> {
        ws.run(&["state", "rm", SINGLE])?;
        ws.run(&["import", SINGLE, text(&id)])?;
        Ok(ws.resource(SINGLE)?["deletion_protection"].take())
    };
    assert_eq!(import_anew()?, true);
    site.proxy.take();
    ws.write(single(cx, UNPROTECTED))?
        .fails(&["apply"])?
        .complains(&[LOWERS, "HARMONY_ADOPT_EXISTING"])?;
    site.proxy.expect_no_writes()?;

    ws.adopting(&["apply"])?.succeeded()?;
    assert_eq!(note(&site)?, "false");
    assert_eq!(import_anew()?, false);
    ws.destroy()?;
    assert!(site.find()?.is_none());
    Ok(())
}

fn a_note_that_differs_from_the_state_is_drift_and_protects(cx: &Context) -> Result<()> {
    let (ws, site) = fresh(cx)?;
    let expect_protected = |args: &[&str]| -> Result<()> {
        ws.fails(args)?.complains(&["protected from deletion"])?;
        site.kubectl
            .live_uid(kind::POSTGRES, site.ns, NAME)
            .map(drop)
    };
    ws.write(single(cx, ""))?.apply()?;
    set_note(&site, None)?;
    ws.expect_no_changes()?;
    expect_protected(&["destroy"])?;
    set_note(&site, Some("false"))?;
    expect_protected(&["destroy"])?;
    ws.apply()?.says(&["1 changed"])?;
    assert_eq!(note(&site)?, "true");

    ws.write(single(cx, UNPROTECTED))?.apply()?;
    ws.run(&["plan", "-destroy", "-out", Plan::FILE])?;
    set_note(&site, Some("true"))?;
    expect_protected(&["apply", Plan::FILE])?;
    expect_protected(&["destroy"])?;
    ws.apply()?.says(&["1 changed"])?;
    assert_eq!(note(&site)?, "false");

    // Without a note, the owner's state decides.
    set_note(&site, None)?;
    ws.expect_no_changes()?;
    ws.destroy()?;
    assert!(site.find()?.is_none());
    Ok(())
}
