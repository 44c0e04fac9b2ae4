//! Why a request or a change failed.

use tfplugin::Diagnostic;

/// A failure on one firewall.
#[derive(Clone, Debug, thiserror::Error)]
#[error("Firewall {firewall:?} ({url}): {kind}")]
pub struct Error {
    /// Its name in the configuration.
    pub firewall: String,
    /// Its URL.
    pub url: String,
    /// What went wrong.
    pub kind: Box<ErrorKind>,
    /// The item that causes it, where we can tell.
    pub field_ref: Option<FieldRef>,
    /// What became of our edits, if any were saved.
    pub rollback_outcome: Option<RollbackOutcome>,
}

/// One field of one desired item.
#[derive(Clone, Debug, PartialEq)]
pub struct FieldRef {
    /// The item's [`DesiredItem::key`](crate::DesiredItem::key).
    pub key: String,
    /// The API's name of the field, or `bind=<address>` for one bind; empty for the item as a whole.
    pub field: String,
}

/// The state of the firewall after a change that failed.
#[derive(Clone, Debug, thiserror::Error)]
pub enum RollbackOutcome {
    /// Our items are as before.
    #[error("Our items were put back as they were.")]
    Restored,
    /// Our items are as before, but this service does not run.
    #[error(
        "Our items were put back as they were, but {0} does not start with the earlier settings either. It is down."
    )]
    StillDown(&'static str),
    /// Some of our edits remain, for this reason.
    #[error(
        "Some of our edits may be saved but not active. The next apply finishes them. They were not undone: {0}"
    )]
    Unfinished(Box<ErrorKind>),
}

/// What went wrong.
#[derive(Clone, Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum ErrorKind {
    #[error(
        "The request failed: {0}.\n\nCheck `url`, and that the web GUI can be reached from here."
    )]
    Unreachable(String),
    #[error("It answered HTTP {0} to {1}.")]
    Busy(u16, String),
    #[error(
        "Its certificate was refused. {why}\n\nThe certificate's SHA-256 is {sha256}. If the firewall shows the same \
         under System > Trust > Certificates, trust it with `certificate_sha256`."
    )]
    Untrusted { why: String, sha256: String },
    #[error(
        "It redirected to {0}, as it does to its login page when a request has no credentials.\n\nCheck that `url` is \
         the web GUI's own https address, and that no proxy drops the Authorization header."
    )]
    Redirected(String),
    #[error(
        "It did not accept the API key (401).\n\nCheck `api_key` and `api_secret`, and that their user is enabled \
         under System > Access > Users."
    )]
    BadKey,
    #[error("The API key may not use {path} (403).\n\nGive its user the privilege {privilege}.")]
    Forbidden {
        path: String,
        privilege: &'static str,
    },
    #[error(
        "The API key's user is read-only.\n\nTake away its privilege \"System: Deny config write\" (user-config-readonly)."
    )]
    ReadOnly,
    #[error("It has no {path} (404).\n\n{advice}")]
    NoEndpoint { path: String, advice: &'static str },
    #[error("It is too old: its API lacks {0}.\n\nUpgrade to OPNsense 25.7 or newer.")]
    TooOld(String),
    #[error(
        "The answer to {0} is not one of the OPNsense API.\n\nCheck `url`, and any proxy on the way."
    )]
    NotTheApi(String),
    #[error("It refused {0}: {1}")]
    Refused(String, String),
    #[error("It did not accept {0}")]
    Invalid(String),
    #[error("{0}")]
    Conflict(String),
    #[error(
        "It saved {0}. So the item was never turned on.\n\nThis version of OPNsense may read the field in another way."
    )]
    Altered(String),
    #[error("{0}")]
    InUse(String),
    #[error("{0}")]
    Lockout(String),
    #[error("{0}")]
    Backup(String),
    #[error(
        "`ha_sync` is set, but the firewall has no peer to synchronize its configuration to.\n\nSet one up under System \
         > High Availability > Settings, or take `ha_sync` out of the `opnsense` block."
    )]
    NoPeer,
    #[error(
        "It cannot sync to its peer: {0}\n\nNothing was changed. Check System > High Availability > Status. To change \
         this node alone while the peer is down, set `ha_sync = false`, and sync by hand afterwards."
    )]
    PeerUnreachable(String),
    #[error(
        "A resource of this type and name is being created by another run.\n\nWait for that run to end, or choose \
         another name."
    )]
    BeingCreated,
    #[error(
        "The marker of the unfinished create could not be removed, so any other create could adopt the items. {0}"
    )]
    MarkerRemains(Box<ErrorKind>),
    #[error("{}. {}", .0.summary, .0.detail)]
    OtherOwner(Diagnostic),
    #[error("{}. {}", .0.summary, .0.detail)]
    DeletionRefused(Diagnostic),
    #[error(
        "A reload would also activate {service} edits that someone has saved but not applied, in: {}.{}\n\nApply or undo \
         them under Services > {service}, or set `allow_pending_changes = true` in the `opnsense` block.",
        .sections.join(", "), .alerts.iter().map(|alert| format!("\n  {alert}")).collect::<String>()
    )]
    PendingEdits {
        service: &'static str,
        sections: Vec<String>,
        alerts: Vec<String>,
    },
    #[error("{service}'s configuration test failed, so it was not reloaded:\n  {}", .alerts.join("\n  "))]
    Alerts {
        service: &'static str,
        alerts: Vec<String>,
    },
    #[error("It reported a reload, but {file} is still the old one in: {}.", .sections.join(", "))]
    NotDeployed {
        file: &'static str,
        sections: Vec<String>,
    },
    #[error("It reported a reload, but {0} is not up.\n\nCheck that the interface is enabled.")]
    AddressDown(std::net::IpAddr),
    #[error("{service} has not come back after the reload: its status is {status:?}.\n\n{advice}")]
    NotRunning {
        service: &'static str,
        status: String,
        advice: String,
    },
    #[error(
        "It keeps losing what we save, as when something else writes its configuration at the same time."
    )]
    LostWrites,
    #[error("The timeout ran out.\n\nRaise it in the `timeouts` block.")]
    TimedOut,
    #[error("The run was interrupted.")]
    Interrupted,
}

/// The only diagnostics that arise within a transaction are the engine's refusals to delete.
impl From<Diagnostic> for ErrorKind {
    fn from(refusal: Diagnostic) -> Self {
        Self::DeletionRefused(refusal)
    }
}

impl ErrorKind {
    /// The title of the service whose plugin is not installed, if that is what went wrong.
    pub fn missing_plugin(&self) -> Option<&'static str> {
        let Self::NoEndpoint { path, .. } = self else {
            return None;
        };
        let service = crate::service::at_path(path)?;
        service.is_plugin.then_some(service.title)
    }

    /// Whether the firewall lacks an API, or the key may not use it.
    pub(crate) fn is_unavailable(&self) -> bool {
        matches!(self, Self::Forbidden { .. } | Self::NoEndpoint { .. })
    }

    /// Whether the same request may succeed later.
    pub(crate) fn is_transient(&self) -> bool {
        matches!(self, Self::Unreachable(_) | Self::Busy(..))
    }
}
