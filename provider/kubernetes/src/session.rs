//! One operation's use of a cluster: its deadline, its retries and Ctrl-C.

use crate::connect::Connection;
use crate::discovery::Discovered;
use crate::listing::Listings;
use crate::{Error, ErrorKind};
use base64::Engine;
use bytes::Bytes;
use http::{Method, header};
use http_body_util::BodyExt;
use kube::core::Status;
use serde_json::Value as Json;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

/// How long a read retries transient faults.
const READ_RETRY_BUDGET: Duration = Duration::from_secs(10);
/// How long a change retries a server that has never answered: more likely a wrong address than a restart.
const FIRST_CONTACT_RETRY_BUDGET: Duration = Duration::from_secs(30);
/// Longer than the API server gives its admission webhooks.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(35);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// A cluster, and what this process has learned about it. It is shared by all operations.
pub struct Cluster {
    /// How to reach it.
    pub connection: Connection,
    pub(crate) discovered: Discovered,
    pub(crate) listings: Listings,
    has_answered: AtomicBool,
    /// Shared, so that a hundred resources do not each sit out the same outage.
    failing_since: Mutex<Option<Instant>>,
}

impl Cluster {
    /// Makes no request.
    pub fn new(connection: Connection) -> Arc<Self> {
        let (discovered, listings, has_answered, failing_since) = Default::default();
        Arc::new(Self {
            connection,
            discovered,
            listings,
            has_answered,
            failing_since,
        })
    }

    /// A session that gives up on transient faults after ten seconds.
    pub fn reading(self: &Arc<Self>, stop: &CancellationToken) -> Session {
        Session {
            retry_budget: Some(READ_RETRY_BUDGET),
            ..self.changing(stop, Duration::from_secs(300))
        }
    }

    /// A [reading](Self::reading) session that, once many objects of a kind were asked for, takes those with `label` from a
    /// list up to a minute old. So nothing may be written on its word.
    pub fn refreshing(self: &Arc<Self>, stop: &CancellationToken, label: &'static str) -> Session {
        Session {
            lists_by: Some(label),
            ..self.reading(stop)
        }
    }

    /// A session that retries transient faults until `timeout` has run out.
    pub fn changing(self: &Arc<Self>, stop: &CancellationToken, timeout: Duration) -> Session {
        let deadline = Instant::now() + timeout;
        Session {
            cluster: self.clone(),
            stop: stop.clone(),
            deadline,
            retry_budget: None,
            lists_by: None,
            concealed: Arc::default(),
        }
    }
}

/// One operation's access to a cluster.
pub struct Session {
    /// The cluster.
    pub cluster: Arc<Cluster>,
    pub(crate) stop: CancellationToken,
    pub(crate) deadline: Instant,
    retry_budget: Option<Duration>,
    pub(crate) lists_by: Option<&'static str>,
    concealed: Arc<Mutex<Vec<String>>>,
}

/// A request's body and its media type.
pub(crate) type Payload<'a> = Option<(&'static str, &'a Json)>;

/// An answer, or a failure with the pause that the server asked for.
type Attempt = Result<Bytes, (ErrorKind, Duration)>;

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The server reads an apply as YAML, which refuses some characters that JSON need not escape, and takes others for line breaks.
fn encode(body: &Json) -> Vec<u8> {
    let is_special = |c: char| {
        c.is_control()
            || matches!(
                c,
                '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}'
            )
    };
    let text = body.to_string();
    if !text.contains(is_special) {
        return text.into_bytes();
    }
    text.chars()
        .map(|c| {
            if is_special(c) {
                format!("\\u{:04x}", u32::from(c))
            } else {
                c.into()
            }
        })
        .collect::<String>()
        .into_bytes()
}

impl Session {
    /// The cluster's name in the configuration.
    pub fn cluster_name(&self) -> &str {
        &self.cluster.connection.name
    }

