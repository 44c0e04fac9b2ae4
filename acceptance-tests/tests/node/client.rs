//! An OpenAI client for `fake-vllm`. Each request has a connection of its own, from the calling thread's network.

use std::net::TcpStream;
use std::time::Duration;

use acceptance_tests::{Task, block_on, text};
use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};

/// It ends hangs and measures nothing.
const LIMIT: Duration = Duration::from_secs(120);

pub struct Client {
    /// An IP address that serves on port 8000.
    pub host: String,
    pub key: String,
}

/// An answer that goes on until its pod gets [`Client::release`].
pub struct Stream {
    pub pod: String,
    body: Incoming,
    _connection: Task,
}

impl Client {
    /// The status of a chat request.
    pub fn status(&self, model: &str) -> Result<u16> {
        let (response, _connection) = self.post("/v1/chat/completions", &chat(model))?;
        Ok(response.status().as_u16())
    }

    /// The pod that answers a chat request, which must succeed.
    pub fn ask(&self, model: &str) -> Result<String> {
        let (response, _connection) = self.post("/v1/chat/completions", &chat(model))?;
        let (status, body) = (response.status(), read(response.into_body())?);
        ensure!(status == 200, "{model} answers {status}: {body}");
        pod_of(body.as_bytes())
    }

    /// Returns at the first token.
    pub fn open_stream(&self, model: &str) -> Result<Stream> {
        let mut request = chat(model);
        request["stream"] = true.into();
        request["hold"] = true.into();
        request["token_interval_ms"] = 500.into();
        let (response, connection) = self.post("/v1/chat/completions", &request)?;
        let (status, mut body) = (response.status(), response.into_body());
        ensure!(status == 200, "{model} answers {status}");
        let frame = within_limit(body.frame())?.context("the stream is empty")??;
        let event = frame.data_ref().and_then(|it| it.strip_prefix(b"data: "));
        let first_line = event.and_then(|it| it.split(|byte| *byte == b'\n').next());
        Ok(Stream {
            pod: pod_of(first_line.context("the stream has no event")?)?,
            body,
            _connection: connection,
        })
    }

    /// Lets the streams of the pod at `host` end.
    pub fn release(&self) -> Result<()> {
        self.post("/test/release", &json!({})).map(drop)
    }

    fn post(&self, path: &str, body: &Value) -> Result<(Response<Incoming>, Task)> {
        let socket = TcpStream::connect((&*self.host, 8000))?;
        socket.set_nonblocking(true)?;
        let request = Request::post(path)
            .header("host", &self.host)
            .header("authorization", format!("Bearer {}", self.key))
            .header("content-type", "application/json")
            .body(Full::<Bytes>::from(body.to_string()))?;
        within_limit(async {
            let socket = TokioIo::new(tokio::net::TcpStream::from_std(socket)?);
            let (mut sender, connection) = http1::handshake(socket).await?;
            let connection = Task::spawn(async {
                connection.await.ok();
            });
            Ok((sender.send_request(request).await?, connection))
        })?
    }
}

impl Stream {
    /// Fails unless the stream has a regular end.
    pub fn finish(self) -> Result<()> {
        let rest = read(self.body).context("the stream was cut")?;
        ensure!(rest.ends_with("data: [DONE]\n\n"), "the stream has no end");
        Ok(())
    }
}

fn chat(model: &str) -> Value {
    json!({"model": model, "messages": [{"role": "user", "content": "Hello?"}]})
}

fn pod_of(answer: &[u8]) -> Result<String> {
    Ok(text(&serde_json::from_slice::<Value>(answer)?["system_fingerprint"]).to_owned())
}

fn read(body: Incoming) -> Result<String> {
    let bytes = within_limit(body.collect())??.to_bytes();
    Ok(String::from_utf8(bytes.into())?)
}

fn within_limit<T>(future: impl Future<Output = T>) -> Result<T> {
    block_on(async { tokio::time::timeout(LIMIT, future).await }).context("no answer")
}
