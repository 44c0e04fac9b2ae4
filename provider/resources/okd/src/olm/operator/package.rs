//! What a catalog says about a package.

use super::Operator;
use crate::olm::status::PackageStatus;
use harmony_kubernetes::Object;
use semver::Version;
use serde_json::Value as Json;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::str::FromStr;
use tfplugin::Diagnostic;

/// A pinned version, with or without a `v`.
pub struct Pin {
    pub version: Version,
    as_written: String,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "{0:?} is not a version such as \"1.2.0\". Give all three numbers, with no range and not the CSV's name."
)]
pub struct BadPin(String);

impl FromStr for Pin {
    type Err = BadPin;
    fn from_str(text: &str) -> Result<Self, BadPin> {
        let version = text
            .strip_prefix('v')
            .unwrap_or(text)
            .parse()
            .map_err(|_| BadPin(text.to_owned()))?;
        Ok(Self {
            version,
            as_written: text.to_owned(),
        })
    }
}

impl fmt::Display for Pin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.as_written)
    }
}

/// The version that a CSV's name ends in, by custom.
pub fn version_in(name: &str) -> Option<Version> {
    name.match_indices('.')
        .find_map(|(at, _)| name[at + 1..].parse::<Pin>().ok())
        .map(|pin| pin.version)
}

/// The channel that an operator subscribes to.
#[derive(Clone, Debug, Default)]
pub struct Channel {
    /// By the name of the CSV.
    pub versions: BTreeMap<String, Version>,
    pub head: Option<Version>,
    /// The head's install modes. Other versions may have others.
    pub modes: BTreeSet<String>,
}

impl Channel {
    /// Refuses a channel or a version that the package lacks, unless that version is `installed` already.
    pub fn of(
        operator: &Operator,
        manifest: &Json,
        installed: Option<&Version>,
    ) -> Result<Self, Diagnostic> {
        let package = operator.package();
        let status: PackageStatus = manifest.status();
        let name = operator
            .channel
            .as_ref()
            .map_or(status.default_channel, ToString::to_string);
        let Some(found) = status.channels.iter().find(|channel| channel.name == name) else {
            let names: Vec<_> = status
                .channels
                .iter()
                .map(|channel| &*channel.name)
                .collect();
            let detail = format!("Its channels are: {}.", names.join(", "));
            return Err(
                Diagnostic::error(format!("{package} has no channel {name:?}"), detail)
                    .at("channel"),
            );
        };
        let entries = found
            .entries
            .iter()
            .map(|entry| (&entry.name, &entry.version))
            .chain([(&found.head_csv, &found.head.version)]);
        let modes = found
            .head
            .install_modes
            .iter()
            .filter(|mode| mode.supported);
        let channel = Self {
            versions: entries
                .filter_map(|(name, version)| Some((name.clone(), version.parse().ok()?)))
                .collect(),
            head: found.head.version.parse().ok(),
            modes: modes.map(|mode| mode.name.clone()).collect(),
        };
        match operator.version.as_ref().map(|pin| &pin.0.version) {
            Some(pin) if channel.csv(pin).is_none() && installed != Some(pin) => {
                let newest: Vec<_> = BTreeSet::from_iter(channel.versions.values())
                    .iter()
                    .rev()
                    .take(10)
                    .map(ToString::to_string)
                    .collect();
                let detail = format!("The newest in that channel are: {}.", newest.join(", "));
                Err(Diagnostic::error(
                    format!("{package} has no version {pin} in channel {name:?}"),
                    detail,
                )
                .at("version"))
            }
            _ => Ok(channel),
        }
    }

    pub fn csv(&self, version: &Version) -> Option<&String> {
        self.versions
            .iter()
            .find(|(_, found)| *found == version)
            .map(|(name, _)| name)
    }
}
