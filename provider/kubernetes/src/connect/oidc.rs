//! The `oidc` auth-provider: an ID token, and a refresh token that is exchanged for the next one.

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use bytes::Bytes;
use http::{HeaderValue, Request, StatusCode, header};
use http_body_util::{BodyExt, Limited};
use jiff::{SignedDuration, Timestamp};
use kube::config::{AuthInfo, AuthProviderConfig};
use serde_json::Value;
use tokio::sync::Mutex;

use super::{
    Environment,
    address::Address,
    credentials::{self, Grant},
    dial::Dialer,
    error::Problem,
    kubeconfig,
    locked_file::LockedFile,
    material::Material,
    proxy::Proxy,
    source::Entry,
    tls::Trust,
};

const REFRESH_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Debug, thiserror::Error)]
pub(super) enum OidcError {
    #[error("the OIDC `id-token` is missing, expired or refused, and there is no `refresh-token`")]
    NoRefreshToken,
    #[error("the OIDC issuer cannot be asked for a token: {0}")]
    Setup(#[from] Problem),
    #[error("the OIDC issuer {issuer} cannot be reached: {cause}")]
    Unreachable {
        issuer: String,
        cause: String,
        transient: bool,
    },
    #[error("the OIDC issuer did not answer within {REFRESH_TIMEOUT:?}")]
    Timeout,
    #[error("the OIDC issuer answered {status}{}", .code.map(|code| format!(" ({code})")).unwrap_or_default())]
    Refused {
        status: StatusCode,
        code: Option<&'static str>,
    },
    #[error("the OIDC issuer's answer has no usable `{0}`")]
    Incomplete(&'static str),
}

impl OidcError {
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Unreachable { transient, .. } => *transient,
            Self::Timeout => true,
            Self::Refused { status, .. } => {
                status.is_server_error() || *status == StatusCode::TOO_MANY_REQUESTS
            }
            Self::NoRefreshToken | Self::Setup(_) | Self::Incomplete(_) => false,
        }
    }
}

#[derive(Clone, PartialEq)]
struct Tokens {
    id: Option<String>,
    refresh: Option<String>,
}

impl Tokens {
    fn of(provider: &AuthProviderConfig) -> Self {
        Self {
            id: config_value(provider, "id-token").map(Into::into),
            refresh: config_value(provider, "refresh-token").map(Into::into),
        }
    }

    fn in_kubeconfig(text: &str, user: &str) -> Option<Self> {
        let users = kubeconfig::parse(text.as_bytes()).ok()?.auth_infos;
        let entry = users.into_iter().find(|entry| entry.name == user)?;
        Some(Self::of(&entry.auth_info?.auth_provider?))
    }

    fn grant(&self) -> Option<Grant> {
        let token = self.id.as_deref()?;
        Some(Grant {
            authorization: Some(credentials::bearer(token)?),
            identity: None,
            expires: expiry(token),
        })
    }
}

struct State {
    current: Tokens,
    /// What the kubeconfig held when it was last read or written.
    saved: Tokens,
}

pub(super) struct Oidc {
    issuer: Address,
    client_id: String,
    client_secret: Option<String>,
    trust: Trust,
    user: String,
    file: Option<PathBuf>,
    environment: Environment,
    state: Mutex<State>,
}

impl Oidc {
    pub fn new(
        entry: &Entry<AuthInfo>,
        provider: &AuthProviderConfig,
        environment: &Environment,
    ) -> Result<Self, Problem> {
        if provider.name != "oidc" {
            return Err(Problem::AuthProvider {
                entry: entry.to_string(),
                name: provider.name.clone(),
            });
        }
        let required = |field| {
            config_value(provider, field).ok_or_else(|| Problem::Missing {
                entry: format!("the `auth-provider` of {entry}"),
                field,
            })
        };
        let issuer = Address::of_server(required("idp-issuer-url")?, "https").map_err(|cause| {
            Problem::Address {
                setting: entry.setting("idp-issuer-url"),
                cause,
            }
        })?;
        let (data_field, path_field) = (
            "idp-certificate-authority-data",
            "idp-certificate-authority",
        );
        let inline = Material::of_base64(
            config_value(provider, data_field),
            entry.setting(data_field),
        )?;
        let trust = match (inline, config_value(provider, path_field)) {
            (Some(inline), _) => Trust::Authority(inline),
            // kubectl resolves this one path against the working directory.
            (None, Some(path)) => Trust::Authority(Material::file(
                environment.expand(Path::new(path)),
                entry.setting(path_field),
            )),
            (None, None) => Trust::System(entry.setting(path_field)),
        };
        Ok(Self {
            issuer,
            client_id: required("client-id")?.to_owned(),
            client_secret: config_value(provider, "client-secret").map(Into::into),
            trust,
            user: entry.name.clone(),
            file: entry.file.clone(),
            environment: environment.clone(),
            state: Mutex::new(State {
                current: Tokens::of(provider),
                saved: Tokens::of(provider),
            }),
        })
    }

