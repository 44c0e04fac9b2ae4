//! Plays a storage driver: provisions, grows and deletes volumes. The real controllers bind them.

use anyhow::Result;
use serde_json::{Value, json};

use super::stand_in::StandIn;
use crate::kubectl::{Kubectl, Watched, kind, name_of, namespace_of, uid_of};

const DRIVER: &str = "sandbox.harmony.test";

pub(super) fn start(kubectl: &Kubectl) -> Result<[StandIn; 2]> {
    kubectl.apply(&json!({
        "apiVersion": "storage.k8s.io/v1",
        "kind": "StorageClass",
        "metadata": { "name": "standard", "annotations": { "storageclass.kubernetes.io/is-default-class": "true" } },
        "provisioner": DRIVER,
        "allowVolumeExpansion": true,
        // As on most clusters, so a client that waits for the claim before it makes the pod waits for ever.
        "volumeBindingMode": "WaitForFirstConsumer",
    }))?;
    let (client, volumes) = (kubectl.clone(), kubectl.watch(kind::VOLUME));
    let provisioner = StandIn::start(kubectl.watch(kind::CLAIM), move |claim, _, _| {
        provide(&client, claim, &volumes)
    });
    let client = kubectl.clone();
    let reclaimer = StandIn::start(kubectl.watch(kind::VOLUME), move |volume, _, _| {
        let released =
            volume["status"]["phase"] == "Released" && volume["spec"]["csi"]["driver"] == DRIVER;
        if released && volume["spec"]["persistentVolumeReclaimPolicy"] == "Delete" {
            client.delete(kind::VOLUME, "", name_of(volume))
        } else {
            Ok(())
        }
    });
    Ok([provisioner, reclaimer])
}

fn provide(kubectl: &Kubectl, claim: &Value, volumes: &Watched) -> Result<()> {
    let asked =
        claim["metadata"]["annotations"]["volume.kubernetes.io/storage-provisioner"] == DRIVER;
    if !asked || !claim["metadata"]["deletionTimestamp"].is_null() {
        return Ok(());
    }
    let (name, spec) = (format!("pvc-{}", uid_of(claim)), &claim["spec"]);
    let capacity = json!({ "storage": spec["resources"]["requests"]["storage"] });
    if volumes.get("", &name).is_none() {
        kubectl.create(&json!({
            "apiVersion": "v1",
            "kind": "PersistentVolume",
            "metadata": { "name": name, "annotations": { "pv.kubernetes.io/provisioned-by": DRIVER } },
            "spec": {
                "capacity": capacity,
                "accessModes": spec["accessModes"],
                "volumeMode": spec["volumeMode"],
                "storageClassName": spec["storageClassName"],
                "persistentVolumeReclaimPolicy": "Delete",
                "claimRef": { "namespace": namespace_of(claim), "name": name_of(claim), "uid": uid_of(claim) },
                "csi": { "driver": DRIVER, "volumeHandle": name },
            },
        }))?;
    } else if claim["status"]["phase"] == "Bound" && claim["status"]["capacity"] != capacity {
        kubectl.patch(
            kind::VOLUME,
            "",
            &name,
            &json!({ "spec": { "capacity": capacity } }),
        )?;
        kubectl.set_status(claim, &json!({ "capacity": capacity }))?;
    }
    Ok(())
}
