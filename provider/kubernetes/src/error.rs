//! Why a request failed.

use crate::connect::Fault;
use harmony_transport::{Retryable, Stopped};

/// A failed request, with the cluster that it went to.
#[derive(Debug, thiserror::Error)]
#[error("Cannot {action} on cluster {cluster:?} ({server}): {kind}")]
pub struct Error {
    /// The cluster's name in the configuration.
    pub cluster: String,
    /// The API server's URL.
    pub server: String,
    /// What we tried, such as `read Deployment llm/qwen`.
    pub action: String,
    /// Why the request failed.
    pub kind: Box<ErrorKind>,
}

/// Why a request failed.
#[derive(Debug, thiserror::Error)]
pub enum ErrorKind {
    /// No answer.
    #[error("The request failed: {cause}.\n\n{advice}")]
    Unreachable {
        /// What happened.
        cause: String,
        /// The setting to look at.
        advice: String,
        /// Whether a retry can help.
        transient: bool,
    },
    /// 401, with advice on the credentials.
    #[error("The server did not accept the credentials (401 Unauthorized).\n\n{0}")]
    Unauthorized(String),
    /// Any other refusal by the API itself.
    #[error("The server answered {code} {reason}: {message}", code = .0.code, reason = .0.reason, message = .0.message)]
    Refused(Box<kube::core::Status>),
    /// An answer that is not the API's.
    #[error(
        "The answer (HTTP {0}) is not one of the Kubernetes API.\n\n\
         Check the server's address, and any proxy or load balancer in front of it."
    )]
    NotTheApi(u16),
    /// The kind's CRD or API is not installed.
    #[error("The cluster does not serve {kind} in {api_version}.")]
    NotServed {
        /// The group and version.
        api_version: String,
        /// The kind.
        kind: String,
    },
    /// The operation's time ran out.
    #[error("The timeout ran out.\n\nRaise it in the `timeouts` block.")]
    TimedOut,
    /// Ctrl-C.
    #[error("The run was interrupted.")]
    Interrupted,
}

impl From<Fault> for ErrorKind {
    fn from(
        Fault {
            cause,
            advice,
            transient,
        }: Fault,
    ) -> Self {
        Self::Unreachable {
            cause,
            advice,
            transient,
        }
    }
}

impl From<Stopped> for ErrorKind {
    fn from(stopped: Stopped) -> Self {
        match stopped {
            Stopped::Interrupted => Self::Interrupted,
            Stopped::TimedOut => Self::TimedOut,
        }
    }
}

impl Retryable for ErrorKind {
    fn is_transient(&self) -> bool {
        ErrorKind::is_transient(self)
    }
}

impl ErrorKind {
    /// Whether the same request may succeed later.
    pub(crate) fn is_transient(&self) -> bool {
        match self {
            Self::Unreachable { transient, .. } => *transient,
            Self::NotTheApi(code) => matches!(code, 408 | 429 | 500..),
            // Server-side apply reports an object that does not fit its schema as a server error.
            Self::Refused(status) if status.message.contains("failed to create typed") => false,
            Self::Refused(status) => matches!(status.code, 408 | 410 | 429 | 500..),
            _ => false,
        }
    }
}

impl Error {
    fn status(&self) -> Option<&kube::core::Status> {
        match &*self.kind {
            ErrorKind::Refused(status) => Some(status),
            _ => None,
        }
    }

    /// Whether the credentials lack the permission.
    pub fn is_forbidden(&self) -> bool {
        self.status().is_some_and(|status| status.code == 403) && !self.is_namespace_terminating()
    }

    /// Whether the object's namespace is being deleted, and so takes nothing new.
    pub(crate) fn is_namespace_terminating(&self) -> bool {
        let details = self.status().into_iter().flat_map(|status| &status.details);
        details
            .flat_map(|details| &details.causes)
            .any(|cause| cause.reason == "NamespaceTerminating")
    }

    /// Whether the API's refusal names this field.
    pub fn is_about(&self, field: &str) -> bool {
        self.status()
            .is_some_and(|status| status.message.contains(field))
    }

    /// Whether the server found the object invalid.
    pub fn is_invalid(&self) -> bool {
        self.status().is_some_and(|status| status.code == 422)
    }

    /// Whether the cluster lacks the kind.
    pub fn is_not_served(&self) -> bool {
        matches!(*self.kind, ErrorKind::NotServed { .. })
    }

    /// Whether the object is not as the request assumed.
    pub fn is_conflict(&self) -> bool {
        self.status().is_some_and(|status| status.code == 409)
    }

    /// Whether the API itself says that it has no `plural` called `name`.
    pub(crate) fn is_missing(&self, plural: &str, name: &str) -> bool {
        let details = self
            .status()
            .filter(|s| s.code == 404 && s.reason == "NotFound")
            .and_then(|s| s.details.as_ref());
        // An aggregated API may give the singular.
        details.is_some_and(|details| {
            details.name == name && plural.starts_with(&details.kind.to_lowercase())
        })
    }

    /// Whether anything answered 404.
    pub(crate) fn is_404(&self) -> bool {
        matches!(*self.kind, ErrorKind::NotTheApi(404))
            || self.status().is_some_and(|status| status.code == 404)
    }
}
