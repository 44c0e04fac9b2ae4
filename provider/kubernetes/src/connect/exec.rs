//! Credential plugins: programs that print an `ExecCredential`.

use std::{
    io,
    path::{Path, PathBuf},
    pin::pin,
    process::{ExitStatus, Stdio},
    time::Duration,
};

use harmony_transport::redact;
use kube::config::{AuthInfo, ExecAuthCluster, ExecConfig, ExecInteractiveMode};
use serde::Deserialize;
use serde_json::json;
use tokio::{
    io::{AsyncRead, AsyncReadExt},
    process::Command,
    time::timeout,
};

use super::{
    Environment, Exec,
    credentials::{self, Grant},
    error::Problem,
    kubeconfig::Given,
    pem::{self, Identity, PemError},
    source::Entry,
    text,
};

pub(super) const VERSIONS: [&str; 2] = [
    "client.authentication.k8s.io/v1",
    "client.authentication.k8s.io/v1beta1",
];

/// How much of each output stream is kept.
const OUTPUT_LIMIT: usize = 1 << 20;

#[derive(Debug, thiserror::Error)]
#[error("the credential plugin {command} {failure}{}", .said.as_ref().map(|said| format!("; it said: {said}")).unwrap_or_default())]
pub(super) struct PluginError {
    command: String,
    pub failure: Failure,
    said: Option<String>,
}

