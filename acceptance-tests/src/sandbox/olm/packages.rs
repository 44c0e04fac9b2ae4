//! What every catalog of the sandbox offers.

use serde_json::{Value, json};

use crate::kubectl::{name_of, namespace_of};
use crate::sandbox::stand_in::owned_by;

const MODES: [&str; 4] = [
    "OwnNamespace",
    "SingleNamespace",
    "MultiNamespace",
    "AllNamespaces",
];

pub(super) struct Package {
    pub name: &'static str,
    pub channel: &'static str,
    /// Oldest first. Each replaces the one before it.
    pub versions: &'static [&'static str],
    pub modes: &'static [&'static str],
}

pub(super) const ALL: &[Package] = &[
    Package {
        name: "widgets",
        channel: "stable",
        versions: &["1.1.0", "1.2.0", "1.2.1", "1.3.0"],
        modes: &MODES,
    },
    Package {
        name: "gadgets",
        channel: "stable",
        versions: &["2.0.0", "2.1.0"],
        modes: &MODES,
    },
    Package {
        name: "solo",
        channel: "stable",
        versions: &["0.47.0"],
        modes: &["OwnNamespace"],
    },
    // Its latest has a `skipRange` over all the others.
    Package {
        name: "leap",
        channel: "stable",
        versions: &["1.0.0", "1.1.0", "2.0.0"],
        modes: &MODES,
    },
    // Its Deployment never becomes available.
    Package {
        name: "broken",
        channel: "stable",
        versions: &["1.0.0"],
        modes: &MODES,
    },
    Package {
        name: "argocd-operator",
        channel: "alpha",
        versions: &["0.19.0"],
        modes: &["AllNamespaces"],
    },
    Package {
        name: "cloudnative-pg",
        channel: "stable-v1",
        versions: &["1.30.0"],
        modes: &MODES,
    },
    Package {
        name: "kubernetes-nmstate-operator",
        channel: "alpha",
        versions: &["0.86.0"],
        modes: &["AllNamespaces"],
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
        next.filter(|_| self.name != "leap")
            .map_or_else(|| self.head(), |version| self.csv(version))
    }

    pub fn install_modes(&self) -> Value {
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
