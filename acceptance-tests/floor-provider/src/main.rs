//! The benchmark's floor: a provider that does no work, so that a plan with it costs only the CLI's share.
//!
//! It answers each call with what the real provider once answered to the same bytes. So it has the
//! real schema and gives the CLI the same values to decode, without knowing either or the protocol.
//!
//! `FLOOR_ANSWERS` names the folder of the answers. While `FLOOR_RECORD` names the real provider's
//! executable, calls go on to that, and its answers are stored.

mod answers;
mod recorded_provider;

use std::convert::Infallible;
use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use answers::Answers;
use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response};
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::pki_types::PrivateKeyDer;
use tokio::net::UnixListener;
use tokio::sync::Notify;
use tokio_rustls::TlsAcceptor;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;
type Reply = Response<BoxBody<Bytes, Infallible>>;

const GRPC: &str = "application/grpc";
const OK: u16 = 0;
const UNIMPLEMENTED: u16 = 12;
const INTERNAL: u16 = 13;
/// A gRPC frame with a message that has no fields.
const EMPTY_MESSAGE: Bytes = Bytes::from_static(&[0; 5]);
/// How long the reply to Shutdown may take to leave.
const LINGER: Duration = Duration::from_millis(100);

// As many threads as the real provider has.
#[tokio::main(worker_threads = 2)]
async fn main() -> Result<()> {
    let answers = Answers::from_environment().await?;
    let (tls, certificate) = tls()?;
    // Only this user can enter the folder, so the CLI need not prove who it is.
    let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
    let folder = tempfile::Builder::new().permissions(private).tempdir()?;
    let socket = folder.path().join("socket");
    let listener = UnixListener::bind(&socket)?;
    println!("1|6|unix|{}|grpc|{certificate}", socket.display());

    // The CLI makes one connection.
    let stream = tls.accept(listener.accept().await?.0).await?;
    let (answers, shutdown) = (Arc::new(answers), Arc::new(Notify::new()));
    let service = service_fn(|request| serve(request, answers.clone(), shutdown.clone()));
    let mut connection = std::pin::pin!(
        http2::Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(stream), service)
    );
    tokio::select! {
        outcome = &mut connection => return Ok(outcome?),
        () = shutdown.notified() => connection.as_mut().graceful_shutdown(),
    }
    let _ = tokio::time::timeout(LINGER, connection).await;
    Ok(())
}

/// The acceptor, and its certificate as the handshake line carries it.
fn tls() -> Result<(TlsAcceptor, String)> {
    let ours = rcgen::generate_simple_self_signed(["localhost".to_owned()])?;
    let key = PrivateKeyDer::Pkcs8(ours.signing_key.serialize_der().into());
    let crypto = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let mut config = rustls::ServerConfig::builder_with_provider(crypto)
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![ours.cert.der().clone()], key)?;
    config.alpn_protocols = vec![b"h2".to_vec()];
    let certificate = BASE64_STANDARD_NO_PAD.encode(ours.cert.der());
    Ok((Arc::new(config).into(), certificate))
}

async fn serve(
    request: Request<Incoming>,
    answers: Arc<Answers>,
    shutdown: Arc<Notify>,
) -> Result<Reply> {
    let method = request.uri().path().to_owned();
    if method == "/plugin.GRPCController/Shutdown" {
        shutdown.notify_one();
        return reply(EMPTY_MESSAGE, OK, "");
    }
    // The others are streams for logs and further connections, which the real provider lacks too.
    if !method.starts_with("/tfplugin6.Provider/") {
        return reply(Bytes::new(), UNIMPLEMENTED, "");
    }
    let message = request.into_body().collect().await?.to_bytes();
    match answers.to(&method, message).await {
        Ok(answer) => reply(answer, OK, ""),
        Err(error) => {
            let why = format!("the floor has no answer to this {method}: {error}");
            reply(Bytes::new(), INTERNAL, &why)
        }
    }
}

fn reply(body: Bytes, status: u16, why: &str) -> Result<Reply> {
    let trailers = HeaderMap::from_iter([
        (HeaderName::from_static("grpc-status"), status.into()),
        (
            HeaderName::from_static("grpc-message"),
            HeaderValue::try_from(why)?,
        ),
    ]);
    let body = Full::new(body).with_trailers(ready(Some(Ok(trailers))));
    Ok(Response::builder()
        .header("content-type", GRPC)
        .body(body.boxed())?)
}
