//! What the sites show: their objects, which the engine reads, and what their instances say.

use super::decide::{Promotion, SiteCopy};
use super::perform::Memory;
use super::render::{self, Hosts};
use super::replication::{Flow, Instance, Stream, judge};
use super::role::Role;
use super::values::Shared;
use super::{FailoverRun, PostgresFailover, Spec};
use crate::CLUSTER;
use crate::backup::report::{Backups, archiving_failure};
use crate::backup::restore;
use crate::health::unhealthy_reason;
use crate::status::{ClusterStatus, UNRECOVERABLE, data_major};
use futures::future::join_all;
use harmony_engine::Goal;
use harmony_kubernetes::Object;
use serde_json::Value as Json;
use std::collections::BTreeMap;
use std::time::Duration;
use tfplugin::Diagnostic;

/// How often a replica that is merely behind is asked again.
const SAMPLES: u32 = 8;

/// What a run knows beside the sites' objects.
#[derive(Default)]
pub struct Status {
    /// The host of each site, also of one that this update removes.
    pub(super) hosts: Hosts,
    /// By site, what its leading instance says, if that can be asked.
    instances: BTreeMap<String, Instance>,
    /// By site, how a replica follows the sole primary.
    streams: BTreeMap<String, Stream>,
    /// By site, the backups in its folder.
    pub(super) backups: BTreeMap<String, Backups>,
    pub(super) memory: Memory,
}

/// All that is known of one site.
#[derive(Clone, Copy)]
pub struct SiteView<'a> {
    pub name: &'a str,
    pub site: &'a harmony_engine::Site<PostgresFailover>,
    /// Its Cluster, or null.
    pub cluster: &'a Json,
    pub instance: Option<&'a Instance>,
    pub stream: Option<Stream>,
    pub backups: Option<&'a Backups>,
    /// The major version of the image.
    major: u32,
}

/// The sites, in the order of the run.
pub fn views<'a>(run: &'a FailoverRun<'_>) -> Vec<SiteView<'a>> {
    let view = |site: &'a harmony_engine::Site<PostgresFailover>| SiteView {
        name: &site.name,
        site,
        cluster: site.live.of(CLUSTER).next().unwrap_or(&Json::Null),
        instance: run.status.instances.get(&site.name),
        stream: run.status.streams.get(&site.name).copied(),
        backups: run.status.backups.get(&site.name),
        major: run.args.resource.database.image.major,
    };
    run.sites.iter().map(view).collect()
}

pub async fn observe(run: &mut FailoverRun<'_>) -> Result<(), Diagnostic> {
    for view in views(run) {
        view.refuse_other_site()?;
        // A Route or a Secret that was replaced by hand holds no data, but a Cluster does.
        if let Some(cluster) = view.site.foreign.iter().find(|object| object.holds_data) {
            return Err(view.site.not_ours(cluster));
        }
    }
    if run.goal == Goal::Refresh {
        for site in &mut run.sites {
            site.backend
                .iter()
                .for_each(|cluster| site.facts.learn_domain(cluster));
        }
    }
    if !run.sites.iter().any(|site| restore::is_due(run, site)) {
        run.sites
            .iter_mut()
            .for_each(|site| site.facts.restoring = None);
    }
    let all_facts = run.all_facts();
    run.status.hosts = render::hosts(Spec::before(run), &all_facts)?;
    run.status
        .hosts
        .extend(render::hosts(Spec::of(run.args), &all_facts)?);

    if run.status.memory.shared.is_none() && run.goal != Goal::Destroy {
        run.status.memory.shared = Some(Shared::choose(run)?);
    }
    run.status.backups = observe_backups(run).await?;

    (run.status.instances, run.status.streams) = Default::default();
    if needs_instances(run) {
        run.status.instances = ask_instances(&views(run)).await;
        run.status.streams = judge_replicas(&views(run)).await;
    }
    note_outage(run);
    Ok(())
}

async fn observe_backups(run: &FailoverRun<'_>) -> Result<BTreeMap<String, Backups>, Diagnostic> {
    let mut all = BTreeMap::new();
    for site in run.sites.iter().filter(|site| !site.is_lost) {
        if let Ok(backend) = &site.backend {
            let backups =
                Backups::observe(&backend.session, &run.args.resource.database, &site.live).await?;
            all.extend(backups.map(|backups| (site.name.clone(), backups)));
        }
    }
    Ok(all)
}

/// Between a demotion and the promotion nobody can write, and no decision needs the instances.
fn needs_instances(run: &FailoverRun<'_>) -> bool {
    let views = views(run);
    let has_claimant = views.iter().any(|view| view.role().primary == view.name);
    let is_demoted = |view: &SiteView<'_>| view.role().switching_over && !view.site.is_lost;
    match run.goal {
        Goal::Refresh => true,
        Goal::Create | Goal::Update => has_claimant || !views.iter().any(is_demoted),
        Goal::Destroy | Goal::Import => false,
    }
}

