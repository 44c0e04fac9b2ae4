//! The instances' volumes, which can only grow.

use crate::database::Database;
use crate::names::selector;
use crate::status::{ClusterStatus, DISK_FULL};
use harmony_kubernetes::backend::{Error, Live};
use harmony_kubernetes::types::{ObjectName, Quantity};
use harmony_kubernetes::{Object, ObjectRef, Session, kinds};
use harmony_workload::pod::plausible_bytes;
use harmony_workload::put;
use serde_json::{Value as Json, json};
use tfplugin::Diagnostic;

/// One of an instance's two volumes.
struct Volume<'a> {
    argument: &'static str,
    /// Its field in the Cluster's `spec`.
    field: &'static str,
    /// The label `cnpg.io/pvcRole` of its claims.
    role: &'static str,
    size: &'a Quantity,
    class: Option<&'a ObjectName>,
}

fn volumes(database: &Database) -> impl Iterator<Item = Volume<'_>> {
    let data = Volume {
        argument: "storage_size",
        field: "storage",
        role: "PG_DATA",
        size: &database.storage_size,
        class: database.storage_class.as_ref(),
    };
    let wal = database.wal_storage_size.as_ref().map(|size| Volume {
        argument: "wal_storage_size",
        field: "walStorage",
        role: "PG_WAL",
        size,
        class: database.wal_storage_class.as_ref().or(data.class),
    });
    [data].into_iter().chain(wal)
}

impl Volume<'_> {
    fn exceeds(&self, size: &str) -> bool {
        size.parse::<Quantity>().is_ok_and(|size| size < *self.size)
    }
}

pub fn usable(size: &Quantity) -> Result<(), Diagnostic> {
    plausible_bytes("storage_size", size)
}

pub fn usable_for_wal(
    size: &Option<Quantity>,
    class: &Option<ObjectName>,
) -> Result<(), Diagnostic> {
    match (size, class) {
        (Some(size), _) => plausible_bytes("wal_storage_size", size),
        (None, Some(_)) => Diagnostic::invalid("wal_storage_class", "It needs `wal_storage_size`."),
        (None, None) => Ok(()),
    }
}

pub fn check_update(old: &Database, new: &Database) -> Result<(), Diagnostic> {
    for old in volumes(old) {
        let Some(new) = volumes(new).find(|new| new.field == old.field) else {
            let detail = format!(
                "It holds the write-ahead log. Set `{}` to \"{}\" again.",
                old.argument, old.size
            );
            return Err(
                Diagnostic::error("The WAL volume cannot be removed", detail).at(old.argument),
            );
        };
        if new.size < old.size {
            let detail = format!(
                "It is {}, and Kubernetes cannot shrink it to {}.",
                old.size, new.size
            );
            return Err(Diagnostic::error("A volume cannot shrink", detail).at(old.argument));
        }
    }
    Ok(())
}

pub fn put_on(database: &Database, spec: &mut Json) {
    for volume in volumes(database) {
        spec[volume.field] = json!({"size": volume.size});
        put(&mut spec[volume.field], "storageClass", volume.class);
    }
}

/// Whether the arguments ask for a larger volume than the live Cluster does.
pub fn grows(database: &Database, cluster: &Json) -> bool {
    volumes(database).any(|volume| volume.exceeds(cluster["spec"][volume.field].text("/size")))
}

pub fn is_full(cluster: &Json) -> bool {
    ClusterStatus::of(cluster).phase == DISK_FULL
}

/// The bound claims that are smaller than their volume should be. Credentials that may not list claims see none.
async fn small_claims<'a>(
    session: &Session,
    database: &'a Database,
) -> Result<Vec<(ObjectRef, Json, Volume<'a>)>, Diagnostic> {
    let (mut claims, all) = (Live::default(), kinds::CLAIM.all(&database.namespace));
    match claims
        .add_all(session, all, &selector(&database.name))
        .await
    {
        Err(Error::Request(error)) if error.is_forbidden() => {}
        listed => listed?,
    }
    let with_volume = |(reference, claim): (ObjectRef, Json)| {
        let volume =
            volumes(database).find(|volume| volume.role == claim.label("cnpg.io/pvcRole"))?;
        let is_small = volume.exceeds(claim.text("/spec/resources/requests/storage"));
        (is_small && !claim.text("/spec/volumeName").is_empty())
            .then_some((reference, claim, volume))
    };
    Ok(claims.objects.into_iter().filter_map(with_volume).collect())
}

/// The operator accepts a size that its claims cannot have, and then refuses to go back.
pub async fn refuse_fixed_size(session: &Session, database: &Database) -> Result<(), Diagnostic> {
    for (reference, claim, volume) in small_claims(session, database).await? {
        let class = claim.text("/spec/storageClassName");
        let found = match class {
            "" => None,
            _ => match session.get(&kinds::STORAGE_CLASS.named("", class)).await {
                Err(error) if error.is_forbidden() => continue,
                found => found?,
            },
        };
        if found.is_none_or(|class| class["allowVolumeExpansion"] != true) {
            let detail = format!(
                "Its storage class {class:?} does not have `allowVolumeExpansion`. Nothing was changed.\n\nPut the old size \
                 back, or allow expansion in the class. To move to another class, restore a backup into a new database."
            );
            let summary = format!(
                "{reference} on cluster {:?} cannot grow",
                session.cluster_name()
            );
            return Err(Diagnostic::error(summary, detail).at(volume.argument));
        }
    }
    Ok(())
}

/// The operator resizes nothing while a disk is full.
pub async fn grow_claims(session: &Session, database: &Database) -> Result<(), Diagnostic> {
    for (reference, _, volume) in small_claims(session, database).await? {
        let grow = |claim: &mut Json| {
            claim["spec"]["resources"]["requests"]["storage"] = json!(volume.size)
        };
        let grown = session.amend(&reference, grow).await;
        grown.map_err(|error| Error::Refused(volume.argument, error))?;
    }
    Ok(())
}
