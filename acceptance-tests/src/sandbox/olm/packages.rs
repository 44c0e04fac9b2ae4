//! What every catalog of the sandbox offers.

use serde_json::{Value, json};

use crate::kubectl::{name_of, namespace_of};
use crate::sandbox::Pods;
use crate::sandbox::stand_in::{owned_by, set_pods, workload};

const MODES: [&str; 4] = [
    "OwnNamespace",
    "SingleNamespace",
    "MultiNamespace",
    "AllNamespaces",
];

pub struct Package {
    pub name: &'static str,
    pub channel: &'static str,
    /// Oldest first. Each replaces the one before it.
    pub versions: &'static [&'static str],
    pub modes: &'static [&'static str],
    /// What is special about its latest version.
    quirk: Quirk,
}

#[derive(Clone, Copy, PartialEq)]
enum Quirk {
    None,
    /// It has a `skipRange` over all the others.
    SkipsAll,
    /// Its Deployment misses its progress deadline.
    NeverAvailable,
    Unpullable,
    /// Its bundle has a VerticalPodAutoscaler, a kind that only its own scenario adds to the shared cluster.
    UnservedKind,
    NeedsNewerKubernetes,
}

const fn stable(name: &'static str, versions: &'static [&'static str], quirk: Quirk) -> Package {
    Package {
        name,
        channel: "stable",
        versions,
        modes: &MODES,
        quirk,
    }
}

/// An operator for all namespaces can be installed only once, so scenarios that do that have packages of their own.
pub const ALL: &[Package] = &[
    stable(
        "widgets",
        &["1.1.0", "1.2.0", "1.2.1", "1.3.0"],
        Quirk::None,
    ),
    stable("gadgets", &["2.0.0", "2.1.0"], Quirk::None),
    stable("gears", &["1.0.0"], Quirk::None),
    stable("levers", &["1.0.0"], Quirk::None),
    stable("springs", &["1.0.0"], Quirk::None),
    Package {
        modes: &["OwnNamespace"],
        ..stable("solo", &["0.47.0"], Quirk::None)
    },
    stable("leap", &["1.0.0", "1.1.0", "2.0.0"], Quirk::SkipsAll),
    stable("broken", &["1.0.0"], Quirk::NeverAvailable),
    stable("unpullable", &["1.0.0", "1.1.0"], Quirk::Unpullable),
    stable("half", &["1.0.0", "1.1.0"], Quirk::UnservedKind),
    stable("future", &["1.0.0"], Quirk::NeedsNewerKubernetes),
    Package {
        channel: "alpha",
        modes: &["AllNamespaces"],
        ..stable("argocd-operator", &["0.19.0"], Quirk::None)
    },
    Package {
        channel: "stable-v1",
        ..stable("cloudnative-pg", &["1.30.0"], Quirk::None)
    },
    Package {
        channel: "alpha",
        modes: &["AllNamespaces"],
        ..stable("kubernetes-nmstate-operator", &["0.86.0"], Quirk::None)
    },
];

impl Package {
    /// It cannot be told from the package's name.
    pub fn csv(&self, version: &str) -> String {
        format!("the-{}.v{version}", self.name)
    }

    /// The package and version of a CSV's name.
    pub fn of(csv: &str) -> Option<(&'static Self, &'static str)> {
        ALL.iter().find_map(|package| {
            Some((
                package,
                *package
                    .versions
                    .iter()
                    .find(|version| package.csv(version) == csv)?,
            ))
        })
    }

    pub fn head(&self) -> String {
        self.csv(self.versions.last().unwrap_or(&""))
    }

    /// What follows an installed CSV; itself if nothing does.
    pub fn after(&self, csv: &str) -> String {
        let next = self
            .versions
            .iter()
            .skip_while(|version| self.csv(version) != csv)
            .nth(1);
        next.filter(|_| self.quirk != Quirk::SkipsAll)
            .map_or_else(|| self.head(), |version| self.csv(version))
    }

    fn quirk_of(&self, version: &str) -> Quirk {
        if self.versions.last() == Some(&version) {
            self.quirk
        } else {
            Quirk::None
        }
    }

    /// The CSV that this version replaces.
    pub fn replaced_by(&self, version: &str) -> Option<String> {
        let earlier = self.versions.iter().take_while(|it| **it != version);
        earlier.last().map(|it| self.csv(it))
    }

    pub fn skip_range(&self, version: &str) -> Option<String> {
        (self.quirk_of(version) == Quirk::SkipsAll).then(|| format!("<{version}"))
    }

    /// The CSV, and then the other objects of a version. They have no namespace.
    pub fn bundle(&self, version: &str) -> Vec<Value> {
        let (name, quirk) = (self.name, self.quirk_of(version));
        let mut deployment = workload(
            "Deployment",
            "",
            name,
            json!({ "serviceAccountName": name }),
        );
        deployment["spec"]["replicas"] = 1.into();
        deployment["spec"]["template"]["spec"]["containers"][0]["image"] =
            format!("example.test/{name}:{version}").into();
        if quirk == Quirk::NeverAvailable {
            deployment["spec"]["progressDeadlineSeconds"] = 2.into();
            set_pods(&mut deployment, Pods::NeverReady);
        } else if quirk == Quirk::Unpullable {
            set_pods(&mut deployment, Pods::ImagePull);
        }
        let rule = json!({ "apiGroups": [""], "resources": ["configmaps"], "verbs": ["get"] });
        let install = json!({
            "deployments": [{ "name": name, "spec": deployment["spec"] }],
            "permissions": [{ "serviceAccountName": name, "rules": [rule] }],
        });
        let mut bundle = vec![json!({
            "apiVersion": "operators.coreos.com/v1alpha1", "kind": "ClusterServiceVersion", "metadata": { "name": self.csv(version) },
            "spec": {
                "displayName": name, "version": version, "installModes": self.install_modes(),
                "minKubeVersion": if quirk == Quirk::NeedsNewerKubernetes { "99.0.0" } else { "1.25.0" },
                "install": { "strategy": "deployment", "spec": install },
            },
        })];
        if quirk == Quirk::UnservedKind {
            bundle.push(json!({ "apiVersion": "autoscaling.k8s.io/v1", "kind": "VerticalPodAutoscaler", "metadata": { "name": name }, "spec": {} }));
        }
        bundle
    }

    fn install_modes(&self) -> Value {
        MODES
            .iter()
            .map(|mode| json!({ "type": mode, "supported": self.modes.contains(mode) }))
            .collect()
    }

    pub fn manifest(&self, catalog: &Value) -> Value {
        let entries = self
            .versions
            .iter()
            .rev()
            .map(|version| json!({ "name": self.csv(version), "version": version }));
        let channel = json!({
            "name": self.channel, "currentCSV": self.head(), "entries": entries.collect::<Value>(),
            "currentCSVDesc": { "version": self.versions.last(), "installModes": self.install_modes() },
        });
        let (namespace, source) = (namespace_of(catalog), name_of(catalog));
        let labels = json!({ "catalog": source, "catalog-namespace": namespace });
        json!({
            "apiVersion": "packages.operators.coreos.com/v1", "kind": "PackageManifest",
            "metadata": { "namespace": namespace, "name": self.name, "labels": labels, "ownerReferences": owned_by(catalog) },
            "status": { "packageName": self.name, "catalogSource": source, "defaultChannel": self.channel, "channels": [channel] },
        })
    }
}
