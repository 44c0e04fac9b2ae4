//! A proxy in front of an API server that records requests and injects faults.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, ensure};
use bytes::Bytes;
use http::header::AUTHORIZATION;
use http::{HeaderValue, Request, Response};
use kube::client::Body;
use serde_json::json;

use crate::https::{Certificates, Server, respond};
use crate::kubectl::Kubectl;
use crate::sandbox::Access;
use crate::{eventually, lock};

/// A request that the proxy saw.
#[derive(Clone, Debug)]
pub struct Seen {
    /// `GET`, `PATCH` and so on.
    pub method: String,
    /// Without the query.
    pub path: String,
    /// Empty if there was none.
    pub query: String,
    /// The length of the longest chain of requests that ends with this one, in which each arrived
    /// after the one before it was answered. [`Proxy::take`] starts the count anew.
    pub round_trip: usize,
}

impl Seen {
    /// Whether it needs more than read permission, as a dry run also does.
    pub fn is_write(&self) -> bool {
        self.method != "GET"
    }

    /// Whether it opens a watch.
    pub fn is_watch(&self) -> bool {
        self.query.contains("watch=true")
    }
}

/// What the client gets in place of the API server's answer.
#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// A Kubernetes `Status` with this code and reason.
    Status(u16, &'static str),
    /// An HTML page with this code, as from a load balancer.
    Html(u16),
    /// The connection is dropped before the request is passed on.
    Reset,
    /// The request takes effect, and then the connection is dropped.
    LostAnswer,
    /// No answer, ever.
    Hang,
    /// The request takes effect, and is never answered.
    HangAfter,
}

type Rule = Box<dyn FnMut(&Seen) -> Option<Fault> + Send>;

#[derive(Default)]
struct State {
    seen: Vec<Seen>,
    rule: Option<Rule>,
    /// Requests under [`Fault::HangAfter`] that the API server has not answered yet.
    unsettled: usize,
    delay: Duration,
    /// The highest [`Seen::round_trip`] that has been answered.
    round_trips: usize,
}

/// Where a proxy sends requests, and as whom.
#[derive(Clone)]
pub(crate) struct Upstream(Arc<Mutex<(Kubectl, Option<[HeaderValue; 2]>)>>);

impl Upstream {
    fn client(server: &Access) -> Result<Kubectl> {
        Access {
            token: None,
            ..server.clone()
        }
        .kubectl()
    }

    /// From now on, sends them to this server.
    pub(crate) fn redirect(&self, server: &Access) -> Result<()> {
        lock(&self.0).0 = Self::client(server)?;
        Ok(())
    }

    /// From now on, those that bear `alias` go on with `token` in its place.
    pub(crate) fn exchange(&self, alias: &str, token: &str) -> Result<()> {
        let header = |token| HeaderValue::try_from(format!("Bearer {token}"));
        lock(&self.0).1 = Some([header(alias)?, header(token)?]);
        Ok(())
    }

    fn route(&self, request: &mut Request<Bytes>) -> Kubectl {
        let (client, exchange) = lock(&self.0).clone();
        if let Some([_, token]) =
            exchange.filter(|[alias, _]| request.headers().get(AUTHORIZATION) == Some(alias))
        {
            request.headers_mut().insert(AUTHORIZATION, token);
        }
        client
    }
}

/// Passes requests on until dropped.
pub struct Proxy {
    /// Reaches the cluster through the proxy, as the same user.
    pub access: Access,
    pub(crate) upstream: Upstream,
    state: Arc<Mutex<State>>,
    _server: Server,
}

