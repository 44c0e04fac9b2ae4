//! Creating the two sites, and moving the primary between them under a writing client.

use std::time::{Duration, Instant};
use std::{env, fmt};

use acceptance_tests::{Run, Running, retry};
use anyhow::{Context, Result, ensure};

use crate::client::Writer;
use crate::database::{CLUSTER, Database};

pub fn one_apply_gives_a_streaming_replica_and_no_secret_in_state(db: &mut Database) -> Result<()> {
    let state = db.attributes()?;
    let west = &state["sites"]["west"];
    ensure!(
        west["role"] == "replica" && west["streaming"] == true && west["healthy"] == true,
        "west is {west}"
    );
    db.expect_settled()?;

    let [east, west] = db
        .sites
        .both()
        .map(|site| site.secret(&db.namespace, "orders-app", "password"));
    let password = east?;
    ensure!(password == west?, "the sites have different passwords");
    let state = db.workspace.state()?.to_string();
    let key = db.primary.secret(&db.namespace, "orders-ca", "ca.key")?;
    let encoded = db
        .primary
        .get(&db.namespace, "secret/orders-ca", r"{.data.ca\.key}")?;
    let encoded_password =
        db.primary
            .get(&db.namespace, "secret/orders-app", "{.data.password}")?;
    for secret in key.lines().chain([&*password, &encoded, &encoded_password]) {
        ensure!(!state.contains(secret), "the state holds {secret}");
    }
    Ok(())
}

pub fn no_acknowledged_row_is_lost(db: &mut Database) -> Result<()> {
    let count = match env::var("HARMONY_SWITCHOVERS") {
        Ok(count) => count
            .parse()
            .context("HARMONY_SWITCHOVERS is not a number")?,
        Err(_) if env::var_os("CI").is_some() => 2,
        Err(_) => 10,
    };
    let mut writer = db.writer()?;
    println!();
    for _ in 0..count {
        println!("  {}", switch(db, &writer)?);
    }
    db.expect_no_loss(&mut writer)?;
    println!(
        "  {} rows acknowledged, none lost; {} reconnections",
        writer.count(),
        writer.reconnections()
    );
    // A restart after a promotion would break the connection a second time.
    ensure!(
        writer.reconnections() == count,
        "{} reconnections in {count} switchovers",
        writer.reconnections()
    );
    db.expect_settled()
}

pub fn a_killed_one_is_finished_by_the_next_apply(db: &mut Database) -> Result<()> {
    let mut writer = db.writer()?;
    kill_after_the_demotion(db)?;
    recover(db, &mut writer)
}

pub fn a_killed_one_is_undone_by_changing_primary_back(db: &mut Database) -> Result<()> {
    let mut writer = db.writer()?;
    kill_after_the_demotion(db)?;
    db.primary = db.replica();
    recover(db, &mut writer)
}

pub fn a_healthy_site_that_does_not_replay_is_reported_and_not_promoted(
    db: &mut Database,
) -> Result<()> {
    let (primary, replica) = (db.primary, db.replica());
    let leader = db.leader(replica)?;
    // A standby cancels a query that is in the way of its replay.
    retry(|| replica.sql(&db.namespace, &leader, "SELECT pg_wal_replay_pause()"))?;
    db.client(&[primary])?
        .query("INSERT INTO writes SELECT coalesce(max(id), 0) + 1 FROM writes")?;
    db.primary = replica;
    let refused = db.configured()?.fails(&["apply"])?;
    refused
        .says(&["is not replicating", "bytes behind"])?
        .complains(&["The primary has not moved"])?;
    db.primary = primary;
    db.configured()?;
    retry(|| replica.sql(&db.namespace, &leader, "SELECT pg_wal_replay_resume()"))?;
    db.expect_settled()
}

/// Starts a switchover, and returns the running apply once it has demoted the primary.
pub fn switch_until_the_demotion(db: &mut Database) -> Result<Running> {
    let (old, new) = (db.primary, db.replica());
    let demotion = old.watch(&db.namespace, CLUSTER, "{.spec.replica.primary}")?;
    db.primary = new;
    let mut apply = db.configured()?.spawn(&["apply"])?;
    apply.until("the demotion", || {
        Ok(demotion.first(|primary| primary == new.name))
    })?;
    Ok(apply)
}

/// Leaves both sites as replicas.
fn kill_after_the_demotion(db: &mut Database) -> Result<()> {
    let (old, new) = (db.primary, db.replica());
    switch_until_the_demotion(db)?.kill()?;
    let followed = new.get(&db.namespace, CLUSTER, "{.spec.replica.primary}")?;
    ensure!(followed == old.name, "the kill came after the promotion");
    Ok(())
}

fn recover(db: &Database, writer: &mut Writer) -> Result<()> {
    db.apply()?;
    db.expect_primary()?;
    writer.writes_again()?;
    db.expect_no_loss(writer)?;
    db.expect_settled()
}

pub struct Switchover {
    pub apply: Run,
    to: &'static str,
    /// The longest that the client went without an acknowledgement.
    pause: Duration,
    /// From the demotion token's appearing at one API server to the promotion's appearing at the other.
    ours: Duration,
}

/// Moves the primary to the other site.
pub fn switch(db: &mut Database, writer: &Writer) -> Result<Switchover> {
    let (old, new) = (db.primary, db.replica());
    let demotion = old.watch(&db.namespace, CLUSTER, "{.status.demotionToken}")?;
    let promotion = new.watch(&db.namespace, CLUSTER, "{.spec.replica.promotionToken}")?;
    let start = Instant::now();
    db.primary = new;
    let apply = db.apply()?;
    db.expect_primary()?;
    writer.writes_again()?;

    let token = old.get(&db.namespace, CLUSTER, "{.status.demotionToken}")?;
    ensure!(!token.is_empty(), "{} has no demotion token", old.name);
    let published = demotion
        .first(|seen| seen == token)
        .context("the watch missed the token")?;
    let promoted = promotion
        .first(|seen| seen == token)
        .context("the promotion did not carry the token")?;
    let ours = promoted.saturating_duration_since(published);
    Ok(Switchover {
        apply,
        to: new.name,
        pause: writer.pause_since(start),
        ours,
    })
}

impl fmt::Display for Switchover {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [pause, ours, apply] =
            [self.pause, self.ours, self.apply.took].map(|time| time.as_secs_f64());
        let to = self.to;
        write!(
            f,
            "to {to}: writes paused {pause:.1} s, {ours:.2} s of it from token to promotion; apply {apply:.0} s"
        )
    }
}
