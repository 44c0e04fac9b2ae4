//! The checks that a request can name.

use crate::node::Knowledge;
use bytes::Bytes;
use http_body_util::Empty;
use hyper_util::rt::TokioIo;
use serde::Serialize;
use std::time::Duration;
use tokio::net::TcpStream;

const ROUTER: &str = "127.0.0.1:1936";
/// Less than a balancer's own timeout, so that it gets the reason.
const SITE_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Check {
    Router,
    Ready,
    Schedulable,
}

pub const ALL: [(&str, Check); 3] = [
    ("okd_router_1936", Check::Router),
    ("node_ready", Check::Ready),
    ("node_schedulable", Check::Schedulable),
];

#[derive(Serialize)]
pub struct Outcome {
    name: &'static str,
    pub passed: bool,
    detail: String,
}

pub async fn run(name: &'static str, check: Check, node: &Knowledge) -> Outcome {
    let (passed, detail) = match (check, node) {
        (Check::Router, _) => match tokio::time::timeout(SITE_TIMEOUT, ask_router()).await {
            Ok(Ok(status)) => (
                status == http::StatusCode::OK,
                format!("{ROUTER} answered {status}"),
            ),
            Ok(Err(error)) => (false, format!("{ROUTER}: {error}")),
            Err(_) => (
                false,
                format!("{ROUTER} gave no answer within {SITE_TIMEOUT:?}"),
            ),
        },
        // An outage of the API server would otherwise fail every node at once.
        (_, Knowledge::Nothing) => (
            true,
            "unknown, since the API server has not answered yet".to_owned(),
        ),
        (_, Knowledge::Absent) => (false, "the cluster has no such Node".to_owned()),
        (Check::Ready, Knowledge::Seen { ready, .. }) => {
            (ready == "True", format!("Ready is {ready}"))
        }
        (Check::Schedulable, Knowledge::Seen { cordoned: true, .. }) => {
            (false, "it is cordoned".to_owned())
        }
        (Check::Schedulable, Knowledge::Seen { .. }) => (true, "it is not cordoned".to_owned()),
    };
    Outcome {
        name,
        passed,
        detail,
    }
}

async fn ask_router() -> Result<http::StatusCode, Box<dyn std::error::Error + Send + Sync>> {
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(TcpStream::connect(ROUTER).await?))
            .await?;
    let request = http::Request::get("/healthz/ready")
        .header("host", ROUTER)
        .header("connection", "close");
    let request = request.body(Empty::<Bytes>::new())?;
    let ask = async move {
        sender
            .send_request(request)
            .await
            .map(|response| response.status())
    };
    Ok(tokio::join!(ask, connection).0?)
}
