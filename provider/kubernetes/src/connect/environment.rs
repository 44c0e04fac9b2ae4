//! What connecting takes from outside the settings.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    fmt,
    path::{Path, PathBuf},
    time::Duration,
};

/// The surroundings of a connection. The default has no variables, and so no home folder and no proxy.
#[derive(Clone)]
pub struct Environment {
    /// Environment variables. Credential plugins inherit exactly these.
    pub variables: BTreeMap<OsString, OsString>,
    /// Where a pod finds its `token` and `ca.crt`.
    pub service_account: PathBuf,
    /// How long a credential plugin may run. The default leaves time to sign in through a browser.
    pub plugin_timeout: Duration,
}

impl Default for Environment {
    fn default() -> Self {
        Self {
            variables: BTreeMap::new(),
            service_account: "/var/run/secrets/kubernetes.io/serviceaccount".into(),
            plugin_timeout: Duration::from_secs(180),
        }
    }
}

impl Environment {
    /// This process's environment.
    pub fn of_process() -> Self {
        Self {
            variables: std::env::vars_os().collect(),
            ..Self::default()
        }
    }

    /// Sets one variable.
    #[must_use]
    pub fn with(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.variables.insert(name.into(), value.as_ref().into());
        self
    }

    pub(super) fn get(&self, name: &str) -> Option<&OsStr> {
        // Windows ignores the case of names, and spells one of them `Path`.
        let in_any_case = || {
            self.variables
                .iter()
                .find(|(other, _)| cfg!(windows) && other.eq_ignore_ascii_case(name))
        };
        self.variables
            .get(OsStr::new(name))
            .or_else(|| Some(in_any_case()?.1))
            .map(OsString::as_os_str)
    }

    /// The first of `names` that is set and not empty, with its value.
    pub(super) fn first(&self, names: &[&'static str]) -> Option<(&'static str, String)> {
        names.iter().find_map(|&name| {
            let value = self.get(name).filter(|value| !value.is_empty())?;
            Some((name, value.to_string_lossy().into_owned()))
        })
    }

    pub(super) fn home(&self) -> Option<&Path> {
        ["HOME", "USERPROFILE"]
            .iter()
            .filter_map(|name| self.get(name))
            .find(|home| !home.is_empty())
            .map(Path::new)
    }

    /// Replaces a leading `~` with the home folder.
    pub(super) fn expand(&self, path: &Path) -> PathBuf {
        match (path.strip_prefix("~"), self.home()) {
            (Ok(rest), Some(home)) => home.join(rest),
            _ => path.to_owned(),
        }
    }
}

impl fmt::Debug for Environment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Environment")
            .field("variables", &self.variables.keys())
            .finish_non_exhaustive()
    }
}
