//! Carrying out the decisions: look, decide, act, and look again.

use super::decide::{Action, Awaited, Goal, Seen, Site, Step, next_step};
use super::refusal::{Refusal, refuse};
use super::render::{self, Hosts, Shared};
use super::role::Role;
use super::survey::{self, SITE_TIMEOUT, SiteConnection};
use super::watch::{Changed, Demoted};
use super::{Args, report, secrets};
use crate::Harmony;
use crate::lifecycle::converge::Run;
use crate::lifecycle::layout::Layout;
use crate::lifecycle::record::Record;
use crate::lifecycle::stamps::Stamps;
use crate::lifecycle::{Error, Removal, progress, text};
use crate::resources::postgres::database::advise;
use crate::resources::postgres::health::{Healthy, unhealthy_reason};
use crate::resources::postgres::{Names, render::route_of};
use futures::future::join_all;
use harmony_engine::Ownership;
use harmony_kubernetes::Object;
use harmony_kubernetes::wait::{Admitted, Condition};
use serde_json::Value as Json;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};
use tfplugin::{Context, Diagnostic};

/// How long a site may take to become fit for a switchover, or to stream after an update.
const GRACE: Duration = Duration::from_secs(45);
/// For some 25 seconds after a demotion, a site's instance manager acts on nothing. Its promotion would wait that out
/// while no site takes writes, so the switchover waits before it begins.
const RECOVERY_SECONDS: i64 = 30;
/// What an instance says changes no object, so it is asked again this often.
const TICK: Duration = Duration::from_millis(500);

/// One create or update.
pub struct Drive<'a> {
    pub cx: &'a Context<Harmony>,
    pub args: &'a Args,
    /// The arguments that were applied last; for a create, the same.
    pub before: &'a Args,
    pub goal: Goal<'a>,
    pub hosts: Hosts,
    pub records: BTreeMap<String, Record>,
    /// The wanted sites, and then those that have left the configuration.
    pub connections: Vec<SiteConnection>,
    /// For a create: its rights and stamps, by site.
    pub creating: BTreeMap<String, (Ownership, Stamps)>,
    pub memory: Memory,
}

/// All that a run knows beyond what it sees. Losing it loses no safety.
#[derive(Default)]
pub struct Memory {
    shared: Option<Shared>,
    /// By site and epoch.
    tokens: BTreeMap<(String, u32), Arc<OnceLock<String>>>,
    /// The sites that have been written. What then still differs is a webhook's doing, and writing again is no use.
    written: BTreeSet<String>,
    given_up: BTreeSet<String>,
    waiting: Option<(usize, Awaited, Instant)>,
}

