//! Writing one object.

use super::routes::{changes_live_host, must_remake};
use super::{Desired, Error, Writer, claims, followed_secret, secrets, stamps, text};
use crate::fields::{self, Baseline, Takeover};
use crate::{CONFLICT_ATTEMPTS, Object, ObjectRef};
use serde_json::Value as Json;
use std::borrow::Cow;
use std::collections::BTreeSet;
use tfplugin::Diagnostic;

/// What came of writing an object.
pub(super) enum Outcome {
    /// It is as desired already.
    Current,
    /// The server's answer, and its baseline.
    Written(Json, Baseline),
    /// It is a Route that cannot be changed in this way, or not with these credentials, and must be made anew.
    MustRemake,
}

/// The warning for values that admission has changed. It shows no value, since one may be secret.
fn changed_by_admission(reference: &ObjectRef, paths: &[String]) -> Diagnostic {
    let detail = format!(
        "The API server or one of its webhooks has stored another value than was sent for {}. That is \
         no drift, so plans stay empty.",
        paths.join(", ")
    );
    Diagnostic::warning(format!("Admission has changed {reference}"), detail)
}

impl Writer<'_> {
    pub(super) fn baseline(&self, reference: &ObjectRef) -> Option<Baseline> {
        text::baseline(self.written, reference)
    }

    /// Writes one object, unless it has changed hands since it was observed. `body` has its Secret values.
    pub(super) async fn write(
        &self,
        object: &Desired,
        body: &Json,
        members: &BTreeSet<ObjectRef>,
    ) -> Result<Outcome, Error> {
        let (layout, reference, mut body) = (self.layout, &object.reference, body.clone());
        secrets::tie_pods(layout, object, self.live, &mut body);
        followed_secret::tie_pods(object, self.live, &mut body);
        if !object.shared {
            stamps::put_on(self.stamps, &mut body, reference, layout, members);
        }
        let (before, baseline) = (self.before.body(reference), self.baseline(reference));
        let (mut read_again, mut attempts) = (None, 1..CONFLICT_ATTEMPTS);
        let (mut accepted, mut refusal) = (body.clone(), None);
        let recorded = object.without_withheld_values();
        loop {
            let live = read_again.as_ref().unwrap_or(self.live.get(reference));
            if object.is_autoscaled {
                let [least, chosen] = [&object.body, live].map(|it| it.count("/spec/replicas"));
                // A new workload shows that it can start, even if it may then go to zero.
                let replicas = least.max(if live.is_null() { 1 } else { chosen });
                body["spec"]["replicas"] = replicas.into();
                accepted["spec"]["replicas"] = replicas.into();
            }
            let is_as_before = match &baseline {
                Some(baseline) => baseline.is_of(&recorded, live),
                None => before == object.body && !fields::applied(live).is_null(),
            };
            if is_as_before
                && read_again.is_none()
                && fields::project(&body, live, baseline.as_ref()) == fields::stated(&body)
            {
                return Ok(Outcome::Current);
            }
            if must_remake(object, &before, live) {
                return Ok(Outcome::MustRemake);
            }
            match self
                .apply_over(object, &accepted, live, baseline.as_ref(), refusal.as_ref())
                .await
            {
                Ok(answer) => {
                    let (baseline, changed) =
                        Baseline::of(&recorded, &body, &answer, baseline.as_ref());
                    if !changed.is_empty() {
                        (self.warn)(changed_by_admission(reference, &changed));
                    }
                    return Ok(Outcome::Written(answer, baseline));
                }
                // Someone wrote in between, or our own write succeeded and its answer was lost.
                Err(error) if error.is_conflict() && attempts.next().is_some() => {
                    read_again = Some(self.read_again(object).await?);
                }
                Err(error)
                    if error.is_about("spec.host") && changes_live_host(object, &before, live) =>
                {
                    return Ok(Outcome::MustRemake);
                }
                // Only the kind's schema tells a null that is a value from one that stands for nothing.
                Err(error)
                    if fields::drop_nulls(&mut accepted, &|name| {
                        error.is_about(&format!(".{name}:"))
                    }) => {}
                Err(error) if error.is_invalid() && refusal.is_none() && !live.is_null() => {
                    // The write may have changed the object's managers, and so its version.
                    read_again = Some(self.read_again(object).await?);
                    refusal = Some(error);
                }
                Err(error) => return Err(Error::Refused(object.argument, error)),
            }
        }
    }

    /// The live object, or null. Fails if it has changed hands.
    async fn read_again(&self, object: &Desired) -> Result<Json, Error> {
        let found = self.session.get(&object.reference).await?;
        if let Some(found) = found.as_ref().filter(|_| !object.shared) {
            let info = self.layout.info(&object.reference, found);
            self.ownership.confirm(&info, self.stamps)?;
        }
        Ok(found.unwrap_or_default())
    }

    /// Applies `body` to the object, if that is still `live`. Null stands for none. `refusal` is the
    /// server's answer to an earlier attempt.
    pub(super) async fn apply_over(
        &self,
        object: &Desired,
        body: &Json,
        live: &Json,
        baseline: Option<&Baseline>,
        refusal: Option<&crate::Error>,
    ) -> Result<Json, crate::Error> {
        let (session, reference) = (self.session, &object.reference);
        if live.is_null() {
            return session.create(reference, body).await;
        }
        let mut live = Cow::Borrowed(live);
        if fields::managers(&live).is_empty() {
            // The server starts to track an object's fields at its first apply.
            live = Cow::Owned(
                session
                    .apply(reference, &reference.skeleton(), &live)
                    .await?,
            );
        }
        let before = claims::removable(reference, self.before.body(reference));
        let body = fields::in_live_order(body, &before, &live, baseline);
        let takeover = Takeover {
            before: &before,
            removes_dropped: !self.layout.has_any_kinds,
            is_migration: !object.shared && fields::applied(&live).is_null(),
            refusal_has: &|text| refusal.is_some_and(|it| it.is_about(text)),
        };
        if let Some(managers) = fields::managers_after(&takeover, &body, &live, baseline) {
            let metadata = serde_json::json!({"managedFields": managers});
            live = Cow::Owned(session.patch_metadata(reference, &live, metadata).await?);
        }
        session.apply(reference, &body, &live).await
    }
}
