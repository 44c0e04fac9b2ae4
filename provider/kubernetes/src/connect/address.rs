//! The URL of a server or a proxy, with its user information kept apart.

use std::{fmt, net::IpAddr};

use http::{Uri, uri::Authority};
use percent_encoding::percent_decode_str;
use secrecy::SecretString;

/// No variant quotes the URL, which may hold a password.
#[derive(Debug, thiserror::Error)]
pub(super) enum AddressError {
    #[error("is not a URL. Write it as https://host:port, with brackets around an IPv6 address")]
    Malformed,
    #[error("has a port that is not a number from 1 to 65535. Correct it")]
    Port,
    #[error("has an unsupported scheme. Use one of {}", .0.join(", "))]
    Scheme(&'static [&'static str]),
}

#[derive(Clone)]
pub(super) struct Address {
    pub scheme: &'static str,
    authority: Authority,
    /// Empty, or a path with a leading slash and no trailing one.
    prefix: String,
    pub login: Option<Login>,
}

#[derive(Clone)]
pub(super) struct Login {
    pub user: String,
    pub password: SecretString,
}

impl Address {
    pub fn of_server(text: &str, default_scheme: &str) -> Result<Self, AddressError> {
        Self::parse(text, default_scheme, &["https", "http"])
    }

    pub fn of_proxy(text: &str) -> Result<Self, AddressError> {
        Self::parse(text, "http", &["http", "https", "socks5", "socks5h"])
    }

    fn parse(
        text: &str,
        default_scheme: &str,
        schemes: &'static [&'static str],
    ) -> Result<Self, AddressError> {
        let text = text.trim();
        let (scheme, rest) = text.split_once("://").unwrap_or((default_scheme, text));
        let scheme = schemes
            .iter()
            .find(|known| known.eq_ignore_ascii_case(scheme));
        let scheme = scheme.ok_or(AddressError::Scheme(schemes))?;
        let (authority, path) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        let (login, authority) = authority
            .rsplit_once('@')
            .map_or((None, authority), |(a, b)| (Some(a), b));

        let authority = authority
            .strip_suffix(':')
            .unwrap_or(authority)
            .to_ascii_lowercase();
        let authority: Authority = authority.parse().map_err(|_| AddressError::Malformed)?;
        if authority.host().is_empty() {
            return Err(AddressError::Malformed);
        }
        if authority.as_str() != authority.host()
            && authority.port_u16().is_none_or(|port| port == 0)
        {
            return Err(AddressError::Port);
        }
        let unescape = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let login = login.map(|login| {
            let (user, password) = login.split_once(':').unwrap_or((login, ""));
            Login {
                user: unescape(user),
                password: unescape(password).into(),
            }
        });
        let prefix = path
            .split(['?', '#'])
            .next()
            .unwrap_or_default()
            .trim_end_matches('/')
            .replace(' ', "%20");
        let address = Self {
            scheme,
            authority,
            prefix,
            login,
        };
        address.join("/").map_err(|_| AddressError::Malformed)?;
        Ok(address)
    }

    pub fn is_tls(&self) -> bool {
        self.scheme == "https"
    }

    /// The host, without an IPv6 address's brackets.
    pub fn host(&self) -> &str {
        self.authority.host().trim_matches(['[', ']'])
    }

    pub fn port(&self) -> u16 {
        self.authority.port_u16().unwrap_or(match self.scheme {
            "https" => 443,
            "http" => 80,
            _ => 1080,
        })
    }

    /// `host:port`, with the port spelled out.
    pub fn endpoint(&self) -> String {
        format!("{}:{}", self.authority.host(), self.port())
    }

    pub fn ip(&self) -> Option<IpAddr> {
        self.host().parse().ok().map(|ip: IpAddr| ip.to_canonical())
    }

    pub fn is_loopback(&self) -> bool {
        self.host() == "localhost" || self.ip().is_some_and(|ip| ip.is_loopback())
    }

    /// The URL of `path_and_query` below this address.
    pub fn join(&self, path_and_query: &str) -> Result<Uri, http::uri::InvalidUri> {
        format!("{self}{path_and_query}").parse()
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}{}", self.scheme, self.authority, self.prefix)
    }
}
