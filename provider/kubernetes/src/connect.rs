//! From a cluster's settings to a client that stays signed in.
//!
//! kubectl is the reference for what a kubeconfig means. kube supplies the kubeconfig's types and
//! the client. Its own sign-in is not used: it runs credential plugins in a way that cannot be
//! cancelled, and it does not save a rotated OIDC refresh token.
//!
//! No error, `Debug` output or tracing event of this module holds a credential or quotes a kubeconfig's text.

mod address;
mod credentials;
mod dial;
mod environment;
mod error;
mod exec;
mod fault;
mod kubeconfig;
mod locked_file;
mod material;
mod oidc;
mod pem;
mod profile;
mod proxy;
mod session;
mod settings;
mod source;
mod spelling;
mod text;
mod tls;
mod transport;

use std::{fmt, sync::Arc};

pub use environment::Environment;
pub use error::ConnectError;
pub use fault::Fault;
pub use settings::{Exec, SettingError, Settings};

use error::Problem;
use profile::Profile;
use transport::Transport;

/// A client for one cluster. Clones share connections and credentials.
#[derive(Clone)]
pub struct Connection {
    /// The cluster's name in the settings.
    pub name: String,
    /// The API server's URL, without user information or a trailing slash.
    pub server: String,
    /// The proxy's URL without user information, if requests go through one.
    pub proxy: Option<String>,
    /// The SHA-256 of the configured authority's DER in hex, or of all of a bundle's certificates in sorted order.
    /// `None` with the system's roots, and where the server is not verified.
    pub authority_sha256: Option<String>,
    /// Takes path-only URIs. It has no read timeout, and repeats a request only after a 401 that renewal can mend.
    pub client: kube::Client,
    transport: Arc<Transport>,
}

impl Settings {
    /// Reads files, but makes no request and runs no credential plugin.
    ///
    /// Settings that name no source use `KUBE_CONFIG_PATH`, then `KUBECONFIG`, then `~/.kube/config`. Only then does
    /// `HARMONY_K8S_CONTEXT` stand in for `config_context`.
    pub async fn connect(&self) -> Result<Connection, ConnectError> {
        self.connect_in(&Environment::of_process()).await
    }

    /// Like [`Self::connect`], with `environment` in place of the process's own.
    pub async fn connect_in(&self, environment: &Environment) -> Result<Connection, ConnectError> {
        let (settings, environment) = (self.clone(), environment.clone());
        tokio::task::spawn_blocking(move || open(&settings, &environment))
            .await
            .unwrap_or_else(|_| Err(ConnectError::new(&self.name, None, Problem::Interrupted)))
    }
}

fn open(settings: &Settings, environment: &Environment) -> Result<Connection, ConnectError> {
    let name = &settings.name;
    let profile = Profile::resolve(settings, environment)
        .map_err(|problem| ConnectError::new(name, None, problem))?;
    let server = profile.server.to_string();
    let transport = Transport::new(profile, environment)
        .map_err(|problem| ConnectError::new(name, Some(server.clone()), problem))?;
    let transport = Arc::new(transport);
    let proxy = transport.dialer().proxy().map(ToString::to_string);
    tracing::debug!(cluster = name, server, proxy, "configured a cluster");

    let sender = Arc::clone(&transport);
    let service = tower::service_fn(move |request| Arc::clone(&sender).send(request));
    Ok(Connection {
        name: name.clone(),
        server,
        proxy,
        authority_sha256: transport.dialer().authority_sha256(),
        client: kube::Client::new(service, "default"),
        transport,
    })
}

impl Connection {
    /// For an error that is not an API answer (DNS, refused, reset, TLS, proxy, credential plugin): what happened,
    /// whether a retry can help, and which setting to fix.
    pub fn explain(&self, error: &kube::Error) -> Fault {
        fault::explain(error, &self.transport)
    }

    /// For a request that the caller gave up on: blames the credential plugin if that is what it was waiting for.
    pub fn explain_silence(&self) -> Fault {
        fault::explain_silence(&self.transport)
    }

    /// Which setting or kubeconfig user holds the credentials, as advice for a 401.
    pub fn credentials_advice(&self) -> String {
        fault::credentials_advice(&self.transport)
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connection")
            .field("name", &self.name)
            .field("server", &self.server)
            .finish_non_exhaustive()
    }
}
