//! OLM's three programs, and one `opm serve` that answers for every catalog's pod.

use std::fs;
use std::path::Path;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::Programs;
use crate::eventually;
use crate::sandbox::crds::{self, Crd};
use crate::sandbox::olm::GROUP;
use crate::sandbox::olm::packages::{self, Package};

/// The package server reads this whatever its flags say.
const ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

const OBJECTS: &str = "
{apiVersion: v1, kind: Namespace, metadata: {name: olm}}
---
{apiVersion: operators.coreos.com/v1, kind: OLMConfig, metadata: {name: cluster}}
---
apiVersion: v1
kind: Service
metadata: {namespace: olm, name: packages}
spec: {type: ExternalName, externalName: localhost}
";

const API_SERVICE: &str = "
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: v1.packages.operators.coreos.com}
spec:
  group: packages.operators.coreos.com
  version: v1
  groupPriorityMinimum: 2000
  versionPriority: 15
  insecureSkipTLSVerify: true
  service: {namespace: olm, name: packages, port: 5443}
";

pub fn start(programs: &mut Programs) -> Result<()> {
    let kubectl = programs.kubectl.clone();
    let kinds = [
        Crd::global(GROUP, "OLMConfig", "olmconfigs"),
        Crd::global(GROUP, "Operator", "operators"),
        Crd::namespaced(GROUP, "OperatorCondition", "operatorconditions"),
    ];
    crds::install(&kubectl, &kinds)?;
    kubectl.apply_yaml(OBJECTS)?;
    programs.start_name_server()?;

    fs::create_dir(programs.path("catalog"))?;
    let entries = packages::ALL.iter().flat_map(catalog_entries);
    fs::write(
        programs.path("catalog/all.json"),
        entries.map(|it| format!("{it}\n")).collect::<String>(),
    )?;
    programs.start(
        "opm",
        &[
            "serve",
            "catalog",
            "--termination-log=/dev/null",
            "--pprof-addr=",
            "--cache-dir=opm",
            "--cache-enforce-integrity=false",
        ],
        &[],
    )?;
    programs.start(
        "olm",
        &[
            "--namespace=olm",
            "--writeStatusName=",
            "--writePackageServerStatusName=",
        ],
        &[],
    )?;
    programs.start(
        "catalog",
        &["--namespace=openshift-marketplace", "--writeStatusName="],
        &[],
    )?;
    start_package_server(programs)?;
    programs.await_listener("127.0.0.1:50051")?;

    kubectl.apply_yaml(API_SERVICE)?;
    eventually("the package server", || {
        programs.check()?;
        Ok(kubectl
            .raw("/apis/packages.operators.coreos.com/v1/packagemanifests")
            .ok()
            .map(drop))
    })
}

fn start_package_server(programs: &mut Programs) -> Result<()> {
    let account = Path::new(ACCOUNT);
    fs::create_dir_all(account)?;
    fs::write(
        account.join("token"),
        programs.admin.token.as_deref().unwrap_or_default(),
    )?;
    fs::copy(programs.path("ca.crt"), account.join("ca.crt"))?;
    let port = crate::port_of(&programs.admin.server)?.to_string();
    let args = [
        "--kubeconfig=kubeconfig",
        "--authentication-kubeconfig=kubeconfig",
        "--authorization-kubeconfig=kubeconfig",
        "--global-namespace=openshift-marketplace",
        "--bind-address=127.0.0.1",
        "--secure-port=5443",
        "--cert-dir=package-server",
    ];
    let variables = [
        ("KUBERNETES_SERVICE_HOST", "127.0.0.1"),
        ("KUBERNETES_SERVICE_PORT", &port),
    ];
    programs.start("package-server", &args, &variables)?;
    programs.await_listener("127.0.0.1:5443")
}

/// The package in a file-based catalog. Its bundles hold their objects, so that OLM needs no image and no Job to unpack one.
fn catalog_entries(package: &Package) -> Vec<Value> {
    let name = package.name;
    let upgrades = package.versions.iter().map(|version| {
        json!({ "name": package.csv(version), "replaces": package.replaced_by(version), "skipRange": package.skip_range(version) })
    });
    let bundles = package.versions.iter().map(|version| {
        let encode = |object: Value| json!({ "type": "olm.bundle.object", "value": { "data": BASE64_STANDARD.encode(object.to_string()) } });
        let identity = json!({ "type": "olm.package", "value": { "packageName": name, "version": version } });
        let properties: Value = package.bundle(version).into_iter().map(encode).chain([identity]).collect();
        json!({ "schema": "olm.bundle", "package": name, "name": package.csv(version), "image": "", "properties": properties })
    });
    let heads = [
        json!({ "schema": "olm.package", "name": name, "defaultChannel": package.channel }),
        json!({ "schema": "olm.channel", "package": name, "name": package.channel, "entries": upgrades.collect::<Value>() }),
    ];
    heads.into_iter().chain(bundles).collect()
}
