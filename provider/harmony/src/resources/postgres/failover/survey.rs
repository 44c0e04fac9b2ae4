//! Looking at the sites.

use super::decide::{Promotion, SiteCopy};
use super::replication::{Flow, Instance, judge};
use super::role::{self, Role};
use crate::lifecycle::layout::Layout;
use crate::lifecycle::record::Record;
use crate::lifecycle::removal::{Doomed, Removal};
use crate::lifecycle::{Address, Error, Live};
use crate::resources::postgres::health::{UNRECOVERABLE, unhealthy_reason};
use crate::resources::postgres::{CLUSTER, Names, render};
use futures::future::join_all;
use harmony_engine::Ownership;
use harmony_kubernetes::{Object, ObjectRef, Session};
use serde_json::Value as Json;
use std::time::Duration;
use tfplugin::Diagnostic;

/// How long a site may take to answer before it counts as unreachable. With the instances' answers, a read takes
/// under ten seconds.
pub const SITE_TIMEOUT: Duration = Duration::from_secs(6);
/// How often a replica that is merely behind is asked again.
const SAMPLES: u32 = 8;

/// A site's connection, and what was last seen there.
pub struct SiteConnection {
    pub name: String,
    /// Why there is none, or why it does not answer.
    pub session: Result<Session, Diagnostic>,
    pub live: Live,
    pub instance: Option<Instance>,
    pub flow: Option<(Flow, Option<u64>)>,
}

pub fn parts(address: &Address) -> Vec<ObjectRef> {
    let Names {
        cluster,
        authority,
        application,
    } = Names::at(address);
    vec![authority, application, render::route_of(address), cluster]
}

impl SiteConnection {
    pub fn new(name: &str, session: Result<Session, Diagnostic>) -> Self {
        Self {
            name: name.to_owned(),
            session,
            live: Live::default(),
            instance: None,
            flow: None,
        }
    }

    pub fn session(&self) -> Result<&Session, Diagnostic> {
        self.session.as_ref().map_err(Clone::clone)
    }

    /// Its Cluster, or null.
    pub fn cluster(&self) -> &Json {
        let cluster = self
            .live
            .0
            .iter()
            .find(|(reference, _)| reference.is(CLUSTER));
        cluster.map_or(&Json::Null, |(_, cluster)| cluster)
    }

    pub fn writes(&self) -> bool {
        Role::of(self.cluster()).writes(&self.name)
    }

    /// Reads its objects. A site that fails to answer is not asked again.
    pub async fn look(&mut self, address: &Address, time_limit: Option<Duration>) {
        let Ok(session) = &self.session else { return };
        let fetched = tokio::time::timeout(
            time_limit.unwrap_or(Duration::MAX),
            Live::fetch(session, parts(address)),
        )
        .await;
        let silent = |_| {
            let (name, server) = (session.cluster_name(), &session.cluster.connection.server);
            Diagnostic::error(
                format!("Cannot reach cluster {name:?}"),
                format!("{server} gave no usable answer within {SITE_TIMEOUT:?}."),
            )
        };
        match fetched.map_err(silent).and_then(|live| Ok(live?)) {
            Ok(live) => self.live = live,
            Err(error) => (self.session, self.live) = (Err(error), Live::default()),
        }
    }

    /// Refuses objects of another owner or of another site, and absence on another cluster than the recorded one. For a lost
    /// site, which may have been installed anew, that last only means that it is unreachable.
    ///
    /// A Route or a Secret that was replaced by hand holds no data, so it is only dropped from `live`, and its error returned.
    pub async fn confirm(
        &mut self,
        record: &Record,
        allow_target_change: bool,
        is_lost: bool,
    ) -> Result<Vec<Error>, Error> {
        let Ok(session) = &self.session else {
            return Ok(Vec::new());
        };
        self.is_itself()?;
        match self
            .live
            .confirm_target(session, record, allow_target_change)
            .await
        {
            Err(error) if is_lost => {
                (self.session, self.live) = (Err(error.into()), Live::default())
            }
            confirmed => confirmed?,
        }
        let foreign = self
            .live
            .0
            .extract_if(.., |reference, object| !record.owns(reference, object));
        let judge = |(reference, object): (ObjectRef, Json)| {
            let error = Error::foreign(&reference, &object, record);
            let is_displaced =
                crate::lifecycle::stamps::owner(&object).is_empty() && !reference.is(CLUSTER);
            if is_displaced { Ok(error) } else { Err(error) }
        };
        foreign.map(judge).collect()
    }

