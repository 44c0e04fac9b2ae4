//! The web server's side: HTTP, the call log and the faults that a test plants.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::{HeaderValue, Method, Response};
use kube::client::Body;
use serde_json::{Value, json};
use tokio::sync::Notify;

use super::api::{self, Answer, Caller, Request};
use super::json::Json;
use super::machine::Machine;
use crate::faults::{self, FaultInjector};
use crate::https::respond;
use crate::lock;

/// A request that came over TLS.
#[derive(Clone, Debug)]
pub struct Call {
    /// `GET` or `POST`.
    pub method: String,
    /// Without `/api/`.
    pub path: String,
    /// Null if there was none.
    pub body: Value,
    /// 0 if it got no answer.
    pub status: u16,
    /// Whether it rewrote `config.xml`.
    pub saved: bool,
    /// When it arrived.
    pub at: Instant,
}

impl Call {
    /// Whether it asks to reconfigure a service or to apply rules.
    pub fn reloads(&self) -> bool {
        self.method == "POST"
            && (self.path.ends_with("/reconfigure") || self.path.ends_with("/apply"))
    }
}

/// What goes wrong with one call.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// Not carried out, and answered with this code.
    Status(u16),
    /// Not carried out, and the connection is closed.
    Drop,
    /// Carried out, and the connection is closed.
    LoseAnswer,
    /// Not carried out, and never answered.
    Hang,
    /// Carried out, and never answered.
    HangAfter,
    /// Carried out, and answered two seconds late.
    Slow,
    /// Carried out just after another writer has overwritten the latest save.
    AfterLostSave,
}

pub struct ScheduledFault {
    pub path_part: String,
    /// Counts the matching calls down; it fires at zero.
    pub remaining: usize,
    pub fault: Fault,
}

#[derive(Default)]
pub struct Log {
    pub calls: Vec<Call>,
    pub scheduled: Vec<ScheduledFault>,
    pub fired: usize,
    /// Calls that are being carried out.
    pub in_progress: usize,
    pub injector: Option<FaultInjector>,
}

pub struct Front {
    pub machine: Mutex<Machine>,
    pub log: Mutex<Log>,
    /// Ends the calls that hang.
    pub release: Notify,
}

impl Front {
    pub async fn serve(self: Arc<Self>, request: http::Request<Bytes>) -> Option<Response<Body>> {
        let released = self.release.notified();
        let login = HeaderValue::try_from(format!("/?url={}", request.uri())).ok()?;
        // On a thread of its own the work is finished even if the client goes away, as PHP's is.
        let front = self.clone();
        let (answer, fault) = tokio::task::spawn_blocking(move || front.carry_out(&request))
            .await
            .ok()?;
        if matches!(fault, Some(Fault::Hang | Fault::HangAfter)) {
            released.await;
        }
        if matches!(fault, Some(Fault::Slow)) {
            tokio::time::sleep(Duration::from_secs(2)).await;
        }
        let Answer { status, body, .. } = answer?;
        let mut response = match body {
            Json::Plain(Value::String(text)) if text.is_empty() => {
                respond(status, "text/html; charset=UTF-8", text)
            }
            Json::Plain(Value::String(text)) => respond(status, "application/octet-stream", text),
            body => respond(
                status,
                "application/json; charset=UTF-8",
                serde_json::to_string(&body).ok()?,
            ),
        };
        if status == 302 {
            response.headers_mut().insert("location", login);
        }
        Some(response)
    }

    fn carry_out(&self, http: &http::Request<Bytes>) -> (Option<Answer>, Option<Fault>) {
        let (at, request) = (Instant::now(), parse(http));
        let fault = {
            let mut log = lock(&self.log);
            log.in_progress += 1;
            log.fault_for(&request.path, request.post)
        };
        if fault == Some(Fault::AfterLostSave) {
            lock(&self.machine).undo_latest_save();
        }
        let answer = match fault {
            Some(Fault::Drop | Fault::Hang) => None,
            Some(Fault::Status(status)) => Some(Answer {
                status,
                ..Answer::unexpected()
            }),
            _ => Some(
                api::answer(&self.machine, &request).unwrap_or_else(|error| {
                    Answer::new(
                        500,
                        json!({ "errorMessage": format!("the stand-in itself failed: {error:#}") }),
                    )
                }),
            ),
        };
        let saved = answer.as_ref().is_some_and(|answer| answer.saved);
        let answer =
            answer.filter(|_| !matches!(fault, Some(Fault::LoseAnswer | Fault::HangAfter)));
        let status = answer.as_ref().map_or(0, |answer| answer.status);
        let body = serde_json::from_slice(http.body()).unwrap_or_default();
        let mut log = lock(&self.log);
        log.calls.push(Call {
            method: http.method().to_string(),
            path: request.path,
            body,
            status,
            saved,
            at,
        });
        log.in_progress -= 1;
        log.fired += usize::from(fault.is_some());
        (answer, fault)
    }
}

impl Log {
    fn fault_for(&mut self, path: &str, is_post: bool) -> Option<Fault> {
        if let Some(injector) = &self.injector {
            // Without the item's uuid, which is another after a rollback.
            return match injector.fault_for(path.split('/').take(3).collect(), is_post, false)? {
                faults::Fault::Reset | faults::Fault::Restart => Some(Fault::Drop),
                faults::Fault::Status(code) => Some(Fault::Status(code)),
                faults::Fault::ExpiredToken => Some(Fault::Status(401)),
                faults::Fault::LostAnswer => Some(Fault::LoseAnswer),
                faults::Fault::NoAnswer => Some(Fault::HangAfter),
            };
        }
        for scheduled in self
            .scheduled
            .iter_mut()
            .filter(|scheduled| path.contains(&scheduled.path_part))
        {
            scheduled.remaining -= 1;
        }
        let due: Vec<_> = self
            .scheduled
            .extract_if(.., |scheduled| scheduled.remaining == 0)
            .collect();
        due.first().map(|scheduled| scheduled.fault)
    }
}

fn parse(http: &http::Request<Bytes>) -> Request {
    let header = |name| {
        http.headers()
            .get(name)
            .and_then(|value| value.to_str().ok())
    };
    let caller = header("authorization").map_or(Caller::Anonymous, |value| {
        let key = BASE64_STANDARD
            .decode(value.trim_start_matches("Basic "))
            .unwrap_or_default();
        Caller::Key(String::from_utf8_lossy(&key).into_owned())
    });
    let json = header("content-type").is_some_and(|value| value.starts_with("application/json"));
    Request {
        caller,
        post: http.method() == Method::POST,
        path: http
            .uri()
            .path()
            .strip_prefix("/api/")
            .unwrap_or_default()
            .to_owned(),
        query: http.uri().query().unwrap_or_default().to_owned(),
        body: serde_json::from_slice(http.body())
            .ok()
            .filter(|_| json)
            .unwrap_or(Json::Plain(Value::Null)),
        empty_json: json && http.body().is_empty(),
    }
}
