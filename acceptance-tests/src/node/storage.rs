//! A node's storage classes and their volumes. No provisioner runs, so the volumes are made in advance.

use std::fs;

use anyhow::Result;
use serde_json::{Value, json};

use super::Node;

impl Node {
    /// Adds a storage class with `volumes` empty volumes that belong to root. Like most, it binds a claim only when a
    /// pod that uses it is scheduled.
    pub fn add_storage_class(&self, class: &str, volumes: usize, default: bool) -> Result<()> {
        self.add_class(class, volumes, default, "ReadWriteOnce")
    }

    /// The same for claims that ask for `ReadWriteMany`.
    pub fn add_shared_storage_class(&self, class: &str, volumes: usize) -> Result<()> {
        self.add_class(class, volumes, false, "ReadWriteMany")
    }

    /// A PersistentVolume for a folder of the node. It is `local`, since the kubelet does not apply `fsGroup` to a
    /// `hostPath`.
    pub fn volume(&self, name: &str, class: &str, path: &str, access_mode: &str) -> Value {
        let this_node =
            json!({"key": "kubernetes.io/hostname", "operator": "In", "values": [self.name()]});
        json!({
            "apiVersion": "v1",
            "kind": "PersistentVolume",
            "metadata": {"name": name},
            "spec": {
                "storageClassName": class,
                "capacity": {"storage": "100Gi"},
                "accessModes": [access_mode],
                "local": {"path": path},
                "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [this_node]}]}},
            },
        })
    }

    fn add_class(&self, class: &str, volumes: usize, default: bool, mode: &str) -> Result<()> {
        let mut items = vec![json!({
            "apiVersion": "storage.k8s.io/v1",
            "kind": "StorageClass",
            "metadata": {
                "name": class,
                "annotations": {"storageclass.kubernetes.io/is-default-class": default.to_string()},
            },
            "provisioner": "kubernetes.io/no-provisioner",
            "volumeBindingMode": "WaitForFirstConsumer",
        })];
        for index in 0..volumes {
            let name = format!("{class}-{index}");
            fs::create_dir_all(self.dir.join("lib/volumes").join(&name))?;
            items.push(self.volume(&name, class, &format!("/var/lib/volumes/{name}"), mode));
        }
        self.apply(json!({"apiVersion": "v1", "kind": "List", "items": items}))
    }
}
