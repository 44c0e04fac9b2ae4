//! Turns a failed request into what happened and what to do about it.

use std::{error::Error, io, iter};

use http::StatusCode;
use jiff::Timestamp;
use rustls::{AlertDescription, CertificateError};

use super::{
    credentials::{Issuer, RenewalError},
    dial::{LegError, ProxyError},
    exec::Failure,
    transport::{NoCredentials, Transport},
};

/// Why a request got no answer from the API. The caller adds the cluster's name and its server.
#[derive(Clone, Debug)]
pub struct Fault {
    /// What happened, as a clause without a capital or a full stop.
    pub cause: String,
    /// Which setting to fix, in full sentences.
    pub advice: String,
    /// Whether the same request may succeed later.
    pub transient: bool,
}

type Cause<'a> = &'a (dyn Error + 'static);

/// An `io::Error` skips the error that it wraps when asked for its source, and that is where rustls puts its own.
fn chain(error: Cause<'_>) -> impl Iterator<Item = Cause<'_>> {
    iter::successors(Some(error), |&error| {
        match error.downcast_ref::<io::Error>() {
            Some(error) => error.get_ref().map(|inner| inner as Cause<'_>),
            None => error.source(),
        }
    })
}

fn find<T: Error + 'static>(error: Cause<'_>) -> Option<&T> {
    chain(error).find_map(|error| error.downcast_ref())
}

/// What happened on the network, and whether the fault is transient.
pub(super) fn summarize(error: Cause<'_>) -> (String, bool) {
    if let Some(error) = find::<rustls::Error>(error) {
        return (
            tls_cause(error),
            matches!(
                error,
                rustls::Error::AlertReceived(AlertDescription::InternalError)
            ),
        );
    }
    let root = chain(error).last().unwrap_or(error);
    let kind = find::<io::Error>(error).map(io::Error::kind);
    // A failed lookup is wrapped in the error of the TCP leg, so the innermost leg counts.
    match chain(error).filter_map(|cause| cause.downcast_ref()).last() {
        Some(leg @ (LegError::Dns(_) | LegError::Timeout(_))) => (leg.to_string(), true),
        Some(leg @ LegError::Refused(status)) => (
            leg.to_string(),
            status.is_server_error() || *status == StatusCode::TOO_MANY_REQUESTS,
        ),
        Some(LegError::Tcp(_)) if kind == Some(io::ErrorKind::ConnectionRefused) => {
            ("the connection was refused".to_owned(), true)
        }
        Some(LegError::Tcp(_)) if kind == Some(io::ErrorKind::TimedOut) => {
            ("the connection timed out".to_owned(), true)
        }
        // The SOCKS client's error type is not exported, so a refusal by policy is known only by its text.
        Some(leg @ LegError::Tunnel(_)) => {
            let text = root.to_string();
            (
                format!("{leg}: {text}"),
                !["authentication", "credentials", "not allowed"]
                    .iter()
                    .any(|word| text.contains(word)),
            )
        }
        Some(leg) => (format!("{leg}: {root}"), true),
        None if find::<hyper::Error>(error).is_some_and(hyper::Error::is_parse) => {
            ("the answer was not HTTP".to_owned(), false)
        }
        None if kind.is_some() || find::<hyper::Error>(error).is_some() => {
            (format!("the connection was lost: {root}"), true)
        }
        None => (root.to_string(), false),
    }
}

fn tls_cause(error: &rustls::Error) -> String {
    match error {
        rustls::Error::InvalidCertificate(
            CertificateError::UnknownIssuer | CertificateError::BadSignature,
        ) => "its certificate is not signed by a trusted authority".to_owned(),
        rustls::Error::InvalidCertificate(
            CertificateError::Expired | CertificateError::ExpiredContext { .. },
        ) => "its certificate has expired".to_owned(),
        // rustls has no variant for this, and passes on its verifier's own name for it.
        rustls::Error::InvalidCertificate(CertificateError::Other(other))
            if other.to_string().contains("CaUsedAsEndEntity") =>
        {
            "its certificate is an authority's own, and not one of the trusted ones".to_owned()
        }
        rustls::Error::InvalidCertificate(error) => {
            format!("its certificate is not acceptable: {error}")
        }
        rustls::Error::AlertReceived(alert) if is_about_client(*alert) => {
            format!("it refused the client certificate, or the lack of one (TLS alert {alert:?})")
        }
        rustls::Error::InvalidMessage(_) => "it did not answer in TLS".to_owned(),
        other => format!("TLS failed: {other}"),
    }
}

fn is_about_client(alert: AlertDescription) -> bool {
    use AlertDescription as A;
    matches!(
        alert,
        A::BadCertificate
            | A::CertificateRequired
            | A::CertificateExpired
            | A::CertificateRevoked
            | A::CertificateUnknown
            | A::UnsupportedCertificate
            | A::UnknownCA
            | A::AccessDenied
    )
}

pub(super) fn explain(error: &kube::Error, transport: &Transport) -> Fault {
    if let Some(NoCredentials(error)) = find(error) {
        return renewal_fault(error, &transport.sessions.credentials.holder);
    }
    // A decoder's message quotes the answer, which may be a Secret.
    if matches!(error, kube::Error::SerdeError(_) | kube::Error::FromUtf8(_)) {
        let advice = format!(
            "Check that {} names a Kubernetes API server.",
            transport.setting_names.server
        );
        return Fault {
            cause: "the answer was not the JSON that was expected".to_owned(),
            advice,
            transient: false,
        };
    }
    let (cause, transient) = summarize(error);
    if let (Some(ProxyError(leg)), Some(proxy)) = (find(error), transport.dialer().proxy()) {
        let setting = &transport.setting_names.proxy;
        let advice = match leg {
            LegError::Refused(StatusCode::PROXY_AUTHENTICATION_REQUIRED) => {
                format!("Put the proxy's user and password in {setting}.")
            }
            LegError::Refused(_) | LegError::Tunnel(_) => {
                format!("Check {setting}, and {}.", transport.setting_names.server)
            }
            _ => format!("Check {setting}."),
        };
        return Fault {
            cause: format!("the proxy {proxy} failed: {cause}"),
            advice,
            transient,
        };
    }
    Fault {
        cause,
        advice: server_advice(error, transport),
        transient,
    }
}

fn server_advice(error: Cause<'_>, transport: &Transport) -> String {
    use CertificateError as C;
    let setting_names = &transport.setting_names;
    match find::<rustls::Error>(error) {
        Some(rustls::Error::InvalidCertificate(error)) => match error {
            C::NotValidForName | C::NotValidForNameContext { .. } => {
                format!(
                    "Set {} to a name that the certificate holds, or correct {}.",
                    setting_names.server_name, setting_names.server
                )
            }
            C::Expired
            | C::ExpiredContext { .. }
            | C::NotValidYet
            | C::NotValidYetContext { .. } => {
                "Check this machine's clock, and renew the server's certificate if it is right."
                    .to_owned()
            }
            _ => {
                format!(
                    "Put the cluster's certificate authority in {}, or correct {}.",
                    setting_names.authority, setting_names.server
                )
            }
        },
        Some(rustls::Error::AlertReceived(alert)) if is_about_client(*alert) => {
            credentials_advice(transport)
        }
        Some(_) => format!("Check the scheme and port in {}.", setting_names.server),
        None => reachability_advice(transport),
    }
}

fn reachability_advice(transport: &Transport) -> String {
    let proxy = transport
        .dialer()
        .proxy()
        .map(|_| format!(" through the proxy in {}", transport.setting_names.proxy));
    format!(
        "Check {}, and that the cluster is up and reachable{}.",
        transport.setting_names.server,
        proxy.unwrap_or_default()
    )
}

fn renewal_fault(error: &RenewalError, holder: &str) -> Fault {
    let (advice, transient) = match error {
        // A file that is being replaced can be missing or half written for a moment.
        RenewalError::File(_) => (format!("Check the files of {holder}."), true),
        RenewalError::Oidc(error) => (
            format!("Sign in again, or check the `auth-provider` of {holder}."),
            error.is_transient(),
        ),
        RenewalError::Plugin(error) => match &error.failure {
            Failure::NotFound { hint } => (
                format!("Install it, or correct the `command` in {holder}. {hint}")
                    .trim_end()
                    .to_owned(),
                false,
            ),
            _ => (plugin_advice(holder), false),
        },
    };
    Fault {
        cause: error.to_string().trim_end_matches('.').to_owned(),
        advice,
        transient,
    }
}

fn plugin_advice(holder: &str) -> String {
    format!("Run it in a terminal to sign in or to see what it needs. It is set in {holder}.")
}

pub(super) fn explain_silence(transport: &Transport) -> Fault {
    let credentials = &transport.sessions.credentials;
    let awaited = if transport.sessions.is_stalled() {
        credentials.issuer.as_ref()
    } else {
        None
    };
    match awaited {
        Some(Issuer::Plugin(plugin)) => Fault {
            cause: format!(
                "the credential plugin {} did not finish in time",
                plugin.name()
            ),
            advice: plugin_advice(&credentials.holder),
            transient: false,
        },
        Some(Issuer::Oidc(_)) => Fault {
            cause: "the OIDC issuer did not answer in time".to_owned(),
            advice: format!("Check the `auth-provider` of {}.", credentials.holder),
            transient: true,
        },
        None => Fault {
            cause: "it did not answer in time".to_owned(),
            advice: reachability_advice(transport),
            transient: true,
        },
    }
}

pub(super) fn credentials_advice(transport: &Transport) -> String {
    let credentials = &transport.sessions.credentials;
    if let Some(absence) = &credentials.absence {
        return absence.clone();
    }
    let holder = &credentials.holder;
    let not_after = transport
        .sessions
        .latest()
        .and_then(|session| Some(session.grant.identity.as_ref()?.not_after));
    match (
        not_after.filter(|not_after| *not_after < Timestamp::now()),
        &credentials.issuer,
    ) {
        (Some(not_after), _) => {
            format!("The client certificate from {holder} expired at {not_after}. Renew it.")
        }
        (None, Some(Issuer::Plugin(plugin))) => format!(
            "The credentials come from the plugin {} in {holder}. Sign in again, and check that it is set up for this cluster.",
            plugin.name()
        ),
        (None, _) => {
            format!(
                "The credentials come from {holder}. Renew them, and check that they are for this cluster."
            )
        }
    }
}
