//! Two firewalls, of which the primary syncs to the backup.

use super::*;

pub fn all() -> Vec<Scenario> {
    scenarios![
        each_change_reaches_the_peer,
        a_peer_that_is_down_stops_a_change_and_a_failed_sync_is_made_up_for,
        the_backup_is_refused_as_a_target,
    ]
}

const EVERYTHING: &str = "haproxy,dnsforwarder,dnsresolver,rules,aliases,nat,virtualip,certs";

/// The primary, whose workspace has `ha_sync`, and its backup.
fn pair(cx: &Context, synced: &str) -> Result<(Site, Site)> {
    let (primary, backup) = (Site::new(cx)?, Site::new(cx)?);
    primary.fw.pair_with(&backup.fw, synced)?;
    primary.provider(&primary.fw.block("ha_sync = true"))?;
    Ok((primary, backup))
}

fn dns(address: &str) -> String {
    resource(DNS, "lab", &record("a.example.com", &[address]))
}

fn each_change_reaches_the_peer(cx: &Context) -> Result<()> {
    let (primary, backup) = pair(cx, &EVERYTHING.replace("dnsforwarder,", ""))?;
    let _node = primary.nodes([21], &[8000])?;
    let config = primary.shop(&[21], r#"pass_on = ["wan"]"#)
        + &dns("192.0.2.1")
        + &virtual_ip(
            "shared",
            "192.0.2.10/24",
            r#"carp {;vhid = 7;password_wo = "shared";}"#,
        );
    primary.ws.trace(true);
    primary.ws.write(&config)?.plan()?;
    let run = primary.ws.run(&["apply", acceptance_tests::Plan::FILE])?;
    run.omits(&["lacks this change"])?;
    primary.keeps_secret(&[&primary.fw.hasync_password()], &[&run])?;
    backup.reaches(backup.fw.socket(1, 8080), &[21], 8000)?;
    backup.answers_with("a.example.com", RecordType::A, &["192.0.2.1"])?;
    ensure!(backup.admits(STRANGER, &format!("{}:8080", primary.fw.address(1)))?);
    assert_eq!(
        backup.fw.items(Service::VirtualIp, "vip")[0].get("advskew"),
        "100"
    );
    let marks = json!(backup.saved()).to_string();
    ensure!(
        !marks.contains("unfinished"),
        "the peer has a marker: {marks}"
    );

    let unsynced = lab(&host("a", 21, "")) + &virtual_ip("alone", "192.0.2.11/32", "");
    let said = warnings(
        &primary
            .ws
            .write(config + &unsynced)?
            .run(&["apply", "-json"])?,
    );
    ensure!(
        said.contains("not set to synchronize: Dnsmasq") && said.contains("have a VHID"),
        "{said}"
    );
    primary.ws.destroy()?;
    // A sync replaces whole sections, so the backup has the primary's factory rules.
    let mut left = backup.saved();
    left.retain(|uuid, _| !primary.factory.contains_key(uuid));
    assert_eq!(left, Items::new());
    Ok(())
}

fn a_peer_that_is_down_stops_a_change_and_a_failed_sync_is_made_up_for(cx: &Context) -> Result<()> {
    let (primary, backup) = pair(cx, EVERYTHING)?;
    primary.fw.quirks(|quirks| quirks.peer_down = true);
    primary
        .refuses(&dns("192.0.2.1"))?
        .complains(&["does not answer", "ha_sync = false"])?;
    primary.expect_no_writes()?;

    primary
        .fw
        .quirks(|quirks| (quirks.peer_down, quirks.peer_fails_after_probe) = (false, true));
    primary
        .ws
        .apply()?
        .says(&["lacks this change", "1 added"])?;
    primary.answers_with("a.example.com", RecordType::A, &["192.0.2.1"])?;
    assert_eq!(backup.fw.items(Service::Unbound, "host"), []);

    primary
        .fw
        .quirks(|quirks| quirks.peer_fails_after_probe = false);
    primary.fw.reset_counts();
    primary
        .ws
        .apply()?
        .says(&["not synced to the peer", "1 changed"])?;
    primary.expect_no_writes()?;
    backup.answers_with("a.example.com", RecordType::A, &["192.0.2.1"])?;
    primary.ws.expect_no_changes().map(drop)
}

fn the_backup_is_refused_as_a_target(cx: &Context) -> Result<()> {
    let (primary, backup) = pair(cx, EVERYTHING)?;
    primary.apply(&dns("192.0.2.1"))?;
    primary.ws.write(dns("192.0.2.2"))?;
    for setting in ["ha_sync = true", "", "ha_sync = false"] {
        primary
            .provider(&backup.fw.block(setting))?
            .fails(&["plan"])?
            .complains(&["backup of a pair"])?;
    }
    primary
        .ws
        .fails(&["apply", "-refresh=false"])?
        .complains(&["backup of a pair"])?;
    // A workspace that has no state to compare with.
    let other = resource(DNS, "other", &record("b.example.com", &["192.0.2.3"]));
    backup.refuses(&other)?.complains(&["backup of a pair"])?;
    backup
        .ws
        .write(dns("192.0.2.1"))?
        .fails(&["import", &format!("{DNS}.lab"), "lab"])?
        .complains(&["backup of a pair"])?;
    backup.expect_no_writes()?;

    // The primary is gone for good.
    primary
        .provider(&format!(
            "allow_target_change = true;{}",
            backup.fw.block("")
        ))?
        .apply()?;
    backup.answers_with("a.example.com", RecordType::A, &["192.0.2.2"])?;
    primary
        .provider(&backup.fw.block(""))?
        .expect_no_changes()?;

    let alone = Site::new(cx)?;
    alone.provider(&alone.fw.block("ha_sync = true"))?;
    alone.refuses(&other)?.complains(&["no peer"]).map(drop)
}
