//! The PostgreSQL resources against the real CloudNativePG operator on two real nodes, through the real OpenTofu.
//! Run as root by `make test-postgres`, and with `--demo` by `make demo-switchover`.

mod application;
mod archives;
mod backups;
mod client;
mod database;
mod demo;
mod disaster;
mod images;
mod single;
mod sites;
mod store;
mod switchover;
mod upkeep;
mod webapp;

use std::env;
use std::process::ExitCode;
use std::sync::Mutex;
use std::time::Instant;

use acceptance_tests::{Lazy, completion, lock, random_hex};
use anyhow::Result;
use libtest_mimic::{Arguments, Trial};

use crate::backups::Shop;
use crate::database::Database;
use crate::sites::Sites;
use crate::store::Store;

/// Never dropped: the nodes clean up after the process.
static SITES: Lazy<Sites> = Lazy::new();
static STORE: Lazy<Store> = Lazy::new();
/// Creating one takes minutes, so each scenario leaves it settled for the next. After a failure the next makes its own.
static DATABASE: Mutex<Option<(String, Database)>> = Mutex::new(None);
static ARCHIVED: Mutex<Option<(String, Database)>> = Mutex::new(None);
static SHOP: Mutex<Option<(String, Shop)>> = Mutex::new(None);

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
        on_shop backups::a_dropped_table_is_restored_to_just_before,
        on_shop backups::roles_and_databases_are_reached_through_pgbouncer,
        on_shop backups::a_failed_upgrade_is_undone_and_the_next_succeeds,
        on_shop backups::it_lets_its_node_drain_hibernates_and_keeps_its_plugin,
        on_sites webapp::is_built_migrated_rolled_out_and_follows_a_switchover,
        on_archived archives::each_site_has_a_folder_and_clients_follow_a_switchover,
        on_archived archives::a_switchover_is_refused_while_the_store_is_silent,
        on_archived archives::a_switchover_ends_although_the_store_fails_in_it,
        on_archived archives::a_replica_that_cannot_stream_catches_up_from_the_archive,
        on_archived archives::synchronous_sites_lose_no_row_and_lost_releases_commits,
        on_archived archives::a_major_upgrade_clones_the_other_site_only_by_generation,
        on_archived archives::both_sites_are_destroyed_and_restored_from_the_bucket,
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

/// Runs `body` on what an earlier scenario has left in `slot`, or else on what `create` makes in a new namespace.
fn on_kept<T>(
    slot: &Mutex<Option<(String, T)>>,
    create: impl FnOnce(&'static Sites, &str) -> Result<T>,
    body: impl FnOnce(&mut T) -> Result<()>,
) -> Result<()> {
    let (sites, kept) = (enter_sites()?, lock(slot).take());
    let (namespace, mut subject) = match kept {
        Some(kept) => kept,
        None => {
            let namespace = format!("db-{}", random_hex(2)?);
            let made =
                create(sites, &namespace).map_err(|error| sites.explain(&namespace, &error))?;
            (namespace, made)
        }
    };
    body(&mut subject).map_err(|error| sites.explain(&namespace, &error))?;
    *lock(slot) = Some((namespace, subject));
    Ok(())
}

fn on_database(body: fn(&mut Database) -> Result<()>) -> Result<()> {
    on_kept(&DATABASE, Database::create, body)
}

fn store() -> Result<&'static Store> {
    let sites = enter_sites()?;
    STORE.get(|| Store::start(sites))
}

fn on_archived(body: fn(&mut Database, &Store) -> Result<()>) -> Result<()> {
    let store = store()?;
    on_kept(
        &ARCHIVED,
        |sites, namespace| archives::create(sites, store, namespace),
        |db| body(db, store),
    )
}

fn on_shop(body: fn(&mut Shop, &Store) -> Result<()>) -> Result<()> {
    let store = store()?;
    on_kept(
        &SHOP,
        |sites, namespace| Shop::create(sites, store, namespace),
        |shop| body(shop, store),
    )
}
