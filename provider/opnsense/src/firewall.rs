//! A firewall, and how to reach it.

use crate::interfaces::Interfaces;
use crate::pair::Pair;
use crate::settings::{Essentials, SettingError, Settings, wrong};
use crate::shared_reads::SharedReads;
use crate::transaction::Queue;
use crate::{Error, ErrorKind, tls};
use harmony_transport::tls::{Authorities, Verifier};
use reqwest::{Client, redirect};
use secrecy::SecretString;
use std::net::IpAddr;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use tokio::sync::OnceCell;

/// Less than the two minutes after which the firewall gives up on a stuck reload and answers "ok".
pub(crate) const REQUEST_TIMEOUT: Duration = Duration::from_secs(100);

/// The addresses of this machine's connection to a firewall, or to the proxy before it.
#[derive(Clone, Copy)]
pub(crate) struct ConnectionEnds {
    pub local: IpAddr,
    pub remote: IpAddr,
}

/// A firewall, shared by all operations.
pub struct Firewall {
    /// Its name in the configuration.
    pub name: String,
    /// The origin of its web GUI.
    pub url: String,
    pub(crate) allow_pending_changes: bool,
    pub(crate) queue: Queue,
    pub(crate) shared_reads: SharedReads,
    pub(crate) url_port: u16,
    /// The port on which its web GUI listens. That is `url_port`, unless the user has said otherwise.
    pub(crate) gui_port: u16,
    /// Set by its first answer.
    pub(crate) connection: OnceLock<Option<ConnectionEnds>>,
    /// This machine's address as the firewall sees it, if the user has said.
    pub(crate) client_address: Option<IpAddr>,
    /// `None` unless the user has said whether changes go on to a peer.
    pub(crate) ha_sync: Option<bool>,
    /// Its settings as a node of a pair, or why the key cannot read them.
    pub(crate) pair: OnceCell<Result<Pair, ErrorKind>>,
    /// Its interfaces as they were first read. Only warnings rely on them.
    pub(crate) known_interfaces: OnceCell<Interfaces>,
    /// Whether its actions are spelled `del_server` only.
    pub(crate) snake_case: AtomicBool,
    /// Ends the sentence about a failed connection, if a proxy may be the cause.
    pub(crate) proxy_hint: Option<&'static str>,
    pub(crate) client: Client,
    pub(crate) api_key: SecretString,
    pub(crate) api_secret: SecretString,
    pub(crate) verifier: Arc<Verifier>,
}

impl Settings {
    /// Completes the settings from the environment. Makes no request.
    pub fn connect(&self) -> Result<Arc<Firewall>, SettingError> {
        let settings = self.clone().completed(|name| std::env::var(name).ok());
        settings.check()?;
        let Essentials {
            url,
            api_key,
            api_secret,
        } = settings.essentials()?;
        let verifier = Verifier::new(tls::trust(&settings, Authorities::of_system)?);
        let tls = verifier
            .client_config()
            .map_err(|error| wrong("url", error.to_string()))?;
        let builder = Client::builder()
            .tls_backend_preconfigured(tls)
            .redirect(redirect::Policy::none());
        let builder = builder
            .connect_timeout(Duration::from_secs(5))
            .timeout(REQUEST_TIMEOUT);
        let client = settings
            .proxy()?
            .into_iter()
            .fold(builder, reqwest::ClientBuilder::proxy)
            .build();
        let is_set = |name: &str| std::env::var_os(name).is_some_and(|value| !value.is_empty());
        let proxy_hint = match settings.proxy_url {
            Some(_) => Some(", through the proxy in `proxy_url`"),
            None => ["HTTPS_PROXY", "https_proxy", "ALL_PROXY", "all_proxy"]
                .into_iter()
                .any(is_set)
                .then_some(", through the proxy in HTTPS_PROXY or ALL_PROXY unless NO_PROXY covers the firewall"),
        };
        let url_port = url.port_or_known_default().unwrap_or(443);
        Ok(Arc::new(Firewall {
            proxy_hint,
            name: settings.name,
            url: url.as_str().trim_end_matches('/').to_owned(),
            allow_pending_changes: settings.allow_pending_changes,
            queue: Queue::default(),
            shared_reads: SharedReads::default(),
            url_port,
            gui_port: settings.gui_port.unwrap_or(url_port),
            connection: OnceLock::new(),
            client_address: settings.client_address,
            ha_sync: settings.ha_sync,
            pair: OnceCell::new(),
            known_interfaces: OnceCell::new(),
            snake_case: AtomicBool::new(false),
            client: client.map_err(|error| wrong("url", error.to_string()))?,
            api_key,
            api_secret,
            verifier,
        }))
    }
}

impl Firewall {
    /// `None` until it has answered.
    pub(crate) fn connection_ends(&self) -> Option<ConnectionEnds> {
        self.connection.get().copied().flatten()
    }

    /// Adds this firewall's name and URL to `kind`.
    pub fn error(&self, kind: ErrorKind) -> Error {
        Error {
            firewall: self.name.clone(),
            url: self.url.clone(),
            kind: Box::new(kind),
            field_ref: None,
            rollback_outcome: None,
        }
    }
}
