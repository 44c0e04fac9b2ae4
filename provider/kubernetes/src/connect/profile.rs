//! Lays the explicit settings over their source: a kubeconfig, the pod's service account, or nothing.

use http::{HeaderMap, HeaderName, HeaderValue};
use kube::config::{AuthInfo, Cluster, ExecAuthCluster};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use rustls::pki_types::ServerName;

use super::{
    Environment, Settings,
    address::Address,
    credentials::Credentials,
    error::Problem,
    kubeconfig::Given,
    material::{Field, Material},
    proxy::Proxy,
    source::{self, Entry, Selection},
    tls::{self, Trust},
};

/// Everything that decides where requests go and who sends them.
pub(super) struct Profile {
    pub server: Address,
    pub server_name: Option<ServerName<'static>>,
    pub trust: Trust,
    pub proxy: Option<Address>,
    pub credentials: Credentials,
    pub impersonation: HeaderMap,
    pub setting_names: SettingNames,
}

/// The phrases that name the setting behind each part of a [`Profile`], or the one that would supply it.
pub(super) struct SettingNames {
    pub server: String,
    pub server_name: String,
    pub authority: String,
    pub proxy: String,
}

struct Sourced {
    value: String,
    /// The phrase that names the value's setting.
    setting: String,
}

impl Profile {
    /// Blocks while it reads files.
    pub fn resolve(settings: &Settings, environment: &Environment) -> Result<Self, Problem> {
        settings.check()?;
        let selection = source::select(settings, environment)?;
        let cluster = selection.as_ref().map(|selection| &selection.cluster);
        let user = selection.as_ref().map(|selection| &selection.user);

        let trust = trust(settings, cluster, environment)?;
        let Sourced {
            value: url,
            setting: server_setting,
        } = server_url(settings, cluster, environment)?;
        let scheme = if implies_tls(settings, selection.as_ref(), &trust) {
            "https"
        } else {
            "http"
        };
        let server = Address::of_server(&url, scheme).map_err(|cause| Problem::Address {
            setting: server_setting.clone(),
            cause,
        })?;

        // As with `kubectl --server`, a kubeconfig's name for its own server does not carry over to another.
        let own_server = if settings.host.is_none() {
            cluster
        } else {
            None
        };
        let name = explicit(&settings.tls_server_name, "tls_server_name").or_else(|| {
            field(own_server, "tls-server-name", |cluster| {
                cluster.tls_server_name.given()
            })
        });
        let server_name = name
            .as_ref()
            .map(|Sourced { value, setting }| {
                tls::server_name(value).ok_or_else(|| Problem::ServerName(setting.clone()))
            })
            .transpose()?;

        let proxy_url = explicit(&settings.proxy_url, "proxy_url")
            .or_else(|| field(cluster, "proxy-url", |cluster| cluster.proxy_url.given()));
        let proxy = match &proxy_url {
            Some(url) => Some(Proxy::parse(&url.value, url.setting.clone())?),
            None => Proxy::from_environment(&server, environment)?,
        };

        let credentials = if !settings.credential_settings().is_empty() {
            if !server.is_tls() && (!server.is_loopback() || settings.client_certificate.is_some())
            {
                return Err(Problem::Cleartext(server_setting));
            }
            Credentials::of_settings(settings, environment)
        } else if let Some(login) = &server.login {
            Credentials::of_login(login, &server_setting)
        } else if settings.in_cluster {
            Credentials::of_service_account(&environment.service_account)
        } else if let Some(Selection { cluster, user }) = &selection
            && server.is_tls()
        {
            let cluster_info = || {
                let mut extensions = cluster.value.extensions.iter().flatten();
                Ok(ExecAuthCluster {
                    server: Some(server.to_string()),
                    tls_server_name: name.as_ref().map(|name| name.value.clone()),
                    proxy_url: proxy_url.map(|url| url.value),
                    insecure_skip_tls_verify: matches!(trust, Trust::Anyone).then_some(true),
                    certificate_authority_data: match &trust {
                        Trust::Authority(material) => Some(material.read()?),
                        Trust::System(_) | Trust::Anyone => None,
                    },
                    config: extensions
                        .find(|entry| entry.name == "client.authentication.k8s.io/exec")
                        .map(|entry| entry.extension.clone())
                        .filter(|config| !config.is_null()),
                })
            };
            Credentials::of_user(user, cluster_info, environment)?
        } else {
            Credentials::none(&server, &server_setting)
        };

        let setting_names = SettingNames {
            server: server_setting,
            proxy: proxy
                .as_ref()
                .map_or("`proxy_url`", |proxy| &proxy.setting)
                .to_owned(),
            server_name: name.map_or_else(|| "`tls_server_name`".to_owned(), |name| name.setting),
            authority: match &trust {
                Trust::Authority(material) => material.setting.clone(),
                Trust::System(_) | Trust::Anyone => AUTHORITY.to_owned(),
            },
        };
        let impersonation = user.map(impersonation).transpose()?.unwrap_or_default();
        Ok(Self {
            server,
            server_name,
            trust,
            proxy: proxy.map(|proxy| proxy.address),
            credentials,
            impersonation,
            setting_names,
        })
    }
}

