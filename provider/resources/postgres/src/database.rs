//! The arguments of both resources.

mod image;
mod import;
mod parameters;
mod review;
mod sql_name;

pub use image::Image;
pub use import::is_ours;
pub use sql_name::{SqlName, distinct};

use crate::backup::{self, Backup, Restore};
use crate::databases::{self, ExtraDatabase};
use crate::monitoring::PodMonitor;
use crate::password::Password;
use crate::pooler::Pooler;
use crate::roles::{self, LoginRole};
use crate::scheduling::Scheduling;
use crate::synchronous::{self, Synchronous};
use crate::{Names, storage};
use harmony_engine::types::Word;
use harmony_kubernetes::backend::Address;
use harmony_kubernetes::types::{DnsLabel, Key, ObjectName, Quantity, ServiceName};
use harmony_workload::pod::Resources;
use std::collections::BTreeMap;
use tfplugin::{Diagnostic, Model, Parsed};

#[derive(Model)]
#[tf(rule = short_name(name), rule = parameters::settable(parameters))]
#[tf(rule = storage::usable(storage_size), rule = storage::usable_for_wal(wal_storage_size, wal_storage_class))]
#[tf(rule = synchronous::has_standby(synchronous, instances), rule = synchronous::commits_wait(synchronous, parameters))]
#[tf(rule = roles::sound(role, owner), rule = databases::sound(extra_database, database))]
#[tf(rule = databases::refer_to_each_other(extra_database, role, database, owner))]
#[tf(rule = backup::restore::has_keys(restore, backup))]
pub struct Database {
    /// The name of the CloudNativePG Cluster, of up to 50 characters.
    #[tf(replace)]
    pub name: ServiceName,
    /// It is created if missing, and never deleted.
    #[tf(replace)]
    pub namespace: DnsLabel,
    /// The size of each instance's volume. It can grow if its storage class allows, and never shrink.
    pub storage_size: Quantity,
    /// It cannot change later. Default: the cluster's.
    pub storage_class: Option<ObjectName>,
    /// Gives each instance a second volume of this size, for its write-ahead log. It can be added and can grow, but
    /// cannot be removed.
    pub wal_storage_size: Option<Quantity>,
    /// That volume's storage class. It cannot change later. Default: `storage_class`.
    pub wal_storage_class: Option<ObjectName>,
    /// The number of PostgreSQL servers in a cluster: one primary, and standbys.
    #[tf(default = 1, range = 1..=32)]
    pub instances: u32,
    /// An image for CloudNativePG whose tag starts with the PostgreSQL version. A Route needs 17 or newer. A higher
    /// major version is [an upgrade with downtime](../guides/postgres-runbook.md#major-upgrade).
    #[tf(default = "ghcr.io/cloudnative-pg/postgresql:17.10-standard-trixie")]
    pub image: Parsed<Image>,
    /// Secrets with the credentials for the image's registry.
    pub image_pull_secrets: Vec<ObjectName>,
    /// The application's database. It cannot change later.
    #[tf(default = "app")]
    pub database: Parsed<SqlName>,
    /// The user that owns it. It cannot change later.
    #[tf(default = "app")]
    pub owner: Parsed<SqlName>,
    #[tf(flatten)]
    pub password: Password,
    /// Extensions to create in `database`. The image must have them. One that leaves the list is not dropped.
    pub extensions: Vec<Word>,
    /// Libraries that PostgreSQL loads at its start. Changing them restarts the instances, standbys first.
    pub shared_preload_libraries: Vec<Word>,
    /// Settings for `postgresql.conf`. One that needs a restart gets it, standbys first.
    pub parameters: BTreeMap<Key, String>,
    /// Who must have a commit before it is acknowledged: only the primary, also a standby beside it, or also every other
    /// site. See [what that costs](../guides/postgres.md#synchronous-commits).
    #[tf(default = "off")]
    pub synchronous: Synchronous,
    /// Refuses every change that would delete data. Turn it off in an apply of its own.
    #[tf(default = true)]
    pub deletion_protection: bool,
    #[tf(flatten)]
    pub scheduling: Scheduling,
    #[tf(block)]
    pub resources: Resources,
    #[tf(block)]
    pub backup: Option<Backup>,
    #[tf(block)]
    pub restore: Option<Restore>,
    #[tf(block)]
    pub role: Vec<LoginRole>,
    #[tf(block)]
    pub extra_database: Vec<ExtraDatabase>,
    #[tf(block)]
    pub pooler: Option<Pooler>,
    #[tf(block)]
    pub pod_monitor: Option<PodMonitor>,
}

fn short_name(name: &ServiceName) -> Result<(), Diagnostic> {
    if name.len() <= 50 {
        Ok(())
    } else {
        Diagnostic::invalid(
            "name",
            "CloudNativePG takes names of at most 50 characters.",
        )
    }
}

impl Database {
    pub fn address(&self) -> Address {
        Address::new(&self.namespace, &self.name)
    }

    pub fn names(&self) -> Names {
        Names::at(&self.address())
    }
}

// The outputs of both resources. They are optional because older states lack them.
#[derive(Model)]
pub struct Exports {
    /// The name of the Secret with all that the owner needs to [connect](../guides/postgres.md#connecting). A plan
    /// that changes the Secret's hosts or password shows it as unknown, so that what refers to it is updated afterwards.
    #[tf(follows())]
    pub connection_secret: Option<String>,
    /// The name of that Secret for each `role`, by the role's name.
    #[tf(follows(role))]
    pub role_secrets: BTreeMap<String, String>,
    /// The primary's folder in the object store, for the `source` of a `restore`. Null without `backup`.
    #[tf(follows(backup, image, primary, site))]
    pub backup_source: Option<String>,
    /// When the newest backup in that folder ended, as of the last refresh.
    pub last_backup: Option<String>,
    /// The earliest time to which that folder can be restored.
    pub recoverable_since: Option<String>,
}
