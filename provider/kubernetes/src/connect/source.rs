//! Finds the kubeconfig files, and in them the chosen context's cluster and user.

use std::{
    collections::BTreeSet,
    fmt, io,
    path::{Component, Path, PathBuf},
};

use harmony_transport::redact;
use kube::config::{AuthInfo, Cluster, Kubeconfig};
use secrecy::ExposeSecret;

use super::{
    Environment, Settings,
    error::Problem,
    kubeconfig::{self, Given},
};

/// A cluster or user, with what is needed to resolve its paths and to point the user at it.
pub(super) struct Entry<T> {
    pub value: T,
    pub name: String,
    /// `None` for `config_raw`.
    pub file: Option<PathBuf>,
    description: String,
}

impl<T> Entry<T> {
    /// The phrase that names one of this entry's fields.
    pub fn setting(&self, field: &str) -> String {
        format!("`{field}` of {self}")
    }

    /// Resolves a path against the entry's own file. Like kubectl, it takes `..` literally and not through links.
    pub fn path(&self, text: &str, environment: &Environment) -> PathBuf {
        let path = environment.expand(Path::new(text));
        let folder = match self.file.as_deref().and_then(Path::parent) {
            Some(folder) if path.is_relative() => folder,
            _ => return path,
        };
        let mut resolved = PathBuf::new();
        for component in folder.join(path).components() {
            if component == Component::ParentDir {
                resolved.pop();
            } else {
                resolved.push(component);
            }
        }
        resolved
    }
}

impl<T> fmt::Display for Entry<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.description)
    }
}

/// What the chosen context points at.
pub(super) struct Selection {
    pub cluster: Entry<Cluster>,
    /// Empty if the context names no user that is defined, which kubectl takes as anonymous.
    pub user: Entry<AuthInfo>,
}

struct Loaded {
    file: Kubeconfig,
    path: Option<PathBuf>,
}

impl Loaded {
    fn read(path: &Path, setting: &str, environment: &Environment) -> Result<Self, Problem> {
        let path = environment.expand(path);
        let path = std::path::absolute(&path).unwrap_or(path);
        let (shown, setting) = (redact::path(&path), setting.to_owned());
        match std::fs::read(&path).map(|bytes| kubeconfig::parse(&bytes)) {
            Ok(Ok(file)) => Ok(Self {
                file,
                path: Some(path),
            }),
            Ok(Err(cause)) => Err(Problem::Kubeconfig {
                path: shown,
                setting,
                cause,
            }),
            Err(cause) => Err(Problem::Unreadable {
                path: shown,
                setting,
                cause,
            }),
        }
    }

    fn read_if_present(
        path: &Path,
        setting: &str,
        environment: &Environment,
    ) -> Result<Option<Self>, Problem> {
        match Self::read(path, setting, environment) {
            Err(Problem::Unreadable { cause, .. }) if cause.kind() == io::ErrorKind::NotFound => {
                Ok(None)
            }
            other => other.map(Some),
        }
    }

    fn shown(&self) -> String {
        self.path
            .as_deref()
            .map_or_else(|| "`config_raw`".to_owned(), redact::path)
    }

    fn entry<T: Clone + Default>(&self, kind: &str, name: &str, value: &Option<T>) -> Entry<T> {
        let description = format!("{kind} {name:?} in {}", self.shown());
        Entry {
            value: value.clone().unwrap_or_default(),
            name: name.to_owned(),
            file: self.path.clone(),
            description,
        }
    }
}

/// `None` for settings that use no kubeconfig: `in_cluster`, and `host` alone.
pub(super) fn select(
    settings: &Settings,
    environment: &Environment,
) -> Result<Option<Selection>, Problem> {
    let mut context = settings
        .config_context
        .clone()
        .map(|name| (name, "`config_context`"));
    let files = if let Some(text) = &settings.config_raw {
        let file = kubeconfig::parse(text.expose_secret().as_bytes()).map_err(|cause| {
            Problem::Kubeconfig {
                path: "the text".to_owned(),
                setting: "`config_raw`".to_owned(),
                cause,
            }
        })?;
        vec![Loaded { file, path: None }]
    } else if let Some(path) = &settings.config_path {
        vec![Loaded::read(Path::new(path), "`config_path`", environment)?]
    } else if let Some(paths) = &settings.config_paths {
        let read = |path| Loaded::read(Path::new(path), "`config_paths`", environment);
        paths.iter().map(read).collect::<Result<_, _>>()?
    } else if settings.host.is_some() || settings.in_cluster {
        return Ok(None);
    } else {
        if context.is_none() {
            let name = variable("HARMONY_K8S_CONTEXT", environment)?;
            context = name.map(|name| (name.to_string_lossy().into_owned(), "HARMONY_K8S_CONTEXT"));
        }
        ambient(environment)?
    };
    choose(&files, context).map(Some)
}

