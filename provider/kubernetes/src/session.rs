//! One operation's use of a cluster: its deadline, its retries and Ctrl-C.

use crate::connect::Connection;
use crate::discovery::Discovered;
use crate::listing::Listings;
use crate::{Error, ErrorKind};
use bytes::Bytes;
use harmony_transport::redact::Secrets;
use harmony_transport::{Failure, Limits, Outage, Retry};
use http::{Method, header};
use http_body_util::BodyExt;
use kube::core::Status;
use serde_json::Value as Json;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

/// How long a read retries transient faults.
const READ_RETRY_BUDGET: Duration = Duration::from_secs(10);
/// How long a change retries a server that has never answered: more likely a wrong address than a restart.
const FIRST_CONTACT_RETRY_BUDGET: Duration = Duration::from_secs(30);
/// Longer than the API server gives its admission webhooks.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(35);

/// How many requests a process has under way to one cluster, apart from watches. Each needs a connection.
pub(crate) const PARALLEL_REQUESTS: usize = 16;

/// A cluster, and what this process has learned about it. It is shared by all operations.
pub struct Cluster {
    /// How to reach the cluster.
    pub connection: Connection,
    pub(crate) discovered: Discovered,
    pub(crate) listings: Listings,
    requests: Semaphore,
    has_answered: AtomicBool,
    outage: Outage,
}

impl Cluster {
    /// Makes no request.
    pub fn new(connection: Connection) -> Arc<Self> {
        Arc::new(Self {
            connection,
            discovered: Discovered::default(),
            listings: Listings::default(),
            requests: Semaphore::new(PARALLEL_REQUESTS),
            has_answered: AtomicBool::new(false),
            outage: Outage::default(),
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
    /// list up to a minute old. Its answers may be stale, so no write may depend on them.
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
            concealed: Secrets::default(),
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
    concealed: Secrets,
}

/// The body of a request.
#[derive(Clone, Copy)]
pub(crate) struct Payload<'a> {
    pub media_type: &'static str,
    pub body: &'a Json,
}

impl<'a> Payload<'a> {
    pub fn json(body: &'a Json) -> Self {
        Self {
            media_type: "application/json",
            body,
        }
    }
}

type Attempt = Result<Bytes, Failure<ErrorKind>>;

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

    /// Whether it was interrupted, or its time has run out.
    pub(crate) fn has_ended(&self) -> bool {
        self.stop.is_cancelled() || Instant::now() >= self.deadline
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
        self.concealed.add(secret);
    }

    pub(crate) fn redact(&self, text: &str) -> String {
        self.concealed.mask(text)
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

    async fn attempt(&self, method: &Method, path: &str, payload: Option<Payload<'_>>) -> Attempt {
        let failed = |error| self.classify(error);
        let mut request = http::Request::builder()
            .method(method)
            .uri(path)
            .header(header::ACCEPT, "application/json, */*");
        if let Some(payload) = payload {
            request = request.header(header::CONTENT_TYPE, payload.media_type);
        }
        let body = payload
            .map(|payload| encode(payload.body))
            .unwrap_or_default();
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
        Err(Failure {
            error: kind,
            retry_after: Duration::from_secs(seconds.unwrap_or(0).into()),
        })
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
                Err(fault) if fault.transient => return Err(ErrorKind::from(fault).into()),
                Err(_) => tracing::info!(
                    cluster = self.cluster_name(),
                    "waiting for the credential plugin"
                ),
            }
        }
    }

    /// Sends a request, and repeats it after each transient fault. The request must be safe to repeat.
    pub(crate) async fn send(
        &self,
        action: &str,
        method: Method,
        path: &str,
        payload: Option<Payload<'_>>,
    ) -> Result<Bytes, Error> {
        let retry = Retry {
            limits: self.limits(),
            outage: &self.cluster.outage,
            target: self.cluster_name(),
            action,
        };
        let budget = || match self.retry_budget {
            None if !self.cluster.has_answered.load(Relaxed) => Some(FIRST_CONTACT_RETRY_BUDGET),
            budget => budget,
        };
        let attempt = || async {
            let _permit = self.cluster.requests.acquire().await;
            self.unless_silent(self.attempt(&method, path, payload))
                .await
        };
        let outcome = retry.run(budget, attempt).await;
        outcome.map_err(|kind| self.error(action, kind))
    }

    /// As [`Session::send`], for an answer in JSON that has the field `proof`.
    pub(crate) async fn exchange(
        &self,
        action: &str,
        method: Method,
        path: &str,
        payload: Option<Payload<'_>>,
        proof: &str,
    ) -> Result<Json, Error> {
        let answer =
            serde_json::from_slice::<Json>(&self.send(action, method, path, payload).await?).ok();
        answer
            .filter(|answer| answer.get(proof).is_some())
            .ok_or_else(|| self.error(action, ErrorKind::NotTheApi(200)))
    }
}
