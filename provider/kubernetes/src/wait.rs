//! The one waiter. A [`Condition`] says what to watch and judges what it sees; it does no I/O.

mod admission;
mod certificate;
mod condition;
mod decision;
mod events;
mod evidence;
mod fleet;
mod gone;
mod job;
mod leader_worker_set;
mod pause;
mod pod;
mod pod_status;
mod polling;
mod related_events;
mod rollout;
mod sharing;
mod status;

pub use admission::{Admission, RouteStatus, Router};
pub use certificate::{Issued, IssuerReadiness, is_issued};
pub use condition::{
    ARRIVAL_GRACE, Cause, Condition, FAILURE_GRACE, Progress, RelatedObjects, RelatedWatch, Report,
};
pub use fleet::{Fleet, PodCounts};
pub use gone::Gone;
pub(crate) use gone::hindrances;
pub use job::JobCompletion;
pub use leader_worker_set::GroupRollout;
pub use pause::Pause;
pub use pod::{PodDiagnoser, pod_watches};
pub use pod_status::{has_succeeded, is_on_down_node, is_run_by};
pub use related_events::refused_pods;
pub use rollout::Rollout;
pub use status::{Diagnosed, HasCondition, HasValue};

use crate::{Error, ErrorKind, ObjectRef, Session};
use futures::stream::{self, StreamExt};
use kube::api::DynamicObject;
use kube::runtime::watcher::Event;
use serde_json::Value as Json;
use std::collections::BTreeMap;
use std::time::Duration;
use tokio::time::Instant;

/// A permission may be granted by the same apply, and an API server that is starting refuses everyone.
const UNREADABLE_GRACE: Duration = Duration::from_secs(10);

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
    related: RelatedObjects,
    /// How many of its watches have not listed yet.
    unlisted: usize,
    /// Why a required related object cannot be read, by its kind.
    unseen: BTreeMap<String, String>,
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
        let progress = self.condition.assess(self.subject.as_ref(), &self.related);
        let (report, grace) = match (progress, self.unseen.values().next()) {
            (Progress::Ready, _) => (None, None),
            (_, Some(why)) => (
                Some(Report::new(Cause::Unseen, why)),
                Some(UNREADABLE_GRACE),
            ),
            (Progress::Waiting(report), None) => (Some(report), None),
            (Progress::Stuck(report, grace), None) => (Some(report), Some(grace)),
        };
        let summary = |report: &Option<Report>| {
            report
                .as_ref()
                .map_or("done".to_owned(), |report| report.detail.clone())
        };
        if summary(&report) != summary(&self.report) {
            let subject = self.condition.subject();
            tracing::info!(
                cluster = session.cluster_name(),
                "{subject}: {}",
                session.redact(&summary(&report))
            );
        }
        let cause = grace.and(report.as_ref()).map(|report| report.cause);
        let lasting = self
            .stuck_since
            .filter(|(earlier, _)| Some(*earlier) == cause);
        self.stuck_since = lasting.or(cause.map(|cause| (cause, Instant::now())));
        self.report = report;
        self.stuck_since
            .zip(grace)
            .is_some_and(|((_, since), grace)| since.elapsed() >= grace)
    }
}

/// One watch, and its copy of the objects.
struct Watch {
    tracked: usize,
    watched: RelatedWatch,
    is_subject: bool,
    listed: bool,
    relisting: BTreeMap<String, Json>,
}

impl Watch {
    fn record(&mut self, event: Event<DynamicObject>, tracked: &mut Tracked) {
        let named = |object: DynamicObject| {
            let (namespace, name) = (
                object.metadata.namespace.as_deref(),
                object.metadata.name.as_deref(),
            );
            let key = format!(
                "{}/{}",
                namespace.unwrap_or_default(),
                name.unwrap_or_default()
            );
            (key, serde_json::to_value(object).unwrap_or_default())
        };
        let mut own = BTreeMap::new();
        let objects = if self.is_subject {
            &mut own
        } else {
            tracked
                .related
                .0
                .entry(self.watched.objects.kind.clone())
                .or_default()
        };
        match event {
            Event::Init => return self.relisting.clear(),
            Event::InitApply(object) => return self.relisting.extend([named(object)]),
            Event::InitDone => {
                *objects = std::mem::take(&mut self.relisting);
                tracked.unseen.remove(&self.watched.objects.kind);
                tracked.unlisted -= usize::from(!std::mem::replace(&mut self.listed, true));
            }
            Event::Apply(object) => objects.extend([named(object)]),
            Event::Delete(object) => drop(objects.remove(&named(object).0)),
        }
        if self.is_subject {
            tracked.subject = own.into_values().next();
        }
    }

