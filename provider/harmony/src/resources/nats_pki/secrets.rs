//! The Secrets, which cert-manager fills and never deletes, and does not fill again when the CA changes.

use super::{LEAVES, NatsPki, part};
use crate::lifecycle::{Blueprint, Error, Live, Run, Steps};
use crate::types::Certificate;
use crate::workload::certificate::{issued_for, occupied};
use harmony_kubernetes::wait::{Condition, Progress, RelatedObjects};
use harmony_kubernetes::{Object, ObjectRef, Session, kinds};
use serde_json::Value as Json;
use tfplugin::async_trait;

fn certificate(secret: &Json) -> Option<Certificate> {
    Certificate::all_in(&secret.secret_text("tls.crt")?)
        .into_iter()
        .next()
}

fn is_cert_managers(secret: &Json) -> bool {
    issued_for(secret) == secret.name()
}

impl NatsPki {
    fn secret(&self, role: &str) -> ObjectRef {
        part(&self.address(), kinds::SECRET, role)
    }

    pub(super) fn certificate_in(&self, all: &Live, role: &str) -> Option<Certificate> {
        certificate(all.get(&self.secret(role)))
    }

    /// The Secrets that a destroy deletes.
    fn doomed<'a>(&self, all: &'a Live) -> Vec<(&'a ObjectRef, &'a Json)> {
        let is_kept = |reference: &ObjectRef| self.keep_ca && *reference == self.secret("ca");
        all.0
            .iter()
            .filter(|(reference, secret)| is_cert_managers(secret) && !is_kept(reference))
            .collect()
    }

    /// The leaves that an earlier CA signed.
    fn orphans(&self, all: &Live) -> Vec<ObjectRef> {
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

#[async_trait]
impl Steps for NatsPki {
    async fn consult(&self, session: &Session, _: &Live) -> Result<Live, Error> {
        Live::fetch(
            session,
            ["ca"]
                .into_iter()
                .chain(LEAVES)
                .map(|role| self.secret(role))
                .collect(),
        )
        .await
    }

    fn drift(&self, all: &Live) -> Vec<String> {
        self.orphans(all)
            .iter()
            .map(|secret| format!("{secret} is signed by an earlier CA, and will be issued again."))
            .collect()
    }

    fn remains(&self, all: &Live) -> bool {
        !self.doomed(all).is_empty()
    }

    async fn before_write(&self, run: &mut Run<'_>) -> Result<(), Error> {
        let all = self.consult(run.session, run.live).await?;
        all.0
            .iter()
            .find(|(_, secret)| !is_cert_managers(secret))
            .map_or(Ok(()), |(secret, _)| Err(occupied(secret).into()))
    }

    async fn after_write(&self, run: &mut Run<'_>) -> Result<(), Error> {
        let all = self.consult(run.session, run.live).await?;
        for secret in self.orphans(&all) {
            let uid = all.get(&secret).uid().to_owned();
            run.delete_dependents(
                [(secret.clone(), all.get(&secret).clone())]
                    .into_iter()
                    .collect(),
                false,
            )
            .await?;
            run.until(Reissued(secret, uid)).await?;
        }
        Ok(())
    }

    async fn after_delete(&self, run: &mut Run<'_>) -> Result<(), Error> {
        let all = self.consult(run.session, run.live).await?;
        let doomed = self
            .doomed(&all)
            .into_iter()
            .map(|(reference, secret)| (reference.clone(), secret.clone()));
        run.delete_dependents(doomed.collect(), false).await
    }
}

/// The Secret has a certificate, and no longer this UID.
struct Reissued(ObjectRef, String);

impl Condition for Reissued {
    fn subject(&self) -> &ObjectRef {
        &self.0
    }

    fn assess(&mut self, secret: Option<&Json>, _: &RelatedObjects) -> Progress {
        match secret
            .filter(|secret| secret.uid() != self.1)
            .and_then(certificate)
        {
            Some(_) => Progress::Ready,
            None => Progress::pending("cert-manager has not issued it again yet."),
        }
    }
}
