//! HTTP.

use crate::checks;
use crate::node::Knowledge;
use bytes::Bytes;
use http::{Method, Request, Response, StatusCode, Uri};
use http_body_util::Full;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use serde_json::{Value as Json, json};
use std::time::Duration;
use tokio::net::TcpListener;
use tokio::sync::watch;

pub async fn serve(listener: TcpListener, knowledge: watch::Receiver<Knowledge>) {
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Out of descriptors, which the connections' timeouts will free.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let knowledge = knowledge.clone();
        let service = hyper::service::service_fn(move |request: Request<_>| {
            let node = knowledge.borrow().clone();
            async move {
                let (status, body) = answer(request.method(), request.uri(), &node).await;
                let response = Response::builder()
                    .status(status)
                    .header("content-type", "application/json");
                response
                    .header("cache-control", "no-store")
                    .body(Full::new(Bytes::from(format!("{body}\n"))))
            }
        });
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new())
            .header_read_timeout(Duration::from_secs(5))
            .keep_alive(false)
            .max_buf_size(8192);
        // Some balancers close their side as soon as they have asked.
        tokio::spawn(
            http.half_close(true)
                .serve_connection(TokioIo::new(stream), service),
        );
    }
}

async fn answer(method: &Method, uri: &Uri, node: &Knowledge) -> (StatusCode, Json) {
    let verdict = |healthy| {
        if healthy {
            StatusCode::OK
        } else {
            StatusCode::SERVICE_UNAVAILABLE
        }
    };
    match uri.path() {
        _ if ![Method::GET, Method::HEAD, Method::OPTIONS].contains(method) => {
            return (StatusCode::METHOD_NOT_ALLOWED, json!({"error": "use GET"}));
        }
        "/health" => {}
        "/livez" => return (StatusCode::OK, json!({})),
        "/readyz" => return (verdict(*node != Knowledge::Nothing), json!({})),
        _ => return (StatusCode::NOT_FOUND, json!({"error": "ask for /health"})),
    }
    let mut wanted = Vec::new();
    for (parameter, names) in
        form_urlencoded::parse(uri.query().unwrap_or("check=node_ready").as_bytes())
    {
        for name in names.split(',').map(str::trim) {
            match checks::ALL
                .into_iter()
                .find(|(known, _)| *known == name && parameter == "check")
            {
                Some(check) if wanted.contains(&check) => {}
                Some(check) => wanted.push(check),
                None => {
                    let known = checks::ALL.map(|(name, _)| name);
                    return (
                        StatusCode::BAD_REQUEST,
                        json!({"error": format!("unknown: {parameter}={name}"), "checks": known}),
                    );
                }
            }
        }
    }
    if wanted.is_empty() {
        return (
            StatusCode::BAD_REQUEST,
            json!({"error": "the query names no check"}),
        );
    }
    let outcomes = futures::future::join_all(
        wanted
            .into_iter()
            .map(|(name, check)| checks::run(name, check, node)),
    )
    .await;
    let healthy = outcomes.iter().all(|outcome| outcome.passed);
    (
        verdict(healthy),
        json!({"healthy": healthy, "checks": outcomes}),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn status(path: &str, node: &Knowledge) -> u16 {
        answer(&Method::GET, &path.parse().unwrap(), node)
            .await
            .0
            .as_u16()
    }

    #[tokio::test]
    async fn only_a_node_that_is_known_to_be_unfit_fails() {
        let seen = |ready: &str, cordoned| Knowledge::Seen {
            ready: ready.to_owned(),
            cordoned,
        };
        let cases = [
            (seen("True", false), [200, 200, 200]),
            (seen("True", true), [200, 503, 200]),
            (seen("Unknown", false), [503, 503, 200]),
            (Knowledge::Absent, [503, 503, 200]),
            (Knowledge::Nothing, [200, 200, 503]),
        ];
        for (node, expected) in cases {
            for (path, expected) in [
                "/health",
                "/health?check=node_ready%2Cnode_schedulable",
                "/readyz",
            ]
            .into_iter()
            .zip(expected)
            {
                assert_eq!(status(path, &node).await, expected, "{path} on {node:?}");
            }
        }
    }

    #[tokio::test]
    async fn a_misspelling_never_passes() {
        for query in [
            "check=node_redy",
            "checks=node_ready",
            "check=",
            "check=node_ready,",
            "",
        ] {
            assert_eq!(
                status(&format!("/health?{query}"), &Knowledge::Nothing).await,
                400,
                "{query}"
            );
        }
    }
}
