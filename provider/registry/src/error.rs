//! What can go wrong with a registry.

use harmony_transport::{Retryable, Stopped};
use oci_client::errors::{OciDistributionError as Oci, OciErrorCode};
use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}", describe(.0))]
    Registry(#[from] Oci),
    #[error("The credential file {} is not valid JSON.", .0.display())]
    CredentialFile(PathBuf),
    #[error("Interrupted.")]
    Interrupted,
    #[error("Timed out.")]
    TimedOut,
}

impl From<Stopped> for Error {
    fn from(stopped: Stopped) -> Self {
        match stopped {
            Stopped::Interrupted => Self::Interrupted,
            Stopped::TimedOut => Self::TimedOut,
        }
    }
}

fn describe(error: &Oci) -> String {
    let text = match error {
        // Its own text says only that a request failed.
        Oci::RequestError(error) => {
            let causes =
                std::iter::successors(Some(error as &dyn std::error::Error), |it| it.source());
            causes.last().map(ToString::to_string).unwrap_or_default()
        }
        Oci::RegistryError { envelope, .. } => {
            let messages = envelope.errors.iter().map(|it| &*it.message);
            Vec::from_iter(messages).join("; ")
        }
        Oci::ServerError { code, message, .. } => {
            format!("It answered {code}: {:.300}", message.trim())
        }
        Oci::UnauthorizedError { .. } => "It answered 401: unauthorized".to_owned(),
        other => format!("{:.300}", other.to_string()),
    };
    format!("{}.", text.trim_end_matches('.'))
}

impl Error {
    fn has_code(&self, codes: &[OciErrorCode]) -> bool {
        matches!(self, Self::Registry(Oci::RegistryError { envelope, .. })
            if envelope.errors.iter().any(|it| codes.contains(&it.code)))
    }

    fn status(&self) -> Option<u16> {
        match self {
            Self::Registry(Oci::ServerError { code, .. }) => Some(*code),
            Self::Registry(Oci::RequestError(error)) => error.status().map(|it| it.as_u16()),
            Self::Registry(Oci::UnauthorizedError { .. } | Oci::AuthenticationFailure(_)) => {
                Some(401)
            }
            _ => None,
        }
    }

    /// Only the registry's own word counts. A bare 404 may be that of a proxy in front of it.
    pub fn is_not_found(&self) -> bool {
        use OciErrorCode::{ManifestUnknown, NameUnknown, NotFound};
        self.has_code(&[ManifestUnknown, NameUnknown, NotFound])
    }

    pub fn is_denied(&self) -> bool {
        matches!(self.status(), Some(401 | 403))
            || self.has_code(&[OciErrorCode::Denied, OciErrorCode::Unauthorized])
    }

    fn has_no_answer(&self) -> bool {
        matches!(self, Self::Registry(Oci::RequestError(_))) && self.status().is_none()
    }

    pub fn is_untrusted(&self) -> bool {
        self.has_no_answer() && self.to_string().contains("invalid peer certificate")
    }

    /// rustls takes the first bytes of an answer in HTTP for a broken record.
    pub fn is_without_tls(&self) -> bool {
        self.has_no_answer() && self.to_string().contains("corrupt message")
    }
}

impl Retryable for Error {
    fn is_transient(&self) -> bool {
        matches!(self.status(), Some(429 | 500..))
            || self.has_code(&[OciErrorCode::Toomanyrequests])
            || self.has_no_answer() && !self.is_untrusted() && !self.is_without_tls()
    }
}