impl Drive<'_> {
    fn layout(&self, args: &Args, index: usize, role: &Role, shared: &Shared) -> Option<Layout> {
        let connection = &self.connections[index];
        Some(render::layout(
            args,
            &self.hosts,
            args.0.site(&connection.name)?,
            (role, connection.cluster()),
            shared,
        ))
    }

    /// What this run may touch at a site, and how it stamps it.
    pub fn rights(&self, name: &str) -> Result<(Ownership, Stamps), Diagnostic> {
        let of_update = |record: &Record| {
            (
                record.ownership(self.before.1.deletion_protection),
                Stamps::of_owner(&record.owner_id),
            )
        };
        let rights = self
            .creating
            .get(name)
            .cloned()
            .or_else(|| self.records.get(name).map(of_update));
        rights.ok_or_else(|| Diagnostic::bug(format!("Site {name} has no record.")))
    }

    /// Stores the owner id and the protection at each wanted site. A lost one gets a short try.
    pub async fn finish(&mut self) -> Result<(), Diagnostic> {
        for (index, site) in self.args.0.site.iter().enumerate() {
            let (layout, (ownership, stamps)) = (
                report::layout(self.args, &self.hosts, site),
                self.rights(&site.name)?,
            );
            let SiteConnection {
                session: Ok(session),
                live,
                ..
            } = &mut self.connections[index]
            else {
                continue;
            };
            if site.lost {
                let _ = progress::finish(&session.afterwards(), &layout, live, &ownership, &stamps)
                    .await;
            } else {
                progress::finish(session, &layout, live, &ownership, &stamps).await?;
            }
        }
        Ok(())
    }

    fn is_lost(&self, name: &str) -> bool {
        self.args
            .0
            .site(name)
            .or(self.before.0.site(name))
            .is_some_and(|site| site.lost)
    }

    pub async fn look(&mut self) -> Result<(), Diagnostic> {
        let address = self.args.1.address();
        let lost: Vec<_> = self
            .connections
            .iter()
            .map(|connection| self.is_lost(&connection.name))
            .collect();
        join_all(
            self.connections
                .iter_mut()
                .zip(&lost)
                .map(|(connection, lost)| connection.look(&address, lost.then_some(SITE_TIMEOUT))),
        )
        .await;
        if self.cx.stop.is_cancelled() {
            return Err(Diagnostic::error(
                "Interrupted",
                "The next apply goes on from here.",
            ));
        }
        for (connection, is_lost) in self.connections.iter_mut().zip(lost) {
            if let Some((ownership, stamps)) = self.creating.get(&connection.name) {
                for (reference, object) in &connection.live.0 {
                    let is_ours =
                        ownership.owns(&crate::lifecycle::stamps::info(reference, object, false));
                    if !is_ours || progress::is_held_by_another_create(object, stamps) {
                        return Err(Error::taken(reference).into());
                    }
                }
            } else if let Some(record) = self.records.get(&connection.name) {
                let displaced = connection
                    .confirm(
                        record,
                        self.cx.provider.clusters.allow_target_change,
                        is_lost,
                    )
                    .await?;
                if let Some(error) = displaced.into_iter().find(|_| !is_lost) {
                    return Err(Diagnostic::from(error)
                        .note(format!("It is at site {:?}.", connection.name)));
                }
            }
        }
        // Between a demotion and the promotion nobody can write, and no decision needs the instances.
        let is_between = |connection: &SiteConnection| {
            Role::of(connection.cluster()).switching_over && !self.is_lost(&connection.name)
        };
        let has_claimant = self
            .connections
            .iter()
            .any(|connection| Role::of(connection.cluster()).primary == connection.name);
        if has_claimant || !self.connections.iter().any(is_between) {
            survey::probe(&mut self.connections).await;
        } else {
            self.connections
                .iter_mut()
                .for_each(|connection| (connection.instance, connection.flow) = (None, None));
        }
        Ok(())
    }

    fn site(&self, index: usize) -> Site {
        let (connection, memory) = (&self.connections[index], &self.memory);
        let wanted = self.args.0.site(&connection.name);
        let raised = wanted
            .zip(self.before.0.site(&connection.name))
            .is_some_and(|(new, old)| new.generation > old.generation);
        let seen = match connection.copy() {
            _ if connection.session.is_err() => Seen::Unreachable,
            None => Seen::Absent,
            Some(mut copy) => {
                // Only the plan's `generation` discards a site, and never a note that is missing or low.
                if let Some(site) = wanted.filter(|_| !raised) {
                    copy.role.generation = copy.role.generation.max(site.generation);
                }
                let layout = self.layout(self.args, index, &copy.role, &Shared::default());
                let is_current = |layout: Layout| {
                    report::texts(&layout, &connection.live) == text::planned(&layout, &[])
                };
                copy.configured =
                    memory.written.contains(&connection.name) || layout.is_none_or(is_current);
                let kept = memory
                    .tokens
                    .get(&(connection.name.clone(), copy.role.epoch))
                    .and_then(|token| token.get());
                copy.demotion_token = copy.demotion_token.or(kept.cloned());
                Seen::Present(copy)
            }
        };
        Site {
            name: connection.name.clone(),
            lost: self.is_lost(&connection.name),
            removed: wanted.is_none(),
            generation: wanted.map_or(0, |site| site.generation),
            raised,
            given_up: memory.given_up.contains(&connection.name),
            seen,
        }
    }

    pub async fn run(&mut self) -> Result<(), Diagnostic> {
        let outcome = self.steps().await;
        let is_down = self
            .connections
            .iter()
            .any(|connection| Role::of(connection.cluster()).switching_over)
            && !self.connections.iter().any(|connection| {
                connection.writes()
                    && connection
                        .copy()
                        .is_some_and(|copy| copy.promotion == Default::default())
            });
        let note = "No site is writable now. Apply again to finish the switchover, or set `primary` back to undo it.";
        outcome.map_err(|error| if is_down { error.note(note) } else { error })
    }

    async fn steps(&mut self) -> Result<(), Diagnostic> {
        loop {
            self.look().await?;
            let sites: Vec<_> = (0..self.connections.len())
                .map(|index| self.site(index))
                .collect();
            let step = next_step(&self.goal, &sites).map_err(|refusal| {
                let cause = self
                    .connections
                    .iter()
                    .find(|connection| refusal == Refusal::Unreachable(connection.name.clone()));
                let cause = cause.and_then(|connection| connection.session().err());
                cause.into_iter().fold(refuse(&refusal), |error, cause| {
                    error.note(format!("{}. {}", cause.summary, cause.detail))
                })
            })?;
            match step {
                Step::Done => return Ok(()),
                Step::Await(index, awaited) => self.wait(index, awaited).await?,
                Step::Write(index, Action::Demoting, role) => self.demote(index, role).await?,
                Step::Write(index, action, role) => self.act(index, action, &role).await?,
                Step::Discard(index) => self.delete(index, false).await?,
                Step::Remove(index) => self.delete(index, true).await?,
            }
        }
    }

    async fn demote(&mut self, index: usize, role: Role) -> Result<(), Diagnostic> {
        let (now, target) = (
            jiff::Timestamp::now().as_second(),
            self.connections
                .iter()
                .find(|connection| connection.name == self.goal.primary),
        );
        if target.is_some_and(|target| {
            (0..RECOVERY_SECONDS).contains(&(now - Role::of(target.cluster()).demoted_at))
        }) {
            return self.wait(index, Awaited::Operator).await;
        }
        if target.is_some_and(|target| target.flow.is_none()) {
            self.cx.warn(report::cannot_ask(
                "The switchover went ahead without proof that the target streams. It still loses no row.",
            ));
        }
        self.act(
            index,
            Action::Demoting,
            &Role {
                demoted_at: now,
                ..role
            },
        )
        .await
    }

    async fn act(&mut self, index: usize, action: Action, role: &Role) -> Result<(), Diagnostic> {
        let name = self.connections[index].name.clone();
        tracing::info!("{} {name}", format!("{action:?}").to_lowercase());
        // Writing it would make it anew, and empty.
        if self.connections[index].cluster().is_terminating() && action != Action::Fencing {
            return self.wait(index, Awaited::Operator).await;
        }
        let time_limit = if self.is_lost(&name) {
            GRACE
        } else {
            Duration::MAX
        };
        let write = async {
            match action {
                Action::Fencing => self.connections[index].fence(&self.args.1.address()).await,
                _ => self.write(index, role).await,
            }
        };
        match tokio::time::timeout(time_limit, write).await {
            Ok(written) => written?,
            Err(_) => return self.go_on_without(index),
        }
        self.memory.waiting = None;
        if self.goal.wait
            && matches!(
                action,
                Action::Initialising | Action::Cloning | Action::Configuring
            )
            && !self.is_lost(&name)
        {
            let address = self.args.1.address();
            self.watch(
                index,
                vec![
                    Box::new(Healthy::new(Names::at(&address).cluster)),
                    Box::new(Admitted(route_of(&address))),
                ],
            )
            .await?;
        }
        Ok(())
    }

    /// For a lost site whose API server answers, but whose operator does not.
    fn go_on_without(&mut self, index: usize) -> Result<(), Diagnostic> {
        let connection = &mut self.connections[index];
        let summary = format!(
            "The operator at the lost site {:?} does not respond",
            connection.name
        );
        if connection
            .instance
            .as_ref()
            .is_some_and(|instance| instance.written.is_some())
        {
            return Err(Diagnostic::error(
                summary,
                "Its PostgreSQL still takes writes, and cannot be fenced. Stop it by hand.",
            ));
        }
        let error = Diagnostic::error(
            summary,
            "It counts as unreachable for this apply, and may not be fenced.",
        );
        (connection.session, connection.live) = (Err(error), Default::default());
        Ok(())
    }

    /// Writes a site's objects.
    async fn write(&mut self, index: usize, role: &Role) -> Result<(), Diagnostic> {
        let (name, names) = (
            self.connections[index].name.clone(),
            Names::at(&self.args.1.address()),
        );
        let shared = match &self.memory.shared {
            Some(shared) => shared.clone(),
            None => {
                // The primary's are the ones in force.
                let mut connections: Vec<_> = self.connections.iter().collect();
                connections.sort_by_key(|connection| {
                    (
                        connection.name != self.goal.previous || !connection.writes(),
                        !connection.writes(),
                    )
                });
                let found: Vec<_> = connections
                    .iter()
                    .map(|connection| {
                        [&names.authority, &names.application]
                            .map(|secret| connection.live.get(secret))
                    })
                    .collect();
                self.memory
                    .shared
                    .insert(secrets::shared(
                        &self.args.1.address(),
                        &self.args.1.owner,
                        &found,
                    )?)
                    .clone()
            }
        };
        let before = self.layout(
            self.before,
            index,
            &Role::of(self.connections[index].cluster()),
            &shared,
        );
        // A site that is leaving has no new arguments.
        let layout = self
            .layout(self.args, index, role, &shared)
            .or_else(|| self.layout(self.before, index, role, &shared));
        let layout =
            layout.ok_or_else(|| Diagnostic::bug(format!("Site {name} has no arguments.")))?;
        let (ownership, stamps) = &self.rights(&name)?;
        let SiteConnection { session, live, .. } = &mut self.connections[index];
        let session = session.as_ref().map_err(Clone::clone)?;
        let before = before.as_ref().unwrap_or(&layout);
        let mut run = Run {
            session,
            layout: &layout,
            before,
            live,
            wait: false,
            ownership,
            stamps,
            steps: &(),
            warn: &drop,
        };
        run.converge(vec![(layout.objects.len(), Vec::new())], false)
            .await
            .map_err(|error| error.advised(advise))?;
        self.memory.written.insert(name);
        Ok(())
    }

    /// Waits until it is gone with its volumes, which a new Cluster of its name would otherwise adopt.
    async fn delete(&mut self, index: usize, everything: bool) -> Result<(), Diagnostic> {
        let address = self.args.1.address();
        let doomed: Vec<_> = survey::parts(&address)
            .into_iter()
            .rev()
            .take(if everything { usize::MAX } else { 1 })
            .collect();
        tracing::info!("deleting the data of {}", self.connections[index].name);
        self.memory.written.remove(&self.connections[index].name);
        let removal = if everything {
            Removal::Unwanted
        } else {
            Removal::Discard
        };
        self.delete_objects(index, &doomed, removal, true).await
    }

    pub async fn delete_objects(
        &mut self,
        index: usize,
        doomed: &[harmony_kubernetes::ObjectRef],
        removal: Removal,
        wait: bool,
    ) -> Result<(), Diagnostic> {
        let name = &self.connections[index].name;
        let site = self
            .before
            .0
            .site(name)
            .ok_or_else(|| Diagnostic::bug(format!("Site {name} is new.")))?;
        let (layout, (ownership, _)) = (
            report::layout(self.before, &self.hosts, site),
            self.rights(name)?,
        );
        self.connections[index]
            .delete(doomed, &layout, &ownership, removal, wait)
            .await
    }

    async fn watch(
        &self,
        index: usize,
        conditions: Vec<Box<dyn Condition>>,
    ) -> Result<(), Diagnostic> {
        self.connections[index]
            .session()?
            .wait(conditions)
            .await
            .map_err(|error| Error::from(error).advised(advise))
    }

    async fn wait(&mut self, index: usize, awaited: Awaited) -> Result<(), Diagnostic> {
        let (connection, reference) = (
            &self.connections[index],
            Names::at(&self.args.1.address()).cluster,
        );
        let cluster: &Json = connection.cluster();
        let since = self
            .memory
            .waiting
            .filter(|(site, what, _)| (*site, *what) == (index, awaited))
            .map_or_else(Instant::now, |(.., since)| since);
        self.memory.waiting = Some((index, awaited, since));
        let why = || {
            unhealthy_reason(cluster)
                .or(report::streaming_problem(connection))
                .unwrap_or_else(|| "It does not take writes yet.".to_owned())
        };
        match awaited {
            _ if self.is_lost(&connection.name) && since.elapsed() >= GRACE => {
                return self.go_on_without(index);
            }
            Awaited::Token if !self.is_lost(&connection.name) => {
                let token = self
                    .memory
                    .tokens
                    .entry((connection.name.clone(), Role::of(cluster).epoch))
                    .or_default()
                    .clone();
                self.watch(index, vec![Box::new(Demoted(reference, token))])
                    .await?;
                tracing::info!("demoted {}", connection.name);
                return Ok(());
            }
            // An update can do without a replica, but not without its primary.
            Awaited::Health | Awaited::Streaming
                if unhealthy_reason(cluster).is_some()
                    && (self.goal.creating || awaited == Awaited::Health) =>
            {
                return self
                    .watch(index, vec![Box::new(Healthy::new(reference))])
                    .await;
            }
            Awaited::Fitness | Awaited::Streaming if since.elapsed() >= GRACE => {
                if awaited == Awaited::Streaming && !self.goal.creating {
                    self.memory.given_up.insert(connection.name.clone());
                    return Ok(());
                }
                let detail = format!(
                    "{}\n\nThe primary has not moved. Mend the site or, if it is gone for good, mark it `lost`.",
                    why()
                );
                return Err(Diagnostic::error(
                    format!("Site {:?} is not healthy and streaming", connection.name),
                    detail,
                )
                .at("primary"));
            }
            _ => {}
        }
        let changed = Changed(
            reference,
            cluster.text("/metadata/resourceVersion").to_owned(),
        );
        let outcome = tokio::time::timeout(TICK, self.watch(index, vec![Box::new(changed)]))
            .await
            .unwrap_or(Ok(()));
        outcome.map_err(|error| error.note(format!("Site {:?}: {}", connection.name, why())))
    }
}