fn variable<'a>(
    name: &'static str,
    environment: &'a Environment,
) -> Result<Option<&'a std::ffi::OsStr>, Problem> {
    match environment.get(name) {
        Some(value) if value.is_empty() => Err(Problem::EmptyVariable(name)),
        value => Ok(value),
    }
}

fn ambient(environment: &Environment) -> Result<Vec<Loaded>, Problem> {
    if let Some(path) = variable("KUBE_CONFIG_PATH", environment)? {
        return Ok(vec![Loaded::read(
            Path::new(path),
            "KUBE_CONFIG_PATH",
            environment,
        )?]);
    }
    if let Some(list) = variable("KUBECONFIG", environment)? {
        let paths: Vec<_> = std::env::split_paths(list)
            .filter(|path| !path.as_os_str().is_empty())
            .collect();
        if paths
            .iter()
            .any(|path| redact::is_content(&path.to_string_lossy()))
        {
            return Err(Problem::TextInVariable("KUBECONFIG"));
        }
        let read =
            |path: &PathBuf| Loaded::read_if_present(path, "KUBECONFIG", environment).transpose();
        let files: Vec<_> = paths.iter().filter_map(read).collect::<Result<_, _>>()?;
        if files.is_empty() {
            let shown: Vec<_> = paths.iter().map(|path| redact::path(path)).collect();
            return Err(Problem::NoListedFile(shown.join(", ")));
        }
        return Ok(files);
    }
    let home = environment
        .home()
        .ok_or_else(|| Problem::NoSource("~/.kube/config (HOME is not set)".to_owned()))?;
    let path = home.join(".kube").join("config");
    let file = Loaded::read_if_present(&path, "`config_path`", environment)?;
    Ok(vec![
        file.ok_or_else(|| Problem::NoSource(redact::path(&path)))?,
    ])
}

/// The first file that defines a name defines all of it; entries are never merged field by field.
/// `Kubeconfig::merge` has the same rule, but forgets the file, which errors name and OIDC writes to.
fn choose(loaded: &[Loaded], wanted: Option<(String, &'static str)>) -> Result<Selection, Problem> {
    let files = loaded
        .iter()
        .map(Loaded::shown)
        .collect::<Vec<_>>()
        .join(", ");
    let current = || {
        let name = loaded
            .iter()
            .find_map(|one| one.file.current_context.given())?;
        Some((
            name.to_owned(),
            "`current-context`, or set `config_context`",
        ))
    };
    let Some((name, setting)) = wanted.or_else(current) else {
        return Err(Problem::NoContext {
            files,
            known: known_contexts(loaded),
        });
    };
    let mut contexts = loaded.iter().flat_map(|one| &one.file.contexts);
    let Some(context) = contexts.find(|entry| entry.name == name) else {
        return Err(Problem::UnknownContext {
            name,
            files,
            setting,
            known: known_contexts(loaded),
        });
    };
    let context = context.context.clone().unwrap_or_default();
    let (cluster, user) = (&context.cluster, &context.user.unwrap_or_default());
    let Some(cluster) = loaded.iter().find_map(|one| {
        let named = one
            .file
            .clusters
            .iter()
            .find(|entry| entry.name == *cluster)?;
        Some(one.entry("cluster", cluster, &named.cluster))
    }) else {
        return Err(Problem::UnknownCluster {
            context: name,
            name: cluster.to_owned(),
            files,
        });
    };
    let user = loaded
        .iter()
        .find_map(|one| {
            let named = one
                .file
                .auth_infos
                .iter()
                .find(|entry| entry.name == *user)?;
            Some(one.entry("user", user, &named.auth_info))
        })
        .unwrap_or(Entry {
            value: AuthInfo::default(),
            name: user.to_owned(),
            file: None,
            description: format!(
                "user {user:?}, which is named by context {name:?} but not defined in {files}"
            ),
        });
    Ok(Selection { cluster, user })
}

fn known_contexts(loaded: &[Loaded]) -> String {
    const SHOWN: usize = 10;
    let names: BTreeSet<_> = loaded
        .iter()
        .flat_map(|one| one.file.contexts.iter())
        .map(|entry| &entry.name)
        .collect();
    let shown = names
        .iter()
        .take(SHOWN)
        .map(|name| format!("{name:?}"))
        .collect::<Vec<_>>()
        .join(", ");
    match names.len() {
        0 => "no context is defined".to_owned(),
        1..=SHOWN => format!("the contexts are {shown}"),
        count => format!("the contexts are {shown} and {} more", count - SHOWN),
    }
}
