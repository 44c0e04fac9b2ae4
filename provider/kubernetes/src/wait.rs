//! The one waiter. A [`Condition`] says what to watch and judges what it sees; it does no I/O.

mod admission;
mod decision;
mod evidence;
mod fleet;
mod gone;
mod pod;
mod rollout;
mod status;

pub use admission::{Accepted, Admitted, Converted};
pub use fleet::Fleet;
pub use gone::Gone;
pub use pod::Examiner;
pub use rollout::Rollout;
pub use status::{HasCondition, HasValue, explanation};

use crate::{Error, Kind, Object, ObjectRef, Session, Trouble};
use futures::stream::{self, BoxStream, StreamExt};
use kube::api::{Api, ApiResource, DynamicObject};
use kube::runtime::watcher::{self, Event};
use serde_json::Value as Json;
use std::collections::BTreeMap;
use std::time::Duration;
use tokio::time::{Instant, sleep};

/// Something to wait for.
pub trait Condition: Send + Sync {
    /// The object that it is about.
    fn subject(&self) -> &ObjectRef;

    /// Further objects that explain the subject's state. Those that we may not read are left out.
    fn clues(&self) -> Vec<Clue> {
        Vec::new()
    }

    /// Judges the latest objects. It is first called when all have been listed.
    fn assess(&mut self, subject: Option<&Json>, clues: &Clues) -> Progress;

    /// Whether it holds for this subject, with no waiting.
    fn holds(&mut self, subject: &Json) -> bool {
        self.assess(Some(subject), &Clues::default()) == Progress::Ready
    }
}

/// Objects to watch beside a condition's subject.
#[derive(Clone)]
pub struct Clue {
    /// One object, or a collection.
    pub objects: ObjectRef,
    /// A label selector, or nothing.
    pub labels: String,
}

impl From<ObjectRef> for Clue {
    fn from(objects: ObjectRef) -> Self {
        Self { objects, labels: String::new() }
    }
}

/// The objects that the clues have found.
#[derive(Default)]
pub struct Clues(BTreeMap<String, BTreeMap<String, Json>>);

/// For judging objects that were read without a wait. Each must say its `kind`.
impl FromIterator<Json> for Clues {
    fn from_iter<I: IntoIterator<Item = Json>>(objects: I) -> Self {
        let mut clues = Self::default();
        for object in objects {
            clues.0.entry(object.text("/kind").to_owned()).or_default().insert(object.name().to_owned(), object);
        }
        clues
    }
}

impl Clues {
    /// Whether those of one kind could be read, and there are none.
    pub fn has_none(&self, kind: Kind) -> bool {
        self.0.get(kind.name).is_some_and(BTreeMap::is_empty)
    }

    /// Whether those of one kind could not be read.
    pub fn is_blind_to(&self, kind: Kind) -> bool {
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
    /// Its controller reports a failure.
    Failed,
}

/// What was seen.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Report {
    /// Its kind.
    pub cause: Cause,
    /// Sentences for the user.
    pub detail: String,
    /// The pod that it is about, for its logs.
    pod: Option<Json>,
}

impl Report {
    /// A report about no particular pod.
    pub fn new(cause: Cause, detail: impl Into<String>) -> Self {
        Self { cause, detail: detail.into(), pod: None }
    }
}

impl Progress {
    /// Nothing is wrong so far.
    pub fn pending(detail: impl Into<String>) -> Self {
        Self::Waiting(Report::new(Cause::Pending, detail))
    }

    /// Its controller reports a failure, which is hopeless once it has lasted for `grace`.
    pub fn failed(detail: impl Into<String>, grace: Duration) -> Self {
        Self::Stuck(Report::new(Cause::Failed, detail), grace)
    }
}

/// Why a wait ended without success.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The state is hopeless.
    Stuck,
    /// The time ran out.
    TimedOut,
    /// Ctrl-C.
    Interrupted,
}

