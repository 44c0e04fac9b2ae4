//! A small client of the OpenAI API, which uses a new connection for each request.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use http::{HeaderMap, Method, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::{block_on, text};

/// Where chat requests go.
pub const CHAT: &str = "/v1/chat/completions";
const LIMIT: Duration = Duration::from_secs(60);

/// A client with one key.
pub struct Client {
    server: SocketAddr,
    key: String,
}

/// A whole answer.
#[derive(Debug)]
pub struct Answer {
    /// Its status.
    pub status: u16,
    /// Its headers.
    pub headers: HeaderMap,
    /// Its body.
    pub text: String,
}

/// A streamed answer that has begun.
pub struct Stream {
    body: Incoming,
    /// What has arrived so far.
    pub text: String,
}

/// A chat request with a system prompt and a question.
pub fn chat_request(model: &str, system: &str, question: &str) -> Value {
    json!({"messages": [{"role": "system", "content": system}, {"role": "user", "content": question}], "model": model})
}

/// Outside a container `fake-vllm` names itself by its address and port.
fn pod_of(answer: &Value) -> String {
    text(&answer["system_fingerprint"])
        .trim_end_matches(":8000")
        .to_owned()
}

impl Client {
    /// An empty `key` is not sent.
    pub fn new(server: SocketAddr, key: &str) -> Self {
        Self {
            server,
            key: key.to_owned(),
        }
    }

    async fn send(&self, method: Method, path: &str, body: String) -> Result<Response<Incoming>> {
        let socket = TcpStream::connect(self.server).await?;
        socket.set_nodelay(true)?;
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(socket)).await?;
        tokio::spawn(connection);
        let mut request = Request::builder()
            .method(method)
            .uri(path)
            .header("host", "llm.test");
        if !self.key.is_empty() {
            request = request.header("authorization", format!("Bearer {}", self.key));
        }
        let request = request
            .header("content-type", "application/json")
            .body(Full::new(Bytes::from(body)))?;
        Ok(timeout(LIMIT, sender.send_request(request)).await??)
    }

    fn exchange(&self, method: Method, path: &str, body: String) -> Result<Answer> {
        block_on(async {
            let (head, body) = self.send(method, path, body).await?.into_parts();
            let text = String::from_utf8(timeout(LIMIT, body.collect()).await??.to_bytes().into())?;
            Ok(Answer {
                status: head.status.as_u16(),
                headers: head.headers,
                text,
            })
        })
    }

    /// Whatever the status.
    pub fn get(&self, path: &str) -> Result<Answer> {
        self.exchange(Method::GET, path, String::new())
    }

    /// Whatever the status.
    pub fn post(&self, path: &str, body: impl ToString) -> Result<Answer> {
        self.exchange(Method::POST, path, body.to_string())
    }

    /// Asks a model a short question.
    pub fn chat(&self, model: &str) -> Result<Answer> {
        self.post(CHAT, chat_request(model, "Be brief.", "Hello?"))
    }

    /// Sends a chat request as a stream, and returns when its first part has arrived.
    pub fn stream(&self, request: &Value) -> Result<Stream> {
        let mut request = request.clone();
        request["stream"] = true.into();
        block_on(async {
            let (head, mut body) = self
                .send(Method::POST, CHAT, request.to_string())
                .await?
                .into_parts();
            let frame = timeout(LIMIT, body.frame())
                .await?
                .context("an empty answer")??;
            let text = String::from_utf8(frame.into_data().unwrap_or_default().into())?;
            ensure!(head.status == 200, "{}: {text}", head.status);
            Ok(Stream { body, text })
        })
    }
}

impl Answer {
    /// Its body, which must be JSON.
    pub fn json(&self) -> Result<Value> {
        serde_json::from_str(&self.text).with_context(|| format!("not JSON: {self:?}"))
    }

    /// Its body, if it is a success.
    pub fn ok(&self) -> Result<Value> {
        ensure!(self.status == 200, "{self:?}");
        self.json()
    }

    /// The `fake-vllm` that gave it, if it is a success.
    pub fn pod(&self) -> Result<String> {
        Ok(pod_of(&self.ok()?))
    }

    /// Fails unless it is an error in OpenAI's format, with this status and code.
    pub fn expect_error(&self, status: u16, code: &str) -> Result<&Self> {
        let error = &self.json()?["error"];
        let is_complete = error["message"].is_string()
            && error["type"].is_string()
            && self.headers["content-type"] == "application/json";
        ensure!(
            self.status == status && error["code"] == code && is_complete,
            "expected {status} {code}, not {self:?}"
        );
        Ok(self)
    }
}

impl Stream {
    /// The `fake-vllm` that gives it.
    pub fn pod(&self) -> Result<String> {
        let first = self
            .text
            .lines()
            .next()
            .and_then(|it| it.strip_prefix("data: "));
        let first: Value = serde_json::from_str(first.context("no event")?)?;
        Ok(pod_of(&first))
    }

    /// Fails unless it runs to its proper end.
    pub fn finish(self) -> Result<()> {
        let rest = block_on(async { timeout(LIMIT, self.body.collect()).await })??.to_bytes();
        let text = self.text + &String::from_utf8(rest.into())?;
        ensure!(
            text.trim_end().ends_with("data: [DONE]"),
            "the stream broke off: {text}"
        );
        Ok(())
    }
}
