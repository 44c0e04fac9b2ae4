//! What to do about a wait that fails.

use crate::OPERATOR;
use harmony_kubernetes::backend::Advice;
use harmony_kubernetes::wait::Cause;

pub const INSTALL_PLUGIN: &str = "Backups need the Barman Cloud plugin at every site. Add a \
    `harmony_postgres_backup_plugin` for this cluster, and name it in `depends_on`.";

pub fn install_operator(argument: &'static str) -> Advice {
    Advice::new(Cause::NotServed, argument, OPERATOR.install).if_it_mentions("Cluster")
}

/// The first that fits is shown.
pub fn all() -> Vec<Advice> {
    vec![
        install_operator("name"),
        Advice::new(Cause::NotServed, "backup", INSTALL_PLUGIN).if_it_mentions("ObjectStore"),
        Advice::new(Cause::Pending, "backup", INSTALL_PLUGIN).if_it_mentions("unknown plugin"),
        Advice::new(
            Cause::NotServed,
            "pod_monitor",
            "It needs the Prometheus operator, which OKD includes.",
        )
        .if_it_mentions("monitoring.coreos.com"),
        Advice::new(
            Cause::NotServed,
            "name",
            "Routes are OKD's, and TLSRoutes the Gateway API's, from its version 1.5.",
        ),
        Advice::new(
            Cause::Volume,
            "storage_size",
            "Raise `storage_size`, or `wal_storage_size` if that is set. If archiving fails, mend that too: it keeps all WAL.",
        )
        .if_it_mentions(crate::status::DISK_FULL),
        Advice::new(
            Cause::Volume,
            "storage_size",
            "Check `storage_class` and `storage_size`.",
        ),
        Advice::new(
            Cause::RouteRefused,
            "name",
            "Change `host`, or remove what holds it.",
        )
        .if_it_mentions("HostAlreadyClaimed"),
        Advice::new(Cause::ImagePull, "pooler", "Check the pooler's `image`.").if_it_mentions("-pooler-"),
        Advice::new(Cause::ImagePull, "image", "Check `image`."),
        Advice::new(
            Cause::Unschedulable,
            "node_selector",
            "Change `node_selector` or `anti_affinity`, add a `toleration`, or lower `instances`.",
        )
        .if_it_mentions("didn't match"),
        Advice::new(
            Cause::Unschedulable,
            "instances",
            "Lower `instances`, or the requests in `resources`.",
        ),
        Advice::new(
            Cause::OutOfMemory,
            "resources.memory_limit",
            "Raise `memory_limit`, or lower `shared_buffers` and `work_mem`.",
        ),
    ]
}
