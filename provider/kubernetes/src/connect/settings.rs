//! One cluster's settings, and what can be known to be wrong with them without I/O.

use std::{collections::BTreeMap, fmt};

use harmony_transport::redact;
use secrecy::{ExposeSecret, SecretString};

use super::{address::Address, credentials, exec, kubeconfig, pem, tls};

/// How to reach one cluster. Explicit settings override those of a kubeconfig.
#[derive(Clone, Default)]
pub struct Settings {
    /// What messages call the cluster.
    pub name: String,
    /// A kubeconfig file.
    pub config_path: Option<String>,
    /// Kubeconfig files to merge; the first definition of a name wins. All of them must exist.
    pub config_paths: Option<Vec<String>>,
    /// A kubeconfig's text.
    pub config_raw: Option<SecretString>,
    /// The context to use in place of `current-context`.
    pub config_context: Option<String>,
    /// The API server's URL. Without a `config_*` source, no kubeconfig is read.
    pub host: Option<String>,
    /// A bearer token.
    pub token: Option<SecretString>,
    /// The authorities to trust, in PEM.
    pub cluster_ca_certificate: Option<String>,
    /// A client certificate and its intermediates, in PEM.
    pub client_certificate: Option<String>,
    /// The client certificate's key, in PEM.
    pub client_key: Option<SecretString>,
    /// The name to send as SNI and to expect in the server's certificate.
    pub tls_server_name: Option<String>,
    /// An http, https or socks5 proxy. It wins over the environment's proxies and `NO_PROXY`.
    pub proxy_url: Option<String>,
    /// Whether to accept any server certificate.
    pub insecure: Option<bool>,
    /// A credential plugin.
    pub exec: Option<Exec>,
    /// Whether to use the service account of the pod that this process runs in.
    pub in_cluster: bool,
}

/// A program that prints an `ExecCredential`.
#[derive(Clone, Default)]
pub struct Exec {
    /// `client.authentication.k8s.io/v1` or `client.authentication.k8s.io/v1beta1`.
    pub api_version: String,
    /// A path, or a name to look up on `PATH`.
    pub command: String,
    /// Its arguments.
    pub args: Vec<String>,
    /// Variables to add to its environment.
    pub env: BTreeMap<String, String>,
}

/// A setting that is empty, malformed or at odds with another.
#[derive(Clone, Debug, thiserror::Error)]
#[error("`{setting}` {flaw}.")]
pub struct SettingError {
    setting: &'static str,
    flaw: Flaw,
}

impl SettingError {
    /// The field of [`Settings`] to blame.
    pub fn setting(&self) -> &'static str {
        self.setting
    }
}

#[derive(Clone, Debug, thiserror::Error)]
enum Flaw {
    #[error(
        "is empty. Give it a value or leave it out; an empty setting never falls back to another source"
    )]
    Empty,
    #[error("has an empty entry. Give it a path, or remove it")]
    EmptyEntry,
    #[error("cannot be combined with `{0}`. Remove one of them")]
    Conflict(&'static str),
    #[error("needs `{0}`. Set both, or neither")]
    Needs(&'static str),
    #[error(
        "does not say which server it is for. Add `host`, `config_path`, `config_paths` or `config_raw`"
    )]
    NoSource,
    #[error(
        "chooses from a kubeconfig, and `host` alone reads none. Add `config_path`, or remove one of them"
    )]
    NoKubeconfig,
    #[error("holds a kubeconfig's text, not a path. Pass the text as `config_raw`")]
    Content,
    #[error("holds a line break or another character that an HTTP header cannot carry. Remove it")]
    NotHeaderText,
    #[error("is not a DNS name or an IP address. Leave out the scheme and the port")]
    ServerName,
    #[error("has an empty `command`. Name the program that prints the credentials")]
    ExecCommand,
    #[error(
        "needs `api_version` client.authentication.k8s.io/v1 or client.authentication.k8s.io/v1beta1"
    )]
    ExecVersion,
    #[error("has an `env` name that is empty or holds `=`. Correct it")]
    ExecVariable,
    #[error("{0}")]
    Malformed(String),
}

fn refuse(wrong: bool, setting: &'static str, flaw: Flaw) -> Result<(), SettingError> {
    if wrong {
        Err(SettingError { setting, flaw })
    } else {
        Ok(())
    }
}

fn malformed<E: fmt::Display>(setting: &'static str) -> impl FnOnce(E) -> SettingError {
    move |cause| SettingError {
        setting,
        flaw: Flaw::Malformed(cause.to_string()),
    }
}