/// No variant quotes standard output, where the credentials are.
#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error("was not found")]
    NotFound { hint: String },
    #[error("could not be run: {0}")]
    Io(#[from] io::Error),
    #[error("needs a terminal (`interactiveMode: Always`), and a provider has none")]
    Interactive,
    #[error("did not finish within {0:?}")]
    Timeout(Duration),
    #[error("failed ({0})")]
    Exit(ExitStatus),
    #[error("printed something that is not an ExecCredential")]
    Malformed,
    #[error("answered in another API version than the configured {0}")]
    Version(String),
    #[error("returned neither a token nor a certificate with its key")]
    Incomplete,
    #[error("returned a certificate or key that {0}")]
    Pem(#[from] PemError),
}

pub(super) struct Plugin {
    api_version: String,
    command: PathBuf,
    args: Vec<String>,
    env: Vec<(String, String)>,
    install_hint: String,
    needs_terminal: bool,
    cluster: Option<ExecAuthCluster>,
    environment: Environment,
}

impl Plugin {
    pub fn of_settings(exec: &Exec, environment: &Environment) -> Self {
        Self {
            api_version: exec.api_version.clone(),
            command: environment.expand(Path::new(&exec.command)),
            args: exec.args.clone(),
            env: exec.env.clone().into_iter().collect(),
            install_hint: String::new(),
            needs_terminal: false,
            cluster: None,
            environment: environment.clone(),
        }
    }

    pub fn of_user(
        entry: &Entry<AuthInfo>,
        exec: &ExecConfig,
        cluster: impl FnOnce() -> Result<ExecAuthCluster, Problem>,
        environment: &Environment,
    ) -> Result<Self, Problem> {
        let missing = |field| Problem::Missing {
            entry: format!("the `exec` of {entry}"),
            field,
        };
        let command = exec.command.given().ok_or_else(|| missing("command"))?;
        let mut env = Vec::new();
        for variable in exec.env.iter().flatten() {
            let [name, value] =
                ["name", "value"].map(|key| variable.get(key).cloned().unwrap_or_default());
            if name.is_empty() {
                return Err(missing("env[].name"));
            }
            env.push((name, value));
        }
        let api_version = exec.api_version.clone().unwrap_or_default();
        if !VERSIONS.contains(&api_version.as_str()) {
            return Err(Problem::ExecVersion(entry.to_string()));
        }
        let hint = exec.install_hint.given().unwrap_or_default();
        let is_path = command.contains(std::path::is_separator);
        Ok(Self {
            api_version,
            command: if is_path {
                entry.path(command, environment)
            } else {
                command.into()
            },
            args: exec.args.clone().unwrap_or_default(),
            env,
            install_hint: Vec::from_iter(hint.split_whitespace())
                .join(" ")
                .replace(char::is_control, ""),
            needs_terminal: exec.interactive_mode == Some(ExecInteractiveMode::Always),
            cluster: exec.provide_cluster_info.then(cluster).transpose()?,
            environment: environment.clone(),
        })
    }

    /// The command as messages show it. Anything after a space may be an argument that was put in the wrong field.
    pub fn name(&self) -> String {
        let shown = redact::path(&self.command);
        match shown.split_once(" -") {
            Some((program, _)) => format!("`{program} …`"),
            None => format!("`{shown}`"),
        }
    }

    /// Dropping the future kills the plugin.
    pub async fn run(&self) -> Result<Grant, PluginError> {
        tracing::debug!(command = self.name(), "running a credential plugin");
        let mut stderr = Vec::new();
        let limit = self.environment.plugin_timeout;
        let output = timeout(limit, self.output(&mut stderr))
            .await
            .unwrap_or(Err(Failure::Timeout(limit)));
        output
            .and_then(|stdout| self.parse(&stdout))
            .map_err(|failure| {
                let said = redact::messages(&text::decode(&stderr), &self.secrets());
                PluginError {
                    command: self.name(),
                    failure,
                    said: Some(said).filter(|said| !said.is_empty()),
                }
            })
    }

    async fn output(&self, stderr: &mut Vec<u8>) -> Result<Vec<u8>, Failure> {
        if self.needs_terminal {
            return Err(Failure::Interactive);
        }
        let mut spec = json!({ "interactive": false });
        if let Some(cluster) = &self.cluster {
            spec["cluster"] = json!(cluster);
        }
        let request =
            json!({ "apiVersion": self.api_version, "kind": "ExecCredential", "spec": spec });
        // The provider's own streams belong to the CLI that started it, so the plugin gets none of them.
        let spawned = Command::new(self.program())
            .args(&self.args)
            .env_clear()
            .envs(&self.environment.variables)
            .envs(self.env.iter().cloned())
            .env("KUBERNETES_EXEC_INFO", request.to_string())
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn();
        let mut child = spawned.map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => Failure::NotFound {
                hint: self.install_hint.clone(),
            },
            _ => Failure::Io(error),
        })?;

        let mut stdout = Vec::new();
        let mut messages = pin!(drain(child.stderr.take(), stderr));
        let mut messages_ended = false;
        let status = {
            let answer = drain(child.stdout.take(), &mut stdout);
            let mut exit = pin!(async { tokio::join!(child.wait(), answer).0 });
            // A browser or an agent that the plugin started may hold standard error open long after it.
            loop {
                tokio::select! {
                    biased;
                    () = &mut messages, if !messages_ended => messages_ended = true,
                    status = &mut exit => break status?,
                }
            }
        };
        if status.success() {
            return Ok(stdout);
        }
        if !messages_ended {
            timeout(Duration::from_millis(100), messages).await.ok();
        }
        Err(Failure::Exit(status))
    }

    /// kubectl searches its own `PATH`, even where the plugin is given another.
    fn program(&self) -> PathBuf {
        if self.command.components().count() != 1 {
            return self.command.clone();
        }
        let path = self.environment.get("PATH");
        // On Windows `az` and `gcloud` are `.cmd` files, beside shell scripts of the bare name.
        let endings = if cfg!(windows) {
            self.environment
                .get("PATHEXT")
                .and_then(|endings| endings.to_str())
        } else {
            None
        };
        let endings = endings
            .into_iter()
            .flat_map(|endings| endings.split(';'))
            .chain([""]);
        let names: Vec<_> = endings
            .map(|ending| {
                self.command
                    .with_added_extension(ending.trim_start_matches('.'))
            })
            .collect();
        let folders = path.into_iter().flat_map(std::env::split_paths);
        let mut candidates =
            folders.flat_map(|folder| names.iter().map(move |name| folder.join(name)));
        candidates
            .find(|path| path.is_absolute() && is_executable(path))
            .unwrap_or_else(|| self.command.clone())
    }

    fn parse(&self, stdout: &[u8]) -> Result<Grant, Failure> {
        // kubectl's decoder takes YAML as well as JSON.
        let Answer {
            api_version,
            status,
        } = serde_saphyr::from_str(&text::decode(stdout)).map_err(|_| Failure::Malformed)?;
        let status = status.unwrap_or_default();
        if api_version
            .given()
            .is_some_and(|version| version != self.api_version)
        {
            return Err(Failure::Version(self.api_version.clone()));
        }
        let identity = match (
            status.client_certificate_data.given(),
            status.client_key_data.given(),
        ) {
            (Some(chain), Some(key)) => Some(Identity::new(
                pem::certificates(chain.as_bytes())?,
                key.as_bytes(),
            )?),
            (None, None)
                if status
                    .token
                    .given()
                    .is_some_and(|token| !token.trim().is_empty()) =>
            {
                None
            }
            _ => return Err(Failure::Incomplete),
        };
        let authorization = status
            .token
            .given()
            .map(|token| credentials::bearer(token).ok_or(Failure::Malformed));
        let expires = status
            .expiration_timestamp
            .given()
            .map(str::parse)
            .transpose()
            .map_err(|_| Failure::Malformed)?;
        // Go writes a time that was never set as the year 1, and reads that as no expiry.
        let expires = expires.filter(|time: &jiff::Timestamp| time.as_second() >= 0);
        Ok(Grant {
            authorization: authorization.transpose()?,
            identity,
            expires,
        })
    }

    /// What the plugin was given in confidence, and might repeat in a message.
    fn secrets(&self) -> Vec<String> {
        let mut secrets: Vec<_> = self.env.iter().map(|(_, value)| value.clone()).collect();
        let inherited = self.environment.variables.iter();
        let inherited =
            inherited.filter(|(name, _)| redact::is_secret_name(&name.to_string_lossy()));
        secrets.extend(inherited.map(|(_, value)| value.to_string_lossy().into_owned()));
        for (index, arg) in self.args.iter().enumerate() {
            match arg.split_once('=') {
                Some((flag, value)) if redact::is_secret_name(flag) => {
                    secrets.push(value.to_owned())
                }
                None if arg.starts_with('-') && redact::is_secret_name(arg) => {
                    secrets.extend(self.args.get(index + 1).cloned());
                }
                _ => {}
            }
        }
        secrets
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Answer {
    api_version: Option<String>,
    status: Option<Status>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
    expiration_timestamp: Option<String>,
}

/// Reads to the end, so that the plugin never blocks on a full pipe.
async fn drain(stream: Option<impl AsyncRead + Unpin>, kept: &mut Vec<u8>) {
    let Some(mut stream) = stream else { return };
    let mut chunk = [0; 4096];
    while let Ok(length @ 1..) = stream.read(&mut chunk).await {
        if kept.len() < OUTPUT_LIMIT {
            kept.extend_from_slice(&chunk[..length]);
        }
    }
}

#[cfg(unix)]
fn is_executable(path: &Path) -> bool {
    use std::os::unix::fs::PermissionsExt;
    path.metadata()
        .is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}

#[cfg(not(unix))]
fn is_executable(path: &Path) -> bool {
    path.is_file()
}