    /// An ID token other than `stale`. The work outlives the caller: an issuer that rotates refresh tokens has
    /// revoked the old one by the time it answers, so the answer must not be lost.
    pub async fn token(self: Arc<Self>, stale: Option<HeaderValue>) -> Result<Grant, OidcError> {
        let task =
            tokio::spawn(
                async move { tokio::time::timeout(REFRESH_TIMEOUT, self.renew(stale)).await },
            );
        task.await
            .map_err(|_| Problem::Interrupted)?
            .map_err(|_| OidcError::Timeout)?
    }

    /// Returns the first usable ID token of: the one in memory, the one in the kubeconfig, and a new
    /// one from the issuer. The kubeconfig stays locked from the read until a rotated refresh token
    /// is saved, so that two processes never spend the same one. A failure to save is only logged.
    async fn renew(self: &Arc<Self>, stale: Option<HeaderValue>) -> Result<Grant, OidcError> {
        let usable = |tokens: &Tokens| {
            let margin = SignedDuration::from_secs(if tokens.refresh.is_some() { 10 } else { 0 });
            let lasts = |expires: Timestamp| expires.duration_since(Timestamp::now()) > margin;
            tokens
                .grant()
                .filter(|grant| grant.authorization != stale && grant.expires.is_none_or(lasts))
        };
        let mut state = self.state.lock().await;
        if let Some(grant) = usable(&state.current) {
            return Ok(grant);
        }
        // kubectl, or another provider process, may have spent the refresh token since the file was read.
        let file = match &self.file {
            Some(path) => LockedFile::open(path).await.ok(),
            None => None,
        };
        let saved = file
            .as_ref()
            .and_then(|file| Tokens::in_kubeconfig(&file.read().ok()?, &self.user));
        if let Some(saved) = saved.filter(|saved| *saved != state.saved) {
            *state = State {
                current: saved.clone(),
                saved,
            };
            if let Some(grant) = usable(&state.current) {
                return Ok(grant);
            }
        }
        state.current = self
            .refresh(
                state
                    .current
                    .refresh
                    .as_deref()
                    .ok_or(OidcError::NoRefreshToken)?,
            )
            .await?;
        if state.current.refresh != state.saved.refresh {
            let saved = file
                .ok_or_else(|| io::Error::other("it is not a file"))
                .and_then(|file| save(file, &self.user, &state.saved, &state.current));
            match saved {
                Ok(saved) => state.saved = saved,
                Err(error) => tracing::warn!(
                    user = self.user,
                    "the new OIDC refresh token could not be saved in the kubeconfig: {error}"
                ),
            }
        }
        state
            .current
            .grant()
            .ok_or(OidcError::Incomplete("id_token"))
    }

    async fn refresh(self: &Arc<Self>, refresh_token: &str) -> Result<Tokens, OidcError> {
        tracing::debug!(issuer = %self.issuer, "refreshing an OIDC token");
        let discovery = format!("{}/.well-known/openid-configuration", self.issuer);
        let metadata = self.call(Request::get(discovery), String::new()).await?;
        let endpoint = metadata["token_endpoint"]
            .as_str()
            .ok_or(OidcError::Incomplete("token_endpoint"))?;
        let post = || {
            Request::post(endpoint)
                .header(header::CONTENT_TYPE, "application/x-www-form-urlencoded")
        };
        let form = |extra: &[(&str, &str)]| {
            let grant = [
                ("grant_type", "refresh_token"),
                ("refresh_token", refresh_token),
            ];
            form_urlencoded::Serializer::new(String::new())
                .extend_pairs(grant)
                .extend_pairs(extra)
                .finish()
        };

        // Issuers take the client's name either in a header or in the form, and do not reliably say which.
        let escape =
            |text: &str| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
        let secret = self.client_secret.as_deref();
        let mut request = post();
        if let Some(login) = credentials::basic(
            &escape(&self.client_id),
            &escape(secret.unwrap_or_default()),
        ) {
            request = request.header(header::AUTHORIZATION, login);
        }
        let answer = match self.call(request, form(&[])).await {
            Err(OidcError::Refused { status, .. }) if status.is_client_error() => {
                let mut client = vec![("client_id", self.client_id.as_str())];
                client.extend(secret.map(|secret| ("client_secret", secret)));
                self.call(post(), form(&client)).await?
            }
            other => other?,
        };
        let text = |field| {
            answer[field]
                .as_str()
                .filter(|text: &&str| !text.is_empty())
        };
        Ok(Tokens {
            id: Some(
                text("id_token")
                    .ok_or(OidcError::Incomplete("id_token"))?
                    .to_owned(),
            ),
            refresh: Some(text("refresh_token").unwrap_or(refresh_token).to_owned()),
        })
    }

