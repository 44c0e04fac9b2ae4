//! The arguments.

use super::package::{Chart, Files};
use harmony_registry::Repository;
use std::fmt;
use std::str::FromStr;
use tfplugin::{Diagnostic, Model, Parsed, Path};

/// A version of a Helm chart in an OCI registry. It needs no Helm.
#[derive(Model)]
#[tf(rule = is_a_chart(files))]
pub struct HelmChart {
    /// Each file's text by its path in the chart, as `data harmony_webapp_chart` gives them. `Chart.yaml` has the name and
    /// the version.
    #[tf(required)]
    pub(super) files: Files,
    /// Such as `oci://registry.example.com/charts`. The chart's name is added to it, as `helm push` does.
    pub(super) repository: Parsed<ChartRepository>,
}

/// A host and perhaps a path, without the scheme.
pub struct ChartRepository(pub String);

#[derive(Debug, thiserror::Error)]
#[error(
    "{0:?} is not valid: give oci://, the registry's host and a lowercase path with no '/' at its end, as in \
     oci://registry.example.com/charts."
)]
pub struct BadRepository(String);

impl FromStr for ChartRepository {
    type Err = BadRepository;

    fn from_str(text: &str) -> Result<Self, BadRepository> {
        let takes_a_name = |it: &&str| format!("{it}/chart").parse::<Repository>().is_ok();
        let rest = text.strip_prefix("oci://").filter(takes_a_name);
        rest.map(|it| Self(it.to_owned()))
            .ok_or_else(|| BadRepository(text.to_owned()))
    }
}

impl fmt::Display for ChartRepository {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "oci://{}", self.0)
    }
}

fn is_a_chart(files: &Files) -> Result<(), Diagnostic> {
    let is_bad = |path: &&String| {
        path.split('/').any(|part| matches!(part, "" | "." | ".."))
            || path.contains(|c: char| c == '\\' || c.is_control())
    };
    if let Some(path) = files.keys().find(is_bad) {
        let detail = "Give a path within the chart, such as \"templates/service.yaml\".";
        return Diagnostic::invalid(Path::from("files").key(path), detail);
    }
    Chart::new(files).map(drop)
}