    /// A few more seconds without retries, to find out how this session ended.
    pub fn afterwards(&self) -> Self {
        let brief = self.cluster.changing(&self.stop, Duration::from_secs(5));
        Self {
            retry_budget: Some(Duration::ZERO),
            concealed: self.concealed.clone(),
            ..brief
        }
    }

    /// As [`Session::afterwards`], with retries: for what goes into the state.
    pub fn winding_up(&self) -> Self {
        Self {
            retry_budget: Some(READ_RETRY_BUDGET / 2),
            deadline: Instant::now() + READ_RETRY_BUDGET,
            ..self.afterwards()
        }
    }

    /// One second without retries that Ctrl-C does not end, for a last write after a failure.
    pub fn after_interrupt(&self) -> Self {
        Self {
            stop: CancellationToken::new(),
            deadline: Instant::now() + Duration::from_secs(1),
            ..self.afterwards()
        }
    }

    /// Keeps `secret` out of this session's errors and logs, should the cluster echo it.
    pub fn conceal(&self, secret: &str) {
        let mut concealed = lock(&self.concealed);
        // Hiding anything shorter would garble ordinary words, and thereby give it away.
        if secret.len() >= 4 && !concealed.iter().any(|known| known == secret) {
            concealed.extend([
                secret.to_owned(),
                base64::engine::general_purpose::STANDARD.encode(secret),
            ]);
            concealed.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        }
    }

    pub(crate) fn redact(&self, text: &str) -> String {
        lock(&self.concealed)
            .iter()
            .fold(text.to_owned(), |text, secret| {
                text.replace(secret, "(masked)")
            })
    }

    pub(crate) fn error(&self, action: &str, kind: ErrorKind) -> Error {
        let Connection { name, server, .. } = &self.cluster.connection;
        Error {
            cluster: name.clone(),
            server: server.clone(),
            action: action.to_owned(),
            kind: Box::new(kind),
        }
    }

    /// Runs `work` unless Ctrl-C or the deadline comes first.
    pub(crate) async fn bounded<T>(&self, work: impl Future<Output = T>) -> Result<T, ErrorKind> {
        tokio::select! {
            biased;
            () = self.stop.cancelled() => Err(ErrorKind::Interrupted),
            () = sleep_until(self.deadline) => Err(ErrorKind::TimedOut),
            result = work => Ok(result),
        }
    }

    pub(crate) fn classify(&self, error: kube::Error) -> ErrorKind {
        match error {
            kube::Error::Api(status) if status.code == 401 => {
                ErrorKind::Unauthorized(self.cluster.connection.credentials_advice())
            }
            kube::Error::Api(status) if status.reason == "Failed to parse error data" => {
                ErrorKind::NotTheApi(status.code)
            }
            kube::Error::Api(status) => ErrorKind::Refused(
                Status {
                    message: self.redact(&status.message),
                    ..*status
                }
                .boxed(),
            ),
            kube::Error::SerdeError(_) => ErrorKind::NotTheApi(200),
            other => self.cluster.connection.explain(&other).into(),
        }
    }

