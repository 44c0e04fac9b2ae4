//! Why settings give no connection.

use std::io;

use super::{address::AddressError, kubeconfig::ParseError, pem::PemError, settings::SettingError};

/// Settings that give no connection. Its text names the cluster, the cause and the setting to fix.
#[derive(Debug, thiserror::Error)]
#[error("The settings of cluster {cluster:?}{} do not work: {problem}", .server.as_ref().map(|url| format!(" at {url}")).unwrap_or_default())]
pub struct ConnectError {
    cluster: String,
    server: Option<String>,
    problem: Box<Problem>,
}

impl ConnectError {
    pub(super) fn new(cluster: &str, server: Option<String>, problem: Problem) -> Self {
        Self {
            cluster: cluster.to_owned(),
            server,
            problem: Box::new(problem),
        }
    }
}

/// A `setting` is a phrase that leads the user to the value: "`host`", or "`server` of cluster "a" in FILE".
#[derive(Debug, thiserror::Error)]
pub(super) enum Problem {
    #[error(transparent)]
    Setting(#[from] SettingError),
    #[error("{0} is set but empty. Give it a value, or unset it.")]
    EmptyVariable(&'static str),
    #[error(
        "{0} holds a kubeconfig's text, not a path. Save it to a file, or pass it as `config_raw`."
    )]
    TextInVariable(&'static str),
    #[error(
        "there is no kubeconfig at {0}, and neither KUBE_CONFIG_PATH nor KUBECONFIG is set. \
         Set `config_path`, `host` or `in_cluster`."
    )]
    NoSource(String),
    #[error(
        "none of the files in KUBECONFIG exists ({0}). Correct KUBECONFIG, or set `config_path`."
    )]
    NoListedFile(String),
    #[error("cannot read {path}: {cause}. Check {setting}.")]
    Unreadable {
        path: String,
        setting: String,
        cause: io::Error,
    },
    #[error("{path} {cause}. Repair the file, or change {setting}.")]
    Kubeconfig {
        path: String,
        setting: String,
        cause: ParseError,
    },
    #[error("no `current-context` is set in {files}. Set `config_context`; {known}.")]
    NoContext { files: String, known: String },
    #[error("there is no context {name:?} in {files}. Correct {setting}; {known}.")]
    UnknownContext {
        name: String,
        files: String,
        setting: &'static str,
        known: String,
    },
    #[error(
        "context {context:?} names cluster {name:?}, which is not defined in {files}. \
         Define it, or choose another context with `config_context`."
    )]
    UnknownCluster {
        context: String,
        name: String,
        files: String,
    },
    #[error("{entry} has both `{first}` and `{second}`. Remove one of them.")]
    Both {
        entry: String,
        first: &'static str,
        second: &'static str,
    },
    #[error("{entry} has no `{field}`. Add it.")]
    Missing { entry: String, field: &'static str },
    #[error("{setting} {cause}.")]
    Address {
        setting: String,
        cause: AddressError,
    },
    #[error("{setting} {cause}.")]
    Pem { setting: String, cause: PemError },
    #[error("{0} is not base64. Encode the PEM text, or name a file in the field without `-data`.")]
    NotBase64(String),
    #[error("{0} is empty. Put a token there.")]
    EmptyToken(String),
    #[error(
        "{0} holds a line break or another character that an HTTP header cannot carry. Remove it."
    )]
    NotHeaderText(String),
    #[error("{0} is not a DNS name or an IP address, so no certificate can match it. Correct it.")]
    ServerName(String),
    #[error("the system has no trusted certificate authorities. Install them, or set {0}.")]
    NoSystemRoots(String),
    #[error(
        "the `exec` of {0} needs `apiVersion` client.authentication.k8s.io/v1 or v1beta1. Correct it."
    )]
    ExecVersion(String),
    #[error(
        "{entry} uses the auth-provider {name:?}, which kubectl no longer has either. \
         Use an `exec` plugin, such as gke-gcloud-auth-plugin or kubelogin."
    )]
    AuthProvider { entry: String, name: String },
    #[error("{0} is plain HTTP, which would expose the credentials. Use an https:// address.")]
    Cleartext(String),
    #[error(
        "`in_cluster` is set, but {0} is not, so this is not a pod. Set `config_path` or `host` instead."
    )]
    NotInPod(&'static str),
    #[error("TLS cannot be set up: {0}.")]
    Tls(rustls::Error),
    #[error("reading its settings was interrupted.")]
    Interrupted,
}
