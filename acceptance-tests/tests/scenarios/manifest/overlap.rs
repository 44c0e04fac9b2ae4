//! Two manifests that name the same object.

use acceptance_tests::{Run, Running, block};

use super::*;

pub fn all() -> Vec<Scenario> {
    scenarios![
        overlapping_manifests_are_refused_while_the_first_waits_and_after_it_finished,
        overlapping_manifests_are_refused_after_the_first_failed,
        overlapping_manifests_are_refused_in_one_apply: both,
        a_failed_create_with_the_same_id_is_adopted_and_nothing_is_pruned,
    ]
}

/// A wait that should never have begun ends soon.
const BRIEF: &str = r#"timeouts {;create = "30s";}"#;

/// Its id is the shared ConfigMap.
fn team_a(cx: &Context, more: &str) -> String {
    labelled(
        cx,
        "a",
        &(config_map("shared") + &deployment("team-a", &[])),
        more,
    )
}

/// Its id is a ServiceAccount of its own.
fn team_b(cx: &Context, more: &str) -> String {
    let account = "{apiVersion: v1, kind: ServiceAccount, metadata: {name: b}}\n".to_owned();
    labelled(
        cx,
        "b",
        &(account + &config_map("shared") + &deployment("team-b", &[])),
        more,
    )
}

/// Starts an apply whose pods are never ready, and returns it with the UID of team a's Deployment.
fn stuck_apply(cx: &Context, ws: &Workspace) -> Result<(Running, String)> {
    let (west, ns) = (cx.west()?, cx.namespace.as_str());
    west.set_pods(ns, Pods::NeverReady)?;
    let mut apply = ws.spawn(&["apply"])?;
    let made = apply.until("team a's Deployment", || {
        west.kubectl.find(kind::DEPLOYMENT, ns, "team-a")
    })?;
    Ok((apply, uid_of(&made).to_owned()))
}

/// Fails unless the run names the shared object and its owner, and gives no advice that would take team a's objects.
fn expect_refusal(cx: &Context, run: Run) -> Result<Run> {
    let (run, owner) = (
        run.failed()?,
        format!("v1/ConfigMap/{}/shared", cx.namespace),
    );
    run.complains(&["belongs to another resource", &owner])?
        .omits(&["import {"])?;
    Ok(run)
}

/// Fails unless team b is refused in a workspace of its own, with or without the variable, and writes nothing.
fn expect_team_b_refused(cx: &Context) -> Result<()> {
    let (ws, proxy) = proxied(cx)?;
    ws.write(team_b(cx, BRIEF))?;
    for run in [ws.attempt(&["apply"])?, ws.adopting(&["apply"])?] {
        expect_refusal(cx, run)?.omits(&["team-a"])?;
    }
    proxy.expect_no_writes()
}

fn overlapping_manifests_are_refused_while_the_first_waits_and_after_it_finished(
    cx: &Context,
) -> Result<()> {
    let ws = cx.workspace_on(&cx.west()?.admin)?;
    let (apply, _) = stuck_apply(cx, ws.write(team_a(cx, ""))?)?;
    expect_team_b_refused(cx)?;
    cx.west()?.set_pods(&cx.namespace, Pods::Ready)?;
    apply.wait()?.succeeded()?;
    expect_team_b_refused(cx)?;
    ws.expect_no_changes().map(drop)
}

fn overlapping_manifests_are_refused_after_the_first_failed(cx: &Context) -> Result<()> {
    let (west, ns) = (cx.west()?, cx.namespace.as_str());
    let ws = cx.workspace_on(&west.admin)?;
    let (apply, uid) = stuck_apply(cx, ws.write(team_a(cx, r#"timeouts {;create = "6s";}"#))?)?;
    apply.wait()?.failed()?.complains(&["Timed out"])?;
    expect_team_b_refused(cx)?;
    assert_eq!(west.kubectl.live_uid(kind::DEPLOYMENT, ns, "team-a")?, uid);
    Ok(())
}

fn overlapping_manifests_are_refused_in_one_apply(cx: &Context) -> Result<()> {
    let (west, ns) = (cx.west()?, cx.namespace.as_str());
    let ws = cx.workspace_on(&west.admin)?;
    // Team b starts once the file `go` exists.
    let gate = r#"provisioner "local-exec" {;command = "until test -e go\ndo sleep 0.1\ndone";}"#;
    let second = team_b(cx, &format!("depends_on = [terraform_data.later];{BRIEF}"));
    ws.write(
        team_a(cx, r#"timeouts {;create = "10s";}"#)
            + &block("terraform_data.later", gate)
            + &second,
    )?;
    let (apply, uid) = stuck_apply(cx, &ws)?;
    ws.file("go", "")?;
    expect_refusal(cx, apply.wait()?)?;
    assert_eq!(west.kubectl.live_uid(kind::DEPLOYMENT, ns, "team-a")?, uid);
    assert_eq!(west.kubectl.find(kind::DEPLOYMENT, ns, "team-b")?, None);
    Ok(())
}

fn a_failed_create_with_the_same_id_is_adopted_and_nothing_is_pruned(cx: &Context) -> Result<()> {
    let (west, ns) = (cx.west()?, cx.namespace.as_str());
    let (first, second) = (cx.workspace_on(&west.admin)?, cx.workspace_on(&west.admin)?);
    let failing = config_map("shared") + &claim("data") + &deployment("team-a", &["data"]);
    let (apply, uid) = stuck_apply(cx, first.write(config(cx, &failing, ""))?)?;
    apply.interrupted()?;

    west.set_pods(ns, Pods::Ready)?;
    let content = config_map("shared") + &deployment("team-b", &[]);
    second
        .write(config(cx, &content, ""))?
        .run(&["apply", "-json"])?
        .warns(&["Left in place", "team-a", "PersistentVolumeClaim"])?;
    let state = second.resource(ADDRESS)?.to_string();
    assert!(
        !state.contains("team-a") && !state.contains(&format!("{ns}/data")),
        "{state}"
    );
    second.expect_no_changes()?;
    second.destroy()?;
    assert_eq!(west.kubectl.live_uid(kind::DEPLOYMENT, ns, "team-a")?, uid);
    west.kubectl.live_uid(kind::CLAIM, ns, "data").map(drop)
}
