//! The real provider, while its answers are being recorded.

use std::ffi::OsStr;
use std::process::Stdio;

use bytes::Bytes;
use http::Request;
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http2::{SendRequest, handshake};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::UnixStream;
use tokio::process::{Child, Command};

use crate::{GRPC, Result};

/// Runs until it is dropped.
pub struct RecordedProvider {
    sender: SendRequest<Full<Bytes>>,
    _process: Child,
}

impl RecordedProvider {
    /// Starts it in the environment that the CLI gave us. Without the CLI's certificate it uses no TLS.
    pub async fn start(executable: &OsStr) -> Result<Self> {
        let mut process = Command::new(executable)
            .env_remove("PLUGIN_CLIENT_CERT")
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        let output = process
            .stdout
            .as_mut()
            .ok_or("the provider has no output")?;
        let mut announcement = String::new();
        BufReader::new(output).read_line(&mut announcement).await?;
        let socket = announcement.split('|').nth(3);
        let stream = UnixStream::connect(socket.ok_or("the provider names no socket")?).await?;
        let (sender, connection) = handshake(TokioExecutor::new(), TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        Ok(Self {
            sender,
            _process: process,
        })
    }

    /// Passes on one gRPC frame, and gives the frame that answers it.
    pub async fn call(&self, method: &str, message: Bytes) -> Result<Bytes> {
        let request = Request::post(format!("http://localhost{method}"))
            .header("content-type", GRPC)
            .header("te", "trailers")
            .body(Full::new(message))?;
        let response = self.sender.clone().send_request(request).await?;
        let answer = response.into_body().collect().await?.to_bytes();
        if answer.is_empty() {
            return Err("the real provider refused the call".into());
        }
        Ok(answer)
    }
}