    /// All sites have one owner, so only this tells a connection that has come to lead to another of them.
    pub fn is_itself(&self) -> Result<(), Diagnostic> {
        let found = self.cluster().text("/spec/replica/self");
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

    /// Changes nothing else, so that no other part of its configuration can hold the fence up.
    pub async fn fence(&self, address: &Address) -> Result<(), Diagnostic> {
        Ok(self
            .session()?
            .amend(&Names::at(address).cluster, role::fence)
            .await
            .map_err(Error::from)?)
    }

    /// Deletes those of `doomed` that it has, one after another.
    pub async fn delete(
        &mut self,
        doomed: &[ObjectRef],
        layout: &Layout,
        ownership: &Ownership,
        removal: Removal,
        wait: bool,
    ) -> Result<(), Diagnostic> {
        let session = self.session.as_ref().map_err(Clone::clone)?;
        for reference in doomed {
            let objects = self.live.0.remove_entry(reference).into_iter().collect();
            Doomed::new(session, layout, objects, removal, wait)
                .delete(ownership)
                .await?;
        }
        Ok(())
    }

    async fn ask(&self) -> Option<Instance> {
        Instance::ask(self.session.as_ref().ok()?, self.cluster()).await
    }

    /// Its copy of the database as the decisions see it, but for whether it is `configured`.
    pub fn copy(&self) -> Option<SiteCopy> {
        let cluster = Some(self.cluster()).filter(|cluster| !cluster.is_null())?;
        let (role, token) = (Role::of(cluster), cluster.text("/status/demotionToken"));
        let promotion = match &role.token {
            Some(token) if cluster.text("/status/lastPromotionToken") == token => {
                Promotion::Settled
            }
            Some(_) if cluster.text("/status/phase") == UNRECOVERABLE => Promotion::Failed,
            Some(_) => Promotion::Waiting,
            None => Promotion::Settled,
        };
        Some(SiteCopy {
            configured: true,
            healthy: unhealthy_reason(cluster).is_none()
                && !self
                    .instance
                    .as_ref()
                    .is_some_and(|instance| instance.restart_pending),
            has_data: !cluster.text("/status/currentPrimary").is_empty(),
            leaving: cluster.is_terminating(),
            demoting: cluster.at("/status/switchReplicaClusterStatus/inProgress") == true,
            demotion_token: (!token.is_empty()).then(|| token.to_owned()),
            writable: self
                .instance
                .as_ref()
                .map(|instance| instance.written.is_some()),
            streaming: self.flow.map(|(flow, _)| flow == Flow::Streaming),
            promotion,
            role,
        })
    }
}

/// Asks each site's instance, and judges the replicas against a sole primary.
pub async fn probe(connections: &mut [SiteConnection]) {
    let instances = join_all(connections.iter().map(SiteConnection::ask)).await;
    connections
        .iter_mut()
        .zip(instances)
        .for_each(|(connection, instance)| {
            (connection.instance, connection.flow) = (instance, None)
        });
    let writers: Vec<_> = connections
        .iter()
        .filter(|connection| connection.writes())
        .collect();
    let [primary] = writers[..] else { return };
    let Some(first) = &primary.instance else {
        return;
    };
    let follow = async |replica: &SiteConnection| {
        let answered = replica
            .instance
            .as_ref()
            .filter(|_| Role::of(replica.cluster()).primary != replica.name)?;
        // Another round with an instance that is down would only take time.
        let mut verdict = (
            first
                .written
                .and(answered.timeline)
                .map_or(Flow::Stopped, |_| Flow::Behind),
            None,
        );
        for sample in 0..SAMPLES {
            if verdict.0 != Flow::Behind {
                break;
            }
            tokio::time::sleep(Duration::from_millis(50) * sample).await;
            verdict = judge(first, &replica.ask().await?, &primary.ask().await?);
        }
        Some(verdict)
    };
    let flows = join_all(connections.iter().map(follow)).await;
    connections
        .iter_mut()
        .zip(flows)
        .for_each(|(connection, flow)| connection.flow = flow);
}
