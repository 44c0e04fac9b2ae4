//! Major upgrades.

use super::*;

pub fn all() -> Vec<Scenario> {
    scenarios![it_demands_a_fresh_backup_and_begins_a_new_folder, other_sites_follow_only_by_generation: both]
}

const NEXT_MAJOR: &str = r#"image = "ghcr.io/cloudnative-pg/postgresql:18.4-standard-trixie";"#;

fn it_demands_a_fresh_backup_and_begins_a_new_folder(cx: &Context) -> Result<()> {
    let single = Single::new(cx)?;
    let Single { site, ws } = &single;
    let upgraded = format!("{NEXT_MAJOR}{BACKUP}");
    single.write("")?.apply()?;
    for arguments in [NEXT_MAJOR, &upgraded] {
        single
            .write(arguments)?
            .fails(&["plan"])?
            .complains(&["needs a fresh backup", "an apply of its own"])?;
    }
    single.write(BACKUP)?.apply()?;
    let last = text(&ws.resource(SINGLE)?["last_backup"]).to_owned();
    site.set_last_backup("2020-01-01T02:00:00Z")?;
    single
        .write(&upgraded)?
        .fails(&["plan"])?
        .complains(&["needs a fresh backup", "2020-01-01"])?;

    site.set_last_backup(&last)?;
    ws.apply()?.says(&["causes downtime", "ANALYZE"])?;
    assert!(site.folder()?.contains("-pg18-"));
    let backups = site.kubectl.list("postgresql.cnpg.io/v1/Backup", site.ns)?;
    assert_eq!(
        backups.len(),
        3,
        "the first, one before the upgrade and one after it"
    );
    assert_eq!(ws.resource(SINGLE)?["major_version"], 18);
    ws.expect_no_changes()?;
    single
        .write(BACKUP)?
        .fails(&["plan"])?
        .complains(&["cannot be downgraded"])
        .map(drop)
}

fn other_sites_follow_only_by_generation(cx: &Context) -> Result<()> {
    let orders = Orders::with_store(cx)?;
    let Orders { east, west, ws } = &orders;
    let write = |image: &str, sites: &str| orders.write(&format!("{image}{BACKUP}{sites}"));
    write("", &led_by("west"))?.apply()?;
    let uids = [east.uid()?, west.uid()?];
    for (sites, refusal) in [
        (led_by("west"), "Raise its `generation`"),
        (west_leads("lost = true", ""), "Raise its `generation`"),
        (led_by("east"), "Switch over in an apply of its own"),
    ] {
        write(NEXT_MAJOR, &sites)?
            .fails(&["plan"])?
            .complains(&[refusal])?;
    }

    write(NEXT_MAJOR, &west_leads("generation = 2", ""))?;
    let (apply, states) = history([east, west], || ws.apply())?;
    apply.says(&["causes downtime", "will be discarded"])?;
    let major = |cluster: &Value| cluster["status"]["pgDataImageInfo"]["majorVersion"].clone();
    for [replica, primary] in &states {
        match uid_of(replica) == uids[0] {
            true => assert!(
                text(&replica["spec"]["imageName"]).contains(":17"),
                "a standby is upgraded"
            ),
            false => assert_eq!(
                major(primary),
                18,
                "the copy went before the upgrade had succeeded"
            ),
        }
    }
    assert_eq!(
        (major(&east.get()?), west.uid()?),
        (18.into(), uids[1].clone())
    );
    ws.expect_no_changes().map(drop)
}
