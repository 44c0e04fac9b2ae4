//! An API server's front, with tokens of its own.

use std::sync::{Arc, Mutex};

use anyhow::Result;
use bytes::Bytes;
use http::Request;
use kube::client::Body;
use serde_json::json;

use crate::https::{Certificates, Server, respond};
use crate::lock;
use crate::sandbox::Access;

/// Stands before the API server with a certificate and a rule for tokens of its own, since the real one issues no
/// token for less than ten minutes. It cuts watches short, so that a wait has to sign in again and again.
pub struct AuthProxy {
    /// Leads through it.
    pub access: Access,
    /// Each request's token, and whether it was accepted.
    pub tokens: Arc<Mutex<Vec<(String, bool)>>>,
    _server: Server,
}

impl AuthProxy {
    /// A request whose token it `accepts` goes on as `admin`.
    pub fn start(
        admin: &Access,
        certificates: Certificates,
        accepts: impl Fn(&str) -> bool + Send + Sync + 'static,
    ) -> Result<Self> {
        let upstream = admin.kubectl()?.0;
        let tokens = Arc::<Mutex<Vec<_>>>::default();
        let record = tokens.clone();
        let server = Server::start(&certificates, move |mut request: Request<Bytes>| {
            let header = request.headers_mut().remove("authorization");
            let token = header
                .as_ref()
                .and_then(|header| header.to_str().ok()?.strip_prefix("Bearer "));
            let accepted = token.is_some_and(&accepts);
            lock(&record).push((token.unwrap_or_default().to_owned(), accepted));
            let upstream = upstream.clone();
            async move {
                if !accepted {
                    let status = json!({ "kind": "Status", "status": "Failure", "code": 401, "reason": "Unauthorized" });
                    return Some(respond(401, "application/json", status.to_string()));
                }
                // Of a repeated parameter, the API server takes the first.
                if request
                    .uri()
                    .query()
                    .is_some_and(|query| query.contains("watch=true"))
                {
                    *request.uri_mut() = request
                        .uri()
                        .to_string()
                        .replacen('?', "?timeoutSeconds=2&", 1)
                        .parse()
                        .ok()?;
                }
                upstream.send(request.map(Body::from)).await.ok()
            }
        })?;
        let access = Access {
            server: server.url(),
            authority: certificates.authority,
            ..admin.clone()
        };
        Ok(Self {
            access,
            tokens,
            _server: server,
        })
    }
}
