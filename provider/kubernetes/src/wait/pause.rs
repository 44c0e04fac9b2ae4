//! Waiting for a controller's cache, which nothing in the API shows.

use super::{Condition, Progress, RelatedObjects};
use crate::ObjectRef;
use serde_json::Value as Json;
use std::time::Instant;

/// A time has come. Like any condition, it is logged, and ends with Ctrl-C or the timeout.
pub struct Pause {
    /// The object that the log names.
    pub subject: ObjectRef,
    /// When it ends.
    pub end: Instant,
    /// Why it is needed, as a sentence.
    pub reason: &'static str,
}

impl Condition for Pause {
    fn subject(&self) -> &ObjectRef {
        &self.subject
    }

    fn assess(&mut self, _: Option<&Json>, _: &RelatedObjects) -> Progress {
        match Instant::now() < self.end {
            true => Progress::pending(self.reason),
            false => Progress::Ready,
        }
    }
}
