//! One operation's requests to a firewall.

use crate::firewall::{ConnectionEnds, REQUEST_TIMEOUT};
use crate::{Error, ErrorKind, Firewall, Kind, tls};
use harmony_transport::{Limits, Outage, Retry, Retryable, Stopped};
use heck::ToSnakeCase;
use hyper_util::client::legacy::connect::HttpInfo;
use reqwest::header;
use secrecy::ExposeSecret;
use serde::de::DeserializeOwned;
use serde_json::Value as Json;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

/// How long a read, or a firewall that has never answered, is retried.
const SHORT_RETRY_BUDGET: Duration = Duration::from_secs(10);

/// One operation's access to a firewall.
pub struct Session {
    /// The firewall.
    pub firewall: Arc<Firewall>,
    pub(crate) stop: CancellationToken,
    deadline: Instant,
    retries_until_deadline: bool,
}

impl Firewall {
    /// A session that gives up on transient faults after ten seconds.
    pub fn reading(self: &Arc<Self>, stop: &CancellationToken) -> Session {
        Session {
            retries_until_deadline: false,
            ..self.changing(stop, 2 * REQUEST_TIMEOUT)
        }
    }

    /// A session that retries transient faults until `timeout` has run out.
    pub(crate) fn changing(
        self: &Arc<Self>,
        stop: &CancellationToken,
        timeout: Duration,
    ) -> Session {
        Session {
            firewall: self.clone(),
            stop: stop.clone(),
            deadline: Instant::now() + timeout,
            retries_until_deadline: true,
        }
    }
}

impl From<Stopped> for ErrorKind {
    fn from(stopped: Stopped) -> Self {
        match stopped {
            Stopped::Interrupted => Self::Interrupted,
            Stopped::TimedOut => Self::TimedOut,
        }
    }
}

impl Retryable for ErrorKind {
    fn is_transient(&self) -> bool {
        ErrorKind::is_transient(self)
    }
}

/// The privileges for the paths that belong to no service.
const PRIVILEGES: [(&str, &str); 5] = [
    (
        "core/backup/",
        "\"Diagnostics: Configuration History\" (page-diagnostics-configurationhistory)",
    ),
    (
        "core/hasync/",
        "\"System: High Availability\" (page-system-hasync)",
    ),
    (
        "core/hasync_status/",
        "\"Status: HA backup\" (page-status-habackup)",
    ),
    (
        "interfaces/overview/",
        "\"Status: Interfaces\" (page-status-interfaces)",
    ),
    (
        "diagnostics/system/",
        "\"Lobby: Dashboard\" (page-system-login-logout)",
    ),
];

/// The privilege that a path needs, and what its absence means.
fn requirements(path: &str) -> (&'static str, &'static str) {
    if let Some(service) = crate::service::at_path(path) {
        return (service.privilege, service.missing_advice);
    }
    let found = PRIVILEGES.iter().find(|(start, _)| path.starts_with(start));
    (found.map_or("", |(_, privilege)| privilege), "Check `url`.")
}

