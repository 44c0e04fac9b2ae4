//! A firewall, and one operation's requests to it.

use crate::settings::{SettingError, Settings, wrong};
use crate::tls::{Trust, Verifier};
use crate::transaction::Queue;
use crate::{Error, Trouble};
use reqwest::{Client, Url, header, redirect};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value as Json;
use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

/// How long a read, or a firewall that has never answered, is retried.
const SHORT_PATIENCE: Duration = Duration::from_secs(10);
/// Less than the two minutes after which the firewall gives up on a stuck reload and answers "ok".
const REQUEST_TIMEOUT: Duration = Duration::from_secs(100);

/// A firewall, shared by all operations.
pub struct Firewall {
    /// Its name in the configuration.
    pub name: String,
    /// The origin of its web GUI.
    pub url: String,
    pub(crate) allow_pending_changes: bool,
    pub(crate) queue: Queue,
    /// The port of the web GUI and, once it has answered, its address.
    pub(crate) gui: (u16, OnceLock<Option<IpAddr>>),
    /// Whether its actions are spelled `del_server` only.
    pub(crate) snake_case: AtomicBool,
    /// Ends the sentence about a failed connection, if a proxy may be the cause.
    proxy_hint: Option<&'static str>,
    client: Client,
    credentials: (SecretString, SecretString),
    verifier: Arc<Verifier>,
}

/// What tells one firewall from another for a key that may read nothing but one service.
#[derive(Clone, Debug, PartialEq)]
pub struct Identity {
    /// Its URL.
    pub url: String,
    /// The SHA-256 of its certificate.
    pub certificate: String,
}

impl Settings {
    /// Completes the settings from the environment. Makes no request.
    pub fn connect(&self) -> Result<Arc<Firewall>, SettingError> {
        let settings = self.clone().completed(|name| std::env::var(name).ok());
        settings.check()?;
        let (url, key, secret): (Url, _, _) = settings.essentials()?;
        let (verifier, tls) =
            Verifier::new(Trust::from(&settings)?).map_err(|error| wrong("url", error.to_string()))?;
        let builder = Client::builder().tls_backend_preconfigured(tls).redirect(redirect::Policy::none());
        let builder = builder.connect_timeout(Duration::from_secs(5)).timeout(REQUEST_TIMEOUT);
        let client = settings.proxy()?.into_iter().fold(builder, reqwest::ClientBuilder::proxy).build();
        let is_set = |name: &str| std::env::var_os(name).is_some_and(|value| !value.is_empty());
        let proxy_hint = match settings.proxy_url {
            Some(_) => Some(", through the proxy in `proxy_url`"),
            None => ["HTTPS_PROXY", "https_proxy", "ALL_PROXY", "all_proxy"]
                .into_iter()
                .any(is_set)
                .then_some(", through the proxy in HTTPS_PROXY or ALL_PROXY unless NO_PROXY covers the firewall"),
        };
        Ok(Arc::new(Firewall {
            proxy_hint,
            name: settings.name,
            url: url.as_str().trim_end_matches('/').to_owned(),
            allow_pending_changes: settings.allow_pending_changes,
            queue: Queue::default(),
            gui: (url.port_or_known_default().unwrap_or(443), OnceLock::new()),
            snake_case: AtomicBool::new(false),
            client: client.map_err(|error| wrong("url", error.to_string()))?,
            credentials: (key, secret),
            verifier,
        }))
    }
}

impl Firewall {
    /// Who answered last.
    pub fn identity(&self) -> Identity {
        Identity { url: self.url.clone(), certificate: self.verifier.presented().sha256 }
    }

    /// A session that gives up on passing faults after ten seconds.
    pub fn reading(self: &Arc<Self>, stop: &CancellationToken) -> Session {
        Session { patient: false, ..self.changing(stop, 2 * REQUEST_TIMEOUT) }
    }

    /// A session that retries passing faults until `timeout` has run out.
    pub(crate) fn changing(self: &Arc<Self>, stop: &CancellationToken, timeout: Duration) -> Session {
        Session { firewall: self.clone(), stop: stop.clone(), deadline: Instant::now() + timeout, patient: true }
    }

    /// A trouble as an error of this firewall.
    pub fn error(&self, trouble: Trouble) -> Error {
        Error {
            firewall: self.name.clone(),
            url: self.url.clone(),
            trouble: Box::new(trouble),
            culprit: None,
            aftermath: None,
        }
    }
}

/// One operation's access to a firewall.
pub struct Session {
    /// The firewall.
    pub firewall: Arc<Firewall>,
    pub(crate) stop: CancellationToken,
    deadline: Instant,
    patient: bool,
}

/// The privilege that a path needs, and what its absence means.
fn requirements(path: &str) -> (&'static str, &'static str) {
    match path.split('/').next() {
        Some("haproxy") => (
            "\"Services: HAProxy\" (page-services-haproxy)",
            "Install the plugin os-haproxy under System > Firmware > Plugins. If it is there, check `url`.",
        ),
        Some("dnsmasq") => (
            "\"Services: Dnsmasq DNS/DHCP: Settings\" (page-services-dnsforwarder)",
            "The firewall is too old: upgrade to OPNsense 25.7 or newer. If it is that already, check `url`.",
        ),
        _ => ("\"Diagnostics: Configuration History\" (page-diagnostics-configurationhistory)", "Check `url`."),
    }
}

