//! Where a firewall is, and how we trust it and sign in.

use crate::tls;
use harmony_transport::tls::Authorities;
use reqwest::Url;
use secrecy::{ExposeSecret, SecretString};

const URL: &str = "HARMONY_OPNSENSE_URL";
const API_KEY: &str = "HARMONY_OPNSENSE_API_KEY";
const API_SECRET: &str = "HARMONY_OPNSENSE_API_SECRET";
const CERTIFICATE: &str = "HARMONY_OPNSENSE_CERTIFICATE_SHA256";

/// The settings of one firewall, named as in the provider's `opnsense` block.
#[derive(Clone, Debug, Default)]
#[allow(missing_docs, reason = "the provider's reference page describes them")]
pub struct Settings {
    pub name: String,
    pub url: Option<String>,
    pub api_key: Option<SecretString>,
    pub api_secret: Option<SecretString>,
    pub certificate_sha256: Option<String>,
    pub ca_certificate: Option<String>,
    pub tls_server_name: Option<String>,
    pub insecure: bool,
    pub proxy_url: Option<String>,
    pub allow_pending_changes: bool,
    pub ha_sync: Option<bool>,
    pub client_address: Option<std::net::IpAddr>,
    pub gui_port: Option<u16>,
}

/// The settings that every request needs.
pub(crate) struct Essentials {
    pub url: Url,
    pub api_key: SecretString,
    pub api_secret: SecretString,
}

/// A setting that is missing or wrong. It never quotes a value that could hold a secret.
#[derive(Debug, thiserror::Error)]
#[error("{why}")]
pub struct SettingError {
    /// The setting to fix.
    pub setting: &'static str,
    why: String,
}

pub(crate) fn wrong(setting: &'static str, why: impl Into<String>) -> SettingError {
    SettingError {
        setting,
        why: why.into(),
    }
}

/// The origin of the web GUI.
pub(crate) fn parse_url(text: &str) -> Result<Url, SettingError> {
    let example =
        "Give the address of the firewall's web GUI, such as \"https://fw.example.com:8443\".";
    let url = Url::parse(text.trim())
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https") && url.has_host());
    let mut url = url.ok_or_else(|| {
        wrong(
            "url",
            format!("`url` is empty or does not start with https://. {example}"),
        )
    })?;
    if !url.username().is_empty()
        || url.password().is_some()
        || url.query().is_some()
        || url.fragment().is_some()
    {
        return Err(wrong(
            "url",
            format!("`url` cannot hold a user, a password or a query. {example}"),
        ));
    }
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    let is_loopback = host == "localhost"
        || host
            .parse::<std::net::IpAddr>()
            .is_ok_and(|ip| ip.is_loopback());
    if url.scheme() == "http" && !is_loopback {
        return Err(wrong(
            "url",
            "Over plain HTTP the API secret would travel in the clear. Use an https `url`.",
        ));
    }
    let path = url
        .path()
        .trim_end_matches('/')
        .trim_end_matches("/api")
        .to_owned();
    url.set_path(&path);
    Ok(url)
}

impl Settings {
    /// Finds empty and contradictory settings, without I/O.
    pub fn check(&self) -> Result<(), SettingError> {
        self.url.as_deref().map(parse_url).transpose()?;
        for (setting, secret) in [("api_key", &self.api_key), ("api_secret", &self.api_secret)] {
            if secret
                .as_ref()
                .is_some_and(|secret| secret.expose_secret().trim().is_empty())
            {
                return Err(wrong(setting, format!("`{setting}` is empty.")));
            }
        }
        self.proxy()?;
        tls::trust(self, || Authorities::new([])).map(drop)
    }

    pub(crate) fn proxy(&self) -> Result<Option<reqwest::Proxy>, SettingError> {
        let parse = |text: &str| {
            let url = Url::parse(text)
                .ok()
                .filter(|url| matches!(url.scheme(), "http" | "https" | "socks5" | "socks5h"));
            url.and_then(|url| reqwest::Proxy::all(url).ok())
                .ok_or_else(|| {
                    wrong(
                        "proxy_url",
                        "`proxy_url` is not an http, https or socks5 URL.",
                    )
                })
        };
        self.proxy_url.as_deref().map(parse).transpose()
    }

    /// Fills what is unset from the environment, unless that describes another firewall than `url`.
    pub(crate) fn completed(mut self, variable: impl Fn(&str) -> Option<String>) -> Self {
        let origin = |text: &str| parse_url(text).ok();
        if self
            .url
            .as_deref()
            .zip(variable(URL))
            .is_some_and(|(ours, theirs)| origin(ours) != origin(&theirs))
        {
            return self;
        }
        self.url = self.url.or_else(|| variable(URL));
        self.api_key = self.api_key.or_else(|| variable(API_KEY).map(Into::into));
        self.api_secret = self
            .api_secret
            .or_else(|| variable(API_SECRET).map(Into::into));
        if self.ca_certificate.is_none() && self.tls_server_name.is_none() && !self.insecure {
            self.certificate_sha256 = self
                .certificate_sha256
                .or_else(|| variable(CERTIFICATE).filter(|pin| !pin.is_empty()));
        }
        self
    }

    pub(crate) fn essentials(&self) -> Result<Essentials, SettingError> {
        let missing = |setting, variable| {
            wrong(
                setting,
                format!(
                    "Set `{setting}` in an `opnsense` block of the provider, or {variable}. The variables do not count if {URL} is another firewall than `url`."
                ),
            )
        };
        let url = parse_url(self.url.as_deref().ok_or_else(|| missing("url", URL))?)?;
        // A key file read with file() ends in a line break.
        let trimmed = |secret: &Option<SecretString>| {
            secret
                .as_ref()
                .map(|secret| secret.expose_secret().trim().into())
        };
        Ok(Essentials {
            url,
            api_key: trimmed(&self.api_key).ok_or_else(|| missing("api_key", API_KEY))?,
            api_secret: trimmed(&self.api_secret)
                .ok_or_else(|| missing("api_secret", API_SECRET))?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_environments_key_goes_only_to_the_environments_firewall() {
        let variable = |name: &str| {
            Some(
                if name == URL {
                    "https://a.test/"
                } else {
                    "value"
                }
                .to_owned(),
            )
        };
        let key_for = |url: Option<&str>| {
            Settings {
                url: url.map(Into::into),
                ..Settings::default()
            }
            .completed(variable)
            .api_key
        };
        assert!(key_for(None).is_some() && key_for(Some("https://a.test:443/api")).is_some());
        assert!(key_for(Some("https://b.test")).is_none() && key_for(Some("")).is_none());
    }

    #[test]
    fn urls_that_would_leak_or_mislead_are_refused() {
        for text in [
            "",
            "fw.test",
            "fw.test:8443",
            "http://fw.test",
            "https://user:secret@fw.test",
            "https://fw.test/?a",
        ] {
            assert!(
                parse_url(text).is_err_and(|error| !error.to_string().contains("secret@")),
                "{text}"
            );
        }
    }
}
