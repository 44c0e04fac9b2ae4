//! Losing the primary's site, and getting it back.

use std::process::Command;

use acceptance_tests::node::run;
use acceptance_tests::random_hex;
use acceptance_tests::retry;
use anyhow::{Result, ensure};

use crate::database::Database;

const CLAIMS: &str = "{.items[*].metadata.uid}";

pub fn a_silent_site_is_failed_over_then_fenced_and_rebuilt(db: &mut Database) -> Result<()> {
    let (sites, lost, survivor) = (db.sites, db.primary, db.replica());
    let namespace = &db.namespace.clone();
    let claims = lost.get(namespace, "persistentvolumeclaims", CLAIMS)?;
    let stranded = random_hex(16)?;

    db.primary = survivor;
    db.site_arguments.insert(lost.name, "lost = true");
    db.configured()?
        .fails(&["apply"])?
        .complains(&["lost", lost.name])?;
    db.primary = lost;
    db.site_arguments.remove(lost.name);
    db.expect_primary()?;

    let mut writer = db.writer()?;
    sites.without(lost, || {
        let diverge = format!("CREATE TABLE stranded AS SELECT '{stranded}' AS mark");
        lost.sql(namespace, &db.leader(lost)?, &diverge)?;

        let plan = db.configured()?.run(&["plan", "-json", "-detailed-exitcode"])?;
        let warned = plan.diagnostics().iter().any(|it| format!("{} {}", it.summary, it.detail).contains(lost.name));
        ensure!(warned, "no warning names {}: {plan}", lost.name);

        db.primary = survivor;
        db.configured()?.fails(&["apply"])?.complains(&["lost"])?;
        db.site_arguments.insert(lost.name, "lost = true");
        let forced = db.apply()?;
        db.expect_primary()?;
        writer.writes_again()?;
        // Replication is asynchronous, so the last rows before the cut may be missing.
        let missing = writer.finish(&db.client(&[survivor])?)?.len();
        println!(
            "\n  the plan took {:.0?} and the forced failover {:.0?}; {missing} of {} acknowledged rows were lost",
            plan.took,
            forced.took,
            writer.count(),
        );
        Ok(())
    })?;

    let returned = db.client(&[lost])?;
    let read_only = retry(|| returned.query("SHOW transaction_read_only"))?;
    ensure!(
        read_only == "off",
        "{} was to return as a second writer",
        lost.name
    );
    db.apply()?;
    ensure!(
        returned.query("SELECT 1").is_err(),
        "{} still answers after the apply that fences it",
        lost.name
    );
    let state = db.attributes()?;
    ensure!(
        state["sites"][lost.name]["role"] == "fenced",
        "the state has {}",
        state["sites"]
    );
    ensure!(
        lost.get(namespace, "persistentvolumeclaims", CLAIMS)? == claims,
        "fencing changed the claims"
    );
    let volumes = lost.node.dir().join("lib/volumes");
    run(
        Command::new("grep")
            .args(["--recursive", "--quiet", &stranded])
            .arg(volumes),
        "",
    )?;
    db.expect_primary()?;
    db.workspace.expect_no_changes()?;

    db.site_arguments.insert(lost.name, "generation = 2");
    db.apply()?;
    db.expect_settled()?;
    let kept = db.ask_instances(
        lost,
        "SELECT count(*) FROM pg_tables WHERE tablename = 'stranded'",
    )?;
    ensure!(kept == ["0", "0"], "{} was not cloned anew", lost.name);
    Ok(())
}