impl Proxy {
    /// Starts a proxy to `target`. It passes on the client's token and adds none.
    pub fn start(target: &Access) -> Result<Self> {
        let upstream = Upstream(Arc::new(Mutex::new((Upstream::client(target)?, None))));
        let state = Arc::<Mutex<State>>::default();
        let (shared, routes) = (state.clone(), upstream.clone());
        let certificates = Certificates::new()?;
        let server = Server::start(&certificates, move |mut request| {
            let (method, uri) = (request.method().to_string(), request.uri());
            let mut state = lock(&shared);
            let (delay, round_trip) = (state.delay, state.round_trips + 1);
            let seen = Seen {
                method,
                path: uri.path().to_owned(),
                query: uri.query().unwrap_or_default().to_owned(),
                round_trip,
            };
            let fault = state.rule.as_mut().and_then(|rule| rule(&seen));
            state.seen.push(seen);
            state.unsettled += usize::from(matches!(fault, Some(Fault::HangAfter)));
            let answer = answer(routes.route(&mut request), request, fault, shared.clone());
            let shared = shared.clone();
            async move {
                if !delay.is_zero() {
                    tokio::time::sleep(delay).await;
                }
                let response = answer.await;
                let mut state = lock(&shared);
                state.round_trips = state.round_trips.max(round_trip);
                response
            }
        })?;
        let access = Access {
            server: server.url(),
            authority: certificates.authority,
            ..target.clone()
        };
        Ok(Self {
            access,
            upstream,
            state,
            _server: server,
        })
    }

    /// From now on, asks `rule` what to do with each request.
    pub fn inject(&self, rule: impl FnMut(&Seen) -> Option<Fault> + Send + 'static) {
        lock(&self.state).rule = Some(Box::new(rule));
    }

    /// From now on, loses the answer to each write. Only its repetition is answered.
    pub fn lose_answers_to_writes(&self) {
        let mut awaiting_retry = HashSet::new();
        self.inject(move |seen| {
            let request = (seen.method.clone(), seen.path.clone());
            (seen.is_write() && !awaiting_retry.remove(&request)).then(|| {
                awaiting_retry.insert(request);
                Fault::LostAnswer
            })
        });
    }

    /// From now on, holds each request back for this long, as a distant network would.
    pub fn delay(&self, delay: Duration) {
        lock(&self.state).delay = delay;
    }

    /// Stops injecting faults.
    pub fn heal(&self) {
        lock(&self.state).rule = None;
    }

    /// Waits until every request under [`Fault::HangAfter`] has taken effect.
    pub(crate) fn settle(&self) -> Result<()> {
        eventually("the unanswered requests to take effect", || {
            Ok((lock(&self.state).unsettled == 0).then_some(()))
        })
    }

    /// The requests since the last call.
    pub fn take(&self) -> Vec<Seen> {
        let mut state = lock(&self.state);
        state.round_trips = 0;
        std::mem::take(&mut state.seen)
    }

    /// Fails if there is a write among [`Self::take`].
    pub fn expect_no_writes(&self) -> Result<()> {
        let writes = self.take_writes();
        ensure!(writes.is_empty(), "expected no write: {writes:?}");
        Ok(())
    }

    /// The writes among [`Self::take`].
    pub fn take_writes(&self) -> Vec<Seen> {
        self.take().into_iter().filter(Seen::is_write).collect()
    }
}

async fn answer(
    upstream: Kubectl,
    request: Request<Bytes>,
    fault: Option<Fault>,
    state: Arc<Mutex<State>>,
) -> Option<Response<Body>> {
    let forward = async move { upstream.0.send(request.map(Body::from)).await };
    match fault {
        None => forward.await.ok(),
        Some(Fault::Status(code, reason)) => {
            let status = json!({
                "apiVersion": "v1", "kind": "Status", "status": "Failure",
                "code": code, "reason": reason, "message": format!("injected {reason}"),
            });
            Some(respond(code, "application/json", status.to_string()))
        }
        Some(Fault::Html(code)) => Some(respond(
            code,
            "text/html",
            format!("<html><h1>Error {code}</h1></html>"),
        )),
        Some(Fault::Reset) => None,
        Some(Fault::LostAnswer) => {
            let _ = forward.await;
            None
        }
        Some(Fault::HangAfter) => {
            // On a task of its own, it takes effect even if the client is killed first.
            tokio::spawn(async move {
                let _ = forward.await;
                lock(&state).unsettled -= 1;
            });
            std::future::pending().await
        }
        Some(Fault::Hang) => std::future::pending().await,
    }
}
