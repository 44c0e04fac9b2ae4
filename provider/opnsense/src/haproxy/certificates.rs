//! Certificates that are saved and not served. They live in side files, so the diff of `haproxy.conf` does not show them.

use super::FRONTEND;
use crate::certificate::CERTIFICATE;
use crate::service::Progress;
use crate::{ErrorKind, Session, Snapshot};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;

#[derive(Default, Deserialize)]
struct Answer {
    rows: Vec<Difference>,
}

/// How the saved certificates of one frontend differ from those that the running HAProxy has loaded.
#[derive(Deserialize)]
pub(super) struct Difference {
    pub frontend_name: String,
    add: Vec<IgnoredAny>,
    remove: Vec<IgnoredAny>,
    update: Vec<Renewal>,
}

/// The firewall also sends the certificate with its private key, which is not read.
#[derive(Deserialize)]
struct Renewal {
    certfile: String,
    meta: Names,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Names {
    subject: String,
    issuer: String,
}

impl Difference {
    /// The renewals that are certain: the plugin misreads a name with a colon, and then always reports one.
    fn renewals(&self) -> impl Iterator<Item = &Renewal> {
        let all = self.update.iter();
        all.filter(|it| !it.meta.subject.contains(':') && !it.meta.issuer.contains(':'))
    }

    /// Whether the frontend lacks a renewal that this transaction manages.
    pub fn has_our_renewal(&self, progress: &Progress<'_>) -> bool {
        self.renewals().any(|it| it.is_ours(progress))
    }

    /// Whether it has anything but renewals that this transaction manages.
    pub fn has_other_changes(&self, progress: &Progress<'_>) -> bool {
        !self.add.is_empty()
            || !self.remove.is_empty()
            || self.renewals().any(|it| !it.is_ours(progress))
    }
}

impl Renewal {
    fn is_ours(&self, progress: &Progress<'_>) -> bool {
        let items = progress.owned_now.iter().flat_map(|it| it.current.values());
        let mut certificates = items.filter(|item| item.kind == &CERTIFICATE);
        certificates.any(|it| {
            self.certfile
                .ends_with(&format!("/{}.pem", it.get("refid")))
        })
    }
}

/// The differences, as far as the plugin can tell: it answers nothing while HAProxy is stopped, or if its script fails.
pub(super) async fn unserved(
    session: &Session,
    snapshot: &Snapshot,
) -> Result<Vec<Difference>, ErrorKind> {
    let mut frontends = snapshot.of(&FRONTEND);
    if !frontends.any(|it| it.get("enabled") == "1" && it.get("ssl_enabled") == "1") {
        return Ok(Vec::new());
    }
    let body = json!({"rowCount": 1000, "current": 1});
    let path = "haproxy/maintenance/search_certificate_diff";
    let answer = session.send(path, Some(&body)).await?;
    Ok(serde_json::from_slice::<Answer>(&answer)
        .unwrap_or_default()
        .rows)
}