/// A wait that failed.
#[derive(Debug, thiserror::Error)]
pub enum WaitError {
    /// The subject cannot be watched.
    #[error(transparent)]
    Request(#[from] Error),
    /// The condition did not come to hold.
    #[error("{subject} on cluster {cluster:?}: {}", report.detail)]
    Unmet {
        /// Why we stopped.
        ending: Ending,
        /// The cluster's name in the configuration.
        cluster: String,
        /// What we waited for.
        subject: Box<ObjectRef>,
        /// Its last state, with log lines where there are any.
        report: Box<Report>,
    },
}

/// One condition, and what is known about it.
struct Tracked {
    condition: Box<dyn Condition>,
    subject: Option<Json>,
    clues: Clues,
    /// How many of its watches have not listed yet.
    unlisted: usize,
    /// `None` while it holds.
    report: Option<Report>,
    stuck_since: Option<(Cause, Instant)>,
}

impl Tracked {
    /// Judges again, and tells whether the state has become hopeless.
    fn is_hopeless(&mut self, session: &Session) -> bool {
        if self.unlisted > 0 {
            return false;
        }
        let (report, grace) = match self.condition.assess(self.subject.as_ref(), &self.clues) {
            Progress::Ready => (None, None),
            Progress::Waiting(report) => (Some(report), None),
            Progress::Stuck(report, grace) => (Some(report), Some(grace)),
        };
        let summary =
            |report: &Option<Report>| report.as_ref().map_or("done".to_owned(), |report| report.detail.clone());
        if summary(&report) != summary(&self.report) {
            let subject = self.condition.subject();
            tracing::info!(cluster = session.cluster_name(), "{subject}: {}", session.redact(&summary(&report)));
        }
        let cause = grace.and(report.as_ref()).map(|report| report.cause);
        let lasting = self.stuck_since.filter(|(earlier, _)| Some(*earlier) == cause);
        self.stuck_since = lasting.or(cause.map(|cause| (cause, Instant::now())));
        self.report = report;
        self.stuck_since.zip(grace).is_some_and(|((_, since), grace)| since.elapsed() >= grace)
    }
}

/// One watch, and its copy of the objects.
struct Watch {
    tracked: usize,
    objects: ObjectRef,
    is_subject: bool,
    listed: bool,
    relisting: BTreeMap<String, Json>,
}

impl Watch {
    fn record(&mut self, event: Event<DynamicObject>, tracked: &mut Tracked) {
        let named = |object: DynamicObject| {
            let (namespace, name) = (object.metadata.namespace.as_deref(), object.metadata.name.as_deref());
            let key = format!("{}/{}", namespace.unwrap_or_default(), name.unwrap_or_default());
            (key, serde_json::to_value(object).unwrap_or_default())
        };
        let mut own = BTreeMap::new();
        let objects =
            if self.is_subject { &mut own } else { tracked.clues.0.entry(self.objects.kind.clone()).or_default() };
        match event {
            Event::Init => return self.relisting.clear(),
            Event::InitApply(object) => return self.relisting.extend([named(object)]),
            Event::InitDone => {
                *objects = std::mem::take(&mut self.relisting);
                tracked.unlisted -= usize::from(!std::mem::replace(&mut self.listed, true));
            }
            Event::Apply(object) => objects.extend([named(object)]),
            Event::Delete(object) => drop(objects.remove(&named(object).0)),
        }
        if self.is_subject {
            tracked.subject = own.into_values().next();
        }
    }
}

type Events = BoxStream<'static, Result<Event<DynamicObject>, Trouble>>;

impl Session {
    /// Waits until all conditions hold at once. The first that becomes hopeless ends the wait.
    pub async fn wait(&self, conditions: Vec<Box<dyn Condition>>) -> Result<(), WaitError> {
        let (mut all, mut watches, mut streams) = (Vec::new(), Vec::new(), Vec::new());
        for (tracked, condition) in conditions.into_iter().enumerate() {
            let mut sources = vec![Clue::from(condition.subject().clone())];
            sources.extend(condition.clues());
            let (unlisted, report) =
                (sources.len(), Some(Report::new(Cause::Pending, "Its state has not been read yet.")));
            for (position, source) in sources.into_iter().enumerate() {
                let index = watches.len();
                let events = match self.watch(&source).await {
                    Err(error) if position > 0 && error.is_not_served() => {
                        stream::iter([Err(*error.trouble)]).chain(stream::pending()).boxed()
                    }
                    events => events?,
                };
                streams.push(events.map(move |event| (index, event)));
                let (objects, is_subject) = (source.objects, position == 0);
                watches.push(Watch { tracked, objects, is_subject, listed: false, relisting: BTreeMap::new() });
            }
            all.push(Tracked {
                condition,
                subject: None,
                clues: Clues::default(),
                unlisted,
                report,
                stuck_since: None,
            });
        }

        let mut events = stream::select_all(streams);
        let mut outage = None;
        let (ending, index) = loop {
            if let Some(index) = all.iter_mut().position(|tracked| tracked.is_hopeless(self)) {
                break (Ending::Stuck, index);
            }
            // A known fault says more than a condition that is merely pending.
            let unmet = all.iter().enumerate().filter_map(|(index, tracked)| Some((index, tracked.report.as_ref()?)));
            let Some((unmet, _)) = unmet.min_by_key(|(_, report)| report.cause == Cause::Pending) else {
                return Ok(());
            };
            // The tick lets a grace period run out while nothing happens.
            let (index, event) = match self.bounded(tokio::time::timeout(Duration::from_secs(1), events.next())).await {
                Ok(Ok(Some(event))) => event,
                Ok(_) => continue,
                Err(Trouble::Interrupted) => break (Ending::Interrupted, unmet),
                Err(_) => break (Ending::TimedOut, unmet),
            };
            let watch = &mut watches[index];
            match event {
                Ok(event) => {
                    outage.take_if(|_| watch.is_subject && !matches!(event, Event::Init));
                    watch.record(event, &mut all[watch.tracked]);
                }
                Err(trouble) if trouble.is_passing() => {
                    tracing::info!(cluster = self.cluster_name(), "will watch {} again: {trouble}", watch.objects);
                    outage = watch.is_subject.then_some(trouble).or(outage);
                }
                Err(trouble) if watch.is_subject => Err(self.error(&format!("watch {}", watch.objects), trouble))?,
                Err(trouble) => {
                    tracing::warn!(cluster = self.cluster_name(), "cannot watch {}: {trouble}", watch.objects);
                    watch.record(Event::InitDone, &mut all[watch.tracked]);
                    all[watch.tracked].clues.0.remove(&watch.objects.kind);
                }
            }
        };

        let Tracked { condition, report, .. } = all.swap_remove(index);
        let mut report = report.unwrap_or_default();
        if let Some(trouble) = outage {
            report.detail += &format!("\n\nThat may be out of date, because the watch was broken. {trouble}");
        }
        self.afterwards().add_evidence(&mut report).await;
        let (cluster, subject) = (self.cluster_name().to_owned(), Box::new(condition.subject().clone()));
        Err(WaitError::Unmet { ending, cluster, subject, report: Box::new(report) })
    }

