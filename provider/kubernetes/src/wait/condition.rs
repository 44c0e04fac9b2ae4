//! What a wait is for, and how it stands.

use crate::{Kind, Object, ObjectRef};
use serde_json::Value as Json;
use std::collections::BTreeMap;
use std::time::Duration;

/// For what another resource of the same apply may be making, such as a Secret, an issuer or a Gateway.
pub const ARRIVAL_GRACE: Duration = Duration::from_secs(15);
/// For a failure that its controller's next try may mend.
pub const FAILURE_GRACE: Duration = Duration::from_secs(20);
/// For a controller that is starting or busy.
const SILENCE_GRACE: Duration = Duration::from_secs(180);

/// Something to wait for.
pub trait Condition: Send + Sync {
    /// The object that it is about.
    fn subject(&self) -> &ObjectRef;

    /// Further objects that explain the subject's state. Those that we may not read are left out, unless they
    /// are [required](RelatedWatch::required).
    fn related(&self) -> Vec<RelatedWatch> {
        Vec::new()
    }

    /// Whether the next stage is unsafe without it, so that `wait = false` does not skip it.
    fn is_mandatory(&self) -> bool {
        false
    }

    /// Judges the latest objects. It is first called when all have been listed.
    fn assess(&mut self, subject: Option<&Json>, related: &RelatedObjects) -> Progress;

    /// Whether it holds for this subject, with no waiting.
    fn holds(&mut self, subject: &Json) -> bool {
        self.assess(Some(subject), &RelatedObjects::default()) == Progress::Ready
    }
}

/// Objects to watch beside a condition's subject.
#[derive(Clone)]
pub struct RelatedWatch {
    /// One object, or a collection.
    pub objects: ObjectRef,
    /// A label selector, or nothing.
    pub labels: String,
    pub(super) is_required: bool,
}

impl RelatedWatch {
    /// Those of a collection that have these labels.
    pub fn labelled(objects: ObjectRef, labels: impl Into<String>) -> Self {
        Self {
            objects,
            labels: labels.into(),
            is_required: false,
        }
    }

    /// The condition cannot come to hold unseen, so the wait ends if these cannot be read.
    pub fn required(self) -> Self {
        Self {
            is_required: true,
            ..self
        }
    }
}

impl From<ObjectRef> for RelatedWatch {
    fn from(objects: ObjectRef) -> Self {
        Self::labelled(objects, "")
    }
}

/// The objects that the related watches have found.
#[derive(Clone, Default)]
pub struct RelatedObjects(pub(super) BTreeMap<String, BTreeMap<String, Json>>);

/// For judging objects that were read without a wait. Each must say its `kind`.
impl FromIterator<Json> for RelatedObjects {
    fn from_iter<I: IntoIterator<Item = Json>>(objects: I) -> Self {
        let mut related = Self::default();
        for object in objects {
            related
                .0
                .entry(object.text("/kind").to_owned())
                .or_default()
                .insert(object.name().to_owned(), object);
        }
        related
    }
}

impl RelatedObjects {
    /// Whether those of one kind could be read, and there are none.
    pub fn has_none(&self, kind: Kind) -> bool {
        self.0.get(kind.name).is_some_and(BTreeMap::is_empty)
    }

    /// Whether those of one kind could not be read.
    pub fn cannot_read(&self, kind: Kind) -> bool {
        !self.0.contains_key(kind.name)
    }

    /// Those of one kind.
    pub fn of(&self, kind: Kind) -> impl Iterator<Item = &Json> {
        self.0.get(kind.name).into_iter().flat_map(BTreeMap::values)
    }
}

/// How a condition stands.
#[derive(Debug, PartialEq)]
pub enum Progress {
    /// It holds.
    Ready,
    /// It may yet hold.
    Waiting(Report),
    /// It is hopeless once the same cause has lasted this long.
    Stuck(Report, Duration),
}

/// Why a condition does not hold.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Cause {
    /// Nothing is wrong so far.
    #[default]
    Pending,
    /// A container runs, but is not ready.
    Starting,
    /// No node fits the pod.
    Unschedulable,
    /// A volume is not bound, or cannot be mounted.
    Volume,
    /// The image cannot be pulled.
    ImagePull,
    /// The container cannot be set up, as when a Secret is missing.
    Configuration,
    /// The container exceeded its memory limit.
    OutOfMemory,
    /// The kubelet has thrown the pod out, as when it outgrew its disk space.
    Evicted,
    /// The container keeps exiting.
    CrashLoop,
    /// The startup probe or the progress deadline ran out.
    TooSlow,
    /// The API server does not admit the pods.
    PodsRefused,
    /// The cluster lacks the object's API.
    NotServed,
    /// The router or gateway does not admit the route.
    RouteRefused,
    /// The route's TLS Secret is missing or unusable.
    TlsSecret,
    /// The route's Service is missing.
    NoService,
    /// The Ingress's class is missing.
    NoIngressClass,
    /// Its controller has not answered at all.
    Unanswered,
    /// Its controller reports a failure.
    Failed,
    /// A [required](RelatedWatch::required) related object cannot be read.
    Unseen,
}

/// What was seen.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Report {
    /// Its kind.
    pub cause: Cause,
    /// Sentences for the user.
    pub detail: String,
    /// The pod that it is about, for its logs.
    pub(super) pod: Option<Json>,
}

impl Report {
    /// A report about no particular pod.
    pub fn new(cause: Cause, detail: impl Into<String>) -> Self {
        Self {
            cause,
            detail: detail.into(),
            pod: None,
        }
    }
}

impl Progress {
    /// Nothing is wrong so far.
    pub fn pending(detail: impl Into<String>) -> Self {
        Self::Waiting(Report::new(Cause::Pending, detail))
    }

    /// Its controller has not answered at all. `detail` says which controller should.
    pub fn unanswered(detail: impl Into<String>) -> Self {
        Self::Stuck(Report::new(Cause::Unanswered, detail), SILENCE_GRACE)
    }

    /// Its controller reports a failure, which is hopeless once it has lasted for `grace`.
    pub fn failed(detail: impl Into<String>, grace: Duration) -> Self {
        Self::Stuck(Report::new(Cause::Failed, detail), grace)
    }
}