const AUTHORITY: &str = "`cluster_ca_certificate`";

fn explicit(value: &Option<String>, setting: &str) -> Option<Sourced> {
    Some(Sourced {
        value: value.clone()?,
        setting: format!("`{setting}`"),
    })
}

fn field(
    entry: Option<&Entry<Cluster>>,
    name: &str,
    get: fn(&Cluster) -> Option<&str>,
) -> Option<Sourced> {
    let entry = entry?;
    Some(Sourced {
        value: get(&entry.value)?.to_owned(),
        setting: entry.setting(name),
    })
}

fn server_url(
    settings: &Settings,
    cluster: Option<&Entry<Cluster>>,
    environment: &Environment,
) -> Result<Sourced, Problem> {
    if let Some(url) =
        explicit(&settings.host, "host").or_else(|| field(cluster, "server", |c| c.server.given()))
    {
        return Ok(url);
    }
    if let Some(cluster) = cluster {
        return Err(Problem::Missing {
            entry: cluster.to_string(),
            field: "server",
        });
    }
    let variable = |name| {
        environment
            .first(&[name])
            .map(|(_, value)| value)
            .ok_or(Problem::NotInPod(name))
    };
    let (host, port) = (
        variable("KUBERNETES_SERVICE_HOST")?,
        variable("KUBERNETES_SERVICE_PORT")?,
    );
    let url = if host.contains(':') {
        format!("https://[{host}]:{port}")
    } else {
        format!("https://{host}:{port}")
    };
    Ok(Sourced {
        value: url,
        setting: "KUBERNETES_SERVICE_HOST and KUBERNETES_SERVICE_PORT (for `in_cluster`)"
            .to_owned(),
    })
}

/// Whether a server that is written without a scheme speaks TLS.
fn implies_tls(settings: &Settings, selection: Option<&Selection>, trust: &Trust) -> bool {
    let has_certificate = |user: &AuthInfo| {
        user.client_certificate.given().is_some() || user.client_certificate_data.given().is_some()
    };
    !matches!(trust, Trust::System(_))
        || !settings.credential_settings().is_empty()
        || settings.tls_server_name.is_some()
        || selection.is_some_and(|selection| has_certificate(&selection.user.value))
}

fn trust(
    settings: &Settings,
    cluster: Option<&Entry<Cluster>>,
    environment: &Environment,
) -> Result<Trust, Problem> {
    if settings.insecure == Some(true) {
        return Ok(Trust::Anyone);
    }
    if let Some(text) = &settings.cluster_ca_certificate {
        return Ok(Trust::Authority(Material::inline(text.as_str(), AUTHORITY)));
    }
    if settings.in_cluster {
        let path = environment.service_account.join("ca.crt");
        return Ok(Trust::Authority(Material::file(
            path,
            "the pod's service account (for `in_cluster`)",
        )));
    }
    let Some(entry) = cluster else {
        return Ok(Trust::System(AUTHORITY.to_owned()));
    };
    let (path_field, data_field) = ("certificate-authority", "certificate-authority-data");
    let path = Field {
        name: path_field,
        value: entry.value.certificate_authority.given(),
    };
    let data = Field {
        name: data_field,
        value: entry.value.certificate_authority_data.given(),
    };
    let insecure = settings.insecure.or(entry.value.insecure_skip_tls_verify) == Some(true);
    match (
        Material::of_entry(entry, path, data, environment)?,
        insecure,
    ) {
        (Some(authority), true) => Err(Problem::Both {
            entry: entry.to_string(),
            first: if authority.is_file() {
                path_field
            } else {
                data_field
            },
            second: "insecure-skip-tls-verify",
        }),
        (Some(authority), false) => Ok(Trust::Authority(authority)),
        (None, true) => Ok(Trust::Anyone),
        (None, false) => Ok(Trust::System(AUTHORITY.to_owned())),
    }
}

fn impersonation(entry: &Entry<AuthInfo>) -> Result<HeaderMap, Problem> {
    const NOT_IN_HEADER_NAME: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
    let user = &entry.value;
    let mut headers = HeaderMap::new();
    let mut add = |field: &str, suffix: &str, value: &str| {
        if user.impersonate.given().is_none() {
            return Err(Problem::Missing {
                entry: format!("{entry} impersonates, but"),
                field: "as",
            });
        }
        let name = HeaderName::try_from(format!("impersonate-{suffix}"));
        let (Ok(name), Ok(value)) = (name, HeaderValue::try_from(value)) else {
            return Err(Problem::NotHeaderText(entry.setting(field)));
        };
        Ok(headers.append(name, value))
    };
    if let Some(name) = user.impersonate.given() {
        add("as", "user", name)?;
    }
    if let Some(uid) = user.impersonate_uid.given() {
        add("as-uid", "uid", uid)?;
    }
    for group in user.impersonate_groups.iter().flatten() {
        add("as-groups", "group", group)?;
    }
    for (key, values) in user.impersonate_user_extra.iter().flatten() {
        let suffix = format!("extra-{}", utf8_percent_encode(key, NOT_IN_HEADER_NAME));
        for value in values {
            add("as-user-extra", &suffix, value)?;
        }
    }
    Ok(headers)
}