    async fn attempt(&self, method: &Method, path: &str, payload: Payload<'_>) -> Attempt {
        let failed = |error| (self.classify(error), Duration::ZERO);
        let mut request = http::Request::builder()
            .method(method)
            .uri(path)
            .header(header::ACCEPT, "application/json, */*");
        if let Some((media_type, _)) = payload {
            request = request.header(header::CONTENT_TYPE, media_type);
        }
        let body = payload.map(|(_, body)| encode(body)).unwrap_or_default();
        let request = request
            .body(body.into())
            .map_err(|error| failed(kube::Error::HttpError(error)))?;
        let (head, body) = self
            .cluster
            .connection
            .client
            .send(request)
            .await
            .map_err(failed)?
            .into_parts();
        self.cluster.has_answered.store(true, Relaxed);
        let body = body.collect().await.map_err(failed)?.to_bytes();
        tracing::debug!(
            cluster = self.cluster_name(),
            "{method} {path}: {}",
            head.status
        );
        if head.status.is_success() {
            return Ok(body);
        }
        let code = head.status.as_u16();
        let status = serde_json::from_slice::<Json>(&body)
            .ok()
            .filter(|answer| answer["kind"] == "Status");
        let kind = match status.and_then(|status| serde_json::from_value::<Status>(status).ok()) {
            Some(status) => self.classify(kube::Error::Api(Box::new(Status { code, ..status }))),
            None if code == 401 => {
                ErrorKind::Unauthorized(self.cluster.connection.credentials_advice())
            }
            None => ErrorKind::NotTheApi(code),
        };
        let seconds = head
            .headers
            .get(header::RETRY_AFTER)
            .and_then(|value| value.to_str().ok()?.parse::<u8>().ok());
        Err((
            kind,
            Duration::from_secs(seconds.unwrap_or(0).min(10).into()),
        ))
    }

    /// Gives up on a silent server. A credential plugin, which may be waiting for a person, has its own limit.
    async fn unless_silent(&self, attempt: impl Future<Output = Attempt>) -> Attempt {
        let mut attempt = std::pin::pin!(attempt);
        loop {
            match timeout(REQUEST_TIMEOUT, &mut attempt)
                .await
                .map_err(|_| self.cluster.connection.explain_silence())
            {
                Ok(outcome) => return outcome,
                Err(fault) if fault.transient => return Err((fault.into(), Duration::ZERO)),
                Err(_) => tracing::info!(
                    cluster = self.cluster_name(),
                    "waiting for the credential plugin"
                ),
            }
        }
    }

    /// Sends a request, again after each transient fault. So it must be safe to repeat.
    pub(crate) async fn send(
        &self,
        action: &str,
        method: Method,
        path: &str,
        payload: Payload<'_>,
    ) -> Result<Bytes, Error> {
        let mut last = None;
        let retrying = async {
            let (started, mut pause) = (Instant::now(), Duration::from_millis(50));
            loop {
                let attempted = Instant::now();
                let (kind, asked) = match self
                    .unless_silent(self.attempt(&method, path, payload))
                    .await
                {
                    Err((kind, asked)) if kind.is_transient() => (kind, asked),
                    settled => {
                        *lock(&self.cluster.failing_since) = None;
                        return settled.map_err(|(kind, _)| kind);
                    }
                };
                let since =
                    started.min(*lock(&self.cluster.failing_since).get_or_insert(attempted));
                let first_contact = (!self.cluster.has_answered.load(Relaxed))
                    .then_some(FIRST_CONTACT_RETRY_BUDGET);
                if self
                    .retry_budget
                    .or(first_contact)
                    .is_some_and(|retry_budget| since.elapsed() >= retry_budget)
                {
                    return Err(kind);
                }
                tracing::info!(
                    cluster = self.cluster_name(),
                    "will try again to {action}: {kind}"
                );
                last = Some(kind);
                sleep(pause.max(asked)).await;
                pause = LONGEST_PAUSE.min(pause * 2);
            }
        };
        let outcome = match self.bounded(retrying).await {
            Err(ErrorKind::TimedOut) => Err(last.unwrap_or(ErrorKind::TimedOut)),
            other => other.flatten(),
        };
        outcome.map_err(|kind| self.error(action, kind))
    }

    /// As [`Session::send`], for an answer in JSON that has the field `proof`.
    pub(crate) async fn exchange(
        &self,
        action: &str,
        (method, path, payload): (Method, &str, Payload<'_>),
        proof: &str,
    ) -> Result<Json, Error> {
        let answer =
            serde_json::from_slice::<Json>(&self.send(action, method, path, payload).await?).ok();
        answer
            .filter(|answer| answer.get(proof).is_some())
            .ok_or_else(|| self.error(action, ErrorKind::NotTheApi(200)))
    }
}
