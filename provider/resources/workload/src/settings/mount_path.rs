//! Paths in a container.

use super::{PodSettings, Reserved};
use std::fmt;
use std::str::FromStr;
use tfplugin::{Diagnostic, Path};

/// An absolute path with one spelling, so that equal paths are equal texts.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
pub struct MountPath(pub(super) String);

/// Text that is no [`MountPath`].
#[derive(Debug, thiserror::Error)]
#[error(
    "{0:?} is not valid: give an absolute path such as \"/etc/shop\", with no ':', '.' or '..' part, \
     and no '/' at the end."
)]
pub struct BadPath(String);

impl FromStr for MountPath {
    type Err = BadPath;

    fn from_str(text: &str) -> Result<Self, BadPath> {
        let is_part = |part: &str| {
            !matches!(part, "" | "." | "..") && !part.contains(|c: char| c == ':' || c.is_control())
        };
        match text.strip_prefix('/') {
            Some(parts) if parts.split('/').all(is_part) => Ok(Self(text.to_owned())),
            _ => Err(BadPath(text.to_owned())),
        }
    }
}

impl fmt::Display for MountPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl MountPath {
    /// Its letters and digits in lower case, with a '-' for whatever is between them.
    pub(super) fn slug(&self) -> String {
        let words = self.0.split(|c: char| !c.is_ascii_alphanumeric());
        let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
        words.join("-").to_lowercase()
    }
}

/// Refuses two mounts at one path, and a mount below a file or a Secret, where no mount point can be made.
pub(super) fn are_distinct(
    settings: &PodSettings,
    reserved: &Reserved<'_>,
) -> Result<(), Diagnostic> {
    let files = settings.config_files.keys();
    let secrets = settings.volume.iter().filter(|it| it.secret.is_some());
    let closed: Vec<_> = files.clone().chain(secrets.map(|it| &*it.path)).collect();

    let files = files.map(|path| (path, Path::from("config_files").key(&path.0)));
    let volumes = settings.volume.iter().enumerate().map(|(index, volume)| {
        let argument = Path::from("volume").index(index).attribute("path");
        (&*volume.path, argument)
    });
    let mut taken = reserved.paths.to_vec();
    for (path, argument) in files.chain(volumes) {
        let is_above = |other: &&&MountPath| path.0.starts_with(&format!("{other}/"));
        if let Some(parent) = closed.iter().find(is_above) {
            let detail = format!("Nothing can be mounted below {parent}, a file or a Secret.");
            return Diagnostic::invalid(argument, detail);
        }
        if taken.contains(&&*path.0) {
            return Diagnostic::invalid(argument, format!("Something else is mounted at {path}."));
        }
        taken.push(&path.0);
    }
    Ok(())
}
