//! From a site's objects back to the arguments of both resources.

use super::Database;
use crate::backup::Backup;
use crate::monitoring::PodMonitor;
use crate::password::Password;
use crate::pooler::Pooler;
use crate::scheduling::Scheduling;
use crate::{Names, databases, roles, synchronous};
use harmony_kubernetes::backend::{Address, Live, own_metadata, stamps};
use harmony_kubernetes::types::Key;
use harmony_kubernetes::{Object, fields};
use harmony_workload::pod::{self, Resources};
use serde_json::{Value as Json, json};
use std::collections::BTreeMap;

/// Whether harmony has ever written the object.
pub fn is_ours(object: &Json) -> bool {
    !fields::applied(object).is_null()
}

/// The value at a place in the object if harmony wrote it, and otherwise null.
fn ours<'a>(object: &'a Json, pointer: &str) -> &'a Json {
    match fields::applied(object).at(&pointer.replace('/', "/f:")) {
        Json::Null => &Json::Null,
        _ => object.at(pointer),
    }
}

/// The part of a Cluster's `bootstrap` that names the application's database, whatever the method.
fn bootstrap(cluster: &Json) -> &Json {
    let methods =
        ["initdb", "pg_basebackup", "recovery"].map(|method| &cluster["spec"]["bootstrap"][method]);
    methods
        .into_iter()
        .find(|it| !it.is_null())
        .unwrap_or(&Json::Null)
}

impl Database {
    /// The name of the application's database in a Cluster.
    pub fn name_in(cluster: &Json) -> &str {
        bootstrap(cluster)["database"].as_str().unwrap_or("app")
    }

    /// The name of that database's owner.
    pub fn owner_in(cluster: &Json) -> &str {
        bootstrap(cluster)["owner"].as_str().unwrap_or("app")
    }

    /// The arguments behind a site's objects, as JSON. Of a hand-made Cluster it takes only what every Cluster has.
    /// The rest stays as it is, since the operator's defaults are mixed in with it.
    pub fn import(address: &Address, live: &Live) -> Json {
        let names = Names::at(address);
        let cluster = live.get(&names.cluster);
        let (spec, own) = (&cluster["spec"], |pointer: &str| ours(cluster, pointer));
        let parameters: BTreeMap<Key, String> =
            own_metadata(cluster, "/spec/postgresql/parameters", &Json::Null);
        let wal_class = own("/spec/walStorage/storageClass");
        let mut arguments = json!({
            "name": address.name, "namespace": address.namespace,
            "storage_size": spec.at("/storage/size"), "storage_class": spec.at("/storage/storageClass"),
            "wal_storage_size": own("/spec/walStorage/size"),
            "wal_storage_class": (wal_class != spec.at("/storage/storageClass")).then_some(wal_class),
            "instances": spec["instances"],
            "image": if is_ours(cluster) || !spec["imageName"].is_null() { &spec["imageName"] } else { cluster.at("/status/image") },
            "image_pull_secrets": pod::import_pull_secrets(&json!({"imagePullSecrets": own("/spec/imagePullSecrets")})),
            "database": bootstrap(cluster)["database"], "owner": bootstrap(cluster)["owner"],
            "extensions": databases::extensions_of(live.get(&names.main_database)),
            "shared_preload_libraries": own("/spec/postgresql/shared_preload_libraries"),
            "parameters": parameters,
            "synchronous": synchronous::import(cluster, own("/spec/postgresql/synchronous")),
            "deletion_protection": stamps::protection(cluster),
            "resources": Resources::import(spec),
            "backup": Backup::import(&names, live),
            "role": roles::import(&names, own("/spec/managed/roles"), live),
            "extra_database": databases::import(&names, live),
            "pooler": Pooler::import(live.get(&names.pooler)),
            "pod_monitor": PodMonitor::import(&names, live),
        });
        Scheduling::import(
            |field| own(&format!("/spec/affinity/{field}")),
            &mut arguments,
        );
        Password::import(cluster, &mut arguments);
        arguments
    }

    /// Takes from `stored` the arguments that cannot change. With a live value in one,
    /// [`Self::check_update`] would refuse the very plan that undoes the edit.
    pub fn keep_fixed(&mut self, stored: &Self) {
        self.database.clone_from(&stored.database);
        self.owner.clone_from(&stored.owner);
        self.storage_class.clone_from(&stored.storage_class);
        self.wal_storage_class.clone_from(&stored.wal_storage_class);
    }
}
