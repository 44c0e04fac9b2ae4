//! Sends one request with the current credentials, and once more with new ones after a 401.

use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, Request, Response, StatusCode, header, request::Parts};
use hyper::body::Incoming;
use kube::client::Body;
use tower::BoxError;

use super::{
    Environment,
    credentials::RenewalError,
    dial::Dialer,
    error::Problem,
    profile::{Profile, SettingNames},
    session::{Session, Sessions},
};

/// Gives the error that parallel requests share a type of its own in an error chain.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct NoCredentials(pub Arc<RenewalError>);

pub(super) struct Transport {
    pub sessions: Arc<Sessions>,
    pub setting_names: SettingNames,
    impersonation: HeaderMap,
}

impl Transport {
    /// Blocks while it reads files.
    pub fn new(profile: Profile, environment: &Environment) -> Result<Self, Problem> {
        let Profile {
            server,
            server_name,
            trust,
            proxy,
            credentials,
            impersonation,
            setting_names,
        } = profile;
        let dialer = Dialer::new(server, server_name, &trust, proxy, environment)?;
        Ok(Self {
            sessions: Arc::new(Sessions::new(credentials, dialer)?),
            setting_names,
            impersonation,
        })
    }

    pub fn dialer(&self) -> &Dialer {
        &self.sessions.dialer
    }

    pub async fn send(
        self: Arc<Self>,
        request: Request<Body>,
    ) -> Result<Response<Incoming>, BoxError> {
        let (mut head, body) = request.into_parts();
        head.uri = self
            .dialer()
            .server()
            .join(head.uri.path_and_query().map_or("/", |path| path.as_str()))?;
        head.headers.extend(self.impersonation.clone());
        let body = body.collect_bytes().await?;

        let session = self.sessions.current().await.map_err(NoCredentials)?;
        let response = send_in(&session, head.clone(), body.clone()).await?;
        if response.status() != StatusCode::UNAUTHORIZED {
            return Ok(response);
        }
        // The server refuses before it acts, so even a write is safe to repeat.
        match self.sessions.after_refusal(&session).await {
            Some(renewed) => send_in(&*renewed.map_err(NoCredentials)?, head, body).await,
            None => Ok(response),
        }
    }
}

async fn send_in(
    session: &Session,
    mut head: Parts,
    body: Bytes,
) -> Result<Response<Incoming>, BoxError> {
    head.headers.extend(
        session
            .grant
            .authorization
            .clone()
            .map(|value| (header::AUTHORIZATION, value)),
    );
    Ok(session
        .client
        .send(Request::from_parts(head, body.into()))
        .await?)
}