    async fn call(
        self: &Arc<Self>,
        request: http::request::Builder,
        body: String,
    ) -> Result<Value, OidcError> {
        let bad_url = || OidcError::Incomplete("token_endpoint");
        let request = request
            .body(Bytes::from(body).into())
            .map_err(|_| bad_url())?;
        let server =
            Address::of_server(&request.uri().to_string(), "https").map_err(|_| bad_url())?;
        let this = Arc::clone(self);
        let dialer = tokio::task::spawn_blocking(move || {
            let proxy = Proxy::from_environment(&server, &this.environment)?;
            let proxy = proxy.map(|proxy| proxy.address);
            Dialer::new(server, None, &this.trust, proxy, &this.environment)
        });
        let client = dialer
            .await
            .map_err(|_| Problem::Interrupted)??
            .client(None);

        let unreachable = |error: &(dyn std::error::Error + 'static)| {
            let (cause, transient) = super::fault::summarize(error);
            OidcError::Unreachable {
                issuer: self.issuer.to_string(),
                cause,
                transient,
            }
        };
        let (head, body) = client
            .send(request)
            .await
            .map_err(|error| unreachable(&error))?
            .into_parts();
        let body = Limited::new(body, 1 << 20)
            .collect()
            .await
            .map_err(|error| unreachable(&*error))?;
        let answer: Value = serde_json::from_slice(&body.to_bytes()).unwrap_or_default();
        if head.status.is_success() {
            return Ok(answer);
        }
        // Only the standard's codes are repeated: some issuers quote the token in their description.
        let codes = [
            "invalid_grant",
            "invalid_client",
            "invalid_request",
            "unauthorized_client",
            "invalid_scope",
        ];
        Err(OidcError::Refused {
            status: head.status,
            code: codes.into_iter().find(|code| answer["error"] == *code),
        })
    }
}

fn config_value<'a>(provider: &'a AuthProviderConfig, key: &str) -> Option<&'a str> {
    Some(provider.config.get(key)?.as_str()).filter(|value| !value.is_empty())
}

fn expiry(jwt: &str) -> Option<Timestamp> {
    let claims = URL_SAFE_NO_PAD
        .decode(jwt.split('.').nth(1)?.trim_end_matches('='))
        .ok()?;
    let seconds = serde_json::from_slice::<Value>(&claims).ok()?["exp"].as_f64()?;
    Timestamp::from_second(seconds as i64).ok()
}

/// Swaps the tokens in the kubeconfig's text, so that comments and layout survive, and returns the
/// tokens that the file then holds. Nothing is written unless the result parses to the new refresh
/// token.
fn save(file: LockedFile, user: &str, old: &Tokens, new: &Tokens) -> io::Result<Tokens> {
    let mut text = file.read()?;
    for (old, new) in [(&old.id, &new.id), (&old.refresh, &new.refresh)] {
        if let (Some(old), Some(new)) = (old, new) {
            text = replace_word(&text, old, new);
        }
    }
    let saved = Tokens::in_kubeconfig(&text, user).filter(|saved| saved.refresh == new.refresh);
    let saved = saved.ok_or(io::ErrorKind::InvalidData)?;
    file.replace(&text)?;
    Ok(saved)
}

/// Replaces `old` only where it stands alone, and not as part of a longer name or value.
fn replace_word(text: &str, old: &str, new: &str) -> String {
    let is_edge = |c: char| c.is_whitespace() || "\"',{}".contains(c);
    let swap = |piece: &str| match piece.strip_prefix(old) {
        Some(end) if end.chars().all(is_edge) => format!("{new}{end}"),
        _ => piece.to_owned(),
    };
    text.split_inclusive(is_edge).map(swap).collect()
}