    /// A list and a watch that resume after each fault.
    async fn watch(&self, Clue { objects, labels }: &Clue) -> Result<Events, Error> {
        let resource = ApiResource {
            group: objects.group().to_owned(),
            version: objects.api_version.rsplit('/').next().unwrap_or_default().to_owned(),
            api_version: objects.api_version.clone(),
            kind: objects.kind.clone(),
            plural: self.plural(objects).await?,
        };
        let client = self.cluster.connection.client.clone();
        let api: Api<DynamicObject> = match objects.namespace.as_str() {
            "" => Api::all_with(client, &resource),
            namespace => Api::namespaced_with(client, namespace, &resource),
        };
        // A short watch is also how a connection that died silently gets noticed.
        let mut config = watcher::Config::default().timeout(60);
        config.label_selector = (!labels.is_empty()).then(|| labels.clone());
        config.field_selector = (!objects.name.is_empty()).then(|| format!("metadata.name={}", objects.name));
        let state = (watcher::watcher(api, config).boxed(), self.afterwards(), Duration::ZERO);
        let events = stream::unfold(state, |(mut events, session, pause)| async move {
            if !pause.is_zero() {
                sleep(pause).await;
            }
            let event = events.next().await?.map_err(|error| match error {
                watcher::Error::InitialListFailed(error) | watcher::Error::WatchStartFailed(error) => {
                    session.classify(error)
                }
                broken => Trouble::Unreachable { cause: broken.to_string(), advice: String::new(), passing: true },
            });
            let seconds = event.as_ref().map_or_else(|trouble| if trouble.is_passing() { 1 } else { 30 }, |_| 0);
            Some((event, (events, session, Duration::from_secs(seconds))))
        });
        Ok(events.boxed())
    }
}
