//! The Secrets, which cert-manager fills and never deletes, and does not fill again when the CA changes.

use super::{LEAVES, NatsPki, part};
use harmony_engine::{Phase, Run, Step};
use harmony_kubernetes::backend::{Live, actions};
use harmony_kubernetes::wait::{Condition, Progress, RelatedObjects};
use harmony_kubernetes::{Object, ObjectRef, kinds};
use harmony_workload::Certificate;
use harmony_workload::certificate::{issued_for, occupied};
use serde_json::Value as Json;
use tfplugin::Diagnostic;

fn certificate(secret: &Json) -> Option<Certificate> {
    Certificate::all_in(&secret.secret_text("tls.crt")?)
        .into_iter()
        .next()
}

fn is_cert_managers(secret: &Json) -> bool {
    issued_for(secret) == secret.name()
}

/// What a run has read beside the resource's own objects.
#[derive(Default)]
pub struct Status {
    /// The Secrets of the root and the leaves.
    pub secrets: Live,
}

impl NatsPki {
    pub(super) fn secret(&self, role: &str) -> ObjectRef {
        part(&self.address(), kinds::SECRET, role)
    }

    pub(super) fn certificate_in(&self, all: &Live, role: &str) -> Option<Certificate> {
        certificate(all.get(&self.secret(role)))
    }

    /// The Secrets that a destroy deletes.
    pub(super) fn deleted_at_destroy(&self, secrets: &Live) -> Live {
        let is_kept = |reference: &ObjectRef| self.keep_ca && *reference == self.secret("ca");
        let mut deleted = secrets.clone();
        deleted
            .objects
            .retain(|reference, secret| is_cert_managers(secret) && !is_kept(reference));
        deleted
    }

    pub(super) fn steps(&self, run: &Run<'_, Self>) -> Result<Vec<Step<Self>>, Diagnostic> {
        let (secrets, mut steps) = (&run.status.secrets, Vec::new());
        match run.phase() {
            Phase::BeforeWrite => {
                if let Some((secret, _)) = secrets
                    .objects
                    .iter()
                    .find(|(_, secret)| !is_cert_managers(secret))
                {
                    return Err(occupied(secret));
                }
            }
            Phase::AfterWrite => {
                let orphans = self.orphans(secrets);
                for secret in LEAVES.map(|role| self.secret(role)) {
                    let (delete, found) = (format!("delete {secret}"), secrets.get(&secret));
                    let old_uid = if orphans.contains(&secret) {
                        found.uid()
                    } else {
                        ""
                    };
                    if run.has_taken(&delete) {
                        steps.push(actions::wait(
                            format!("wait for {secret}"),
                            Reissued {
                                secret,
                                old_uid: old_uid.to_owned(),
                            },
                        ));
                    } else if orphans.contains(&secret) {
                        steps.push(actions::delete_dependents(
                            delete,
                            [(secret, found.clone())].into_iter().collect(),
                            false,
                        ));
                    }
                }
            }
            Phase::AfterDelete => steps.push(actions::delete_dependents(
                "delete the Secrets",
                self.deleted_at_destroy(secrets),
                false,
            )),
            Phase::Reading | Phase::BeforeDelete => {}
        }
        Ok(steps)
    }

    /// The leaves that an earlier CA signed.
    pub(super) fn orphans(&self, all: &Live) -> Vec<ObjectRef> {
        let root = self.certificate_in(all, "ca");
        let is_orphan = |role: &&str| {
            self.certificate_in(all, role)
                .zip(root.as_ref())
                .is_some_and(|(leaf, root)| !leaf.is_signed_by(root))
        };
        LEAVES
            .into_iter()
            .filter(is_orphan)
            .map(|role| self.secret(role))
            .collect()
    }
}

/// The Secret has a certificate, and no longer this UID.
struct Reissued {
    secret: ObjectRef,
    old_uid: String,
}

impl Condition for Reissued {
    fn subject(&self) -> &ObjectRef {
        &self.secret
    }

    fn assess(&mut self, secret: Option<&Json>, _: &RelatedObjects) -> Progress {
        match secret
            .filter(|secret| secret.uid() != self.old_uid)
            .and_then(certificate)
        {
            Some(_) => Progress::Ready,
            None => Progress::unanswered("cert-manager has not issued it again. Is it running?"),
        }
    }
}