    fn mark_unreadable(&mut self, kind: &ErrorKind, tracked: &mut Tracked) {
        self.record(Event::InitDone, tracked);
        let object_kind = &self.watched.objects.kind;
        tracked.related.0.remove(object_kind);
        if self.watched.is_required {
            let why = format!(
                "That shows only in objects of the kind {object_kind}, which cannot be watched. {kind}"
            );
            tracked.unseen.insert(object_kind.clone(), why);
        }
    }
}

impl Session {
    /// Waits until all conditions hold. The first that becomes hopeless ends the wait.
    pub async fn wait(&self, conditions: Vec<Box<dyn Condition>>) -> Result<(), WaitError> {
        for round in sharing::rounds(conditions) {
            self.wait_at_once(round).await?;
        }
        Ok(())
    }

    async fn wait_at_once(&self, conditions: Vec<Box<dyn Condition>>) -> Result<(), WaitError> {
        let (mut all, mut watches, mut streams) = (Vec::new(), Vec::new(), Vec::new());
        for (tracked, condition) in conditions.into_iter().enumerate() {
            let sources = sharing::sources(&*condition);
            all.push(Tracked {
                condition,
                subject: None,
                related: RelatedObjects::default(),
                unlisted: sources.len(),
                unseen: BTreeMap::new(),
                report: Some(Report::new(
                    Cause::Pending,
                    "Its state has not been read yet.",
                )),
                stuck_since: None,
            });
            watches.extend(
                sources
                    .into_iter()
                    .enumerate()
                    .map(|(position, watched)| Watch {
                        tracked,
                        watched,
                        is_subject: position == 0,
                        listed: false,
                        relisting: BTreeMap::new(),
                    }),
            );
        }
        let shared = sharing::share(watches.iter().map(|watch| &watch.watched));
        for (index, stream) in shared.iter().enumerate() {
            let has_subject = stream.readers.iter().any(|i| watches[*i].is_subject);
            let events = match self.watch(&stream.source).await {
                Err(error) if !has_subject && error.is_not_served() => {
                    stream::iter([Err(*error.kind)])
                        .chain(stream::pending())
                        .boxed()
                }
                events => events?,
            };
            streams.push(events.map(move |event| (index, event)));
        }

        let mut events = stream::select_all(streams);
        let mut outage = None;
        let (ending, index) = loop {
            if let Some(index) = all.iter_mut().position(|tracked| tracked.is_hopeless(self)) {
                break (Ending::Stuck, index);
            }
            // A known fault says more than a condition that is merely pending.
            let unmet = all
                .iter()
                .enumerate()
                .filter_map(|(index, tracked)| Some((index, tracked.report.as_ref()?)));
            let Some((unmet, _)) = unmet.min_by_key(|(_, report)| report.cause == Cause::Pending)
            else {
                return Ok(());
            };
            // The tick lets a grace period run out while nothing happens.
            let (index, event) = match self
                .bounded(tokio::time::timeout(Duration::from_secs(1), events.next()))
                .await
            {
                Ok(Ok(Some(event))) => event,
                Ok(_) => continue,
                Err(ErrorKind::Interrupted) => break (Ending::Interrupted, unmet),
                Err(_) => break (Ending::TimedOut, unmet),
            };
            let sharing::SharedWatch { source, readers } = &shared[index];
            let has_subject = readers.iter().any(|i| watches[*i].is_subject);
            match event {
                Ok(event) => {
                    outage.take_if(|_| has_subject && !matches!(event, Event::Init));
                    for &reader in readers {
                        let watch = &mut watches[reader];
                        if let Some(event) = sharing::narrowed(&event, source, &watch.watched) {
                            watch.record(event, &mut all[watch.tracked]);
                        }
                    }
                }
                Err(kind) if kind.is_transient() => {
                    tracing::info!(
                        cluster = self.cluster_name(),
                        "will watch {} again: {kind}",
                        source.objects
                    );
                    outage = has_subject.then_some(kind).or(outage);
                }
                Err(kind) if has_subject => {
                    Err(self.error(&format!("watch {}", source.objects), kind))?
                }
                Err(kind) => {
                    tracing::warn!(
                        cluster = self.cluster_name(),
                        "cannot watch {}: {kind}",
                        source.objects
                    );
                    for &reader in readers {
                        let watch = &mut watches[reader];
                        watch.mark_unreadable(&kind, &mut all[watch.tracked]);
                    }
                }
            }
        };

        let Tracked {
            condition, report, ..
        } = all.swap_remove(index);
        let mut report = report.unwrap_or_default();
        if let Some(kind) = outage {
            report.detail +=
                &format!("\n\nThat may be out of date, because the watch was broken. {kind}");
        }
        self.afterwards().add_evidence(&mut report).await;
        let (cluster, subject) = (
            self.cluster_name().to_owned(),
            Box::new(condition.subject().clone()),
        );
        Err(WaitError::Unmet {
            ending,
            cluster,
            subject,
            report: Box::new(report),
        })
    }
}
