//! Where credentials come from, and how to obtain them once. `session` decides when.

use std::{path::Path, sync::Arc};

use base64::{Engine, engine::general_purpose::STANDARD};
use http::HeaderValue;
use jiff::Timestamp;
use kube::config::{AuthInfo, ExecAuthCluster};
use secrecy::ExposeSecret;

use super::{
    Environment, Settings,
    address::{Address, Login},
    error::Problem,
    exec::{Plugin, PluginError},
    kubeconfig::Given,
    material::{Field, Material},
    oidc::{Oidc, OidcError},
    pem::{self, Identity},
    source::Entry,
    text,
};

/// Credentials that are ready to be sent.
#[derive(Clone, Default)]
pub(super) struct Grant {
    pub authorization: Option<HeaderValue>,
    pub identity: Option<Identity>,
    pub expires: Option<Timestamp>,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum RenewalError {
    #[error(transparent)]
    File(#[from] Problem),
    #[error(transparent)]
    Plugin(#[from] PluginError),
    #[error(transparent)]
    Oidc(#[from] OidcError),
}

#[derive(Default)]
pub(super) struct Credentials {
    certificate: Option<ClientCertificate>,
    /// In order of preference: the first that can be read is sent.
    tokens: Vec<Material>,
    basic: Option<HeaderValue>,
    pub issuer: Option<Issuer>,
    /// The phrase that names where they were configured.
    pub holder: String,
    /// Why none are sent, as advice.
    pub absence: Option<String>,
}

struct ClientCertificate {
    chain: Material,
    key: Material,
}

/// Something that hands out credentials on request.
pub(super) enum Issuer {
    Plugin(Box<Plugin>),
    Oidc(Arc<Oidc>),
}

/// `None` for text that a header cannot carry. Surrounding white space, as `file()` leaves it, is dropped.
pub(super) fn bearer(token: &str) -> Option<HeaderValue> {
    sensitive(format!("Bearer {}", token.trim()))
}

pub(super) fn basic(user: &str, password: &str) -> Option<HeaderValue> {
    sensitive(format!(
        "Basic {}",
        STANDARD.encode(format!("{user}:{password}"))
    ))
}

fn sensitive(text: String) -> Option<HeaderValue> {
    let mut value = HeaderValue::try_from(text).ok()?;
    value.set_sensitive(true);
    Some(value)
}

impl Credentials {
    pub fn none(server: &Address, setting: &str) -> Self {
        let absence = if server.is_tls() {
            "No credentials were sent. Set `token`, `client_certificate` and `client_key`, or `exec`.".to_owned()
        } else {
            format!(
                "No credentials were sent, because the server is plain HTTP. Use https:// in {setting}."
            )
        };
        Self {
            absence: Some(absence),
            ..Self::default()
        }
    }

    /// Explicit credentials replace all of a kubeconfig user's. The API server prefers a certificate to a token, so one that was
    /// kept would silently override an explicit token.
    pub fn of_settings(settings: &Settings, environment: &Environment) -> Self {
        let certificate = settings
            .client_certificate
            .as_deref()
            .zip(settings.client_key.as_ref());
        Self {
            certificate: certificate.map(|(chain, key)| ClientCertificate {
                chain: Material::inline(chain, "`client_certificate`"),
                key: Material::inline(key.expose_secret(), "`client_key`"),
            }),
            tokens: settings
                .token
                .iter()
                .map(|token| Material::inline(token.expose_secret(), "`token`"))
                .collect(),
            issuer: settings
                .exec
                .as_ref()
                .map(|exec| Issuer::Plugin(Plugin::of_settings(exec, environment).into())),
            holder: format!("`{}`", settings.credential_settings().join("` and `")),
            ..Self::default()
        }
    }

    pub fn of_login(login: &Login, setting: &str) -> Self {
        let holder = format!("the user and password in {setting}");
        Self {
            basic: basic(&login.user, login.password.expose_secret()),
            holder,
            ..Self::default()
        }
    }

    pub fn of_service_account(folder: &Path) -> Self {
        let holder = "the pod's service account (for `in_cluster`)".to_owned();
        Self {
            tokens: vec![Material::file(folder.join("token"), &holder)],
            holder,
            ..Self::default()
        }
    }

    /// With kubectl's precedence: a token file before a token, and a plugin only where there is nothing else.
    pub fn of_user(
        entry: &Entry<AuthInfo>,
        cluster: impl FnOnce() -> Result<ExecAuthCluster, Problem>,
        environment: &Environment,
    ) -> Result<Self, Problem> {
        let user = &entry.value;
        let both = |first, second| Problem::Both {
            entry: entry.to_string(),
            first,
            second,
        };
        let mut tokens = Vec::new();
        if let Some(path) = user.token_file.given() {
            tokens.push(Material::file(
                entry.path(path, environment),
                entry.setting("tokenFile"),
            ));
        }
        tokens.extend(
            user.token
                .given()
                .map(|token| Material::inline(token, entry.setting("token"))),
        );
        let basic = user
            .username
            .given()
            .and_then(|name| basic(name, user.password.given().unwrap_or_default()));
        if basic.is_some() && !tokens.is_empty() {
            return Err(both(
                if user.token.given().is_none() {
                    "tokenFile"
                } else {
                    "token"
                },
                "username",
            ));
        }
        let certificate = certificate_of(entry, environment)?;

        let has_header = basic.is_some() || !tokens.is_empty();
        let issuer = match (&user.exec, &user.auth_provider) {
            (Some(_), Some(_)) => return Err(both("exec", "auth-provider")),
            (Some(exec), None) if !has_header && certificate.is_none() => Some(Issuer::Plugin(
                Plugin::of_user(entry, exec, cluster, environment)?.into(),
            )),
            (None, Some(provider)) if !has_header => Some(Issuer::Oidc(Arc::new(Oidc::new(
                entry,
                provider,
                environment,
            )?))),
            _ => None,
        };
        let absence = (!has_header && certificate.is_none() && issuer.is_none()).then(|| {
            format!("No credentials were sent, because there are none for {entry}. Sign in, or set `token` or `exec`.")
        });
        Ok(Self {
            certificate,
            tokens,
            basic,
            issuer,
            holder: entry.to_string(),
            absence,
        })
    }

    /// Whether another process may replace the credentials while this one runs.
    pub fn has_files(&self) -> bool {
        let pair = self
            .certificate
            .iter()
            .flat_map(|ClientCertificate { chain, key }| [chain, key]);
        self.tokens.iter().chain(pair).any(Material::is_file)
    }

    /// Returns the credentials that need no issuer. Blocks while it reads files.
    pub fn read(&self) -> Result<Grant, Problem> {
        let identity = self
            .certificate
            .as_ref()
            .map(|ClientCertificate { chain, key }| {
                let chain = chain.read_pem(pem::certificates)?;
                key.read_pem(|key| Identity::new(chain, key))
            });
        let token = self
            .tokens
            .iter()
            .map(read_token)
            .reduce(|first, next| first.or(next));
        let authorization = token.transpose()?.or_else(|| self.basic.clone());
        Ok(Grant {
            authorization,
            identity: identity.transpose()?,
            expires: None,
        })
    }

    /// Reads the files again and asks the issuer. `stale` is the header that is being replaced.
    pub async fn obtain(
        self: Arc<Self>,
        stale: Option<HeaderValue>,
    ) -> Result<Grant, RenewalError> {
        let reader = Arc::clone(&self);
        let read = tokio::task::spawn_blocking(move || reader.read())
            .await
            .map_err(|_| Problem::Interrupted)??;
        let issued = match &self.issuer {
            None => return Ok(read),
            Some(Issuer::Plugin(plugin)) => plugin.run().await?,
            Some(Issuer::Oidc(oidc)) => Arc::clone(oidc).token(stale).await?,
        };
        Ok(Grant {
            identity: issued.identity.or(read.identity),
            ..issued
        })
    }
}

fn certificate_of(
    entry: &Entry<AuthInfo>,
    environment: &Environment,
) -> Result<Option<ClientCertificate>, Problem> {
    let user = &entry.value;

    let chain = Material::of_entry(
        entry,
        Field {
            name: "client-certificate",
            value: user.client_certificate.given(),
        },
        Field {
            name: "client-certificate-data",
            value: user.client_certificate_data.given(),
        },
        environment,
    )?;
    let Some(chain) = chain else { return Ok(None) };

    let key = Material::of_entry(
        entry,
        Field {
            name: "client-key",
            value: user.client_key.given(),
        },
        Field {
            name: "client-key-data",
            value: user.client_key_data.given(),
        },
        environment,
    )?;
    let key = key.ok_or_else(|| Problem::Missing {
        entry: entry.to_string(),
        field: "client-key",
    })?;
    Ok(Some(ClientCertificate { chain, key }))
}

fn read_token(material: &Material) -> Result<HeaderValue, Problem> {
    let token = text::decode(&material.read()?);
    if token.trim().is_empty() {
        return Err(Problem::EmptyToken(material.setting.clone()));
    }
    bearer(&token).ok_or_else(|| Problem::NotHeaderText(material.setting.clone()))
}