fn given<const N: usize>(settings: [(&'static str, bool); N]) -> Vec<&'static str> {
    settings
        .into_iter()
        .filter_map(|(name, is_set)| is_set.then_some(name))
        .collect()
}

impl Settings {
    /// Refuses empty, malformed and contradictory settings, without any I/O.
    pub fn check(&self) -> Result<(), SettingError> {
        self.check_empty()?;
        self.check_combination()?;
        self.check_values()
    }

    pub(super) fn kubeconfig_settings(&self) -> Vec<&'static str> {
        given([
            ("config_path", self.config_path.is_some()),
            ("config_paths", self.config_paths.is_some()),
            ("config_raw", self.config_raw.is_some()),
        ])
    }

    pub(super) fn credential_settings(&self) -> Vec<&'static str> {
        given([
            ("token", self.token.is_some()),
            ("client_certificate", self.client_certificate.is_some()),
            ("exec", self.exec.is_some()),
        ])
    }

    fn check_empty(&self) -> Result<(), SettingError> {
        let texts = [
            ("config_path", self.config_path.as_deref()),
            (
                "config_raw",
                self.config_raw.as_ref().map(ExposeSecret::expose_secret),
            ),
            ("config_context", self.config_context.as_deref()),
            ("host", self.host.as_deref()),
            (
                "token",
                self.token.as_ref().map(ExposeSecret::expose_secret),
            ),
            (
                "cluster_ca_certificate",
                self.cluster_ca_certificate.as_deref(),
            ),
            ("client_certificate", self.client_certificate.as_deref()),
            (
                "client_key",
                self.client_key.as_ref().map(ExposeSecret::expose_secret),
            ),
            ("tls_server_name", self.tls_server_name.as_deref()),
            ("proxy_url", self.proxy_url.as_deref()),
        ];
        for (setting, text) in texts {
            refuse(
                text.is_some_and(|text| text.trim().is_empty()),
                setting,
                Flaw::Empty,
            )?;
        }
        let Some(paths) = &self.config_paths else {
            return Ok(());
        };
        refuse(paths.is_empty(), "config_paths", Flaw::Empty)?;
        refuse(
            paths.iter().any(|path| path.trim().is_empty()),
            "config_paths",
            Flaw::EmptyEntry,
        )
    }

    fn check_combination(&self) -> Result<(), SettingError> {
        let (certificate, key) = (self.client_certificate.is_some(), self.client_key.is_some());
        refuse(
            certificate && !key,
            "client_certificate",
            Flaw::Needs("client_key"),
        )?;
        refuse(
            key && !certificate,
            "client_key",
            Flaw::Needs("client_certificate"),
        )?;
        refuse(
            self.token.is_some() && self.exec.is_some(),
            "exec",
            Flaw::Conflict("token"),
        )?;
        let trusts_both = self.insecure == Some(true) && self.cluster_ca_certificate.is_some();
        refuse(
            trusts_both,
            "insecure",
            Flaw::Conflict("cluster_ca_certificate"),
        )?;

        let (kubeconfigs, credentials) = (self.kubeconfig_settings(), self.credential_settings());
        if let [first, second, ..] = kubeconfigs[..] {
            return refuse(true, second, Flaw::Conflict(first));
        }
        let (host, context) = (self.host.is_some(), self.config_context.is_some());
        if self.in_cluster {
            let others = [
                kubeconfigs,
                given([("host", host), ("config_context", context)]),
                credentials,
            ]
            .concat();
            return others.first().map_or(Ok(()), |other| {
                refuse(true, "in_cluster", Flaw::Conflict(other))
            });
        }
        match (kubeconfigs.is_empty(), host, credentials.first()) {
            (true, true, _) => refuse(context, "config_context", Flaw::NoKubeconfig),
            (true, false, Some(credential)) => refuse(true, credential, Flaw::NoSource),
            _ => Ok(()),
        }
    }

    fn check_values(&self) -> Result<(), SettingError> {
        refuse(
            self.config_path.as_deref().is_some_and(redact::is_content),
            "config_path",
            Flaw::Content,
        )?;
        refuse(
            self.config_paths
                .iter()
                .flatten()
                .any(|path| redact::is_content(path)),
            "config_paths",
            Flaw::Content,
        )?;
        if let Some(text) = &self.config_raw {
            kubeconfig::parse(text.expose_secret().as_bytes()).map_err(malformed("config_raw"))?;
        }
        if let Some(host) = &self.host {
            Address::of_server(host, "https").map_err(malformed("host"))?;
        }
        if let Some(url) = &self.proxy_url {
            Address::of_proxy(url).map_err(malformed("proxy_url"))?;
        }
        if let Some(name) = &self.tls_server_name {
            refuse(
                tls::server_name(name).is_none(),
                "tls_server_name",
                Flaw::ServerName,
            )?;
        }
        if let Some(token) = &self.token {
            refuse(
                credentials::bearer(token.expose_secret()).is_none(),
                "token",
                Flaw::NotHeaderText,
            )?;
        }
        if let Some(text) = &self.cluster_ca_certificate {
            pem::certificates(text.as_bytes()).map_err(malformed("cluster_ca_certificate"))?;
        }
        if let (Some(chain), Some(key)) = (&self.client_certificate, &self.client_key) {
            let chain =
                pem::certificates(chain.as_bytes()).map_err(malformed("client_certificate"))?;
            pem::Identity::new(chain, key.expose_secret().as_bytes())
                .map_err(malformed("client_key"))?;
        }
        let Some(plugin) = &self.exec else {
            return Ok(());
        };
        refuse(plugin.command.trim().is_empty(), "exec", Flaw::ExecCommand)?;
        refuse(
            !exec::VERSIONS.contains(&plugin.api_version.as_str()),
            "exec",
            Flaw::ExecVersion,
        )?;
        refuse(
            plugin
                .env
                .keys()
                .any(|name| name.is_empty() || name.contains('=')),
            "exec",
            Flaw::ExecVariable,
        )
    }
}

/// URLs may hold passwords, so they are shown as parsed.
impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let host = self
            .host
            .as_ref()
            .map(|host| Address::of_server(host, "https").map(|url| url.to_string()));
        let proxy = self
            .proxy_url
            .as_ref()
            .map(|url| Address::of_proxy(url).map(|url| url.to_string()));
        f.debug_struct("Settings")
            .field("name", &self.name)
            .field("kubeconfig", &self.kubeconfig_settings())
            .field("config_context", &self.config_context)
            .field("host", &host)
            .field("proxy_url", &proxy)
            .field("credentials", &self.credential_settings())
            .field("in_cluster", &self.in_cluster)
            .finish_non_exhaustive()
    }
}

/// Arguments and variables may hold secrets.
impl fmt::Debug for Exec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Exec")
            .field("command", &self.command)
            .finish_non_exhaustive()
    }
}
