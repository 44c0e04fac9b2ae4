//! The Secrets and the Service that the operator makes for a Cluster, or wants to be given.

use anyhow::Result;
use serde_json::{Value, json};

use crate::https::Certificates;
use crate::kubectl::{Kubectl, kind, name_of, namespace_of, uid_of};
use crate::{items, random_hex, text};

/// Makes what the Cluster does not bring. False while a Secret that it names is missing or unusable.
pub(super) fn provide(kubectl: &Kubectl, cluster: &Value) -> Result<bool> {
    let (namespace, name, spec) = (namespace_of(cluster), name_of(cluster), &cluster["spec"]);
    let (initdb, clone) = (
        spec["bootstrap"]
            .get("recovery")
            .unwrap_or(&spec["bootstrap"]["initdb"]),
        &spec["bootstrap"]["pg_basebackup"],
    );
    let authority = spec["certificates"]["serverCASecret"].as_str();
    let login = initdb["secret"]["name"]
        .as_str()
        .or(clone["secret"]["name"].as_str());

    let has_key = |secret| {
        kubectl
            .secret(namespace, secret, "ca.key")
            .is_ok_and(|key| key.contains("EC PRIVATE KEY"))
    };
    let has_password = |secret| kubectl.secret(namespace, secret, "password").is_ok();
    if !(authority.is_none_or(has_key) && login.is_none_or(has_password)) {
        return Ok(false);
    }

    let make = |kind: &str, suffix: &str, field: &str, content: Value| -> Result<()> {
        let owner = json!({
            "apiVersion": cluster["apiVersion"], "kind": "Cluster", "name": name, "uid": uid_of(cluster), "controller": true,
        });
        let name = format!("{name}-{suffix}");
        if kubectl.find(kind, namespace, &name)?.is_none() {
            let metadata =
                json!({ "name": name, "namespace": namespace, "ownerReferences": [owner] });
            let kind = kind.trim_start_matches("v1/");
            kubectl.create(
                &json!({ "apiVersion": "v1", "kind": kind, "metadata": metadata, field: content }),
            )?;
        }
        Ok(())
    };
    if authority.is_none() {
        // Nothing is ever signed with it, so any key will do.
        let Certificates { authority, key, .. } = Certificates::new()?;
        make(
            kind::SECRET,
            "ca",
            "stringData",
            json!({ "ca.crt": authority, "ca.key": key }),
        )?;
    }
    if login.is_none() && clone.is_null() {
        let database = initdb["database"].as_str().unwrap_or("app");
        let (user, password) = (
            initdb["owner"].as_str().unwrap_or(database),
            random_hex(32)?,
        );
        let content = json!({
            "username": user, "password": password, "dbname": database, "host": format!("{name}-rw"), "port": "5432",
            "uri": format!("postgresql://{user}:{password}@{name}-rw.{namespace}:5432/{database}"),
        });
        make(kind::SECRET, "app", "stringData", content)?;
    }
    make(
        kind::SERVICE,
        "rw",
        "spec",
        json!({ "selector": { "cnpg.io/cluster": name, "cnpg.io/instanceRole": "primary" }, "ports": [{ "name": "postgres", "port": 5432 }] }),
    )?;
    Ok(true)
}

/// Reports each of the Cluster's roles as applied, with its Secret as it is now. Only a primary does.
pub(super) fn apply_roles(kubectl: &Kubectl, cluster: &Value) -> Result<()> {
    let (mut names, mut passwords) = (Vec::new(), json!({}));
    for role in items(&cluster["spec"]["managed"]["roles"]) {
        let secret = kubectl.get(
            kind::SECRET,
            namespace_of(cluster),
            text(&role["passwordSecret"]["name"]),
        )?;
        passwords[text(&role["name"])] =
            json!({ "resourceVersion": secret["metadata"]["resourceVersion"] });
        names.push(&role["name"]);
    }
    let reported = &cluster["status"]["managedRolesStatus"]["passwordStatus"];
    let is_current = names
        .iter()
        .all(|name| reported[text(name)] == passwords[text(name)]);
    if !is_current && super::site::names_itself_primary(cluster) {
        let status = json!({ "byStatus": { "reconciled": names }, "passwordStatus": passwords });
        kubectl.set_status(cluster, &json!({ "managedRolesStatus": status }))?;
    }
    Ok(())
}
