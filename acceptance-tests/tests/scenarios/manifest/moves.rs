//! An object that one resource would delete while another names it, in the same plan.

use acceptance_tests::block;
use acceptance_tests::stamps::OWNER;

use super::*;

pub fn all() -> Vec<Scenario> {
    scenarios![
            move_between_manifests_is_refused_for_a_database: both,
            move_between_manifests_is_refused_for_a_swap: both,
            move_between_manifests_is_refused_for_a_shifted_count: both,
            a_renamed_manifest_needs_a_moved_block: both,
    a_database_moves_by_the_steps_that_the_refusal_gives: both,
        ]
}

const MOVES: &str = "moves between two resources";

/// Applies `before`, and fails unless a plan and an apply of `after` are refused with one of the phrases and write nothing.
fn expect_refused(
    ws: &Workspace,
    proxy: &Proxy,
    [before, after]: [&str; 2],
    phrases: &[&str],
) -> Result<()> {
    ws.write(before)?.apply()?;
    proxy.take();
    for verb in ["plan", "apply"] {
        ws.write(after)?.fails(&[verb])?.complains_of_any(phrases)?;
    }
    proxy.expect_no_writes()
}

fn move_between_manifests_is_refused_for_a_database(cx: &Context) -> Result<()> {
    let (ws, proxy) = proxied(cx)?;
    let cases: [(&str, &[&str]); 2] = [
        ("", &[MOVES, "protected from deletion"]),
        (UNPROTECTED, &[MOVES]),
    ];
    for (more, phrases) in cases {
        let before = labelled(cx, "apps", &(config_map("a") + &database("orders")), more);
        let after = labelled(cx, "apps", &config_map("a"), more)
            + &labelled(cx, "data", &database("orders"), more);
        expect_refused(&ws, &proxy, [&before, &after], phrases)?;
    }
    Ok(())
}

fn move_between_manifests_is_refused_for_a_swap(cx: &Context) -> Result<()> {
    let (ws, proxy) = proxied(cx)?;
    let both = |left: &str, right: &str| {
        labelled(cx, "left", &(config_map("left") + &config_map(left)), "")
            + &labelled(cx, "right", &(config_map("right") + &config_map(right)), "")
    };
    expect_refused(&ws, &proxy, [&both("a", "b"), &both("b", "a")], &[MOVES])
}

fn move_between_manifests_is_refused_for_a_shifted_count(cx: &Context) -> Result<()> {
    let (ws, proxy) = proxied(cx)?;
    let counted = |names: &[&str]| {
        let texts: Vec<_> = names.iter().map(|name| config_map(name)).collect();
        let (count, ns, texts) = (names.len(), &cx.namespace, json!(texts));
        block(
            ADDRESS,
            &format!(r#"count = {count};namespace = "{ns}";content = {texts}[count.index]"#),
        )
    };
    let all = ["a", "b", "c", "d"];
    expect_refused(&ws, &proxy, [&counted(&all), &counted(&all[1..])], &[MOVES])?;
    // Without the last one, nothing shifts.
    ws.write(counted(&all[..3]))?
        .apply()?
        .says(&["0 added, 0 changed, 1 destroyed"])
        .map(drop)
}

fn a_renamed_manifest_needs_a_moved_block(cx: &Context) -> Result<()> {
    let (ws, proxy) = proxied(cx)?;
    let [old, new] = ["old", "new"].map(|label| labelled(cx, label, &config_map("a"), ""));
    expect_refused(&ws, &proxy, [&old, &new], &[MOVES])?;
    ws.write(new + "moved {\nfrom = harmony_manifest.old\nto = harmony_manifest.new\n}\n")?
        .apply()?
        .says(&["0 added, 0 changed, 0 destroyed"])?;
    proxy.expect_no_writes()
}

fn a_database_moves_by_the_steps_that_the_refusal_gives(cx: &Context) -> Result<()> {
    let ((ws, _proxy), kubectl, ns) = (proxied(cx)?, &cx.west()?.kubectl, &cx.namespace);
    ws.write(labelled(
        cx,
        "apps",
        &(config_map("a") + &database("orders")),
        "",
    ))?
    .apply()?;
    let uid = kubectl.live_uid(kind::POSTGRES, ns, "orders")?;
    kubectl.patch(
        kind::POSTGRES,
        ns,
        "orders",
        &json!({"metadata": {"labels": {OWNER: null}}}),
    )?;
    let import = format!(
        "import {{\nto = harmony_manifest.data\nid = \"{}/{ns}/orders\"\n}}\n",
        kind::POSTGRES
    );
    ws.write(
        labelled(cx, "apps", &config_map("a"), "")
            + &labelled(cx, "data", &database("orders"), "")
            + &import,
    )?
    .apply()?
    .says(&["1 imported", "0 destroyed"])?;
    ws.expect_no_changes()?;
    ws.fails(&["destroy"])?
        .complains(&["protected from deletion"])?;
    assert_eq!(kubectl.live_uid(kind::POSTGRES, ns, "orders")?, uid);
    Ok(())
}
