//! Plays the tenants' port of OKD's Thanos Querier, in front of the real Prometheus.

use std::net::Ipv4Addr;

use anyhow::Result;
use bytes::Bytes;
use http::Request;

use super::{Programs, prometheus};
use crate::https::{Certificates, Server, respond};
use crate::kubectl::Kubectl;
use crate::sandbox::thanos::refusal;

pub fn start(programs: &mut Programs, certificates: &Certificates) -> Result<()> {
    let kubectl = programs.kubectl.clone();
    let handler = move |request| {
        let kubectl = kubectl.clone();
        async move {
            let (status, body) = answer(kubectl, request).await.ok()?;
            Some(respond(status, "application/json", body))
        }
    };
    let address = (Ipv4Addr::LOCALHOST, 9092).into();
    programs
        .servers
        .push(Server::start_at(address, certificates, |_| None, handler)?);
    Ok(())
}

async fn answer(kubectl: Kubectl, request: Request<Bytes>) -> Result<(u16, String)> {
    let parameter = |name: &str| {
        let mut parameters =
            form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
        parameters
            .find(|(key, _)| key == name)
            .map(|(_, value)| value.into_owned())
            .unwrap_or_default()
    };
    let namespace = parameter("namespace");
    // A tenant sees one namespace. This limits only the selectors that have braces.
    let query = parameter("query").replace('{', &format!(r#"{{namespace="{namespace}","#));
    let header = request
        .headers()
        .get("authorization")
        .and_then(|it| it.to_str().ok());
    let token = header
        .and_then(|it| it.strip_prefix("Bearer "))
        .unwrap_or_default()
        .to_owned();
    match tokio::task::spawn_blocking(move || refusal(&kubectl, &token, &namespace)).await?? {
        Some(status) => Ok((status, String::new())),
        None => prometheus::ask(&query).await,
    }
}