impl Session {
    /// Runs `work` unless Ctrl-C or the deadline comes first.
    pub(crate) async fn bounded<T>(&self, work: impl Future<Output = T>) -> Result<T, Trouble> {
        tokio::select! {
            biased;
            () = self.stop.cancelled() => Err(Trouble::Interrupted),
            () = sleep_until(self.deadline) => Err(Trouble::TimedOut),
            result = work => Ok(result),
        }
    }

    pub(crate) async fn pause(&self, duration: Duration) -> Result<(), Trouble> {
        self.bounded(sleep(duration)).await
    }

    fn unreachable(&self, error: &reqwest::Error) -> Trouble {
        let presented = self.firewall.verifier.presented();
        if let Some(why) = presented.refusal.filter(|_| error.is_connect()) {
            return Trouble::Untrusted { why, sha256: presented.sha256 };
        }
        let root = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source()).last();
        let cause = root.map(ToString::to_string).unwrap_or_default();
        Trouble::Unreachable(cause + self.firewall.proxy_hint.filter(|_| error.is_connect()).unwrap_or_default())
    }

    /// One attempt: a POST if there is a body, and otherwise a GET, which must not claim to carry JSON.
    pub(crate) async fn attempt(&self, path: &str, body: Option<&Json>) -> Result<Vec<u8>, Trouble> {
        let Firewall { client, url, credentials: (key, secret), .. } = &*self.firewall;
        let url = format!("{url}/api/{path}");
        let request = match body {
            Some(body) => client.post(url).header(header::CONTENT_TYPE, "application/json").body(body.to_string()),
            None => client.get(url),
        };
        let exchange = async {
            let response = request.basic_auth(key.expose_secret(), Some(secret.expose_secret())).send().await?;
            self.firewall.gui.1.get_or_init(|| response.remote_addr().map(|address| address.ip()));
            let location = response.headers().get(header::LOCATION).and_then(|to| to.to_str().ok()).map(str::to_owned);
            Ok((response.status().as_u16(), location, response.bytes().await?))
        };
        let (status, location, answer) = self.bounded(exchange).await?.map_err(|error| self.unreachable(&error))?;
        tracing::debug!(firewall = self.firewall.name, "/api/{path}: {status}");
        if status == 200 {
            return Ok(answer.into());
        }
        let ((privilege, advice), path) = (requirements(path), format!("/api/{path}"));
        let complaint: Json = serde_json::from_slice(&answer).unwrap_or_default();
        let (title, message) =
            (complaint["errorTitle"].as_str(), complaint["errorMessage"].as_str().unwrap_or_default());
        Err(match (status, title) {
            (300..=399, _) => Trouble::Redirected(location.unwrap_or_default()),
            (401, _) => Trouble::BadKey,
            (403, _) => Trouble::Forbidden { path, privilege },
            (404, _) if complaint.is_object() => Trouble::NoEndpoint { path, advice },
            (500, _) if message.contains("user-config-readonly") => Trouble::ReadOnly,
            (500, Some(title)) => Trouble::Refused(path, format!("{title} {}", message.trim())),
            (408 | 429 | 500.., _) => Trouble::Busy(status, path),
            _ => Trouble::NotTheApi(format!("{path} (HTTP {status})")),
        })
    }

    /// Sends a request that is safe to repeat, again after each passing fault.
    pub(crate) async fn send(&self, path: &str, body: Option<&Json>) -> Result<Vec<u8>, Trouble> {
        let (started, mut pause) = (Instant::now(), Duration::from_millis(100));
        loop {
            let trouble = match self.attempt(path, body).await {
                Err(trouble) if trouble.is_passing() => trouble,
                settled => return settled,
            };
            let is_patient = self.patient && self.firewall.gui.1.get().is_some();
            if !is_patient && started.elapsed() >= SHORT_PATIENCE || Instant::now() + 2 * pause >= self.deadline {
                return Err(trouble);
            }
            tracing::info!(firewall = self.firewall.name, "will try /api/{path} again: {trouble}");
            self.pause(pause).await?;
            pause = Duration::from_secs(2).min(pause * 2);
        }
    }

    /// As [`Session::send`], for the text in one field of the answer.
    pub(crate) async fn text(&self, path: &str, body: Option<&Json>, field: &str) -> Result<String, Trouble> {
        let answer: Json = serde_json::from_slice(&self.send(path, body).await?).unwrap_or_default();
        answer[field].as_str().map(str::to_owned).ok_or_else(|| Trouble::NotTheApi(format!("/api/{path}")))
    }

    /// Posts to an action on items, such as `del` and `Server`, in whichever spelling the firewall knows.
    pub(crate) async fn item_action(
        &self,
        module: &str,
        [verb, noun]: [&str; 2],
        uuids: &str,
        body: &Json,
    ) -> Result<String, Trouble> {
        let post = async |snake_case: bool| {
            let action = if snake_case { format!("{verb}_{}", noun.to_lowercase()) } else { format!("{verb}{noun}") };
            self.text(&format!("{module}/settings/{action}/{uuids}"), Some(body), "result").await
        };
        let snake_case = self.firewall.snake_case.load(Relaxed);
        match post(snake_case).await {
            Err(Trouble::NoEndpoint { .. }) => {
                post(!snake_case).await.inspect(|_| self.firewall.snake_case.store(!snake_case, Relaxed))
            }
            answer => answer,
        }
    }

    /// The newest revision of `config.xml`. It holds every secret of the firewall.
    pub async fn download_config(&self) -> Result<Vec<u8>, Error> {
        self.send("core/backup/download/this", None).await.map_err(|trouble| self.firewall.error(trouble))
    }
}
