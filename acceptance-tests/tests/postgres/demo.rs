//! `make demo-switchover`: one switchover, told as it happens.

use anyhow::Result;

use crate::database::Database;
use crate::sites::Sites;
use crate::switchover::switch;

pub fn run() -> Result<()> {
    println!("Starting two Kubernetes nodes, east and west, each with CloudNativePG and a router");
    let sites = Sites::start()?;
    sites.outside.enter()?;
    println!("Creating the database, which takes about two minutes");
    let mut db = Database::create(&sites, "db")?;
    println!("\n{}", db.hcl());
    show(&db)?;

    let mut writer = db.writer()?;
    println!(
        "\nA client now writes through the routers. Changing primary to \"west\".\n\n$ tofu apply"
    );
    let switchover = switch(&mut db, &writer)?;
    println!("{}", switchover.apply.stdout);
    show(&db)?;
    db.expect_no_loss(&mut writer)?;
    println!(
        "\nSwitched {switchover}.\nAll {} acknowledged rows are at west.",
        writer.count()
    );
    Ok(())
}

fn show(db: &Database) -> Result<()> {
    let state = db.attributes()?;
    for site in db.sites.both() {
        println!("{}: {}", site.name, state["sites"][site.name]);
    }
    Ok(())
}
