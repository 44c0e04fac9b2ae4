//! Waiting until there is something to do.

use super::{Condition, Progress, RelatedObjects, RelatedWatch, WaitError};
use crate::{ObjectRef, Session};
use serde_json::Value as Json;
use std::sync::{Arc, Mutex};
use std::time::Duration;

struct Decided<T, F> {
    subject: ObjectRef,
    related: Vec<RelatedWatch>,
    decide: F,
    decision: Arc<Mutex<Option<T>>>,
}

impl<T: Send, F: FnMut(&Json, &RelatedObjects) -> Result<T, Progress> + Send + Sync> Condition
    for Decided<T, F>
{
    fn subject(&self) -> &ObjectRef {
        &self.subject
    }

    fn related(&self) -> Vec<RelatedWatch> {
        self.related.clone()
    }

    fn assess(&mut self, subject: Option<&Json>, related: &RelatedObjects) -> Progress {
        let Some(subject) = subject else {
            return Progress::failed("Someone deleted it.", Duration::ZERO);
        };
        (self.decide)(subject, related).map_or_else(
            |progress| progress,
            |decision| {
                *crate::session::lock(&self.decision) = Some(decision);
                Progress::Ready
            },
        )
    }
}

impl Session {
    /// Watches `subject` and the `related` until `decide` gives a decision and no longer a reason to wait.
    pub async fn decision<T: Send + 'static>(
        &self,
        subject: ObjectRef,
        related: Vec<RelatedWatch>,
        decide: impl FnMut(&Json, &RelatedObjects) -> Result<T, Progress> + Send + Sync + 'static,
    ) -> Result<Option<T>, WaitError> {
        let decision = Arc::new(Mutex::new(None));
        self.wait(vec![Box::new(Decided {
            subject,
            related,
            decide,
            decision: decision.clone(),
        })])
        .await?;
        Ok(crate::session::lock(&decision).take())
    }
}