impl Session {
    fn limits(&self) -> Limits<'_> {
        Limits {
            stop: &self.stop,
            deadline: self.deadline,
        }
    }

    /// Runs `work` unless Ctrl-C or the deadline comes first.
    pub(crate) async fn bounded<T>(&self, work: impl Future<Output = T>) -> Result<T, ErrorKind> {
        Ok(self.limits().run(work).await?)
    }

    pub(crate) async fn pause(&self, duration: Duration) -> Result<(), ErrorKind> {
        self.bounded(sleep(duration)).await
    }

    fn unreachable(&self, error: &reqwest::Error) -> ErrorKind {
        if error.is_connect()
            && let Some(refusal) = tls::refusal(&self.firewall.verifier)
        {
            return refusal;
        }
        let root = std::iter::successors(Some(error as &dyn std::error::Error), |error| {
            error.source()
        })
        .last();
        let mut cause = root.map(ToString::to_string).unwrap_or_default();
        if error.is_connect() {
            cause.extend(self.firewall.proxy_hint);
        }
        ErrorKind::Unreachable(cause)
    }

    /// One attempt: a POST if there is a body, and otherwise a GET, which must not claim to carry JSON.
    pub(crate) async fn attempt(
        &self,
        path: &str,
        body: Option<&Json>,
    ) -> Result<Vec<u8>, ErrorKind> {
        let Firewall {
            client,
            url,
            api_key,
            api_secret,
            ..
        } = &*self.firewall;
        let url = format!("{url}/api/{path}");
        let request = match body {
            Some(body) => client
                .post(url)
                .header(header::CONTENT_TYPE, "application/json")
                .body(body.to_string()),
            None => client.get(url),
        };
        let _invalidation = body.map(|_| self.firewall.shared_reads.invalidate_on_drop());
        let exchange = async {
            let response = request
                .basic_auth(api_key.expose_secret(), Some(api_secret.expose_secret()))
                .send()
                .await?;
            self.firewall.connection.get_or_init(|| {
                let ends = response.extensions().get::<HttpInfo>();
                ends.map(|ends| ConnectionEnds {
                    local: ends.local_addr().ip().to_canonical(),
                    remote: ends.remote_addr().ip().to_canonical(),
                })
            });
            let location = response
                .headers()
                .get(header::LOCATION)
                .and_then(|to| to.to_str().ok())
                .map(str::to_owned);
            Ok((
                response.status().as_u16(),
                location,
                response.bytes().await?,
            ))
        };
        let (status, location, answer) = self
            .bounded(Box::pin(exchange))
            .await?
            .map_err(|error| self.unreachable(&error))?;
        tracing::debug!(firewall = self.firewall.name, "/api/{path}: {status}");
        if status == 200 {
            return Ok(answer.into());
        }
        let ((privilege, advice), path) = (requirements(path), format!("/api/{path}"));
        let complaint: Json = serde_json::from_slice(&answer).unwrap_or_default();
        let (title, message) = (
            complaint["errorTitle"].as_str(),
            complaint["errorMessage"].as_str().unwrap_or_default(),
        );
        Err(match (status, title) {
            (300..=399, _) => ErrorKind::Redirected(location.unwrap_or_default()),
            (401, _) => ErrorKind::BadKey,
            (403, _) => ErrorKind::Forbidden { path, privilege },
            (404, _) if complaint.is_object() => ErrorKind::NoEndpoint { path, advice },
            (500, _) if message.contains("user-config-readonly") => ErrorKind::ReadOnly,
            (500, Some(title)) => ErrorKind::Refused(path, format!("{title} {}", message.trim())),
            (408 | 429 | 500.., _) => ErrorKind::Busy(status, path),
            _ => ErrorKind::NotTheApi(format!("{path} (HTTP {status})")),
        })
    }

    /// Sends a request that is safe to repeat, again after each transient fault.
    pub(crate) async fn send(&self, path: &str, body: Option<&Json>) -> Result<Vec<u8>, ErrorKind> {
        let retry = Retry {
            limits: self.limits(),
            outage: &Outage::default(),
            target: &self.firewall.name,
            action: &format!("call /api/{path}"),
        };
        let budget = || {
            let has_answered = self.firewall.connection.get().is_some();
            if self.retries_until_deadline && has_answered {
                None
            } else {
                Some(SHORT_RETRY_BUDGET)
            }
        };
        let attempt = || async { Ok(self.attempt(path, body).await?) };
        // Boxed, because every caller's future would otherwise hold this large one, and a debug build copies each.
        Box::pin(retry.run(budget, attempt)).await
    }

    /// As [`Session::send`], for an answer of a known shape. The error does not quote it, since it may hold a secret.
    pub(crate) async fn json<T: DeserializeOwned>(
        &self,
        path: &str,
        body: Option<&Json>,
    ) -> Result<T, ErrorKind> {
        serde_json::from_slice(&self.send(path, body).await?)
            .map_err(|_| ErrorKind::NotTheApi(format!("/api/{path}")))
    }

    /// As [`Session::send`], for the text in one field of the answer.
    pub(crate) async fn text(
        &self,
        path: &str,
        body: Option<&Json>,
        field: &str,
    ) -> Result<String, ErrorKind> {
        let answer: Json =
            serde_json::from_slice(&self.send(path, body).await?).unwrap_or_default();
        answer[field]
            .as_str()
            .map(str::to_owned)
            .ok_or_else(|| ErrorKind::NotTheApi(format!("/api/{path}")))
    }

    /// Posts to an action on items, such as `del`, in whichever spelling the firewall knows.
    pub(crate) async fn item_action(
        &self,
        verb: &str,
        kind: &Kind,
        uuids: &str,
        body: &Json,
    ) -> Result<String, ErrorKind> {
        let post = async |snake_case: bool| {
            let mut action = format!("{verb}{}", kind.route);
            if snake_case {
                action = action.to_snake_case();
            }
            let path = format!("{}/{action}/{uuids}", kind.service.info().controller);
            self.text(&path, Some(body), "result").await
        };
        let snake_case = self.firewall.snake_case.load(Relaxed);
        match post(snake_case).await {
            Err(ErrorKind::NoEndpoint { .. }) => post(!snake_case)
                .await
                .inspect(|_| self.firewall.snake_case.store(!snake_case, Relaxed)),
            answer => answer,
        }
    }

    /// The newest revision of `config.xml`. It holds every secret of the firewall.
    pub async fn download_config(&self) -> Result<Vec<u8>, Error> {
        self.send("core/backup/download/this", None)
            .await
            .map_err(|kind| self.firewall.error(kind))
    }
}