/// Has any error of the run say so, if a switchover has left no site writable.
pub fn note_outage(run: &mut FailoverRun<'_>) {
    let views = views(run);
    let is_writable = |view: &SiteView<'_>| {
        view.writes()
            && view
                .copy()
                .is_some_and(|copy| copy.promotion == Promotion::Settled)
    };
    let is_down =
        views.iter().any(|view| view.role().switching_over) && !views.iter().any(is_writable);
    run.failure_note = is_down.then_some("No site is writable now. Apply again to finish the switchover, or set `primary` back to undo it.");
}

impl SiteView<'_> {
    pub fn role(&self) -> Role {
        Role::of(self.cluster)
    }

    pub fn writes(&self) -> bool {
        self.role().writes(self.name)
    }

    pub fn is_reachable(&self) -> bool {
        self.site.backend.is_ok()
    }

    /// All sites have one owner, so only this tells a connection that has come to lead to another of them.
    fn refuse_other_site(&self) -> Result<(), Diagnostic> {
        let found = self.cluster.text("/spec/replica/self");
        if found.is_empty() || found == self.name {
            return Ok(());
        }
        let detail = format!(
            "The Cluster there is site {found:?}. Check the site's `cluster`, and that `kubernetes` block's context."
        );
        Err(Diagnostic::error(
            format!(
                "The connection of site {:?} leads to another site",
                self.name
            ),
            detail,
        ))
    }

    async fn ask(&self) -> Option<Instance> {
        Instance::ask(&self.site.backend.as_ref().ok()?.session, self.cluster).await
    }

    /// Its copy of the database as the decisions see it, but for whether it is `configured`.
    pub fn copy(&self) -> Option<SiteCopy> {
        let cluster = Some(self.cluster).filter(|cluster| !cluster.is_null())?;
        let (role, status) = (Role::of(cluster), ClusterStatus::of(cluster));
        let promotion = match &role.token {
            Some(token) if status.last_promotion_token == *token => Promotion::Settled,
            Some(_) if status.phase == UNRECOVERABLE => Promotion::Failed,
            Some(_) => Promotion::Waiting,
            None => Promotion::Settled,
        };
        Some(SiteCopy {
            configured: true,
            archive_fails: archiving_failure(cluster).is_some(),
            other_major: data_major(cluster).is_some_and(|major| major != self.major),
            healthy: unhealthy_reason(cluster).is_none()
                && !self
                    .instance
                    .is_some_and(|instance| instance.restart_pending),
            has_data: !status.current_primary.is_empty(),
            leaving: cluster.is_terminating(),
            demoting: status.demotion.in_progress,
            demotion_token: Some(status.demotion_token).filter(|token| !token.is_empty()),
            writable: self.instance.map(|instance| instance.written.is_some()),
            streaming: self.stream.map(|stream| stream.flow == Flow::Streaming),
            promotion,
            role,
        })
    }
}

async fn ask_instances(views: &[SiteView<'_>]) -> BTreeMap<String, Instance> {
    let answers = join_all(views.iter().map(SiteView::ask)).await;
    views
        .iter()
        .zip(answers)
        .filter_map(|(view, answer)| Some((view.name.to_owned(), answer?)))
        .collect()
}

/// Judges each replica against the sole primary. Without one there is no verdict.
async fn judge_replicas(views: &[SiteView<'_>]) -> BTreeMap<String, Stream> {
    let writers: Vec<_> = views.iter().filter(|view| view.writes()).collect();
    let [primary] = writers[..] else {
        return BTreeMap::new();
    };
    let replicas = views.iter().filter(|view| view.role().primary != view.name);
    let streams: Vec<_> = replicas
        .map(|replica| judge_replica(primary, replica))
        .collect();
    join_all(streams).await.into_iter().flatten().collect()
}

async fn judge_replica(primary: &SiteView<'_>, replica: &SiteView<'_>) -> Option<(String, Stream)> {
    let (first, answered) = (primary.instance?, replica.instance?);
    // Another round with an instance that is down would only take time.
    let are_both_up = first.written.is_some() && answered.timeline.is_some();
    let mut stream = Stream {
        flow: if are_both_up {
            Flow::Behind
        } else {
            Flow::Stopped
        },
        lag_bytes: None,
    };
    for sample in 0..SAMPLES {
        if stream.flow != Flow::Behind {
            break;
        }
        tokio::time::sleep(Duration::from_millis(50) * sample).await;
        stream = judge(first, &replica.ask().await?, &primary.ask().await?);
    }
    Some((replica.name.to_owned(), stream))
}
