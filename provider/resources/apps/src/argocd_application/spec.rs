//! The arguments.

use harmony_engine::types::{OnDestroy, Word};
use harmony_kubernetes::types::{DnsLabel, ObjectName};
use std::collections::BTreeMap;
use tfplugin::{Diagnostic, Model};

/// Annotation for `prune` without `automated`, which the Application has no field for.
pub const PRUNE: &str = "harmony/prune";

/// An Argo CD Application from Git or a Helm chart. Apply waits until its new revision is Synced and Healthy.
#[derive(Model)]
#[tf(rule = one_source(repo_url, path, chart, revision), rule = no_password(repo_url), rule = mapping(values))]
#[tf(rule = one_destination(destination_server, destination_name))]
pub struct Application {
    /// The Application's name.
    #[tf(replace)]
    pub name: ObjectName,
    /// The namespace of the Application itself, which an Argo CD must serve. Default: that of the cluster's only Argo CD.
    #[tf(replace)]
    pub namespace: Option<DnsLabel>,
    /// Its AppProject.
    #[tf(default = "default")]
    pub project: ObjectName,
    /// A Git repository, a Helm repository, or a registry such as `oci://ghcr.io/example/charts`.
    pub repo_url: Word,
    /// The folder in a Git repository; `"."` for its root.
    pub path: Option<Word>,
    /// The chart in a Helm repository or registry, instead of `path`.
    pub chart: Option<Word>,
    /// A branch, tag or commit, or a chart's version. Default for Git: `HEAD`.
    pub revision: Option<Word>,
    /// Helm values as YAML or JSON, as from `yamlencode`. They enter the state.
    pub values: Option<String>,
    /// Files of Helm values in the source.
    pub value_files: Vec<String>,
    /// Single Helm values, as for `--set`. They enter the state.
    pub parameters: BTreeMap<String, String>,
    /// The Helm release's name. Default: `name`.
    pub release_name: Option<DnsLabel>,
    /// The namespace for the objects that name none.
    pub destination_namespace: DnsLabel,
    /// The URL of a cluster that Argo CD knows. Default: its own.
    pub destination_server: Option<Word>,
    /// The name of such a cluster, instead.
    pub destination_name: Option<Word>,
    /// What a destroy or a replacement does with what it deployed, volume claims included.
    pub on_destroy: OnDestroy,
    #[tf(block)]
    pub(crate) sync: Sync,
}

/// How it is synced.
#[derive(Model)]
#[tf(rule = heals(automated, self_heal), rule = settings(options))]
pub struct Sync {
    /// Whether Argo CD syncs each new commit by itself. Otherwise only an apply that changes this resource does.
    #[tf(default = true)]
    pub automated: bool,
    /// Whether a sync deletes the objects that have left the source.
    #[tf(default = false)]
    pub prune: bool,
    /// Whether Argo CD undoes changes by hand.
    #[tf(default = false)]
    pub self_heal: bool,
    /// Whether it makes a missing `destination_namespace`.
    #[tf(default = true)]
    pub create_namespace: bool,
    /// More sync options, such as `"ServerSideApply=true"`.
    pub options: Vec<String>,
    /// How often Argo CD repeats a sync that fails, after 5, 10, 20 seconds and so on.
    #[tf(default = 2, range = 0..=100)]
    pub retries: u32,
}

#[derive(Model)]
pub struct Outputs {
    /// `Synced`, `OutOfSync` or `Unknown`, at the last refresh.
    pub sync_status: Option<String>,
    /// Such as `Healthy`, `Progressing` or `Degraded`.
    pub health_status: Option<String>,
    /// The commit or version that those are about.
    pub synced_revision: Option<String>,
    /// Whether it was Synced and Healthy with its current source.
    pub ready: bool,
}

fn one_source(
    url: &Word,
    path: &Option<Word>,
    chart: &Option<Word>,
    revision: &Option<Word>,
) -> Result<(), Diagnostic> {
    match (path, chart) {
        (Some(_), Some(_)) | (None, None) => {
            Diagnostic::invalid("path", "Set either `path`, for Git, or `chart`.")
        }
        (Some(path), _) if path.to_string().starts_with('/') => {
            Diagnostic::invalid("path", "It is relative to the repository's root.")
        }
        (_, Some(_)) if revision.is_none() => Diagnostic::invalid(
            "revision",
            "A chart needs its version, or a range such as \"1.*\".",
        ),
        (_, Some(_)) if url.to_string().ends_with(".git") => {
            Diagnostic::invalid("chart", "A chart in a Git repository is named by `path`.")
        }
        _ => Ok(()),
    }
}

fn no_password(url: &Word) -> Result<(), Diagnostic> {
    let url = url.to_string();
    let authority = url
        .split_once("://")
        .filter(|(scheme, _)| *scheme != "ssh")
        .and_then(|(_, rest)| rest.split('/').next());
    match authority.and_then(|authority| authority.split_once('@')) {
        Some((user, _)) if user.contains(':') => Diagnostic::invalid(
            "repo_url",
            "Its password would enter the state. Give Argo CD a repository Secret.",
        ),
        _ => Ok(()),
    }
}

fn mapping(values: &Option<String>) -> Result<(), Diagnostic> {
    let options = serde_saphyr::options! { with_snippet: false };
    match serde_saphyr::from_multiple_with_options::<serde_json::Value>(
        values.as_deref().unwrap_or_default(),
        options,
    ) {
        Ok(documents) if documents.iter().all(serde_json::Value::is_object) => Ok(()),
        Ok(_) => Diagnostic::invalid(
            "values",
            "Expected a YAML mapping. For a file, use file() or `value_files`.",
        ),
        Err(error) => Diagnostic::invalid("values", format!("It is not valid YAML: {error}")),
    }
}

fn one_destination(server: &Option<Word>, name: &Option<Word>) -> Result<(), Diagnostic> {
    if server.is_some() && name.is_some() {
        Diagnostic::invalid(
            "destination_name",
            "Set this or `destination_server`, not both.",
        )
    } else {
        Ok(())
    }
}

fn heals(automated: &bool, self_heal: &bool) -> Result<(), Diagnostic> {
    if *self_heal && !automated {
        Diagnostic::invalid("self_heal", "It needs `automated`.")
    } else {
        Ok(())
    }
}

fn settings(options: &[String]) -> Result<(), Diagnostic> {
    match options
        .iter()
        .find(|option| !option.contains('=') || option.starts_with("CreateNamespace="))
    {
        Some(option) => Diagnostic::invalid(
            "options",
            format!("{option:?} is not Name=value, or is what `create_namespace` sets."),
        ),
        None => Ok(()),
    }
}
