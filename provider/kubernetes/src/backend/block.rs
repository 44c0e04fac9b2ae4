//! The provider's `kubernetes` block.

use crate::Cluster;
use crate::connect::{self, Settings};
use crate::types::Host;
use harmony_engine::ConnectionBlock;
use harmony_engine::types::Secret;
use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;
use tfplugin::{Diagnostic, Model};

/// One cluster. The [authentication guide](guides/authentication.md) says how these settings combine.
#[derive(Clone, Model, Default)]
pub struct KubernetesBlock {
    /// What resources call it in `cluster`. Resources that name none use a sole block, or the one called
    /// `default`. Default: `"default"`.
    pub name: Option<String>,
    /// The domain under which this cluster's routes are published.
    pub public_domain: Option<Host>,
    /// A kubeconfig file.
    pub config_path: Option<String>,
    /// Kubeconfig files, merged as kubectl merges `KUBECONFIG`.
    pub config_paths: Option<Vec<String>>,
    /// The text of a kubeconfig.
    pub config_raw: Option<Secret>,
    /// The context to use instead of the kubeconfig's current one.
    pub config_context: Option<String>,
    /// The API server's URL.
    pub host: Option<String>,
    /// A bearer token.
    pub token: Option<Secret>,
    /// The CA that signed the server's certificate, in PEM.
    pub cluster_ca_certificate: Option<String>,
    /// A client certificate, in PEM.
    pub client_certificate: Option<String>,
    /// Its key, in PEM.
    pub client_key: Option<Secret>,
    /// The name to expect in the server's certificate, if not the host's.
    pub tls_server_name: Option<String>,
    /// An `http`, `https` or `socks5` proxy. It wins over `HTTPS_PROXY` and `NO_PROXY`.
    pub proxy_url: Option<String>,
    /// Skips the check of the server's certificate.
    pub insecure: Option<bool>,
    /// Uses the service account of the pod in which the CLI runs.
    pub in_cluster: Option<bool>,
    /// Set this during a disaster, while the cluster does not answer. Its resources then keep their
    /// state and are not changed, so that an apply can go on elsewhere. See
    /// [a lost cluster](guides/lifecycle.md#a-lost-cluster).
    pub lost: Option<bool>,
    #[tf(block)]
    exec: Option<Exec>,
}

/// A credential plugin. It runs again whenever its credentials expire.
#[derive(Clone, Model)]
struct Exec {
    /// `client.authentication.k8s.io/v1` or `client.authentication.k8s.io/v1beta1`.
    pub api_version: String,
    /// The program.
    pub command: String,
    /// Its arguments.
    pub args: Vec<String>,
    /// Variables added to its environment.
    pub env: BTreeMap<String, String>,
}

impl KubernetesBlock {
    /// What stands for a block when there is none.
    pub fn from_environment() -> Result<Self, Diagnostic> {
        let domain = std::env::var("HARMONY_PUBLIC_DOMAIN")
            .ok()
            .filter(|domain| !domain.is_empty());
        let public_domain = domain.map(|domain| domain.parse()).transpose();
        let invalid =
            |error| Diagnostic::error("Invalid HARMONY_PUBLIC_DOMAIN", format!("{error}"));
        Ok(Self {
            public_domain: public_domain.map_err(invalid)?,
            ..Self::default()
        })
    }

    fn into_settings(self, name: String) -> Settings {
        let exec = |Exec {
                        api_version,
                        command,
                        args,
                        env,
                    }| connect::Exec {
            api_version,
            command,
            args,
            env,
        };
        Settings {
            name,
            config_path: self.config_path,
            config_paths: self.config_paths,
            config_raw: self.config_raw.map(Into::into),
            config_context: self.config_context,
            host: self.host,
            token: self.token.map(Into::into),
            cluster_ca_certificate: self.cluster_ca_certificate,
            client_certificate: self.client_certificate,
            client_key: self.client_key.map(Into::into),
            tls_server_name: self.tls_server_name,
            proxy_url: self.proxy_url,
            insecure: self.insecure,
            exec: self.exec.map(exec),
            in_cluster: self.in_cluster.unwrap_or_default(),
        }
    }
}

impl ConnectionBlock for KubernetesBlock {
    const BLOCK: &'static str = "kubernetes";
    const NOUN: &'static str = "cluster";
    type Handle = Cluster;

    fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    fn check(&self, name: &str) -> Result<(), (&'static str, impl Display)> {
        self.clone()
            .into_settings(name.to_owned())
            .check()
            .map_err(|error| (error.setting(), error))
    }

    async fn connect(&self, name: &str) -> Result<Arc<Cluster>, impl Display> {
        self.clone()
            .into_settings(name.to_owned())
            .connect()
            .await
            .map(Cluster::new)
    }

    fn url(cluster: &Cluster) -> &str {
        &cluster.connection.server
    }
}
