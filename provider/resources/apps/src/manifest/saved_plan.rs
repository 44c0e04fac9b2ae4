//! Refusing a saved plan whose files have changed since.
//!
//! The CLI plans again before it applies, and stops if a known value differs. `checksum` is such a value.
//! It leaves out the values of Secrets, since any digest of them in the state would allow guessing. For
//! those, each refresh notes a digest that is keyed with the UIDs of the live Secrets, which the state lacks.

use super::Manifest;
use aws_lc_rs::{digest, hmac};
use harmony_engine::{Change, Goal, Phase, Run};
use harmony_kubernetes::{Object, kinds};
use serde_json::{Value as Json, json};
use tfplugin::Diagnostic;

/// The notes that a refresh leaves: what the files held then.
const FILES: &str = "files";
const SECRET: &str = "secret ";

impl Manifest {
    /// `None` without `path`.
    pub(super) fn checksum(&self) -> Option<String> {
        let mut sum = digest::Context::new(&digest::SHA256);
        for document in self.path.as_ref()?.current()? {
            let mut body = document.body.clone();
            if document.reference.is(kinds::SECRET) {
                let data = body.get_mut("data").and_then(Json::as_object_mut);
                data.into_iter()
                    .for_each(|data| data.values_mut().for_each(|it| *it = Json::Null));
            }
            sum.update(
                json!([document.reference.namespace, body])
                    .to_string()
                    .as_bytes(),
            );
        }
        Some(hex::encode(sum.finish()))
    }

    pub(super) fn plan_checksum(
        &self,
        change: &mut Change<'_, '_, Self>,
    ) -> Result<(), Diagnostic> {
        let checksum = self.checksum();
        change.derive(&["path"], "checksum", &checksum);
        let Some(prior) = change.prior.filter(|_| !change.changes("path")) else {
            return Ok(());
        };
        let refreshed = prior.notes().get(FILES);
        if refreshed.is_none() || refreshed == checksum.as_ref() {
            return Ok(());
        }
        if refreshed != prior.outputs.checksum.as_ref() {
            let detail = "The plan showed another change, so nothing is written. Plan again, with a refresh.";
            return Err(
                Diagnostic::error("The files have changed since the plan", detail).at("path"),
            );
        }
        // This is also what a new plan with `-refresh=false` looks like, which must work.
        let detail = "If this applies a saved plan, the CLI now refuses that as inconsistent, and this \
                      resource writes nothing. Plan again.";
        change.warn(
            Diagnostic::warning("The files have changed since the last refresh", detail).at("path"),
        );
        Ok(())
    }

    /// Notes what the files hold at a refresh, and before an update refuses other values for a Secret.
    pub(super) fn follow_files(&self, run: &mut Run<'_, Self>) -> Result<(), Diagnostic> {
        let Some(files) = &self.path else {
            run.notes.clear();
            return Ok(());
        };
        let mut secrets = Vec::new();
        for (reference, live) in &run.live().objects {
            if let Some(desired) = run
                .site()
                .layout()
                .get(reference)
                .filter(|_| reference.is(kinds::SECRET))
            {
                let key = hmac::Key::new(hmac::HMAC_SHA256, live.uid().as_bytes());
                let digest = hmac::sign(&key, desired.body["data"].to_string().as_bytes());
                secrets.push((reference.clone(), hex::encode(digest)));
            }
        }
        let prior_path = run
            .prior
            .and_then(|prior| prior.args.resource.path.as_ref());
        if run.phase() == Phase::BeforeWrite && prior_path.is_some_and(|it| it.path == files.path) {
            for (reference, digest) in &secrets {
                if run
                    .notes
                    .get(&format!("{SECRET}{}", reference.key()))
                    .is_some_and(|it| it != digest)
                {
                    let detail = "The files have other values for it than the last refresh saw, or it was made \
                                  anew, so the plan did not show this change. Nothing was written.\n\nPlan \
                                  again, with a refresh.";
                    return Err(Diagnostic::error(
                        format!("{reference} has changed since the plan"),
                        detail,
                    )
                    .at("path"));
                }
            }
            return Ok(());
        }
        let notes = secrets
            .into_iter()
            .map(|(it, digest)| (format!("{SECRET}{}", it.key()), digest));
        run.notes = notes.collect();
        if run.goal == Goal::Refresh {
            run.notes
                .extend(self.checksum().map(|it| (FILES.to_owned(), it)));
        }
        Ok(())
    }
}
