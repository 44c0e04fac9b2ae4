//! The PostgreSQL resources against the real CloudNativePG operator on two real nodes, through the real OpenTofu.
//! Run as root by `make test-node`, and with `--demo` by `make demo-switchover`.

mod client;
mod database;
mod demo;
mod disaster;
mod images;
mod single;
mod sites;
mod switchover;
mod upkeep;

use std::env;
use std::process::ExitCode;
use std::sync::Mutex;
use std::time::Instant;

use acceptance_tests::{Lazy, completion, lock, random_hex};
use anyhow::Result;
use libtest_mimic::{Arguments, Trial};

use crate::database::Database;
use crate::sites::Sites;

/// Never dropped: the nodes clean up after the process.
static SITES: Lazy<Sites> = Lazy::new();
/// Creating it takes minutes, so each scenario leaves it settled for the next. After a failure the next makes its own.
static DATABASE: Mutex<Option<Database>> = Mutex::new(None);

macro_rules! trials {
    ($($runner:ident $module:ident::$name:ident,)*) => {
        vec![$(trial(concat!(stringify!($module), "::", stringify!($name)), || $runner($module::$name))),*]
    };
}

fn main() -> Result<ExitCode> {
    if env::args().any(|argument| argument == "--demo") {
        return demo::run().map(|()| ExitCode::SUCCESS);
    }
    let trials = trials![
        on_database switchover::one_apply_gives_a_streaming_replica_and_no_secret_in_state,
        on_database switchover::no_acknowledged_row_is_lost,
        on_database switchover::a_killed_one_is_finished_by_the_next_apply,
        on_database switchover::a_killed_one_is_undone_by_changing_primary_back,
        on_database switchover::a_healthy_site_that_does_not_replay_is_reported_and_not_promoted,
        on_database disaster::a_silent_site_is_failed_over_then_fenced_and_rebuilt,
        on_database upkeep::replication_reconnects_with_reissued_certificates,
        on_database upkeep::a_minor_upgrade_goes_to_the_replica_first,
        on_database upkeep::destroy_needs_the_protection_off_and_leaves_nothing,
        on_sites single::an_exposed_cluster_is_reached_changed_imported_and_destroyed,
        on_sites single::a_change_is_refused_while_the_only_claim_is_being_deleted,
    ];
    let mut arguments = Arguments::from_args();
    arguments.test_threads = Some(1);
    Ok(libtest_mimic::run(&arguments, trials).exit_code())
}

fn trial(name: &str, body: fn() -> Result<()>) -> Trial {
    Trial::ignorable_test(name, move || {
        let start = Instant::now();
        let result = sites::manifests().and_then(|_| body());
        if result.is_ok() {
            print!("({:.0?}) ", start.elapsed());
        }
        completion(result)
    })
}

fn enter_sites() -> Result<&'static Sites> {
    let sites = SITES.get(Sites::start)?;
    sites.outside.enter()?;
    Ok(sites)
}

fn on_sites(body: fn(&Sites, &str) -> Result<()>) -> Result<()> {
    let (sites, namespace) = (enter_sites()?, format!("db-{}", random_hex(2)?));
    body(sites, &namespace).map_err(|error| sites.explain(&namespace, &error))
}

fn on_database(body: fn(&mut Database) -> Result<()>) -> Result<()> {
    let (sites, namespace) = (enter_sites()?, format!("db-{}", random_hex(2)?));
    let kept = lock(&DATABASE).take();
    let database = kept.map_or_else(|| Database::create(sites, &namespace), Ok);
    let mut database = database.map_err(|error| sites.explain(&namespace, &error))?;
    body(&mut database).map_err(|error| sites.explain(&database.namespace, &error))?;
    *lock(&DATABASE) = Some(database);
    Ok(())
}
