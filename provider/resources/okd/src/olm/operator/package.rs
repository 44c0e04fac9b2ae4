//! What a catalog says about a package.

use super::Operator;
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
        let name = operator.channel.as_ref().map_or_else(
            || manifest.text("/status/defaultChannel").to_owned(),
            ToString::to_string,
        );
        let found = manifest.item("/status/channels", "name", &name);
        if found.is_null() {
            let names: Vec<_> = manifest
                .items("/status/channels")
                .iter()
                .map(|channel| channel.text("/name"))
                .collect();
            let detail = format!("Its channels are: {}.", names.join(", "));
            return Err(
                Diagnostic::error(format!("{package} has no channel {name:?}"), detail)
                    .at("channel"),
            );
        }
        let head = (
            found.text("/currentCSV"),
            found.text("/currentCSVDesc/version"),
        );
        let entries = found
            .items("/entries")
            .iter()
            .map(|entry| (entry.text("/name"), entry.text("/version")))
            .chain([head]);
        let modes = found
            .items("/currentCSVDesc/installModes")
            .iter()
            .filter(|mode| mode["supported"] == true);
        let channel = Self {
            versions: entries
                .filter_map(|(name, version)| Some((name.to_owned(), version.parse().ok()?)))
                .collect(),
            head: head.1.parse().ok(),
            modes: modes.map(|mode| mode.text("/type").to_owned()).collect(),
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
